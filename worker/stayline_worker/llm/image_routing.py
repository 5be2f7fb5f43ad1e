"""Chooses the model that answers a turn with images, and the images that it is shown.

A model that looks slowly, or that is there only for images, gets them only for a turn that is about them.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from stayline_worker.engine import Message, Request
from stayline_worker.llm.base import LLM, TurnKind
from stayline_worker.llm.images import has_upload, images_in, without_frames, without_images
from stayline_worker.llm.quotes import take_quote

# So many follow-ups in a row are traced back to the turn that they follow.
_MAX_TURNS_BACK = 6


class ImageRouter:
    def __init__(self, chat: LLM, vision: LLM | None = None) -> None:
        """`vision` is a second model, which is only for images."""
        self.chat, self.vision = chat, vision

    @property
    def seeing(self) -> LLM:
        return self.vision or self.chat

    async def route(self, call: Request) -> tuple[LLM, Request]:
        if not images_in(call.messages):
            return self.chat, call
        # A tool's output, a demand for a tool call and a silent caller are all for the model that has the tools.
        is_callers_turn = call.messages[-1].role != "tool" and not call.after_silence
        is_for_chat = not is_callers_turn or (self._is_apart(call) and call.config.tool_choice not in ("auto", "none"))
        if not (self._is_apart(call) or self.chat.sorts_turns):
            return self.chat, call
        if not is_for_chat and await self._is_about_images(call.messages):
            return self.seeing, self._for_looking(call)
        return self.chat, self._for_chatting(call)

    async def read_ahead(self, call: Request) -> None:
        """The next turn is most likely for the chat model. Its images are read too once they seem to be wanted."""
        if not (self._is_apart(call) or self.chat.sorts_turns):
            await self.chat.read_ahead(call)
            return
        if self._is_apart(call):
            await self.chat.read_ahead(self._for_chatting(call))
        if await self._will_be_about_images(call):
            await self.seeing.read_ahead(self._for_looking(call))
        elif not self._is_apart(call):
            await self.chat.read_ahead(self._for_chatting(call))

    def _is_apart(self, call: Request) -> bool:
        """Whether the images and the rest of the call are for two different models."""
        return self.vision is not None or bool(call.config.tools and self.chat.has_tool_model)

    def _for_chatting(self, call: Request) -> Request:
        """A model that sees keeps the uploads, since they are in its cache. A frame may be new on each turn."""
        return without_images(call) if self._is_apart(call) else without_frames(call)

    def _for_looking(self, call: Request) -> Request:
        """No sentence from an agent's files takes the answer's place. A model without the tools gets only words."""
        call = replace(call, messages=take_quote(call.messages)[1])
        if not self._is_apart(call):
            return call
        words = [replace(each, calls=()) for each in call.messages if each.role != "tool"]
        return replace(call, messages=words, config=structs.replace(call.config, tool_choice="none"))

    async def _will_be_about_images(self, call: Request) -> bool:
        messages = [*call.messages, Message("user", call.next_words, images=call.next_images)]
        has_begun = call.next_words or any(map(has_upload, _turns_newest_first(messages)[0]))
        return bool(has_begun and images_in(messages)) and await self._is_about_images(messages)

    async def _is_about_images(self, messages: Sequence[Message]) -> bool:
        if not self.seeing.sorts_turns:
            return True
        for turn in _turns_newest_first(messages)[:_MAX_TURNS_BACK]:
            if any(each.calls for each in turn):
                return False
            words, is_with_upload = "\n".join(each.text for each in turn).strip(), any(map(has_upload, turn))
            if is_with_upload and not words:
                return True
            if (kind := await self.seeing.kind_of_turn(words, has_upload=is_with_upload)) is not TurnKind.FOLLOW_UP:
                return kind is TurnKind.LOOK
        return True


def _turns_newest_first(messages: Sequence[Message]) -> list[list[Message]]:
    """The caller's turns, each with all the messages that no reply came between; and the replies that call a tool."""
    spoken = (
        each for each in messages if each.role == "user" or (each.role == "assistant" and (each.text or each.calls))
    )
    runs = [list(run) for _, run in itertools.groupby(spoken, lambda message: message.role)]
    return [run for run in reversed(runs) if run[0].role == "user" or any(each.calls for each in run)]
