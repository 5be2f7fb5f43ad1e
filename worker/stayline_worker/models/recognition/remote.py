"""Speech to text, by an OpenAI-compatible server."""

import asyncio
from functools import partial

import orjson

from stayline.audio import BYTES_PER_MS
from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline_worker.engine import EngineError, EngineOptions, Judgement
from stayline_worker.models.detection.vad import Silero
from stayline_worker.models.recognition.loops import is_too_long, without_loop
from stayline_worker.models.runtime import endpoint
from stayline_worker.models.runtime.scheduler import Scheduler

_UPLOAD = AudioFormat("wav", 16_000)


class RemoteRecognition:
    def __init__(self, url: str, options: EngineOptions, silero: Silero, scheduler: Scheduler) -> None:
        self._endpoint = endpoint.Endpoint(url, options.asr_api_key, "--asr-url")
        self._model = options.asr_model
        self._silero = silero
        self._scheduler = scheduler

    async def start(self) -> None:
        listed = await self._endpoint.models() or []
        self._model = self._model or (listed[0]["id"] if len(listed) == 1 else "whisper-1")

    def knows(self, language: str) -> bool:
        """Only the server can tell, and it does so at each turn."""
        return True

    async def recognize(self, pcm: bytes, language: str | None) -> Judgement:
        if not await self._scheduler.run(partial(self._silero.hears_speech, pcm)):
            return Judgement(None, "")  # Given silence or noise, a recognizer makes words up.
        files = {"file": ("turn.wav", await asyncio.to_thread(convert, pcm, NATIVE, _UPLOAD), "audio/wav")}
        fields = {"model": self._model} | ({"language": language} if language else {})
        wait_s = endpoint.FIRST_BYTE_WAIT_S + len(pcm) / BYTES_PER_MS / 1000 / 3
        body = await self._endpoint.post("audio/transcriptions", wait_s, data=fields, files=files)
        try:
            text = str(orjson.loads(body)["text"] or "").strip()
        except (ValueError, KeyError, TypeError):
            raise EngineError("backend_error", "The recognizer's server sent no text.") from None
        return Judgement(None, without_loop(text) if is_too_long(text, len(pcm) / BYTES_PER_MS / 1000) else text)
