"""What we have played, laid out on the clock of the caller's audio. A position counts that audio's samples."""

import numpy as np

from stayline.audio import Samples
from stayline.audio.formats import G711_RATE
from stayline_gateway.bridge.transport import Voice

# Enough for the longest echo, behind a carrier that has held the caller's audio back for several seconds.
_KEPT = 10 * G711_RATE
# The caller's clock may run slower than ours by this share.
_MAX_DRIFT = 0.01
# A smaller step in a carrier's timestamps is their jitter, and no lost frame.
_MIN_GAP = G711_RATE * 10 // 1000
# Without timestamps, frames that are this late were either held back or follow a gap. A few of them tell which: after
# a gap they are all about equally late, and those that were held back come in a burst.
MAX_LATENESS, _LATE_FRAMES, _EQUALLY_LATE = G711_RATE // 5, 4, G711_RATE * 45 // 1000
# An echo may be a second late. The rest is for the way to the carrier, and for speech that an earlier stream queued.
MAX_DELAY = G711_RATE * 14 // 10


class ReferenceSignal:
    """The place of our speech is right only to within the network's delay, and that differs for each reply."""

    def __init__(self) -> None:
        self._samples, self.end = np.zeros(0, np.float32), -_KEPT
        # When all that was added will have been played, on our clock.
        self._plays_until = -np.inf
        # The position of the caller's next sample, and the positions at which our clock and the carrier's read zero.
        self._received = 0
        self._our_zero: float | None = None
        self._carriers_zero: int | None = None
        # Late frames that have no place yet, and how late each was.
        self._late: list[tuple[Voice, int]] = []
        self._has_received = False

    def place(self, voice: Voice, now: float) -> list[tuple[int, Voice]]:
        """Take the caller's next audio. Return all whose place is known by now, each with its position."""
        position = self._position_at(now)
        if not self._has_received:
            self._has_received, self._received = True, position - len(voice)
        if voice.timestamp_ms is not None:
            self._skip_to(voice.timestamp_ms * G711_RATE // 1000)
        lateness = position - self._received - sum(len(each) for each, _ in self._late) - len(voice)
        self._late.append((voice, lateness))
        if voice.timestamp_ms is None and lateness > MAX_LATENESS and position < self.end + MAX_DELAY:
            if len(self._late) < _LATE_FRAMES:
                return []
            least, *_, most = sorted(lateness for _, lateness in self._late)
            if most - least < _EQUALLY_LATE:
                self._received += least
        placed = self.place_late()
        # The frame that was quickest to come says best what time it is at the carrier.
        assert self._our_zero is not None
        self._our_zero = max(self._our_zero - _MAX_DRIFT * len(voice), self._received - now * G711_RATE)
        return placed

    def place_late(self) -> list[tuple[int, Voice]]:
        """The frames that still wait for their place follow on from the last."""
        placed = []
        for voice, _ in self._late:
            placed.append((self._received, voice))
            self._received += len(voice)
        self._late.clear()
        return placed

    def follows_on(self, at: float) -> bool:
        """Whether speech that begins at that time comes right after what was added before."""
        return at < self._plays_until + 0.001

    def add(self, samples: Samples, at: float) -> None:
        """The carrier will begin to play `samples` at that time of our clock."""
        pause = 0 if self.follows_on(at) else max(self._position_at(at) - self.end, 0)
        silence = np.zeros(min(pause, _KEPT), np.float32)
        self._samples = np.concatenate([self._samples, silence, samples])[-_KEPT:]
        self.end += pause + len(samples)
        self._plays_until = at + len(samples) / G711_RATE

    def cut(self, at: float) -> None:
        """The carrier plays nothing from that time on."""
        if at < self._plays_until:
            unplayed = min(round((self._plays_until - at) * G711_RATE), len(self._samples))
            self._samples = self._samples[: len(self._samples) - unplayed]
            self.end, self._plays_until = self.end - unplayed, at

    def read(self, start: int, end: int) -> Samples:
        """Silence stands for all that is not known."""
        first = self.end - len(self._samples)
        if first <= start and end <= self.end:
            return self._samples[start - first : end - first]
        found = np.zeros(end - start, np.float32)
        if (low := max(start, first)) < (high := min(end, self.end)):
            found[low - start : high - start] = self._samples[low - first : high - first]
        return found

    def _skip_to(self, stamped: int) -> None:
        if self._carriers_zero is None:
            self._carriers_zero = self._received - stamped
        if self._carriers_zero + stamped >= self._received + _MIN_GAP:
            self._received = self._carriers_zero + stamped

    def _position_at(self, time: float) -> int:
        if self._our_zero is None:
            self._our_zero = -time * G711_RATE
        return round(self._our_zero + time * G711_RATE)
