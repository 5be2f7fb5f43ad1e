"""Client events of OpenAI Realtime (GA), as commands.

Clients write null for a field that they mean to leave out, so null is "unchanged" everywhere but in
`turn_detection` and `transcription`, where the protocol makes it "off".
"""

import binascii
from typing import Annotated, Any, Literal, NoReturn

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from stayline import commands
from stayline.audio import SAMPLE_RATE
from stayline.config import ConfigPatch, Modality, ServerVad, Transcription
from stayline.dialects.validation import Id, LongText, Name, shorten, validate
from stayline.errors import Refusal
from stayline.items import Role, Text
from stayline.limits import MAX_TEXT_CHARS

_Milliseconds = Annotated[int, Meta(ge=0, le=10_000)]
_Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


def decode(event: dict[str, Any]) -> commands.Command:
    kind = validate(event, _Typed).type
    if kind not in _EVENTS:
        raise Refusal("unknown_event", f"Unknown event type '{shorten(kind)}'.", "type")
    return validate(event, _EVENTS[kind]).command()


def _unsupported(what: str, param: str, code: str = "unsupported_parameter") -> NoReturn:
    raise Refusal(code, f"This server does not support {what}.", param)


def _given(struct: Struct, *but: str) -> dict[str, Any]:
    fields = msgspec.structs.asdict(struct)
    return {name: value for name, value in fields.items() if value is not None and name not in but}


class _Format(Struct):
    type: Name | None = None
    rate: int | None = None

    def check(self, param: str) -> None:
        if self.type not in (None, "audio/pcm") or self.rate not in (None, SAMPLE_RATE):
            _unsupported(f"audio other than audio/pcm at {SAMPLE_RATE} Hz", param, "unsupported_audio_format")


class _TurnDetection(Struct):
    type: Name = "server_vad"
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    prefix_padding_ms: _Milliseconds | None = None
    silence_duration_ms: _Milliseconds | None = None
    create_response: bool | None = None
    interrupt_response: bool | None = None
    idle_timeout_ms: int | None = None

    def setting(self, param: str) -> ServerVad:
        if self.type != "server_vad":
            _unsupported(f"turn detection of type '{shorten(self.type)}'", f"{param}.type")
        if self.idle_timeout_ms is not None:
            _unsupported("an idle timeout", f"{param}.idle_timeout_ms")
        return ServerVad(**_given(self, "type"))


class _Transcription(Struct):
    model: Name | None = None
    language: Name | None = None


class _AudioInput(Struct):
    format: _Format | None = None
    turn_detection: _TurnDetection | UnsetType | None = UNSET
    transcription: _Transcription | UnsetType | None = UNSET

    def changes(self, param: str) -> dict[str, Any]:
        if self.format:
            self.format.check(f"{param}.format")
        detection, transcription = self.turn_detection, self.transcription
        return {
            "turn_detection": detection.setting(f"{param}.turn_detection") if detection else detection,
            "transcription": Transcription(**_given(transcription)) if transcription else transcription,
        }


class _CustomVoice(Struct):
    id: Id


class _AudioOutput(Struct):
    format: _Format | None = None
    voice: Id | _CustomVoice | None = None
    speed: Annotated[float, Meta(ge=0.25, le=1.5)] | None = None

    def changes(self, param: str) -> dict[str, Any]:
        if self.format:
            self.format.check(f"{param}.format")
        changes = _given(self, "format")
        if isinstance(self.voice, _CustomVoice):
            changes["voice"] = self.voice.id
        return changes


class _Audio(Struct):
    input: _AudioInput | None = None
    output: _AudioOutput | None = None


class _Settings(Struct):
    """What a session and a single response can both set."""

    instructions: LongText | None = None
    output_modalities: Annotated[list[Modality], Meta(min_length=1)] | None = None
    max_output_tokens: Annotated[int, Meta(ge=1, le=4096)] | Literal["inf"] | None = None
    audio: _Audio | None = None
    tools: list[Any] | None = None

    def patch(self, param: str) -> ConfigPatch:
        if self.tools:
            _unsupported("tools", f"{param}.tools")
        changes: dict[str, Any] = {}
        if self.instructions is not None:
            changes["instructions"] = self.instructions
        if self.output_modalities:
            changes["modality"] = "audio" if "audio" in self.output_modalities else "text"
        if self.max_output_tokens:
            changes["max_output_tokens"] = None if self.max_output_tokens == "inf" else self.max_output_tokens
        if self.audio and self.audio.input:
            changes |= self.audio.input.changes(f"{param}.audio.input")
        if self.audio and self.audio.output:
            changes |= self.audio.output.changes(f"{param}.audio.output")
        return ConfigPatch(**changes)


