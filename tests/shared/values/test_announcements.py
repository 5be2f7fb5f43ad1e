import pytest

from stayline.values.announcements import Announcement, announcement_in
from stayline.values.answers import is_farewell
from tests.support.recordings import recordings

PROMPTS = {
    "vm-intro": Announcement.VOICEMAIL,
    "vm-nobodyavail": Announcement.VOICEMAIL,
    "vm-mailboxfull": Announcement.DEAD_END,
    "ss-noservice": Announcement.DEAD_END,
    "vm-leavemsg": Announcement.MENU,
    "dir-intro": Announcement.MENU,
    "conf-getconfno": Announcement.MENU,
    "queue-youarenext": Announcement.QUEUE,
    "queue-periodic-announce": Announcement.QUEUE,
    "transfer": Announcement.QUEUE,
}


@pytest.mark.parametrize("language", ["en", "es", "fr"])
def test_a_real_exchanges_prompts_are_known_whatever_the_calls_language(language):
    assert {name: announcement_in(recordings(language)[name].words, "de") for name in PROMPTS} == PROMPTS


@pytest.mark.parametrize(
    "words",
    [
        "Hello?",
        "Sorry, she's not available, can I take a message?",
        "Would you like to leave a message?",
        "I just got your voicemail.",
        "Can you please say that again?",
        "I can't talk right now, who is this?",
        "Sí, dígame.",
        "Allô, oui, j'écoute.",
        "Praxis am Markt, guten Tag, was kann ich für Sie tun?",
    ],
)
def test_a_persons_words_are_no_announcement(words):
    assert announcement_in(words) is None


@pytest.mark.parametrize(
    "words",
    [
        "Okay, thank you so much, have a nice day.",
        "No, that's all, thanks.",
        "Mm-hmm. You too. Bye-bye!",
        "Gracias, adiós.",
        "Merci, au revoir.",
        "Danke, tschüss.",
        "Grazie, ciao.",
    ],
)
def test_a_farewell(words):
    assert is_farewell(words)


@pytest.mark.parametrize(
    "words",
    [
        "No.",
        "Wait.",
        "Oh, and",
        "Sorry, okay",
        "Thanks, but one more thing",
        "Bye?",
        "Espere",
        "Attendez",
        "Moment",
        "等等",
    ],
)
def test_no_farewell(words):
    assert not is_farewell(words)
