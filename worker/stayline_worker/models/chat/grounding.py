"""Finds the values in a tool call that nobody said: not the caller, not the application, and no tool.

A model that lacks a value would rather make one up than ask. What it made up is in no way like anything in the
conversation, so comparing by value finds it. Everything here blocks.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

from stayline.domain.validation import Json
from stayline.values.mentions import Day, in_digits, letters_and_digits, mentions_in
from stayline_worker.engine import Message, Request
from stayline_worker.models.chat.schemas import properties_of

# In a parameter's schema: the model may work this value out, or know it.
MAY_INFER = "x-may-infer"
_MAX_CHARS = 256 * 1024
_ASSENT = re.compile(r"(?i)\W*(?:yes|yeah|yep|sure|ok|okay|correct|right|exactly|perfect|that(?:'s| is) (?!not|wrong))")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_PLACEHOLDERS = frozenset(
    "a an the my your s of is no not n none null unknown tbd provided given here "  # noqa: SIM905
    "caller customer user guest patient client first last full name number".split()
)
# Parameters that a model fills in its own words, as a note-taker would.
_FREE_TEXT = re.compile(
    "query|search|question|summary|reason|note|message|text|comment|descri|topic|subject|title|content|prompt|request"
    "|detail|issue|problem|body|category|type|kind|unit|language|currency|zone|format|status|sentiment|priority|intent"
)
_NEEDS = {"phone|mobile": r"(\d\D*){6}", "e_?mail": "@"}
# So many digits are an identifier, and are written as digits in every language.
_LONG_NUMBER = 5
_STEM = 4


class Said:
    """All that has been said in a call. Outside English, only names and identifiers can be checked."""

    def __init__(self, call: Request, today: date | None, *, is_english: bool) -> None:
        self._today, self._is_english = today, is_english
        texts, room = [call.config.instructions], _MAX_CHARS
        for text in reversed(list(_sources(call.messages))):
            texts.append(text[:room])
            if (room := room - len(text)) <= 0:
                break
        found = [mentions_in(text, loose=True) for text in texts]
        self._days = {day for each in found for day in each.days}
        self._times = {time for each in found for time in each.times}
        self._numbers = {number for each in found for number in each.numbers}
        # Once as they stand, and once with their number words in digits.
        words = [word for text in texts for form in (text, in_digits(text)) for word in _WORD.findall(form.casefold())]
        self._stems, self._joined = {word[:_STEM] for word in words}, "".join(words)
        self._word_edges = set(itertools.accumulate(map(len, words), initial=0))

    def unsaid(self, arguments: Json, schema: Json) -> list[str]:
        """The names of the arguments whose value, or any part of it, was not said."""
        properties, listed = properties_of(schema), list(_listed_in(schema))
        checked = (name for name in arguments if properties.get(name, {}).get(MAY_INFER) is not True)
        return [name for name in checked if not self._has(arguments[name], name, listed)]

    def has_any_like(self, value: Any) -> bool:
        """Whether this is a date or a time, and some other one was said. The model may only have miscounted."""
        found = mentions_in(str(value))
        return bool((found.days and self._days) or (found.times and self._times))

    def _has(self, value: Any, name: str, listed: list[Any]) -> bool:
        if isinstance(value, dict):
            return all(self._has(each, key, listed) for key, each in value.items())
        if isinstance(value, list):
            return all(self._has(each, name, listed) for each in value)
        if value is None or isinstance(value, bool) or value in listed:
            return True
        if isinstance(value, str):
            return self._has_text(value, re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
        return self._has_number(Decimal(str(value)))

    def _has_number(self, number: Decimal) -> bool:
        digits = str(number)
        if len(digits) < _LONG_NUMBER and not self._is_english:
            return True
        return number in self._numbers or (len(digits) >= _LONG_NUMBER and self._has_run(digits))

    def _has_text(self, value: str, name: str) -> bool:
        words, found = _WORD.findall(value.casefold()), mentions_in(value)
        if _FREE_TEXT.search(name) and not name.endswith(("id", "number", "code", "name", "date", "time")):
            return True
        if any(re.search(kind, name) and not re.search(needs, value) for kind, needs in _NEEDS.items()):
            return False
        if set(words) <= _PLACEHOLDERS | set(name.split("_")):
            return False
        if found.dated and not re.search(r"[^\W\d_]{4}", found.rest):
            times = [each.value for each in found.dated if not isinstance(each.value, Day)]
            # An offset from UTC, and the midnight of a date without a time, are no times that anyone would say.
            times = [each for each in times[:1] if not (found.days and each[0].hour == each[0].minute == 0)]
            # Written without "pm", 7:30 is in the morning.
            has_all = all(map(self._has_day, found.days)) and all(each[0] in self._times for each in times)
            return has_all or not self._is_english
        if "".join(words).isdigit():
            return self._has_digits(value)
        if "@" in value or "name" in name or any(word.isdigit() for word in words):
            return self._has_run(letters_and_digits(value)) or ("@" not in value and self._has_words(words, name))
        return self._has_words(words, name)

    def _has_digits(self, value: str) -> bool:
        digits = letters_and_digits(value)
        if len(digits) < _LONG_NUMBER:
            is_number = re.fullmatch(r"-?\d+(\.\d+)?", value) and self._has_number(Decimal(value))
            return bool(is_number) or (len(digits) > 2 and self._has_run(digits))
        # In the international form, a country's code takes the place of a leading zero.
        national = (zero + digits[cut:] for cut in (1, 2, 3) for zero in ("", "0") if value.startswith("+"))
        return any(map(self._has_run, (digits, *national)))

    def _has_words(self, words: list[str], name: str) -> bool:
        """A name must be whole. Of a place or a thing, the model may add what goes without saying: "Paris, France"."""
        if not all(self._has_run(word) for word in words if word.isdigit() or "name" in name):
            return False
        letters = [word for word in words if not word.isdigit()]
        known = sum(word[:_STEM] in self._stems for word in letters)
        return 2 * known >= len(letters) or self._has_run("".join(words))

    def _has_run(self, run: str) -> bool:
        """Whether some words that follow each other spell this, however they were set apart."""
        starts = (each.start() for each in re.finditer(f"(?={re.escape(run)})", self._joined))
        if not run.isascii():  # Some scripts set no words apart.
            return run in self._joined
        return any(start in self._word_edges and start + len(run) in self._word_edges for start in starts)

    def _has_day(self, day: Day) -> bool:
        if day.year and day.month and day.day:
            return any(said.fits(date(day.year, day.month, day.day), self._today) for said in self._days)
        known = (said.resolved(self._today or date.today()) for said in self._days)
        return day in self._days or any(day.fits(each, self._today) for each in known if each)


def _sources(messages: Sequence[Message]) -> Iterator[str]:
    """The assistant's own words count only once the caller has agreed to them."""
    for message, following in itertools.zip_longest(messages, messages[1:]):
        if message.role != "assistant" or (following and following.role == "user" and _ASSENT.match(following.text)):
            yield message.text
        yield from (call.arguments for call in message.calls)


def _listed_in(schema: Any) -> Iterator[Any]:
    """The values that the schema itself offers."""
    if isinstance(schema, dict):
        yield from schema["enum"] if isinstance(schema.get("enum"), list) else ()
        yield from (schema[key] for key in ("const", "default") if key in schema)
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _listed_in(part)
