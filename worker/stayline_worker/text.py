"""What an engine adds in order to serve the Responses API: a method `text_model`, which returns a `TextModel`."""

import zlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from stayline.chat_messages import as_parts, bytes_at
from stayline.domain.validation import Json
from stayline.language import split_reply_note
from stayline.responses_api.offer import FEATURES, Offer, Tokens
from stayline.responses_api.request import DelegatingCall
from stayline_worker.engine import KNOWLEDGE_TAG, CutShort, Image, Message, ToolCall

__all__ = ["FEATURES", "Offer", "Piece", "Prompt", "TextModel", "Tokens"]


@dataclass(frozen=True)
class Prompt:
    """A request for one reply, within the features of the model's `Offer`. Its JSON is as in chat completions."""

    response_id: str
    messages: Sequence[Json]
    # Each is the `function` of a tool.
    tools: Sequence[Json] = ()
    must_call: bool = False
    parallel_calls: bool = True
    sampling: Mapping[str, Any] = field(default_factory=dict)
    # For the whole reply, `said` included.
    max_tokens: int | None = None
    response_format: Json | None = None
    # None for no log probabilities. Otherwise, how many alternatives to give beside each token's.
    top_logprobs: int | None = None
    reasoning_effort: str | None = None
    # The job can drop old messages and ask again, so refuse a prompt that leaves little room for the reply.
    may_truncate: bool = False
    # The client's own beginning of the reply.
    prefill: str = ""
    # After a takeover: the text written after `prefill`, whether reasoning came first, and the usage. Go on from there.
    said: str = ""
    reasoned: bool = False
    used: Tokens = field(default_factory=Tokens)
    delegated_by: DelegatingCall | None = None


@dataclass(frozen=True)
class Piece:
    text: str = ""
    reasoning: str = ""
    # For the tokens of `text`: token, logprob, bytes and top_logprobs.
    logprobs: Sequence[Json] = ()
    # For the whole reply so far.
    usage: Tokens = field(default_factory=Tokens)


def as_conversation(prompt: Prompt) -> tuple[str, list[Message]]:
    """The instructions and the messages of a job that a call has delegated, as that call's engine would get them."""
    is_spoken, messages = prompt.delegated_by is not None and prompt.delegated_by.is_spoken, []
    frames = prompt.delegated_by.frames if prompt.delegated_by else ()
    for message in prompt.messages:
        parts = as_parts(message.get("content") or "")
        text = " ".join(part["text"] for part in parts if "text" in part)
        made = (
            ToolCall(each["function"]["name"], each["function"]["arguments"], each["id"], each.get("signature", ""))
            for each in message.get("tool_calls", ())
        )
        text, reply_language = split_reply_note(text)
        call_id, typed = message.get("tool_call_id", ""), "" if is_spoken else text
        shown = tuple(_image_at(part["image_url"], frames) for part in parts if "image_url" in part)
        messages.append(Message(message["role"], text, b"", tuple(made), call_id, typed, reply_language, images=shown))
    system = "\n\n".join(each.text.partition(KNOWLEDGE_TAG)[0].rstrip() for each in messages if each.role == "system")
    turns = []
    for each in messages:
        if each.role != "system":
            turns.append(each)
        elif (at := each.text.find(KNOWLEDGE_TAG)) >= 0:  # A job joins neighbouring system messages.
            turns.append(Message("system", each.text[at:]))
    return system.rstrip(), turns


def _image_at(part: Json, frames: Sequence[int]) -> Image:
    is_frame = zlib.crc32(part["url"].encode()) in frames
    return Image(detail=part["detail"], is_frame=is_frame, data=bytes_at(part["url"]))


class TextModel(Protocol):
    """A model may also have `async count_tokens(prompt) -> int`, so that no prompt is run only to learn its length."""

    offer: Offer

    def complete(self, prompt: Prompt) -> AsyncGenerator[Piece | ToolCall | CutShort, None]:
        """Yield the reply, with its tool calls last. Let voice calls go first, and never wait without a timeout.

        A `Refusal` before the first piece becomes a 400. One with the code `context_length_exceeded` may be followed
        by a shorter prompt.
        """
