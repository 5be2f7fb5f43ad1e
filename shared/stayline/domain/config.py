"""A session's settings, in no dialect's spelling."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from stayline.audio import SAMPLE_RATE
from stayline.audio.formats import G711, G711_RATE, AudioFormat, Encoding
from stayline.domain.agents import Agent, Greeting, Language
from stayline.domain.items import MessageItem
from stayline.domain.limits import TRANSFER_RING_S
from stayline.language import code_of

Modality = Literal["audio", "text"]
Eagerness = Literal["low", "medium", "high", "auto"]
TranscriptionDelay = Literal["minimal", "low", "medium", "high", "xhigh"]
Confirm = Literal["auto", "always", "never"]
OverlapPolicy = Literal["listen_only", "barge_in_on_speech", "auto"]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
NoiseReduction = Literal["near_field", "far_field"]
PlaybackPolicy = Literal["commit_all_on_done", "ack_only"]

_DUPLEX_INPUT_RATE = 16_000


class Capabilities(Struct, frozen=True):
    """What a session's engine can do, beyond detecting speech, transcribing it and responding."""

    # Replies need the samples of the caller's turns as well as their words.
    hears_audio: bool = False
    # Replies need the words of the caller's turns, and so wait for the transcripts.
    needs_words: bool = True
    # The engine can tell whether a speaker who pauses has finished.
    judges_turns: bool = False
    # A transcript and a reply may be asked for at a pause, before the turn ends. Either may be thrown away.
    starts_early: bool = False
    # The engine can take audio as it comes, and decide itself when to speak.
    streams: bool = False
    # While it streams, the caller's turns should still be detected and transcribed.
    transcribes_stream: bool = False
    # The model speaks one chunk for each chunk that it hears, so it is fed silence when the client sends nothing.
    chunk_period_ms: int | None = None
    # The voices, the default first, and further names for them. If there are any, a client is refused all others.
    voices: tuple[str, ...] = ()
    voice_aliases: tuple[str, ...] = ()
    # `transcribe` and `judge` take `Hints` as a third argument.
    takes_hints: bool = False
    # The engine says a request's `verbatim` text as it stands. It is asked for that beside a stream too.
    speaks_verbatim: bool = False
    # The model cannot be trusted to tell which turns need a delegate, or to put a result in its own words.
    has_small_model: bool = False
    # A turn's words so far may be asked for, again and again while the caller speaks. This implies `takes_hints`.
    follows_speech: bool = False
    # Each transcript is paid for. So a turn's words are asked for only when it would end, and `judge` gives none.
    meters_transcripts: bool = False
    # Each reply is paid for. So none is begun before the turn has ended, even if the engine `starts_early`.
    meters_replies: bool = False
    # The engine can `listen` to a turn while it is spoken, and is then not given it whole. This implies `takes_hints`.
    streams_turns: bool = False
    # The engine has `hear`, and heeds the languages of its `Hints`. This implies `takes_hints`.
    finds_language: bool = False
    # The codes of the languages that its recognizer knows, and that its voices speak. Empty for any.
    heard_languages: tuple[str, ...] = ()
    spoken_languages: tuple[str, ...] = ()
    # The engine is given the images of messages, and in a stream a camera's frames. Otherwise a client is refused them.
    sees_images: bool = False
    # A stream's model is offered tools, and gives their calls in its output. This implies `speaks_verbatim`.
    calls_in_stream: bool = False


class _Vad(Struct, frozen=True):
    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = 500
    # Longer than a click or a tap, and shorter than the shortest word.
    min_speech_duration_ms: int = 96
    idle_timeout_ms: int | None = None
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Vad, frozen=True, tag="server_vad"):
    """Silence ends a turn."""


class SemanticVad(_Vad, frozen=True, tag="semantic_vad"):
    """Silence ends a turn that sounds finished. A turn that does not is given a longer silence."""

    eagerness: Eagerness = "auto"


TurnDetection = ServerVad | SemanticVad


class Transcription(Struct, frozen=True):
    """The client wants to see what it said. The engine transcribes every turn regardless."""

    model: str | None = None
    language: str | None = None
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    # With a delay, it wants the words while they are spoken.
    delay: TranscriptionDelay | None = None
    # The languages that the speech may be in, in place of one `language`.
    languages: tuple[str, ...] = ()

    @property
    def codes(self) -> tuple[str, ...]:
        """Of all the languages that it names. "auto" is none."""
        return tuple(dict.fromkeys(filter(None, map(code_of, (self.language, *self.languages)))))


