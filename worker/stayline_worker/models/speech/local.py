"""Text to speech, by Piper."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import orjson
from piper.config import PiperConfig, SynthesisConfig
from piper.voice import PiperVoice

from stayline import audio
from stayline_worker.engine import Config, EngineOptions
from stayline_worker.models.runtime import files
from stayline_worker.models.runtime.onnx_runtime import THREADS, onnx_session
from stayline_worker.models.runtime.scheduler import Scheduler
from stayline_worker.models.speech.phrases import ends_sentence
from stayline_worker.models.speech.scripts import foreign_to, readable_in
from stayline_worker.models.speech.speakable import speakable

# Piper scales each sentence to full range, and resampling would then clip it.
_VOLUME = 0.8
_SENTENCE_PAUSE_MS = 150
_KEPT_PHRASES = 128


class Voice:
    def __init__(self, path: Path) -> None:
        config = PiperConfig.from_dict(orjson.loads(path.with_name(f"{path.name}.json").read_bytes()))
        self._piper = PiperVoice(onnx_session(path, threads=min(THREADS, 4), cuda=True), config)
        self.language = config.espeak_voice.partition("-")[0]

    def speak(self, phrase: str, speed: float = 1.0) -> bytes:
        """Return the phrase as audio, which is empty if it has no words. Blocks."""
        words = speakable(readable_in(self.language, phrase), self.language)
        config = self._piper.config
        settings = SynthesisConfig(length_scale=config.length_scale / speed, volume=_VOLUME)
        sentences = [chunk.audio_float_array for chunk in self._piper.synthesize(words, settings)] if words else []
        if not sentences:
            return b""
        pcm = audio.to_pcm(audio.resample(np.concatenate(sentences), config.sample_rate, audio.SAMPLE_RATE))
        return pcm + bytes(_SENTENCE_PAUSE_MS * audio.BYTES_PER_MS if ends_sentence(words) else 0)


class LocalSpeech:
    def __init__(self, options: EngineOptions, scheduler: Scheduler) -> None:
        self._options = options
        self._scheduler = scheduler
        self._speak_once: Callable[[str, Voice, str, float], bytes] = lru_cache(_KEPT_PHRASES)(
            lambda _tenant, voice, phrase, speed: voice.speak(phrase, speed)
        )

    async def start(self) -> None:
        paths, loaded = files.voices(self._options), {}
        for path in set(paths.values()):
            with files.explained(f"load the voice {path.stem!r}"):
                loaded[path] = self._scheduler.load(partial(Voice, path))
                loaded[path].speak("Hello.")
        self._voices = {name: loaded[path] for name, path in paths.items()}
        self._default = next(iter(self._voices.values()))
        self.language = self._default.language
        # A voice is listed by the last of its names, which is its speaker's if it has one.
        self.names = tuple({path: name for name, path in paths.items()}.values())
        self.aliases = tuple(name for name in paths if name not in self.names)

    def unspeakable_in(self, phrase: str, config: Config) -> str:
        """Some letters of the phrase that the voice cannot read, and so leaves out."""
        return foreign_to(self._voices.get(config.voice.lower(), self._default).language, phrase)

    async def speak(self, phrase: str, config: Config, slack_ms: float | None) -> bytes:
        """Without `slack_ms` no caller is waiting, and the phrase gets only the time that calls leave over."""
        voice = self._voices.get(config.voice.lower(), self._default)
        return await self._scheduler.run(partial(voice.speak, phrase, config.speed), slack_ms=slack_ms)

    async def speak_fixed(self, phrase: str, config: Config, slack_ms: float, tenant: str) -> bytes:
        """For words that the tenant's calls may well say again, such as a greeting. Their audio is kept."""
        voice = self._voices.get(config.voice.lower(), self._default)
        return await self._scheduler.run(
            partial(self._speak_once, tenant, voice, phrase, config.speed), slack_ms=slack_ms
        )
