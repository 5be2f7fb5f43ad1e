"""Rewrites what a caller dictated as it would be written: "four one five, five five five" as "415555"."""

import re
from difflib import SequenceMatcher

from text_to_num import alpha2digit

_DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_DIGIT_OF = {word: str(digit) for digit, word in enumerate(_DIGIT_WORDS)} | {"oh": "0", "o": "0"}
_TIMES = {"double": 2, "triple": 3}

# Between two pieces of one dictation. A recognizer writes a pause as any of these.
_GAP = r"(?:[ ,.…-]{1,5}(?:(?:uh|um|er|dash|hyphen)[ ,.…-]{1,5})?)"
_PIECE = rf"(?:(?:double|triple) )?(?:\d{{1,12}}|{'|'.join(_DIGIT_OF)})\b"
_NOT_A_QUANTITY = r"(?![:/%]\d?|[ ]?[ap]\.?m\b| (?:o'clock|people|persons|guests|of us)\b)"
_DIGITS = re.compile(rf"(?<![\w:/$€£.-])(?!oh?\b){_PIECE}(?:{_GAP}{_PIECE}{_NOT_A_QUANTITY})+", re.IGNORECASE)
# Numbers that are whole as they stand, though they have a gap in them.
_WRITTEN = re.compile(
    r"\d{4}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{4}|\d{1,3}(,\d{3})*(\.\d+)?|\d+\.\d+|\d{3}-\d{4}|\d{4}-\d{4}"
    r"|\d\d?,? (19|20)\d\d|(19|20)\d\d(, (19|20)\d\d)+|\d{1,3}(\.\d{1,3}){3}"
)
_PHONE_DIGITS, _MIN_GROUPED_DIGITS = 10, 6

_LETTER = r"(?:(?i:double) )?[A-Z]\b(?!')"
_SMALL_LETTERS = r"\b[a-zA-Z](?:-[a-zA-Z]\b){2,}|(?<![\w'])[a-z](?: [a-z]\b){3,}"
_SPELLED = re.compile(rf"(?<![\w'-]){_LETTER}(?:[ ,.-]{{1,3}}{_LETTER}){{2,}}|{_SMALL_LETTERS}")
_SAID_AND_SPELLED = re.compile(rf"\b([A-Z][a-z]{{2,40}})(?=[ ,.]+(?P<spelled>{_SPELLED.pattern}))")
_MIN_LIKENESS = 0.6
_AS_IN = re.compile(r"\b([A-Z]),? (?:as in|for|like) ([A-Za-z]+)")
# Letters and digits that are said one at a time, such as "A 7 X, 2290".
_CODE_PIECE = r"(?:(?=[A-Z]{0,20}\d)[A-Z\d]{1,40}|[A-Z]{1,3})\b(?![':])"
_CODE = re.compile(rf"(?<![\w'-])(?!I ){_CODE_PIECE}(?:{_GAP}{_CODE_PIECE})+")
# A recognizer may write those letters small, and then only a word before them shows that they are a code.
_CODE_WORD = r"\b(?i:order|code|number|reference|confirmation)(?: is)? "
_SMALL_CODE = re.compile(rf"({_CODE_WORD})((?:[a-z] ){{0,3}}\d{{1,4}}[a-z]{{1,2}}[ ,-]{{0,2}}\d{{3,12}})\b")
_GROUPED_CODE = re.compile(rf"({_CODE_WORD})(\d{{1,3}}(?:-\d{{1,3}}){{2,5}})(?![\w-])")
_WORDS_IN_CAPITALS = re.compile(r"\b(?:[AP]\.? ?M|I|ID|OK|PIN|UK|USA?|TV)\b")

_MARKS = {"dot": ".", "period": ".", "underscore": "_", "dash": "-", "hyphen": "-", "plus": "+"}
_JOINT = rf"(?:[._+-]|,? (?:{'|'.join(_MARKS)}),? )"
_PART = r"[a-z\d]{1,64}"
_ENDINGS = "com|org|net|edu|gov|io|info|biz|co|uk|de|fr|ca|au|us|eu|ai|app|dev"
_ADDRESS = re.compile(
    rf"\b(?P<user>{_PART}(?:{_JOINT}{_PART}){{0,5}})(?P<at>,? at,? | ?@ ?)"
    rf"(?P<host>(?:{_PART}{_JOINT}){{1,5}}(?:{_ENDINGS}))\b",
    re.IGNORECASE,
)
# "Look at example.com" names no mailbox.
_MAIL = re.compile(r"\be-?mail|\baddress\b", re.IGNORECASE)

