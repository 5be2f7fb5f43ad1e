"""The tools with which a model ends a phone call, puts it through, or presses keys.

The server runs these itself, so a backend that answers every function call leaves them alone.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from stayline.domain import events
from stayline.domain.config import Config, Phone, Tool
from stayline.domain.end_reasons import EndReason
from stayline.domain.items import Item, MessageItem, ServerCall
from stayline.domain.limits import MAX_KEYS
from stayline.domain.served_tools import qualified
from stayline.values.announcements import asks_for_a_key
from stayline.values.parameters import MAY_INFER, arguments_of
from stayline_worker.engine import ToolCall
from stayline_worker.session.output import goodbye
from stayline_worker.session.output.carrier import actions
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData

LABEL = "phone"
HANG_UP, TRANSFER, PRESS_KEYS = (qualified(LABEL, name) for name in ("hang_up", "transfer", "press_keys"))
_KEYS = f"[0-9*#]{{1,{MAX_KEYS}}}"
_PRESS_KEYS = Tool(
    PRESS_KEYS,
    "Press keys on the phone, to choose an option of an automated menu.",
    {
        "type": "object",
        "properties": {
            # A small model chooses better if it names the option first.
            "option": {"type": "string", "description": "The option that serves your task.", MAY_INFER: True},
            "keys": {"type": "string", "pattern": f"^{_KEYS}$", "description": "Its key.", MAY_INFER: True},
        },
        "required": ["option", "keys"],
    },
    "never",
)
_FOR_BRIEFING = {
    "caller_name": {"type": "string", "description": "The caller's name, if they have given it."},
    "reason": {"type": "string", "description": "What the caller needs, in one short sentence."},
}


def offered(data: SessionData, config: Config) -> list[Tool]:
    """Keys are offered only when the other side asks for one, so that a small model presses none at a person."""
    return [tool for tool in _all(config) if tool is not _PRESS_KEYS or is_asked_for_keys(data)]


def _all(config: Config) -> list[Tool]:
    phone, tools = config.phone or Phone(), []
    if config.tool_choice == "none":
        return []
    if phone.may_hang_up:
        description = "End the phone call, once the caller has said goodbye or needs nothing more."
        tools.append(Tool(HANG_UP, description, {"type": "object", "properties": {}}))
    if targets := phone.transfers:
        described = "".join(f" {each.name}: {each.description}" for each in targets if each.description)
        properties = {"to": {"type": "string", "enum": [each.name for each in targets]}}
        extra = _FOR_BRIEFING if any(each.is_warm for each in targets) else {}
        schema = {"type": "object", "properties": {**properties, **extra}, "required": ["to"]}
        tools.append(Tool(TRANSFER, f"Transfer the caller to somebody else.{described}", schema, "never"))
    if config.is_outbound:
        tools.append(_PRESS_KEYS)
    return [tool for tool in tools if all(tool.name != own.name for own in config.tools)]


def is_asked_for_keys(data: SessionData) -> bool:
    """In what the other side has said since the assistant last did something."""
    said: list[str] = []
    for item in reversed(data.conversation):
        if not isinstance(item, MessageItem) or (item.role == "assistant" and item.own_text and not item.is_filler):
            break
        if item.role == "user":
            said.insert(0, item.text)
    return asks_for_a_key(" ".join(said), call_language.current(data) or "en")


def run(data: SessionData, response_id: str, made: ToolCall, previous_id: str | None, index: int) -> ServerCall | None:
    """Make a model's call at once. None if it is for another tool."""
    config = data.documents.responses[response_id].config
    if config.phone is None or all(tool.name != made.name for tool in _all(config)):
        return None
    name = made.name.removeprefix(qualified(LABEL, ""))
    item = ServerCall(data.new_id("item"), LABEL, name, made.arguments, kind="phone", signature=made.signature)
    data.emit(events.ServerCallChanged(response_id, item, previous_id, index, "issued"))
    if made.name == HANG_UP:
        goodbye.begin(data, EndReason("agent_hung_up"), tool_call_id=item.id)
        item = replace(item, output="The call will end after your next words. Say goodbye.")
    elif made.name == TRANSFER:
        item = _transfer(data, config.phone, item)
    else:
        item = _press_keys(data, item)
    data.conversation.insert(item, previous_id)
    data.emit(events.ServerCallChanged(response_id, item, previous_id, index, "failed" if item.error else "completed"))
    return item


def _transfer(data: SessionData, phone: Phone, item: ServerCall) -> ServerCall:
    wanted = arguments_of(item.arguments).get("to")
    if not (uri := next((each.uri for each in phone.transfers if each.name == wanted), None)):
        return replace(item, error=f"'to' must be one of: {', '.join(each.name for each in phone.transfers)}.")
    goodbye.begin(data, EndReason("agent_transferred", uri), tool_call_id=item.id)
    return replace(item, output="The caller will be transferred after your next words. Tell them so.")


def _press_keys(data: SessionData, item: ServerCall) -> ServerCall:
    keys = str(arguments_of(item.arguments).get("keys", ""))
    if not (keys and re.fullmatch(_KEYS, data.state.line.keys_to_send + keys)):
        return replace(item, error=f"'keys' must have 1 to {MAX_KEYS} of the digits, * and #.")
    actions.queue_keys(data, keys)
    return replace(item, output="Pressed.")


def afterword(config: Config, output: Sequence[Item], *, has_spoken: bool) -> Config | None:
    """The settings for one more response, if the model has used one of these tools and still owes the caller words."""
    made = [item for item in output if isinstance(item, ServerCall) and item.kind == "phone"]
    ends_call = any(qualified(LABEL, item.name) != PRESS_KEYS for item in made)
    if any(item.error for item in made) or (ends_call and not has_spoken):
        return replace(config, tool_choice="none")
    return None
