"""WebRTC's noise suppression, for the detector alone: a recognizer makes more mistakes on what it leaves."""

import asyncio

import numpy as np
import pywebrtc_audio

from stayline.audio import BYTES_PER_MS, SAMPLE_BYTES

# The suppressor has no 24 kHz. It works as well on our samples taken for 16 kHz, of which it takes 160 at a time.
_RATE, _BLOCK_BYTES = 16_000, 160 * SAMPLE_BYTES
# Steady noise is lowered by 18 dB.
_LEVEL = 2
# More audio than this would hold up the event loop.
_MAX_INLINE_BYTES = 1000 * BYTES_PER_MS


class Denoiser:
    """One session's. It learns the noise within a second, so a worker that takes over starts with a new one."""

    def __init__(self) -> None:
        self._suppressor = pywebrtc_audio.NoiseSuppressor(_RATE, level=_LEVEL)
        self._unprocessed, self._cleaned = b"", bytes(_BLOCK_BYTES)

    async def clean(self, pcm: bytes) -> bytes:
        """Return as much audio as was given, about 10 ms late."""
        return await asyncio.to_thread(self._clean, pcm) if len(pcm) > _MAX_INLINE_BYTES else self._clean(pcm)

    def _clean(self, pcm: bytes) -> bytes:
        waiting = self._unprocessed + pcm
        if whole := len(waiting) - len(waiting) % _BLOCK_BYTES:
            self._cleaned += self._suppressor.process(np.frombuffer(waiting[:whole], np.int16)).tobytes()
        cleaned, self._cleaned, self._unprocessed = (
            self._cleaned[: len(pcm)],
            self._cleaned[len(pcm) :],
            waiting[whole:],
        )
        return cleaned
