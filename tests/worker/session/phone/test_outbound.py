"""Who has answered a call that we have placed, and what is said to them."""

import pytest

from stayline.domain import commands
from stayline.domain.agents import Greeting
from stayline.domain.carrier_actions import SendKeys
from stayline.domain.config import NamedTool, Phone
from stayline.domain.errors import Problem
from stayline.domain.limits import MACHINE_WAIT_S, MAX_MENUS
from stayline_worker.session import needs
from tests.support.sounds import silence, tone
from tests.worker.session.driver import kinds
from tests.worker.session.phone.line import PhoneLine

GREETING, MESSAGE = "This is the pharmacy. What is your date of birth?", "Your refill is ready."
LEAVE_ONE = "Please leave a message after the tone."


def placed(voicemail=MESSAGE, greeting=GREETING, **settings):
    return PhoneLine(Phone(outbound_greeting=greeting, voicemail=voicemail), is_outbound=True, **settings)


def beep(line, hz=1000, duration_ms=400):
    line.play(tone(duration_ms, hz=hz))
    line.beeped_ms = line.now_ms


def assert_message_left(line):
    line.listen(5000)
    assert line.spoken[-1] == MESSAGE
    assert 0 < line.said[-1][1] - line.beeped_ms < 1000
    assert (line.ending.end_reason, line.incidents("answered")[-1]) == ("voicemail_left", "voicemail")


class TestAPerson:
    def test_hello_is_greeted_and_the_call_goes_on(self):
        line = placed()
        line.listen(1000)
        line.speak("Hello?", then_ms=1000)
        assert (line.spoken, line.incidents("answered")) == ([GREETING], ["person"])
        for _ in range(2):
            line.listen(12_000)
            line.speak("March the fourth.")
            assert [tool.name for tool in line.request.config.tools] == []
            line.reply("Thank you.")
        assert line.state.answering is None

    @pytest.mark.parametrize(
        "words",
        [
            "Good morning, Elm Street surgery, this is reception, how can I help you?",
            "She is not available right now, would you like to leave a message?",
            "Yeah I was just about to go out so make it quick if you would",
        ],
    )
    def test_one_who_says_more_is_heard_out(self, words):
        line = placed()
        line.speak(words, 4000, then_ms=800)
        assert line.spoken == []
        line.listen(2000)
        assert line.spoken == [GREETING]

    def test_one_who_says_nothing_is_greeted_after_three_seconds_of_audio(self):
        line = placed()
        line.wait(40_000)
        assert line.session.awaits_carrier
        line.listen(2900)
        assert line.spoken == []
        line.listen(200)
        assert line.spoken == [GREETING]

    def test_without_words_of_its_own_the_agent_greets_as_ever_or_else_answers(self):
        line = placed(greeting="")
        line.speak("Hello?", then_ms=1000)
        assert line.request.messages[-1].text == "Hello?"
        line = PhoneLine(is_outbound=True, greeting=Greeting("Pharmacy."))
        line.speak("Hello?", then_ms=1000)
        assert line.spoken == ["Pharmacy."]

    def test_a_backends_response_and_words_wait_for_them(self):
        line = placed(greeting="")
        line.send(commands.CreateResponse(), commands.CreateResponse(verbatim="Recorded."))
        line.listen(1000)
        assert line.due is None
        line.speak("Hello?", then_ms=1000)
        line.reply("Hello.")
        line.listen(1500)
        assert line.spoken == ["Hello.", "Recorded."]
        assert kinds(line.log).count("ResponseCreated") == 2

    @pytest.mark.parametrize(
        "words", ["I'm not available on Tuesday.", "Just leave me a message.", "My mailbox is full."]
    )
    def test_one_who_has_heard_the_greeting_may_talk_like_a_voicemail(self, words):
        line = placed()
        line.speak("Hello?", then_ms=3500)
        line.speak(words, then_ms=6000)
        assert line.request.messages[-1].text == words

    def test_a_beep_on_a_recorded_line_is_no_voicemail(self):
        line = placed()
        line.speak("Hello?", then_ms=3000)
        beep(line, 1400)
        line.listen(5000)
        assert (line.spoken, line.ending) == ([GREETING], None)

    def test_ringing_after_the_answer_is_waited_out(self):
        line = placed()
        for _ in range(3):
            line.play(tone(1000, hz=425) + silence(2000))
        assert line.spoken == []
        line.speak("Hello?", then_ms=1000)
        assert line.spoken == [GREETING]

    def test_a_queue_is_waited_out(self):
        line = placed()
        line.speak("Your call is important to us. Please hold.", then_ms=50_000)
        line.speak("Thank you.", then_ms=5000)
        assert (line.spoken, line.ending) == ([], None)
        line.speak("Dispensary, how can I help?", then_ms=1400)
        assert line.spoken == [GREETING]

    def test_one_who_picks_up_during_the_message_is_not_hung_up_on(self):
        line = placed()
        line.speak(LEAVE_ONE)
        beep(line)
        line.listen(1200)
        line.speak("Hello? Sorry, I'm here.", then_ms=3000)
        assert (line.spoken, line.ending) == ([MESSAGE, GREETING], None)
        assert line.incidents("answered") == ["voicemail", "person"]


