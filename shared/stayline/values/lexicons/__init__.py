"""Each language's words for values and read-backs. A language is one file in this folder, named by its code.

The classes below describe such a file. Whatever it leaves out is never heard, or never said. `other.toml` stands in
for each language without a file. A model wrote them all.
"""

import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import TypeVar

import msgspec
from msgspec import Struct

from stayline.values.words import without_accents

_Meaning = TypeVar("_Meaning")


class Heard(str):
    """A regular expression for a caller's words, in any case. Each of its lines is a further alternative.

    Accents and apostrophes may be missing from a transcript, so each also matches without. That holds only outside
    square brackets.
    """

    def is_in(self, text: str) -> bool:
        """As whole words."""
        return bool(re.search(rf"(?<!\w){self}(?!\w)", text))

    def is_all(self, text: str) -> bool:
        return bool(re.fullmatch(self, text))


NEVER = Heard("(?!)")


def any_of(patterns: Mapping[_Meaning, Heard]) -> str:
    return f"(?:{'|'.join(patterns.values()) or NEVER})"


def meaning_of(words: str, patterns: Mapping[_Meaning, Heard]) -> _Meaning | None:
    """The key of the first pattern that is all of these words."""
    return next((meaning for meaning, pattern in patterns.items() if pattern.is_all(words)), None)


