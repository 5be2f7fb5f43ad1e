"""Voice activity, by Silero's model."""

from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from stayline import audio
from stayline_worker.engines.cascade.onnx import onnx_session
from stayline_worker.engines.lane import Lane

RATE = 16_000
# The model takes 32 ms at a time, after the last 4 ms of the frame before.
FRAME = 512
_CONTEXT = 64
# Input kept between calls, and output cut at each end, so that the resampler's edges never reach the model.
_OVERLAP_IN, _MARGIN_OUT = 96, 32


def has_speech(scores: Sequence[float]) -> bool:
    return sum(score >= 0.5 for score in scores) >= 2


class Silero:
    def __init__(self) -> None:
        # Not through the package's own loader: importing it sets torch's thread count for the whole process.
        path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
        self._session = onnx_session(Path(str(path)), threads=1)

    def stream(self) -> "Stream":
        return Stream(self)

    def hears_speech(self, pcm: bytes) -> bool:
        return has_speech(self.stream().score(audio.resample(audio.to_float(pcm), audio.SAMPLE_RATE, RATE)))

    def step(self, window: audio.Samples, state: audio.Samples) -> tuple[float, audio.Samples]:
        score, state = self._session.run(None, {"input": window[None], "state": state, "sr": np.array(RATE, np.int64)})
        return float(score[0, 0]), state


class Stream:
    """The model's memory of one stretch of audio."""

    def __init__(self, model: Silero) -> None:
        self._model = model
        self._state = np.zeros((2, 1, 128), np.float32)
        self._context = np.zeros(_CONTEXT, np.float32)

    def score(self, samples: audio.Samples) -> list[float]:
        """Score each whole frame of 16 kHz audio."""
        padded = np.concatenate([self._context, samples])
        scores = []
        for start in range(0, len(samples) - FRAME + 1, FRAME):
            score, self._state = self._model.step(padded[start : start + _CONTEXT + FRAME], self._state)
            scores.append(score)
        self._context = padded[-_CONTEXT:]
        return scores


class SileroDetector:
    def __init__(self, model: Silero, lane: Lane) -> None:
        self._stream = model.stream()
        self._lane = lane
        self._overlap = np.zeros(_OVERLAP_IN, np.float32)

    async def score(self, pcm: bytes) -> list[float]:
        return await self._lane.run(lambda: self._score(pcm))

    def _score(self, pcm: bytes) -> list[float]:
        samples = np.concatenate([self._overlap, audio.to_float(pcm)])
        self._overlap = samples[-_OVERLAP_IN:]
        return self._stream.score(audio.resample(samples, audio.SAMPLE_RATE, RATE)[_MARGIN_OUT:-_MARGIN_OUT])
