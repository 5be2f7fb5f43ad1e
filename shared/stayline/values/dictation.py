"""Tells by a transcript that its speaker has paused in the middle of a number, a spelling or an address."""

import re

from stayline.values.written import written

_DICTATED = re.compile(r"(?i)\b(?:number|phone|mobile|digits?|code|pin|id|reference|spell\w*|e-?mail|address)\b")
_PHONE = re.compile(r"(?i)\b(?:(?:tele)?phone|mobile|cell|call (?:me|you)|reach (?:me|you)|my number|contact number)\b")
_LAST_DIGITS = re.compile(r"(?<![\d:])\+?\d[\d ()-]*$")
# Enough for a whole phone number in most countries.
_PHONE_DIGITS = 10
_OPEN_END = re.compile(r"(?i)(?:\b(?:at|dot|dash|underscore|double|triple|is|it's)|@|@\w+|\bat \w+)$")
_SPELLING = re.compile(r"\b[A-Z](?:[ ,.-]+[A-Z])+$|\b[A-Z]{3,}$")
_LAST_CHARS = 200


def asks_for_dictation(question: str) -> bool:
    return bool(_DICTATED.search(question))


def is_mid_dictation(transcript: str, question: str = "") -> bool:
    """Only a phone number has a known length. Any other number, and any spelling, may always go on."""
    text = written(transcript[-_LAST_CHARS:], question).rstrip(" ,.…?!-")
    context = f"{question} {text}"
    if _SPELLING.search(text) and not re.search(r"(?i)\d ?[ap]\.? ?m$", text):
        return True
    if not (_DICTATED.search(context) or _PHONE.search(context)):
        return False
    if last := _LAST_DIGITS.search(text):
        digits = sum(char.isdigit() for char in last[0])
        return digits < _PHONE_DIGITS if _PHONE.search(context) else digits >= 2
    return bool(_OPEN_END.search(text))
