"""What an application tells the voice or its delegate, apart from the conversation."""

from stayline.domain import commands, events
from stayline.domain.items import ItemStatus, MessageItem, Purpose, Role, Text
from stayline.domain.response_config import Origin
from stayline_worker.session.output import utterances
from stayline_worker.session.output.tools import delegation
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import PendingUtterance


def append(data: SessionData, note: commands.AppendNote) -> None:
    text = note.text.strip()
    if note.kind != "instructions":
        delegation.receive_news(data, note.delegation_id, text)
    if text:
        add_message(data, "system", text, "dialogue" if note.kind == "instructions" else note.kind)
    if text and note.kind == "commentary":
        can = data.config.capabilities
        is_exact = note.delegation_id is not None and can.has_small_model and can.speaks_verbatim
        utterances.add(data, PendingUtterance(Origin.COMMENTARY, text if is_exact else ""))
    data.emit(events.Acknowledged(note.kind, data.input_ms))


def add_delegate_item(data: SessionData, command: commands.AddDelegateItem) -> None:
    """What the caller types is part of the conversation, from which the delegate will get it."""
    delegation.check_is_job(data)
    item = command.item
    if item.get("role") == "user" and all("text" in part for part in item["content"]):
        add_message(data, "user", "\n".join(part["text"] for part in item["content"]))
    else:
        delegation.queue(data, item)


def run_delegate(data: SessionData) -> None:
    delegation.check_is_job(data)
    utterances.check_room(data)
    delegation.run(data)


def add_message(
    data: SessionData, role: Role, text: str, purpose: Purpose = "dialogue", *, status: ItemStatus = "completed"
) -> None:
    item = MessageItem(data.new_id("item"), role, (Text(text),), status, purpose)
    if role == "user":
        item = call_language.note_turn(data, item)
    data.conversation.insert(item, previous_id := data.conversation.last_id)
    data.emit(events.ItemAdded(item, previous_id))
