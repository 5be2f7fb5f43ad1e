"""Made-up audio in the server's format."""

import numpy as np

from stayline import audio


def noise(duration_ms, seed=0, level=0.2):
    """Loud enough to be speech to the echo engine, and different at every sample."""
    count = duration_ms * audio.SAMPLES_PER_MS
    return audio.to_pcm(np.random.default_rng(seed).uniform(-level, level, count).astype(np.float32))


def silence(duration_ms):
    return bytes(duration_ms * audio.BYTES_PER_MS)


def tone(duration_ms, rate=audio.SAMPLE_RATE, hz=1000):
    times = np.arange(duration_ms * rate // 1000) / rate
    return audio.to_pcm((0.5 * np.sin(2 * np.pi * hz * times)).astype(np.float32))


def tone_quality(pcm, rate=audio.SAMPLE_RATE, hz=1000):
    """The amplitude of a tone, and how many decibels all else is from it. The first and last 10 ms do not count."""
    samples = audio.to_float(pcm)[rate // 100 : -rate // 100].astype(np.float64)
    angles = 2 * np.pi * hz * np.arange(len(samples)) / rate
    weights, (rest,), *_ = np.linalg.lstsq(np.stack([np.sin(angles), np.cos(angles)], axis=1), samples)
    return np.hypot(*weights), 10 * np.log10(rest / np.sum(samples**2))
