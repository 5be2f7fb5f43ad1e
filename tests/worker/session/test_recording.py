"""Where each voice lands in a recording. The core's sounds and events go through the archive's own mixer."""

import numpy as np
import pytest

from stayline.audio import SAMPLES_PER_MS, split
from stayline.domain import commands, record_events
from stayline.store.calls.records import Contents
from stayline_gateway.bridge.media.caller_clock import CallerClock
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.records.history import history_of
from stayline_gateway.records.recording import Recording
from tests.support.sounds import noise, silence
from tests.worker.session.driver import Driver

WORD, PAUSE = noise(20), silence(20)


def recorded(**settings):
    driver = Driver(**{"turn_detection": None} | settings)
    driver.session.start_recording()
    return driver


def stream(driver, pcm):
    """In real time: each frame arrives when its last sample has been spoken."""
    for frame in split(pcm, 100):
        driver.wait(100)
        driver.hear(frame)
        driver.session.receive_quiet()


def reply(driver, duration_ms):
    driver.respond()
    driver.say("Words.", duration_ms)
    driver.finish()


async def stretches(driver, length_ms=None):
    """For each channel, the stretches that have sound, in ms."""
    driver.send(commands.HangUp())
    changes = driver.session.take_changes()

    async def sounds():
        for sound in changes.sounds:
            yield sound

    history = history_of(Contents(None, b"", list(changes.items.values()), [record_events.pack(changes.record_events)]))
    wav = b"".join([piece async for piece in Recording(history, sounds, changes.sounds).wav()])
    frames = np.frombuffer(wav, "<i2", offset=44).reshape(-1, SAMPLES_PER_MS, 2)
    assert length_ms in (None, len(frames))
    edges = (np.flatnonzero(np.diff(frames[:, :, side].any(axis=1), prepend=False, append=False)) for side in (0, 1))
    return [[tuple(pair) for pair in each.reshape(-1, 2).tolist()] for each in edges]


async def test_both_voices_keep_real_time_and_an_interruption_cuts_the_assistant():
    driver = recorded()
    driver.wait(700)
    stream(driver, noise(1000))
    driver.wait(100)
    reply(driver, 5000)
    driver.wait(1200)
    stream(driver, noise(500))
    driver.send(commands.ClearOutput())
    driver.wait(5000)
    assert await stretches(driver) == [[(700, 1700), (3000, 3500)], [(1800, 3500)]]


async def test_audio_that_an_outage_has_held_up_closes_its_own_gap():
    driver = recorded()
    stream(driver, noise(1000))
    driver.wait(4000)
    driver.session.receive_stall()
    for frame in split(noise(4000), 100):
        driver.hear(frame)
    reply(driver, 1000)
    driver.wait(1000)
    assert await stretches(driver) == [[(0, 5000)], [(5000, 6000)]]


async def test_audio_that_an_outage_has_lost_leaves_a_gap_so_that_the_voices_meet_again():
    driver = recorded()
    stream(driver, noise(1000))
    driver.wait(4000)
    driver.session.receive_stall()
    stream(driver, noise(3000))
    reply(driver, 1000)
    driver.wait(1000)
    assert await stretches(driver) == [[(0, 2600), (6600, 8000)], [(8000, 9000)]]


async def test_a_turn_that_is_sent_at_once_is_followed_by_its_reply():
    driver = recorded()
    driver.hear(noise(9000))
    reply(driver, 1000)
    driver.wait(1000)
    assert await stretches(driver) == [[(0, 9000)], [(9000, 10_000)]]


@pytest.mark.parametrize(("returns", "played"), [(True, [(0, 1000), (4000, 6000)]), (False, [(0, 1000)])])
async def test_nothing_is_played_while_the_caller_is_away(returns, played):
    driver = recorded()
    reply(driver, 3000)
    driver.wait(1000)
    driver.send(commands.Presence(attached=False))
    driver.wait(3000)
    driver.send(commands.Presence(attached=returns))
    driver.wait(3000)
    assert await stretches(driver) == [[], played]


@pytest.mark.parametrize(("late_ms", "played"), [(50, [(0, 2000)]), (900, [(0, 1000), (1900, 2900)])])
async def test_an_engine_that_is_late_is_heard_to_pause_unless_that_is_only_jitter(late_ms, played):
    driver = recorded()
    driver.respond()
    driver.say("One.")
    driver.wait(1000 + late_ms)
    driver.say(" Two.")
    driver.finish()
    driver.wait(2000)
    assert await stretches(driver) == [[], played]


# Phone and WebRTC calls, whose audio goes through a gateway's clock.


class Line:
    """Says a word of 200 ms at the start of each second, in frames of 20 ms."""

    def __init__(self, *, has_timestamps, speed=1.0):
        self.driver, self._has_timestamps, self._speed = recorded(), has_timestamps, speed
        self._now_ms, self._clock = 0, None
        self.connect()

    def connect(self):
        self._clock = CallerClock()
        self.driver.send(commands.Presence(attached=True, gateway="gateway", paced=True))

    def wait_until(self, age_ms):
        self.driver.wait(max(age_ms - self._now_ms, 0))
        self._now_ms = max(age_ms, self._now_ms)

    def send(self, from_ms, to_ms, *, held_until=0, worker_from=0):
        """The frames reach the gateway no sooner than `held_until`, and the worker no sooner than `worker_from`."""
        for at_ms in range(from_ms, to_ms, 20):
            voice = Voice(
                WORD if at_ms % 1000 < 200 else PAUSE, timestamp_ms=at_ms + 777 if self._has_timestamps else None
            )
            arrived_ms = max(round((at_ms + 20) / self._speed), held_until)
            self.wait_until(max(arrived_ms, worker_from))
            self.driver.send(commands.AppendAudio(voice.data, timing=self._clock.time(voice, arrived_ms)))

    @property
    def lacks_sound(self):
        return self.driver.session.take_changes().state.recording.lacks_sound


