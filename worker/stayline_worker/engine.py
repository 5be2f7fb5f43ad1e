"""The contract between a worker and its engine. With the modules `pcm` and `text`, it is all that a plugin may import.

A call can move to another worker at any moment, so an engine keeps nothing that a call depends on. A reply's `Request`
carries the whole conversation and what has been said of the reply so far, and a stream's `SessionState` is saved with
every commit. All audio is 16-bit mono PCM at 24 kHz. No method but `start` may block the event loop, and each may be
cancelled.
"""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from stayline import audio
from stayline.domain.config import Capabilities, Config, NamedTool, Tool
from stayline.domain.errors import Problem, Refusal, StartupError, StaylineError
from stayline.domain.events import Usage
from stayline.domain.items import Image, Role
from stayline.domain.validation import Json

# The engine, its settings, its failures, its replies and its streams.
__all__ = ["FRAME_SAMPLES", "BaseEngine", "Engine", "Hints", "Judgement", "SpeechDetector", "TurnListener", "Workload"]
__all__ += ["Capabilities", "Config", "EngineOptions", "NamedTool", "Tool"]
__all__ += ["EngineError", "Problem", "Refusal", "ServingRuntimeConfigError", "StartupError"]
__all__ += ["CutShort", "Image", "Message", "Notice", "Phrase", "Request", "ToolCall", "Usage"]
__all__ += ["Output", "SessionState", "ToolOutput", "Unit", "turn_id_of"]

# Speech is detected in frames of 32 ms.
FRAME_SAMPLES = 768
# Opens the text from an agent's files, in a system message of its own or at the end of the instructions.
KNOWLEDGE_TAG = "<knowledge>"


@dataclass(frozen=True)
class EngineOptions:
    """The worker's flags that concern its engine. None leaves the choice to the engine."""

    language: str | None = None
    asr_model: str | None = None
    asr_url: str | None = None
    asr_api_key: str | None = field(default=None, repr=False)
    llm_model: str | None = None
    llm_url: str | None = None
    llm_api_key: str | None = field(default=None, repr=False)
    llm_context: int | None = None
    llm_features: str | None = None
    tool_model: str | None = None
    tts_voice: str | None = None
    tts_model: str | None = None
    tts_url: str | None = None
    tts_api_key: str | None = field(default=None, repr=False)
    sidecar_url: str | None = None
    ref_voice: str | None = None
    ref_audio_hosts: str | None = None
    turn_model: str | None = None
    precision: Literal["int8", "full"] | None = None
    head_start: bool = True
    # From `--engine-options`, for a plugin's own settings.
    engine_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    llm_thinking: Literal["auto", "opened", "tagged"] = "auto"
    vision_model: str | None = None
    # For sessions that set no `clock`.
    time_zone: str | None = None
    # The servers to turn to when those at the URLs above fail.
    asr_fallback_url: str | None = None
    asr_fallback_model: str | None = None
    asr_fallback_api_key: str | None = field(default=None, repr=False)
    llm_fallback_url: str | None = None
    llm_fallback_model: str | None = None
    llm_fallback_api_key: str | None = field(default=None, repr=False)
    tts_fallback_url: str | None = None
    tts_fallback_model: str | None = None
    tts_fallback_voice: str | None = None
    tts_fallback_api_key: str | None = field(default=None, repr=False)
    # "auto", "cpu", "cuda" or "cuda:N". Where it names no GPU, the workers of one machine take them in turn.
    device: str = "auto"
    worker_number: int = 0
    # Further keys of a client's `extra_body` that go to the chat server, with commas between.
    llm_extra_body: str | None = None
    # Those of "asr", "llm" and "tts" whose servers charge nothing for a request.
    free_servers: tuple[str, ...] = ()
    # Further arguments for the plugin of a hosted provider.
    asr_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    asr_fallback_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    tts_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    tts_fallback_options: Mapping[str, Any] = field(default_factory=dict, repr=False)


class ServingRuntimeConfigError(ValueError):
    """Refuses a client's settings. The client is sent the message and the code, and nothing changes."""

    def __init__(self, message: str, *, code: str = "invalid_duplex_runtime_config") -> None:
        super().__init__(message)
        self.code = code


