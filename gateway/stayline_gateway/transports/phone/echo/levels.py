"""Tells the caller's voice from what subtraction leaves of an echo, by the levels that this line has had."""

from collections import deque

# The line's noise is its quietest recent frame, and at least -70 dBFS.
_NOISE_FRAMES, _MIN_NOISE = 75, 1e-7
# A stream may begin in the middle of an echo. So its noise is at most -55 dBFS for so many frames, and then -45 dBFS.
_FIRST_FRAMES, _FIRST_NOISE, _EARLY_NOISE = 10, 3e-6, 3e-5
# The peaks of noise have so many times its power.
_NOISE_PEAK = 4.0
# The leak is the share of an echo's power that subtraction leaves. It is learnt from the best quarter of recent frames,
# since the caller may speak in the others. G.711 itself leaves the least.
_MIN_FRAMES, _LEAK_FRAMES, _LEAK_RANK, _MIN_LEAK = 4, 200, 0.25, 3e-4
# A sound is the caller's from so many times the leak, and surely from this share of the echo: to begin, and to go on.
_TO_BEGIN, _TO_GO_ON = (30.0, 0.4), (2.0, 0.01)


class Levels:
    """All levels are powers. `left` is that of a frame after subtraction, and `echo` that of the echo in it."""

    def __init__(self) -> None:
        self._powers, self.noise = deque([_EARLY_NOISE], maxlen=_NOISE_FRAMES), _FIRST_NOISE
        self._leaks, self._leak = deque[float](maxlen=_LEAK_FRAMES), 1.0

    def note(self, left: float, echo: float) -> None:
        self._powers.append(max(left, _MIN_NOISE))
        self.noise = min(self._powers) if len(self._powers) > _FIRST_FRAMES else min(*self._powers, _FIRST_NOISE)
        if echo > _NOISE_PEAK * self.noise:
            self._leaks.append(max((left - self.noise) / echo, _MIN_LEAK))
            if len(self._leaks) >= _MIN_FRAMES:
                self._leak = sorted(self._leaks)[int(_LEAK_RANK * len(self._leaks))]

    def is_audible(self, echo: float) -> bool:
        return echo > self.noise / _NOISE_PEAK

    def is_other_sound(self, left: float, echo: float) -> bool:
        return left > self._most_left(echo, *_TO_BEGIN) + _NOISE_PEAK * self.noise

    def may_be_other_sound(self, left: float, echo: float) -> bool:
        return left > self._most_left(echo, *_TO_GO_ON)

    def _most_left(self, echo: float, margin: float, max_share: float) -> float:
        return min(margin * self._leak, max_share) * echo
