"""Finds the dates, times and numbers in a text, however they are put, so that they can be compared by value."""

import calendar
import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal

from text_to_num import alpha2digit

from stayline.values.written import with_times

# Spelled out here because the `calendar` module's names follow the locale.
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905

_MONTH = rf"(?P<month>{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in MONTHS)}|Sept)\b\.?"
_WEEKDAY = rf"(?P<weekday>{'|'.join(WEEKDAYS)})"
_DAY, _YEAR = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b(?![:.]\d| ?[ap]\.?m\b)", r"(?:,? (?P<year>(?:19|20) ?\d\d)\b)?"
_ON_WEEKDAY = rf"(?:{_WEEKDAY},? )?"
_HALF = r"(?P<half>[ap])\.? ?m\b\.?|(?:in the |this |at )(?P<part>morning|afternoon|evening|night)"
_OFFSETS = {"yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1, "day after tomorrow": 2}
_FIRST_EVENING_HOUR = 6
_COUNTS = {"couple": 2, "pair": 2, "both": 2, "twice": 2, "dozen": 12, "half": 0.5, "none": 0}
_ONE = re.compile(r"(?i)\b(?:just me|myself|alone|single|once)\b")


@dataclass(frozen=True)
class Day:
    """A date, of which any part may be unsaid."""

    year: int | None = None
    month: int | None = None
    day: int | None = None
    weekday: int | None = None
    # Days from today, for "tomorrow" and its like.
    offset: int | None = None
    # "Next Friday" is the coming one to some speakers, and the one after it to others.
    is_vague: bool = False

    def fits(self, other: date, today: date | None = None) -> bool:
        if self.offset is not None:
            return today is None or (other - today).days == self.offset
        reach = 366 if self.month else 62 if self.day else 14 if self.is_vague else 7
        if today and not self.year and abs((other - today).days) > reach:
            return False
        said = ((self.year, other.year), (self.month, other.month), (self.day, other.day))
        on_weekday = self.day is not None or self.weekday == other.weekday()
        return on_weekday and all(part in (None, actual) for part, actual in said)

    def resolved(self, today: date, *, is_past: bool = False) -> date | None:
        """The date that is meant. If the words leave that open, it is the nearest in the future, or in the past."""
        if self.offset is not None:
            return today + timedelta(self.offset)
        if self.year and self.month and self.day:
            return date(self.year, self.month, self.day)
        days = (today + timedelta(-count if is_past else count) for count in range(self.day is None, 367))
        return None if self.is_vague else next((day for day in days if self.fits(day)), None)


@dataclass(frozen=True)
class Mention:
    """`value` is a date, or the times that the words can mean: "at seven" has two."""

    words: str
    value: Day | tuple[time, ...]


@dataclass
class Mentions:
    dated: list[Mention] = field(default_factory=list)
    # The numbers that are no part of a date or a time.
    numbers: set[Decimal] = field(default_factory=set)
    # What is left of the text without its dates and times, with its numbers in digits.
    rest: str = ""

    @property
    def days(self) -> list[Day]:
        return [each.value for each in self.dated if isinstance(each.value, Day)]

    @property
    def times(self) -> set[time]:
        return {one for each in self.dated if not isinstance(each.value, Day) for one in each.value}


def in_digits(text: str) -> str:
    return str(alpha2digit(with_times(text), "en", 0))


def mentions_in(text: str, *, loose: bool = False) -> Mentions:
    """With `loose`, also what the words only may mean: a bare "seven" as a time, and "a couple" as the number two."""
    found, rest = Mentions(), in_digits(text)

    def take(read: _Reader, said: re.Match[str]) -> str:
        with contextlib.suppress(ValueError):  # There is no 30 February, and no 25:00.
            found.dated += [Mention(said[0].strip(" ."), value) for value in read(said.groupdict())]
            return " "
        return said[0]

    for pattern, read in _READERS:
        rest = pattern.sub(lambda said, read=read: take(read, said), rest)  # type: ignore[misc]
    found.rest = rest
    for number in re.findall(
        r"(?:(?<![\w-])-|(?i:minus|negative) )?\d{1,3}(?:,\d{3})+(?:\.\d+)?|-?\d+(?:\.\d+)?", rest
    ):
        found.numbers.add(Decimal(re.sub(r"[^\d.]", "", number)))
    found.numbers |= {-Decimal(number) for number in re.findall(r"(?i)(?:(?<!\w)-|minus )(\d+(?:\.\d+)?)", rest)}
    if loose:
        found.numbers |= {Decimal(count) for word, count in _COUNTS.items() if re.search(rf"(?i)\b{word}\b", rest)}
        found.numbers |= {Decimal(1)} if _ONE.search(rest) else set()
        if bare := re.fullmatch(r"(?i)\W*(?:\w+\W+)?(?P<hour>1?\d)[ .]?(?P<minute>[0-5]\d)?(?:\W+[a-z]+)?\W*", rest):
            found.dated += [Mention("", value) for value in _clock(bare.groupdict())]
    return found


_Said = dict[str, str | None]
_Reader = Callable[[_Said], Iterator[Day | tuple[time, ...]]]


def _calendar_day(said: _Said) -> Iterator[Day]:
    name, year = said.get("month") or "", int((said.get("year") or "0").replace(" ", "")) or None
    month = int(name) if name.isdigit() else [each[:3] for each in MONTHS].index(name[:3].title()) + 1 if name else None
    day = int(said["day"] or 0)
    if not 1 <= day <= calendar.monthrange(year or 2000, 1 if month is None else month)[1]:
        raise ValueError
    yield Day(year, month, day)


def _either_order(said: _Said) -> Iterator[Day]:
    """3/4/2026 is in March in the United States, and in April elsewhere."""
    for month, day in dict.fromkeys([(said["first"], said["second"]), (said["second"], said["first"])]):
        with contextlib.suppress(ValueError):
            yield from _calendar_day({"year": said["year"], "month": month, "day": day})


def _weekday(said: _Said) -> Iterator[Day]:
    yield Day(weekday=WEEKDAYS.index((said["weekday"] or "").title()), is_vague=bool(said["next"] or said["week"]))


def _relative(said: _Said) -> Iterator[Day]:
    if count := said.get("count"):
        yield Day(offset=(int(count) if count.isdigit() else 1) * (7 if (said["unit"] or "").lower() == "week" else 1))
    else:
        yield Day(offset=_OFFSETS.get((said["word"] or "").lower(), 0))


def _clock(said: _Said) -> Iterator[tuple[time, ...]]:
    written_hour, by = said["hour"] or "", (said.get("by") or "0").lower()
    hour, minutes = int(written_hour), {"half": 30, "quarter": 15}.get(by) or int(by) or int(said.get("minute") or 0)
    time(hour, minutes)
    half = (said.get("half") or said.get("part") or "").lower()
    if hour > 12 or (written_hour.startswith("0") and not half):
        hours = [hour]
    elif half in ("", "night"):  # Two at night is 02:00, and ten at night 22:00.
        hours = [hour % 12, hour % 12 + 12]
        hours = [hours[hour % 12 >= _FIRST_EVENING_HOUR]] if half else hours
    else:
        hours = [hour % 12 + (0 if half in ("a", "morning") else 12)]
    minutes *= -1 if (said.get("side") or "").lower() == "to" else 1
    yield tuple(time(*divmod((each * 60 + minutes) % 1440, 60)) for each in hours)


def _named_time(said: _Said) -> Iterator[tuple[time, ...]]:
    yield (time(0 if (said["word"] or "").lower() == "midnight" else 12),)


_HOUR, _MINUTE = r"(?<![\d:$€£.-])(?P<hour>[0-2]?\d)", r"(?P<minute>[0-5]\d)"
_PATTERNS: tuple[tuple[str, _Reader], ...] = (
    (r"\b(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)(?:T|\b)", _calendar_day),
    (r"\b(?P<first>\d\d?)[/.](?P<second>\d\d?)[/.](?P<year>\d{4})\b", _either_order),
    (rf"\b{_ON_WEEKDAY}{_MONTH} (?:the )?{_DAY}{_YEAR}", _calendar_day),
    (rf"\b{_ON_WEEKDAY}(?:the )?(?<![\d:]){_DAY} (?:of )?{_MONTH}{_YEAR}", _calendar_day),
    (rf"\b{_ON_WEEKDAY}the (?P<day>[0-3]?\d)(?:st|nd|rd|th)\b(?! (?:1|one|floor|option|time)\b)", _calendar_day),
    (rf"\b(?P<next>next |following )?{_WEEKDAY}\b(?P<week> (?:next week|after next))?", _weekday),
    (rf"\b(?P<word>{'|'.join(reversed(_OFFSETS))}|this(?= (?:morning|afternoon|evening)))\b", _relative),
    (r"\bin (?P<count>\d{1,3}|a) (?P<unit>day|week)s?\b", _relative),
    (rf"\b(?P<by>half|quarter|\d\d?(?= past)) (?P<side>past|to) {_HOUR}\b(?: ?(?:{_HALF}))?", _clock),
    (rf"{_HOUR}(?:[:. ]?{_MINUTE})?(?: o'?clock)? ?(?:{_HALF})", _clock),
    (rf"{_HOUR}(?::{_MINUTE}(?::\d\d)?| o'?clock)\b", _clock),
    (rf"\b(?:at|around|by|until) {_HOUR}(?:[. ]?{_MINUTE})?\b(?![-,.]?\d| (?-i:[A-Z][a-z]+))", _clock),
    (r"\b(?:12 )?(?P<word>noon|midday|midnight)\b", _named_time),
)
_READERS = [(re.compile(pattern, re.IGNORECASE), read) for pattern, read in _PATTERNS]
