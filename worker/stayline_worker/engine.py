"""What a worker asks of an engine.

An engine keeps nothing that a call depends on. Each request carries the whole conversation and what has been
said of the reply so far, so any worker can take up any reply. All audio is 16-bit mono PCM at 24 kHz. No method
but `start` may block the event loop, and each may be cancelled.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from stayline.config import Capabilities, Config
from stayline.events import Usage
from stayline.items import Role

# Speech is detected in frames of 32 ms.
FRAME_SAMPLES = 768


@dataclass(frozen=True)
class EngineOptions:
    """The worker's flags that concern its engine."""

    asr_model: str
    llm_model: str
    tool_model: str
    tts_voice: str


@dataclass(frozen=True)
class ToolCall:
    name: str
    # A JSON object.
    arguments: str
    # The session chooses it, so a call that an engine makes has none yet.
    call_id: str = ""


@dataclass(frozen=True)
class Message:
    role: Role | Literal["tool"]
    text: str
    # Only for an engine that hears audio, and only on the turns that this reply answers.
    audio: bytes = b""
    # The calls that an assistant made after its text, and the call whose output a tool's text is.
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""


@dataclass(frozen=True)
class Request:
    config: Config
    messages: Sequence[Message]
    # What an earlier owner has already said of this reply. The engine goes on from there.
    spoken_text: str = ""
    spoken_samples: int = 0
    # The caller has said nothing for a long time, and is to be prompted.
    after_silence: bool = False
    # Milliseconds until the caller has nothing left to play. Serve the smallest first.
    slack_ms: Callable[[], float] = field(default=lambda: 0.0, compare=False)


@dataclass(frozen=True)
class Phrase:
    """A piece of the reply. Its text and its audio reach the caller together or not at all."""

    text: str = ""
    audio: bytes = b""
    # For the whole reply so far.
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class CutShort:
    """The reply ends here without being complete."""

    reason: Literal["max_output_tokens", "content_filter"] | None = None


@dataclass(frozen=True)
class Judgement:
    """What an engine makes of a turn so far, at a pause."""

    # The probability that the speaker has finished.
    finished: float
    # Its words, if finding that out gave them.
    transcript: str | None = None


@dataclass(frozen=True)
class Unit:
    """The next input of a stream: some audio, or without any the end of the caller's turn."""

    config: Config
    audio: bytes
    final: bool


@dataclass(frozen=True)
class EndOfTurn:
    """A streaming engine has said all that it has to say for now."""


class SpeechDetector(Protocol):
    async def score(self, pcm: bytes) -> list[float]:
        """Return the probability of speech in each frame. `pcm` is whole frames that follow the last ones."""


class Engine(Protocol):
    # The model name that clients ask for. A session only ever moves between engines of the same name.
    name: str
    capabilities: Capabilities

    async def start(self) -> None:
        """Load and warm the models. Raise `StartupError` for a cause that the operator can fix."""

    def detector(self) -> SpeechDetector:
        """Return a detector for one session."""

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        """Return the words of one turn. Raise `Refusal` for a language that the engine does not have."""

    def respond(self, request: Request) -> AsyncGenerator[Phrase | ToolCall | CutShort, None]:
        """Yield the reply. The next phrase is only asked for when the caller will soon need it.

        Calls reach the client together when the reply ends. So a request never has to say which were already made.
        """

    async def judge(self, pcm: bytes, language: str | None) -> Judgement:
        """Only for an engine that `judges_turns`."""

    async def hear(self, unit: Unit) -> Sequence[Phrase | EndOfTurn]:
        """Only for an engine that `streams`: return what it says on hearing a unit, which may be nothing."""
