"""Client events of OpenAI Realtime, GA and beta, as commands."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stayline.dialects.base import Opening
from stayline.dialects.realtime.items import ItemFields, read_context
from stayline.dialects.realtime.settings import Settings
from stayline.domain import commands
from stayline.domain.config import ConfigPatch
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_CONTEXT_ITEMS
from stayline.domain.validation import Id, Json, Name, base64_bytes, shorten, validate

# A long append becomes inputs of this size, so that every read and every tick of a worker stays small.
_PIECE_BYTES = 12_000

_Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


def opening(_first_event: Json | None) -> Opening:
    """The server speaks first in this protocol, so a session always opens with the defaults."""
    return Opening(ConfigPatch())


def decode(event: Json) -> list[commands.Command]:
    kind = type_of(event)
    if kind == "input_audio_buffer.append":
        audio = base64_bytes(validate(event, _Append).audio, "audio")
        return [commands.AppendAudio(audio[at : at + _PIECE_BYTES]) for at in range(0, len(audio), _PIECE_BYTES)]
    if kind not in _EVENTS:
        raise Refusal("unknown_event", f"Unknown event type '{shorten(kind)}'.", "type")
    return [validate(event, _EVENTS[kind]).command()]


def type_of(event: Json) -> str:
    return validate(event, _Typed).type


class _Typed(Struct):
    type: str


class _Append(Struct):
    audio: str


class ClientEvent(Struct, kw_only=True):
    event_id: Name | None = None

    def command(self) -> commands.Command:
        raise NotImplementedError


class _Session(Settings):
    type: Literal["realtime", "transcription"] | None = None


class _SessionUpdate(ClientEvent):
    session: _Session

    def command(self) -> commands.Command:
        kind: dict[str, Any] = {"kind": self.session.type} if self.session.type else {}
        return commands.UpdateSession(ConfigPatch(**self.session.changes("session"), **kind), event_id=self.event_id)


class _TranscriptionUpdate(ClientEvent):
    session: Settings

    def command(self) -> commands.Command:
        patch = ConfigPatch(**self.session.changes("session"), kind="transcription")
        return commands.UpdateSession(patch, event_id=self.event_id)


class _Commit(ClientEvent):
    def command(self) -> commands.Command:
        return commands.EndTurn(event_id=self.event_id)


class _Clear(ClientEvent):
    def command(self) -> commands.Command:
        return commands.ClearAudio(event_id=self.event_id)


class _ItemCreate(ClientEvent):
    item: ItemFields
    previous_item_id: Name | None = None

    def command(self) -> commands.Command:
        item, audio = self.item.item("item"), self.item.samples("item")
        return commands.CreateItem(item, self.previous_item_id or None, audio, event_id=self.event_id)


class _ItemRetrieve(ClientEvent):
    item_id: Id

    def command(self) -> commands.Command:
        return commands.RetrieveItem(self.item_id, event_id=self.event_id)


class _ItemDelete(ClientEvent):
    item_id: Id

    def command(self) -> commands.Command:
        return commands.DeleteItem(self.item_id, event_id=self.event_id)


class _ItemTruncate(ClientEvent):
    item_id: Id
    audio_end_ms: Annotated[int, Meta(ge=0, le=2**40)]

    def command(self) -> commands.Command:
        return commands.TruncateItem(self.item_id, self.audio_end_ms, event_id=self.event_id)


class ResponseFields(Struct):
    """What a response has besides its overrides."""

    conversation: Name | None = None
    input: Annotated[list[ItemFields], Meta(max_length=MAX_CONTEXT_ITEMS)] | None = None
    metadata: _Metadata | None = None

    def command(self, overrides: ConfigPatch, event_id: str | None) -> commands.CreateResponse:
        conversation = (self.conversation or "auto").strip().lower()
        if conversation not in ("auto", "none"):
            raise Refusal("invalid_value", "'response.conversation' is 'auto' or 'none'.", "response.conversation")
        context = None if self.input is None else read_context(self.input, "response.input")
        return commands.CreateResponse(overrides, self.metadata, conversation == "none", context, event_id=event_id)


class _ResponseCreate(ClientEvent):
    response: Json | None = None

    def command(self) -> commands.Command:
        overrides = ConfigPatch(**validate(self.response or {}, Settings, "response").changes("response"))
        return validate(self.response or {}, ResponseFields, "response").command(overrides, self.event_id)


class _ResponseCancel(ClientEvent):
    response_id: Name | None = None

    def command(self) -> commands.Command:
        return commands.CancelResponse(self.response_id or None, event_id=self.event_id)


class _OutputClear(ClientEvent):
    response_id: Name | None = None

    def command(self) -> commands.Command:
        return commands.ClearOutput(self.response_id or None, event_id=self.event_id)


# The events that the duplex protocol spells the same way.
SHARED_EVENTS: dict[str, type[ClientEvent]] = {
    "input_audio_buffer.clear": _Clear,
    "conversation.item.create": _ItemCreate,
    "conversation.item.retrieve": _ItemRetrieve,
    "conversation.item.delete": _ItemDelete,
    "conversation.item.truncate": _ItemTruncate,
    "response.cancel": _ResponseCancel,
    "output_audio_buffer.clear": _OutputClear,
}
_EVENTS: dict[str, type[ClientEvent]] = SHARED_EVENTS | {
    "session.update": _SessionUpdate,
    "transcription_session.update": _TranscriptionUpdate,
    "input_audio_buffer.commit": _Commit,
    "response.create": _ResponseCreate,
}
