"""What the engine is shown of the conversation for one response."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from stayline.domain import items
from stayline.domain.items import (
    FunctionCall,
    FunctionOutput,
    Image,
    Item,
    McpApproval,
    McpApprovalRequest,
    Reference,
    ServerCall,
)
from stayline.domain.served_tools import qualified
from stayline_worker.engine import Message, ToolCall
from stayline_worker.session.state import shown_images
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.response import Response

_MAX_QUESTION_CHARS = 200
# A system message would join the instructions, and so hold for ever.
_NOTES = {
    "commentary": "(Note to the assistant: {})",
    "thinking": "(For your information, not said by the caller: {})",
}
# A small model that is shown a call without its output writes one itself.
_AT_WORK = "I am looking into that, and will tell you in a moment."
_IMAGE_LEFT_OUT = "(This message had a picture, which you can no longer see.)"
_SENTENCE_GAP = re.compile(r"(?<=[.!?])\s+(?=[A-ZÀ-Þ¿¡])")
_REQUEST = re.compile(
    r"(?i)[?\uff1f\u061f]|\b(?:please|I(?:'ll)? need|(?:tell|give) me|"
    r"por favor|dígame|veuillez|s'il vous plaît|bitte)\b"
)


def messages_for(data: SessionData, response: Response) -> list[Message]:
    own = data.documents.responses[response.id].context
    if own is None:
        context = data.conversation.through(response.after_id)
    else:
        found = (data.conversation.find(item.id) if isinstance(item, Reference) else item for item in own)
        context = [item for item in found if item]
    held = (turn for turn in data.state.turns if turn.awaits_answer and turn.number <= response.last_turn)
    return with_images(data, context, {turn.item_id: data.held_turns.audio_of(turn) for turn in held})


def with_images(data: SessionData, context: Sequence[Item], audio: Mapping[str, bytes] | None = None) -> list[Message]:
    return as_messages(context, audio, shown_images.choose(context, data.images))


def as_messages(
    context: Iterable[Item],
    audio: Mapping[str, bytes] | None = None,
    images: Mapping[int, tuple[Image, ...]] | None = None,
) -> list[Message]:
    """Items as chat messages, in which the tool calls of one reply belong to its assistant message.

    `audio` is by item id, and `images` by the item's place in `context`.
    """
    messages: list[Message] = []

    def add_call(made: ToolCall) -> None:
        if not messages or messages[-1].role != "assistant":
            messages.append(Message("assistant", ""))
        messages[-1] = replace(messages[-1], calls=(*messages[-1].calls, made))

    broken_at = -1
    for place, item in enumerate(context):
        match item:
            case items.MessageItem(role="system", purpose="commentary" | "thinking"):
                messages.append(Message("user", _NOTES[item.purpose].format(item.text)))
            case items.ServerCall(output=None, error=None, kind="delegation" | "http"):
                messages.append(Message("assistant", _AT_WORK))
            case items.MessageItem(is_filler=False):
                if item.role == "user" and broken_at == len(messages):  # The caller has said it again.
                    messages.pop()
                broken_at = len(messages) + 1 if item.is_broken else -1
                messages.append(_message(item, (audio or {}).get(item.id, b""), (images or {}).get(place, ())))
            case FunctionOutput():
                messages.append(Message("tool", item.output, call_id=item.call_id))
            case FunctionCall():
                add_call(ToolCall(item.name, item.arguments, item.call_id, item.signature))
            case ServerCall(is_agents=True):
                add_call(ToolCall(item.name, item.arguments, item.id, item.signature))
            case McpApprovalRequest() | ServerCall(approval_request_id=None):
                add_call(ToolCall(qualified(item.server_label, item.name), item.arguments, item.id, item.signature))
            case McpApproval(approve=False):
                refusal = f"Not done: this call was not approved. {item.reason or ''}".strip()
                messages.append(Message("tool", refusal, call_id=item.approval_request_id))
        if isinstance(item, ServerCall) and item.has_ended:
            messages.append(Message("tool", result_of(item), call_id=item.approval_request_id or item.id))
    return messages


def _message(item: items.MessageItem, audio: bytes, shown: tuple[Image, ...]) -> Message:
    is_left_out = sum(not each.is_frame for each in item.images) > sum(not each.is_frame for each in shown)
    return Message(
        item.role,
        f"{_IMAGE_LEFT_OUT}\n{item.own_text}" if is_left_out else item.own_text,
        audio,
        typed="\n".join(part.text for part in item.content if isinstance(part, items.Text)),
        reply_language=item.reply_language,
        is_interrupted=item.is_interrupted and not item.is_broken,
        images=shown,
    )


def result_of(call: ServerCall) -> str:
    if call.error is None:
        return call.output or "Done."
    return call.error if call.error.startswith("Not done") else f"The tool failed: {call.error}"


def last_question(data: SessionData) -> str:
    """The last sentence of the assistant's last message that asks for something, if there is one."""
    said = (item for item in reversed(data.conversation) if isinstance(item, items.MessageItem))
    last = next((item for item in said if item.role == "assistant" and not item.is_filler), None)
    text = last.own_text[-_MAX_QUESTION_CHARS:].strip() if last else ""
    return next(filter(_REQUEST.search, reversed(_SENTENCE_GAP.split(text))), "")


def awaits_outputs(data: SessionData) -> bool:
    """Whether the conversation ends in outputs for some, but not all, of the tool calls that were made together."""
    answered: set[str] = set()
    calls: list[FunctionCall] = []
    for item in reversed(data.conversation):
        if isinstance(item, items.MessageItem) and not item.is_filler:
            break
        if isinstance(item, FunctionOutput):
            answered.add(item.call_id)
        elif isinstance(item, FunctionCall):
            calls.append(item)
    replies = {made.response_id for made in calls if made.call_id in answered and made.response_id}
    return any(made.response_id in replies and made.call_id not in answered for made in calls)
