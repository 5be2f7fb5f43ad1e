"""What is stored of a session besides its items. Positions count samples of input from 0.

Field names are stored bytes: rename one only with a migration. Each field is written by one module alone.
"""

from functools import cached_property
from typing import Any, Literal

from msgspec import Struct, field

from stayline.audio.formats import AudioFormat
from stayline.domain.agents import Fallback, ToolRules
from stayline.domain.carrier_actions import CarrierAction
from stayline.domain.commands import CreateResponse
from stayline.domain.config import Config, McpServer, Team
from stayline.domain.end_reasons import EndReason
from stayline.domain.events import TurnState
from stayline.domain.items import Image, MessageItem
from stayline.domain.response_config import Origin, ResponseConfig
from stayline.domain.served_tools import HeldCall
from stayline.values.parameters import Path, Value, arguments_of, values_in
from stayline_worker.session.state.foreground import Foreground
from stayline_worker.session.state.image_run import ImageRun
from stayline_worker.session.state.open_turn import OpenTurn
from stayline_worker.session.state.phases import DelegationPhase, EndedPhase, PendingPhase
from stayline_worker.session.state.response import Response


class Upload(Struct, frozen=True):
    """Audio that came inside an item. It is not in the input buffer, and is known by its digest."""

    digest: str
    format: AudioFormat


class Turn(Struct, omit_defaults=True):
    """An ended turn whose audio is still needed."""

    number: int
    item_id: str
    start: int
    end: int
    upload: Upload | None = None
    awaits_transcript: bool = True
    # Held for an engine that hears audio, until the end of the response that answers it.
    awaits_answer: bool = False
    # The words that the client was sent while it was spoken.
    told_words: int = 0

    @property
    def phase(self) -> EndedPhase:
        return EndedPhase((self.awaits_transcript, self.awaits_answer))


class Feed(Struct, omit_defaults=True):
    """How much of the input a streaming engine has been fed."""

    fed: int = 0
    units: int = 0
    # Where the caller's open turn began, and where turns end that the engine has yet to be told of.
    turn_start: int = 0
    turn_ends: list[int] = field(default_factory=list)
    # The model must not speak to the audio before this position.
    listen_until: int = 0
    # How many more samples the model may hear before it has to begin an answer.
    patience: int = 0
    silence_due: bool = False
    # Units of silence that were fed since the caller's last audio.
    continuation_units: int = 0
    # The lowest of the engine's turn ids that has not ended.
    turn_id: int = 0


class StreamCall(Struct, frozen=True, omit_defaults=True):
    """A streaming model's tool call, whose output the model has not been given yet."""

    signature: str
    name: str
    arguments: str
    # The last item of the conversation, or "", when a response took the call up. None until then.
    after_id: str | None = None
    output: str | None = None

    @property
    def is_new(self) -> bool:
        return self.after_id is None and self.output is None


class Clip(Struct, omit_defaults=True):
    item_id: str
    samples: int
    # Whether the caller's speech can stop it.
    interruptible: bool = True
    # How many of its characters have been sent as played.
    captioned: int = 0


class Playback(Struct):
    """The assistant's audio that the client has probably not finished playing, and how far into it the client is."""

    clips: list[Clip] = field(default_factory=list)
    played: int = 0
    as_of_ms: int = 0


class PlayoutState(Struct, omit_defaults=True):
    """What is known of a gateway that plays the assistant's speech out in real time."""

    paused: bool = True
    # The response of which the client has been told that it is playing.
    announced: str = ""
    # The gateway has been told to stop while the caller's speech is judged.
    held: bool = False


class RecordingState(Struct, array_like=True):
    """Where a recorded call stands. Positions count samples of the recording."""

    # How much of the caller's audio is stored. In the recording, that ends later by `gaps`.
    caller_end: int = 0
    # How far the recording is ahead of the call's age, because the caller has sent audio faster than real time.
    lead: int = 0
    # The item, the offset into it, and the age in samples at which playback would go on without a break.
    unbroken: tuple[str, int, int] = ("", 0, 0)
    is_paused: bool = False
    # The silence that has been put into the caller's side: all of it, and the latest stretch.
    gaps: int = 0
    last_gap: int = 0
    # Whether the connection's gateway says when the audio was spoken, and whether it has left at a quiet moment.
    is_timed: bool = False
    has_left_quietly: bool = False
    # Some of the caller's audio has been lost on its way.
    lacks_sound: bool = False


