"""An engine without a model: it says back what it was told. For checking a deployment and measuring transport."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence

import numpy as np

from stayline import audio
from stayline.config import Capabilities
from stayline_worker.engine import FRAME_SAMPLES, EndOfTurn, EngineOptions, Phrase, Request, Unit

_DELTA_MS = 100
# The loudness that scores 0.5, the default threshold: about -46 dBFS.
_SPEECH_RMS = 0.005


class LoudnessDetector:
    async def score(self, pcm: bytes) -> list[float]:
        rms = np.sqrt(np.mean(np.square(audio.to_float(pcm).reshape(-1, FRAME_SAMPLES)), axis=1))
        return [float(level / (level + _SPEECH_RMS)) for level in rms]


class Echo:
    name = "echo"
    capabilities = Capabilities(hears_audio=True, streams=True)

    def __init__(self, options: EngineOptions) -> None:
        pass

    async def start(self) -> None:
        pass

    def detector(self) -> LoudnessDetector:
        return LoudnessDetector()

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        """It knows no words."""
        return ""

    async def respond(self, request: Request) -> AsyncGenerator[Phrase, None]:
        last = request.messages[-1] if request.messages else None
        if last and last.role == "user" and (text := last.text.removeprefix(request.spoken_text)):
            yield Phrase(text)
        if request.config.modality == "text":
            return
        heard = b"".join(message.audio for message in request.messages)
        began = time.monotonic()
        for index, piece in enumerate(audio.split(heard[request.spoken_samples * audio.SAMPLE_BYTES :], _DELTA_MS)):
            await asyncio.sleep(began + index * _DELTA_MS / 1000 - time.monotonic())
            yield Phrase(audio=piece)

    async def hear(self, unit: Unit) -> Sequence[Phrase | EndOfTurn]:
        return [EndOfTurn() if unit.final else Phrase(audio=unit.audio)]
