"""Normalized input: what a gateway makes of client events, and all that the session core sees of them."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from stayline.audio.formats import Encoding
from stayline.domain.carrier_actions import ActionOutcome
from stayline.domain.config import ConfigPatch
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import Problem
from stayline.domain.items import Image, Item, Reference

# The `sideband` of a command that comes from neither the caller nor a sideband, but over HTTP or from the operator.
WITHOUT_CONNECTION = "http"


class _Command(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    """A command is stored under its class name, so one that is renamed must keep the old name as its `tag`."""

    event_id: str | None = None
    # The id of the sideband that sent the command. Empty for the caller.
    sideband: str = msgspec.field(default="", name="guest")


class ChunkHints(Struct, frozen=True, omit_defaults=True):
    """What a duplex client says about a chunk of its audio."""

    is_speech: bool | None = None
    # What to do with it if a response is in progress. "continue" listens and keeps nothing.
    overlap_action: Literal["barge_in", "listen", "continue", "drop"] | None = None
    force_barge_in: bool = False
    force_listen: bool = False
    transcript: str = ""


class AudioTiming(Struct, frozen=True, array_like=True):
    """When a chunk of a phone's or a peer connection's audio was spoken. A chunk without this follows the last one."""

    # The call's age at the chunk's first sample.
    spoken_at_ms: int
    # "gap": a time without audio may have gone before. "catch_up": the audio was only late, so the last gaps were
    # shorter than they seemed. "drift": there is no gap, but the sender's clock may be slower or faster than ours.
    kind: Literal["gap", "catch_up", "drift"]
    follows_loss: bool = False


class UpdateSession(_Command, frozen=True):
    patch: ConfigPatch


class AppendAudio(_Command, frozen=True):
    audio: bytes
    # None for the session's input format.
    encoding: Encoding | None = None
    rate: int | None = None
    hints: ChunkHints = ChunkHints()
    # The gateway has kept only the audio's length, since the caller was keying in a secret.
    is_blanked: bool = False
    timing: AudioTiming | None = None


class ShowFrame(_Command, frozen=True):
    """What the caller's camera or shared screen shows at this point of their audio."""

    image: Image
    # vllm-omni's clients may add one picture that tiles the frames since the last. Only a stream is given that.
    stacked: Image | None = None


class ClearView(_Command, frozen=True):
    """The camera or the shared screen has been switched off."""


class AppendText(_Command, frozen=True):
    text: str


class EndTurn(_Command, frozen=True, tag="Commit"):
    """What the wire calls committing the input buffer."""

    respond: bool = False
    # If the client supplies these, speech detection and transcription are not needed for them.
    is_speech: bool | None = None
    transcript: str | None = None


class ClearAudio(_Command, frozen=True):
    pass


class CreateItem(_Command, frozen=True):
    # The item's id is empty if the session is to choose one.
    item: Item
    # An item's id, "root" for the beginning, or None for the end.
    previous_item_id: str | None = None
    # The samples of the item's audio part, in the session's input format.
    audio: bytes = b""


class RetrieveItem(_Command, frozen=True):
    item_id: str
    # The worker fills this in from the store before the core sees the command.
    speech: bytes = b""


class DeleteItem(_Command, frozen=True):
    item_id: str


class TruncateItem(_Command, frozen=True):
    item_id: str
    audio_end_ms: int


class AckPlayback(_Command, frozen=True):
    played_ms: int
    committed_ms: int
    # None for the assistant's latest speech.
    item_id: str | None = None
    # The client will play no more of the item, so this may lower what it has committed to.
    truncate: bool = False


class CreateResponse(_Command, frozen=True):
    overrides: ConfigPatch = ConfigPatch()
    metadata: dict[str, str] | None = None
    out_of_band: bool = False
    context: tuple[Item | Reference, ...] | None = None
    verbatim: str = ""
    interruptible: bool = True


class CancelResponse(_Command, frozen=True):
    response_id: str | None = None


class ClearOutput(_Command, frozen=True):
    """Stop the assistant's speech, whether or not its response has ended."""

    response_id: str | None = None


class BargeIn(_Command, frozen=True):
    """Stop the assistant's speech, and drop the input that has not been answered."""


class SignalTurn(_Command, frozen=True):
    signal: str