class LineState(Struct, omit_defaults=True):
    """What a call by phone or WebRTC has beyond one on a socket."""

    # The present connection has carried audio which its sender would not send again.
    is_lossy: bool = False
    # A turn that begins before this position may have lost audio. At the second, a silent caller is asked again.
    broken_before: int = 0
    ask_again_at: int = 0
    # Such a gap has fallen among the keys that are being pressed.
    are_keys_broken: bool = False
    # The count of `actions` when the present connection began. A gap that follows an action is no fault.
    actions_at_connection: int = 0
    # The model's tool call that has asked for the hang-up or the transfer, if the caller can still keep the line.
    hangup_call_id: str = ""
    # How many actions the carrier has been asked for, when the present one is given up, and keys that wait to be one.
    actions: int = 0
    action_due_ms: int = 0
    keys_to_send: str = ""


# A "recording" is a machine that has not shown yet which of the others it is.
MachineKind = Literal["recording", "voicemail", "menu", "queue"]


class Answering(Struct, omit_defaults=True):
    """What is known of who has answered an outbound call, until it is certain to be a person."""

    # With "message", the assistant's message for a voicemail has begun.
    by: MachineKind | Literal["unknown", "person", "message"] = "unknown"
    # The carrier says that it is a person.
    is_vouched_for: bool = False
    # The last verdict that the record has.
    noted: str = ""
    # After how long a quiet the verdict is acted on, if it is to be.
    act_after_ms: int | None = None
    # Where the last speech, the last speech or tone, and a beep with no speech after it have ended.
    speech_end: int = 0
    quiet_from: int = 0
    beep_end: int = 0
    # Where the assistant last did something.
    waits_from: int = 0
    # The turns that have been judged, and the words in them.
    judged_turns: int = 0
    words: int = 0
    # The count of turns at which a person was greeted, and whether the next has begun over that greeting.
    greeted_after: int | None = None
    talks_over: bool = False
    menus: int = 0
    # The item of the message, and whether that has followed a beep.
    message_id: str = ""
    has_beeped: bool = False


class State(Struct):
    """The part that is small and changes often. It is stored whole with every commit."""

    epoch: int = 0
    ids_issued: int = 0
    attached: bool = True
    closed: bool = False
    open_turn: OpenTurn = field(default_factory=OpenTurn)
    foreground: Foreground = field(default_factory=Foreground)
    feed: Feed = field(default_factory=Feed)
    turns: list[Turn] = field(default_factory=list)
    playback: Playback = field(default_factory=Playback)
    # The response that writes to the conversation, and those that are out of band.
    response: Response | None = None
    out_of_band: list[Response] = field(default_factory=list)
    # A turn ended during a response that it did not interrupt, and is answered next.
    answer_due: bool = False
    # How many turns each side has ended.
    caller_turns: int = 0
    model_turns: int = 0
    # The turn state that a duplex client last signalled. Speech, or a response's start or end, overrides it.
    signalled: TurnState | None = None
    retained_samples: int = 0
    stale_output_dropped: int = 0
    # Whether a sideband has ever joined, and whether one wants both voices.
    has_sidebands: bool = False
    listened: bool = False
    # Of a hang-up that waits for the assistant: when the call ends if nothing more is said, and at the latest.
    hangup_at_ms: int = 0
    hangup_by_ms: int = 0
    end_reason: EndReason | None = None
    # The keys that the model has yet to be told of, and when it will be: at a position, or if no audio comes a time.
    keys: str = ""
    keys_due_at: int = 0
    keys_due_ms: int = 0
    muted: bool = False
    # How many events of the delegate's present response have been passed on.
    job_cursor: int = 0
    recording: RecordingState | None = None
    playout: PlayoutState | None = None
    # When the caller is prompted about the pending call, if all stays quiet until then.
    prompt_due_ms: int = 0
    # On a call that has a secret parameter: the keys for which `keys` has only a mark each, encrypted.
    hidden_keys: list[str] = field(default_factory=list)
    # When the caller is asked again for a secret parameter, if all stays quiet until then.
    entry_due_ms: int = 0
    # When the greeting begins at the latest, until it has.
    greeting_due_ms: int = 0
    # The language that the call has moved to, if it has.
    language: str = ""
    line: LineState = field(default_factory=LineState)
    answering: Answering | None = None
    # The caller has been told that the model takes no video.
    has_refused_video: bool = False

    @property
    def is_playing(self) -> bool:
        """Whether the playback clock runs."""
        return self.attached and not (self.playout and (self.playout.paused or self.playout.held))

    @property
    def responses(self) -> list[Response]:
        """All that have not ended."""
        return [self.response, *self.out_of_band] if self.response else list(self.out_of_band)


