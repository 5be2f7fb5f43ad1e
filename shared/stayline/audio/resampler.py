"""A streaming resampler whose whole state is a value that can be stored, which no resampling library offers."""

import functools
import math

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

# The resampler's filter: its reach to each side in periods of the lower rate, which is also its delay, and the share
# of that rate's band that it passes. It is in fixed point, so that every machine computes the same samples.
_REACH = 16
_PASSBAND = 0.95
_MAX_PHASES = 256
_FRACTION_BITS = 14

Pcm = npt.NDArray[np.int16]


def resample(samples: Pcm, from_hz: int, to_hz: int, history: bytes, phase: int) -> tuple[Pcm, bytes, int]:
    """Return the output, and the `history` and `phase` to pass with the next samples."""
    common = math.gcd(from_hz, to_hz)
    # Positions count in steps of which `up` make an input sample and `down` an output sample.
    up, down = to_hz // common, from_hz // common
    kernels = _kernels(up, down)
    phases, taps = kernels.shape
    known = np.concatenate([np.frombuffer(history or bytes(2 * (taps - 1)), "<i2"), samples])
    positions = np.arange(phase, len(samples) * up, down)
    windows = sliding_window_view(known.astype(np.int32), taps)[positions // up]
    sums = np.einsum("ij,ij->i", windows, kernels[positions % up * phases // up])
    output = np.clip((sums + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS, -32768, 32767).astype("<i2")
    return output, known[1 - taps :].tobytes(), phase + len(positions) * down - len(samples) * up


@functools.lru_cache(32)
def _kernels(up: int, down: int) -> npt.NDArray[np.int32]:
    """A sinc under a Blackman window, once for each place between two input samples where an output can fall."""
    stretch = max(down / up, 1)
    reach, phases = math.ceil(_REACH * stretch), min(up, _MAX_PHASES)
    distance = np.arange(1 - reach, reach + 1) - np.arange(phases)[:, None] / phases
    angle = np.pi * distance / reach
    kernels = np.sinc(distance * _PASSBAND / stretch) * (0.42 + 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle))
    scaled: npt.NDArray[np.float64] = kernels / kernels.sum(axis=1, keepdims=True) * (1 << _FRACTION_BITS)
    return np.rint(scaled).astype(np.int32)
