import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stayline import audio
from stayline_gateway.transports.webrtc import opus
from stayline_gateway.transports.webrtc.jitter_buffer import MAX_HOLE_SAMPLES, REORDER_WAIT_S, JitterBuffer
from tests.support.sounds import noise, tone

TICKS, FRAME_BYTES = 960, 960
PACKETS = list(map(opus.OpusEncoder().encode, audio.split(tone(600, hz=440), 20)))


def pcm_of(voices):
    return b"".join(voice.data for voice in voices)


def received(order, packets=PACKETS, first_number=0, first_stamp=0):
    buffer = JitterBuffer()
    pieces = [
        buffer.add((first_number + n) % 2**16, (first_stamp + n * TICKS) % 2**32, packets[n], now=0) for n in order
    ]
    return b"".join(map(pcm_of, [*pieces, buffer.release(REORDER_WAIT_S)])), buffer.lost


def test_a_packet_in_order_never_waits():
    assert len(pcm_of(JitterBuffer().add(5, 0, PACKETS[0], now=0))) == FRAME_BYTES


@given(st.permutations(range(1, 30)), st.sampled_from([0, 2**16 - 9]), st.sampled_from([0, 2**32 - 5000]))
def test_reordered_repeated_and_wrapping_packets_give_the_same_audio(order, number, stamp):
    assert received([0, *order, *order[:5]], PACKETS, number, stamp) == received(range(30))


@given(st.sets(st.integers(1, 28)))
def test_lost_packets_leave_the_length_as_it_was(lost):
    pcm, counted = received(n for n in range(30) if n not in lost)
    assert (len(pcm), counted) == (30 * FRAME_BYTES, len(lost))


def test_a_packet_that_comes_after_its_hole_was_filled_is_dropped():
    buffer = JitterBuffer()
    arrivals = ((0, 0), (2, 0), (3, 0.1), (1, 0.1), (4, 0.1))
    sizes = [len(pcm_of(buffer.add(n, n * TICKS, PACKETS[n], now))) for n, now in arrivals]
    assert [size // FRAME_BYTES for size in sizes] == [1, 0, 3, 0, 1]


def test_a_lost_packet_is_recovered_from_the_next_one():
    """Concealment alone would go on with the pitch before it."""
    pitches = [tone(20, hz=200 + 100 * (n % 4)) for n in range(30)]
    packets = list(map(opus.OpusEncoder().encode, pitches))
    whole, mended = (received(order, packets)[0] for order in (range(30), (n for n in range(30) if n != 20)))
    sent, got = (audio.to_float(pcm[20 * FRAME_BYTES : 21 * FRAME_BYTES]) for pcm in (whole, mended))
    assert np.corrcoef(sent, got)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("pause_samples", "now", "filled"),
    [(48_000, 2, 48_000), (10**8, 4000, MAX_HOLE_SAMPLES), (10**8, 0, 24_000), (-(10**6), 0, 0)],
)
def test_a_sender_that_pauses_or_jumps_leaves_bounded_silence(pause_samples, now, filled):
    buffer = JitterBuffer()
    buffer.add(0, 0, PACKETS[0], now=0)
    pcm = pcm_of(buffer.add(1, (TICKS + 2 * pause_samples) % 2**32, PACKETS[1], now))
    assert pcm[:-FRAME_BYTES] == bytes(2 * filled)


@pytest.mark.parametrize("first_stamp", [0, 2**32 - 4800])
@pytest.mark.parametrize(("number", "lost_ms"), [(1, 0), (400, 7980)], ids=["muted", "lost"])
def test_audio_has_its_time_by_the_senders_clock_and_says_what_was_lost(first_stamp, number, lost_ms):
    buffer = JitterBuffer()
    (first,) = buffer.add(0, first_stamp, PACKETS[0], now=0)
    (second,) = buffer.add(number, (first_stamp + 400 * TICKS) % 2**32, PACKETS[1], now=8) + buffer.release(9)
    assert second.timestamp_ms + len(second) // audio.BYTES_PER_MS - first.timestamp_ms == 8020
    assert second.lost_ms == lost_ms


def test_what_is_not_opus_is_a_hole_like_any_other():
    packets = [PACKETS[0], b"\xff" + noise(1), b"", PACKETS[3]]
    assert len(received(range(4), packets)[0]) == 4 * FRAME_BYTES
