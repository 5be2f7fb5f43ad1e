from stayline.audio import SAMPLES_PER_MS
from stayline.store.calls.log import Position
from stayline_gateway.bridge.output.playout import Playout
from stayline_gateway.bridge.output.playout_clock import PlayoutClock
from tests.support.sounds import noise


def beginnings(sent_at_ms, pauses_at_ms=None):
    """Two replies of half a second are sent in pieces of 100 ms. Return each timed report, with its offset in ms."""
    playout, reports, now_ms = Playout(), [], 0
    playout.start(Position(), reports.append, PlayoutClock(lambda: now_ms))
    for seq, response_id in enumerate("ab"):
        playout.add(seq, 0, 0, response_id, noise(500))
    for now_ms in sent_at_ms:
        if now_ms == pauses_at_ms:
            playout.pause()
        playout.resume()
        playout.take(100 * SAMPLES_PER_MS)
    timed = (report for report in reports if report.played_at_ms is not None)
    return [(report.response_id, report.samples // SAMPLES_PER_MS, report.played_at_ms) for report in timed]


def test_speech_that_is_sent_ahead_is_played_after_what_is_queued():
    assert beginnings([50, 50, 50, 150, 250, 350]) == [("a", 0, 50), ("b", 0, 550)]


def test_a_gateway_that_has_frozen_says_where_the_speech_went_on():
    assert beginnings([0, 100, 2700, 2700]) == [("a", 0, 0), ("a", 200, 2700)]


def test_jitter_is_no_break_until_it_adds_up():
    assert beginnings([0, 190, 380, 570]) == [("a", 0, 0), ("a", 300, 570)]


def test_speech_that_is_played_again_begins_anew():
    assert beginnings([0, 100, 200], pauses_at_ms=200) == [("a", 0, 0), ("a", 0, 200)]
