"""Makes sense of a chat server's payloads, one by one. Whatever has an unexpected type is passed over."""

import binascii
from dataclasses import dataclass
from typing import Any

from stayline.errors import Problem
from stayline.formats import NATIVE, AudioFormat, Conversion, read_wav
from stayline.limits import MAX_TEXT_CHARS, MAX_TOOLS
from stayline_worker.engine import CutShort, EngineError, Notice, Phrase, ToolCall, Usage

Json = dict[str, Any]

_CUT_SHORT = {
    "length": CutShort("max_output_tokens"),
    "content_filter": CutShort("content_filter"),
    "abort": CutShort(),
}
_THINK, _END_THINK = "<think>", "</think>"


@dataclass
class _Call:
    name: str = ""
    arguments: str = ""


class ChatReply:
    def __init__(self) -> None:
        self.usage = Usage()
        self.finish_reason: str | None = None
        # Whether the model has written anything, be it only thoughts. From then on a request cannot be tried again.
        self.begun = False
        self._calls: dict[object, _Call] = {}
        self._opening: str | None = ""
        self._conversion = Conversion()

    def take(self, payload: Json) -> list[Phrase | Notice]:
        said: list[Phrase | Notice] = []
        if stages := _get(_get(payload, "metrics", dict), "stage_metrics", dict):
            said.append(Notice(stage_metrics=stages))
        if (modality := payload.get("modality")) not in (None, "text", "audio"):
            problem = Problem("unsupported_response_modality", "The model sent neither text nor audio.", "server_error")
            return [*said, Notice(problem)]
        if usage := _get(payload, "usage", dict):
            self.usage = Usage(_get(usage, "prompt_tokens", int), _get(usage, "completion_tokens", int))
        if not isinstance(choices := payload.get("choices"), list):
            return said if usage else [*said, Notice(payload=payload)]
        for choice in choices:
            delta = _get(choice, "delta", dict) or _get(choice, "message", dict)
            said += self._take_delta(delta, spoken=modality == "audio")
            if (reason := _get(choice, "finish_reason", str)) and modality != "audio":
                self.finish_reason = reason
        return said

    def _take_delta(self, delta: Json, *, spoken: bool) -> list[Phrase]:
        # vllm-omni puts audio where the text would be, and OpenAI beside it.
        content, sound = _get(delta, "content", str) or _get(delta, "refusal", str), _get(delta, "audio", dict)
        text = _get(sound, "transcript", str) + ("" if spoken else self._without_thoughts(content))
        pcm = self._samples(content if spoken and content else _get(sound, "data", str))
        for position, fragment in enumerate(_get(delta, "tool_calls", list)):
            self._take_call(fragment, position)
        if not any(delta.get(name) for name in delta.keys() - {"role"}):
            return []
        self.begun = True
        # Until the server says, each delta counts as a token. So a cancelled response has a usage too.
        self.usage = Usage(self.usage.input_tokens, self.usage.output_tokens + (self.usage.input_tokens == 0))
        return [Phrase(text, pcm, self.usage)]

    def _without_thoughts(self, content: str) -> str:
        """A reasoning model opens with its thoughts, unless its server takes them out. They are not for the caller."""
        if self._opening is None:
            return content
        text = (self._opening + content).lstrip()
        if text.startswith(_THINK):
            _, ended, rest = text.partition(_END_THINK)
            self._opening = "" if ended else _THINK + text[len(_THINK) :][-len(_END_THINK) :]
            return self._without_thoughts(rest) if ended else ""
        if _THINK.startswith(text):
            self._opening += content
            return ""
        text, self._opening = self._opening + content, None
        return text

    def _samples(self, encoded: str) -> bytes:
        if not encoded:
            return b""
        try:
            data, source = binascii.a2b_base64(encoded), NATIVE
            if data.startswith(b"RIFF"):
                data, rate = read_wav(data)
                source = AudioFormat("pcm16", rate)
        except ValueError as error:
            raise EngineError("backend_error", f"The model's audio cannot be read: {error}.") from None
        conversion = self._conversion if self._conversion.source == source else Conversion(source)
        self._conversion, pcm = conversion.feed(data)
        return pcm

    def _take_call(self, fragment: object, position: int) -> None:
        key = fragment["index"] if isinstance(fragment, dict) and type(fragment.get("index")) is int else position
        call, function = self._calls.setdefault(key, _Call()), _get(fragment, "function", dict)
        call.name = call.name or _get(function, "name", str)
        call.arguments += _get(function, "arguments", str)
        if len(self._calls) > MAX_TOOLS or len(call.arguments) > MAX_TEXT_CHARS:
            raise EngineError("invalid_tool_call", "The model's calls are too many or too long.")

    def ending(self) -> list[Phrase | ToolCall | CutShort]:
        """What is left to say when the server has said all. A reply that was cut short loses its last call."""
        cut_short = _CUT_SHORT.get(self.finish_reason or "")
        held = "" if not self._opening or self._opening.startswith(_THINK) else self._opening
        calls = [ToolCall(call.name, call.arguments or "{}") for call in self._calls.values() if call.name]
        return [Phrase(held, usage=self.usage), *([*calls[:-1], cut_short] if cut_short else calls)]


def _get(holder: object, name: str, kind: type[Any]) -> Any:
    """The field if it is of that type, and otherwise the type's empty value."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if type(value) is kind else kind()