class Clock(Struct, frozen=True, omit_defaults=True):
    """How the model is told the date and time."""

    # An IANA name.
    time_zone: str | None = None
    # In ISO 8601, in place of the real time.
    now: str | None = None


class HoldingPhrase(Struct, frozen=True):
    """What is said once a caller has waited so long in silence for a tool."""

    text: str
    after_ms: int = 1500


class Tool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None
    # A JSON schema.
    parameters: dict[str, Any] | None = None
    # Whether its calls are read back to the caller before they are made.
    confirm: Confirm = "auto"
    # What its server says of a tool that the worker runs, if anything.
    is_read_only: bool | None = None
    # An agent's own words for the read-back, with a `{name}` for each parameter.
    say: str | None = None


class McpServer(Struct, frozen=True):
    """One of the operator's tool servers, with its fields as OpenAI's `mcp` tool has them."""

    server_label: str
    allowed_tools: list[str] | dict[str, Any] | None = None
    # With None, a call is asked about unless the operator or the tool's own marks say that it is safe.
    require_approval: str | dict[str, Any] | None = None
    confirm: Confirm = "auto"


class ToolRights(Struct, frozen=True, omit_defaults=True):
    """Which tool servers a session may use. Only a gateway sets this, as it opens the session."""

    # The labels that its tenant may use, or None for all.
    labels: tuple[str, ...] | None = None
    # For a caller without an API key: the servers that it was given, and the delegate's tools that servers run.
    servers: tuple[McpServer, ...] | None = None
    delegate_tools: tuple[dict[str, Any], ...] = ()


class NamedTool(Struct, frozen=True, omit_defaults=True):
    name: str
    # With this and no name: any tool of that MCP server. An engine gets those tools alone, as "required".
    server_label: str | None = None

    def as_json(self) -> dict[str, Any]:
        return (
            {"type": "function", "name": self.name} if self.name else {"type": "mcp", "server_label": self.server_label}
        )


ToolChoice = Literal["auto", "none", "required"] | NamedTool


class Transfer(Struct, frozen=True):
    """Where the model may put a caller through to. It is shown the name and the description, and not the URI."""

    name: str
    uri: str
    description: str = ""
    # The target of a warm transfer is told who is calling and why. `briefing` takes the place of the stock opening.
    is_warm: bool = False
    briefing: str = ""
    needs_key: bool = False
    ring_s: int = TRANSFER_RING_S


class Phone(Struct, frozen=True):
    """What the model gets on a phone call."""

    hears_keys: bool = False
    may_hang_up: bool = False
    transfers: tuple[Transfer, ...] = ()
    # On an outbound call: exact words in place of the greeting; and the message for a voicemail, which is a stock one
    # if it is true, and none if it is false.
    outbound_greeting: str = ""
    voicemail: str | bool = True


class Delegation(Struct, frozen=True, omit_defaults=True):
    """Who does the hard work while the voice goes on talking: the application, or a Responses model."""

    type: Literal["client", "responses"]
    # Fields of a Responses request.
    responses: dict[str, Any] = field(default_factory=dict)
    # Before the holding phrase.
    acknowledgement_delay_ms: int | None = None
    # Whether each turn is delegated, or those for which the voice's model asks.
    when: Literal["auto", "always", "model"] | None = None

    def updated(self, new: "Delegation") -> "Delegation":
        if new.type != self.type:
            return new
        delay_ms = (
            self.acknowledgement_delay_ms if new.acknowledgement_delay_ms is None else new.acknowledgement_delay_ms
        )
        return Delegation(self.type, self.responses | new.responses, delay_ms, new.when or self.when)


class Live(Struct, frozen=True):
    """A session without turns on the wire. Its words are sent as they are played, and timed by its input."""

    # The settings that are only shown again, or that a gateway acts on.
    echoed: dict[str, Any] = field(default_factory=dict)
    # The conversation so far. It is there only until the session has been opened.
    history: tuple[MessageItem, ...] = ()
    expires_at: int = 0


class Team(Struct, frozen=True):
    """The agents that one call can reach, each in the version that it had when the call began."""

    # By name: the first agent's settings, and those of all that can be handed off to. Each has its `agent`.
    members: dict[str, "ConfigPatch"]
    # What each request of an HTTP tool is sent with: the call's metadata, and its `ToolCredentials`, encrypted.
    metadata: dict[str, str] = field(default_factory=dict)
    credentials: str = ""

    @property
    def has_secret_parameters(self) -> bool:
        """If so, the call's gateways encrypt every key that the caller presses."""
        return any(member.agent and member.agent.has_secret_parameters for member in self.members.values())


