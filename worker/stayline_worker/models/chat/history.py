"""A call's history as chat messages that fit the model's context and that its template accepts."""

import base64
from collections.abc import Iterator, Sequence

import msgspec

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.domain.chat import add_message
from stayline.domain.validation import Json
from stayline_worker.engine import Message, Request, ToolCall

# We have no tokenizer for the model. At three characters a token, English leaves a quarter of the context to the reply.
_CHARS_PER_TOKEN = 3
_TEMPLATE_CHARS_PER_MESSAGE = 16
_NO_OUTPUT_YET = "(No result yet.)"
# An omni model's encoder takes no more than 16 kHz, so a higher rate would only make the request larger.
_TURN_AUDIO = AudioFormat("wav", 16_000)


def shrinking(call: Request, context_tokens: int) -> Iterator[list[Json]]:
    """Yield the history that should fit, and then a third less each time, down to the caller's last turn."""
    instructions, tools = call.config.instructions, msgspec.json.encode(call.config.tools)
    system = [{"role": "system", "content": instructions}] if instructions else []
    messages = _newest(call.messages, context_tokens * _CHARS_PER_TOKEN - len(instructions) - len(tools))
    yield system + _as_chat(messages)
    while len(fewer := _newest(messages, _size_chars(messages) * 2 // 3)) < len(messages):
        yield system + _as_chat(messages := fewer)


def _newest(messages: Sequence[Message], max_chars: int) -> list[Message]:
    """Leave out the oldest turns until the rest fit. System messages stay, and so does the caller's last turn."""
    size, start = _size_chars(messages), 0
    for turn_start in (index for index, message in enumerate(messages) if message.role == "user"):
        if size <= max_chars:
            break
        size -= _size_chars([message for message in messages[start:turn_start] if message.role != "system"])
        start = turn_start
    return [message for index, message in enumerate(messages) if index >= start or message.role == "system"]


def _size_chars(messages: Sequence[Message]) -> int:
    arguments = sum(len(call.arguments) for message in messages for call in message.calls)
    return arguments + sum(len(message.text) + _TEMPLATE_CHARS_PER_MESSAGE for message in messages)


def _as_chat(messages: Sequence[Message]) -> list[Json]:
    """Servers insist that each tool call has its output right after it, and many templates that roles alternate."""
    chat: list[Json] = []
    unanswered: list[str] = []

    def fill_in_outputs() -> None:
        chat.extend({"role": "tool", "tool_call_id": call_id, "content": _NO_OUTPUT_YET} for call_id in unanswered)
        unanswered.clear()

    for message in messages:
        if message.role == "tool" and message.call_id in unanswered:
            unanswered.remove(message.call_id)
            chat.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
        elif message.role == "tool":
            fill_in_outputs()
            add_message(chat, "user", f"(The call {message.call_id} has now returned: {message.text})", separator="\n")
        elif message.text.strip() or message.audio or message.calls:
            fill_in_outputs()
            add_message(chat, message.role, _content(message), separator="\n")
            if message.calls:
                chat[-1]["tool_calls"] = [_tool_call(call) for call in message.calls]
                unanswered.extend(call.call_id for call in message.calls)
    fill_in_outputs()
    return chat


def _tool_call(call: ToolCall) -> Json:
    return {"id": call.call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _content(message: Message) -> str | list[Json]:
    if not message.audio:
        return message.text.strip()
    wav = base64.b64encode(convert(message.audio, NATIVE, _TURN_AUDIO)).decode()
    typed = [{"type": "text", "text": message.typed}] if message.typed else []
    return [*typed, {"type": "input_audio", "input_audio": {"data": wav, "format": "wav"}}]
