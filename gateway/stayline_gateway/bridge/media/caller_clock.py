"""Works out when the audio of a phone or a peer connection was spoken. It does no I/O and reads no clock.

Such audio is made in real time, and may be held up on its way. The sender's timestamps, or else the count of samples,
say how far apart two frames were spoken. No frame comes before it was spoken, so the frame that was delayed least ties
the sender's clock to ours. Times are the call's age in milliseconds.
"""

import math
from typing import Literal

from stayline.audio import SAMPLES_PER_MS
from stayline.domain.commands import AudioTiming
from stayline_gateway.bridge.transport import Voice

# Some carriers stamp a frame as it reaches them, so their timestamps waver by this much.
_TIMESTAMP_JITTER_MS = 60
# Without timestamps, a frame that comes this much later than the last one may follow a gap.
_STALL_MS = 150
# A shorter loss takes no word with it.
_MIN_LOSS_MS = 120
# Frames that are early by less change nothing. Those that are early again this soon are catching up.
_EARLY_MS, _BURST_MS = 10, 250
# How often the sender's clock is checked for being slow, and by what share it can be.
_CHECK_EVERY_MS, _MAX_DRIFT = 2000, 0.02


class CallerClock:
    def __init__(self) -> None:
        # When the next frame begins, if it follows the last: by our clock, and by the sender's.
        self._next_ms = -math.inf
        self._next_timestamp_ms: float | None = None
        self._arrived_ms = self._timed_ms = -math.inf
        # The least by which a frame has been late since the last timing.
        self._least_late_ms = math.inf
        self._has_lost_input = False

    def note_lost_input(self) -> None:
        """Some frames that were timed have not reached the worker."""
        self._has_lost_input = True

    def time(self, voice: Voice, now_ms: int) -> AudioTiming | None:
        """None for a frame that simply follows the last."""
        duration_ms = voice.format.samples_in(voice.data) / SAMPLES_PER_MS
        skipped_ms = self._skipped_ms(voice.timestamp_ms, duration_ms)
        latest_ms = now_ms - duration_ms
        late_ms = latest_ms - self._next_ms
        self._least_late_ms = min(self._least_late_ms, late_ms)
        is_loss = (voice.lost_ms if voice.lost_ms is not None else skipped_ms or 0) > _MIN_LOSS_MS
        is_loss, self._has_lost_input = is_loss or self._has_lost_input, False

        kind: Literal["gap", "catch_up", "drift"] | None = None
        if skipped_ms is None and min(late_ms, latest_ms - self._arrived_ms) > _STALL_MS:
            kind, self._next_ms = "gap", latest_ms
        elif skipped_ms or is_loss:
            kind, self._next_ms = "gap", min(self._next_ms + (skipped_ms or 0), latest_ms)
        elif late_ms < -_EARLY_MS:
            kind, self._next_ms = "catch_up" if now_ms - self._timed_ms < _BURST_MS else "drift", latest_ms
        elif now_ms - self._timed_ms >= _CHECK_EVERY_MS:
            most_ms = math.inf if skipped_ms is None else _MAX_DRIFT * _CHECK_EVERY_MS
            kind, self._next_ms = "drift", self._next_ms + min(self._least_late_ms, most_ms)

        spoken_ms = self._next_ms
        self._next_ms, self._arrived_ms = spoken_ms + duration_ms, now_ms
        if kind is None:
            return None
        self._timed_ms, self._least_late_ms = now_ms, math.inf
        return AudioTiming(round(spoken_ms), kind, is_loss)

    def _skipped_ms(self, timestamp_ms: int | None, duration_ms: float) -> float | None:
        """How much time without audio the sender's clock shows before a frame. None if it cannot tell."""
        expected_ms = self._next_timestamp_ms
        if timestamp_ms is None:
            self._next_timestamp_ms = None
            return None
        if expected_ms is not None and abs(timestamp_ms - expected_ms) <= _TIMESTAMP_JITTER_MS:
            self._next_timestamp_ms = expected_ms + duration_ms
            return 0
        self._next_timestamp_ms = timestamp_ms + duration_ms
        return timestamp_ms - expected_ms if expected_ms is not None and timestamp_ms > expected_ms else None
