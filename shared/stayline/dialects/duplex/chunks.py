"""A duplex client's audio appends, each with its own format and with hints about its content, and any frames."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct

from stayline.audio.wav import read_wav
from stayline.dialects.duplex.fields import Fields, Rate
from stayline.dialects.images import read_frames
from stayline.domain.commands import AppendAudio, ChunkHints, Command
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_TURN_MS
from stayline.domain.validation import Json, base64_bytes, missing, validate

# A longer append counts as several chunks. This is 1 s of float samples at 16 kHz, the longest unit in use.
_CHUNK_BYTES = 64_000
_PLAIN = {"type", "audio"}
_Hint = Annotated[str, Meta(max_length=4096)]
_ACTIONS: dict[str, Any] = {
    **dict.fromkeys(("barge_in", "interrupt", "cancel"), "barge_in"),
    "listen": "listen",
    **dict.fromkeys(("continue", "continue_output", "ack"), "continue"),
    **dict.fromkeys(("drop", "ignore", "silence"), "drop"),
}


class _Rates(Struct):
    sample_rate_hz: Rate | None = None
    sample_rate: Rate | None = None


def read_append(event: Json) -> list[Command]:
    if event.keys() == _PLAIN and isinstance(text := event["audio"], str) and 0 < len(text) <= _CHUNK_BYTES:
        return [AppendAudio(base64_bytes(text, "audio"))]
    fields = Fields(event)
    if (encoded := fields.first(str, "audio", "data", "delta")) is UNSET:
        missing("audio")
    audio, encoding = base64_bytes(encoded, "audio"), fields.encoding("format")
    rates = validate(event, _Rates)
    rate = rates.sample_rate_hz or rates.sample_rate or fields.first(Rate, "format.rate") or None
    if encoding == "wav":
        try:
            audio, rate = read_wav(audio, MAX_TURN_MS // 1000)
        except ValueError as error:
            raise Refusal("bad_audio", f"'audio' cannot be read as a WAV file of PCM: {error}.", "audio") from None
        encoding = "pcm16"
    hints, starts = _hints(fields), range(0, len(audio), _CHUNK_BYTES)
    # Only the first chunk has the transcript, or it would be repeated.
    wordless = ChunkHints(hints.is_speech, hints.overlap_action, hints.force_barge_in, hints.force_listen)
    chunks = (AppendAudio(audio[at : at + _CHUNK_BYTES], encoding, rate, wordless if at else hints) for at in starts)
    return [*read_frames(event), *chunks]


def _hints(fields: Fields) -> ChunkHints:
    is_speech = fields.first(bool, "is_speech", "speech", "vad.is_speech")
    if is_speech is UNSET:
        probability = fields.first(float, "vad.speech_probability", "vad.probability", "speech_probability")
        is_speech = None if probability is UNSET else probability >= 0.5
    return ChunkHints(
        is_speech=is_speech,
        overlap_action=_ACTIONS.get((fields.first(_Hint, "overlap_action", "overlap") or "").strip().lower()),
        force_barge_in=fields.first(bool, "force_barge_in") is True,
        force_listen=fields.first(bool, "force_listen") is True,
        transcript=fields.first(_Hint, "transcript", "text") or "",
    )
