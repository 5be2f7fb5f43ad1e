"""The engine for a vllm-omni sidecar. A native model is a `stream`, and one that answers whole `turns` a chat model."""

from collections.abc import AsyncGenerator

from msgspec.structs import replace

from stayline.domain.validation import Json
from stayline.runtime.placement import Placement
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
from stayline_worker.engines.minicpm import settings as minicpm
from stayline_worker.engines.omni import OmniChat
from stayline_worker.engines.sidecar.discovery import discover
from stayline_worker.engines.sidecar.exact_words import say_exactly
from stayline_worker.engines.sidecar.models import MINICPM_O, DuplexModel
from stayline_worker.engines.sidecar.settings import ModelSettings
from stayline_worker.engines.sidecar.sidecar_socket import socket_url
from stayline_worker.engines.sidecar.stream import NativeSession
from stayline_worker.engines.sidecar.turns import SidecarChat
from stayline_worker.llm.calls import ResponsePart
from stayline_worker.llm.wordless_turns import with_silence_prompt
from stayline_worker.plugins.providers import TTS_SEAM
from stayline_worker.text import TextModel
from stayline_worker.tts.base import TTS

_DUPLEX_FLAGS = ("minicpmo45_native_duplex", "native_duplex")
# How much silence the worker feeds a native model at once when the client stops sending, and after how long. A
# lockstep model's own period would take each gap between a client's chunks for that.
_SILENCE_PERIOD_MS = 1000


class Sidecar(HearingEngine):
    """The models give no transcript of the caller, so we detect and recognize speech too."""

    adapter_id = "sidecar"

    def __init__(self, options: EngineOptions) -> None:
        if not options.sidecar_url:
            raise StartupError(f"The {self.adapter_id} engine needs --sidecar-url, the address of a vllm-omni server.")
        self._given_url, self._url = options.sidecar_url, socket_url(options.sidecar_url)
        super().__init__(options)
        # A model that takes turns. Beside a native one, that of `--llm-url`, for what a stream cannot serve.
        self._chat: OmniChat | None = None
        self._voice: TTS | None = None

    async def _find_model(self) -> DuplexModel:
        return await discover(self._given_url)

    async def start(self) -> None:
        model = self._model = await self._find_model()
        self.adapter_id, self._settings = model.name, ModelSettings(model, self.options)
        self.private_runtime_config_keys = minicpm.PRIVATE_KEYS if model.is_minicpm else frozenset()
        if not model.is_native:
            self._chat = OmniChat(self.options, SidecarChat(self.options, self._url, model))
        elif self.options.llm_url:
            self._chat = OmniChat(self.options)
        if self._chat:
            await self._chat.start()
        if self._needs_voice():
            self._voice = TTS_SEAM.load(self.options, self._add_scheduler("speech"))
            self._voice.download()
            await self._voice.start()
            self._voice.load_reading_rules()
        await super().start()

    def _needs_voice(self) -> bool:
        """A tool call must be read back. With `--llm-url`, `--tts-voice` lists that server's speakers."""
        options = self.options
        is_asked_for = options.tts_url or options.tts_model or (options.tts_voice and not options.llm_url)
        return self._model.is_native and bool(self._model.max_tools or is_asked_for)

    def placements(self) -> dict[str, Placement]:
        return super().placements() | ({"speech": self._voice.placement()} if self._voice else {})

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        model, settings = self._model, self._settings
        common = Capabilities(hears_audio=True, needs_words=False, takes_hints=True, sees_images=model.sees_images)
        common = replace(common, voices=settings.voices, voice_aliases=settings.voice_aliases)
        if not model.is_native:
            return replace(common, judges_turns=True, finds_language=True, heard_languages=self._heard_languages)
        return replace(
            common,
            streams=True,
            transcribes_stream=True,
            chunk_period_ms=max(model.period_ms, _SILENCE_PERIOD_MS),
            calls_in_stream=bool(model.max_tools),
            speaks_verbatim=self._voice is not None,
        )

    def is_enabled(self, config: Config) -> bool:
        """Native duplex is the default, since OpenAI's clients cannot ask for it. In a flag, only `true` counts."""
        flags = (config.extra_body[flag] is True for flag in _DUPLEX_FLAGS if flag in config.extra_body)
        return self._model.is_native and next(flags, True)

    def validate_client_extra_body(self, extra_body: Json) -> None:
        if self._model.is_minicpm:
            minicpm.validate_extra_body(extra_body)

    async def prepare_runtime_config(self, config: Config) -> Json:
        runtime = await super().prepare_runtime_config(config) | await self._settings.prepare(config)
        self._check_mode(config)
        return runtime

    def runtime_config_for_update(self, config: Config, current: Json) -> Json:
        self._check_mode(config)
        return self._settings.update(config, super().runtime_config_for_update(config, current))

    def _check_mode(self, config: Config) -> None:
        if not (config.streaming or self._chat or config.kind == "transcription"):
            message = "This worker serves the model in native duplex only."
            raise ServingRuntimeConfigError(message, code="native_duplex_required")

    def create_session_state(self, saved: bytes | None) -> NativeSession:
        return NativeSession(self._url, saved, self._settings)

    def text_model(self) -> TextModel | None:
        return self._chat.text_model() if self._chat and self._model.is_native else None

    def respond(self, request: Request) -> AsyncGenerator[ResponsePart, None]:
        if request.verbatim and self._voice:
            return say_exactly(self._voice, request)
        if self._chat is None:
            message = "This model makes no responses out of band."
            raise Refusal("unsupported_parameter", message, "response.conversation")
        return self._chat.respond(with_silence_prompt(request), request.language)


class MiniCpm(Sidecar):
    """It knows its model, and so can start before its sidecar does."""

    adapter_id = MINICPM_O.name

    async def _find_model(self) -> DuplexModel:
        return MINICPM_O
