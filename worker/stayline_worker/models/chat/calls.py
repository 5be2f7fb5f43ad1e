"""A call's response from a chat model, in the terms of the engine contract.

Its words pass as they come. Its tool calls are reviewed first, and one that fails is never seen by the client: the
model is told why, as if by the tool, and either mends the call or asks the caller for what is missing.
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from stayline.domain.limits import MAX_TEXT_CHARS
from stayline.domain.validation import Json
from stayline.values.dictation import is_mid_dictation
from stayline.values.written import written
from stayline_worker.engine import CutShort, EngineError, Message, Notice, Phrase, Request, ToolCall, Usage
from stayline_worker.models.chat.clock import with_clock
from stayline_worker.models.chat.grounding import Said
from stayline_worker.models.chat.model import ChatModel, ChatRequest, Delta, Diverged
from stayline_worker.models.chat.review import Objection, question_for, review
from stayline_worker.text import Tokens

log = logging.getLogger(__name__)

ResponsePart = Phrase | ToolCall | Notice | CutShort

_MAX_QUESTION_CHARS = 300
# Up to this length, typed text is taken for what a caller might have said.
_MAX_TYPED_CHARS = 300
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")


async def as_shown(call: Request) -> Request:
    """The request with its messages as the model is to see them."""
    if not call.config.tools:
        return with_clock(call)
    return await asyncio.to_thread(lambda: with_clock(_with_whole_dictation(call)))


def _with_whole_dictation(call: Request) -> Request:
    """A caller who paused for so long in a number that the turn ended has still said one number."""
    messages: list[Message] = []
    for message in (each for each in call.messages if each.role != "assistant" or each.text.strip() or each.calls):
        *_, before, last = Message("system", ""), Message("system", ""), *messages[-2:]
        is_spoken = message.role == last.role == "user" and not (message.typed or last.typed or message.audio)
        if is_spoken and is_mid_dictation(last.text, before.text):
            messages[-1] = replace(message, text=written(f"{last.text.rstrip('. ')} {message.text}", before.text))
        else:
            is_typed = message.role == "user" and message.text == message.typed and len(message.text) < _MAX_TYPED_CHARS
            messages.append(replace(message, text=written(message.text, last.text)) if is_typed else message)
    return replace(call, messages=messages)


async def respond(
    model: ChatModel, call: Request, fields: Json | None = None, language: str | None = None
) -> AsyncGenerator[ResponsePart, None]:
    """Yield a `Phrase` for each delta, without the model's thoughts. `fields` are added to a remote model's request."""
    try:
        async with aclosing(
            reviewed(model, ChatRequest.for_call(await as_shown(call), fields), call, language)
        ) as parts:
            async for part in parts:
                yield part
    except Diverged as diverged:
        # The caller must not hear two beginnings, so the response ends here.
        yield diverged.at if isinstance(diverged.at, CutShort) else CutShort()


def reviewed(
    model: ChatModel, request: ChatRequest, call: Request, language: str | None
) -> AsyncGenerator[ResponsePart, None]:
    """`request` is for `call` as it is shown. It may raise `Diverged`."""
    return _Reply(model, call, is_english=language in (None, "en")).write(request)


class _Reply:
    def __init__(self, model: ChatModel, call: Request, *, is_english: bool) -> None:
        self._model, self._call, self._is_english = model, call, is_english
        self._words = call.spoken_text
        self._usage = Tokens()

    async def write(self, request: ChatRequest) -> AsyncGenerator[ResponsePart, None]:
        for is_last_try in (False, True):
            calls, cut_short, spent, said = list[ToolCall](), None, self._usage, len(self._words) - len(request.said)
            async with aclosing(self._model.generate(request)) as events:
                async for event in events:
                    if isinstance(event, Delta):
                        yield self._phrase(event, spent, begins=is_last_try and len(self._words) == said)
                    elif isinstance(event, ToolCall):
                        calls.append(event)
                    elif isinstance(event, CutShort):
                        cut_short = event
                    else:
                        yield event
            verdicts = await asyncio.to_thread(self._review, calls, request) if calls else []
            objections = [verdict for verdict in verdicts if isinstance(verdict, Objection)]
            # Of several calls, those that pass are made. The model sees their outputs, and can try the others again.
            if cut_short or not objections or len(objections) < len(verdicts):
                for passed in (each for each in verdicts if isinstance(each, ToolCall)):
                    yield passed
                if cut_short:
                    yield cut_short
                return
            request = _told(request, self._words[said:], objections)
            missing = tuple(dict.fromkeys(name for each in objections for name in each.missing))
            fault = "being a repeat" if objections[0].is_repeat else "not fitting its schema"
            log.info("Held back a tool call for %s", "values that nobody said" if missing else fault)
            if all(each.is_repeat for each in objections):
                if is_last_try:
                    return
                request = replace(request, may_call=False)
            elif missing and (is_last_try or not all(each.may_be_mended for each in objections)):
                yield await self._question(replace(request, may_call=False), missing)
                return
        raise EngineError("invalid_tool_call", f"The model's tool call is wrong. {objections[0].reason}")

    def _review(self, calls: list[ToolCall], request: ChatRequest) -> list[ToolCall | Objection]:
        """What was said is not checked where the application demands a call, or where some of it is only audio."""
        call, now, said = self._call, request.now, None
        if not call.config.tools:
            return list(calls)  # They are for tools that a proxy has added, of which nothing is known here.
        is_all_text = not any(message.audio and message.text == message.typed for message in call.messages)
        if call.config.check_arguments and not request.must_call and is_all_text:
            said = Said(_with_whole_dictation(call), now and now.date(), is_english=self._is_english)
        turn = itertools.takewhile(lambda message: message.role != "user", reversed(call.messages))
        earlier = [made for message in turn for made in message.calls] if said else []
        return [review(each, call.config.tools, said, earlier) for each in calls]

    async def _question(self, request: ChatRequest, missing: tuple[str, ...]) -> Phrase:
        """It is held until it shows itself to be a question. A small model may say instead that all is done."""
        text, sound, spent = "", b"", self._usage
        async with aclosing(self._model.generate(request)) as events:
            async for event in events:
                if isinstance(event, Delta):
                    text, sound, self._usage = text + event.text, sound + event.audio, spent + event.usage
                    # An omni model's audio comes after its words.
                    if not request.extra_fields and (text.endswith(_QUESTION_MARKS) or len(text) > _MAX_QUESTION_CHARS):
                        break
        if self._is_english and not (sound or "?" in text):
            text = question_for(missing)
        return self._phrase(Delta(text, audio=sound), self._usage, begins=True)

    def _phrase(self, delta: Delta, spent: Tokens, *, begins: bool) -> Phrase:
        """`begins` says that these may be the first words of a further reply of the model's."""
        if len(delta.text) > MAX_TEXT_CHARS:
            raise EngineError("backend_error", f"The model's server sent over {MAX_TEXT_CHARS} characters at once.")
        text = delta.text.lstrip() if begins else delta.text
        text = f" {text}" if begins and text and self._words[-1:].strip() else text
        self._words += text
        self._usage = usage = spent + delta.usage
        return Phrase(text, delta.audio, Usage(usage.input, usage.output, usage.cached))


def _told(request: ChatRequest, words: str, objections: Sequence[Objection]) -> ChatRequest:
    """The request for the model's next reply, once its calls have been answered with the objections to them."""
    assert request.call is not None
    earlier = request.call.messages
    calls = tuple(replace(each.call, call_id=f"held_{len(earlier)}_{n}") for n, each in enumerate(objections))
    outputs = (Message("tool", each.reason, call_id=call.call_id) for each, call in zip(objections, calls, strict=True))
    messages = [*earlier, Message("assistant", words, calls=calls), *outputs]
    return replace(request, call=replace(request.call, messages=messages, spoken_text=""), said="", is_second_try=True)