class Config(Struct, frozen=True):
    model: str
    capabilities: Capabilities = Capabilities()
    # A transcription session has turns and no responses.
    kind: Literal["realtime", "transcription"] = "realtime"
    # Audio goes to the engine as it comes, rather than a turn at a time. The engine decides.
    streaming: bool = False

    instructions: str = ""
    modality: Modality = "audio"
    voice: str = "default"
    speed: float = 1.0
    temperature: float | None = None
    max_output_tokens: int | None = None
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = "auto"
    parallel_tool_calls: bool = True

    # A rate of None is the default for the encoding and the protocol.
    input_encoding: Encoding = "pcm16"
    input_rate: int | None = None
    output_encoding: Encoding = "pcm16"
    output_rate: int | None = None
    turn_detection: TurnDetection | None = ServerVad()
    transcription: Transcription | None = Transcription()

    # The duplex protocol's rules hold: each chunk of audio is judged as it comes, and a commit may be of any length.
    duplex: bool = False
    auto_response: bool = False
    overlap_policy: OverlapPolicy = "listen_only"
    overlap_short_ack_ms: int = 700
    overlap_barge_in_ms: int = 1200
    overlap_silence_rms: float = 0.003
    playback_commit_policy: PlaybackPolicy = "commit_all_on_done"
    idle_timeout_s: float | None = None
    # How long a client has to give the output of a function that the model has called.
    tool_result_timeout_s: float | None = None
    # The name that the client asked for. It differs from `model` if it is one of OpenAI's.
    requested_model: str | None = None
    # A sample of the voice to speak in, as a URL. It is there only until the engine has prepared the session.
    ref_audio: str | None = None
    # `extra_body` is for the engine, and `echoed` is only shown to the client again. An update merges each by key.
    extra_body: dict[str, Any] = field(default_factory=dict)
    echoed: dict[str, Any] = field(default_factory=dict)

    mcp_servers: tuple[McpServer, ...] = ()
    clock: Clock | None = None
    # Without it, only the calls of a tool whose `confirm` is "always" are read back.
    check_arguments: bool = True
    holding_phrase: HoldingPhrase | None = None
    # What is said when a response fails.
    apology: str | None = None
    # The caller can neither change nor see the agent. A client secret sets it, and so does a stored agent.
    locked: bool = False
    # None unless it is a phone call, which has no client to act for it.
    phone: Phone | None = None
    delegation: Delegation | None = None
    live: Live | None = None
    tool_rights: ToolRights = ToolRights()
    # Whether stock words stand in for a `holding_phrase` and an `apology`. Setting either to null turns them off.
    has_stock_holding_phrase: bool = True
    has_stock_apology: bool = True
    greeting: Greeting | None = None
    # The agent that has the call now. Its team is here only until the session has been opened.
    agent: Agent | None = None
    team: Team | None = None
    # What the outputs of an agent's tools have set. Neither the model nor a client can write it.
    state: dict[str, Any] = field(default_factory=dict)
    # How hard a chat server's model thinks before it answers. None for not at all.
    reasoning_effort: ReasoningEffort | None = None
    # Applied to all speech that the caller hears.
    gain_db: float = 0.0
    # The languages that the call may be in. It begins in the first.
    languages: tuple[Language, ...] = ()
    noise_reduction: NoiseReduction | None = None
    # The call was placed by us, so the other side speaks first, and may be a machine. Only a gateway sets this.
    is_outbound: bool = False
    # The number of the phone at the other end, if it is known. Only a gateway sets this.
    remote_number: str = ""

    def patched(self, patch: "ConfigPatch") -> "Config":
        changes = {name: value for name, value in msgspec.structs.asdict(patch).items() if value is not UNSET}
        for name in changes.keys() & {"extra_body", "echoed"}:
            changes[name] = getattr(self, name) | changes[name]
        for name in changes.keys() & {"holding_phrase", "apology"}:
            changes[f"has_stock_{name}"] = changes[name] is not None
        if self.delegation and isinstance(patch.delegation, Delegation):
            changes["delegation"] = self.delegation.updated(patch.delegation)
        return msgspec.structs.replace(self, **changes)

    def input_format(self, encoding: Encoding | None = None, rate: int | None = None) -> AudioFormat:
        """The format of an append, which may state parts of its own."""
        encoding = encoding or self.input_encoding
        default_rate = G711_RATE if encoding in G711 else _DUPLEX_INPUT_RATE if self.duplex else SAMPLE_RATE
        return AudioFormat(encoding, rate or self.input_rate or default_rate)

    @property
    def output_format(self) -> AudioFormat:
        default_rate = G711_RATE if self.output_encoding in G711 else SAMPLE_RATE
        return AudioFormat(self.output_encoding, self.output_rate or default_rate)

    @property
    def speaks(self) -> bool:
        return self.kind == "realtime" and self.modality == "audio"

    @property
    def keeps_turns(self) -> bool:
        """Whether the audio of a turn is held until its end, to be transcribed."""
        return not self.streaming or self.capabilities.transcribes_stream

    @property
    def detection(self) -> TurnDetection | None:
        """The turn detection in effect. With `auto_response` and none set, server VAD runs if anything needs it."""
        if self.turn_detection or not self.auto_response:
            return self.turn_detection
        detects_backchannels = self.overlap_policy == "auto" and self.capabilities.judges_turns and not self.streaming
        interrupts = self.overlap_policy == "barge_in_on_speech" or detects_backchannels
        return _AUTO_MODE_VADS[interrupts] if interrupts or self.keeps_turns else None


