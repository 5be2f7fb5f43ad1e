"""Checks and prepares a session's settings for MiniCPM-o.

The sidecar derives the stage limits, the sampling and the stop tokens itself, and refuses to be told them.
"""

import base64
from collections.abc import AsyncGenerator

from stayline.domain.validation import Json
from stayline_worker.engine import (
    Capabilities,
    Config,
    EngineOptions,
    Refusal,
    Request,
    ServingRuntimeConfigError,
    StartupError,
)
from stayline_worker.engines.hearing import HearingEngine
from stayline_worker.engines.wordless_turns import with_silence_prompt
from stayline_worker.models.chat.calls import ResponsePart
from stayline_worker.models.chat.omni import OmniChat
from stayline_worker.models.minicpm import context
from stayline_worker.models.minicpm.session import NativeSession
from stayline_worker.models.minicpm.sidecar_socket import socket_url
from stayline_worker.models.minicpm.voices import Voices
from stayline_worker.text import TextModel

_FLAGS = ("minicpmo45_native_duplex", "native_duplex")
_PATH_KEYS = ("ref_audio_path", "tts_ref_audio_path")
# With the sidecar's defaults.
_WINDOW_SIZES = {
    "basic_window_high_tokens": 8000,
    "basic_window_low_tokens": 6000,
    "context_previous_max_tokens": 500,
    "context_max_units": 24,
}
_FORWARDED = ("sliding_window_mode", *_WINDOW_SIZES, "force_listen_count")
# A context must leave this much for a recap of the conversation, and for some minutes of the call.
_LEAST_FREE_TOKENS = 12_000


class MiniCpm(HearingEngine):
    """The model gives no transcript of the caller and never yields by itself, so we detect and recognize speech too."""

    adapter_id = "minicpm-o"
    private_runtime_config_keys = frozenset(
        {
            *("duplex_stage_sampling_params", "duplex_stage_max_tokens", "duplex_stage0_max_tokens"),
            *("duplex_scheduler_token_id", "duplex_first_append_context_tokens", "duplex_vision_tile_pixels"),
            *("ref_audio_data", "ref_audio_format", "ref_audio_sample_rate_hz", "initial_user_text"),
            *("duplex_window_config", "duplex_window_prefix_tokens", "duplex_window_suffix_token_ids"),
            *("duplex_window_previous_marker_token_ids", "duplex_window_special_token_ids"),
        }
    )

    def __init__(self, options: EngineOptions) -> None:
        if not options.sidecar_url:
            raise StartupError("The minicpm-o engine needs --sidecar-url, the address of a vllm-omni server.")
        self._url = socket_url(options.sidecar_url)
        self._voices = Voices(options)
        # For what the duplex loop cannot do: a client that turns it off, and responses out of band.
        self._fallback = OmniChat(options) if options.llm_url else None
        super().__init__(options)

    async def start(self) -> None:
        self._counter = context.TokenCounter(self.options.llm_model or context.CHECKPOINT)
        if self._fallback:
            await self._fallback.start()
        await super().start()

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        return Capabilities(
            hears_audio=True, needs_words=False, streams=True, transcribes_stream=True, chunk_period_ms=1000
        )

    def is_enabled(self, config: Config) -> bool:
        """Only the boolean true counts. A client that says nothing, as OpenAI's cannot, gets what the worker is for."""
        return next((config.extra_body[flag] is True for flag in _FLAGS if flag in config.extra_body), True)

    def validate_client_extra_body(self, extra_body: Json) -> None:
        if any(key in extra_body for key in _PATH_KEYS):
            message = "A client cannot name the server's files: send the voice as 'ref_audio'."
            raise ServingRuntimeConfigError(message, code="unsupported_ref_audio_path")
        sizes = {name: extra_body.get(name, default) for name, default in _WINDOW_SIZES.items()}
        if (
            extra_body.get("sliding_window_mode", "off") not in ("off", "basic", "context")
            or any(type(size) is not int or size <= 0 for size in sizes.values())
            or sizes["basic_window_low_tokens"] >= sizes["basic_window_high_tokens"]
        ):
            message = (
                "The window's mode is off, basic or context, its sizes are positive, and its low is under its high."
            )
            raise ServingRuntimeConfigError(message, code="invalid_sliding_window_config")

    async def prepare_runtime_config(self, config: Config) -> Json:
        clip = await self._voices.resolve(config.ref_audio) if config.ref_audio else b""
        initial_text = config.extra_body.get("duplex_initial_user_text")
        fixed = {
            "ref_audio_data": base64.b64encode(clip).decode(),
            "initial_user_text": initial_text if isinstance(initial_text, str) else "",
            "extra_body": _forwarded(config),
        }
        return self.runtime_config_for_update(config, fixed)

    def runtime_config_for_update(self, config: Config, current: Json) -> Json:
        if _forwarded(config) != current["extra_body"]:
            message = "The window and 'force_listen_count' are fixed when the session opens."
            raise ServingRuntimeConfigError(message, code="sliding_window_update_unsupported")
        clip = self._clip_for(config, current)
        if config.streaming and config.modality == "audio" and clip is None:
            message = "To speak, the model needs a voice: send 'ref_audio', or have the operator set --ref-voice."
            raise ServingRuntimeConfigError(message, code="ref_audio_required")
        if not (config.streaming or self._fallback or config.kind == "transcription"):
            raise ServingRuntimeConfigError(
                "This worker serves the model in native duplex only.", code="native_duplex_required"
            )
        tokens, most = (
            self._counter.context(config.instructions, clip, current["initial_user_text"]),
            context.CONTEXT_TOKENS - _LEAST_FREE_TOKENS,
        )
        if tokens > most:
            message = (
                f"The instructions and the voice take {tokens} tokens of the model's context, and may take {most}."
            )
            raise ServingRuntimeConfigError(message, code="context_length_exceeded")
        voice = "" if current["ref_audio_data"] else self._voices.name_of(config.voice)
        return current | {"duplex_first_append_context_tokens": tokens, "voice": voice}

    def _clip_for(self, config: Config, runtime: Json) -> bytes | None:
        return base64.b64decode(runtime["ref_audio_data"]) or self._voices.named(config.voice)

    def create_session_state(self, saved: bytes | None) -> NativeSession:
        return NativeSession(self._url, saved, self._counter, self._clip_for)

    def text_model(self) -> TextModel | None:
        return self._fallback.text_model() if self._fallback else None

    def respond(self, request: Request) -> AsyncGenerator[ResponsePart, None]:
        if self._fallback is None:
            message = "This model makes no responses out of band."
            raise Refusal("unsupported_parameter", message, "response.conversation")
        return self._fallback.respond(with_silence_prompt(request))


def _forwarded(config: Config) -> Json:
    return {key: config.extra_body[key] for key in _FORWARDED if key in config.extra_body}
