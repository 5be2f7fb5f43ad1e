"""Speech to text, by a model in this process that takes a whole turn."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torchaudio
from onnxruntime import RunOptions

from stayline import audio
from stayline.runtime.placement import Placement
from stayline_worker.engine import EngineOptions
from stayline_worker.inference import files
from stayline_worker.inference.gpu import choice
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.inference.torch_runtime import Runtime
from stayline_worker.stt import checkpoints
from stayline_worker.stt.base import STT, Hypothesis, STTRequest, joined
from stayline_worker.stt.clip import SpeechClip
from stayline_worker.stt.guards import as_prompt
from stayline_worker.stt.pieces import pieces
from stayline_worker.stt.sherpa import folder as sherpa
from stayline_worker.stt.streaming.sherpa import OnlineSherpa
from stayline_worker.stt.whisper.model import Whisper
from stayline_worker.stt.word_times import placed
from stayline_worker.vad.silero import FRAME, RATE, Silero

DEFAULT_ASR = "openai/whisper-base"
_GPU_BATCH = 16
# At any lower level, ONNX Runtime logs an error for each step that is stopped.
_FATAL = 4
_MAX_DICTATION_S, _MAX_SPELLING_S = 10, 28


def local_recognizer(options: EngineOptions, scheduler: Scheduler) -> STT:
    """Only a model's files tell whether it streams, so those of sherpa-onnx's models are fetched here."""
    if name := options.asr_model:
        with files.explained(f"load the model {name!r}", checkpoints.INSTEAD):
            folder = sherpa.SherpaFolder.at(sherpa.fetch(name, checkpoints.INSTEAD))
        if folder and folder.is_streaming:
            return OnlineSherpa(options, scheduler, folder)
    return LocalSTT(options, scheduler)


class LocalSTT(STT):
    makes_drafts = detects_speech = True

    def __init__(self, options: EngineOptions, scheduler: Scheduler) -> None:
        super().__init__(options)
        self._name, self._scheduler = options.asr_model or DEFAULT_ASR, scheduler

    def download(self) -> None:
        checkpoints.fetch(self._name)

    def placement(self) -> Placement:
        is_sherpas = sherpa.holds_model(sherpa.fetch(self._name, checkpoints.INSTEAD))
        return choice.FOR_SHERPA if is_sherpas else choice.for_torch(self.options)

    async def start(self) -> None:
        runtime = Runtime.of(replace(self.options, device=self.placement().device))
        folder = checkpoints.fetch(self._name)
        self.device, self._silero = "gpu" if runtime.on_gpu else "cpu", Silero()
        with files.explained(f"load the model {self._name!r}", checkpoints.INSTEAD):
            self._model = self._scheduler.load(partial(checkpoints.load, folder, self.options.language, runtime))
            self._model.transcribe_each([SpeechClip(np.zeros(RATE, np.float32))])

    def knows(self, language: str) -> bool:
        return not self._model.languages or language in self._model.languages

    async def transcribe(self, request: STTRequest) -> AsyncGenerator[Hypothesis, None]:
        pcm, parts = await request.audio.read(), []
        samples, scores = await self._scheduler.run(partial(self._scored, pcm), slack_ms=request.slack_ms)
        # Dictation is one piece, whatever its pauses, so that it can be heard again as a whole.
        for start, end in pieces(scores, at_pauses=not _is_dictation(request)):
            heard = await self._hear(_clip(request, samples[start * FRAME : end * FRAME]), request.slack_ms)
            parts.append(replace(heard, words=placed(heard.words, scores, start, end)))
            yield parts[0] if len(parts) == 1 else joined(parts)

    async def _hear(self, clip: SpeechClip, slack_ms: float | None) -> Hypothesis:
        """Cancelling stops a transducer in mid-step, so that a turn's transcript does not wait for its last draft."""
        batch, run = _GPU_BATCH if self.device == "gpu" and isinstance(self._model, Whisper) else 1, RunOptions()
        run.log_severity_level = _FATAL
        try:
            work, item = self._model.transcribe_each, clip._replace(run=run)
            return await self._scheduler.run_batched(work, item, slack_ms=slack_ms, batch=batch)
        finally:
            run.terminate = True

    def _scored(self, pcm: bytes) -> tuple[audio.Samples, list[float]]:
        """A turn at the models' rate, and the detector's score for each of its frames."""
        samples = audio.to_float(pcm)
        if pcm:
            samples = torchaudio.functional.resample(torch.from_numpy(samples), audio.SAMPLE_RATE, RATE).numpy()
        return samples, list(self._silero.scores(samples))


def _is_spelling_asked(request: STTRequest) -> bool:
    return "spell" in request.hints.question.lower()


def _is_dictation(request: STTRequest) -> bool:
    """Whether the turn may be a spelling or a number in English, which a model can listen for."""
    is_asked = _is_spelling_asked(request)
    is_short = request.audio.duration_s < (_MAX_SPELLING_S if is_asked else _MAX_DICTATION_S)
    is_english = (request.language or next(iter(request.languages), "en")) == "en"
    return (is_asked or bool(request.hints.rejected)) and is_short and is_english


def _clip(request: STTRequest, samples: audio.Samples) -> SpeechClip:
    hints, listens_closely = request.hints, _is_dictation(request) and not request.is_draft
    return SpeechClip(
        samples,
        request.language,
        as_prompt(hints),
        hints.draft,
        is_rough=request.is_draft,
        rejected=hints.rejected if listens_closely else (),
        is_spelling_asked=listens_closely and _is_spelling_asked(request),
        earlier=() if request.is_draft else hints.earlier,
        languages=request.languages,
        may_be_other_language=request.may_be_other_language,
        keywords=hints.keywords,
        times_words=request.times_words,
    )
