"""What a worker notes for a call's record as it goes. The classes' names and their fields' order are stored.

`at_ms` is the call's age. A position in the recording counts samples from the call's start.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from stayline.domain.events import ResponseStatus, Usage
from stayline.domain.items import Item


class _Fact(Struct, frozen=True, array_like=True, tag=True):
    at_ms: int


class Incident(_Fact, frozen=True):
    """`process` is the name of the gateway or the worker."""

    kind: Literal["connected", "disconnected", "assigned", "takeover", "sideband_joined", "unconfirmed"]
    process: str = ""


class ItemBegan(_Fact, frozen=True):
    item_id: str
    # The response whose output it is.
    response_id: str = ""


class ItemRemoved(_Fact, frozen=True):
    item: Item
    # A client has deleted it, so its words are gone and its sound must go too. Otherwise it has only made room.
    is_erased: bool = False


class CallerSpoke(_Fact, frozen=True):
    """A spoken turn has ended. Its audio lasts `duration_ms`, of which the last `silence_ms` decided that it had."""

    item_id: str
    duration_ms: int
    silence_ms: int
    position: int | None


class Milestone(_Fact, frozen=True):
    """The subject is an item for the first three, and a response for the others."""

    kind: Literal["recognized", "tool_began", "tool_ended", "response_began", "first_token", "first_audio"]
    subject: str


class ResponseEnded(_Fact, frozen=True):
    response_id: str
    status: ResponseStatus
    # Why it was cut short, or the code of its error.
    reason: str | None
    usage: Usage
    out_of_band: bool
    dropped_messages: int = 0


class Played(_Fact, frozen=True):
    """From `position` on, the caller is played an item, beginning `offset` samples into it."""

    item_id: str
    offset: int
    position: int


class Unplayed(_Fact, frozen=True):
    """How many samples were played of each item that playback has stopped in or before. The latest of these counts."""

    heard: dict[str, int]


class RecordingPaused(_Fact, frozen=True):
    """From `position` on, the recording is silent; or without `is_paused`, it goes on."""

    is_paused: bool
    position: int


Fact = (
    Incident | ItemBegan | ItemRemoved | CallerSpoke | Milestone | ResponseEnded | Played | Unplayed | RecordingPaused
)


class Sound(Struct, frozen=True, array_like=True):
    """Audio for the recording: the caller's at a position, or with `item_id` the assistant's at an offset into that."""

    start: int
    pcm: bytes
    item_id: str = ""


def pack(noted: Sequence[Fact] | Sequence[Sound]) -> bytes:
    return msgspec.msgpack.encode(noted) if noted else b""


_FACTS: msgspec.msgpack.Decoder[list[Fact]] = msgspec.msgpack.Decoder(list[Fact])
unpack_sound = msgspec.msgpack.Decoder(list[Sound]).decode


def unpack_facts(packed: Iterable[bytes]) -> Iterator[Fact]:
    return (fact for data in packed for fact in _FACTS.decode(data))
