"""The seam for chat models, whether they serve a call or a job."""

from abc import abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import msgspec

from stayline.domain.config import NamedTool, Tool, ToolChoice
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, Message, Notice, Request, ToolCall
from stayline_worker.inference.provider import Provider
from stayline_worker.llm.clock import now_of
from stayline_worker.llm.history import as_chat, in_strict_order
from stayline_worker.llm.images import within_limit
from stayline_worker.text import Offer, Piece, Prompt

# Stands in for minus infinity, which JSON lacks.
MIN_LOGPROB = -9999.0


@dataclass(frozen=True)
class ChatRequest(Prompt):
    # None for a job. For a call, `messages` is empty: the model takes as much of the call's history as it has room for.
    voice_call: Request | None = None
    # Added to the body that a remote model is sent.
    extra_fields: Json = field(default_factory=dict)
    # Our own last word to a remote model, which is sent as the user's.
    order: str = ""
    # False when the model has to answer in words, whatever tools it has.
    may_call: bool = True
    # The call's last messages are our objections to the model's tool calls, and not what any tool has returned.
    is_second_try: bool = False
    # The caller's date and time, if they are known.
    now: datetime | None = None
    # The code of the language in which a call is held.
    language: str = "en"

    @classmethod
    def for_call(cls, call: Request, extra_fields: Json | None = None) -> Self:
        config = call.config
        return cls(
            call.response_id,
            messages=(),
            tools=[_as_function(tool) for tool in config.tools],
            must_call=bool(config.tools) and config.tool_choice not in ("auto", "none"),
            parallel_calls=config.parallel_tool_calls,
            sampling={} if config.temperature is None else {"temperature": config.temperature},
            max_tokens=config.max_output_tokens,
            said=call.spoken_text,
            voice_call=call,
            extra_fields=extra_fields or {},
            now=now_of(call),
        )

    def within_image_limit(self, limit: int) -> Self:
        """In place of a call's other images, the model is told that it cannot see them."""
        return replace(self, voice_call=self.voice_call and within_limit(self.voice_call, limit))

    @property
    def conversation(self) -> list[Json]:
        """The instructions and every turn, as the messages of chat completions. The last is a user's or a tool's."""
        if self.voice_call is None:
            return in_strict_order(self.messages)
        return in_strict_order(
            as_chat([Message("system", self.voice_call.config.instructions), *self.voice_call.messages])
        )

    @property
    def is_urgent(self) -> bool:
        """Whether a caller waits for it in silence. They do not for a job, even if their call has delegated that."""
        return self.voice_call is not None and self.delegated_by is None

    @property
    def tool_choice(self) -> ToolChoice:
        return self.voice_call.config.tool_choice if self.voice_call else "required" if self.must_call else "auto"

    @property
    def follows_output(self) -> bool:
        last = self.voice_call.messages[-1:] if self.voice_call else ()
        return any(message.role == "tool" for message in last) and not self.is_second_try

    @property
    def shown(self) -> list[Tool]:
        """The tools in a local model's prompt. They stay the same from one reply to the next, and so stay cached."""
        tools = () if self.tool_choice == "none" else self.tools
        return [Tool(tool["name"], tool.get("description"), tool.get("parameters")) for tool in tools]

    @property
    def offered(self) -> list[Json]:
        """The tools that the model may call. A server is sent no others, so it need not heed `tool_choice`."""
        if isinstance(choice := self.tool_choice, NamedTool):
            return [tool for tool in self.tools if tool["name"] == choice.name]
        return list(self.tools) if self.may_call and choice != "none" else []


def _as_function(tool: Tool) -> Json:
    function: Json = msgspec.to_builtins(Tool(tool.name, tool.description, tool.parameters))
    return function


@dataclass(frozen=True)
class Delta(Piece):
    """The next text and thoughts of a reply. Only an omni model adds audio."""

    audio: bytes = b""


ChatEvent = Delta | ToolCall | Notice | CutShort


class Diverged(Exception):
    """After a takeover the model had to write the reply again, and it did not begin with the text already `said`."""

    def __init__(self, at: ChatEvent | None) -> None:
        self.at = at


class LLM(Provider[ChatRequest, ChatEvent]):
    # Whether it cannot be trusted to tell which turns need a delegate, or to put a result in its own words.
    is_small = False
    # Whether its tool calls are kept to the caller's words while it writes them.
    is_grounded = False
    # Whether vLLM serves it, which takes an omni model's voice in a field of its own.
    is_vllm = False
    # What is known of its prompt beside a call's own words.
    boilerplate = ""
    # Whether a call's messages may have images. Otherwise a client that sends one is told that the model cannot see.
    sees_images = False
    # Whether a camera's frame would slow or distract it so much that it gets one only for a turn about that frame.
    looks_only_if_asked = False
    # Whether a request with tools goes to a second model, which takes no images.
    has_tool_model = False

    @abstractmethod
    def generate(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        """Yield the reply as `Delta`s, and then its `ToolCall`s. Closing the generator stops the model."""

    def offer(self) -> Offer:
        """The features that a request to the Responses API may ask for."""
        return Offer(frozenset())

    async def count_tokens(self, request: ChatRequest) -> int:
        """The length of a job's prompt, or 0 if the model cannot tell without being run."""
        return 0

    async def read_ahead(self, call: Request) -> None:
        """Fill a cache: the call's next request is likely this one plus a turn."""

    async def turn_finished(self, transcript: str) -> float | None:
        """The probability that someone who has said this has finished, or None if the model cannot tell."""
        return None

    async def stream(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        """After a takeover the model writes the reply again, and the part that was already `said` is skipped."""
        to_skip = request.said
        if not self.sees_images:  # As a fallback, it gets the requests that were meant for a model that sees.
            request = request.within_image_limit(0)
        async with aclosing(self.generate(request)) as events:
            async for event in events:
                if to_skip and not isinstance(event, Notice):
                    event, to_skip = skip_said(event, to_skip, request)
                yield event
        if to_skip:
            raise Diverged(None)


def skip_said(event: ChatEvent, to_skip: str, request: ChatRequest) -> tuple[Delta, str]:
    """Return the part of `event` that comes after `to_skip`, and how much is then still to be skipped."""
    if not (isinstance(event, Delta) and to_skip.startswith(event.text[: len(to_skip)])):
        raise Diverged(event)
    new = replace(event, text=event.text[len(to_skip) :], reasoning="")
    if not (new.text or request.voice_call):
        new = Delta(usage=request.used)  # The job has already reported these tokens.
    return new, to_skip[len(event.text) :]
