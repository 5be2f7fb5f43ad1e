"""Normalized input: what a gateway makes of client events, and all that the session core hears of them."""

import msgspec
from msgspec import Struct

from stayline.config import ConfigPatch
from stayline.errors import Problem
from stayline.items import Role, Text


class _Command(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    event_id: str | None = None


class UpdateSession(_Command, frozen=True):
    patch: ConfigPatch


class AppendAudio(_Command, frozen=True):
    audio: bytes


class CommitAudio(_Command, frozen=True):
    pass


class ClearAudio(_Command, frozen=True):
    pass


class CreateItem(_Command, frozen=True):
    role: Role
    content: tuple[Text, ...]
    item_id: str | None = None
    # An item's id, "root" for the beginning, or None for the end.
    previous_item_id: str | None = None


class RetrieveItem(_Command, frozen=True):
    item_id: str


class DeleteItem(_Command, frozen=True):
    item_id: str


class TruncateItem(_Command, frozen=True):
    item_id: str
    audio_end_ms: int


class CreateResponse(_Command, frozen=True):
    overrides: ConfigPatch = ConfigPatch()
    metadata: dict[str, str] | None = None


class CancelResponse(_Command, frozen=True):
    response_id: str | None = None


class Invalid(_Command, frozen=True):
    """An event that the gateway refused. Its error takes the usual way: in order, numbered, replayable."""

    problem: Problem


class Presence(_Command, frozen=True):
    """A client's socket has opened or closed."""

    attached: bool


Command = (
    UpdateSession
    | AppendAudio
    | CommitAudio
    | ClearAudio
    | CreateItem
    | RetrieveItem
    | DeleteItem
    | TruncateItem
    | CreateResponse
    | CancelResponse
    | Invalid
    | Presence
)

_decoder: msgspec.msgpack.Decoder[Command] = msgspec.msgpack.Decoder(Command)


def pack(command: Command) -> bytes:
    return msgspec.msgpack.encode(command)


def unpack(data: bytes) -> Command:
    return _decoder.decode(data)
