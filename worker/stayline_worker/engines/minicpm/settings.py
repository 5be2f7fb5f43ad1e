"""Checks a session's settings for MiniCPM-o, and derives its runtime config from them."""

import base64

from stayline.domain.validation import Json
from stayline_worker.engine import Config, EngineOptions, ServingRuntimeConfigError
from stayline_worker.engines.minicpm.tokens import CHECKPOINT, TokenCounter
from stayline_worker.engines.minicpm.voices import Voices, as_data_url

# The server's to set. The sidecar derives the stage limits, sampling and stop tokens itself, and refuses them from us.
PRIVATE_KEYS = frozenset(
    {
        *("duplex_stage_sampling_params", "duplex_stage_max_tokens", "duplex_stage0_max_tokens"),
        *("duplex_scheduler_token_id", "duplex_first_append_context_tokens", "duplex_vision_tile_pixels"),
        *("ref_audio_data", "ref_audio_format", "ref_audio_sample_rate_hz", "initial_user_text"),
        *("duplex_window_config", "duplex_window_prefix_tokens", "duplex_window_suffix_token_ids"),
        *("duplex_window_previous_marker_token_ids", "duplex_window_special_token_ids"),
    }
)
_PATH_KEYS = ("ref_audio_path", "tts_ref_audio_path")
# The sizes of the sliding window over the model's context, with the sidecar's defaults.
_WINDOW_SIZES = {
    "basic_window_high_tokens": 8000,
    "basic_window_low_tokens": 6000,
    "context_previous_max_tokens": 500,
    "context_max_units": 24,
}
_FORWARDED = ("sliding_window_mode", *_WINDOW_SIZES, "force_listen_count")


def validate_extra_body(extra_body: Json) -> None:
    if any(key in extra_body for key in _PATH_KEYS):
        message = "A client cannot name the server's files: send the voice as 'ref_audio'."
        raise ServingRuntimeConfigError(message, code="unsupported_ref_audio_path")
    sizes = {name: extra_body.get(name, default) for name, default in _WINDOW_SIZES.items()}
    if (
        extra_body.get("sliding_window_mode", "off") not in ("off", "basic", "context")
        or any(type(size) is not int or size <= 0 for size in sizes.values())
        or sizes["basic_window_low_tokens"] >= sizes["basic_window_high_tokens"]
    ):
        message = "The window's mode is off, basic or context, its sizes are positive, and its low is under its high."
        raise ServingRuntimeConfigError(message, code="invalid_sliding_window_config")


class MiniCpmSettings:
    def __init__(self, options: EngineOptions) -> None:
        self.voices = Voices(options)
        self._counter = TokenCounter(options.llm_model or CHECKPOINT)

    async def prepare(self, config: Config) -> Json:
        clip = await self.voices.resolve(config.ref_audio) if config.ref_audio else b""
        initial_text = config.extra_body.get("duplex_initial_user_text")
        return {
            "ref_audio_data": base64.b64encode(clip).decode(),
            "initial_user_text": initial_text if isinstance(initial_text, str) else "",
            "extra_body": _forwarded(config),
        }

    def update(self, config: Config, current: Json) -> Json:
        if _forwarded(config) != current["extra_body"]:
            message = "The window and 'force_listen_count' are fixed when the session opens."
            raise ServingRuntimeConfigError(message, code="sliding_window_update_unsupported")
        return current | {"voice": "" if current["ref_audio_data"] else self.voices.name_of(config.voice)}

    def voice(self, config: Config, runtime: Json) -> str:
        """Empty for a client's own clip, which cannot change, and for a session of text that has none."""
        has_bundled_voice = config.modality == "audio" and not runtime["ref_audio_data"]
        return runtime["voice"] or ("(bundled)" if has_bundled_voice else "")

    def context_tokens(self, config: Config, runtime: Json, instructions: str, first_text: str) -> int:
        return self._counter.context(instructions, self._clip(config, runtime), first_text)

    def for_stream(self, config: Config, runtime: Json) -> Json:
        """Without a clip, the sidecar speaks in the voice that is bundled with the checkpoint."""
        if clip := self._clip(config, runtime):
            return {"ref_audio": as_data_url(clip)}
        return {} if config.modality == "audio" else {"modalities": ["text"]}

    def _clip(self, config: Config, runtime: Json) -> bytes | None:
        return base64.b64decode(runtime["ref_audio_data"]) or self.voices.named(config.voice)


def _forwarded(config: Config) -> Json:
    return {key: config.extra_body[key] for key in _FORWARDED if key in config.extra_body}
