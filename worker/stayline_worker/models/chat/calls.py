"""A call's response from a chat model, in the terms of the engine contract."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from stayline.domain.limits import MAX_TEXT_CHARS
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, EngineError, Notice, Phrase, Request, ToolCall, Usage
from stayline_worker.models.chat.model import ChatModel, ChatRequest, Delta, Diverged

ResponsePart = Phrase | ToolCall | Notice | CutShort


async def respond(model: ChatModel, call: Request, fields: Json | None = None) -> AsyncGenerator[ResponsePart, None]:
    """Yield a `Phrase` for each delta, without the model's thoughts. `fields` are added to a remote model's request."""
    try:
        async with aclosing(model.generate(ChatRequest.for_call(call, fields))) as events:
            async for event in events:
                yield _phrase(event) if isinstance(event, Delta) else event
    except Diverged as diverged:
        # The caller must not hear two beginnings, so the response ends here.
        yield diverged.at if isinstance(diverged.at, CutShort) else CutShort()


def _phrase(delta: Delta) -> Phrase:
    if len(delta.text) > MAX_TEXT_CHARS:
        raise EngineError("backend_error", f"The model's server sent over {MAX_TEXT_CHARS} characters at once.")
    return Phrase(delta.text, delta.audio, Usage(delta.usage.input, delta.usage.output, delta.usage.cached))
