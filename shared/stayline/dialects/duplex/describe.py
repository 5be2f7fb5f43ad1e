"""The objects that both duplex dialects write the same way."""

from msgspec.structs import replace

from stayline.dialects.duplex.fields import SHORT_FORMAT_NAMES
from stayline.dialects.realtime.encode import describe_modalities
from stayline.domain.config import Config
from stayline.domain.errors import Problem
from stayline.domain.events import AudioProgress, TurnStatus
from stayline.domain.validation import Json

_CODES = {
    **dict.fromkeys(("invalid_event", "binary_frame", "missing_required_parameter"), "bad_event"),
    **dict.fromkeys(("invalid_type", "invalid_value"), "bad_event"),
    "invalid_base64": "bad_audio",
    "input_audio_buffer_commit_empty": "input_audio_buffer_empty",
    "conversation_already_has_active_response": "response_already_active",
    "response_cancel_not_active": "response_not_active",
    "item_retrieve_invalid_item_id": "item_not_found",
    "invalid_tool_call_id": "invalid_function_call_output",
}
# The settings that the protocol spells as `Config` does.
_SAME_NAMES = ("model", "voice", "temperature", "speed", "idle_timeout_s", "playback_commit_policy")
_SAME_NAMES_OF_OVERLAP = ("overlap_policy", "overlap_short_ack_ms", "overlap_barge_in_ms", "overlap_silence_rms")


def translate(problem: Problem) -> Problem:
    """The problem under the code that duplex clients know."""
    code = _CODES.get(problem.code, problem.code)
    if (problem.code, problem.param) == ("missing_required_parameter", "item_id"):
        code = "missing_item_id"
    elif code == "bad_event" and problem.param in ("item.output", "item.call_id"):
        code = "invalid_function_call_output"
    return replace(problem, code=code)


def describe_progress(progress: AudioProgress) -> Json:
    """Audio is sent as soon as it is made, so `generated_ms` equals `sent_ms`."""
    sent_ms, played_ms, committed_ms = progress.sent_ms, progress.played_ms, progress.committed_ms
    return {"generated_ms": sent_ms, "sent_ms": sent_ms, "played_ms": played_ms, "committed_ms": committed_ms}


def describe_session(session_id: str, config: Config, epoch: int, status: TurnStatus | None) -> Json:
    described = {
        "id": session_id,
        "state": "open",
        "epoch": epoch,
        "modalities": describe_modalities(config),
        "instructions": config.instructions or None,
        "response_format": SHORT_FORMAT_NAMES[config.output_encoding],
        "max_tokens": config.max_output_tokens,
        **{name: getattr(config, name) for name in _SAME_NAMES + _SAME_NAMES_OF_OVERLAP},
        "capabilities": _capabilities(config),
    }
    if status is None:
        return described
    return described | {
        "turn_state": status.turn_state,
        "turn_id": status.turn_id,
        "active_request_id": status.active_response_id,
        "active_response_id": status.active_response_id,
        "active_response_turn_id": status.turn_id if status.active_response_id else None,
        "playback": describe_progress(status.progress),
        "stale_output_dropped": status.stale_output_dropped,
    }


def _capabilities(config: Config) -> Json:
    native, sees = config.capabilities.streams, config.capabilities.sees_images
    always = "barge_in session_resume session_lease audio_truncate realtime_endpoint client_commit playback_ack"
    return {
        "implementation_level": "model_native_duplex" if native else "serving_session_adapter",
        "input_modes": ["append_audio_chunk" if native else "turn_commit_only"],
        "chunk_period_ms": config.capabilities.chunk_period_ms or 1000,
        "supports_input_append": native,
        "supports_image_input": sees,
        "required_input_modalities": ["audio"],
        "optional_input_modalities": ["video"] if sees else [],
        "supports_model_native_turn_policy": native,
        **{f"supports_{name}": True for name in (*always.split(), "external_turn_signal", "multi_session")},
    }
