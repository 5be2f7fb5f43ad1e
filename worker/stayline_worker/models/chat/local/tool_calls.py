"""Splits a reply into its words and its tool calls, which Granite, Qwen and Hermes models write as tagged JSON."""

from collections.abc import Sequence
from typing import Any

import msgspec

from stayline.domain.config import ToolChoice
from stayline_worker.engine import NamedTool, Refusal, Tool, ToolCall
from stayline_worker.models.chat.model import ChatRequest
from stayline_worker.models.runtime.files import TOOL_CALL_TAG

OPEN, CLOSE = TOOL_CALL_TAG, "</tool_call>"


class _TaggedCall(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | str = "{}"


def offered(request: ChatRequest) -> list[Tool]:
    """The tools that the model is shown."""
    tools = () if request.tool_choice == "none" else request.tools
    return [Tool(tool["name"], tool.get("description"), tool.get("parameters")) for tool in tools]


def forced_opening(tools: Sequence[Tool], choice: ToolChoice) -> str:
    """What the reply must begin with, if it has to be a tool call."""
    if not tools or choice == "auto":
        return ""
    if not isinstance(choice, NamedTool) and len(tools) > 1:
        return f'{OPEN}\n{{"name": "'
    name = choice.name if isinstance(choice, NamedTool) else tools[0].name
    return f'{OPEN}\n{{"name": {msgspec.json.encode(name).decode()}, "arguments":'


class ToolCallParser:
    """The words of a reply are what comes before its first tool call."""

    def __init__(self, tools: Sequence[Tool], *, parallel: bool = True) -> None:
        self._tools, self._parallel = tools, parallel
        self._text = ""
        self._returned_chars = 0

    def feed(self, text: str) -> str:
        """Return the words that `text` adds, less any that may turn out to be the start of a tag."""
        if not self._tools:
            return text
        self._text += text
        end = self._text.find(OPEN)
        if end < 0:
            held = next((size for size in range(len(OPEN) - 1, 0, -1) if self._text.endswith(OPEN[:size])), 0)
            end = len(self._text) - held
        words = self._text[:end].rstrip()[self._returned_chars :]
        self._returned_chars += len(words)
        return words

    def flush(self) -> str:
        return "" if OPEN in self._text else self._text[self._returned_chars :]

    @property
    def has_enough(self) -> bool:
        """Whether only one tool call is allowed, and it is complete."""
        return not self._parallel and CLOSE in self._text

    def calls(self, *, complete: bool) -> list[ToolCall]:
        """A reply that was cut short loses the tool call that it was in the middle of."""
        bodies = [body.partition(CLOSE) for body in self._text.split(OPEN)[1:]]
        return [self._parse(body) for body, closed, _ in bodies if closed or complete]

    def _parse(self, body: str) -> ToolCall:
        try:
            call = msgspec.json.decode(body, type=_TaggedCall)
            arguments = call.arguments
            arguments = msgspec.json.decode(arguments, type=dict) if isinstance(arguments, str) else arguments
        except msgspec.DecodeError:
            raise Refusal("invalid_tool_call", "The model wrote a call that is not a name and a JSON object.") from None
        if all(tool.name != call.name for tool in self._tools):
            raise Refusal("invalid_tool_call", f"The model called '{call.name[:80]}', which is not a tool.")
        return ToolCall(call.name, msgspec.json.encode(arguments).decode())
