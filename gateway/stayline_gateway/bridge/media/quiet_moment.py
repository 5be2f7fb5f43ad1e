"""Finds the moment at which a phone or WebRTC call can move to another gateway. It does no I/O and reads no clock.

What such a caller says between two connections is lost. So a moment is quiet only if the caller is neither speaking,
nor pausing, nor about to answer. It goes by the level of the sound, since the worker's detector is late by its way
through Redis, and may be turned off.
"""

import heapq
import math
from collections import deque

from stayline import audio
from stayline.audio.formats import NATIVE, convert
from stayline_gateway.bridge.transport import Voice

# While the assistant speaks, the caller must have been silent for longer than between two groups of digits, and so much
# speech must be left that no answer is due.
_PAUSE_S, _SPEECH_LEFT_S = 1.5, 1.0
# Otherwise both must have been silent for longer than a caller thinks about a question.
_IDLE_S = 4.0
# Audio that has not come for this long may be held up on its way. Opus sends a frame each 0.4 s even in silence.
_STALL_S = 0.6

_BLOCK_BYTES = 100 * audio.BYTES_PER_MS
# In dB of full scale. Sound is silence if it is very soft, or soft and steady, or far below the caller's voice.
_SILENCE_DB, _MAX_NOISE_DB, _NOISE_RANGE_DB, _BELOW_VOICE_DB = -55, -30, 8, 15
# The caller's voice is as loud as this many blocks have been, which a click or a cough does not reach.
_VOICE_BLOCKS = 5


class QuietMoment:
    def __init__(self, now: float) -> None:
        # When audio last came, when the caller last may have done what the levels miss, and when the assistant spoke.
        self._heard_at = self._busy_at = self._spoke_at = now
        self._pcm = b""
        # The level of each block with the time at which it came, and a heap of the highest levels.
        self._levels: deque[tuple[float, float]] = deque()
        self._loudest = [-math.inf] * _VOICE_BLOCKS

    def hear(self, voice: Voice, now: float) -> None:
        if now - self._heard_at > _STALL_S:
            self._busy_at = now
        self._heard_at = now
        self._pcm += convert(voice.data, voice.format, NATIVE)
        while len(self._pcm) >= _BLOCK_BYTES:
            level, self._pcm = audio.level_db(self._pcm[:_BLOCK_BYTES]), self._pcm[_BLOCK_BYTES:]
            self._levels.append((now, level))
            heapq.heappushpop(self._loudest, level)
        while self._levels and now - self._levels[0][0] > _IDLE_S:
            self._levels.popleft()

    def note_keying(self, now: float) -> None:
        self._busy_at = now

    def has_come(self, now: float, speech_left_s: float) -> bool:
        """Ask often. `speech_left_s` is how much of the assistant's speech is waiting to be played."""
        if speech_left_s:
            self._spoke_at = now
        if now - self._heard_at > _STALL_S and now - self._heard_at < _IDLE_S:
            return False
        if speech_left_s >= _SPEECH_LEFT_S:
            return self._is_silent_since(now - _PAUSE_S)
        return now - self._spoke_at >= _IDLE_S and self._is_silent_since(now - _IDLE_S)

    def _is_silent_since(self, since: float) -> bool:
        if self._busy_at > since:
            return False
        if not (levels := [level for at, level in self._levels if at >= since]):
            return True
        peak = max(*levels, audio.level_db(self._pcm))
        is_noise = peak < min(_MAX_NOISE_DB, min(levels) + _NOISE_RANGE_DB)
        return peak < _SILENCE_DB or is_noise or peak < self._loudest[0] - _BELOW_VOICE_DB
