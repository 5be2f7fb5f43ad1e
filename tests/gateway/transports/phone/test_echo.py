"""The canceller on simulated lines, in virtual time. tests/e2e/real_models/test_phone.py has real voices."""

import numpy as np
import pytest

from stayline.audio.formats import G711_RATE
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, SILENCE, ULAW
from stayline_gateway.transports.phone.echo.canceller import EchoCanceller
from tests.support.clients.echo_line import Echo, VirtualCall, at_level, dbfs, from_ulaw, hybrid, to_ulaw

# The loudness detector's threshold. The lines' noise is 14 dB below it.
SPEECH_DBFS = -46


def voice(seconds, pitch_hz, level=-19, seed=0):
    """Syllables with a gliding pitch, some breath, and another formant in each."""
    random, syllables = np.random.default_rng([seed, pitch_hz]), []
    for _ in range(round(seconds * 4)):
        time = np.arange(G711_RATE // 4) / G711_RATE
        phase = np.cumsum(pitch_hz * (random.uniform(0.8, 1.2) + random.uniform(-0.6, 0.6) * time)) / G711_RATE
        source = np.diff(np.floor(phase), prepend=0) + random.normal(0, 0.03, len(time))
        formant = np.exp(-time[:80] * 500) * np.sin(2 * np.pi * random.uniform(400, 1800) * time[:80])
        syllables.append(np.convolve(source, formant, "same") * np.sin(np.pi * time * 4) ** 0.7)
    return at_level(np.concatenate(syllables), level)


def loudest(samples):
    """The level of the loudest 96 ms, which is the least that begins a turn."""
    return max(dbfs(samples[at : at + 768]) for at in range(0, len(samples) - 768, FRAME_BYTES))


def fidelity_db(call, said):
    """How far below `said` all else is in what comes out, while the caller says it."""
    start = len(call.sent)
    call.say(said)
    call.run(len(said) / G711_RATE + 0.4)
    return dbfs(said) - dbfs(call.heard[start : start + len(said)] - said)


def reply(call, seconds, seed=0):
    call.play(voice(seconds, 200, seed=seed))
    call.run(seconds + call.line.echo.delay_s + 0.3)


@pytest.mark.parametrize("delay_s", [0.01, 0.4, 0.6, 1.0])
@pytest.mark.parametrize("db", [-6, -20])
def test_no_echo_gets_through_from_the_first_word_on(db, delay_s):
    reply(call := VirtualCall(Echo(db, delay_s)), 2)
    assert loudest(from_ulaw(call.sent)) > SPEECH_DBFS + 6
    assert loudest(call.heard) < SPEECH_DBFS


@pytest.mark.parametrize(
    "echo",
    [Echo(-6, response=hybrid()), Echo(-6, drift_ppm=200), Echo(-6, drift_ppm=-200), Echo(-12, is_mobile=True)],
    ids=["hybrid", "fast clock", "slow clock", "mobile"],
)
def test_nor_does_an_echo_that_the_line_has_changed(echo):
    reply(call := VirtualCall(echo), 3)
    assert loudest(call.heard) < SPEECH_DBFS


@pytest.mark.parametrize("seed", range(4))
def test_nor_does_that_of_a_pure_tone_on_a_noisy_line(seed):
    call = VirtualCall(Echo(-20, 0.2, noise_dbfs=-48), jitter_s=0.03, seed=seed)
    for pause_s in (1.0, 0.6, 2.5):
        call.play(0.5 * np.sin(2 * np.pi * 1000 * np.arange(2400) / G711_RATE))
        call.run(0.3 + pause_s)
    # A tone matches itself at many delays, so its first frame may pass. A turn needs five.
    assert sum(dbfs(frame) > -40 for frame in call.heard.reshape(-1, FRAME_BYTES)) <= 1


@pytest.mark.parametrize("has_timestamps", [True, False])
class TestEvents:
    @pytest.fixture
    def call(self, has_timestamps):
        call = VirtualCall(Echo(-6, 0.8), jitter_s=0.06 if has_timestamps else 0.02, has_timestamps=has_timestamps)
        call.play(voice(3, 200))
        call.run(1.5)
        yield call
        call.run(2.5)
        reply(call, 1, seed=1)
        assert loudest(call.heard) < SPEECH_DBFS

    def test_a_clear_with_a_new_reply_at_once(self, call):
        call.clear()
        call.play(voice(1, 200, seed=2))

    def test_frames_that_come_in_a_burst_while_a_reply_begins(self, call):
        call.hold_frames(2.5)
        call.run(2)
        call.play(voice(1, 200, seed=2))

    @pytest.mark.parametrize("seconds", [0.02, 1.5])
    def test_frames_that_never_come(self, call, seconds):
        call.lose_frames(seconds)

    @pytest.mark.parametrize("gap_s", [0.04, 0.4])
    def test_a_change_of_gateway(self, call, gap_s):
        call.change_gateway(gap_s)

    def test_a_change_of_the_delay(self, call):
        call.line.echo = Echo(-6, 0.5)


@pytest.mark.parametrize("delay_s", [0.1, 0.6, 1.0])
@pytest.mark.parametrize("db", [-6, -20])
def test_a_quiet_caller_is_kept_over_the_echo_of_a_questions_end(db, delay_s):
    call = VirtualCall(Echo(db, delay_s))
    call.play(voice(2, 200))
    call.run(1.9)
    assert fidelity_db(call, voice(0.5, 120, level=-26)) > 20


def test_a_caller_who_speaks_before_the_first_echo_comes_is_kept():
    call = VirtualCall(Echo(-12, 0.4))
    call.play(voice(3, 200))
    call.run(0.1)
    assert fidelity_db(call, voice(2, 120, level=-26)) > 10  # On the line it is 5 dB.


def test_a_caller_is_kept_over_the_echo_of_what_another_gateway_played():
    call = VirtualCall(Echo(-12, 1.0))
    call.play(voice(2, 200))
    call.run(2)
    call.change_gateway(0.1)
    call.run(0.2)
    assert fidelity_db(call, voice(0.5, 120, level=-26)) > 15


@pytest.mark.parametrize("level", [-20, -45])
@pytest.mark.parametrize("pitch_hz", [120, 200])
def test_a_line_without_echo_is_not_touched(level, pitch_hz):
    call = VirtualCall(Echo(-120))
    call.say(voice(2, pitch_hz, level, seed=1))
    reply(call, 2)
    assert b"".join(each.data for each in call.voices) == call.sent[:-FRAME_BYTES]


def test_a_beep_right_after_our_speech_is_not_touched():
    reply(call := VirtualCall(Echo(-6, 0.2)), 1)
    start = len(call.sent)
    call.say(0.1 * np.sin(2 * np.pi * 1000 * np.arange(4000) / G711_RATE))
    call.run(0.7)
    assert np.array_equal(call.heard[start:][:4000], from_ulaw(call.sent[start:][:4000]))


@pytest.mark.parametrize("size", [80, 160, 240, 2000])
def test_each_sample_comes_out_once_with_its_own_timestamp(size):
    canceller, said, voices = EchoCanceller(), to_ulaw(voice(3, 120)), []
    canceller.note_played(to_ulaw(voice(0.5, 200)), 0.0)
    starts = [start for start in range(0, len(said), size) if start != 3 * size]
    for start in starts:
        voices += canceller.receive(Voice(said[start : start + size], ULAW, 500 + start // 8), start / G711_RATE)
    assert sum(map(len, voices)) == len(said) - size
    for each in voices:
        assert each.data == said[(each.timestamp_ms - 500) * 8 :][: len(each)]


@pytest.mark.parametrize("timestamp_ms", [-(10**12), 10**15])
def test_a_wild_timestamp_costs_no_audio(timestamp_ms):
    canceller, voices = EchoCanceller(), []
    for index, stamp in enumerate([0, timestamp_ms, 40, 60]):
        canceller.note_played(to_ulaw(voice(0.25, 200)), index)
        voices += canceller.receive(Voice(SILENCE * FRAME_BYTES, ULAW, stamp), index)
    assert [each.timestamp_ms for each in voices] == [0, timestamp_ms, 40, 60]
