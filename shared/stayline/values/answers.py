"""What a caller's answer to a read-back amounts to. It is a yes only if it says nothing else."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from stayline.language.backchannels import is_wordless
from stayline.values.lexicons import LEXICONS, OTHER, Heard, Lexicon, lexicon_of, meaning_of
from stayline.values.parameters import label_of
from stayline.values.words import words_of


class Answer(Enum):
    YES = auto()
    NO = auto()
    # The caller does not want the call made at all.
    CANCEL = auto()
    # The caller wants to hear it again.
    REPEAT = auto()
    # Silence, a cough or a hum.
    NOTHING = auto()
    # Anything more: a correction, a question or another subject.
    OTHER = auto()


_MAX_CHARS = 200
_MAX_PHRASE_WORDS = 8
_ALL = (*LEXICONS.values(), OTHER)


def answer_in(text: str, tool_name: str = "", language: str = "en") -> Answer:
    """The words of the tool's name add nothing to a yes: "Yes, cancel the booking".

    An answer in another language than the call's counts if it has that language's plain yes or no.
    """
    if is_wordless(text):
        return Answer.NOTHING
    if len(text) > _MAX_CHARS:
        return Answer.OTHER
    own, words = lexicon_of(language), words_of(text)
    spaced = _spaced(words)
    if re.fullmatch(f"(?:{own.dictation.hesitation} )+", spaced):
        return Answer.NOTHING
    others = (each for each in _ALL if each.answers.yes.is_in(spaced) or each.answers.no.is_in(spaced))
    for lexicon in (own, *others):
        answer = _answer_by(lexicon, words, tool_name)
        if answer is Answer.YES:
            is_question = own.answers.asks_by_tone and "?" in text
            return Answer.OTHER if is_question or _has_doubt(own, spaced) or _has_doubt(lexicon, spaced) else answer
        if answer is not Answer.OTHER:
            return answer
    return Answer.OTHER


def _has_doubt(lexicon: Lexicon, spaced: str) -> bool:
    """ "Is that right?" and "Sorry, okay" agree to nothing."""
    return bool(re.match(f"{lexicon.answers.doubt} ", spaced))


def _answer_by(lexicon: Lexicon, words: list[str], tool_name: str) -> Answer:
    verbs = lexicon.claims.verbs
    named = {meaning_of(word, verbs) or word for word in label_of(tool_name).split()}
    own = {word for word in words if word in named or meaning_of(word, verbs) in named}
    said = lexicon.answers
    if _is_only([word for word in words if word not in own], (said.yes, said.assent), (said.padding, said.beside_yes)):
        return Answer.YES
    meanings = {Answer.CANCEL: said.cancel, Answer.NO: said.no, Answer.REPEAT: said.repeat}
    beside = {Answer.CANCEL: (said.padding, said.no)}
    found = (each for each, meant in meanings.items() if _is_only(words, (meant,), beside.get(each, (said.padding,))))
    answer = next(found, Answer.OTHER)
    return Answer.OTHER if answer is Answer.CANCEL and words[0] in own else answer


def _is_only(words: list[str], meant: Sequence[Heard], beside: Sequence[Heard]) -> bool:
    """Whether the words are phrases of which at least one is `meant`, and any others may stand `beside` it."""
    # For each number of words that makes whole phrases, whether one of those can be meant.
    has_meant = {0: False}
    for start in range(len(words)):
        ends = range(start + 1, min(start + _MAX_PHRASE_WORDS, len(words)) + 1) if start in has_meant else ()
        for end in ends:
            phrase = " ".join(words[start:end])
            is_meant = any(each.is_all(phrase) for each in meant)
            if is_meant or any(each.is_all(phrase) for each in beside):
                has_meant[end] = has_meant.get(end, False) or has_meant[start] or is_meant
    return has_meant.get(len(words), False)


def is_farewell(text: str, language: str = "en") -> bool:
    """Whether it says no more than goodbye, thanks or yes. A question says more, and so does anything unknown."""
    if is_wordless(text):
        return True
    if len(text) > _MAX_CHARS or "?" in text:
        return False
    spoken = [word for word in words_of(text) if not is_wordless(word)]
    for said in (each.answers for each in (lexicon_of(language), *_ALL)):
        if _is_only(spoken, (said.farewell, said.yes, said.assent), (said.padding,)):
            return not said.doubt.is_in(" ".join(spoken))
    return False


def begins_with_no(text: str, language: str = "en") -> bool:
    words, spaced = lexicon_of(language).answers, _spaced(words_of(text[:_MAX_CHARS]))
    is_foreign_no = answer_in(re.split("[,.;!]", text[:_MAX_CHARS])[0], language=language) is Answer.NO
    return is_foreign_no or bool(re.match(rf"(?:{words.padding} )*?{words.no} ", spaced))


def _spaced(words: Iterable[str]) -> str:
    return "".join(f"{word} " for word in words)
