"""Keeps a small model's tool calls to what the caller has said, in English. Everything here blocks.

Such a model fills in every parameter that it is offered, and makes up what it lacks. So its grammar is narrowed before
it writes: an optional parameter is offered only if the caller's words have something for it, and a value that can be
told from those words is the only one that it can write. What it was still free to write is checked afterwards.
"""

import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec

from stayline.domain.validation import Json
from stayline.values import dictation
from stayline.values.answers import Answer, answer_in, begins_with_no
from stayline.values.mentions import Day, mentions_in
from stayline.values.parameters import (
    MAY_INFER,
    PERHAPS_ID,
    Kind,
    Value,
    arguments_of,
    kind_of,
    label_of,
    properties_of,
    required_in,
    resolved,
    values_in,
)
from stayline.values.words import Words, words_of
from stayline_worker.confirmation import checks
from stayline_worker.confirmation.effects import changes_something
from stayline_worker.engine import Message, Request, Tool, ToolCall
from stayline_worker.models.chat.local import options
from stayline_worker.models.chat.local.said import Turn
from stayline_worker.models.chat.review import IncompleteCall

_MAX_TURNS, _MAX_TURN_CHARS, _MAX_CHARS = 12, 1000, 64 * 1024
_MAX_OPTIONS, _MAX_DEPTH = 500, 3
# Once the caller has been asked for a value so often, the model's own reading of the answers is let through.
_MAX_ASKINGS = 2
_STEM = 4
_PLACEHOLDERS = frozenset(
    "a an the my your s of is no not n none null unknown tbd provided given here "  # noqa: SIM905
    "caller customer user guest patient client first last full name number".split()
)
# Parameters that a model fills in its own words, as a note-taker would.
_FREE_TEXT = re.compile(
    r"\b(?:query|search|question|summary|reason|note|message|text|comment|descri|subject|title|content|body)"
)
_BIRTH = re.compile(r"birth|\bdob\b")
_ASKED_BY = {Kind.NUMBER: "how many|how much", Kind.DATE: "when|day", Kind.TIME: "when|time"}


