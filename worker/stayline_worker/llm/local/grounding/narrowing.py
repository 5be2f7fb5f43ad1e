"""Narrows the tools' schemas to what the caller has said, before a small model writes a call. Blocks.

Such a model fills in every parameter that it is offered. So an optional one is offered only if the caller's words have
something for it, and a value that can be told from those words is the only one that the model can write.
"""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from stayline.domain.validation import Json
from stayline.values.answers import begins_with_no
from stayline.values.labels import words_for
from stayline.values.parameters import (
    BIRTH,
    MAY_INFER,
    Kind,
    Value,
    arguments_of,
    in_english,
    kind_of,
    label_of,
    options_in,
    properties_of,
    required_in,
    resolved,
)
from stayline.values.words import words_of
from stayline_worker.confirmation import checks
from stayline_worker.engine import Tool
from stayline_worker.llm.local.grounding import options
from stayline_worker.llm.local.grounding.said import MAX_OPTIONS, STEM, CallerTurn, Said

_MAX_DEPTH, _MAX_PHRASES = 3, 500


class Narrowing:
    def __init__(self, said: Said) -> None:
        self._said = said

    def narrowed(self, tool: Json) -> Json:
        schema = tool.get("parameters") or {}
        if not (self._said.pending and self._said.pending.name == tool["name"]):
            recent = self._said.turns[max(len(self._said.turns) - self._said.recent[tool["name"]], 0) :]
            return self._with_typed_answers(tool, self._narrowed(schema, schema, recent, None, 0))
        old = arguments_of(self._said.pending.arguments)
        if any(turn.is_like(self._said.turns[-1]) for turn in self._said.turns[:-1]):
            # The caller has said it all again, so an option that is not there now was misheard.
            optional = {name for name, own in properties_of(schema).items() if options_in(resolved(own, schema))}
            old = {name: value for name, value in old.items() if name in required_in(schema) or name not in optional}
        return self._with_typed_answers(tool, self._narrowed(schema, schema, self._said.turns[-1:], old, 0))

    def due_tools(self) -> list[str]:
        """The tools for which the caller's last words are plainly meant. Left alone, the model may just chat."""
        if not (self._said.turns and self._said.follows_turn) or self._said.turns[-1].is_inquiry:
            return []
        if self._said.pending and (tool := self._said.tools.get(self._said.pending.name)):
            return [tool.name] if self._is_corrected(tool, arguments_of(self._said.pending.arguments)) else []
        return [name for name, tool in self._said.tools.items() if self.is_given_a_value(tool)]

    def _with_typed_answers(self, tool: Json, schema: Json) -> Json:
        """A text that must be as typed, and will not be asked for again, can only be a part of the last answer."""
        root, said = tool.get("parameters") or {}, self._said

        def held(label: str, given: Json, depth: int) -> Json:
            own = resolved(given, root)
            if own.get(MAY_INFER) or depth > _MAX_DEPTH:
                return given
            if properties := properties_of(own):
                return own | {"properties": {k: held(label_of(k), each, depth + 1) for k, each in properties.items()}}
            if isinstance(own.get("items"), dict):
                return own | {"items": held(label, own["items"], depth + 1)}
            is_text = kind_of(label, own) is Kind.TEXT and own.get("type") in ("string", ["string", "null"])
            is_own = is_text and said.needs_own_words(said.tools[tool["name"]], label)
            answer = said.last_answer_for(label, own) if is_own else None
            return {"enum": found} if answer and (found := _phrases_in(answer.text, own)) else given

        return tool | {"parameters": held("", schema, 0)}

    def _is_corrected(self, tool: Tool, old: Json) -> bool:
        new = properties_of(self.narrowed({"name": tool.name, "parameters": tool.parameters})["parameters"])
        is_unchanged = new.keys() == old.keys() and all(new[name].get("enum") == [old[name]] for name in old)
        turn = self._said.turns[-1]
        return not is_unchanged or begins_with_no(turn.text, turn.language) or self.is_given_a_value(tool)

    def is_given_a_value(self, tool: Tool) -> bool:
        """Whether the caller has answered a question for one of its values, or has named its options aloud."""
        turn, schema = self._said.turns[-1], tool.parameters or {}
        properties = {name: resolved(each, schema) for name, each in properties_of(schema).items()}
        required = {name: properties.get(name, {}) for name in required_in(schema)}
        asked = (name for name, own in required.items() if turn.is_asked_for(name, own))
        if any(self._candidates(label_of(name), required[name], turn) for name in asked):
            return True
        named = {each.parameter for each in turn.options_named(properties) if each.is_clear and not each.is_refused}
        # What is spoken is read back, so a caller who has only mentioned them loses nothing.
        return self._said.is_spoken and tool.confirm != "never" and (len(named) > 1 or bool(named & required.keys()))

    def _narrowed(self, schema: Json, root: Json, recent: list[CallerTurn], old: Json | None, depth: int) -> Json:
        """`old` are the arguments that are being corrected. Within a list there is no telling which item is meant."""
        properties = {name: resolved(each, root) for name, each in properties_of(schema).items()}
        if not properties or depth > _MAX_DEPTH or schema.keys() & {"anyOf", "oneOf", "allOf"}:
            return schema
        named = {turn: turn.options_named(properties) for turn in self._said.turns}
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
                turns = recent if old is not None else self._said.turns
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

    def _dictated(self, name: str, schema: Json, turns: list[CallerTurn], *, has_sibling: bool) -> list[Any]:
        """The last that the caller gave. If another parameter has its kind, that must be an answer about this one."""
        label, earlier = label_of(name), []
        for turn in reversed(turns):
            if (found := self._candidates(label, schema, turn)) is None:
                return []
            is_part = kind_of(label, schema) is Kind.NAME and any(" " in each for each in turn.names)
            if found and (not has_sibling or is_part or turn.is_about(label, schema)):
                return found
            earlier += found
        return list(dict.fromkeys(earlier)) if len(earlier) > 1 else []

    def _candidates(self, label: str, schema: Json, turn: CallerTurn) -> list[str] | None:
        """None if the turn has a value that only the model can read."""
        described = f"{schema.get('format', '')} {schema.get('description', '')} {schema.get('pattern', '')}"
        if schema.get("type", "string") not in ("string", ["string", "null"]):
            return None
        match kind_of(label, schema):
            case Kind.NAME:
                return [part for name in turn.names for part in _parts(name, in_english(label))]
            case Kind.PHONE:
                return [_as_phone_number(digits, schema) for digits in turn.phone_numbers]
            case Kind.EMAIL:
                return turn.addresses
            case Kind.DATE if (
                schema.get("format") == "date" or "YYYY-MM-DD" in described or not re.search("YY|time|\\\\d", described)
            ):
                if BIRTH.search(in_english(label)):
                    return [str(day.resolved(self._said.today)) for day in turn.birthdays(self._said.today)]
                return turn.dates(self._said.today)
            case Kind.TIME if "HH:MM" in described.upper() or not described.strip():
                return turn.times
        return None

    def _may_change(self, name: str, schema: Json, turns: list[CallerTurn]) -> bool:
        """Whether a correction has something for a parameter that the model writes freely."""
        if (kind := kind_of(label_of(name), schema)) is Kind.TEXT:
            return not any(turn.mentions.dated or turn.mentions.numbers or turn.text.endswith("?") for turn in turns)
        if kind is Kind.CHOICE:
            return self._said.needs_translation
        return self._is_earned(name, schema, turns, is_correction=True)

    def _is_earned(self, name: str, schema: Json, turns: list[CallerTurn], *, is_correction: bool = False) -> bool:
        label, text = label_of(name), " ".join(turn.text for turn in turns)
        stems = {word[:STEM] for word in words_of(text)}
        nouns = [word for each in self._said.languages for word in words_for(label, schema, each)]
        is_named = any(word[:STEM] in stems for word in nouns if len(word) > 2)
        match kind_of(label, schema):
            case Kind.CHOICE:
                return len(options_in(schema)) > MAX_OPTIONS or "const" in schema or self._said.needs_translation
            case Kind.NUMBER:
                return any(turn.mentions.numbers for turn in turns)
            case Kind.DATE:
                return any(turn.mentions.days for turn in turns)
            case Kind.TIME:
                return any(turn.times for turn in turns)
            case Kind.BOOLEAN:
                return is_named or self._said.needs_translation or any(turn.is_about(label, schema) for turn in turns)
            case Kind.NAME | Kind.PHONE | Kind.EMAIL | Kind.CODE if is_correction:
                return is_named
        return True