class EngineError(StaylineError):
    """A failure that the engine can explain. Unlike that of any other exception, its message reaches the client."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.problem = Problem(code, message, "server_error")


# Replies


@dataclass(frozen=True)
class ToolCall:
    name: str
    # A JSON object.
    arguments: str
    # The session assigns the id, so it is empty in a tool call that an engine yields.
    call_id: str = ""
    # What the model has given with the call and wants back with it, such as Gemini's `thought_signature`.
    signature: str = ""


@dataclass(frozen=True)
class Message:
    role: Role | Literal["tool"]
    text: str
    # Only for an engine that hears audio, and only on the turns that this reply answers.
    audio: bytes = b""
    # An assistant's message has the tool calls that followed its text. A tool's has the id of the call it answers.
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    # The part of the text that was not spoken.
    typed: str = ""
    # On a caller's turn: the code of the language in which the model must be told to answer it.
    reply_language: str = ""
    # On an assistant's message: the caller has heard only this much of it.
    is_interrupted: bool = False
    # Only for an engine that `sees_images`: a user's images, which come before the text. Old ones are left out.
    images: tuple[Image, ...] = ()

    @property
    def is_knowledge(self) -> bool:
        """Whether it has passages from an agent's files, for the caller's turn that follows it."""
        return self.role == "system" and self.text.startswith(KNOWLEDGE_TAG)


@dataclass(frozen=True)
class Request:
    config: Config
    messages: Sequence[Message]
    # After a takeover, what the previous worker has already said of this reply. The engine goes on from there.
    spoken_text: str = ""
    spoken_samples: int = 0
    # The caller has said nothing for a long time, and is to be prompted.
    after_silence: bool = False
    # The caller's last turn cut the assistant off.
    after_interruption: bool = False
    # Empty for a reply that is begun before the turn has ended, and may be thrown away.
    response_id: str = ""
    # The same for all replies that continue one conversation, and so a key for a cache. Otherwise empty.
    conversation_id: str = ""
    runtime_config: Mapping[str, Any] = field(default_factory=dict)
    # Milliseconds until the caller has nothing left to play. Serve the smallest first.
    slack_ms: Callable[[], float] = field(default=lambda: 0.0, compare=False)
    # Only for an engine that `speaks_verbatim`: the whole reply, to be said as it stands.
    verbatim: str = ""
    # Calls with the same tenant may share what an engine has cached. If it is empty, share nothing.
    tenant: str = ""
    # Only for `read_ahead`: the words with which the caller's next turn has begun.
    next_words: str = ""
    # A tool call that was read back and has not been made. The caller's words since then may correct it.
    pending_call: ToolCall | None = None
    # The code of the language that the reply is to be in, if the session or the engine has stated one.
    language: str | None = None
    # Only for `read_ahead`: the camera's frame that the caller's next turn will probably have.
    next_images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Phrase:
    """A piece of the reply. Its text and its audio reach the caller together or not at all."""

    text: str = ""
    audio: bytes = b""
    # For the whole reply so far.
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True)
class Notice:
    """Passes on information from a model server, and the reply goes on. In OpenAI's dialect only `problem` is sent."""

    problem: Problem | None = None
    # A message from the model server that we do not understand.
    payload: Json | None = None
    # By the model's stage. A stage's latest metrics replace its earlier ones, and the response ends with them all.
    stage_metrics: Json | None = None
    # How many of the oldest messages the model had no room for. The response ends with that, in every dialect.
    dropped_messages: int = 0


@dataclass(frozen=True)
class CutShort:
    """The reply ends here without being complete."""

    reason: Literal["max_output_tokens", "content_filter"] | None = None


@dataclass(frozen=True)
class Hints:
    """What a recognizer should expect to hear."""

    prompt: str = ""
    keywords: tuple[str, ...] = ()
    # What the assistant has just asked.
    question: str = ""
    # Only for an engine that `follows_speech`: what it made of the beginning of this turn, a moment ago.
    draft: str = ""
    # Values that the caller has said were misheard, in lower case. They may be about to dictate one of them again.
    rejected: tuple[str, ...] = ()
    # The transcripts of the caller's last turns. One who says the same again has probably been misheard.
    earlier: tuple[str, ...] = ()
    # Only for an engine that `finds_language`: the codes that the speech may be in, the call's own first; and whether
    # it may even be in none of them. With neither, it is in the language that is given beside these hints.
    languages: tuple[str, ...] = ()
    may_be_other_language: bool = False
    # The session's `transcription.delay`, if its client wants the words while they are spoken.
    delay: str | None = None


