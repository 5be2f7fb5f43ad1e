"""The settings of a duplex session or response, as a patch."""

from typing import Annotated, Any, get_args

from msgspec import UNSET, Meta, UnsetType

from stayline.dialects.duplex.fields import Fields, Rate
from stayline.dialects.realtime import settings as realtime
from stayline.dialects.realtime.agent import read_agent
from stayline.domain.config import ConfigPatch, OverlapPolicy, PlaybackPolicy
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_REF_AUDIO_BYTES
from stayline.domain.validation import Id, Json, LongText, Name, free_json

_HOUR_MS = 3_600_000
_Milliseconds = Annotated[float, Meta(le=_HOUR_MS)]
_TokenLimit = Annotated[int, Meta(ge=1, le=2**31)] | str | None
_REF_KEYS = ("ref_audio", "tts_ref_audio")
_TRANSCRIPTION_KEYS = ("audio.input.transcription", "input_audio_transcription")
_NOISE_KEYS = ("audio.input.noise_reduction", "input_audio_noise_reduction", "noise_reduction")
# Settings that mean nothing here, which a client expects to read back.
_ECHOED = ("metadata", "include", "prompt", "tracing")


def read_settings(session: Json, param: str) -> dict[str, Any]:
    """The fields of a `ConfigPatch`."""
    fields = Fields(session, f"{param}.")
    changes = _response_settings(fields) | _formats(fields) | _turn_taking(fields) | read_agent(session, param)
    changes["requested_model"] = fields.first(Id, "model")
    changes["idle_timeout_s"] = fields.first(Annotated[float, Meta(gt=0, le=24 * 3600)], "idle_timeout_s")
    changes["tool_result_timeout_s"] = _tool_result_timeout(session, param)
    transcription = fields.first(realtime.TranscriptionFields | None, *_TRANSCRIPTION_KEYS)
    changes["transcription"] = transcription and transcription.setting()
    changes["noise_reduction"] = realtime.read_noise_reduction(fields.first(realtime.NoiseSetting, *_NOISE_KEYS))
    # A reference voice is left out of `extra_body`, because `read_ref_audio` moves it to a setting of its own.
    extra_body = {key: value for key, value in (fields.first(Json, "extra_body") or {}).items() if key not in _REF_KEYS}
    if (use_tts_template := fields.first(bool, "use_tts_template")) is not UNSET:
        extra_body["use_tts_template"] = use_tts_template
    if extra_body:
        changes["extra_body"] = free_json(extra_body, f"{param}.extra_body")
    if echoed := {name: session[name] for name in _ECHOED if name in session}:
        changes["echoed"] = free_json(echoed, param)
    return {name: value for name, value in changes.items() if value is not UNSET}


def _tool_result_timeout(session: Json, param: str) -> float | UnsetType | None:
    """Unlike in other fields, a value of the wrong type is refused: the client counts on the deadline."""
    name, extra_body = "tool_result_timeout_s", Fields(session).first(Json, "extra_body") or {}
    seconds: float | UnsetType | None = session.get(name, extra_body.get(name, UNSET))
    if seconds is None or seconds is UNSET or (type(seconds) in (int, float) and 0 < seconds <= _HOUR_MS / 1000):
        return seconds
    raise Refusal("invalid_tool_result_timeout", f"'{name}' is a number of seconds, up to an hour.", f"{param}.{name}")


def read_ref_audio(session: Json) -> str | UnsetType:
    clip = Annotated[str, Meta(max_length=MAX_REF_AUDIO_BYTES)]
    return Fields(session, "session.").first(clip, "ref_audio", *(f"extra_body.{key}" for key in _REF_KEYS)) or UNSET


def read_update(session: Json) -> ConfigPatch:
    if read_ref_audio(session):
        raise Refusal("ref_audio_update_unsupported", "'ref_audio' can only be set at the start.", "session.ref_audio")
    return ConfigPatch(**read_settings(session, "session"))


def _response_settings(fields: Fields) -> dict[str, Any]:
    changes = {
        "voice": fields.first(Id, "voice", "audio.output.voice"),
        "speed": fields.first(realtime.Speed, "speed", "audio.output.speed"),
        "temperature": fields.first(realtime.Temperature | None, "temperature"),
        "parallel_tool_calls": fields.first(bool, "parallel_tool_calls"),
    }
    if (instructions := fields.first(LongText | None, "instructions")) is not UNSET:
        changes["instructions"] = instructions or ""
    if modalities := fields.first(list[str], "modalities", "output_modalities"):
        changes["modality"] = "audio" if "audio" in modalities else "text"
    limit = fields.first(_TokenLimit, "max_response_output_tokens", "max_output_tokens", "max_tokens")
    if not isinstance(limit, str) or limit == "inf":
        changes["max_output_tokens"] = None if limit == "inf" else limit
    if (tools := fields.first(list[Any], "tools", "extra_body.realtime_tools")) is not UNSET:
        changes |= realtime.read_tools(tools, f"{fields.within}tools")
    if choice := fields.first(Name | Json, "tool_choice", "extra_body.realtime_tool_choice"):
        changes["tool_choice"] = realtime.read_tool_choice(choice, f"{fields.within}tool_choice")
    return changes


def _formats(fields: Fields) -> dict[str, Any]:
    inputs, outputs = ("input_audio_format", "audio.input.format"), ("output_audio_format", "audio.output.format")
    input_rates = ("sample_rate_hz", "sample_rate", "audio.input.sample_rate_hz", *(f"{path}.rate" for path in inputs))
    return {
        "input_encoding": fields.encoding(*inputs, excluding="wav") or UNSET,
        "input_rate": fields.first(Rate, *input_rates),
        "output_encoding": fields.encoding(*outputs, "response_format", excluding="f32") or UNSET,
        "output_rate": fields.first(Rate, "audio.output.sample_rate_hz", *(f"{path}.rate" for path in outputs)),
    }


def _turn_taking(fields: Fields) -> dict[str, Any]:
    def either(schema: Any, name: str) -> Any:
        return fields.first(schema, f"extra_body.{name}", name)

    changes = {"auto_response": fields.first(bool, "extra_body.auto_response", "extra_body.full_duplex")}
    for name in ("overlap_short_ack_ms", "overlap_barge_in_ms"):
        if (duration_ms := either(_Milliseconds, name)) is not UNSET:
            changes[name] = int(max(duration_ms, 0))
    changes["overlap_silence_rms"] = either(Annotated[float, Meta(ge=0, le=1)], "overlap_silence_rms")
    if (playback_policy := either(str, "playback_commit_policy")) in get_args(PlaybackPolicy):
        changes["playback_commit_policy"] = playback_policy

    param = f"{fields.within}turn_detection"
    detection = fields.first(realtime.DetectionFields | None, "audio.input.turn_detection", "turn_detection")
    detection = changes["turn_detection"] = detection and detection.setting(param)
    implied = "barge_in_on_speech" if detection and detection.interrupt_response else "listen_only"
    if policy := either(str, "overlap_policy"):
        changes["overlap_policy"] = policy if policy in get_args(OverlapPolicy) else "listen_only"
        if detection and changes["overlap_policy"] != implied:
            raise Refusal("unsupported_turn_detection", f"This turn detection implies the policy '{implied}'.", param)
    elif detection is not UNSET:
        changes["overlap_policy"] = implied
    return changes