class Grounding:
    def __init__(self, call: Request, today: date) -> None:
        self._today, self._tools = today, {tool.name: tool for tool in call.config.tools}
        self._pending, self._instructions = call.pending_call, call.config.instructions
        self._turns = _turns_in(call.messages)[-_MAX_TURNS:]
        self._follows_turn = any(each.role == "user" for each in call.messages[-1:])
        self._is_spoken = any(each.role == "user" and each.text != each.typed for each in call.messages)
        self._made = [made for each in call.messages for made in each.calls]
        # How many of the turns have come since each tool was last called.
        self._recent = {name: len(_turns_in(_since_call_of(name, call.messages))) for name in self._tools}
        results = [
            text
            for each in call.messages
            if each.role == "tool" or each.calls
            for text in (each.text, *(made.arguments for made in each.calls))
        ]
        self._results = "\n".join((*results, self._pending.arguments if self._pending else ""))[-_MAX_CHARS:]
        spoken = "\n".join(each.text for each in call.messages if each.role == "user")[-_MAX_CHARS:]
        offers = "\n".join(turn.question for turn in self._turns if answer_in(turn.text) is Answer.YES)
        self._callers_text = (
            f"{spoken}\n{dictation.in_digits(spoken)}\n{dictation.with_letters(spoken)}\n{offers}\n{self._results}"
        )
        self._notes = "\n".join(
            each.text for each in call.messages if each.role == "system" and not each.text.startswith("Today is")
        )

    # Before the model writes

    def narrowed(self, tool: Json) -> Json:
        schema = tool.get("parameters") or {}
        if not (self._pending and self._pending.name == tool["name"]):
            recent = self._turns[max(len(self._turns) - self._recent[tool["name"]], 0) :]
            return tool | {"parameters": self._narrowed(schema, schema, recent, None, 0)}
        old = arguments_of(self._pending.arguments)
        if any(turn.is_like(self._turns[-1]) for turn in self._turns[:-1]):
            # The caller has said it all again, so an option that is not there now was misheard.
            optional = {name for name, own in properties_of(schema).items() if _options_of(resolved(own, schema))}
            old = {name: value for name, value in old.items() if name in required_in(schema) or name not in optional}
        return tool | {"parameters": self._narrowed(schema, schema, self._turns[-1:], old, 0)}

    def due_tools(self) -> list[str]:
        """The tools for which the caller's last words are plainly meant. Left alone, the model may just chat."""
        if not (self._turns and self._follows_turn) or self._turns[-1].is_inquiry:
            return []
        if self._pending and (tool := self._tools.get(self._pending.name)):
            return [tool.name] if self._is_corrected(tool, arguments_of(self._pending.arguments)) else []
        return [name for name, tool in self._tools.items() if self._is_given_a_value(tool)]

    def _is_corrected(self, tool: Tool, old: Json) -> bool:
        new = properties_of(self.narrowed({"name": tool.name, "parameters": tool.parameters})["parameters"])
        is_unchanged = new.keys() == old.keys() and all(new[name].get("enum") == [old[name]] for name in old)
        return not is_unchanged or begins_with_no(self._turns[-1].text) or self._is_given_a_value(tool)

    def _is_given_a_value(self, tool: Tool) -> bool:
        """Whether the caller has answered a question for one of its values, or has named its options aloud."""
        turn, schema = self._turns[-1], tool.parameters or {}
        properties = {name: resolved(each, schema) for name, each in properties_of(schema).items()}
        required = {name: properties.get(name, {}) for name in required_in(schema)}
        if any(
            _asks_for(turn.question, name, own) and self._candidates(label_of(name), own, turn)
            for name, own in required.items()
        ):
            return True
        named = {each.parameter for each in self._named(properties, turn) if each.is_clear and not each.is_refused}
        # What is spoken is read back, so a caller who has only mentioned them loses nothing.
        return self._is_spoken and tool.confirm != "never" and (len(named) > 1 or bool(named & required.keys()))

    def _narrowed(self, schema: Json, root: Json, recent: list[Turn], old: Json | None, depth: int) -> Json:
        """`old` are the arguments that are being corrected. Within a list there is no telling which item is meant."""
        properties = {name: resolved(each, root) for name, each in properties_of(schema).items()}
        if not properties or depth > _MAX_DEPTH or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            return schema
        named = {turn: self._named(properties, turn) for turn in self._turns}
        kinds = {name: kind_of(label_of(name), own) for name, own in properties.items()}
        offered, required = {}, required_in(schema)
        for name, own in properties.items():
            is_required, has_sibling = name in required, depth > 0 or list(kinds.values()).count(kinds[name]) > 1
            if own.get(MAY_INFER) is True:
                offered[name] = own
                continue
            if kinds[name] is Kind.CHOICE:
                found, is_clear, is_refused = _chosen(name, [named[turn] for turn in recent], takes_all=depth > 0)
                found = found or (_chosen(name, list(named.values()))[0] if is_required and old is None else [])
            else:
                turns = recent if old is not None else self._turns
                found, is_clear, is_refused = self._dictated(name, own, turns, has_sibling=has_sibling), False, False
            if old is not None and name in old and not (found or is_refused or self._may_change(name, own, recent)):
                found, is_clear = [old[name]], True
            if found:
                offered[name] = {"enum": found}
                required += [name] if is_clear and not is_required and not depth else []
            elif is_required or self._is_earned(name, own, recent):
                items = resolved(own.get("items"), root)
                inner = {"items": self._narrowed(items, root, recent, None, depth + 1)} if items else {}
                offered[name] = self._narrowed(own, root, recent, None, depth + 1) | inner
        return schema | {"properties": offered, "required": required, "additionalProperties": False}

    def _named(self, properties: dict[str, Json], turn: Turn) -> list[options.Named]:
        listed = {name: _options_of(own) for name, own in properties.items()}
        return options.named_in(turn.text, listed) if 0 < sum(map(len, listed.values())) <= _MAX_OPTIONS else []

    def _dictated(self, name: str, schema: Json, turns: list[Turn], *, has_sibling: bool) -> list[Any]:
        """The last that the caller gave. If another parameter has its kind, that must be an answer about this one."""
        label, earlier = label_of(name), []
        for turn in reversed(turns):
            if (found := self._candidates(label, schema, turn)) is None:
                return []
            is_part = kind_of(label, schema) is Kind.NAME and any(" " in each for each in turn.names)
            if found and (not has_sibling or is_part or Words(turn.question).has(label)):
                return found
            earlier += found
        return list(dict.fromkeys(earlier)) if len(earlier) > 1 else []

    def _candidates(self, label: str, schema: Json, turn: Turn) -> list[str] | None:
        """None if the turn has a value that only the model can read."""
        described = f"{schema.get('format', '')} {schema.get('description', '')} {schema.get('pattern', '')}"
        if schema.get("type", "string") not in ("string", ["string", "null"]):
            return None
        match kind_of(label, schema):
            case Kind.NAME:
                return [part for name in turn.names for part in _parts(name, label)]
            case Kind.PHONE:
                return [_as_phone_number(digits, schema) for digits in turn.phone_numbers]
            case Kind.EMAIL:
                return turn.addresses
            case Kind.DATE if (
                schema.get("format") == "date" or "YYYY-MM-DD" in described or not re.search("YY|time|\\\\d", described)
            ):
                if _BIRTH.search(label):
                    return [str(day.resolved(self._today)) for day in turn.birthdays(self._today)]
                return turn.dates(self._today)
            case Kind.TIME if "HH:MM" in described.upper() or not described.strip():
                return turn.times
        return None

    def _may_change(self, name: str, schema: Json, turns: list[Turn]) -> bool:
        """Whether a correction has something for a parameter that the model writes freely."""
        if (kind := kind_of(label_of(name), schema)) is Kind.TEXT:
            return not any(turn.mentions.dated or turn.mentions.numbers or turn.text.endswith("?") for turn in turns)
        return kind is not Kind.CHOICE and self._is_earned(name, schema, turns, is_correction=True)

    def _is_earned(self, name: str, schema: Json, turns: list[Turn], *, is_correction: bool = False) -> bool:
        label, text = label_of(name), " ".join(turn.text for turn in turns)
        is_named = bool(
            {word[:_STEM] for word in label.split() if len(word) > 2} & {word[:_STEM] for word in words_of(text)}
        )
        match kind_of(label, schema):
            case Kind.CHOICE:
                return len(_options_of(schema)) > _MAX_OPTIONS or "const" in schema
            case Kind.NUMBER:
                return any(turn.mentions.numbers for turn in turns)
            case Kind.DATE:
                return any(turn.mentions.days for turn in turns)
            case Kind.TIME:
                return any(turn.times for turn in turns)
            case Kind.BOOLEAN:
                return is_named or any(Words(turn.question).has(label) for turn in turns)
            case Kind.NAME | Kind.PHONE | Kind.EMAIL | Kind.CODE if is_correction:
                return is_named
        return True

    # After it has written

    def checked(self, call: ToolCall) -> ToolCall:
        """Without the optional text that it has made up. If it has made up anything else, the caller must be asked."""
        if (tool := self._tools.get(call.name)) is None:
            return call
        schema, arguments = tool.parameters or {}, arguments_of(call.arguments)
        unsaid = [each for each in values_in(arguments, schema) if not self._has(each, tool)]
        required, names = required_in(schema), list(dict.fromkeys(str(each.path[0]) for each in unsaid))
        names += [name for name in required if arguments.get(name) == ""]
        # An amount, or a date, that is not in the caller's words may have been worked out from them.
        may_be_meant = {
            each.path[0] for each in unsaid if each.kind in (Kind.NUMBER, Kind.DATE, Kind.TIME) or len(each.path) > 1
        }
        kept = {name: value for name, value in arguments.items() if name not in names and value != ""}
        missing = tuple(
            name for name in names if name in required or name in may_be_meant or not (kept or "required" in schema)
        )
        written = msgspec.json.encode(kept).decode()
        return IncompleteCall(call.name, written, missing=missing) if missing else ToolCall(call.name, written)

    def is_unasked(self, call: ToolCall) -> bool:
        """Whether a checked call is for a deed that the caller has only asked about, or that has been done already."""
        if not (
            self._turns
            and self._follows_turn
            and call.name in self._tools
            and changes_something(self._tools[call.name])
        ):
            return False
        turn = self._turns[-1]
        if isinstance(call, IncompleteCall):
            return turn.is_inquiry
        is_done = any(
            (each.name, arguments_of(each.arguments)) == (call.name, arguments_of(call.arguments))
            for each in self._made
        )
        return is_done and not (
            turn.is_request or answer_in(turn.text) is Answer.YES or self._is_given_a_value(self._tools[call.name])
        )

    def _has(self, value: Value, tool: Tool) -> bool:
        kind, callers = value.kind, Words(self._callers_text)
        declared = kind_of(value.label, value.schema)
        if kind is Kind.BOOLEAN or value.value == value.schema.get("default"):
            return True
        if declared in (Kind.NAME, Kind.PHONE, Kind.EMAIL):
            return kind in (declared, Kind.CODE) and self._has_personal(value, callers)
        if kind is Kind.CODE or (kind is Kind.TEXT and PERHAPS_ID.search(value.label)):
            is_given = callers.has(value.value) or Words(f"{self._instructions} {self._notes}").has(value.value)
            is_words = " " in str(value.value).replace("_", " ") and not re.search(r"\d", str(value.value))
            return (
                is_given
                and not is_words
                and not set(words_of(str(value.value))) <= _PLACEHOLDERS | set(value.label.split())
            )
        if self._askings(value) >= _MAX_ASKINGS:
            return True
        if kind is Kind.CHOICE:
            is_named = any(self._named({"": value.schema | {"enum": [value.value]}}, turn) for turn in self._turns)
            is_named = is_named or any(self._named({str(value.path[-1]): value.schema}, turn) for turn in self._turns)
            return (
                is_named
                or callers.has(value.value)
                or len(_options_of(value.schema)) < 2
                or not changes_something(tool)
            )
        known = f"{self._callers_text}\n{self._notes}\n{self._instructions.partition('Today is')[0]}"
        if kind is Kind.NUMBER:
            # Not the instructions, which have numbers such as that of "one short sentence".
            return Decimal(str(value.value)) in mentions_in(f"{self._callers_text}\n{self._notes}", loose=True).numbers
        if declared is Kind.DATE or kind is Kind.DATE:
            return self._has_date(value, mentions_in(known).days)
        if declared is Kind.TIME or kind is Kind.TIME:
            return any(turn.times for turn in self._turns) or callers.has(value.value)
        words = [
            word for word in words_of(value.value) if word not in _PLACEHOLDERS and word not in value.label.split()
        ]
        stems = {word[:_STEM] for word in words_of(known)}
        # Of a place or a thing, the model may add what goes without saying: "Paris, France".
        found = sum(word[:_STEM] in stems for word in words)
        return bool(words) and (2 * found >= len(words) or bool(_FREE_TEXT.search(value.label) and found))

    def _has_date(self, value: Value, said: list[Day]) -> bool:
        """A date of birth must have been given with its year."""
        if _BIRTH.search(value.label):
            said = [day for turn in self._turns for day in turn.birthdays(self._today)]
        whole = [
            date(day.year, day.month, day.day)
            for day in mentions_in(str(value.value)).days
            if day.year and day.month and day.day
        ]
        return any(day.fits(whole[0], self._today) for day in said) if whole else bool(said)

    def _has_personal(self, value: Value, callers: Words) -> bool:
        text = str(value.value)
        if value.kind is Kind.NAME:
            if any(
                word in turn_name.split() for turn in self._turns for turn_name in turn.names for word in text.split()
            ):
                return all(
                    callers.has(word) or any(word in name for turn in self._turns for name in turn.names)
                    for word in text.split()
                )
            # The instructions and the greeting have the name of the business, which the caller may well have said too.
            ours = Words(f"{self._instructions} {self._turns[0].question if self._turns else ''}")
            is_own = not (ours.has(text) or set(words_of(text)) <= _PLACEHOLDERS or mentions_in(text).dated)
            return is_own and all(map(callers.has, text.split()))
        given = Words(" / ".join(each for turn in self._turns for each in (*turn.phone_numbers, *turn.addresses)))
        notes = Words(f"{self._results} {self._notes}")
        return any(words.has_phone_number(text) for words in (given, notes))

    def _askings(self, value: Value) -> int:
        return sum(_asks_for(turn.question, value.label, value.schema) for turn in self._turns)


