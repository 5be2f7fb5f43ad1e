"""What a worker notes for a call's record as it goes. The classes' names and their fields' order are stored.

`at_ms` is the call's age. A position in the recording counts samples from the call's start.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from stayline.domain import events
from stayline.domain.events import ResponseStatus, Usage
from stayline.domain.items import Item, erased


class _RecordEvent(Struct, frozen=True, array_like=True, tag=True):
    at_ms: int


class Incident(_RecordEvent, frozen=True):
    """`process` names the gateway or the worker; for a hand-off the agent, as NAME/VERSION; for a fallback the tool.

    For `answered` it says who has answered an outbound call, and for `transfer_failed` how that went.
    """

    kind: Literal[
        "connected",
        "disconnected",
        "assigned",
        "takeover",
        "sideband_joined",
        "unconfirmed",
        "hand_off",
        "fallback",
        "answered",
        "transfer_failed",
        "line_kept",
    ]
    process: str = ""


class ItemBegan(_RecordEvent, frozen=True):
    item_id: str
    # The response whose output it is.
    response_id: str = ""


class ItemRemoved(_RecordEvent, frozen=True):
    item: Item
    # A client has deleted it, so its words are gone and its sound must go too. Otherwise it has only made room.
    is_erased: bool = False


class CallerSpoke(_RecordEvent, frozen=True):
    """A spoken turn has ended. Its audio lasts `duration_ms`, of which the last `silence_ms` decided that it had."""

    item_id: str
    duration_ms: int
    silence_ms: int
    # Where it begins in the caller's stored audio, which lacks each `CallerGap`.
    position: int | None


class Milestone(_RecordEvent, frozen=True):
    """The subject is an item for the first three, and a response for the others."""

    kind: Literal["recognized", "tool_began", "tool_ended", "response_began", "first_token", "first_audio"]
    subject: str


class ResponseEnded(_RecordEvent, frozen=True):
    response_id: str
    status: ResponseStatus
    # Why it was cut short, or the code of its error.
    reason: str | None
    usage: Usage
    out_of_band: bool
    dropped_messages: int = 0


class Played(_RecordEvent, frozen=True):
    """From `position` on, the caller is played an item, beginning `offset` samples into it."""

    item_id: str
    offset: int
    position: int


class Unplayed(_RecordEvent, frozen=True):
    """How many samples were played of each item that playback has stopped in or before. The latest of these counts."""

    heard: dict[str, int]


class RecordingPaused(_RecordEvent, frozen=True):
    """From `position` on, the recording is silent; or without `is_paused`, it goes on."""

    is_paused: bool
    position: int


class CallerGap(_RecordEvent, frozen=True):
    """The caller's audio is stored end to end. The recording has `samples` of silence before its sample `start`.

    Negative `samples` shorten the latest gaps.
    """

    start: int
    samples: int


_OfRecording = Played | Unplayed | RecordingPaused | CallerGap
RecordEvent = Incident | ItemBegan | ItemRemoved | CallerSpoke | Milestone | ResponseEnded | _OfRecording


class Sound(Struct, frozen=True, array_like=True):
    """Audio for the recording: the caller's at a position, or with `item_id` the assistant's at an offset into that."""

    start: int
    pcm: bytes
    item_id: str = ""


def pack(noted: Sequence[RecordEvent] | Sequence[Sound]) -> bytes:
    return msgspec.msgpack.encode(noted) if noted else b""


_EVENTS: msgspec.msgpack.Decoder[list[RecordEvent]] = msgspec.msgpack.Decoder(list[RecordEvent])
unpack_sound = msgspec.msgpack.Decoder(list[Sound]).decode


def unpack_events(packed: Iterable[bytes]) -> Iterator[RecordEvent]:
    return (event for data in packed for event in _EVENTS.decode(data))


def answered_by(noted: Sequence[RecordEvent]) -> str:
    """The last verdict on who has answered an outbound call, if there is one among these."""
    incidents = (each for each in reversed(noted) if isinstance(each, Incident))
    return next((each.process for each in incidents if each.kind == "answered"), "")


def record_events_of(event: events.Event, now_ms: int) -> Iterator[RecordEvent]:
    match event:
        case events.SpeechDelta() | events.TextDelta():
            pass
        case events.TurnEnded(item) | events.ItemAdded(item) | events.McpListingChanged(item, _, "in_progress"):
            yield ItemBegan(now_ms, item.id)
        case events.OutputStarted() | events.CallIssued() if not event.settings.out_of_band:
            yield ItemBegan(now_ms, event.item.id, event.response_id)
        case events.ServerCallChanged(response_id, item, status="issued"):
            yield ItemBegan(now_ms, item.id, response_id)
        case events.ServerCallChanged(item=item, status=status):
            yield Milestone(now_ms, "tool_began" if status == "in_progress" else "tool_ended", item.id)
        case events.ItemDeleted(item, by_client):
            yield ItemRemoved(now_ms, erased(item) if by_client else item, is_erased=by_client)
        case events.ResponseCreated(response_id):
            yield Milestone(now_ms, "response_began", response_id)
        case events.ResponseDone(response_id, settings, status):
            reason = event.problem.code if event.problem else event.reason
            yield ResponseEnded(
                now_ms, response_id, status, reason, event.usage, settings.out_of_band, event.dropped_messages
            )
