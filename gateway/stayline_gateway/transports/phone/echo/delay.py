"""Finds how late our speech comes back, by cross-correlation. AEC3's own search ends at about half a second."""

from typing import NamedTuple

import numpy as np

from stayline.audio import Samples
from stayline.audio.formats import G711_RATE
from stayline_gateway.transports.phone.echo.reference import MAX_DELAY, MAX_LATENESS, ReferenceSignal

# The caller's audio may have been placed too early, so an echo can seem to come before its cause.
_MIN_DELAY = -MAX_LATENESS
# How much of the caller's latest audio is compared. The short stretch finds a new echo at once. The long one finds an
# echo under the caller's own voice, or one that a codec has changed.
MIN_WINDOW, _SHORT_WINDOW, LONG_WINDOW = (G711_RATE * ms // 1000 for ms in (60, 80, 360))
# The correlation over the short stretch that two different voices do not reach. It falls with the stretch's length.
_CLEAR, _CLEAR_FALL = 0.7, 0.4
# Whitening leaves less than this share of a steady tone, and that is noise. So a tone is also compared as it is.
_TONE_SHARE, _CLEAR_TONE, _CLEAR_TONE_FALL = 0.1, 0.97, 0.02
# An echo that a line has spread over some milliseconds reaches only this share of that.
_FAINT = 0.45
# No line returns more than this share of our amplitude. A match above it is a caller who sounds like us.
_MAX_GAIN = 0.8
_FFT_SIZE = 16_384
# The floor, as a share of the power, keeps the whitening filter from raising bands that hold only noise.
_WHITENING_ORDER, _WHITENING_FLOOR = 8, 0.02
_LAGS = np.abs(np.subtract.outer(np.arange(_WHITENING_ORDER), np.arange(_WHITENING_ORDER)))


class Match(NamedTuple):
    """The caller's last `length` samples are like ours of `delay` samples before, times `gain`."""

    delay: int
    gain: float
    length: int
    # Otherwise the likeness may be chance.
    is_clear: bool


def find_echoes(heard: Samples, end: int, reference: ReferenceSignal) -> list[Match]:
    """`heard` is the caller's audio up to the position `end`. Just after a change of delay, two delays match."""
    if not (played := reference.read(end - len(heard) - MAX_DELAY, end - _MIN_DELAY)).any():
        return []
    # Any two voices of one pitch are alike in their strongest harmonics. With a flat spectrum, only an echo is alike.
    whitening = whitening_filter(heard)
    flat = filtered(heard, whitening)
    found = _matches(flat, filtered(played, whitening), _CLEAR, _CLEAR_FALL)
    if flat.dot(flat) < _TONE_SHARE * heard.dot(heard) and not any(match.is_clear for match in found):
        plain = _matches(heard[_WHITENING_ORDER:], played[_WHITENING_ORDER:], _CLEAR_TONE, _CLEAR_TONE_FALL)
        found += [match for match in plain if match.is_clear]
    return found


def _matches(heard: Samples, played: Samples, clear: float, fall: float) -> list[Match]:
    spectrum, energies = np.fft.rfft(played, _FFT_SIZE), np.cumsum(np.square(played), dtype=np.float64)
    count, found = MAX_DELAY - _MIN_DELAY, list[Match]()
    for length in sorted({min(_SHORT_WINDOW, len(heard)), len(heard)}):
        window, first = heard[-length:], len(heard) - length + 1
        products = np.fft.irfft(spectrum * np.fft.rfft(window, _FFT_SIZE).conj())[first : first + count]
        energy = (energies[first + length - 1 :][:count] - energies[first - 1 :][:count]).astype(np.float32)
        gains = products / (energy + 1e-9)
        explained = np.where(np.abs(gains) < _MAX_GAIN, gains * products, 0)
        peak = int(explained.argmax())
        correlation = float(np.sqrt(explained[peak] / (window.dot(window) + 1e-12)))
        if (margin := correlation / (clear * (_SHORT_WINDOW / length) ** fall)) > _FAINT:
            found.append(Match(MAX_DELAY - 1 - peak, float(gains[peak]), length + _WHITENING_ORDER, margin >= 1))
    return found


def whitening_filter(samples: Samples) -> Samples:
    """The filter that makes the spectrum of `samples` flat, by linear prediction."""
    lagged = np.array([samples[lag:].dot(samples[: len(samples) - lag]) for lag in range(_WHITENING_ORDER + 1)], float)
    floor = np.eye(_WHITENING_ORDER) * (lagged[0] * _WHITENING_FLOOR + 1e-12)
    return np.array([1, *-np.linalg.solve(lagged[_LAGS] + floor, lagged[1:])], np.float32)


def filtered(samples: Samples, taps: Samples) -> Samples:
    """The result lacks the first samples, for which the filter has no past."""
    return np.asarray(np.convolve(samples, taps, "valid"), np.float32)
