"""A voice in the background takes no turn, and a quiet caller is not lost."""

import pytest

from stayline.domain import commands, events
from stayline.domain.config import Phone, ServerVad
from tests.support.sounds import noise, silence
from tests.worker.session.driver import Driver

NO_ANSWERS = ServerVad(create_response=False)


def voice(dbfs, duration_ms=640):
    return noise(duration_ms, level=3**0.5 * 10 ** (dbfs / 20))


def takes_turn(driver, pcm):
    return any(isinstance(event, events.SpeechStarted) for event in driver.hear(pcm + silence(640)))


def after_a_turn(dbfs=-20, **settings):
    driver = Driver(turn_detection=NO_ANSWERS, **settings)
    assert takes_turn(driver, voice(dbfs))
    driver.transcribe("Hello.")
    return driver


def begin_reply(driver):
    driver.response_id = driver.respond()
    driver.say("One two three four.", 2000)
    return driver


@pytest.mark.parametrize(
    ("setting", "dbfs", "is_heard"),
    [("near_field", -30, True), ("near_field", -38, False), ("far_field", -35, True), ("far_field", -44, False)],
)
def test_noise_reduction_ignores_a_voice_far_below_the_callers(setting, dbfs, is_heard):
    assert takes_turn(after_a_turn(noise_reduction=setting), voice(dbfs)) is is_heard


def test_before_the_caller_has_spoken_it_expects_a_usual_level():
    assert not takes_turn(Driver(noise_reduction="near_field"), voice(-42))


def test_a_caller_who_stays_quiet_is_heard_in_the_end_and_from_then_on():
    driver = after_a_turn(noise_reduction="near_field")
    heard = [takes_turn(driver, voice(-35, 1920)) for _ in range(8)]
    assert not heard[0]
    assert heard[-3:] == [True] * 3


def test_shouting_does_not_shut_out_a_soft_yes():
    assert takes_turn(after_a_turn(-6, noise_reduction="near_field"), voice(-30, 256))


def test_a_voice_in_the_background_does_not_hold_the_callers_turn_open():
    said = Driver(noise_reduction="near_field").hear(voice(-20) + voice(-42, 1280))
    assert any(isinstance(event, events.SpeechStopped) for event in said)


def test_a_clatter_under_that_voice_is_no_turn():
    driver = after_a_turn(noise_reduction="near_field")
    assert not takes_turn(driver, voice(-42) + voice(-15, 32) + voice(-42))


def test_without_the_setting_any_voice_interrupts():
    assert takes_turn(begin_reply(after_a_turn()), voice(-50))


class TestOnAPhone:
    def test_a_faint_voice_does_not_interrupt(self):
        assert not takes_turn(begin_reply(after_a_turn(phone=Phone())), voice(-44))

    def test_the_caller_does_even_softly(self):
        assert takes_turn(begin_reply(after_a_turn(-10, phone=Phone())), voice(-33))

    def test_a_faint_caller_interrupts_the_greeting(self):
        assert takes_turn(begin_reply(Driver(phone=Phone())), voice(-50))

    def test_a_faint_answer_is_heard(self):
        assert takes_turn(after_a_turn(phone=Phone()), voice(-50))

    def test_a_voice_that_has_talked_through_a_reply_is_ignored_for_a_while(self):
        driver = begin_reply(after_a_turn(phone=Phone()))
        driver.hear(voice(-50, 1920))
        driver.finish()
        driver.send(commands.ReportPlayout("drained", driver.response_id, 48_000, 0))
        assert not driver.assistant_has_floor
        assert not takes_turn(driver, voice(-50))
        driver.hear(silence(10_240))
        assert takes_turn(driver, voice(-50))
