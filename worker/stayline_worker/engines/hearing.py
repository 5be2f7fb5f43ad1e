"""What every engine with a real model needs in order to listen: Silero's detector, and a recognizer of choice."""

from typing import Protocol

from stayline_worker.engine import BaseEngine, EngineOptions, SpeechDetector
from stayline_worker.engines.cascade import vad
from stayline_worker.engines.lane import Lane
from stayline_worker.engines.remote.speech import RemoteRecognition


class Recognition(Protocol):
    async def start(self) -> None: ...

    async def transcribe(self, pcm: bytes, language: str | None) -> str: ...


class HearingEngine(BaseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        # Detection has a lane to itself, so that an interruption is heard while the large models are busy.
        self._detecting = Lane("detection")
        self._thinking = Lane("recognition and chat")
        self._silero = vad.Silero()
        # For a session that names none. Without one the recognizer guesses, which for a short turn often goes wrong.
        self._language = options.language
        self._recognition: Recognition
        if options.asr_url:
            self._recognition = RemoteRecognition(options.asr_url, options)
        else:
            from stayline_worker.engines.cascade.recognizer import LocalRecognition  # It brings torch in.

            self._recognition = LocalRecognition(options, self._silero, self._thinking)

    async def start(self) -> None:
        await self._recognition.start()

    def detector(self) -> SpeechDetector:
        return vad.SileroDetector(self._silero, self._detecting)

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        # Given silence or noise, recognizers make words up. A local one sees to that itself, window by window.
        if self.options.asr_url and not await self._thinking.run(lambda: self._silero.hears_speech(pcm)):
            return ""
        code = (language or self._language or "").replace("_", "-").partition("-")[0].lower()
        return await self._recognition.transcribe(pcm, code or None)
