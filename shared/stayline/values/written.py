"""Gives dictation in a transcript its written form, where it can have only one: "four eight two nine" is "4829".

Only single characters that follow each other without a pause are joined. Two numbers never are, since they may be a
list or a range. The one exception is the three groups of a phone number, where a phone number is what was meant.
"""

import re

from text_to_num import alpha2digit

from stayline.values import dictation

_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGIT_OF = {word: str(digit) for digit, word in enumerate(_DIGIT_WORDS)} | {"oh": "0"}
_DIGIT_WORD = re.compile(rf"(?i)\b(?:{'|'.join(_DIGIT_OF)})\b")
_TIMES = r"(?:(?i:double|triple) )?"
# What may not stand beside a run, because its first or last character would then be part of another number or word.
_BEGINS, _ENDS = r"(?<![\w'$€£:/-])(?<!\d[.,])", r"(?![\w'%:/]|[.,-]\d| ?(?i:[ap]\.? ?m)\b)"

_CHARACTER = rf"{_TIMES}(?:(?i:{'|'.join(_DIGIT_OF)})|[A-Z\d])\b"
_RUN = re.compile(rf"{_BEGINS}(?!I |(?i:oh) ){_CHARACTER}(?:(?:[ -]|,? dash,? ){_CHARACTER}){{2,}}{_ENDS}")
_MIN_RUN_WITH_DIGITS = 4
_SMALL_LETTERS = re.compile(rf"{_BEGINS}(?:[a-z](?:-[a-z]){{2,}}|[a-z](?: [a-z]){{3,}}){_ENDS}")
# With pauses between them, letters may also be a list, such as "vitamins A, D, E".
_LETTER = rf"{_TIMES}[A-Z](?:,? as in [A-Za-z-]+)?\b"
_SPELLING = re.compile(rf"{_BEGINS}{_LETTER}(?:[ ,.-]{{1,2}}{_LETTER}){{2,}}{_ENDS}")

_DIGITS = rf"{_TIMES}(?:(?i:{'|'.join(_DIGIT_OF)})|\d+)\b"
_GROUP = rf"{_DIGITS}(?:[ -]{_DIGITS}){{0,9}}"
_PAUSE = r"[,.…]{1,3} (?:(?:uh|um), )?"
_GROUPS = re.compile(rf"{_BEGINS}{_GROUP}(?:{_PAUSE}{_GROUP}){{0,9}}{_ENDS}")
_PHONE_GROUPS = [3, 3, 4]
# So near before some digits, "my phone number is" says what they are.
_INTRODUCTION_CHARS = 24

# "Look at example.com" names no mailbox.
_MAIL = re.compile(r"\be-?mail|\baddress\b", re.IGNORECASE)

_HOURS = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
# Minutes that could be an hour are left out: "for two, ten p.m." is not ten past two.
_MINUTES = r"oh?[ -][a-z]+|[a-z]+teen|(?:twenty|thirty|forty|fifty)(?:[ -][a-z]+)??"
_HALF_OF_DAY = r"(?=[ ]?[ap]\.?[ ]?m\b)"
_TIME_IN_WORDS = re.compile(rf"\b({_HOURS})(?:[ -]({_MINUTES}))?(?= ){_HALF_OF_DAY}", re.IGNORECASE)
_TIME_IN_DIGITS = re.compile(rf"(?<![\d:.-])(1[0-2]|0?[1-9])\.?([0-5]\d){_HALF_OF_DAY}", re.IGNORECASE)


def written(text: str, question: str = "") -> str:
    """`question` is what the speaker was asked."""
    context = f"{question} {text}"
    text = _GROUPS.sub(lambda said: _phone_number(said, question), with_times(text))
    if dictation.ASKS_SPELLING.search(context):
        text = _SPELLING.sub(lambda said: dictation.joined(dictation.with_letters(said[0])), text)
    text = _SMALL_LETTERS.sub(lambda said: dictation.joined(said[0]), _RUN.sub(_run, text))
    return dictation.ADDRESS.sub(lambda said: _address(said, is_about_mail=bool(_MAIL.search(context))), text)


def with_times(text: str) -> str:
    return _TIME_IN_DIGITS.sub(r"\1:\2", _TIME_IN_WORDS.sub(_time, text))


def _time(said: re.Match[str]) -> str:
    hour, minutes = (alpha2digit(re.sub(r"(?i)^oh?[ -]", "", part or ""), "en", 0) for part in said.groups())
    if not minutes:
        return str(hour)
    return f"{hour}:{minutes:0>2}" if minutes.isdigit() else said[0]


def _characters(run: str) -> str:
    return dictation.joined(_DIGIT_WORD.sub(lambda word: _DIGIT_OF[word[0].lower()], run))


def _run(said: re.Match[str]) -> str:
    code = "-".join(map(_characters, said[0].split("dash")))
    return code if code.isalpha() or len(code) >= _MIN_RUN_WITH_DIGITS else said[0]


def _phone_number(said: re.Match[str], question: str) -> str:
    digits, is_one_by_one = _characters(said[0]), not re.search(r"\d\d", said[0])
    groups = [len(_characters(group)) for group in re.split(_PAUSE if is_one_by_one else r"\D+", said[0])]
    introduction = said.string[max(said.start() - _INTRODUCTION_CHARS, 0) : said.start()]
    if dictation.ASKS_PHONE.search(f"{question} {introduction}"):
        is_phone_number = is_one_by_one or groups == _PHONE_GROUPS
    else:
        is_phone_number = is_one_by_one and groups == _PHONE_GROUPS
    if is_phone_number and len(digits) == sum(_PHONE_GROUPS) and digits[0] > "1":
        return f"{digits[:3]}-{digits[3:6]}-{digits[6:]}"
    return said[0]


def _address(said: re.Match[str], *, is_about_mail: bool) -> str:
    has_own_marks = "@" in said["at"] or not said["user"].isalnum()
    if not (has_own_marks or is_about_mail) or said["user"].lower() in ("me", "us", "is", "it"):
        return said[0]
    return dictation.as_address(said)
