"""The bitrate that a video's sender is told to keep to. It reads no clock.

A sender slows down by itself when packets are lost. But before a slow uplink loses any, its queue grows, and delays the
caller's voice. That shows in the round trips of the gateway's probes.
"""

import math
from collections import deque

from stayline.domain.limits import VIDEO_BITS_PER_S

MIN_BITS_PER_S = 50_000
_MAX_QUEUE_S = 0.15
_DECREASE, _INCREASE = 0.6, 1.1
# The round trip without a queue is the shortest of so many intervals. It changes with the client's network.
_REMEMBERED_INTERVALS = 30


class BitrateControl:
    def __init__(self) -> None:
        self._bits_per_s = VIDEO_BITS_PER_S
        self._shortest_s = deque([math.inf], maxlen=_REMEMBERED_INTERVALS)

    def note_round_trip(self, seconds: float) -> None:
        self._shortest_s[-1] = min(self._shortest_s[-1], seconds)

    def end_interval(self) -> int:
        """Return the bits a second for the next. A key frame's burst slows only some of an interval's probes."""
        is_queueing = self._shortest_s[-1] > min(self._shortest_s) + _MAX_QUEUE_S
        self._shortest_s.append(math.inf)
        wanted = int(self._bits_per_s * (_DECREASE if is_queueing else _INCREASE))
        self._bits_per_s = min(max(wanted, MIN_BITS_PER_S), VIDEO_BITS_PER_S)
        return self._bits_per_s
