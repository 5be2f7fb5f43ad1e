"""Rewrites a phrase as what a person would say on reading it aloud."""

import re
import unicodedata
from collections.abc import Callable

# Each is a regular expression and its replacement, as for `re.sub`.
_Rules = tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...]

_MARKUP: _Rules = (
    (r"^\s*```.*$", ""),
    (r"!?\[([^\]]*)\]\([^)]*\)", r"\1"),
    # Of a URL, a person reads out only the host.
    (r"<?\b(?:https?://(?:www\.)?|www\.)([\w.-]*\w)(?:[^\s>]*[^\s>.,;:!?)])?>?", r"\1"),
    (r"</?[a-zA-Z][^<>\s]*\s?/?>", " "),
    (r"^\s*(?:#{1,6}|>+|[-*+•])(?:\s+|$)", ""),
    (r"^\s*\**(\d+)[.)](?:\s+|$)", r"\1, "),
    (r"^[\s|:=-]+$", ""),
)
# Square brackets go too: Piper takes what stands between double ones for phonemes.
_MARKS: _Rules = ((r"[*`~#]", ""), (r"[_|\\\[\]{}<>^]", " "))

_CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "€": ("euro", "cent", "cents"),
    "£": ("pound", "penny", "pence"),
}
_TITLES = {
    "Dr": "Doctor",
    "Mr": "Mister",
    "Mrs": "Missus",
    "Ms": "Miz",
    "Prof": "Professor",
    "St": "Saint",
    "Mt": "Mount",
}
_ABBREVIATIONS = {"e.g.": "for example", "i.e.": "that is", "vs.": "versus", "approx.": "approximately"}


def _money(match: re.Match[str]) -> str:
    unit, one_small, many_small = _CURRENCIES[match["sign"]]
    whole, fraction, scale = match["whole"].replace(",", ""), match["fraction"] or "", match["scale"] or ""
    if scale or len(fraction) > 2:
        return f"{whole}{'.' if fraction else ''}{fraction}{scale} {unit}s"
    small = int(fraction.ljust(2, "0"))
    parts = [f"{whole} {unit}{'' if whole == '1' else 's'}"] if whole.strip("0") or not small else []
    if small:
        parts.append(f"{small} {one_small if small == 1 else many_small}")
    return " and ".join(parts)


def _clock(match: re.Match[str]) -> str:
    hour, minutes = match["hour"], match["minutes"]
    if minutes == "00":
        return hour if re.match(r"\s*[ap]\.?m\b", match.string[match.end() :], re.IGNORECASE) else f"{hour} o'clock"
    return f"{hour} oh {minutes[1]}" if minutes[0] == "0" else f"{hour} {minutes}"


_ENGLISH: _Rules = (
    (
        r"(?P<sign>[$€£])(?P<whole>\d+(?:,\d{3})*)(?:\.(?P<fraction>\d+))?"
        r"(?P<scale> (?:thousand|[mb]illion|trillion))?",
        _money,
    ),
    (r"\b(?P<hour>[01]?\d|2[0-3]):(?P<minutes>[0-5]\d)(?![\d:])", _clock),
    # Spelled so that the phonemizer says the letters, and takes no dot for the end of a sentence.
    (r"(?<=\d)\s*[aA](?:\.[mM]\.?|[mM]\b)", " eigh em"),
    (r"(?<=\d)\s*[pP](?:\.[mM]\.?|[mM]\b)", " pee em"),
    (rf"\b({'|'.join(_TITLES)})\.(?=\s+[A-Z])", lambda match: _TITLES[match[1]]),
    (rf"\b(?:{'|'.join(map(re.escape, _ABBREVIATIONS))})", lambda match: _ABBREVIATIONS[match[0]]),
    (r"(?:\bNo\.\s*|#)(?=\d)", "number "),
    (r"(?<=\d) ?\* ?(?=\d)", " times "),
    (r"\b([A-Z])\.(?=\s+[A-Z])", r"\1"),
    (r"(?<=[a-z0-9])\.(?=(?:com|org|net|edu|gov|io)\b)", " dot "),
)


def speakable(text: str, language: str) -> str:
    """Return the words to say, or "" if there are none. Only English has its numbers and short forms spelled out."""
    for pattern, replacement in (*_MARKUP, *(_ENGLISH if language == "en" else ()), *_MARKS):
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    text = " ".join("".join(" " if _is_unspeakable(char) else char for char in text).split())
    return text if any(char.isalnum() for char in text) else ""


def _is_unspeakable(char: str) -> bool:
    """An emoji, a part of one, or a control character."""
    if char == "°":
        return False
    return unicodedata.category(char) in ("So", "Sk", "Me", "Cc", "Cf", "Co", "Cn") or "\ufe00" <= char <= "\ufe0f"
