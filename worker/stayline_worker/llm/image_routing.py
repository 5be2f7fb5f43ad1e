"""Chooses the model that answers a turn with images, and the images that it is shown.

A model that looks slowly, or that is there only for images, gets them only for a turn that is about them.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from pkgutil import resolve_name
from typing import Protocol

from msgspec import structs

from stayline.values.words import words_of
from stayline_worker.engine import Message, Request
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.llm.base import LLM
from stayline_worker.llm.images import has_upload, images_in, open_turn, without_frames, without_images
from stayline_worker.llm.quotes import take_quote

# So many follow-ups in a row are traced back to the turn that they follow.
_MAX_TURNS_BACK = 6
# About five words, in any script. Of shorter beginnings, such as "What is the", one in six seems to need a look.
_MIN_BEGINNING_BYTES = 24
_QUESTION = "What is in this picture?"


class TurnKind(Enum):
    """Whether the answer to a caller's words needs a look at their images."""

    LOOK = "look"
    # It does if the answer to the turn before did.
    FOLLOW_UP = "follow_up"
    OTHER = "other"


class _Classifier(Protocol):
    def kind_of(self, words: str, *, has_upload: bool) -> TurnKind: ...


class ImageRouter:
    def __init__(self, chat: LLM, vision: LLM | None = None) -> None:
        """`vision` is a second model, which is only for images."""
        self.chat, self.vision = chat, vision
        # Without one, every turn that has an image counts as being about it.
        self._classifier: tuple[_Classifier, Scheduler] | None = None

    async def start(self, scheduler: Scheduler) -> None:
        """The chat model has started. The classifier's libraries are imported only if it is needed."""
        if self.vision:
            await self.vision.start()
        if self.seeing.sees_images and (self.vision or self.chat.looks_only_if_asked or self.chat.has_tool_model):
            classifier = scheduler.load(resolve_name("stayline_worker.llm.local.turn_kinds:load"))
            self._classifier = classifier and (classifier, scheduler)

    @property
    def seeing(self) -> LLM:
        return self.vision or self.chat

    async def route(self, call: Request) -> tuple[LLM, Request]:
        if not (self._chooses(call) and images_in(call.messages)):
            return self.chat, call
        must_call = call.config.tool_choice not in ("auto", "none")
        is_for_chat = call.after_silence or call.messages[-1].role == "tool" or (must_call and self._is_apart(call))
        if not is_for_chat and await self._is_about_images(call.messages):
            return self.seeing, _with_question(self._for_looking(call))
        return self.chat, self._for_chatting(call)

    async def read_ahead(self, call: Request) -> None:
        """The next turn is most likely for the chat model. Its images are read too once they seem to be wanted."""
        if not self._chooses(call):
            await self.chat.read_ahead(call)
            return
        if self._is_apart(call):
            await self.chat.read_ahead(self._for_chatting(call))
        if await self._will_be_about_images(call):
            await self.seeing.read_ahead(self._for_looking(call))
        elif not self._is_apart(call):
            await self.chat.read_ahead(self._for_chatting(call))

    def _chooses(self, call: Request) -> bool:
        """Otherwise the chat model gets every image on every turn."""
        return self._is_apart(call) or (self.chat.looks_only_if_asked and self._classifier is not None)

    def _is_apart(self, call: Request) -> bool:
        """Whether the images and the rest of the call are for two different models."""
        return self.vision is not None or bool(call.config.tools and self.chat.has_tool_model)

    def _for_chatting(self, call: Request) -> Request:
        """A model that sees keeps the uploads, since they are in its cache. A frame may be new on each turn."""
        return without_images(call) if self._is_apart(call) else without_frames(call)

    def _for_looking(self, call: Request) -> Request:
        """No sentence from an agent's files takes the answer's place. A model without the tools gets only words."""
        call = replace(call, messages=take_quote(call.messages)[1])
        if any(map(has_upload, open_turn(call.messages))):  # "This" is then the upload, and not what the camera shows.
            call = without_frames(call)
        call = replace(call, messages=_without_answers_to_old_views(call.messages))
        if not self._is_apart(call):
            return call
        words = [replace(each, calls=()) for each in call.messages if each.role != "tool"]
        return replace(call, messages=words, config=structs.replace(call.config, tool_choice="none"))

    async def _will_be_about_images(self, call: Request) -> bool:
        messages = [*call.messages, Message("user", call.next_words, images=call.next_images)]
        has_words = len(call.next_words.encode()) >= _MIN_BEGINNING_BYTES
        has_begun = has_words or any(map(has_upload, _turns_newest_first(messages)[0]))
        return bool(has_begun and images_in(messages)) and await self._is_about_images(messages)

    async def _is_about_images(self, messages: Sequence[Message]) -> bool:
        if self._classifier is None:
            return True
        classifier, scheduler = self._classifier
        for turn in _turns_newest_first(messages)[:_MAX_TURNS_BACK]:
            if any(each.calls for each in turn):
                return False
            words, is_with_upload = "\n".join(each.text for each in turn).strip(), any(map(has_upload, turn))
            if is_with_upload and not words:
                return True
            kind = await scheduler.run(partial(classifier.kind_of, words, has_upload=is_with_upload))
            if kind is not TurnKind.FOLLOW_UP:
                return kind is TurnKind.LOOK
        return True


def _with_question(call: Request) -> Request:
    """Given a picture and no words, a small model says its last answer again."""
    last = call.messages[-1]
    if last.role != "user" or any(each.text.strip() for each in open_turn(call.messages) if each.role == "user"):
        return call
    return replace(call, messages=[*call.messages[:-1], replace(last, text=_QUESTION)])


def _without_answers_to_old_views(messages: Sequence[Message]) -> list[Message]:
    """Asked the same of a new frame, a small model says its earlier answer again. So it is not shown that exchange."""
    place = next((at for at, each in enumerate(messages) if any(image.is_frame for image in each.images)), 0)
    asked, kept, is_repeated = set(words_of(messages[place].text)) if place else set(), [], False
    for each in messages[:place]:
        if each.role == "user":
            words = set(words_of(each.text))
            is_repeated = not each.images and len(words & asked) > len(words ^ asked)
        is_speech = each.role in ("user", "assistant") and not each.calls
        if not (is_repeated and is_speech):
            kept.append(each)
    return [*kept, *messages[place:]]


def _turns_newest_first(messages: Sequence[Message]) -> list[list[Message]]:
    """The caller's turns, each with all the messages that no reply came between; and the replies that call a tool."""
    spoken = (
        each for each in messages if each.role == "user" or (each.role == "assistant" and (each.text or each.calls))
    )
    runs = [list(run) for _, run in itertools.groupby(spoken, lambda message: message.role)]
    return [run for run in reversed(runs) if run[0].role == "user" or any(each.calls for each in run)]
