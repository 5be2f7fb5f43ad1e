"""A conversation as chat messages, in an order that the strictest chat templates accept.

They want at most one system message, then a user's; users and the assistant in turn; each tool call's output right
after it; an assistant's message between an output and a user's; and no assistant's message last.
"""

import base64
from collections.abc import Sequence

import msgspec

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.chat_messages import add_message, image_part, tool_call
from stayline.domain.validation import Json
from stayline.language import with_reply_note
from stayline.values.parameters import arguments_of
from stayline_worker.engine import Message, ToolCall

# What stands in for a message that a template wants and the conversation lacks.
OPENING = "(The conversation has begun. You speak first.)"
_GO_ON = "(Go on.)"
_FOLLOW_NOTE = "(Act on the last of your instructions now.)"
_AFTER_OUTPUT = "Okay."
_NO_OUTPUT_YET = "(No result yet.)"
# An omni model's encoder takes no more than 16 kHz, so a higher rate would only make the request larger.
_TURN_AUDIO = AudioFormat("wav", 16_000)


def in_strict_order(messages: Sequence[Json]) -> list[Json]:
    """Drop nothing: a later system message joins the first, and a missing turn is filled in."""
    system: list[Json] = []
    turns: list[Json] = []
    for message in messages:
        role, last_role = message["role"], turns[-1]["role"] if turns else None
        if role == "system":
            add_message(system, role, message["content"], separator="\n\n")
            continue
        if last_role is None and role != "user":
            turns.append({"role": "user", "content": OPENING})
        elif (last_role, role) == ("tool", "user"):
            turns.append({"role": "assistant", "content": _AFTER_OUTPUT})
        if role == last_role != "tool":
            add_message(turns, role, message["content"], separator="\n")
            turns[-1] = message | turns[-1]
        else:
            turns.append(dict(message))
    if not turns or turns[-1]["role"] == "assistant":
        cue = OPENING if not turns else _FOLLOW_NOTE if messages[-1]["role"] == "system" else _GO_ON
        turns.append({"role": "user", "content": cue})
    return system + turns


def as_chat(messages: Sequence[Message]) -> list[Json]:
    """A call's messages. A tool's output that comes after other turns is told to the model as news."""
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
            chat.append({"role": "user", "content": f"(The call {message.call_id} has now returned: {message.text})"})
        elif message.text.strip() or message.audio or message.images or message.calls:
            # Passages change with each turn, so in the system message they would void the prompt cache.
            role = "user" if message.is_knowledge else message.role
            if role != "system":
                fill_in_outputs()
            chat.append({"role": role, "content": _content(message)})
            if message.calls:
                chat[-1]["tool_calls"] = [_tool_call(call) for call in message.calls]
                unanswered.extend(call.call_id for call in message.calls)
    fill_in_outputs()
    return chat


def _tool_call(call: ToolCall) -> Json:
    parsed = arguments_of(call.arguments)
    arguments = msgspec.json.encode(parsed).decode() if parsed == {"text": call.arguments} else call.arguments
    return tool_call(call.call_id, call.name, arguments, call.signature)


def _content(message: Message) -> str | list[Json]:
    images = [image_part(image) for image in message.images]
    if not message.audio:
        text = with_reply_note(message.text.strip(), message.reply_language)
        return [*images, *([{"type": "text", "text": text}] if text else [])] if images else text
    wav = base64.b64encode(convert(message.audio, NATIVE, _TURN_AUDIO)).decode()
    typed = [{"type": "text", "text": message.typed}] if message.typed else []
    return [*images, *typed, {"type": "input_audio", "input_audio": {"data": wav, "format": "wav"}}]