def _asks_for(question: str, name: str, schema: Json) -> bool:
    label = label_of(name)
    words = [re.escape(word[:_STEM]) for word in label.split() if len(word) > 2]
    asks = re.compile(rf"(?i)\b(?:{'|'.join([*words, _ASKED_BY.get(kind_of(label, schema), '(?!)')])})")
    return any(asks.search(each) for each in re.findall(r"(?i)[^.?!]*\?|\bplease\b[^.?!]*", question))


def _turns_in(messages: Sequence[Message]) -> list[Turn]:
    """A caller who paused for so long that a turn ended has still given one answer."""
    turns: list[tuple[str, str]] = []
    question = None
    for message in messages:
        if message.role == "assistant" and message.text.strip():
            question = message.text
        elif message.role == "user" and turns and question is None:
            turns[-1] = (turns[-1][0], f"{turns[-1][1]} {message.text}")
        elif message.role == "user":
            turns, question = [*turns, (question or "", message.text)], None
    return [Turn(asked[-_MAX_TURN_CHARS:], text[-_MAX_TURN_CHARS:]) for asked, text in turns]


def _since_call_of(name: str, messages: Sequence[Message]) -> Sequence[Message]:
    calls = (index for index, message in enumerate(messages, 1) if any(each.name == name for each in message.calls))
    return messages[max(calls, default=0) :]


