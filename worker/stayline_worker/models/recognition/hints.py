"""Hints as the prompt that Whisper takes: text that it is led to believe came just before the audio."""

import re

from stayline_worker.engine import Hints

# A turn of fewer words may repeat the question's and still be its answer: "Indoors or outdoors?" "Outdoors."
_MIN_ECHO_WORDS = 4
# Having just read a spelling, Whisper writes letters as letters: "O-K", not "okay".
_MAY_BE_SPELLED, _A_SPELLING = re.compile(r"(?i)\b(?:\w*name|spell\w*)\b"), "It's spelled W-O-R-D."


def as_prompt(hints: Hints) -> str:
    """Whisper keeps the end of a prompt that is too long, so what is most particular comes last."""
    keywords = f"{', '.join(hints.keywords)}." if hints.keywords else ""
    spelling = _A_SPELLING if _MAY_BE_SPELLED.search(hints.question) else ""
    return " ".join(filter(None, (spelling, hints.prompt.strip(), keywords, hints.question)))


def echoes(transcript: str, prompt: str) -> bool:
    """Whether a transcript may be the prompt read back, which is what Whisper makes of a sound without clear words."""
    heard, told = (re.findall(r"\w+", text.casefold()) for text in (transcript, prompt))
    is_long = len(heard) >= min(_MIN_ECHO_WORDS, len(told))
    return bool(told) and is_long and f" {' '.join(heard)} " in f" {' '.join(told)} "
