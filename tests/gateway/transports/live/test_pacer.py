import random

import pytest

from stayline_gateway.transports.live.pacer import Pacer

FRAME = 4800


def sent_at(arrivals, until_s):
    """When each frame goes, for 100 ms of input at each of these times."""
    pacer, times, arrivals = Pacer(lambda: None), [], sorted(arrivals, reverse=True)
    for now in (tick / 100 for tick in range(int(until_s * 100))):
        while arrivals and arrivals[-1] <= now:
            pacer.note_input(FRAME)
            arrivals.pop()
        while (due_at := pacer.due_at()) is not None and due_at <= now:
            assert pacer.next_frame(now) == bytes(FRAME)
            times.append(now)
    return times


def queued_s(times):
    """What a player has left to play when the last frame comes."""
    plays_until = 0
    for at in times:
        plays_until = max(plays_until, at) + 0.1
    return plays_until - times[-1]


@pytest.mark.parametrize("skew", [0.999, 1, 1.001])
def test_output_keeps_up_with_a_client_whose_clock_and_network_are_uneven(skew):
    chance = random.Random(0)
    assert len(sent_at([index / 10 * skew + chance.uniform(0, 0.3) for index in range(6000)], 600 * skew + 0.3)) == 6000


def test_the_silence_of_a_stall_is_left_out_so_that_the_client_does_not_stay_behind():
    times = sent_at([max(index / 10, 5) if index >= 20 else index / 10 for index in range(200)], 20)
    assert (queued_s(times) <= 0.21, 165 < len(times) < 175) == (True, True)


def test_a_recording_that_is_sent_at_once_is_answered_in_real_time():
    times = sent_at([0] * 100, 20)
    assert (len(times), times[50]) == (100, pytest.approx(5, abs=0.2))


def test_speech_goes_one_frame_ahead_of_the_input_and_no_further():
    pacer = Pacer(lambda: None)
    pacer.note_input(2)
    assert pacer.due_at() is None
    pacer.playout.add(1, 0, 0, "resp", b"\1" * 3 * FRAME)
    assert pacer.due_at() is not None
    assert (pacer.next_frame(0), pacer.due_at()) == (b"\1" * FRAME, None)
