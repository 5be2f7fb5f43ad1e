"""Text to speech, by voices of any kind in this process."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cached_property, lru_cache, partial

from stayline.language import code_of
from stayline.runtime.placement import Placement
from stayline_worker.engine import EngineOptions
from stayline_worker.inference import files
from stayline_worker.inference.gpu import choice
from stayline_worker.inference.naming import VoiceNames
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.tts.base import TTS, TTSRequest
from stayline_worker.tts.local.catalog import OTHER_VOICES, VoiceCatalog
from stayline_worker.tts.local.piper import PiperSpeaker
from stayline_worker.tts.local.scripts import foreign_to
from stayline_worker.tts.local.speaker import Speaker, VoiceInput

_KEPT_PIECES = 128
# On a CPU one phrase already fills the cores, and a batch would only add its padding.
_GPU_BATCH = 16


class LocalTTS(TTS):
    def __init__(self, options: EngineOptions, scheduler: Scheduler) -> None:
        super().__init__(options)
        self._scheduler = scheduler
        self._render_once: Callable[[str, Speaker, VoiceInput], bytes] = lru_cache(_KEPT_PIECES)(
            lambda _scope, speaker, piece: speaker.rendered(piece)
        )

    def download(self) -> None:
        VoiceCatalog(self.options.tts_voice)

    def placement(self) -> Placement:
        return self._placement

    @cached_property
    def _placement(self) -> Placement:
        takes_gpu = [voice.takes_gpu for voice in VoiceCatalog(self.options.tts_voice).voices]
        if not any(takes_gpu):
            return choice.FOR_SHERPA
        placement = choice.for_onnx(self.options)
        if placement.gpu is None or all(takes_gpu):
            return placement
        return Placement(placement.device, f"{placement.reason}, but {choice.FOR_SHERPA.reason}")

    async def start(self) -> None:
        gpu, tried = self._placement.gpu, set()
        self.device = "cpu" if gpu is None else "gpu"
        self._speakers: dict[str, Speaker] = {}
        listed: dict[Speaker, str] = {}
        for voice in VoiceCatalog(self.options.tts_voice).voices:
            with files.explained(f"load the voice {voice.names[-1]!r}", OTHER_VOICES):
                speaker = self._scheduler.load(partial(voice.load, gpu))
                # Each model speaks once, so that a broken one fails now. The others only load their language's data.
                if voice.model in tried:
                    speaker.cut(VoiceInput("1."))
                elif not any(speaker.speak("Hello, 1.")):
                    raise ValueError("it is silent")
                tried.add(voice.model)
            for name in map(str.lower, voice.names):
                if self._speakers.setdefault(name, speaker) is speaker:
                    listed[speaker] = name
        self._default = next(iter(listed))
        self.language = self._default.language
        self.voice_languages = {name: speaker.language for name, speaker in self._speakers.items()}
        aliases = (f"{name}={listed[speaker]}" for name, speaker in self._speakers.items() if name != listed[speaker])
        self.voices = VoiceNames(",".join([*listed.values(), *aliases]))

    def unspeakable_in(self, request: TTSRequest) -> str:
        return foreign_to(self._speaker_for(request).language, request.text)

    async def synthesize(self, request: TTSRequest) -> AsyncGenerator[bytes, None]:
        speaker, slack_ms = self._speaker_for(request), request.slack_ms
        phrase = VoiceInput(request.text, request.speed, code_of(request.language))
        for piece in await asyncio.to_thread(speaker.cut, phrase):
            if request.cache_scope:
                step = partial(self._render_once, request.cache_scope, speaker, piece)
                yield await self._scheduler.run(step, slack_ms=slack_ms)
            elif isinstance(speaker, PiperSpeaker):
                batch = _GPU_BATCH if self.device == "gpu" else 1
                yield await self._scheduler.run_batched(speaker.speak_each, piece, slack_ms=slack_ms, batch=batch)
            else:
                async with aclosing(self._chunks(speaker, piece, slack_ms)) as chunks:
                    async for chunk in chunks:
                        yield chunk

    # A speaker makes the text speakable itself, and its audio is at 24 kHz.
    stream = synthesize

    def _speaker_for(self, request: TTSRequest) -> Speaker:
        return self._speakers.get(self.voice_for(request).lower(), self._default)

    async def _chunks(self, speaker: Speaker, piece: VoiceInput, slack_ms: float | None) -> AsyncGenerator[bytes, None]:
        """The piece's audio while its step runs. Closing this stops the model at its next chunk."""
        loop, made = asyncio.get_running_loop(), asyncio.Queue[bytes | None]()

        def emit(pcm: bytes) -> bool:
            if not step.done():
                loop.call_soon_threadsafe(made.put_nowait, pcm)
            return not step.done()

        step = asyncio.create_task(self._scheduler.run(partial(speaker.render, piece, emit), slack_ms=slack_ms))
        step.add_done_callback(lambda _: made.put_nowait(None))
        try:
            while (chunk := await made.get()) is not None:
                yield chunk
            step.result()
        finally:
            step.cancel()