class TestAVoicemail:
    @pytest.mark.parametrize(
        "phrases",
        [
            [LEAVE_ONE],
            ["Hi, this is Ann.", "I can't come to the phone.", "Thanks, bye."],
            ["You've reached the Lees."],
            ["At the tone, record your message.", "For more options, press 1."],
            ["Deje su mensaje después de la señal."],
            ["Hej, du har ringet til os, vi er her ikke lige nu, så sig noget"],
            [],
        ],
    )
    @pytest.mark.parametrize("pause_ms", [100, 2000])
    def test_the_message_and_nothing_else_follows_the_beep(self, phrases, pause_ms):
        line = placed()
        for phrase in phrases:
            line.speak(phrase, 2000, then_ms=700 if phrase != phrases[-1] else 0)
        line.listen(pause_ms)
        beep(line)
        assert_message_left(line)
        assert line.spoken == [MESSAGE]

    def test_one_that_begins_like_a_person_is_found_out(self):
        line = placed()
        line.speak("Hello?", then_ms=1500)
        line.speak(f"Only joking. {LEAVE_ONE}", then_ms=1500)
        assert line.due is None
        beep(line)
        assert_message_left(line)

    def test_one_of_few_words_and_a_long_pause_is_greeted_but_gets_its_message_all_the_same(self):
        line = placed()
        line.speak("Hey. Not here.", then_ms=2000)
        beep(line)
        assert_message_left(line)

    def test_a_beep_stops_the_reply_to_one_that_was_taken_for_a_person(self):
        line = placed()
        line.speak("Hi!", then_ms=3000)
        line.speak("We are off doing something much more fun than this right now")
        line.say("What is your date of birth?", 5000)
        beep(line)
        assert_message_left(line)

    def test_without_a_beep_it_gets_the_message_after_a_long_quiet_and_again_if_one_comes_late(self):
        line = placed()
        line.speak(LEAVE_ONE, then_ms=3900)
        assert line.spoken == []
        line.change_worker()
        line.listen(1000)
        beep(line, 440)
        assert_message_left(line)
        assert line.spoken == [MESSAGE] * 2

    @pytest.mark.parametrize(("voicemail", "words"), [(False, LEAVE_ONE), (MESSAGE, "The mailbox is full.")])
    def test_where_no_message_is_to_be_left_nothing_is_said(self, voicemail, words):
        line = placed(voicemail)
        line.speak(words, then_ms=5000)
        assert (line.spoken, line.ending.end_reason) == ([], "machine_answered")

    def test_the_stock_message_gives_nothing_away(self):
        line = placed(True)
        line.speak(LEAVE_ONE, then_ms=5000)
        assert line.spoken[0].startswith("Hello, this is an automated call.")

    def test_a_message_that_fails_was_not_left(self):
        line = placed()
        line.speak(LEAVE_ONE, then_ms=3900)
        line.hear(silence(200))
        line.finish(Problem("tts_failed", "No."))
        line.listen(1000)
        assert line.ending.end_reason == "machine_answered"


