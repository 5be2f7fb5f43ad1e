"""What a model is told of the date and time, and the calendar arithmetic at which models are poor."""

import re
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from stayline.domain.config import Clock
from stayline.domain.validation import Json
from stayline.values.mentions import MONTHS, WEEKDAYS, Day, mentions_in

# Keys of a session's runtime config.
BEGAN_AT, TIME_ZONE = "began_at", "time_zone"
# A longer message is a document, not something that a caller said.
_MAX_ANNOTATED_CHARS = 1000
# Beside these words a weekday or a date without its year may be a past one, so it is left to the model.
_LOOKS_BACK = re.compile(r"(?i)\b(?:last(?! name)|was|were|ago|since|born|birth\w*|ordered|placed|bought)\b")


def now_by(clock: Clock | None, runtime_config: Json) -> datetime | None:
    """None unless the session or the operator has said where the caller is: the server's own date may be another."""
    name = (clock and clock.time_zone) or runtime_config.get(TIME_ZONE)
    zone = ZoneInfo(name) if name else None
    if clock and clock.now:
        stated = datetime.fromisoformat(clock.now)
        return stated.astimezone(zone) if zone and stated.tzinfo else stated
    began_at = runtime_config.get(BEGAN_AT)
    return datetime.fromtimestamp(began_at, UTC).astimezone(zone) if zone and began_at else None


def today_is(now: datetime) -> str:
    today = f"{WEEKDAYS[now.weekday()]}, {MONTHS[now.month - 1]} {now.day}, {now.year} ({now.date()})"
    return f"Today is {today}. The call began at {now:%H:%M}."


def annotated(text: str, today: date) -> str:
    """The caller's words, followed by the value of each date and time in them."""
    notes = []
    for mention in mentions_in(text).dated if len(text) <= _MAX_ANNOTATED_CHARS else ():
        if isinstance(mention.value, Day):
            is_open = not mention.value.year and mention.value.offset is None
            meant = None if is_open and _LOOKS_BACK.search(text) else mention.value.resolved(today)
            notes += [f"{mention.words} = {meant}"] if meant and str(meant) not in mention.words else []
        elif len(mention.value) == 1 and (clock := f"{mention.value[0]:%H:%M}") not in mention.words:
            notes.append(f"{mention.words} = {clock}")
    return f"{text} ({', '.join(notes)})" if notes else text
