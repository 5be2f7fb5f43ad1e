"""The echo's path as a linear filter, whose estimate can be subtracted without harm to a caller who is speaking.

Least squares gives it at once from the first 80 ms of an echo. From there it adapts as a Kalman filter in the frequency
domain (Enzner and Vary, 2006), which learns less from a frame the more of the caller's voice is in it.
"""

import numpy as np
import numpy.typing as npt

from stayline.audio import Samples
from stayline_gateway.transports.phone.carrier import FRAME_BYTES
from stayline_gateway.transports.phone.echo.delay import Match, filtered, whitening_filter
from stayline_gateway.transports.phone.echo.reference import ReferenceSignal

FRAME = FRAME_BYTES
# The filter spans 32 ms, of which 4 come before the echo's peak. Least squares finds the first 12: from 100 unknowns
# on, OpenBLAS would start threads that spin.
_TAPS, _FITTED_TAPS, _LEAD, _FFT_SIZE = 256, 96, 32, 512
# The correlation's peak and the filter's strongest tap may be this many samples apart.
_PEAK_ERROR = 2
# A fit changes the path by at most this power. The caller's voice misleads it so many times more than noise would.
_MAX_CHANGE, _CAUTION = 0.25, 3
# A path explains a sound if it leaves less than this share of its power.
_EXPLAINED = 0.4
# Learning costs ten times as much as an estimate, so a path that is no longer young takes one step in so many frames.
_YOUNG_FRAMES, _LEARNING_STRIDE = 24, 3
# The share of the path's power that is unknown after a fit, and that may change in a step.
_UNKNOWN, _CHANGE = 0.01, 0.0003
# Two clocks drift apart, and so the delay creeps. These shares of a frame's error in timing go to the delay and to its
# rate, and less the more of the frame is unexplained.
_TIMING_GAIN, _DRIFT_GAIN, _TIMING_CAUTION = 0.6, 0.12, 30
# In samples for each frame: 500 parts in a million.
_MAX_DRIFT = 0.0005 * FRAME
# A spectrum times this is how its signal changes for each sample of further delay.
_DELAYING = (-2j * np.pi * np.fft.rfftfreq(_FFT_SIZE)).astype(np.complex64)


