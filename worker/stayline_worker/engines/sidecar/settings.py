"""Checks a session's settings against the sidecar's model, and says what a session of the sidecar is opened with."""

from stayline.domain.validation import Json
from stayline_worker.engine import Config, EngineOptions, Refusal, ServingRuntimeConfigError, Tool
from stayline_worker.engines.minicpm.settings import MiniCpmSettings
from stayline_worker.engines.minicpm.tokens import DEFAULT_INSTRUCTIONS, estimate
from stayline_worker.engines.sidecar.models import DuplexModel
from stayline_worker.engines.sidecar.prompts import as_function, escaped

# What a voice's embeddings and the markup around a prompt take, at most.
_PROMPT_OVERHEAD_TOKENS = 150


class ModelSettings:
    """MiniCPM-o has settings of its own, to which this object turns. Any other model's runtime config is empty."""

    def __init__(self, model: DuplexModel, options: EngineOptions) -> None:
        self.model = model
        self.minicpm = MiniCpmSettings(options) if model.is_minicpm else None

    @property
    def voices(self) -> tuple[str, ...]:
        return self.minicpm.voices.names if self.minicpm else self.model.voices or ("default",)

    @property
    def voice_aliases(self) -> tuple[str, ...]:
        return tuple(f"{voice}.pt" for voice in self.model.voices)

    async def prepare(self, config: Config) -> Json:
        if config.ref_audio and not self.minicpm:
            raise ServingRuntimeConfigError(f"{self.model.name} cannot clone a voice.", code="ref_audio_unsupported")
        return self.update(config, await self.minicpm.prepare(config) if self.minicpm else {})

    def update(self, config: Config, current: Json) -> Json:
        if self.minicpm:
            current = self.minicpm.update(config, current)
        elif config.streaming:
            self._check_tools(config)
        tokens = self.context_tokens(config, current, config.instructions, current.get("initial_user_text", ""))
        if (size := self.model.context) and tokens > (most := size.total - size.min_free):
            reason = f"The instructions and the voice take {tokens} tokens of the model's context, and may take {most}."
            raise ServingRuntimeConfigError(reason, code="context_length_exceeded")
        return current | {"duplex_first_append_context_tokens": tokens} if self.minicpm else current

    def _check_tools(self, config: Config) -> None:
        """MiniCPM-o is left out: it has no tools either, but its sessions may list some, which it ignores."""
        name, most = self.model.name, self.model.max_tools
        count = len(config.tools) + len(config.agent.hand_offs if config.agent else ())
        if config.tool_choice == "none" or most is None:
            return
        if most == 0 and (count or config.mcp_servers):
            raise Refusal("unsupported_parameter", f"{name} cannot call tools.", "session.tools")
        if count > most:
            raise Refusal("invalid_value", f"{name} takes {most} tools, and was given {count}.", "session.tools")

    def tools(self, config: Config) -> tuple[Tool, ...]:
        return () if config.tool_choice == "none" else config.tools[: self.model.max_tools]

    def voice(self, config: Config, runtime: Json) -> str:
        """A name that changes whenever the model's voice must."""
        if self.minicpm:
            return self.minicpm.voice(config, runtime)
        asked, voices = config.voice.upper().removesuffix(".PT"), self.model.voices
        return f"{asked if asked in voices else voices[0]}.pt" if voices else ""

    def context_tokens(self, config: Config, runtime: Json, instructions: str, first_text: str) -> int:
        if self.minicpm:
            return self.minicpm.context_tokens(config, runtime, escaped(instructions), escaped(first_text))
        tools = "".join(str(as_function(tool)) for tool in self.tools(config))
        return _PROMPT_OVERHEAD_TOKENS + estimate(instructions + tools)

    def own_instructions(self, config: Config) -> str:
        """What goes before a recap."""
        return config.instructions or (DEFAULT_INSTRUCTIONS if self.minicpm else "")

    def for_stream(self, config: Config, runtime: Json, instructions: str, first_text: str) -> Json:
        """The session's token limit is left out. There it would limit each unit, not the reply."""
        optional = {
            "instructions": escaped(instructions),
            "initial_user_text": escaped(first_text),
            "tools": [as_function(tool) for tool in self.tools(config)],
            "voice": self.model.voices and self.voice(config, runtime),
        }
        return {
            # A lockstep model is asked for audio even in a session of text, since its pauses end its turns.
            "modalities": ["audio", "text"],
            "temperature": config.temperature,
            "input_audio_format": "pcm_f32le",
            "sample_rate_hz": self.model.input_rate_hz,
            "extra_body": runtime.get("extra_body", {}) | {"auto_response": True},
            **{name: value for name, value in optional.items() if value},
            **(self.minicpm.for_stream(config, runtime) if self.minicpm else {}),
        }
