"""Nobody is talked over, and nobody who has more to say is hung up on."""

import pytest

from stayline.domain import commands, events
from stayline.domain.agents import Greeting
from stayline.domain.config import ConfigPatch, Phone, SemanticVad, ServerVad, Tool, Transfer
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import Problem
from stayline.domain.items import FunctionOutput
from stayline.domain.limits import MAX_UTTERANCES, STALL_MS
from stayline_worker.engine import ToolCall
from stayline_worker.session import needs
from tests.support.sounds import noise, silence
from tests.worker.session.driver import Driver, kinds, only
from tests.worker.session.phone.line import PhoneLine

PHONE = Phone(may_hang_up=True, transfers=(Transfer("desk", "tel:1"),))


def say(words, **fields):
    return commands.CreateResponse(verbatim=words, **fields)


def awaiting_a_tool(**settings):
    line = PhoneLine(tools=(Tool("look_up", confirm="never"),), has_stock_holding_phrase=False, **settings)
    line.speak("Where is my order?")
    line.call_id = only(line.finish(calls=[ToolCall("look_up", "{}")]), events.CallIssued).item.call_id
    return line


def give_result(line, **fields):
    return line.send(
        commands.CreateItem(FunctionOutput("", line.call_id, "shipped")), commands.CreateResponse(**fields)
    )


class TestAToolsResult:
    @pytest.mark.parametrize(
        "vad", [ServerVad(), ServerVad(interrupt_response=False), ServerVad(create_response=False)]
    )
    def test_it_waits_for_the_turn_and_one_response_answers_both(self, vad):
        line = awaiting_a_tool()
        line.send(commands.UpdateSession(ConfigPatch(turn_detection=vad)))
        line.speak("And my number is", then_ms=0)
        assert "ResponseCreated" in kinds(give_result(line))
        line.speak("4829.", STALL_MS + 2000, then_ms=400)
        assert line.due is None
        line.listen(200)
        assert [each.text for each in line.request.messages[-2:]] == ["shipped", "And my number is 4829."]
        line.reply("It has shipped.")
        assert line.state.response is None
        assert [each.status for each in line.log if isinstance(each, events.ResponseDone)] == ["completed"] * 2

    def test_a_response_with_settings_of_its_own_leaves_the_turn_its_own_answer(self):
        line = awaiting_a_tool()
        line.speak("And one more thing.", then_ms=0)
        give_result(line, overrides=ConfigPatch(instructions="Give the result."))
        line.listen(600)
        assert line.request.messages[-1].text == "shipped"
        line.reply("It has shipped.")
        assert line.request.messages[-1].text == "And one more thing."

    def test_it_is_spoken_if_the_speech_is_cleared(self):
        line = awaiting_a_tool()
        line.speak("", then_ms=0)
        give_result(line)
        line.send(commands.ClearAudio())
        line.listen(20)
        assert line.request.messages[-1].text == "shipped"

    def test_a_client_that_ends_turns_itself_is_not_made_to_wait(self):
        driver = Driver(turn_detection=None)
        driver.hear(noise(500))
        driver.respond()
        assert driver.due


def test_a_typed_message_is_answered_while_noise_keeps_a_turn_open():
    driver = Driver()
    driver.hear(noise(500))
    driver.type("Can you hear me?")
    driver.respond()
    assert driver.request.messages[-1].text == "Can you hear me?"


