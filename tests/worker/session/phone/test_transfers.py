"""A transfer ends the session only once the carrier has joined the two."""

import pytest

from stayline.domain import commands
from stayline.domain.carrier_actions import TransferCall
from stayline.domain.config import Phone, Transfer
from stayline.domain.end_reasons import EndReason
from stayline.domain.limits import CARRIER_ACTION_WAIT_S, MAX_REASON_CHARS
from tests.worker.session.phone.line import PhoneLine

SORRY = "Sorry, nobody could take your call just now. Is there anything else that I can do?"
REFER = commands.HangUp(False, EndReason("transferred", "tel:2"), sideband=commands.WITHOUT_CONNECTION)


def transferring(target=None, **arguments):
    line = PhoneLine(Phone(transfers=(Transfer("desk", "tel:1", **(target or {})),)), remote_number="+14155550132")
    line.speak("My insulin has not come.")
    line.reply("Shall I put you through?")
    line.listen(1000)
    line.speak("Yes, please.")
    line.reply("One moment.", transfer={"to": "desk", **arguments})
    line.listen(1000)
    assert line.action is None
    line.listen(1400)
    return line


def test_the_session_closes_when_the_two_are_joined_whichever_worker_has_it_by_then():
    line = transferring()
    assert (line.action, line.ending) == (TransferCall(1, "tel:1"), None)
    assert line.session.awaits_carrier
    line.change_worker()
    line.send(commands.CarrierActionEnded(1, "done"))
    assert (line.ending.end_reason, line.ending.transfer_to) == ("agent_transferred", "tel:1")


@pytest.mark.parametrize("outcome", ["busy", "no_answer", "failed"])
def test_the_agent_has_the_caller_back_from_one_that_fails_and_can_try_again(outcome):
    line = transferring()
    line.send(commands.Presence(False), *[commands.CarrierActionEnded(1, outcome)] * 2)
    line.wait(20_000)
    line.connect()
    line.listen(6000)
    assert line.spoken[-2:] == ["One moment.", SORRY]
    assert line.incidents("transfer_failed") == [outcome]
    line.speak("Try again.")
    assert next(each.text for each in line.request.messages if each.role == "tool").startswith("Not done")
    line.reply("One moment.", transfer={"to": "desk"})
    line.listen(2400)
    line.send(commands.CarrierActionEnded(1, "done"))
    assert (line.action.number, line.ending) == (2, None)


def test_a_caller_who_hangs_up_while_it_rings_was_not_transferred():
    line = transferring()
    line.send(commands.HangUp(False, EndReason("caller_hung_up")))
    assert (line.ending.end_reason, line.ending.transfer_to) == ("caller_hung_up", "")


def test_one_of_which_the_carrier_says_nothing_has_failed():
    line = transferring({"ring_s": 10})
    line.wait(1000 * (10 + CARRIER_ACTION_WAIT_S))
    assert (line.action, line.incidents("transfer_failed")) == (None, ["failed"])


def test_the_backends_is_cold_cuts_the_reply_and_can_be_repeated():
    line = PhoneLine(Phone(transfers=(Transfer("desk", "tel:2", is_warm=True),)))
    line.speak("Hello.")
    line.say("A long reply.", 3000)
    line.send(REFER, REFER)
    assert (line.action, line.state.response) == (TransferCall(1, "tel:2"), None)
    line.send(commands.CarrierActionEnded(1, "done"))
    assert (line.ending.end_reason, line.ending.transfer_to) == ("transferred", "tel:2")


class TestTheBriefing:
    def test_it_says_who_is_calling_and_why(self):
        line = transferring({"is_warm": True}, caller_name="Ann Lee", reason="A late delivery.")
        assert line.action.briefing.text == (
            "Hello, this is an automated assistant, with a call for you. The name is Ann Lee. "
            "The number is 1 4 1 5 5 5 5 0 1 3 2. The reason: A late delivery. I am connecting you now."
        )

    def test_without_a_reason_it_has_the_callers_own_words(self):
        line = transferring({"is_warm": True, "briefing": "Refill line.", "needs_key": True}, reason=7)
        assert line.action.briefing.text.startswith("Refill line. The number")
        assert line.action.briefing.text.endswith("They said: My insulin has not come. Press 1 to take the call.")

    def test_a_reason_has_a_limit(self):
        line = transferring({"is_warm": True}, reason="very " * 5000)
        assert 0 < line.action.briefing.text.count("very") <= MAX_REASON_CHARS // 5
