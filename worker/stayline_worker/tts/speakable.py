"""Rewrites a phrase as what a person would say on reading it aloud."""

import re
import unicodedata

from stayline_worker.tts.reading.joints import joints
from stayline_worker.tts.reading.numerals import GROUP_SPACE
from stayline_worker.tts.reading.rules import read_aloud

_MARKUP = (
    (r"^\s*```.*$", ""),
    (r"!?\[([^\]]*)\]\([^)]*\)", r"\1"),
    # Of a URL, a person reads out only the host.
    (r"<?\b(?:https?://(?:www\.)?|www\.)([\w.-]*\w)(?:[^\s>]*[^\s>.,;:!?)])?>?", r"\1"),
    (r"</?[a-zA-Z][^<>\s]*\s?/?>", " "),
    (r"^\s*(?:#{1,6}|>+|[-*+•])(?:\s+|$)", ""),
    (r"^[\s|:=-]+$", ""),
    # Emphasis may stand within a value: "**$20**/month". One star between two numbers multiplies them.
    (r"\*\*+|`|~~|(?<![\d\s])\*|\*(?!\s?\d)|(?<!\d)(?<!\d\s)\*", ""),
    (r"(?<=\d)[\u00a0\u2009](?=\d)", GROUP_SPACE),
    (rf"(?<!\d){GROUP_SPACE}|{GROUP_SPACE}(?!\d)|[^\S\n{GROUP_SPACE}]+", " "),
    ("\u2011", "-"),
    ("℃", "°C"),
    ("℉", "°F"),
)
_LIST_NUMBER = re.compile(r"(\d{1,3})[.)](?: |$)")
# Square brackets go too: Piper takes what stands between double ones for phonemes.
_MARKS = ((r"[*~#]", ""), (r"[_|\\\[\]{}<>^]", " "))


def speakable(text: str, language: str) -> str:
    """Return the words to say, or "" if there are none. `language` decides how values and short forms are read."""
    text = unicodedata.normalize("NFC", text)  # A file may have its accents apart from their letters.
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    text = " ".join(_read(line, language) for line in text.split("\n"))
    for pattern, replacement in _MARKS:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split()) if any(char.isalnum() for char in text) else ""


def _read(line: str, language: str) -> str:
    line = re.sub(" +", " ", "".join(map(_plain, line))).strip()
    if (number := _LIST_NUMBER.match(line)) and not joints(language).begins_with_date(line):
        line = f"{number[1]}, {line[number.end() :]}"
    return read_aloud(line, language)


def _plain(char: str) -> str:
    """A space for an emoji, a part of one or a control character, and ASCII's digit for that of any script."""
    category = unicodedata.category(char)
    if char != "°" and (category in ("So", "Sk", "Me", "Cc", "Cf", "Co", "Cn") or "\ufe00" <= char <= "\ufe0f"):
        return " "
    return str(unicodedata.digit(char)) if category == "Nd" else char