def _chosen(
    name: str, turns: Sequence[list[options.Named]], *, takes_all: bool = False
) -> tuple[list[Any], bool, bool]:
    """The options of the last turn that names any; whether they were clearly named; and whether all were refused."""
    for named in [[each for turn in turns for each in turn]] if takes_all else reversed(turns):
        if own := [each for each in named if each.parameter == name]:
            wanted = [each for each in own if not each.is_refused]
            distinct = list(dict.fromkeys(each.option for each in wanted))
            return distinct, any(each.is_clear for each in wanted), not wanted
    return [], False, False


def _parts(name: str, label: str) -> list[str]:
    """The parts of a whole name that a parameter may be for."""
    first, *rest = name.split()
    if re.search(r"\b(?:first|given|fore) ?name", label):
        return [first]
    if re.search(r"\b(?:last|family|sur) ?name", label):
        return list(dict.fromkeys([" ".join(rest), rest[-1]])) if rest else [first]
    return [name]


def _phrases_in(answer: str, schema: Json) -> list[str]:
    """The runs of an answer's words that fit the schema, without the punctuation around them. The shortest go first."""
    words = answer.split()
    runs = ((start, start + size) for size in range(1, len(words) + 1) for start in range(len(words) - size + 1))
    ends = islice(runs, _MAX_PHRASES)
    phrases = dict.fromkeys(" ".join(words[start:end]).strip(".,;:!?¡¿ ") for start, end in ends)
    return [each for each in phrases if each and not checks.breaking_schema([Value((), each, schema)])]


def _as_phone_number(digits: str, schema: Json) -> str:
    """In the usual form, unless the schema wants another."""
    forms = [re.sub(r"^(\d{3})?(\d{3})(\d{4})$", lambda parts: "-".join(filter(None, parts.groups())), digits), digits]
    forms += [f"+1{digits}"] if len(digits) == 10 else []
    return next((form for form in forms if not checks.breaking_schema([Value((), form, schema)])), digits)
