"""Tells a call's model the date and time, and does for it the calendar arithmetic at which models are poor."""

import re
import time
from dataclasses import replace
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from stayline.domain.validation import Json
from stayline.values.mentions import MONTHS, WEEKDAYS, Day, mentions_in
from stayline_worker.engine import Message, Request

_BEGAN_AT, _TIME_ZONE = "began_at", "time_zone"
# A longer message is a document, not something that a caller said.
_MAX_ANNOTATED_CHARS = 1000
# Beside these words a weekday or a date without its year may be a past one, so it is left to the model.
_LOOKS_BACK = re.compile(r"(?i)\b(?:last(?! name)|was|were|ago|since|born|birth\w*|ordered|placed|bought)\b")


def runtime_config(time_zone: str | None) -> Json:
    """The model is told when the call began. A time that moved on would void its prompt cache every minute."""
    return {_BEGAN_AT: int(time.time()), _TIME_ZONE: time_zone}


def now_of(call: Request) -> datetime | None:
    """None unless the session or the operator has said where the caller is: the server's own date may be another."""
    clock = call.config.clock
    name = (clock and clock.time_zone) or call.runtime_config.get(_TIME_ZONE)
    zone = ZoneInfo(name) if name else None
    if clock and clock.now:
        stated = datetime.fromisoformat(clock.now)
        return stated.astimezone(zone) if zone and stated.tzinfo else stated
    began = datetime.fromtimestamp(call.runtime_config.get(_BEGAN_AT) or time.time(), UTC)
    return began.astimezone(zone) if zone else None


def with_clock(call: Request) -> Request:
    """Where there are tools to fill in, each date and time that the caller gave is followed by its value."""
    if (now := now_of(call)) is None:
        return call
    today = f"{WEEKDAYS[now.weekday()]}, {MONTHS[now.month - 1]} {now.day}, {now.year} ({now.date()})"
    messages = [_annotated(message, now.date()) if call.config.tools else message for message in call.messages]
    return replace(call, messages=[Message("system", f"Today is {today}. The call began at {now:%H:%M}."), *messages])


def _annotated(message: Message, today: date) -> Message:
    if message.role != "user" or len(message.text) > _MAX_ANNOTATED_CHARS:
        return message
    notes = []
    for mention in mentions_in(message.text).dated:
        if isinstance(mention.value, Day):
            is_open = not mention.value.year and mention.value.offset is None
            meant = None if is_open and _LOOKS_BACK.search(message.text) else mention.value.resolved(today)
            notes += [f"{mention.words} = {meant}"] if meant and str(meant) not in mention.words else []
        elif len(mention.value) == 1 and (clock := f"{mention.value[0]:%H:%M}") not in mention.words:
            notes.append(f"{mention.words} = {clock}")
    return replace(message, text=f"{message.text} ({', '.join(notes)})") if notes else message
