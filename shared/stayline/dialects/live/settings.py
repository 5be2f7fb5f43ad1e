"""A Live session's settings. A field that we do not know is refused or left out, as `new_fields` decides."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from stayline.audio import SAMPLE_RATE
from stayline.audio.formats import G711_RATE, AudioFormat, Encoding
from stayline.dialects.new_fields import leave_out, without_new
from stayline.dialects.realtime.agent import AgentFields, read_agent
from stayline.dialects.realtime.delegation import read_delegation
from stayline.dialects.realtime.settings import NoiseSetting, Settings, read_noise_reduction
from stayline.domain.config import ConfigPatch, Delegation, Live, SemanticVad
from stayline.domain.errors import Refusal
from stayline.domain.items import MessageItem, Text
from stayline.domain.limits import MAX_HISTORY_MESSAGES, MAX_TEXT_CHARS
from stayline.domain.validation import Id, Json, LongText, Name, shorten, unsupported, validate

TYPES: dict[Encoding, str] = {"pcm16": "audio/pcm", "ulaw": "audio/pcmu", "alaw": "audio/pcma"}
_TARGETS = ("client", "responses")
_UNSERVED = ("store", "triggers", "wake_policy", "idle_timeout_s")
OURS = ("holding_phrase", "apology", "clock", "languages")
# What a client may send in the belief that this is a Realtime session, and would then miss.
_REALTIME = (*Settings.__struct_fields__, *AgentFields.__struct_fields__)
_FewNames = Annotated[list[Name], Meta(max_length=128)]


class Strict(Struct, forbid_unknown_fields=True):
    pass


class LiveFormat(Strict):
    type: Name = "audio/pcm"
    rate: int | None = None

    def setting(self) -> AudioFormat:
        encoding = next((code for code, name in TYPES.items() if name == self.type), None)
        rates = (SAMPLE_RATE, 16_000) if encoding == "pcm16" else (G711_RATE,)
        if encoding is None or self.rate not in (None, *rates):
            unsupported("audio other than PCM at 16 or 24 kHz and G.711 at 8 kHz", "session.audio.format")
        return AudioFormat(encoding, self.rate or rates[0])


class _LiveVoice(Strict):
    id: Id


class _LiveOutput(Strict):
    voice: Id | _LiveVoice | None = None
    gain_db: Annotated[float, Meta(ge=-12, le=12)] | None = None


class _LiveAudio(Strict):
    format: LiveFormat | None = None
    output: _LiveOutput | None = None


class _HistoryPart(Strict):
    text: LongText
    type: Literal["input_text", "text", "output_text"] | None = None


class _HistoryMessage(Strict):
    role: Literal["developer", "user", "assistant"]
    content: Annotated[list[_HistoryPart], Meta(min_length=1, max_length=1)]
    id: Name | None = None
    status: Name | None = None
    type: Literal["message"] | None = None


class Selector(Strict, omit_defaults=True):
    type: Name
    response_event: Name | None = None


class Permissions(Strict, omit_defaults=True):
    """What a browser may send and see."""

    allowed_client_events: Literal["all"] | _FewNames | None = None
    allowed_server_events: Literal["all"] | Annotated[list[Selector], Meta(max_length=128)] | None = None


class _ClientFields(Strict):
    data_channel: Permissions


class SessionFields(Strict):
    model: Id
    instructions: LongText | None = None
    input: Annotated[list[_HistoryMessage], Meta(max_length=MAX_HISTORY_MESSAGES)] | None = None
    audio: _LiveAudio | None = None
    delegation: Json | None = None
    speech_eagerness: Literal["low", "medium", "high"] | None = None
    client: _ClientFields | None = None
    safety_identifier: Name | None = None
    # Stayline's own.
    noise_reduction: NoiseSetting = msgspec.UNSET


def read_session(given: Json, *, transport: Literal["websocket", "webrtc", "sip"]) -> ConfigPatch:
    _refuse_unserved(given)
    known = {name: value for name, value in given.items() if name not in (*_UNSERVED, *OURS)}
    ignored: list[str] = []
    known = without_new(known, SessionFields, "session", ignored, _REALTIME)
    session = validate(known, SessionFields, "session", names_unknown=True)
    audio = session.audio or _LiveAudio()
    if audio.format and transport != "websocket":
        unsupported("an audio format for any transport but a WebSocket", "session.audio.format")
    source, voice = (audio.format or LiveFormat()).setting(), (audio.output or _LiveOutput()).voice or "marin"
    gain_db = (audio.output or _LiveOutput()).gain_db
    echoed: dict[str, Any] = {"safety_identifier": session.safety_identifier}
    if transport == "webrtc":  # No other has a data channel.
        echoed["client"] = msgspec.to_builtins(session.client)
    delegation = session.delegation and read_delegation(session.delegation, "session", *_TARGETS, ignored=ignored)
    echoed["ignored"] = ignored
    return ConfigPatch(
        requested_model=session.model,
        instructions=session.instructions or "",
        voice=voice.id if isinstance(voice, _LiveVoice) else voice,
        gain_db=msgspec.UNSET if gain_db is None else gain_db,
        noise_reduction=read_noise_reduction(session.noise_reduction),
        input_encoding=source.encoding,
        input_rate=source.rate,
        turn_detection=SemanticVad(eagerness=session.speech_eagerness or "medium"),
        delegation=delegation or Delegation("client"),
        live=Live({name: value for name, value in echoed.items() if value}, _history(session.input or [])),
        **read_agent({name: given[name] for name in OURS if name in given}, "session"),
    )


def read_update(given: Json) -> ConfigPatch:
    _refuse_unserved(given)
    ignored: list[str] = []
    for name in (name for name in given if name not in ("delegation", "triggers")):
        param = f"session.{shorten(name)}"
        if name in (*SessionFields.__struct_fields__, *_UNSERVED, *OURS):
            raise Refusal("immutable_field_update", f"'{param}' cannot change once the session has started.", param)
        leave_out(name, given[name], "session", SessionFields.__struct_fields__, ignored, _REALTIME)
    if given.get("delegation") is None:
        return ConfigPatch()
    delegation = validate(given["delegation"], Json, "session.delegation")
    return ConfigPatch(delegation=read_delegation(delegation, "session", *_TARGETS, ignored=ignored))


def _refuse_unserved(given: Json) -> None:
    for name in (name for name in _UNSERVED if given.get(name)):
        unsupported(f"'{name}'", f"session.{name}")


def _history(messages: list[_HistoryMessage]) -> tuple[MessageItem, ...]:
    if sum(len(message.content[0].text) for message in messages) > MAX_TEXT_CHARS:
        raise Refusal("invalid_value", f"'session.input' may have {MAX_TEXT_CHARS} characters.", "session.input")
    return tuple(
        MessageItem("", "system" if each.role == "developer" else each.role, (Text(each.content[0].text),))
        for each in messages
    )
