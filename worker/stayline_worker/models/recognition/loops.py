"""A recognizer that has lost its way says one thing over and over, until it runs out of tokens."""

import re

_LOOP = re.compile(r"(.{2,200}?)\1{3,}.*", re.DOTALL)
# Twice the fastest speech.
_MAX_CHARS_PER_S = 50


def without_loop(text: str) -> str:
    """Keep a transcript up to where it begins to say one thing four times or more, and that thing once."""
    return _LOOP.sub(r"\1", text, count=1).strip()


def is_too_long(text: str, duration_s: float) -> bool:
    return len(text) > _MAX_CHARS_PER_S * max(duration_s, 1)