def words_at(*seconds):
    return [(1000 * second, 1000 * second + 200) for second in seconds]


@pytest.fixture(params=[True, False], ids=["timestamps", "no timestamps"])
def line(request):
    return Line(has_timestamps=request.param)


async def test_frames_that_a_carrier_holds_are_in_their_place_and_the_recording_is_as_long_as_the_call(line):
    for start in (0, 4000, 8000):
        line.send(start, start + 4000, held_until=start + 2500)
    line.send(12_000, 14_000)
    assert await stretches(line.driver, length_ms=14_000) == [words_at(*range(14)), []]
    assert not line.lacks_sound


async def test_frames_that_are_held_again_before_they_have_caught_up_are_in_their_place(line):
    line.send(0, 1000)
    line.send(1000, 1100, held_until=3000)
    line.send(1100, 7000, held_until=5500)
    assert await stretches(line.driver, length_ms=7000) == [words_at(*range(7)), []]


async def test_frames_that_wait_for_redis_or_a_worker_are_in_their_place(line):
    line.send(1000, 2000, worker_from=4000)
    line.send(3000, 6000, worker_from=5000)
    assert await stretches(line.driver, length_ms=6000) == [words_at(1, 3, 4, 5), []]


@pytest.mark.parametrize("has_timestamps", [True, False])
async def test_frames_that_never_come_leave_their_gap_and_are_known_as_lost_by_their_timestamps(has_timestamps):
    line = Line(has_timestamps=has_timestamps)
    line.send(0, 1500)
    line.send(4000, 8000, held_until=6000)
    assert await stretches(line.driver, length_ms=8000) == [words_at(0, 1, 4, 5, 6, 7), []]
    assert line.lacks_sound == has_timestamps


@pytest.mark.parametrize(
    ("departure", "back_ms", "lacks_sound"),
    [(None, 1800, True), ({}, 1800, True), ({"is_quiet": True}, 1800, False), ({"is_quiet": True}, 3900, True)],
    ids=["killed", "dropped", "drained", "drained and long away"],
)
async def test_a_gap_between_gateways_is_a_loss_unless_it_was_quiet_and_short(line, departure, back_ms, lacks_sound):
    line.send(0, 1500)
    if departure is not None:
        line.driver.send(commands.Presence(attached=False, **departure))
    line.connect()
    line.send(back_ms, 6000)
    heard = [second for second in range(6) if not 1500 < 1000 * second < back_ms]
    assert await stretches(line.driver, length_ms=6000) == [words_at(*heard), []]
    assert line.lacks_sound == lacks_sound


async def test_a_gateway_that_is_frozen_at_the_end_does_not_shorten_the_recording(line):
    line.send(0, 2000)
    line.wait_until(4500)
    assert await stretches(line.driver, length_ms=4500) == [words_at(0, 1), []]


@pytest.mark.parametrize("speed", [0.99, 1.01])
@pytest.mark.parametrize("has_timestamps", [True, False])
async def test_the_voices_stay_together_when_the_senders_clock_drifts(has_timestamps, speed):
    line = Line(has_timestamps=has_timestamps, speed=speed)
    line.send(1000, 60_000)
    line.driver.respond()
    line.driver.say("Words.", 500)
    response_id = line.driver.state.response.id
    line.driver.send(commands.ReportPlayout("playing", response_id, played_at_ms=round(60_000 / speed)))
    line.send(60_000, 61_000)
    caller, assistant = await stretches(line.driver)
    assert sum(end - start for start, end in caller) == pytest.approx(60 * 200, abs=60)
    assert caller[-1][0] == pytest.approx(assistant[0][0], abs=120)


async def test_the_assistant_is_where_the_gateway_has_played_it_however_late_the_worker_learns_of_that(line):
    line.driver.respond()
    line.driver.say("Words.", 3000)
    response_id = line.driver.state.response.id
    line.driver.finish()
    line.wait_until(5000)
    for offset_ms, at_ms in ((0, 100), (1300, 3900)):
        report = commands.ReportPlayout("playing", response_id, offset_ms * SAMPLES_PER_MS, played_at_ms=at_ms)
        line.driver.send(report)
    line.wait_until(9000)
    assert await stretches(line.driver) == [[], [(100, 1400), (3900, 5600)]]


@pytest.mark.parametrize(("actions", "lacks_sound"), [(0, True), (1, False)], ids=["stream lost", "transferred"])
def test_a_phone_call_that_ends_without_a_stream_lacks_sound_unless_the_carrier_has_it(line, actions, lacks_sound):
    line.send(0, 1000)
    line.driver.state.line.actions = actions
    line.driver.data.recorder.close(5000, is_phone_call=True)
    assert line.lacks_sound == lacks_sound