class Listing(Struct, frozen=True):
    """The allowed tools of one MCP server. They outlast their item, which the client may delete."""

    server: McpServer
    item_id: str
    # None until the server has answered.
    tools: tuple[dict[str, Any], ...] | None = None
    failed: bool = False


class ToolRun(Struct, frozen=True):
    """A call to an MCP or HTTP tool that has no result yet."""

    item_id: str
    response_id: str
    output_index: int
    is_repeatable: bool
    awaits_approval: bool = False
    has_begun: bool = False
    # A digest of what the call asks for, and its number among such calls.
    # With the session's id they make its idempotency key.
    digest: str = ""
    number: int = 0
    # The rules of the agent that has made the call, which may have handed off since.
    rules: ToolRules = field(default_factory=ToolRules)
    # How many calls of the tool there have been, with this one.
    tries: int = 0
    # The encrypted keys of each secret parameter so far. How often the next has been asked for, and if it was mistyped.
    entries: tuple[tuple[str, ...], ...] = ()
    askings: int = 0
    was_mistyped: bool = False


class ToolUse(Struct, frozen=True, omit_defaults=True):
    """What an agent's limits count."""

    # The calls so far by the tool's name, and the times of the latest of all.
    tries: dict[str, int] = field(default_factory=dict)
    recent_ms: tuple[int, ...] = ()
    # How often in a row the model has answered a tool's result, without a turn of the caller's.
    rounds: int = 0


class RunNumbers(Struct, frozen=True, omit_defaults=True):
    """The number that the next `ToolRun` with a digest gets. No other call changes that, whether it is lost or not."""

    # For the latest digests, the oldest first.
    by_digest: dict[str, int] = field(default_factory=dict)
    # For all others. It is as high as that of any digest which has been dropped, so that no key comes twice.
    default: int = 0


class PendingUtterance(Struct, frozen=True, omit_defaults=True):
    """A response to start once the caller is quiet. One that only passes on a delegate's calls does not wait."""

    origin: Origin
    # Exact words. Without any, the model answers the conversation.
    text: str = ""
    due_ms: int = 0
    # The id, the name and the arguments of each function call.
    calls: tuple[tuple[str, str, str], ...] = ()
    # The response that says the utterance, once that has begun.
    response_id: str = ""
    # What is done as it begins.
    fallback: Fallback | None = None
    # That of its exact words.
    language: str = ""
    # The client's request, if it is a `say` that has had to wait.
    request: CreateResponse | None = None


class DelegationState(Struct, frozen=True, omit_defaults=True):
    """The delegation that is under way, and what the next will need."""

    phase: DelegationPhase = DelegationPhase.IDLE
    # The delegation's item in the conversation.
    item_id: str = ""
    # Whether the client has yet to be told of it, and whether the client has itself asked for it.
    is_new: bool = False
    is_clients: bool = False
    # While a job runs: a name for it, and its request without the input.
    round_id: str = ""
    request: dict[str, Any] = field(default_factory=dict)
    # The ids of the delegate's function calls, and the time since which the application is awaited.
    calls: tuple[str, ...] = ()
    waits_since_ms: int = 0
    # The application's items for the next job, and whether that is to begin when this one ends.
    queued: tuple[dict[str, Any], ...] = ()
    continues: bool = False
    # The voice has delegated again meanwhile.
    again: bool = False
    # The last item of the conversation that the delegate has been shown.
    seen_id: str | None = None
    # The name and the arguments of each call that the caller has agreed to, and that a job is to make.
    approved: tuple[tuple[str, ...], ...] = ()


