"""Hears a spelling or a number again, when the caller has said that it was misheard.

Free decoding would make the same mistake twice. So the decoder is held to letters, or to digits, and lists its likeliest
readings under two prompts and windows. The best of those that the caller has not rejected is taken.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rapidfuzz.fuzz import ratio

from stayline.values import dictation
from stayline.values.words import letters_and_digits


class View(NamedTuple):
    prompt: str
    min_window_s: int
    # What the text of each token must match.
    token_pattern: str
    readings: int


_LETTER = r" ?[A-Z]|[-.]"
_SPELLING = (View("It's spelled W-O-R-D.", 0, _LETTER, 6), View("My last name is spelled", 15, _LETTER, 6))
_NUMBER = (View("The digits are 7-0-3-9.", 0, r" ?[0-9]|[-.]", 4), View("My phone number is", 15, r" ?[0-9]+|[-.,]", 4))
_MIN_CHARACTERS, _MAX_OTHER_WORDS, _MAX_CHARS = 3, 2, 120
# Of 100. A reading that is less like the free transcript is what the constraint has made of other words.
_MIN_LIKENESS = 50
# A reading that is longer than the free transcript by more than this has begun again at the end.
_MAX_EXTRA_CHARACTERS = 3


def heard_again(text: str, rejected: Sequence[str], readings: Callable[[View], Iterable[tuple[float, str]]]) -> str:
    """`text` is the free transcript, which stands unless it is a rejected dictation, or a garbled one.

    `readings` decodes the audio under a view, and gives each reading with its log probability.
    """
    # "B as in Bravo" leaves no doubt of the letter.
    if not rejected or len(text) > _MAX_CHARS or dictation.with_letters(text) != text:
        return text
    wrong = {letters_and_digits(part) for value in rejected for part in (value, *value.split())}
    wrong |= {value[-length:] for value in wrong if value.isdigit() for length in (10, 9)}  # Without a country's code.
    spellings, numbers = dictation.spellings_in(text), dictation.numbers_in(text)
    is_number = sum(map(str.isdigit, text)) > sum(map(str.isupper, text))
    free = letters_and_digits("".join(numbers) if is_number else text)
    found = [letters_and_digits(each) for each in (numbers if is_number else spellings)]
    if (spellings and numbers) or len(re.findall(r"[a-z]{2,}", text)) > _MAX_OTHER_WORDS:
        return text
    if len(free if is_number else re.findall("[A-Z]", text)) < _MIN_CHARACTERS or (
        found == [free] and free not in wrong
    ):
        return text
    weights: Counter[str] = Counter()
    for view in _NUMBER if is_number else _SPELLING:
        for logprob, reading in readings(view):
            weights[letters_and_digits(reading)] += math.exp(logprob)  # type: ignore[assignment]
    for reading, _ in weights.most_common():
        is_alike = ratio(reading, free) >= _MIN_LIKENESS and len(reading) <= len(free) + _MAX_EXTRA_CHARACTERS
        if is_alike and reading not in wrong:
            return f"{reading if is_number else '-'.join(reading.upper())}."
    return text