_AUTO_MODE_VADS = {interrupts: ServerVad(interrupt_response=interrupts) for interrupts in (False, True)}


class ConfigPatch(Struct, frozen=True):
    kind: Literal["realtime", "transcription"] | UnsetType = UNSET
    instructions: str | UnsetType = UNSET
    modality: Modality | UnsetType = UNSET
    voice: str | UnsetType = UNSET
    speed: float | UnsetType = UNSET
    temperature: float | UnsetType | None = UNSET
    max_output_tokens: int | UnsetType | None = UNSET
    tools: tuple[Tool, ...] | UnsetType = UNSET
    tool_choice: ToolChoice | UnsetType = UNSET
    parallel_tool_calls: bool | UnsetType = UNSET
    input_encoding: Encoding | UnsetType = UNSET
    input_rate: int | UnsetType | None = UNSET
    output_encoding: Encoding | UnsetType = UNSET
    output_rate: int | UnsetType | None = UNSET
    turn_detection: TurnDetection | UnsetType | None = UNSET
    transcription: Transcription | UnsetType | None = UNSET
    duplex: bool | UnsetType = UNSET
    auto_response: bool | UnsetType = UNSET
    overlap_policy: OverlapPolicy | UnsetType = UNSET
    overlap_short_ack_ms: int | UnsetType = UNSET
    overlap_barge_in_ms: int | UnsetType = UNSET
    overlap_silence_rms: float | UnsetType = UNSET
    playback_commit_policy: PlaybackPolicy | UnsetType = UNSET
    idle_timeout_s: float | UnsetType = UNSET
    tool_result_timeout_s: float | UnsetType | None = UNSET
    requested_model: str | UnsetType = UNSET
    ref_audio: str | UnsetType = UNSET
    extra_body: dict[str, Any] | UnsetType = UNSET
    echoed: dict[str, Any] | UnsetType = UNSET
    mcp_servers: tuple[McpServer, ...] | UnsetType = UNSET
    clock: Clock | UnsetType | None = UNSET
    check_arguments: bool | UnsetType = UNSET
    holding_phrase: HoldingPhrase | UnsetType | None = UNSET
    apology: str | UnsetType | None = UNSET
    locked: bool | UnsetType = UNSET
    phone: Phone | UnsetType = UNSET
    delegation: Delegation | UnsetType | None = UNSET
    live: Live | UnsetType = UNSET
    tool_rights: ToolRights | UnsetType = UNSET
    greeting: Greeting | UnsetType | None = UNSET
    agent: Agent | UnsetType = UNSET
    team: Team | UnsetType = UNSET
    reasoning_effort: ReasoningEffort | UnsetType = UNSET
    gain_db: float | UnsetType = UNSET
    languages: tuple[Language, ...] | UnsetType = UNSET
    noise_reduction: NoiseReduction | UnsetType | None = UNSET
    is_outbound: bool | UnsetType = UNSET
    remote_number: str | UnsetType = UNSET