class EchoPath:
    """Each method's `heard` is the caller's audio up to the position `end`."""

    def __init__(self, reference: ReferenceSignal, delay: int, taps: Samples, drift: float = 0.0) -> None:
        self._reference, self._delay, self._taps, self._drift = reference, delay, taps, drift
        self._response, self._frames = np.fft.rfft(taps, _FFT_SIZE), 0
        self._uncertainty = np.full(len(self._response), _UNKNOWN * taps.dot(taps), np.float32)
        self._unexplained = np.zeros(len(self._response), np.float32)

    @classmethod
    def guesses(cls, reference: ReferenceSignal, match: Match, former: "EchoPath | None") -> list["EchoPath"]:
        """A plain echo, and the `former` path at the new delay: each reply meets the carrier's frames differently."""
        plain = np.zeros(_TAPS, np.float32)
        plain[_LEAD] = match.gain
        found = [cls(reference, match.delay, plain)]
        if former:
            taps = np.roll(former._taps, _LEAD - int(np.abs(former._taps).argmax()))
            errors = range(-_PEAK_ERROR, _PEAK_ERROR + 1)
            found += [cls(reference, match.delay + error, taps, former._drift) for error in errors]
        return found

    def is_near(self, other: "EchoPath") -> bool:
        return abs(self._delay - other._delay) <= _LEAD // 2

    def residual(self, heard: Samples, end: int) -> Samples:
        return heard - filtered(self._played(end, len(heard) + _TAPS - 1), self._taps)

    def explains(self, heard: Samples, end: int) -> bool:
        whitening, residual = whitening_filter(heard), self.residual(heard, end)
        pairs = ((residual, heard), (filtered(residual, whitening), filtered(heard, whitening)))
        return all(power(left) < _EXPLAINED * power(whole) for left, whole in pairs)

    def fitted(self, heard: Samples, end: int) -> "EchoPath":
        """The path that best explains `heard`. It stays near this one where `heard` says little."""
        whitening = whitening_filter(error := self.residual(heard, end))
        error, played = filtered(error, whitening), filtered(self._played(end, len(heard) + _FITTED_TAPS), whitening)
        covariance, target = _covariance(played.astype(float), len(error)), np.correlate(played[1:], error)[::-1]
        total = left = float(error.dot(error))
        tap_variance = min(total / (covariance[_LEAD, _LEAD] + 1e-9), _MAX_CHANGE) / _FITTED_TAPS + 1e-12
        for _ in range(2):  # The first round tells how much of the error is no echo.
            ridge = _CAUTION * left / len(error) / tap_variance + 1e-9
            change = np.linalg.solve(covariance + ridge * np.eye(_FITTED_TAPS), target)
            left = max(total - 2 * change.dot(target) + (covariance * np.outer(change, change)).sum(), 0.0)
        taps = self._taps.copy()
        taps[:_FITTED_TAPS] += change
        return EchoPath(self._reference, self._delay, taps, self._drift)

    def cause(self, end: int) -> Samples:
        """The frame of our speech whose echo ends just after the position `end`."""
        return self._played(end, FRAME)

    def estimate(self, heard: Samples, end: int) -> Samples:
        """Return the echo in a frame, and then perhaps learn from that frame."""
        window = self._played(end, _FFT_SIZE)
        echo = filtered(window[-FRAME - _TAPS + 1 :], self._taps)
        self._frames += 1
        stride = 1 if self._frames <= _YOUNG_FRAMES else _LEARNING_STRIDE
        if self._frames % stride == 0:
            played = np.fft.rfft(window)
            self._follow_drift(played, heard - echo, stride)
            self._learn(played, heard - echo)
        return echo

    def _follow_drift(self, played: npt.NDArray[np.complexfloating], error: Samples, frames: int) -> None:
        slope = np.fft.irfft(played * self._response * _DELAYING)[-FRAME:]
        lateness = float(error.dot(slope) / (slope.dot(slope) + _TIMING_CAUTION * error.dot(error) + 1e-9))
        self._drift = min(max(self._drift + _DRIFT_GAIN * lateness / frames, -_MAX_DRIFT), _MAX_DRIFT)
        self._response *= np.exp(_DELAYING * (self._drift * frames + _TIMING_GAIN * lateness))

    def _learn(self, played: npt.NDArray[np.complexfloating], error_samples: Samples) -> None:
        padded = np.zeros(_FFT_SIZE, np.float32)
        padded[-FRAME:] = error_samples
        error, share = np.fft.rfft(padded), FRAME / _FFT_SIZE
        played_power = np.square(np.abs(played))
        self._unexplained = 0.5 * (self._unexplained + np.square(np.abs(error)))
        step = self._uncertainty / (self._uncertainty * played_power + self._unexplained / share + 1e-9)
        self._taps = np.asarray(np.fft.irfft(self._response + step * played.conj() * error)[:_TAPS], np.float32)
        self._response = np.fft.rfft(self._taps, _FFT_SIZE)
        self._uncertainty *= (1 - _CHANGE) * (1 - share * step * played_power)
        self._uncertainty += _CHANGE * np.square(np.abs(self._response))

    def _played(self, end: int, count: int) -> Samples:
        return self._reference.read(end - self._delay + _LEAD - count, end - self._delay + _LEAD)


def power(samples: Samples) -> float:
    return float(samples.dot(samples)) / len(samples)


def _covariance(played: npt.NDArray[np.float64], count: int) -> npt.NDArray[np.float64]:
    """The last `count` samples times themselves, for each pair of lags. Each row follows from the one above it."""
    matrix = np.empty((_FITTED_TAPS, _FITTED_TAPS))
    matrix[0] = matrix[:, 0] = np.correlate(played[1:], played[-count:])[::-1]
    entering, leaving = played[_FITTED_TAPS - 1 : 0 : -1], played[:-_FITTED_TAPS:-1]
    changes = np.outer(entering, entering) - np.outer(leaving, leaving)
    for row in range(1, _FITTED_TAPS):
        matrix[row, 1:] = matrix[row - 1, :-1] + changes[row - 1]
    return matrix