@dataclass(frozen=True)
class Judgement:
    """What an engine makes of a turn so far, at a pause."""

    # The probability that the speaker has finished. None leaves it to the silence.
    finished: float | None
    # The turn's words, if the engine transcribed it in order to judge.
    transcript: str | None = None
    # The transcript is a few words that the recognizer is unsure of, which is what it makes of a hum or a cough.
    is_mumble: bool = False
    # The transcript may lack its last words, so it cannot serve as the turn's.
    is_draft: bool = False
    # The code of the language that the turn sounded like, if the recognizer had a choice and can tell.
    language: str | None = None


@dataclass(frozen=True)
class Workload:
    """Shares of the models' time, from 0 to 1."""

    # What calls have taken over the last seconds, and what one more is expected to take.
    recent: float
    per_call: float


# Streams


@dataclass(frozen=True)
class ToolOutput:
    """What has come of a streaming model's tool call, which may be that the caller has not let it be made."""

    # The call's.
    signature: str
    text: str


@dataclass(frozen=True)
class Unit:
    """A stream's next input: up to 100 ms of the caller's audio, filler silence, a turn's end, or a tool's output."""

    config: Config
    audio: bytes
    # The caller's turn ends here, and wants an answer. There is no audio.
    final: bool = False
    # The model must not speak to this audio.
    force_listen: bool = False
    # Rises with each interruption.
    epoch: int = 0
    runtime_config: Mapping[str, Any] = field(default_factory=dict)
    # The conversation so far, from which a model that has lost its memory can start again.
    history: Callable[[], Sequence[Message]] = field(default=list, compare=False)
    # Only for an engine that `sees_images`: the frames and other images that came with this audio, oldest first.
    images: tuple[Image, ...] = ()
    # Only for an engine that `calls_in_stream`, once for each of its calls. There is no audio.
    tool_output: ToolOutput | None = None


@dataclass(frozen=True)
class Output:
    """What a streaming model has said, or that it chose to listen."""

    text: str = ""
    audio: bytes = b""
    is_listen: bool = False
    end_of_turn: bool = False
    # With `end_of_turn`: the turn broke off.
    cut_short: bool = False
    # The epoch of the input that it answers. Output of an older one is dropped.
    epoch: int | None = None
    # Output of a turn that has ended is dropped, and that of a later turn ends the open one.
    turn_id: int | None = None
    # Only from an engine that `calls_in_stream`. Each has a `signature` of its own. They count in any epoch.
    calls: tuple[ToolCall, ...] = ()


