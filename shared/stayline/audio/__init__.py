"""The one audio format inside Stayline: 16-bit little-endian mono PCM at 24 kHz."""

import math

import numpy as np
import numpy.typing as npt
import soxr

SAMPLE_RATE = 24_000
SAMPLE_BYTES = 2
SAMPLES_PER_MS = SAMPLE_RATE // 1000
BYTES_PER_MS = SAMPLES_PER_MS * SAMPLE_BYTES

Samples = npt.NDArray[np.float32]
# The level, of full scale, above which peaks are limited.
_LIMITER_FROM = 0.8


def to_float(pcm: bytes) -> Samples:
    return np.frombuffer(pcm, "<i2").astype(np.float32) / np.float32(32768)


def to_pcm(samples: Samples) -> bytes:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype("<i2").tobytes()


def finite(samples: Samples) -> Samples:
    """Make untrusted floats safe: NaN becomes silence, and the rest is clipped to full scale."""
    return np.where(np.isnan(samples), np.float32(0), np.clip(samples, -1, 1))


def rms(pcm: bytes) -> float:
    samples = np.frombuffer(pcm, "<i2").astype(np.float32)
    return math.sqrt(samples.dot(samples) / len(samples)) / 32768


def amplified(pcm: bytes, gain_db: float) -> bytes:
    """Peaks that a gain would clip are rounded off."""
    if not (gain_db and pcm):
        return pcm
    samples = to_float(pcm) * np.float32(10 ** (gain_db / 20))
    if gain_db > 0:
        excess, room = np.maximum(np.abs(samples) - _LIMITER_FROM, 0), 1 - _LIMITER_FROM
        samples -= np.sign(samples) * (excess - room * np.tanh(excess / room))
    return to_pcm(samples)


def resample(samples: Samples, from_hz: int, to_hz: int) -> Samples:
    if from_hz == to_hz:
        return samples
    return np.asarray(soxr.resample(samples, from_hz, to_hz), np.float32)


def split(pcm: bytes, duration_ms: int) -> list[bytes]:
    """Cut audio into pieces of `duration_ms`, of which the last may be shorter."""
    size = duration_ms * BYTES_PER_MS
    return [pcm[start : start + size] for start in range(0, len(pcm), size)]


def level_db(pcm: bytes) -> float:
    """In dB of full scale. Silence, and no audio at all, are at -120."""
    return 20 * math.log10(max(rms(pcm) if pcm else 0, 1e-6))