class _LexiconSection(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class AnswerWords(_LexiconSection, frozen=True):
    """Answers to a read-back. They are matched against words alone, without punctuation."""

    # A yes in a call of any language, and one that counts only in this language or beside the former.
    yes: Heard
    no: Heard
    assent: Heard = NEVER
    cancel: Heard = NEVER
    repeat: Heard = NEVER
    # Words that add nothing to an answer, and those that add nothing to a yes.
    padding: Heard = NEVER
    beside_yes: Heard = NEVER
    # How words begin that sound like a yes and agree to nothing.
    doubt: Heard = NEVER
    # A statement becomes a question by its tone alone, so a yes with a question mark is none.
    asks_by_tone: bool = False
    # What a caller says over a goodbye or a transfer and means nothing more by, beside a yes.
    farewell: Heard = NEVER


class AnnouncementWords(_LexiconSection, frozen=True):
    """What machines say as they answer a call. They are matched against words alone, without punctuation."""

    dead_end: Heard = NEVER
    voicemail: Heard = NEVER
    # A menu that asks for a key, and one that asks for words.
    keys: Heard = NEVER
    menu: Heard = NEVER
    queue: Heard = NEVER
    recording: Heard = NEVER
    # A person or a menu offers to take a message. That is no voicemail yet.
    offers_message: Heard = NEVER
    # What people say as they pick up.
    person: Heard = NEVER


class SpellingWords(_LexiconSection, frozen=True):
    # The word for each letter, and further words that callers use, by the letters that they stand for.
    alphabet: dict[str, str] = {}
    other_words: dict[str, list[str]] = {}
    # So many of those words by themselves are a spelling. It takes more of them where they are also names.
    fewest_words: int = 2
    # The letters beyond A to Z, and those of them that are not just another letter with an accent.
    accented: str = ""
    distinct: str = ""
    # What is said for a letter by its word, for a mark or a letter that a voice may misread, and for a letter with
    # an accent, by the accent's combining character.
    by_word: str = "{letter}"
    names: dict[str, str] = {}
    accents: dict[str, str] = {}
    # What an e-mail address has for a letter, if that is more than the letter without its accent.
    in_addresses: dict[str, str] = {}
    # The spellings that each letter or pair can be mistaken for, since they sound the same in a name.
    sounds_like: dict[str, str] = {}
    # Where in a name each letter can be silent, as a regular expression.
    silent: dict[str, str] = {}


class DictationWords(_LexiconSection, frozen=True):
    # The words for 0 to 9, another for 0 that needs a digit beside it, and the words that repeat a character.
    digits: list[Heard] = []
    zero: Heard = NEVER
    times: dict[int, Heard] = {}
    # Further words that repeat a letter. In a code they would be digits.
    letter_times: dict[int, Heard] = {}
    # Words that make a digit beside them part of a larger number.
    in_numbers: Heard = NEVER
    # An indefinite article that is also the number one, with what must follow it.
    article: Heard = NEVER
    # What text2num has to be given in place of what a transcript may have.
    for_text2num: dict[str, Heard] = {}
    conjunction: Heard = NEVER
    # What may stand between letters, between digits, and between the parts of a code.
    between_letters: Heard = NEVER
    between_digits: Heard = NEVER
    dash: Heard = NEVER
    hesitation: Heard = NEVER
    # After a number: what makes it a count of something, and what makes it a time.
    counted: Heard = NEVER
    after_time: Heard = NEVER
    # The names of letters and of accents, the latter by combining character, and those that are also common words.
    letters: dict[str, Heard] = {}
    accents: dict[str, Heard] = {}
    also_words: Heard = NEVER
    # What comes before a letter's word, as "B as in" does; and a part of that which leaves no doubt that it is one.
    before_word: Heard = NEVER
    surely_a_word: Heard = NEVER
    as_in: Heard = NEVER
    # An e-mail address's marks and endings, and words before "at" that are no mailbox.
    marks: dict[str, Heard] = {}
    at: Heard = NEVER
    endings: Heard = NEVER
    no_mailbox: Heard = NEVER
    # The subject of a question, or of its answer.
    about_spelling: Heard = NEVER
    to_spell: Heard = NEVER
    about_phone: Heard = NEVER
    about_mail: Heard = NEVER
    about_dictation: Heard = NEVER
    # A last word after which dictation must go on.
    open_end: Heard = NEVER
    # Words that look like a character, and begin no code.
    no_first_character: Heard = NEVER
    # Enough for a whole phone number where the language is spoken.
    phone_digits: int = 10


class CorrectionWords(_LexiconSection, frozen=True):
    # Plain lists of words: for each kind of value, those by which callers refer to it; those that join a label's
    # words; and what surrounds a correction without being part of one.
    synonyms: dict[str, str] = {}
    of: str = ""
    padding: str = ""
    # What comes before a letter that is to be doubled, made single, left out or put in, by those four names.
    edits: dict[str, Heard] = {}
    # Two letters that can take one's place there, and the ending of a letter's plural.
    pair: Heard = NEVER
    plural: Heard = NEVER
    # What stands between the right letter and the wrong one.
    instead_of: Heard = NEVER
    without_accents: Heard = NEVER
    # Words that say that some digits are only a part of a number.
    in_part: Heard = NEVER


class MentionWords(_LexiconSection, frozen=True):
    """`mentions.py` says which groups a pattern can have, and what may stand in braces."""

    # Pairs of the name of a reader and a pattern, in the order in which they are tried.
    patterns: list[tuple[str, Heard]] = []
    parts: dict[str, Heard] = {}
    # Further names of months, beside CLDR's.
    months: dict[int, list[str]] = {}
    # A day and its `{month}`, after which two digits are a year, and a word that may stand between them.
    before_short_year: Heard = NEVER
    of_year: Heard = NEVER
    minus: Heard = NEVER
    # Words that may mean a number, and an amount with its `whole` and its `cents`.
    counts: dict[str, Heard] = {}
    amount: Heard = NEVER


class TurnWords(_LexiconSection, frozen=True):
    """For the grounding of a small model."""

    # What comes before a name: anywhere, in an answer, and as its title. Then the words between its parts, and words
    # with which no name begins.
    introduction: Heard = NEVER
    before_answer: Heard = NEVER
    title: Heard = NEVER
    particle: Heard = NEVER
    no_name: Heard = NEVER
    request: Heard = NEVER
    please: Heard = NEVER
    # The words that ask for each kind of value.
    asked_by: dict[str, Heard] = {}
    # In a sentence with these words, a weekday or a date without its year is a past one.
    looks_back: Heard = NEVER


class CardWords(_LexiconSection, frozen=True):
    card: Heard = NEVER
    code: Heard = NEVER
    between_groups: Heard = NEVER


class ClaimWords(_LexiconSection, frozen=True):
    # For each English past participle, this language's words for the same deed. These must match exactly.
    deeds: dict[str, list[str]] = {}
    # For each English verb in a tool's name, this language's forms of it.
    verbs: dict[str, Heard] = {}
    # How a question begins, what makes the rest of a sentence conditional, and what joins two clauses.
    question: Heard = NEVER
    condition: Heard = NEVER
    conjunction: Heard = NEVER
    # Before a deed in its clause, these say that it has not been done. The first are those that deny it.
    negation: Heard = NEVER
    not_yet: Heard = NEVER
    your: Heard = NEVER


class LabelWords(_LexiconSection, frozen=True):
    # Parameters are named in this language, so a name can be said as it stands. Then the forms below apply to it.
    names_parameters: bool = False
    the: str = "{}"
    your: str = ""
    plural: Heard = NEVER
    count_of: str = "{}"
    phone_of: str = "{}"
    # Otherwise: nouns with their articles, each for some English names of parameters, and one for each kind of value.
    nouns: dict[str, str] = {}
    kinds: dict[str, str] = {}
    article: Heard = NEVER


class Sentences(_LexiconSection, frozen=True):
    """In braces, `label` is a value's noun, and `the_label` has its article too."""

    question: str
    opening: str = ""
    reopening: str = ""
    corrected: str = ""
    about_to: str = "{}."
    about_to_act: str = ""
    spelled: str = "{}"
    ending_in: str = "… {}"
    plus: str = "+"
    minus: str = "-"
    yes: str = "1"
    no: str = "0"
    # The locale whose lists are meant, where CLDR's for the bare language would not do.
    lists: str = ""
    # Without the rest, the model asks the questions.
    yes_or_no: str = ""
    yes_or_no_by_key: str = ""
    what_to_change: str = ""
    which_is_wrong: str = ""
    by_keypad: str = ""
    digits_again: list[str] = []
    characters_again: list[str] = []
    spell: list[str] = []
    which_option: str = ""
    in_other_words: str = ""
    ask_for: str = ""
    not_valid: str = ""
    cancelled: str = ""
    given_up: str = ""
    # For a model's call that lacks values, and for a reply that had to be stopped.
    tell_me: str = ""
    tell_me_more: str = ""
    how_many: str = ""
    not_done: str = ""
    say_again: str = ""


class Lexicon(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    answers: AnswerWords
    sentences: Sentences
    spelling: SpellingWords = SpellingWords()
    dictation: DictationWords = DictationWords()
    corrections: CorrectionWords = CorrectionWords()
    mentions: MentionWords = MentionWords()
    turns: TurnWords = TurnWords()
    cards: CardWords = CardWords()
    claims: ClaimWords = ClaimWords()
    labels: LabelWords = LabelWords()
    announcements: AnnouncementWords = AnnouncementWords()


def heard(written: str) -> Heard:
    """From the form in which a file has it."""

    def loosely(found: re.Match[str]) -> str:
        if len(found[0]) > 1:
            return found[0]
        if found[0] == "'":
            return "['\u2019 ]"
        plain = without_accents(found[0].casefold())
        return found[0] if plain == found[0] else f"(?:{found[0]}|{plain})"

    alternatives = "|".join(line.strip() for line in written.strip().splitlines())
    return Heard("(?i:" + re.sub(r"\\.|\[[^]]+\]|['à-ÿ]|ß", loosely, alternatives) + ")")


def _read_all() -> dict[str, Lexicon]:
    found = sorted((each for each in files(__name__).iterdir() if each.name.endswith(".toml")), key=str)
    tables = {each.name.removesuffix(".toml"): tomllib.loads(each.read_text("utf-8")) for each in found}
    return msgspec.convert(tables, dict[str, Lexicon], dec_hook=lambda _, text: heard(text), str_keys=True)


LEXICONS = _read_all()
OTHER = LEXICONS.pop("other")


def lexicon_of(language: str) -> Lexicon:
    return LEXICONS.get(language, OTHER)
