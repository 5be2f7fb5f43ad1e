"""Tells a call's model the date and time."""

import time
from dataclasses import replace
from datetime import datetime

from stayline.domain.validation import Json
from stayline.values.calendar import BEGAN_AT, TIME_ZONE, annotated, now_by, today_is
from stayline_worker.engine import Message, Request


def runtime_config(time_zone: str | None) -> Json:
    """The model is told when the call began. A time that moved on would void its prompt cache every minute."""
    return {BEGAN_AT: int(time.time()), TIME_ZONE: time_zone}


def now_of(call: Request) -> datetime | None:
    return now_by(call.config.clock, {BEGAN_AT: time.time(), **call.runtime_config})


def with_clock(call: Request) -> Request:
    """Where there are tools to fill in, each date and time that the caller gave is followed by its value."""
    if (now := now_of(call)) is None:
        return call
    messages = [
        replace(each, text=annotated(each.text, now.date())) if call.config.tools and each.role == "user" else each
        for each in call.messages
    ]
    return replace(call, messages=[Message("system", today_is(now)), *messages])