class TestTheCarriersWord:
    def test_a_machine_is_believed_though_it_says_hello(self):
        line = placed()
        line.speak("Hi, it is me.", then_ms=0)
        line.send(commands.ReportAnswerer("machine"))
        line.listen(2500)
        line.send(commands.ReportAnswerer("voicemail_ready"))
        line.beeped_ms = line.now_ms - 1
        assert_message_left(line)
        assert line.spoken == [MESSAGE]

    def test_a_person_is_believed_and_is_not_talked_over(self):
        line = placed()
        line.speak("You've reached Ann, go ahead", then_ms=0)
        line.send(commands.ReportAnswerer("person"))
        assert line.state.response is None
        line.listen(700)
        assert line.spoken == [GREETING]

    @pytest.mark.parametrize("by_ear", [False, True])
    def test_a_fax_is_hung_up_on(self, by_ear):
        line = placed()
        line.play(tone(3000, hz=2100)) if by_ear else line.send(commands.ReportAnswerer("fax"))
        line.listen(1000)
        assert (line.spoken, line.ending.end_reason, line.incidents("answered")) == ([], "machine_answered", ["fax"])


class TestAMenu:
    @staticmethod
    def hear_menu(line):
        line.speak("You have reached the surgery.", then_ms=900)
        line.speak("To leave a message, press 1. For prescriptions, press 2.", then_ms=900)
        line.speak("Or please stay on the line.", then_ms=1400)
        assert line.due is None
        line.listen(200)

    def test_it_is_heard_whole_and_the_model_presses_a_key_and_reaches_a_person(self):
        line = placed()
        self.hear_menu(line)
        assert line.request.config.tool_choice == NamedTool("phone__press_keys")
        assert [tool.name for tool in line.request.config.tools] == ["phone__press_keys"]
        line.listen(3000)
        assert line.need(needs.SayHoldingPhrase) is None
        line.reply(press_keys={"keys": "2"})
        line.listen(20)
        assert (line.action, line.state.response) == (SendKeys(1, "2"), None)
        line.send(commands.CarrierActionEnded(1, "done"))
        line.lose_gateway(1000)
        line.speak("Prescriptions, hello?", then_ms=1400)
        line.send(commands.ReportAnswerer("machine"))
        line.listen(6000)
        assert (line.spoken, line.incidents("answered")) == ([GREETING], ["menu", "person"])
        assert not any(getattr(item, "is_broken", False) for item in line.data.conversation)

    @pytest.mark.parametrize("keys", ["", "two", "1,2", "1" * 65, None])
    def test_only_keys_can_be_pressed(self, keys):
        line = placed()
        self.hear_menu(line)
        line.reply(press_keys={"keys": keys})
        line.listen(100)
        assert line.action is None
        assert "'keys' must have" in list(line.data.conversation)[-1].error

    def test_one_that_goes_round_is_given_up(self):
        line = placed()
        for number in range(1, MAX_MENUS + 1):
            self.hear_menu(line)
            line.reply(press_keys={"keys": "2"})
            line.listen(20)
            line.send(commands.CarrierActionEnded(number, "done"))
        self.hear_menu(line)
        line.listen(1000)
        assert line.ending.end_reason == "machine_answered"

    def test_a_queue_that_never_ends_is_given_up(self):
        line = placed()
        line.speak("Please hold.")
        line.hear(silence(1000 * MACHINE_WAIT_S))
        line.listen(1000)
        assert (line.spoken, line.ending.end_reason) == ([], "machine_answered")
