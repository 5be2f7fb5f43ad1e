"""Client events of OpenAI Realtime, GA and beta, as commands."""

import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from msgspec import UNSET, Meta, Struct
from msgspec.structs import replace

from stayline.dialects.base import Opening
from stayline.dialects.images import read_frames
from stayline.dialects.new_fields import validate_known
from stayline.dialects.realtime.agent import read_agent
from stayline.dialects.realtime.items import ItemFields, read_context
from stayline.dialects.realtime.settings import Settings
from stayline.domain import commands
from stayline.domain.config import ConfigPatch
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_CONTEXT_ITEMS
from stayline.domain.validation import Id, Json, Metadata, Name, Speech, base64_bytes, shorten, validate

# A long append becomes inputs of this size, so that every read and every tick of a worker stays small.
_PIECE_BYTES = 12_000
Key = Annotated[str, Meta(pattern=r"^[0-9*#A-D]\Z")]


def opening(_first_event: Json | None) -> Opening:
    """The server speaks first in this protocol, so a session always opens with the defaults."""
    return Opening(ConfigPatch())


def decode(event: Json) -> list[commands.Command]:
    if (kind := type_of(event)) == "input_audio_buffer.append":
        audio = base64_bytes(validate(event, _Append).audio, "audio")
        return [*read_frames(event), *appends(audio)]
    return decode_by(_EVENTS, kind, event)


def decode_by(
    decoders: Mapping[str, Callable[[Json], commands.Command]], kind: str, event: Json
) -> list[commands.Command]:
    if kind not in decoders:
        raise Refusal("unknown_event", f"Unknown event type '{shorten(kind)}'.", "type")
    return [decoders[kind](event)]


def appends(audio: bytes) -> list[commands.Command]:
    return [commands.AppendAudio(audio[at : at + _PIECE_BYTES]) for at in range(0, len(audio), _PIECE_BYTES)]


def type_of(event: Json) -> str:
    return validate(event, _Typed).type


class _Typed(Struct):
    type: str


class _Append(Struct):
    audio: str


class ClientEvent(Struct, kw_only=True):
    event_id: Name | None = None


E = TypeVar("E", bound=ClientEvent)


def decoder(schema: type[E], to_command: Callable[[E], commands.Command]) -> Callable[[Json], commands.Command]:
    """Validate an event as `schema`, and give its command the event's id, which any error must quote."""

    def decode_one(event: Json) -> commands.Command:
        fields = validate_known(event, schema)
        return replace(to_command(fields), event_id=fields.event_id)

    return decode_one


class _Kind(Struct):
    type: Literal["realtime", "transcription"] | None = None
    model: Name | None = None


class SessionUpdate(ClientEvent):
    session: Json

    def command(self) -> commands.Command:
        given, settings = validate(self.session, _Kind, "session"), _read_settings(self.session, "session")
        patch = ConfigPatch(**settings, kind=given.type or UNSET, requested_model=given.model or UNSET)
        return commands.UpdateSession(patch)


class _TranscriptionUpdate(ClientEvent):
    session: Settings

    def command(self) -> commands.Command:
        return commands.UpdateSession(ConfigPatch(**self.session.changes("session"), kind="transcription"))


class _ItemCreate(ClientEvent):
    item: ItemFields
    previous_item_id: Name | None = None

    def command(self) -> commands.Command:
        return commands.CreateItem(self.item.item("item"), self.previous_item_id or None, self.item.samples("item"))


class _OfItem(ClientEvent):
    item_id: Id


class _ItemTruncate(_OfItem):
    audio_end_ms: Annotated[int, Meta(ge=0, le=2**40)]


class _OfResponse(ClientEvent):
    response_id: Name | None = None


class _KeyPress(ClientEvent):
    """Ours: OpenAI's protocol has keys only on a SIP call."""

    key: Key


class _ResponseFields(Struct):
    """What `response.create` can set besides the settings that it overrides."""

    conversation: Name | None = None
    input: Annotated[list[ItemFields], Meta(max_length=MAX_CONTEXT_ITEMS)] | None = None
    metadata: Metadata | None = None
    say: Speech | None = None
    interruptible: bool | None = None


class ResponseCreate(ClientEvent):
    response: Json | None = None

    def command(self, read_settings: Callable[[Json, str], dict[str, Any]]) -> commands.Command:
        overrides = ConfigPatch(**read_settings(self.response or {}, "response"))
        fields = validate(self.response or {}, _ResponseFields, "response")
        conversation = (fields.conversation or "auto").strip().lower()
        if conversation not in ("auto", "none"):
            raise Refusal("invalid_value", "'response.conversation' is 'auto' or 'none'.", "response.conversation")
        context = None if fields.input is None else read_context(fields.input, "response.input")
        exact = (fields.say or "", fields.interruptible is not False)
        return commands.CreateResponse(overrides, fields.metadata, conversation == "none", context, *exact)


def _read_settings(settings: Json, param: str) -> dict[str, Any]:
    return validate(settings, Settings, param).changes(param) | read_agent(settings, param)


# The events that the duplex protocol spells the same way.
SHARED_EVENTS = {
    "input_audio_buffer.clear": decoder(ClientEvent, lambda _: commands.ClearAudio()),
    "input_audio_buffer.dtmf": decoder(_KeyPress, lambda e: commands.PressKey(e.key, int(time.time()))),
    "conversation.item.create": decoder(_ItemCreate, _ItemCreate.command),
    "conversation.item.retrieve": decoder(_OfItem, lambda e: commands.RetrieveItem(e.item_id)),
    "conversation.item.delete": decoder(_OfItem, lambda e: commands.DeleteItem(e.item_id)),
    "conversation.item.truncate": decoder(_ItemTruncate, lambda e: commands.TruncateItem(e.item_id, e.audio_end_ms)),
    "response.cancel": decoder(_OfResponse, lambda e: commands.CancelResponse(e.response_id or None)),
    "output_audio_buffer.clear": decoder(_OfResponse, lambda e: commands.ClearOutput(e.response_id or None)),
}
_EVENTS = SHARED_EVENTS | {
    "session.update": decoder(SessionUpdate, SessionUpdate.command),
    "transcription_session.update": decoder(_TranscriptionUpdate, _TranscriptionUpdate.command),
    "input_audio_buffer.commit": decoder(ClientEvent, lambda _: commands.EndTurn()),
    "session.close": decoder(ClientEvent, lambda _: commands.CloseSession("client_close")),
    "response.create": decoder(ResponseCreate, lambda e: e.command(_read_settings)),
}
