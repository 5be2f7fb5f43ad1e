"""What every engine with a real model needs in order to listen: speech detection, words, and the end of a turn."""

from functools import partial
from typing import TYPE_CHECKING, Protocol

from stayline_worker.engine import BaseEngine, EngineOptions, Judgement, SpeechDetector
from stayline_worker.engines.cascade import files, vad
from stayline_worker.engines.lane import Lane
from stayline_worker.engines.remote.speech import RemoteRecognition

if TYPE_CHECKING:
    from stayline_worker.engines.smart_turn import SmartTurn


class Recognition(Protocol):
    async def start(self) -> None: ...

    async def transcribe(self, pcm: bytes, language: str | None) -> str: ...


class HearingEngine(BaseEngine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        # Detection has a lane to itself, so that an interruption is heard while the large models are busy.
        self._detecting = Lane("detection", heavy=False, batch=32)
        self._thinking = Lane("recognition and chat")
        self._lanes = [self._detecting, self._thinking]
        self._silero = vad.Silero()
        self._smart_turn: SmartTurn | None = None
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
        if path := files.turn_model(self.options):
            from stayline_worker.engines.smart_turn import SmartTurn

            with files.explained("load the end-of-turn model"):
                self._smart_turn = self._thinking.load(partial(SmartTurn, path))

    def overdue_ms(self) -> float:
        return max(lane.overdue_ms for lane in self._lanes)

    def detector(self) -> SpeechDetector:
        return vad.SileroDetector(self._silero, self._detecting)

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        # Given silence or noise, recognizers make words up. A local one sees to that itself, window by window.
        if self.options.asr_url and not await self._thinking.run(lambda: self._silero.hears_speech(pcm)):
            return ""
        code = (language or self._language or "").replace("_", "-").partition("-")[0].lower()
        return await self._recognition.transcribe(pcm, code or None)

    async def judge(self, pcm: bytes, language: str | None) -> Judgement:
        transcript, model = await self.transcribe(pcm, language), self._smart_turn
        return Judgement(await self._thinking.run(partial(model.finished, pcm)) if model else None, transcript)
