import os
from pathlib import Path

import pytest
import soundfile

from stayline import audio
from stayline.audio.formats import G711_RATE, NATIVE, AudioFormat, convert
from stayline_gateway.bridge.media.quiet_moment import QuietMoment
from stayline_gateway.bridge.transport import Voice
from tests.support.sounds import noise, silence, tone

ULAW = AudioFormat("ulaw", G711_RATE)
DIGITS = (tone(300) + silence(1200)) * 5


def moment_in(pcm, *, speaks_until_s=0, moment=None, start_s=0):
    """When a line with that sound is first found quiet. The assistant speaks from the start."""
    moment, ulaw = moment or QuietMoment(0), convert(pcm, NATIVE, ULAW)
    for at in range(0, len(ulaw), 160):
        now = start_s + (at + 160) / G711_RATE
        moment.hear(Voice(ulaw[at : at + 160], ULAW), now)
        if moment.has_come(now, max(speaks_until_s - now, 0)):
            return now
    return None


def mixed(pcm, other):
    return audio.to_pcm(audio.to_float(pcm) + audio.to_float(other[: len(pcm)]))


def about(seconds):
    return pytest.approx(seconds, abs=0.15)


@pytest.mark.parametrize("line", [silence(15_000), noise(15_000, level=0.03)], ids=["clean", "noisy"])
def test_a_pause_between_digits_is_not_quiet_even_while_the_assistant_speaks(line):
    assert moment_in(mixed(DIGITS + silence(5000), line)) == about(6.3 + 4)
    assert moment_in(mixed(DIGITS + silence(5000), line), speaks_until_s=20) == about(6.3 + 1.5)


def test_the_end_of_a_question_and_the_time_for_its_answer_are_not_quiet():
    assert moment_in(silence(8000), speaks_until_s=2.4) == about(2.4 + 4)
    assert moment_in(silence(8000), speaks_until_s=2.7) == about(1.5)


def test_a_soft_voice_and_a_long_loud_sound_are_not_silence():
    assert moment_in(audio.amplified(DIGITS, -38)) is None
    assert moment_in(tone(8000)) is None


def test_a_background_that_is_far_below_the_caller_is_silence():
    background = audio.amplified(DIGITS * 2, -25)
    assert moment_in(mixed(tone(1000) + silence(9000), background)) == about(1 + 4)


def test_a_key_is_not_silence():
    moment = QuietMoment(0)
    assert moment_in(silence(3000), moment=moment) is None
    moment.note_keying(3)
    assert moment_in(silence(8000), moment=moment, start_s=3) == about(3 + 4)


def test_audio_that_is_held_up_is_waited_for_and_a_microphone_that_is_off_is_not():
    moment = QuietMoment(0)
    assert moment_in(silence(1000), moment=moment) is None
    assert not moment.has_come(3.5, speech_left_s=3)
    assert moment.has_come(5, speech_left_s=3)
    moment.hear(Voice(silence(20)), 5)
    assert not moment.has_come(5, speech_left_s=3)


@pytest.mark.parametrize("noise_level", [0, 0.005])
def test_no_real_dictation_has_a_quiet_moment_and_each_is_followed_by_one(noise_level):
    folder = Path(os.environ.get("STAYLINE_TEST_CALLERS") or pytest.skip("STAYLINE_TEST_CALLERS is not set"))
    paths, line = sorted(folder.glob("dictation/phone-*.flac")), noise(30_000, level=noise_level)
    assert paths
    for path in paths:
        samples, rate = soundfile.read(path, dtype="float32")
        pcm = audio.to_pcm(audio.resample(samples, rate, audio.SAMPLE_RATE))
        found = moment_in(mixed(pcm + silence(2000), line), speaks_until_s=60)
        assert found, path.name
        assert found > len(samples) / rate, path.name