def turn_id_of(payload: object) -> int | None:
    """The turn that one of vllm-omni's payloads belongs to, if it says."""
    if not isinstance(payload, Mapping):
        return None
    try:
        return int(payload["duplex_turn_id" if "duplex_turn_id" in payload else "model_turn_id"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


class SessionState(Protocol):
    """One call's stream on this worker.

    What `append` or `receive` returns is committed together with what `save` gives at that moment, so a successor
    neither misses nor repeats output. A `Refusal` from `append` drops that unit. Any other exception ends the call.
    """

    async def append(self, unit: Unit) -> Sequence[Output]:
        """Take a unit, and return whatever the model has said at once."""

    async def receive(self) -> Sequence[Output]:
        """Wait for output between units, concurrently with `append`. Return an empty list to have `save` called."""

    def save(self) -> bytes:
        """All that a successor needs, in 64 KiB at most."""

    async def close(self, *, ended: bool) -> None:
        """This worker is done with the call. Unless it has `ended`, another may go on from what was saved."""


class SpeechDetector(Protocol):
    async def score(self, pcm: bytes) -> list[float]:
        """Return the probability of speech in each frame. `pcm` is whole frames that follow the last ones."""


class TurnListener(Protocol):
    """Hears one turn while it is spoken. After a takeover, a new one gets the turn from its start."""

    async def run(self) -> None:
        """Do the work, and keep a failure for `at_pause` and `at_end`. Cancelled once the turn needs no more words."""

    def append(self, pcm: bytes) -> None: ...

    def draft(self) -> str | None:
        """The words so far, if there are any."""

    async def at_pause(self, pcm: bytes, *, wants_verdict: bool) -> Judgement:
        """As `Engine.judge`. `pcm` is the turn up to the pause, and has all been appended. More may follow."""

    async def at_end(self) -> Judgement:
        """The turn's words. All of its audio has been appended."""


class Engine(Protocol):
    """One object serves all of a worker's calls. It needs no base class, though `BaseEngine` saves most of this."""

    # The model name that clients ask for. A session only ever moves between engines of the same name.
    adapter_id: str
    # The keys that are the server's to set, and are refused in a client's `extra_body`.
    private_runtime_config_keys: frozenset[str]

    async def start(self) -> None:
        """Load and warm the models. Raise `StartupError` for a cause that the operator can fix."""

    def capabilities(self, *, max_sessions: int) -> Capabilities: ...

    def is_enabled(self, config: Config) -> bool:
        """Whether a session with these settings is a stream, rather than a series of turns and replies."""

    def validate_client_extra_body(self, extra_body: Json) -> None:
        """Raise `ServingRuntimeConfigError` for what a client may not ask."""

    async def prepare_runtime_config(self, config: Config) -> Json:
        """Derive a runtime config from a new session's settings, within 2 s. No client ever sees it."""

    def runtime_config_for_update(self, config: Config, current: Json) -> Json:
        """Return the runtime config for a session's changed settings."""

    def detector(self) -> SpeechDetector:
        """Return a detector for one session."""

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        """Return the words of one turn. Raise `Refusal` for a language that the engine does not have.

        If the engine `takes_hints`, this and `judge` get `Hints` as a third argument.
        """

    def respond(self, request: Request) -> AsyncGenerator[Phrase | ToolCall | Notice | CutShort, None]:
        """Yield the reply. The next phrase is only asked for when the caller will soon need it.

        Tool calls reach the client together when the reply ends, so after a takeover none has been made yet.
        """

    async def judge(self, pcm: bytes, language: str | None) -> Judgement:
        """Only for an engine that `judges_turns`."""

    async def hear(self, pcm: bytes, language: str | None, hints: Hints) -> Judgement:
        """Only for an engine that `finds_language`, in place of `transcribe`. The result needs no `finished`."""

    async def read_ahead(self, request: Request) -> None:
        """Only for an engine that `starts_early`. Fill a cache: the next request is likely this one plus a turn."""

    async def follow(self, pcm: bytes, language: str | None, hints: Hints) -> str | None:
        """Only for an engine that `follows_speech`. Like `transcribe`, in time that no call needs; or return None."""

    def listen(self, language: str | None, hints: Hints) -> TurnListener:
        """Only for an engine that `streams_turns`. Return a listener for a turn that has begun."""

    def workload(self) -> Workload | None:
        """Optional. By this the worker judges how many calls it can serve in time."""

    def overdue_ms(self) -> float:
        """Optional: how late the most urgent work is. While that stays high, the worker takes no new call."""

    def create_session_state(self, saved: bytes | None) -> SessionState:
        """Only for an engine that `streams`. Return a state of its own: fresh, or as another worker saved it."""


class LoudnessDetector:
    # The loudness that scores 0.5, the default threshold: about -46 dBFS.
    _SPEECH_RMS = 0.005

    async def score(self, pcm: bytes) -> list[float]:
        rms = np.sqrt(np.mean(np.square(audio.to_float(pcm).reshape(-1, FRAME_SAMPLES)), axis=1))
        return [float(level / (level + self._SPEECH_RMS)) for level in rms]


class BaseEngine:
    """An engine that takes turns, has no settings, detects speech by loudness and knows no words.

    A subclass adds `adapter_id` and `respond`.
    """

    private_runtime_config_keys: frozenset[str] = frozenset()

    def __init__(self, options: EngineOptions) -> None:
        self.options = options

    async def start(self) -> None:
        pass

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        return Capabilities()

    def is_enabled(self, config: Config) -> bool:
        return config.auto_response and config.capabilities.streams

    def validate_client_extra_body(self, extra_body: Json) -> None:
        pass

    async def prepare_runtime_config(self, config: Config) -> Json:
        return {}

    def runtime_config_for_update(self, config: Config, current: Json) -> Json:
        return current

    def detector(self) -> SpeechDetector:
        return LoudnessDetector()

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        return ""