class PendingCall(Struct, frozen=True, omit_defaults=True, dict=True):
    """The first of some tool calls that has yet to be agreed to, and how its read-back has gone so far."""

    calls: tuple[HeldCall, ...]
    phase: PendingPhase = PendingPhase.DUE
    is_delegated: bool = False
    # The call's tool was given for one response, so the session need not have it.
    has_own_tools: bool = False
    # The last response that has been looked at. The last that spoke of the call, and the item that this followed.
    response_id: str = ""
    spoken_in: str = ""
    after_id: str | None = None
    # The part of that response which must have been played for a yes to count, and whether the caller spoke before it.
    words_to_hear: str = ""
    is_answered_early: bool = False
    # The caller has said that it is wrong as it stands.
    is_refused: bool = False
    # The last question, the value that it asks for, and the values that the last correction changed.
    question: str = ""
    asked: Path = ()
    changed: tuple[Path, ...] = ()
    # A value's path for each time that it was asked for or corrected, and the values that were wrong, in lower case.
    tries: tuple[Path, ...] = ()
    rejected: tuple[str, ...] = ()
    # The turns in a row that have brought it no further, and those that have been about something else.
    stalls: int = 0
    turns_aside: int = 0

    @property
    def current(self) -> HeldCall:
        return next(each for each in self.calls if each.is_read_back)

    @cached_property
    def values(self) -> list[Value]:
        return values_in(arguments_of(self.current.arguments), self.current.tool.parameters or {})

    @property
    def described(self) -> dict[str, Any]:
        return {"name": self.current.tool.name, "arguments": arguments_of(self.current.arguments)}


class PlacedImage(Struct, frozen=True):
    """An image, without its bytes, and the position of the input at which it came."""

    position: int
    image: Image


class Documents(Struct):
    """The parts that can be large and seldom change. Each field is a document of its own, stored when it changes."""

    config: Config
    # Private to the engine: the runtime config that it derived from the settings, and its stream's saved state.
    runtime: dict[str, Any] = field(default_factory=dict)
    engine_state: bytes | None = None
    # By response id: its settings, and if it is out of band its message, which is not in the conversation.
    responses: dict[str, ResponseConfig] = field(default_factory=dict)
    drafts: dict[str, MessageItem] = field(default_factory=dict)
    # Of the open turn: the text typed, and the words that the client says its audio has.
    typed: str = ""
    hinted: str = ""
    listings: list[Listing] = field(default_factory=list)
    tool_runs: list[ToolRun] = field(default_factory=list)
    utterances: tuple[PendingUtterance, ...] = ()
    delegation: DelegationState = DelegationState()
    # All that the delegate is shown, as items of the Responses API.
    delegate_input: tuple[dict[str, Any], ...] = ()
    pending: PendingCall | None = None
    team: Team | None = None
    # The agents that have handed the call off, and so have greeted the caller.
    former_agents: tuple[str, ...] = ()
    tool_use: ToolUse = ToolUse()
    run_numbers: RunNumbers = RunNumbers()
    # What the carrier has been asked to do, until it has ended. Gateways read this.
    carrier_action: CarrierAction | None = None
    # The latest frame that no turn has taken, and the images that a streaming engine has yet to be given.
    view: PlacedImage | None = None
    unfed_images: tuple[PlacedImage, ...] = ()
    image_run: ImageRun = ImageRun()
    stream_calls: tuple[StreamCall, ...] = ()
    # By the id of a call to a client's function: when its output is due, if the session sets a time for that.
    output_deadlines: dict[str, int] = field(default_factory=dict)

    @property
    def next_run(self) -> ToolRun | None:
        """The first tool call that the worker is to run, or is running."""
        return next((run for run in self.tool_runs if not run.awaits_approval), None)