class TestExactWords:
    def test_they_wait_for_the_turn_and_its_answer(self):
        line = PhoneLine()
        line.speak("My number is 4829.", then_ms=0)
        assert line.send(say("Your table is held.")) == []
        line.listen(600)
        line.reply("Thank you.")
        line.listen(1500)
        assert line.spoken == ["Thank you.", "Your table is held."]

    def test_they_queue_behind_a_reply_in_order_and_outlast_its_interruption_and_its_worker(self):
        line = PhoneLine()
        line.speak("Hello.")
        line.say("A long reply.", 3000)
        assert line.send(say("One.", metadata={"n": "1"}), say("Two."), say("Two.")) == []
        line.speak("Stop.")
        line.reply("Yes?")
        line.change_worker()
        line.listen(8000)
        assert line.spoken == ["Yes?", "One.", "Two.", "Two."]
        assert {"n": "1"} in [each.settings.metadata for each in line.log if isinstance(each, events.ResponseDone)]

    def test_a_hang_up_after_speech_waits_for_them(self):
        line = PhoneLine()
        line.send(say("One."), say("Goodbye."), commands.HangUp(True))
        line.listen(4000)
        assert (line.spoken, line.ending) == (["One.", "Goodbye."], None)
        line.listen(1000)
        assert line.ending.end_reason == "hangup"

    def test_the_queue_has_a_limit(self):
        line = PhoneLine()
        said = line.send(*[say("Again.")] * (MAX_UTTERANCES + 2))
        assert only(said, events.Error).problem.code == "too_many_responses"


class TestTheGreeting:
    @staticmethod
    def greeted(greeting, **settings):
        line = PhoneLine(**settings)
        line.data.documents.config = line.data.config.patched(ConfigPatch(greeting=greeting))
        line.state.greeting_due_ms = 1
        line.listen(300)
        return line

    @pytest.mark.parametrize("vad", [ServerVad(), SemanticVad()])
    def test_exact_words_are_heard_whole_and_the_callers_words_are_kept(self, vad):
        line = self.greeted(Greeting("This call is recorded."), turn_detection=vad)
        line.speak("Hello?", 400, then_ms=2000)
        assert "Interrupted" not in kinds(line.log)
        assert [each.text for each in line.request.messages] == ["This call is recorded.", "Hello?"]

    def test_the_turn_waits_until_the_gateway_has_played_the_last_of_it(self):
        line = self.greeted(Greeting("This call is recorded."))
        response_id = only(line.log, events.ResponseDone).response_id
        line.send(commands.ReportPlayout("playing", response_id, 0))
        line.speak("Hello?", 400, then_ms=2000)
        assert not line.is_playing
        assert "SpeechStarted" not in kinds(line.log)
        line.send(commands.ReportPlayout("drained", response_id, 48_000))
        line.listen(100)
        assert line.history == ["This call is recorded.", "Hello?"]

    def test_it_can_be_made_interruptible(self):
        line = self.greeted(Greeting("This call is recorded.", interruptible=True))
        line.speak("Hello?", 400)
        assert "Interrupted" in kinds(line.log)

    def test_the_models_own_words_can_be_interrupted(self):
        line = self.greeted(Greeting())
        line.say("Welcome to the pharmacy.", 3000)
        line.speak("Hello?", 400)
        assert "Interrupted" in kinds(line.log)


@pytest.mark.parametrize("tool", [{"hang_up": {}}, {"transfer": {"to": "desk"}}])
class TestAGoodbye:
    @staticmethod
    def ending(tool):
        line = PhoneLine(PHONE)
        line.speak("That is all.")
        line.reply("Goodbye.", 600, **tool)
        return line

    @pytest.mark.parametrize("after_ms", [0, 400, 1400])
    def test_a_caller_with_more_to_say_keeps_the_line(self, tool, after_ms):
        line = self.ending(tool)
        line.listen(after_ms)
        line.speak("No, wait, one more thing!", 1800, then_ms=3000)
        assert (line.ending, line.action, line.incidents("line_kept")) == (None, None, [""])
        assert line.request.messages[-2].text.startswith("Not done: the caller has more to say")
        assert line.request.messages[-1].text == "No, wait, one more thing!"
        line.reply("Goodbye now.", **tool)
        line.listen(2500)
        assert line.ending or line.action

    @pytest.mark.parametrize("words", ["Thanks, bye!", "Okay.", ""])
    def test_a_farewell_does_not(self, tool, words):
        line = self.ending(tool)
        line.speak(words, then_ms=1500)
        assert line.ending or line.action
        assert "Goodbye." in [getattr(item, "text", "") for item in line.data.conversation]

    def test_it_waits_for_slow_words_and_stays_if_they_fail(self, tool):
        line = self.ending(tool)
        line.wait(700)
        line.hear(noise(800) + silence(600))
        line.wait(5000)
        assert (line.state.closed, line.action) == (False, None)
        line.session.receive_result(line.need(needs.TranscribeTurn), Problem("asr_failed", "No."))
        line.listen(3000)
        assert (line.ending, line.action) == (None, None)

    def test_the_backends_hang_up_is_firm(self, tool):
        line = self.ending(tool)
        line.send(commands.HangUp(True, EndReason()))
        line.speak("No, wait!", 2000)
        assert line.ending.end_reason == "hangup"


