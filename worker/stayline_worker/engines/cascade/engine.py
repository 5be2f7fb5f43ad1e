"""Joins the four models into an engine."""

import logging
from collections.abc import AsyncGenerator
from functools import partial

import numpy as np
import torch
import transformers

from stayline.config import Config
from stayline_worker.engine import CutShort, EngineOptions, Message, Phrase, Request
from stayline_worker.engines.cascade import files, runtime, vad
from stayline_worker.engines.cascade.chat import ChatModel, Draft
from stayline_worker.engines.cascade.phrases import Phraser
from stayline_worker.engines.cascade.recognizer import Recognizer
from stayline_worker.engines.cascade.voice import Voice
from stayline_worker.engines.lane import Lane

log = logging.getLogger(__name__)


class Cascade:
    name = "cascade"
    hears_audio = False

    def __init__(self, options: EngineOptions) -> None:
        self._options = options
        # Detection has a lane to itself, so that an interruption is heard while the large models are busy.
        self._detecting = Lane("detection")
        self._thinking = Lane("recognition and chat")
        self._speaking = Lane("speech")

    async def start(self) -> None:
        options = self._options
        found = files.fetch(options)
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        torch.set_num_threads(runtime.TORCH_THREADS)
        log.info(
            "Loading %s, %s and %s on %s",
            options.asr_model,
            options.llm_model,
            options.tts_voice,
            runtime.device(),
        )
        self._silero = vad.Silero()
        # Each model runs once: a first call is slow, and a model that cannot run should fail here.
        with files.explained(f"load the voice {options.tts_voice!r}"):
            self._voice = Voice(found.voice)
            self._voice.speak("Hello.")
        with files.explained(f"load the model {options.asr_model!r}"):
            self._recognizer = Recognizer(found.asr, self._silero)
            language = self._recognizer.language_code(self._voice.language)
            self._recognizer.recognize(np.zeros(vad.RATE, np.float32), language)
        with files.explained(f"load the model {options.llm_model!r}"):
            self._chat = ChatModel(found.llm)
            Draft(self._chat, Request(Config(self.name), [Message("user", "Hello.")])).step()

    def detector(self) -> vad.SileroDetector:
        return vad.SileroDetector(self._silero, self._detecting)

    async def transcribe(self, pcm: bytes, language: str | None) -> str:
        # Whisper's own guess is often wrong for a short turn. The voice's language is the better one.
        code = self._recognizer.language_code(language or self._voice.language)
        parts = await self._thinking.run(partial(self._recognizer.split, pcm))
        return " ".join([await self._thinking.run(partial(self._recognizer.recognize, part, code)) for part in parts])

    async def respond(self, request: Request) -> AsyncGenerator[Phrase | CutShort, None]:
        if _only_noise(request):
            return
        draft = await self._thinking.run(partial(Draft, self._chat, request), slack_ms=request.slack_ms())
        phraser = Phraser()
        while not (draft.complete or draft.out_of_tokens):
            text = await self._thinking.run(draft.step, slack_ms=request.slack_ms())
            if request.config.modality == "text":
                yield Phrase(text, usage=draft.usage)
            else:
                for phrase in phraser.feed(text):
                    yield Phrase(phrase, await self._speak(phrase, request), draft.usage)
        rest = phraser.flush()
        yield Phrase(rest, await self._speak(rest, request), draft.usage)
        if not draft.complete:
            yield CutShort("max_output_tokens")

    async def _speak(self, phrase: str, request: Request) -> bytes:
        step = partial(self._voice.speak, phrase, request.config.speed)
        return await self._speaking.run(step, slack_ms=request.slack_ms())


def _only_noise(request: Request) -> bool:
    """Whether the caller's last turn had no words, and no earlier one is waiting for an answer."""
    messages = [message for message in request.messages if message.role != "system"]
    if not messages or messages[-1].role != "user":
        return False
    worded = [message for message in messages if message.text.strip()]
    return not worded or worded[-1].role == "assistant"
