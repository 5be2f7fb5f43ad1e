"""The settings of a session or a response, in the GA spelling or the beta one, as a patch.

Either spelling is taken in either dialect, because a client that mixes them up would otherwise have its audio
format ignored. Clients write null for a field that they mean to leave out, so null is "unchanged" everywhere but in
turn detection, transcription and noise reduction, where the protocol makes it "off".
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from stayline.audio.formats import Encoding
from stayline.dialects.realtime.languages import LanguageCodes
from stayline.dialects.realtime.mcp import read_mcp_choice, read_mcp_servers
from stayline.domain import config
from stayline.domain.config import (
    NamedTool,
    SemanticVad,
    ServerVad,
    Tool,
    ToolChoice,
    Transcription,
    TranscriptionDelay,
    TurnDetection,
)
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_HINT_CHARS, MAX_KEYWORD_CHARS, MAX_KEYWORDS, MAX_TOOLS
from stayline.domain.validation import Id, LongText, Name, free_json, missing, non_null, shorten, unsupported, validate

GA_FORMATS: dict[Encoding, dict[str, Any]] = {
    "pcm16": {"type": "audio/pcm", "rate": 24_000},
    "ulaw": {"type": "audio/pcmu"},
    "alaw": {"type": "audio/pcma"},
}
BETA_FORMATS: dict[Encoding, str] = {"pcm16": "pcm16", "ulaw": "g711_ulaw", "alaw": "g711_alaw"}
_ENCODINGS = {name: code for code in GA_FORMATS for name in (GA_FORMATS[code]["type"], BETA_FORMATS[code])}

_Milliseconds = Annotated[int, Meta(ge=0, le=10_000)]
_Modalities = Annotated[list[config.Modality], Meta(min_length=1)]
_TokenLimit = Annotated[int, Meta(ge=1, le=4096)] | Literal["inf"]
Speed = Annotated[float, Meta(ge=0.25, le=1.5)]
Temperature = Annotated[float, Meta(ge=0, le=2)]
Keywords = Annotated[list[Annotated[str, Meta(max_length=MAX_KEYWORD_CHARS)]], Meta(max_length=MAX_KEYWORDS)]


class _FormatFields(Struct):
    type: Name = "audio/pcm"
    rate: int | None = None


def _encoding(stated: _FormatFields | str, param: str) -> Encoding:
    name, rate = (stated, None) if isinstance(stated, str) else (stated.type, stated.rate)
    encoding = _ENCODINGS.get(name)
    if encoding is None or rate not in (None, 24_000 if encoding == "pcm16" else 8000):
        unsupported("audio other than PCM at 24000 Hz and G.711 at 8000 Hz", param, "unsupported_audio_format")
    return encoding


class DetectionFields(Struct):
    type: Name | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
    prefix_padding_ms: _Milliseconds | None = None
    silence_duration_ms: _Milliseconds | None = None
    min_speech_duration_ms: _Milliseconds | None = None
    idle_timeout_ms: Annotated[int, Meta(ge=100, le=3_600_000)] | None = None
    create_response: bool | None = None
    interrupt_response: bool | None = None
    eagerness: config.Eagerness | None = None

    def setting(self, param: str) -> TurnDetection:
        if self.type == "semantic_vad":
            return SemanticVad(**non_null(self, "type"))
        if self.type not in (None, "server_vad"):
            unsupported(f"turn detection of type '{shorten(self.type)}'", f"{param}.type", "unsupported_turn_detection")
        return ServerVad(**non_null(self, "type", "eagerness"))


class TranscriptionFields(Struct):
    model: Name | None = None
    language: Name | None = None
    languages: LanguageCodes | None = None
    prompt: LongText | None = None
    keywords: Keywords | None = None
    delay: TranscriptionDelay | None = None

    def setting(self) -> Transcription:
        """A recognizer reads only the end of a long prompt, so no more than that is kept."""
        keywords = tuple(dict.fromkeys(filter(None, map(str.strip, self.keywords or ()))))
        prompt = (self.prompt or "").strip()[-MAX_HINT_CHARS:]
        return Transcription(
            self.model, self.language or None, prompt, keywords, self.delay, tuple(self.languages or ())
        )


class NoiseFields(Struct):
    type: config.NoiseReduction | None = None


NoiseSetting = NoiseFields | config.NoiseReduction | UnsetType | None


def read_noise_reduction(given: NoiseSetting) -> config.NoiseReduction | UnsetType | None:
    return given.type if isinstance(given, NoiseFields) else given


class FunctionFields(Struct):
    type: Name = "function"
    name: Id | None = None
    description: LongText | None = None
    parameters: dict[str, Any] | None = None
    confirm: config.Confirm | None = None
    # Chat Completions nests the fields here, and so do vllm-omni's clients.
    function: "FunctionFields | None" = None

    def tool(self, param: str) -> Tool:
        if self.type != "function":
            unsupported(f"tools of type '{shorten(self.type)}'", f"{param}.type")
        fields = self.function or self
        name, confirm = fields.name or missing(f"{param}.name"), fields.confirm or self.confirm or "auto"
        return Tool(name, fields.description, fields.parameters, confirm)


def read_tools(listed: list[Any], param: str) -> dict[str, Any]:
    """The two fields of a `ConfigPatch` that a list of tools sets."""
    if len(listed) > MAX_TOOLS:
        raise Refusal("invalid_value", f"There may be {MAX_TOOLS} tools at most.", param)
    functions = validate(free_json(listed, param), list[FunctionFields], param)
    tools = tuple(each.tool(f"{param}[{index}]") for index, each in enumerate(functions) if each.type != "mcp")
    return {"tools": tools, "mcp_servers": read_mcp_servers(listed, param)}


def read_tool_choice(choice: Any, param: str) -> ToolChoice:
    if choice in ("auto", "none", "required"):
        mode: ToolChoice = choice
        return mode
    if isinstance(choice, dict) and choice.get("type") == "mcp":
        return read_mcp_choice(choice, param)
    # In beta, any other string is a function's name.
    fields = {"name": choice} if isinstance(choice, str) else free_json(choice, param)
    return NamedTool(validate(fields, FunctionFields, param).tool(param).name)


class CustomVoice(Struct):
    id: Id


class _AudioInput(Struct):
    format: _FormatFields | Name | None = None
    turn_detection: DetectionFields | UnsetType | None = UNSET
    transcription: TranscriptionFields | UnsetType | None = UNSET
    noise_reduction: NoiseSetting = UNSET

    def changes(self, format_param: str, detection_param: str) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.format:
            changes["input_encoding"] = _encoding(self.format, format_param)
        if self.turn_detection is not UNSET:
            changes["turn_detection"] = self.turn_detection and self.turn_detection.setting(detection_param)
        if self.transcription is not UNSET:
            changes["transcription"] = self.transcription and self.transcription.setting()
        if self.noise_reduction is not UNSET:
            changes["noise_reduction"] = read_noise_reduction(self.noise_reduction)
        return changes


class _AudioOutput(Struct):
    format: _FormatFields | Name | None = None
    voice: Id | CustomVoice | None = None
    speed: Speed | None = None

    def changes(self, format_param: str) -> dict[str, Any]:
        changes = non_null(self, "format")
        if self.format:
            changes["output_encoding"] = _encoding(self.format, format_param)
        if isinstance(self.voice, CustomVoice):
            changes["voice"] = self.voice.id
        return changes


class _AudioFields(Struct):
    input: _AudioInput | None = None
    output: _AudioOutput | None = None


class _ReasoningFields(Struct):
    effort: config.ReasoningEffort | None = None


class Settings(Struct):
    """What a session and a single response can both set."""

    instructions: LongText | None = None
    temperature: Temperature | None = None
    parallel_tool_calls: bool | None = None
    tools: list[Any] | None = None
    tool_choice: Name | dict[str, Any] | None = None

    output_modalities: _Modalities | None = None
    max_output_tokens: _TokenLimit | None = None
    audio: _AudioFields | None = None
    reasoning: _ReasoningFields | None = None

    modalities: _Modalities | None = None
    max_response_output_tokens: _TokenLimit | None = None
    input_audio_format: _FormatFields | Name | None = None
    turn_detection: DetectionFields | UnsetType | None = UNSET
    input_audio_transcription: TranscriptionFields | UnsetType | None = UNSET
    input_audio_noise_reduction: NoiseSetting = UNSET
    output_audio_format: _FormatFields | Name | None = None
    voice: Id | CustomVoice | None = None
    speed: Speed | None = None

    # Our own short spelling.
    noise_reduction: NoiseSetting = UNSET

    def changes(self, param: str) -> dict[str, Any]:
        """The fields of a `ConfigPatch`."""
        plain = ("instructions", "temperature", "parallel_tool_calls")
        changes = {name: value for name, value in non_null(self).items() if name in plain}
        if self.tools is not None:
            changes |= read_tools(self.tools, f"{param}.tools")
        if self.tool_choice:
            changes["tool_choice"] = read_tool_choice(self.tool_choice, f"{param}.tool_choice")
        if self.reasoning and self.reasoning.effort:
            changes["reasoning_effort"] = self.reasoning.effort
        if modalities := self.output_modalities or self.modalities:
            changes["modality"] = "audio" if "audio" in modalities else "text"
        if limit := self.max_output_tokens or self.max_response_output_tokens:
            changes["max_output_tokens"] = None if limit == "inf" else limit

        noise = self.input_audio_noise_reduction if self.noise_reduction is UNSET else self.noise_reduction
        beta_input = _AudioInput(self.input_audio_format, self.turn_detection, self.input_audio_transcription, noise)
        changes |= beta_input.changes(f"{param}.input_audio_format", f"{param}.turn_detection")
        beta_output = _AudioOutput(self.output_audio_format, self.voice, self.speed)
        changes |= beta_output.changes(f"{param}.output_audio_format")
        if self.audio and self.audio.input:
            changes |= self.audio.input.changes(f"{param}.audio.input.format", f"{param}.audio.input.turn_detection")
        if self.audio and self.audio.output:
            changes |= self.audio.output.changes(f"{param}.audio.output.format")
        return changes