class TestAGapInTheCallersAudio:
    ASK = "Sorry, the line broke up. Could you say all of that again?"

    @staticmethod
    def asked():
        line = PhoneLine()
        line.speak("Hello.")
        line.reply("What is your number?")
        line.listen(1200)
        return line

    @pytest.mark.parametrize(
        ("before_ms", "pause_ms", "gap_ms", "quiet_ms"),
        [(800, 0, 200, 0), (800, 300, 200, 0), (0, 0, 200, 0), (0, 0, 200, 200), (40, 0, 200, 0), (0, 0, 2800, 900)],
    )
    def test_a_turn_that_it_may_have_cut_is_marked_and_asked_for_again(self, before_ms, pause_ms, gap_ms, quiet_ms):
        line = self.asked()
        line.play(noise(before_ms) + silence(pause_ms))
        line.lose_gateway(gap_ms)
        line.listen(quiet_ms)
        line.speak("415 0132", then_ms=3000)
        assert [each.item.status for each in line.log if isinstance(each, events.TurnEnded)][-1] == "incomplete"
        assert line.spoken[-1] == self.ASK
        line.speak("415 555 0132")
        assert [each.text for each in line.request.messages] == ["Hello.", "What is your number?", "415 555 0132"]

    def test_so_are_keys(self):
        line = PhoneLine(Phone(hears_keys=True))
        line.listen(100)
        line.send(*(commands.PressKey(key, 0) for key in "41"))
        line.lose_gateway(300)
        line.send(*(commands.PressKey(key, 0) for key in "32#"))
        line.listen(2500)
        assert line.spoken == [self.ASK]
        line.send(*(commands.PressKey(key, 0) for key in "41532#"))
        assert [each.text for each in line.request.messages] == ["(Pressed on the keypad: 41532)"]

    def test_a_turn_that_begins_well_after_it_is_whole(self):
        line = self.asked()
        line.lose_gateway(200)
        line.listen(500)
        line.speak("415 555 0132")
        assert line.request.messages[-1].text == "415 555 0132"

    def test_a_client_that_asks_for_the_response_itself_gets_none_of_the_words_either(self):
        line = PhoneLine(turn_detection=ServerVad(create_response=False))
        line.speak("415", then_ms=0)
        line.lose_gateway(200)
        line.speak("0132")
        line.respond()
        assert "say it again" in line.request.messages[-1].text

    @pytest.mark.parametrize(("gap_ms", "is_asked"), [(300, False), (2800, True)])
    def test_a_whole_answer_may_have_been_in_a_long_one(self, gap_ms, is_asked):
        line = self.asked()
        line.lose_gateway(gap_ms)
        line.listen(5000)
        assert (self.ASK in line.spoken) == is_asked

    def test_one_in_the_middle_of_a_reply_is_passed_over(self):
        line = PhoneLine()
        line.speak("Hello.")
        line.reply("A long reply.", 3000)
        line.lose_gateway(2800)
        line.listen(8000)
        assert line.spoken == ["A long reply."]

    @pytest.mark.parametrize("paced", [False, True])
    def test_a_client_on_a_socket_sends_its_audio_again_and_loses_none(self, paced):
        driver = Driver()
        driver.send(commands.Presence(True, gateway="one", paced=paced))
        driver.hear(noise(500))
        driver.send(commands.Presence(False), commands.Presence(True, gateway="other", paced=paced))
        assert only(driver.hear(noise(500) + silence(600)), events.TurnEnded).item.status == "completed"
