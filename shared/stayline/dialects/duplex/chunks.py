"""A duplex client's audio appends, each with its own format and with hints about its content, and any frames."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct

from stayline.audio.wav import read_wav
from stayline.dialects.duplex.fields import Fields, Rate
from stayline.dialects.images import read_frame
from stayline.domain.commands import AppendAudio, ChunkHints, Command, Invalid, ShowFrame
from stayline.domain.errors import Refusal, of_event
from stayline.domain.limits import MAX_TURN_MS
from stayline.domain.validation import Json, Name, base64_bytes, missing, validate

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


class _Frames(Struct):
    # A frame, and perhaps a picture that tiles the frames since the last.
    video_frames: Annotated[list[str], Meta(max_length=2)]


def read_append(event: Json) -> list[Command]:
    if event.keys() == _PLAIN and isinstance(text := event["audio"], str) and 0 < len(text) <= _CHUNK_BYTES:
        return [AppendAudio(base64_bytes(text, "audio"))]
    chunks = _chunks(event)
    return [_frames(event), *chunks] if event.get("video_frames") else chunks


def _frames(event: Json) -> Command:
    """A bad frame is refused by itself, so that its audio is not lost."""
    event_id = Fields(event).first(Name, "event_id") or None
    try:
        sent = validate(event, _Frames).video_frames
        return ShowFrame(*(read_frame(frame, "video_frames") for frame in sent), event_id=event_id)
    except Refusal as refusal:
        return Invalid(of_event(Refusal("invalid_video_frames", refusal.problem.message, "video_frames"), event_id))


def _chunks(event: Json) -> list[Command]:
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
    return [AppendAudio(audio[at : at + _CHUNK_BYTES], encoding, rate, wordless if at else hints) for at in starts]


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
