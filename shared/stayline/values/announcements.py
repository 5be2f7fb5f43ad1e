"""Tells a machine's recorded words from a person's, on a call that we have placed."""

import re
from enum import Enum, auto

from stayline.values.lexicons import LEXICONS, AnnouncementWords, lexicon_of
from stayline.values.words import words_of


class Announcement(Enum):
    """In the order in which they count, since a voicemail offers keys and a menu says "You have reached"."""

    # No message can be left: the mailbox is full, or the number is not in service.
    DEAD_END = auto()
    VOICEMAIL = auto()
    MENU = auto()
    # "Please hold", or "This call may be recorded".
    QUEUE = auto()
    # Any other recording, which may turn out to be any of these.
    RECORDING = auto()


def _lexicons(language: str) -> list[AnnouncementWords]:
    """The other side's machine need not speak the agent's language."""
    return [each.announcements for each in dict.fromkeys((lexicon_of(language), *LEXICONS.values()))]


def _spaced(text: str) -> str:
    return " ".join(words_of(text))


def announcement_in(text: str, language: str = "en") -> Announcement | None:
    spaced = _spaced(text)
    for kind in Announcement:
        for words in _lexicons(language):
            said = re.sub(words.offers_message, "", spaced) if kind is Announcement.VOICEMAIL else spaced
            if getattr(words, kind.name.lower()).is_in(said) or (kind is Announcement.MENU and words.keys.is_in(said)):
                return kind
    return None


def asks_for_a_key(text: str, language: str = "en") -> bool:
    return any(words.keys.is_in(_spaced(text)) for words in _lexicons(language))


def sounds_like_person(text: str, language: str = "en") -> bool:
    """Whether it has what people say as they pick up. A recording may say that too."""
    return any(words.person.is_in(_spaced(text)) for words in _lexicons(language))
