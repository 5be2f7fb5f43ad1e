import pytest

from stayline.values.answers import Answer, answer_in

SAID = {
    Answer.YES: "Yes|Yes. Yes.|Yeah, that's right.|Correct, thanks!|Sounds good.|"
    "OK, go ahead|No problem.|Sí.|Ja, genau|Да",
    Answer.NO: "No.|Nope|That's not right.|No, that's wrong.|Not quite.|It isn't.|Nein",
    Answer.CANCEL: "Cancel that.|No, never mind.|Forget it.|No thanks.|Don't book it.",
    Answer.REPEAT: "What?|Sorry?|Could you repeat that?|Say that again, please.",
    Answer.NOTHING: "|Hmm.|Uh…",
    Answer.OTHER: "Yes, but make it five.|Yes, no.|Right, at eight.|Is that right?|"
    "Okay, wait.|Thanks.|Yes and no|Good morning",
}


@pytest.mark.parametrize(("words", "answer"), [(each, answer) for answer in SAID for each in SAID[answer].split("|")])
def test_an_answer_is_a_yes_only_if_it_says_nothing_else(words, answer):
    assert answer_in(words) is answer


def test_the_tools_own_verb_is_no_reason_to_call_it_off():
    assert answer_in("Yes, cancel the booking.", "cancel_booking") is Answer.YES
    assert answer_in("Cancel it.", "cancel_booking") is Answer.OTHER
    assert answer_in("Yes, cancel it.", "book_table") is Answer.OTHER