class _Session(_Settings):
    type: Name | None = None


class _Response(_Settings):
    conversation: Name | None = None
    input: list[Any] | None = None
    metadata: _Metadata | None = None


class _Part(Struct):
    type: Name
    text: LongText | None = None

    def as_text(self, param: str) -> Text:
        if self.type not in ("input_text", "output_text", "text"):
            _unsupported(f"content of type '{shorten(self.type)}'", f"{param}.type")
        if self.text is None:
            raise Refusal("missing_required_parameter", f"Missing required parameter '{param}.text'.", param)
        return Text(self.text)


class _Item(Struct):
    type: Name = "message"
    id: Id | None = None
    role: Role | None = None
    content: Annotated[list[_Part], Meta(max_length=64)] | None = None


class _Typed(Struct):
    type: str


class _Event(Struct, kw_only=True):
    event_id: Name | None = None

    def command(self) -> commands.Command:
        raise NotImplementedError


class _SessionUpdate(_Event):
    session: _Session

    def command(self) -> commands.Command:
        if self.session.type not in (None, "realtime"):
            _unsupported("sessions of a type other than 'realtime'", "session.type")
        return commands.UpdateSession(self.session.patch("session"), event_id=self.event_id)


class _Append(_Event):
    audio: str

    def command(self) -> commands.Command:
        try:
            return commands.AppendAudio(binascii.a2b_base64(self.audio, strict_mode=True))
        except ValueError as error:
            raise Refusal("invalid_base64", f"'audio' is not valid base64: {error}.", "audio") from None


class _Commit(_Event):
    def command(self) -> commands.Command:
        return commands.CommitAudio(event_id=self.event_id)


class _Clear(_Event):
    def command(self) -> commands.Command:
        return commands.ClearAudio(event_id=self.event_id)


class _ItemCreate(_Event):
    item: _Item
    previous_item_id: Id | None = None

    def command(self) -> commands.Command:
        item = self.item
        if item.type != "message":
            _unsupported(f"items of type '{shorten(item.type)}'", "item.type")
        if item.role is None or not item.content:
            param = "item.role" if item.role is None else "item.content"
            raise Refusal("missing_required_parameter", f"Missing required parameter '{param}'.", param)
        if item.id == "root":
            raise Refusal("invalid_value", "'root' names the start of the conversation, not an item.", "item.id")
        content = tuple(part.as_text(f"item.content[{index}]") for index, part in enumerate(item.content))
        if sum(len(part.text) for part in content) > MAX_TEXT_CHARS:
            raise Refusal("invalid_value", f"An item holds at most {MAX_TEXT_CHARS} characters.", "item.content")
        return commands.CreateItem(item.role, content, item.id, self.previous_item_id, event_id=self.event_id)


class _ItemRetrieve(_Event):
    item_id: Id

    def command(self) -> commands.Command:
        return commands.RetrieveItem(self.item_id, event_id=self.event_id)


class _ItemDelete(_Event):
    item_id: Id

    def command(self) -> commands.Command:
        return commands.DeleteItem(self.item_id, event_id=self.event_id)


class _ItemTruncate(_Event):
    item_id: Id
    audio_end_ms: Annotated[int, Meta(ge=0, le=2**40)]

    def command(self) -> commands.Command:
        return commands.TruncateItem(self.item_id, self.audio_end_ms, event_id=self.event_id)


class _ResponseCreate(_Event):
    response: _Response | None = None

    def command(self) -> commands.Command:
        response = self.response or _Response()
        if response.conversation not in (None, "auto"):
            _unsupported("responses outside the conversation", "response.conversation")
        if response.input is not None:
            _unsupported("a context other than the conversation", "response.input")
        return commands.CreateResponse(response.patch("response"), response.metadata, event_id=self.event_id)


class _ResponseCancel(_Event):
    response_id: Id | None = None

    def command(self) -> commands.Command:
        return commands.CancelResponse(self.response_id, event_id=self.event_id)


_EVENTS: dict[str, type[_Event]] = {
    "session.update": _SessionUpdate,
    "input_audio_buffer.append": _Append,
    "input_audio_buffer.commit": _Commit,
    "input_audio_buffer.clear": _Clear,
    "conversation.item.create": _ItemCreate,
    "conversation.item.retrieve": _ItemRetrieve,
    "conversation.item.delete": _ItemDelete,
    "conversation.item.truncate": _ItemTruncate,
    "response.create": _ResponseCreate,
    "response.cancel": _ResponseCancel,
}