class Heartbeat(_Command, frozen=True):
    pass


class CloseSession(_Command, frozen=True):
    reason: str


class HangUp(_Command, frozen=True):
    """The backend or the operator ends the call: at once, or when the assistant has been heard to the end."""

    after_speech: bool = False
    reason: EndReason = msgspec.field(default=EndReason(), name="parting")


class PressKey(_Command, frozen=True):
    """A phone's key, and the Unix time at which the gateway learned of it."""

    key: str
    received_at: int
    # On a call whose agents have a secret parameter, `key` is empty, and this has it as a `Cipher` has encrypted it.
    encrypted: str = ""


class CarrierActionEnded(_Command, frozen=True):
    """The carrier has taken the session's action with that number, or has failed to. A repeat changes nothing."""

    number: int
    outcome: ActionOutcome


class ReportAnswerer(_Command, frozen=True):
    """The carrier's word on who has answered an outbound call. With "voicemail_ready", the greeting has ended."""

    answerer: Literal["person", "machine", "voicemail_ready", "fax"]


class Mute(_Command, frozen=True):
    """While the caller is muted, silence takes the place of their audio."""

    muted: bool


class PauseRecording(_Command, frozen=True):
    """From the backend. While it is paused, the call's recording is silent."""

    paused: bool


class AppendNote(_Command, frozen=True):
    """Text for the voice: to follow from now on, to know, or to say in its own words."""

    kind: Literal["instructions", "thinking", "commentary"]
    text: str
    delegation_id: str | None = None


class AddDelegateItem(_Command, frozen=True, tag="AddBackendItem"):
    """An input item of the Responses API, for the delegate's next response."""

    item: dict[str, Any]


class RunDelegate(_Command, frozen=True, tag="RunBackend"):
    pass


class Join(_Command, frozen=True):
    """A sideband has come. Its greeting is the first event that it gets."""

    listens: bool = False
    # The name of the dialect in which the sideband's events are written.
    dialect: str = "sideband"


class Invalid(_Command, frozen=True):
    """An event that the gateway refused. The worker emits its error, which is thus in order, numbered and replayed."""

    problem: Problem


class Presence(_Command, frozen=True):
    """A client's socket has opened or closed."""

    attached: bool
    # The name of the gateway, if this is its own word that a connection has begun.
    gateway: str = ""
    # With `gateway`: whether that plays the assistant's speech out in real time, and sends `ReportPlayout`.
    paced: bool = False
    # Without `attached`: a gateway that drains has left at a moment when the caller was neither speaking nor about to.
    is_quiet: bool = False


class ReportPlayout(_Command, frozen=True):
    """A gateway has played `samples` of a response. With no response, it only says whether it is paused."""

    status: Literal["playing", "paused", "drained", "cleared"]
    response_id: str = ""
    samples: int = 0
    # The epoch of the speech that was played.
    epoch: int = 0
    # If speech begins here, or goes on after a break: the call's age at which the caller is played it.
    played_at_ms: int | None = None


class SkippedStale(_Command, frozen=True):
    """A gateway has skipped `count` events that an interruption had made stale."""

    count: int


_ForTurn = AppendAudio | ShowFrame | ClearView | AppendText | EndTurn | ClearAudio | PressKey | Mute
_ForDelegation = AppendNote | AddDelegateItem | RunDelegate
_ForItem = CreateItem | RetrieveItem | DeleteItem | TruncateItem | AckPlayback
_ForResponse = CreateResponse | CancelResponse | ClearOutput | BargeIn
_ForSession = UpdateSession | SignalTurn | Heartbeat | CloseSession | HangUp | PauseRecording
_FromGateway = Invalid | Presence | ReportPlayout | SkippedStale | Join
_FromCarrier = CarrierActionEnded | ReportAnswerer
Command = _ForTurn | _ForItem | _ForResponse | _ForSession | _ForDelegation | _FromGateway | _FromCarrier

# The commands that give the engine something to work on.
INPUT_EVENTS = (AppendAudio, AppendText, EndTurn, CreateResponse)

_decoder: msgspec.msgpack.Decoder[Command] = msgspec.msgpack.Decoder(Command)


def pack(command: Command) -> bytes:
    return msgspec.msgpack.encode(command)


def unpack(data: bytes) -> Command:
    return _decoder.decode(data)
