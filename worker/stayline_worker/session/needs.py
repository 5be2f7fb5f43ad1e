"""What a session can need from an engine or a tool server. `Session.needs` lists them, and the host meets them.

A need is only a name, cheap to make and to compare. The host starts a task for each that appears, and cancels the
task of each that disappears. The two type parameters are what `Session.input_for` returns for it, and what
`Session.receive_result` takes. A result that is no longer needed is ignored.
"""

from collections.abc import Sequence
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

from stayline.domain.agents import HttpEndpoint
from stayline.domain.errors import Problem
from stayline.domain.items import ServerCall
from stayline.domain.served_tools import ToolResult
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, Hints, Image, Judgement, Notice, Output, Phrase, Request, ToolCall, Unit

Input = TypeVar("Input")
Result = TypeVar("Result")


class Utterance(NamedTuple):
    pcm: bytes
    language: str | None
    # None for an engine that takes none.
    hints: Hints | None = None


class TurnSpan(NamedTuple):
    """The samples that a turn has so far, and its number once it has ended."""

    start: int
    end: int
    number: int | None = None


class ReplyEnd(NamedTuple):
    """The engine has finished a reply, cut it short, or failed at it."""

    outcome: CutShort | Problem | None = None
    calls: Sequence[ToolCall] = ()


class StreamResult(NamedTuple):
    """What a streaming engine said, and the state that it saved just after."""

    outputs: Sequence[Output]
    saved: bytes | None


class ToolRequest(NamedTuple):
    call: ServerCall
    # The same for every attempt at this call, on any worker, and for no other call of the session.
    key: str
    # For an HTTP tool: where it is, what it is sent beside the model's arguments, and the call's `Team.credentials`.
    endpoint: HttpEndpoint | None
    secret_arguments: dict[str, str]
    state: Json
    metadata: dict[str, str]
    credentials: str


class Need(Struct, Generic[Input, Result], frozen=True):
    pass


class ScoreAudio(Need[bytes, Sequence[float]], frozen=True):
    """The probability of speech in each frame that the detector has not seen. The input is empty if there is none.

    `Session.needs` never lists it, since it cannot run in the background: meet it before any command but audio.
    """


class TranscribeTurn(Need[Utterance, str | Judgement | Problem], frozen=True):
    """An engine that `finds_language` gives the words in a `Judgement`, with their language."""

    number: int


class JudgeExcerpt(Need[Utterance, Judgement], frozen=True):
    """The words of the open turn up to some sample, and perhaps a verdict on whether the turn is finished."""

    start: int
    end: int
    wants_verdict: bool = False
    # The excerpt ends so soon into speech over a reply that only a clear first word counts.
    is_glance: bool = False
    # The excerpt ends at a pause, and not in the middle of speech.
    is_pause: bool = True
    # The speech began over a reply, so it is dropped if its words are only a backchannel.
    may_be_dropped: bool = False


class FollowSpeech(Need[Utterance, str | None], frozen=True):
    """The words of the open turn up to some sample, while it goes on. The result is None if there was no time."""

    start: int
    end: int
    # The client waits for them. Otherwise they only make the turn's end quicker.
    is_shown: bool = False


class Speculate(Need[Request, None], frozen=True):
    """Begin the reply that will be needed if the turn ends at this pause. A `Respond` with the same input adopts it."""

    pause: JudgeExcerpt


class ReadAhead(Need[Request, None], frozen=True):
    """Put the conversation so far into the model's prompt cache. Each turn and each update makes a new version."""

    version: int
    # How the caller's next turn has begun.
    words: str = ""
    # The frame that this turn would have, if it ended now.
    view: tuple[Image, ...] = ()


class Respond(Need[Request, Phrase | Notice | ReplyEnd], frozen=True):
    """One run of the engine. A response needs another revision if its context grows before its first word."""

    response_id: str
    revision: int = 0


class SayHoldingPhrase(Need[Request, Phrase], frozen=True):
    """The request's exact words as one phrase, for a response that keeps its caller waiting."""

    response_id: str
    number: int


class FeedUnit(Need[Unit, tuple[int, StreamResult | Problem]], frozen=True):
    """A streaming engine's next input. More audio leaves the need unchanged, so the result counts its samples."""

    number: int
    start: int
    kind: Literal["audio", "final", "silence", "tool_output"]


class AwaitOutput(Need[None, StreamResult], frozen=True):
    """Whatever a streaming engine says between units."""


class ListTools(Need[None, Sequence[Json] | Problem], frozen=True):
    item_id: str
    server_label: str


class RunTool(Need[ToolRequest, ToolResult], frozen=True):
    """Call an MCP or HTTP tool, but only once a commit that was taken with this need listed has been stored."""

    item_id: str


class RunJob(Need[Json, Sequence[Json] | Problem], frozen=True):
    """Submit a request to the Responses API once, after a commit as for `RunTool`, and follow it from `job_cursor`.

    Each result is its next events, or why there will be no more.
    """

    round_id: str
