"""Made-up audio in the server's format."""

import numpy as np

from stayline import audio


def noise(duration_ms, seed=0, level=0.2):
    """Loud enough to be speech to the echo engine, and different at every sample."""
    count = duration_ms * audio.SAMPLES_PER_MS
    return audio.to_pcm(np.random.default_rng(seed).uniform(-level, level, count).astype(np.float32))


def silence(duration_ms):
    return bytes(duration_ms * audio.BYTES_PER_MS)
