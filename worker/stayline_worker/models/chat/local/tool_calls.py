"""Takes a reply apart into its words and its calls, which Granite, Qwen and Hermes models write as tagged JSON."""

from typing import Any

import msgspec

from stayline.domain.config import Config, NamedTool
from stayline.domain.errors import Refusal
from stayline_worker.engine import ToolCall

OPEN, CLOSE = "<tool_call>", "</tool_call>"


class _Written(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | str = "{}"


def offered(config: Config) -> bool:
    return bool(config.tools) and config.tool_choice != "none"


def forced_opening(config: Config) -> str:
    """What the reply must begin with, if it has to be a call."""
    choice = config.tool_choice
    if not offered(config) or choice == "auto":
        return ""
    if not isinstance(choice, NamedTool) and len(config.tools) > 1:
        return f'{OPEN}\n{{"name": "'
    name = choice.name if isinstance(choice, NamedTool) else config.tools[0].name
    return f'{OPEN}\n{{"name": {msgspec.json.encode(name).decode()}, "arguments":'


class CallReader:
    """The words of a reply are what comes before its first call."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._text = ""
        self._told = 0

    def feed(self, text: str) -> str:
        """Return the words that `text` adds, less any that may turn out to be the start of a tag."""
        if not offered(self._config):
            return text
        self._text += text
        end = self._text.find(OPEN)
        if end < 0:
            held = next((size for size in range(len(OPEN) - 1, 0, -1) if self._text.endswith(OPEN[:size])), 0)
            end = len(self._text) - held
        end = max(len(self._text[:end].rstrip()), self._told)
        words, self._told = self._text[self._told : end], end
        return words

    def flush(self) -> str:
        return "" if OPEN in self._text else self._text[self._told :]

    @property
    def has_enough(self) -> bool:
        return not self._config.parallel_tool_calls and CLOSE in self._text

    def calls(self, *, complete: bool) -> list[ToolCall]:
        """A reply that was cut short loses the call that it was in the middle of."""
        bodies = [body.partition(CLOSE) for body in self._text.split(OPEN)[1:]]
        return [self._call(body) for body, closed, _ in bodies if closed or complete]

    def _call(self, body: str) -> ToolCall:
        try:
            written = msgspec.json.decode(body, type=_Written)
            arguments = written.arguments
            arguments = msgspec.json.decode(arguments, type=dict) if isinstance(arguments, str) else arguments
        except msgspec.DecodeError:
            raise Refusal("invalid_tool_call", "The model wrote a call that is not a name and a JSON object.") from None
        if all(tool.name != written.name for tool in self._config.tools):
            raise Refusal("invalid_tool_call", f"The model called '{written.name[:80]}', which is not a tool.")
        return ToolCall(written.name, msgspec.json.encode(arguments).decode())