_HOURS = "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
_MINUTES = r"oh?[ -][a-z]+|ten|eleven|twelve|[a-z]+teen|(?:twenty|thirty|forty|fifty)(?:[ -][a-z]+)??"
_HALF_OF_DAY = r"(?=[ ]?[ap]\.?[ ]?m\b)"
_TIME_IN_WORDS = re.compile(rf"\b({_HOURS})(?:[ -]({_MINUTES}))?(?= ){_HALF_OF_DAY}", re.IGNORECASE)
_TIME_IN_DIGITS = re.compile(rf"(?<![\d:.-])(1[0-2]|0?[1-9])[ .,-]?([0-5]\d){_HALF_OF_DAY}", re.IGNORECASE)


def written(text: str, question: str = "") -> str:
    """Leave all else as it is, small numbers in words included. `question` is what the speaker was asked."""
    text = _TIME_IN_DIGITS.sub(r"\1:\2", _TIME_IN_WORDS.sub(_time, text))
    text = _AS_IN.sub(lambda said: said[1] if said[2].upper().startswith(said[1]) else said[0], text)
    text = _SMALL_CODE.sub(lambda said: said[1] + said[2].upper(), text)
    text = _GROUPED_CODE.sub(lambda said: said[1] + said[2].replace("-", ""), text)
    text = _DIGITS.sub(_digits, _SAID_AND_SPELLED.sub(_as_spelled, text))
    text = _CODE.sub(_code, _SPELLED.sub(lambda said: _letters(said[0]), text))
    is_about_mail = bool(_MAIL.search(f"{question} {text}"))
    return _ADDRESS.sub(lambda said: _address(said, is_about_mail), text)


def _time(said: re.Match[str]) -> str:
    hour, minutes = (alpha2digit(re.sub(r"(?i)^oh?[ -]", "", part or ""), "en", 0) for part in said.groups())
    if not minutes:
        return str(hour)
    return f"{hour}:{minutes:0>2}" if minutes.isdigit() else said[0]


def _digits(said: re.Match[str]) -> str:
    pieces = re.findall(rf"(?:(double|triple) )?\b(\d+|{'|'.join(_DIGIT_OF)})\b", said[0].lower())
    digits = "".join(_DIGIT_OF.get(piece, piece) * _TIMES.get(times, 1) for times, piece in pieces)
    one_by_one = len(digits) >= 3 and sum(not piece.isdigit() or len(piece) == 1 for _, piece in pieces) >= 2
    is_list = all(len(piece) == 2 and piece.isdigit() for _, piece in pieces) and len(digits) < _PHONE_DIGITS
    if _WRITTEN.fullmatch(said[0]) or is_list or not (one_by_one or len(digits) >= _MIN_GROUPED_DIGITS):
        return said[0]
    if (
        re.search(r"(?i)\b(or|and|to)\b", said.string[said.end() : said.end() + 5])
        and len(digits) < _MIN_GROUPED_DIGITS
    ):
        return said[0]  # "Two, three, four or five".
    return f"{digits[:3]}-{digits[3:6]}-{digits[6:]}" if len(digits) == _PHONE_DIGITS and digits[0] > "1" else digits


def _letters(spelling: str) -> str:
    """Capitals show that the word was spelled, and so is to be trusted over how it sounded."""
    pieces = re.findall(r"(?i)(double )?\b([a-z])\b", spelling)
    return "".join(letter * (2 if doubled else 1) for doubled, letter in pieces).upper()


def _as_spelled(said: re.Match[str]) -> str:
    """A name that is said and then spelled is written as it was spelled."""
    spelled = _letters(said["spelled"]).capitalize()
    return spelled if SequenceMatcher(None, said[1], spelled).ratio() >= _MIN_LIKENESS else said[1]


def _code(said: re.Match[str]) -> str:
    text = re.sub(r"[ ,.…]*(?:dash|hyphen|-)[ ,.…]*", "-", said[0])
    code = re.sub(r"[ ,.…]|uh|um|er", "", text)
    is_mixed = re.search(r"\d", code) and re.search("[A-Z]", code) and len(code) >= 4
    return code if is_mixed and not _WORDS_IN_CAPITALS.search(said[0]) and not re.match(r"A \d+$", text) else said[0]


def _address(said: re.Match[str], is_about_mail: bool) -> str:
    has_own_marks = "@" in said["at"] or re.search(_JOINT, said["user"])
    if not (has_own_marks or is_about_mail) or said["user"].lower() in ("me", "us", "is", "it"):
        return said[0]
    address = f"{said['user']}@{said['host']}".lower()
    return re.sub(rf",? ({'|'.join(_MARKS)}),? ", lambda mark: _MARKS[mark[1]], address)
