"""The parts of a chat server's reply that have to be pieced together from its deltas."""

from typing import Any

from stayline.domain.limits import MAX_ID_CHARS, MAX_TEXT_CHARS, MAX_TOOLS
from stayline_worker.engine import CutShort, EngineError, ToolCall

_CUT_SHORT = {
    "length": CutShort("max_output_tokens"),
    "content_filter": CutShort("content_filter"),
    "abort": CutShort(),
}
_THINK, _END_THINK = "<think>", "</think>"


def get(holder: object, name: str, kind: type[Any]) -> Any:
    """`holder[name]` if that is of type `kind`, and otherwise the type's empty value."""
    value = holder.get(name) if isinstance(holder, dict) else None
    return value if type(value) is kind else kind()


def token_count(holder: object, name: str) -> int:
    """A number of tokens, or 0 in place of one that cannot be true."""
    return tokens if 0 < (tokens := get(holder, name, int)) < 2**31 else 0


class ThinkTagSplitter:
    """A reasoning model opens with its thoughts in `<think>` tags, unless its server moves them to a field."""

    def __init__(self) -> None:
        # Text that may turn out to be part of a tag. None once the words have begun, after which tags are only text.
        self._held: str | None = ""
        self._thinking = False
        self._has_thought = False

    def feed(self, content: str) -> tuple[str, str]:
        """Return the thoughts and the words that `content` adds."""
        if self._held is None:
            return "", content
        text, thoughts = self._held + content, ""
        if not (self._thinking or self._has_thought) and text.lstrip().startswith(_THINK):
            self._thinking, text = True, text.lstrip().removeprefix(_THINK)
        if self._thinking:
            thoughts, ended, text = text.partition(_END_THINK)
            if not ended:
                cut = thoughts.rfind("<", -len(_END_THINK))
                self._held = thoughts[cut:] if cut >= 0 and _END_THINK.startswith(thoughts[cut:]) else ""
                return thoughts.removesuffix(self._held), ""
            self._thinking, self._has_thought = False, True
        if self._has_thought:
            self._held = None if text.strip() else ""
            return thoughts, text.lstrip()
        self._held = text if _THINK.startswith(text.lstrip()) and len(text) < MAX_TEXT_CHARS else None
        return "", text if self._held is None else ""

    def flush(self) -> tuple[str, str]:
        return (self._held or "", "") if self._thinking else ("", self._held or "")


class ToolCallBuilder:
    def __init__(self) -> None:
        self._calls: dict[int, ToolCall] = {}

    def feed(self, delta: dict[str, Any]) -> None:
        for position, fragment in enumerate(get(delta, "tool_calls", list)):
            key = fragment["index"] if isinstance(fragment, dict) and type(fragment.get("index")) is int else position
            so_far, function = self._calls.get(key, ToolCall("", "")), get(fragment, "function", dict)
            name, arguments = so_far.name or get(function, "name", str), get(function, "arguments", str)
            call = self._calls[key] = ToolCall(name, so_far.arguments + arguments)
            if len(self._calls) > MAX_TOOLS or len(call.name) > MAX_ID_CHARS or len(call.arguments) > MAX_TEXT_CHARS:
                raise EngineError("invalid_tool_call", "The model's calls are too many or too long.")

    def finish(self, finish_reason: str | None) -> list[ToolCall | CutShort]:
        """A reply that was cut short loses its last tool call, which may be incomplete."""
        calls = [ToolCall(call.name, call.arguments or "{}") for call in self._calls.values() if call.name]
        cut_short = _CUT_SHORT.get(finish_reason or "")
        return [*calls[:-1], cut_short] if cut_short else [*calls]