def _options_of(schema: Json) -> list[Any]:
    listed = schema.get("enum")
    return [each for each in listed if each is not None] if isinstance(listed, list) else []


def _chosen(
    name: str, turns: Sequence[list[options.Named]], *, takes_all: bool = False
) -> tuple[list[Any], bool, bool]:
    """The options of the last turn that names any; whether they were clearly named; and whether all were refused."""
    for named in [[each for turn in turns for each in turn]] if takes_all else reversed(turns):
        if own := [each for each in named if each.parameter == name]:
            wanted = [each for each in own if not each.is_refused]
            return (
                list(dict.fromkeys(each.option for each in wanted)),
                any(each.is_clear for each in wanted),
                not wanted,
            )
    return [], False, False


def _parts(name: str, label: str) -> list[str]:
    """The parts of a whole name that a parameter may be for."""
    first, *rest = name.split()
    if re.search(r"\b(?:first|given|fore) ?name", label):
        return [first]
    if re.search(r"\b(?:last|family|sur) ?name", label):
        return list(dict.fromkeys([" ".join(rest), rest[-1]])) if rest else [first]
    return [name]


def _as_phone_number(digits: str, schema: Json) -> str:
    """In the usual form, unless the schema wants another."""
    forms = [re.sub(r"^(\d{3})?(\d{3})(\d{4})$", lambda parts: "-".join(filter(None, parts.groups())), digits), digits]
    forms += [f"+1{digits}"] if len(digits) == 10 else []
    return next((form for form in forms if not checks.breaking_schema([Value((), form, schema)])), digits)
