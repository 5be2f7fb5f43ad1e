"""Semantic turn detection, the idle timeout, and transcription sessions."""

import pytest

from stayline import commands, events
from stayline.config import SemanticVad, ServerVad
from stayline_worker.engine import Judgement
from tests.session.driver import Driver, kinds, only, speaking
from tests.support.sounds import noise, silence


class TestSemanticVad:
    def paused(self, pause_ms=320, **vad):
        driver = Driver(judges_turns=True, turn_detection=SemanticVad(**vad))
        assert kinds(driver.hear(noise(320) + silence(pause_ms))) == ["SpeechStarted"]
        return driver, driver.session.detection.due_judgement()

    def judge(self, driver, pause, finished):
        driver.session.detection.receive_judgement(pause, Judgement(finished, "words"))
        return driver.send()

    def test_a_gap_between_words_is_not_judged(self):
        assert self.paused(288)[1] is None

    def test_a_finished_turn_ends_after_the_usual_silence_and_is_not_transcribed_again(self):
        driver, pause = self.paused()
        assert self.judge(driver, pause, 0.9) == []
        assert only(driver.hear(silence(1000)), events.SpeechStopped).audio_end_ms == 320 + 512
        assert driver.request.messages[0].text == "words"

    def test_a_slow_judgement_ends_it_when_it_comes(self):
        driver, pause = self.paused(1600)
        assert kinds(self.judge(driver, pause, 0.9))[:2] == ["SpeechStopped", "Committed"]

    @pytest.mark.parametrize(("eagerness", "longest_ms"), [("low", 8000), ("auto", 4000), ("high", 2016)])
    def test_an_unfinished_one_waits_as_long_as_the_eagerness_allows(self, eagerness, longest_ms):
        driver, pause = self.paused(eagerness=eagerness)
        self.judge(driver, pause, 0.1)
        assert driver.session.detection.due_judgement() is None
        assert only(driver.hear(silence(9000)), events.SpeechStopped).audio_end_ms == 320 + longest_ms

    def test_more_speech_voids_the_judgement(self):
        driver, pause = self.paused()
        driver.hear(noise(320) + silence(1000))
        assert self.judge(driver, pause, 0.9) == []
        assert driver.session.detection.due_judgement() not in (None, pause)

    def test_with_an_engine_that_cannot_judge_silence_decides(self):
        assert "SpeechStopped" in kinds(Driver(turn_detection=SemanticVad()).hear(noise(320) + silence(512)))


class TestIdleTimeout:
    VAD = ServerVad(idle_timeout_ms=3200)

    def answered(self):
        driver = speaking(turn_detection=self.VAD)
        driver.finish()
        return driver

    def test_it_starts_when_playback_ends_and_counts_samples(self):
        driver = self.answered()
        assert driver.hear(silence(6400)) == []
        driver.wait(2000)
        said = driver.hear(silence(3200))
        assert kinds(said) == ["IdleTimedOut", "Committed", "Transcribed", "ResponseCreated"]
        assert (said[0].item_id, said[0].audio_start_ms, said[0].audio_end_ms) == (said[1].item.id, 6400, 9600)
        assert driver.request.after_silence

    def test_when_no_samples_come_it_counts_the_clock(self):
        driver = self.answered()
        assert driver.session.deadline_ms() == 2001
        driver.wait(2001)
        assert driver.hear(silence(1600)) + driver.keep_quiet(1599) == []
        assert "IdleTimedOut" in kinds(driver.keep_quiet(1))

    @pytest.mark.parametrize("command", [commands.AppendAudio(noise(128)), commands.Presence(False)])
    def test_it_does_not_fire_on_a_caller_who_speaks_or_is_away(self, command):
        driver = self.answered()
        driver.wait(2000)
        driver.send(command)
        assert "IdleTimedOut" not in kinds(driver.keep_quiet(60_000))


def test_a_transcription_session_has_turns_and_no_responses():
    driver = Driver(kind="transcription", transcription=None)
    assert kinds(driver.hear(noise(320) + silence(640))) == ["SpeechStarted", "SpeechStopped", "Committed"]
    assert only(driver.transcribe("words"), events.Transcribed).transcript == "words"
    assert only(driver.send(commands.CreateResponse()), events.Error).problem.code.startswith("unsupported_in")
