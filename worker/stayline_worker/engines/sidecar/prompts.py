"""The text and the tools that a sidecar's model is given."""

import re
from collections.abc import Sequence

from stayline.domain.validation import Json
from stayline_worker.engine import Message, Tool

# The special tokens and the markup of MiniCPM-o, Qwen, PersonaPlex and Nemotron.
_MARKUP = re.compile(
    r"<(?=\||/?(?:unit|image|slice|system|s|SPECIAL_\d+|tool_?call|tool_response|available_tools)>)", re.IGNORECASE
)


def escaped(text: str) -> str:
    """Break up anything in untrusted text that the model would take for its own markup."""
    return _MARKUP.sub("< ", text)


def as_function(tool: Tool) -> Json:
    described = {"description": tool.description and escaped(tool.description), "parameters": tool.parameters}
    return {"type": "function", "name": tool.name} | {key: value for key, value in described.items() if value}


def with_recap(instructions: str, history: Sequence[Message], max_chars: int) -> str:
    """Instructions from which a model that has lost its memory can carry on."""
    if not (lines := [line for message in history for line in _lines_of(message)]):
        return instructions
    recap = "\n".join(lines)[-max_chars:]
    return f"{instructions}\n\nThe conversation so far, which you now continue:\n{recap}".lstrip()


def _lines_of(message: Message) -> list[str]:
    said = [f"{message.role.capitalize()}: {message.text.strip()}"] if message.text.strip() else []
    return said + [f"Assistant called the tool {call.name} with {call.arguments}" for call in message.calls]
