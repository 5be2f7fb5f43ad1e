"""What the engine is shown of the conversation for one response."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from stayline.domain import items
from stayline.domain.items import FunctionCall, FunctionOutput, Item, Reference
from stayline_worker.engine import Message, ToolCall
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.response import Response


def messages_for(data: SessionData, response: Response) -> list[Message]:
    own = data.notes.responses[response.id].context
    if own is None:
        context = data.conversation.through(response.after_id)
    else:
        found = (data.conversation.find(item.id) if isinstance(item, Reference) else item for item in own)
        context = [item for item in found if item]
    held = (turn for turn in data.state.turns if turn.awaits_answer and turn.number <= response.last_turn)
    return as_messages(context, {turn.item_id: data.held_turns.audio_of(turn) for turn in held})


def as_messages(context: Iterable[Item], audio: Mapping[str, bytes] | None = None) -> list[Message]:
    """Items as chat messages, in which the tool calls of one reply belong to its assistant message."""
    messages: list[Message] = []
    for item in context:
        match item:
            case items.Message():
                typed = "\n".join(part.text for part in item.content if isinstance(part, items.Text))
                messages.append(Message(item.role, item.text, (audio or {}).get(item.id, b""), typed=typed))
            case FunctionOutput():
                messages.append(Message("tool", item.output, call_id=item.call_id))
            case FunctionCall():
                if not messages or messages[-1].role != "assistant":
                    messages.append(Message("assistant", ""))
                made = ToolCall(item.name, item.arguments, item.call_id)
                messages[-1] = replace(messages[-1], calls=(*messages[-1].calls, made))
    return messages


def awaits_outputs(data: SessionData) -> bool:
    """Whether the conversation ends in outputs for some, but not all, of the tool calls that were made together."""
    answered: set[str] = set()
    calls: list[FunctionCall] = []
    for item in reversed(data.conversation):
        if isinstance(item, items.Message):
            break
        if isinstance(item, FunctionOutput):
            answered.add(item.call_id)
        elif isinstance(item, FunctionCall):
            calls.append(item)
    replies = {made.response_id for made in calls if made.call_id in answered and made.response_id}
    return any(made.response_id in replies and made.call_id not in answered for made in calls)
