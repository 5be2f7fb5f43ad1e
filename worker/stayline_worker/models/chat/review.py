"""Decides whether a tool call that a model has written may be made, and if not, what the model is told. Blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from stayline.domain.validation import Json, shorten
from stayline_worker.engine import Tool, ToolCall
from stayline_worker.models.chat import schemas
from stayline_worker.models.chat.grounding import Said
from stayline_worker.models.chat.history import arguments_of


@dataclass(frozen=True)
class Objection:
    call: ToolCall
    # For the model, in place of the tool's output.
    reason: str
    # The parameters that only the caller can supply. Without any, the model can mend the call itself.
    missing: tuple[str, ...] = ()
    may_be_mended: bool = True
    is_repeat: bool = False


def review(
    call: ToolCall, tools: tuple[Tool, ...], said: Said | None, earlier: Sequence[ToolCall] = ()
) -> ToolCall | Objection:
    """Return the call without any optional argument that was made up. Without `said`, only the schema is checked.

    `earlier` are the calls that have been made since the caller last spoke.
    """
    if (tool := next((tool for tool in tools if tool.name == call.name), None)) is None:
        return Objection(call, f"There is no tool '{shorten(call.name)}'.")
    try:
        written = msgspec.json.decode(call.arguments, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return Objection(call, "The arguments are not a JSON object.")
    schema = tool.parameters or {}
    arguments, required = schemas.coerced(written, schema), schemas.required_in(schema)
    if said:
        unsaid = said.unsaid(arguments, schema)
        miscounted = [name for name in unsaid if said.has_any_like(arguments[name])]
        # A schema that requires nothing says nothing of what can be left out.
        needed = required if "required" in schema else unsaid
        if missing := tuple(name for name in needed if name in unsaid or name not in arguments) or tuple(miscounted):
            reason = f"Not done: the caller has not given {_listed(missing)}. Ask for it in one short question."
            if may_be_mended := set(missing) <= set(miscounted):
                reason = f"Not done: the caller said no such {_listed(missing)}. Use the one that they said, or ask."
            return Objection(call, reason, missing, may_be_mended)
        arguments = {name: value for name, value in arguments.items() if name not in unsaid}
    if faults := schemas.faults(arguments, schema):
        return Objection(call, f"Not done: the arguments do not fit the schema. {' '.join(faults)}")
    if any(each.name == call.name and arguments_of(each.arguments) == arguments for each in earlier):
        return Objection(call, "Not done again: this has just been done. Tell the caller its result.", is_repeat=True)
    return call if arguments == written else replace(call, arguments=msgspec.json.encode(arguments).decode())


def question_for(missing: tuple[str, ...]) -> str:
    """For a model that will not ask."""
    return f"Could you tell me {_listed(missing[:2])}?"


def _listed(names: tuple[str, ...]) -> str:
    *others, last = (f"the {re.sub(r'_|(?<=[a-z])(?=[A-Z])', ' ', name).lower()}" for name in names)
    return f"{', '.join(others)} and {last}" if others else last
