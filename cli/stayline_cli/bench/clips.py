"""The speech that a bench says."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stayline import audio
from stayline.domain.errors import StartupError
from stayline_cli.talk import sound_files

_WINDOW_MS = 10
# 26 dB under the loudest moment: above the noise of a room, and below a last soft consonant.
_SILENCE_THRESHOLD = 0.05


def trimmed(pcm: bytes) -> bytes:
    """Cut off the silence at both ends, since latencies are counted from the first and the last sound."""
    size = _WINDOW_MS * audio.BYTES_PER_MS
    windows = audio.to_float(pcm[: len(pcm) - len(pcm) % size]).reshape(-1, size // audio.SAMPLE_BYTES)
    loudness = windows.std(axis=1)
    (loud,) = np.nonzero(loudness > _SILENCE_THRESHOLD * loudness.max(initial=0))
    return pcm[loud[0] * size : (loud[-1] + 1) * size] if len(loud) else b""


def read(files: Sequence[Path]) -> list[bytes]:
    clips = [trimmed(sound_files.read(file)) for file in files]
    if b"" in clips:
        raise StartupError(f"{files[clips.index(b'')]} holds only silence.")
    return clips
