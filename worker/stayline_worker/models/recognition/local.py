"""Speech to text, by a local checkpoint: Whisper, or a model with a CTC head such as wav2vec 2.0."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchaudio
from transformers import AutoConfig, AutoModelForCTC, AutoProcessor, WhisperForConditionalGeneration, WhisperProcessor

from stayline import audio
from stayline_worker.engine import EngineOptions, Hints, Judgement
from stayline_worker.models.detection import vad
from stayline_worker.models.recognition.hints import as_prompt
from stayline_worker.models.recognition.whisper import WINDOW_S, Clip, Whisper
from stayline_worker.models.runtime import files
from stayline_worker.models.runtime.scheduler import Scheduler
from stayline_worker.models.runtime.torch_runtime import Runtime

# Whisper hears 30 s at a time. A longer turn is cut at its quietest moment in the last third of that.
_WINDOW_FRAMES = WINDOW_S * vad.RATE // vad.FRAME
_QUIET_SPAN_FRAMES = 5
_GPU_BATCH = 16


def windows(scores: Sequence[float]) -> list[tuple[int, int]]:
    """Split scored frames into spans that fit Whisper, and leave out those without speech: it would make words up."""
    spans, start = [], 0
    while len(scores) - start >= _WINDOW_FRAMES:
        earliest = start + _WINDOW_FRAMES * 2 // 3
        loudness = np.convolve(scores[earliest : start + _WINDOW_FRAMES], np.ones(_QUIET_SPAN_FRAMES), "valid")
        spans.append((start, start := earliest + int(np.argmin(loudness)) + _QUIET_SPAN_FRAMES // 2))
    spans.append((start, len(scores) + 1))  # With the samples after the last whole frame.
    return [(a, b) for a, b in spans if vad.has_speech(scores[a:b])]


class Ctc:
    """A model with a CTC head. It knows one language, and its files do not say which."""

    def __init__(self, folder: Path, language: str | None, runtime: Runtime) -> None:
        """Unless the operator has named its `language`, a model that writes only ASCII is taken for an English one."""
        self._processor: Any = AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]
        self._model: Any = AutoModelForCTC.from_pretrained(folder).to(runtime.device)
        self._language = language or ("en" if "".join(self._processor.tokenizer.get_vocab()).isascii() else "")

    def knows(self, language: str) -> bool:
        return not self._language or self._language.lower().startswith(language)

    def judge_each(self, clips: Sequence[Clip]) -> list[Judgement]:
        """It has no decoder that could take a prompt, and padding would change what it hears."""
        return [Judgement(None, self._recognize(clip.samples)) for clip in clips]

    @torch.inference_mode()
    def _recognize(self, samples: audio.Samples) -> str:
        inputs = self._processor(samples, sampling_rate=vad.RATE, return_tensors="pt").to(self._model.device)
        text = str(self._processor.batch_decode(self._model(**inputs).logits.argmax(-1))[0]).strip()
        return text.capitalize() if text.isupper() else text


def load(folder: Path, language: str | None, runtime: Runtime) -> Whisper | Ctc:
    if AutoConfig.from_pretrained(folder).model_type != "whisper":
        return Ctc(folder, language, runtime)
    dtype = torch.float32 if runtime.in_int8 else runtime.dtype
    model: Any = WhisperForConditionalGeneration.from_pretrained(folder, dtype=dtype)
    processor = WhisperProcessor.from_pretrained(folder)
    return Whisper(model.to(runtime.device), processor, in_int8=runtime.in_int8, short_window=not runtime.is_exact)


class LocalRecognition:
    def __init__(self, options: EngineOptions, silero: vad.Silero, scheduler: Scheduler) -> None:
        self._name = options.asr_model or files.DEFAULT_ASR
        self._options = options
        self._silero = silero
        self._scheduler = scheduler

    async def start(self) -> None:
        runtime = Runtime.of(self._options)
        self.on_gpu = runtime.on_gpu
        folder = files.checkpoint(self._name)
        with files.explained(f"load the model {self._name!r}"):
            self._model = self._scheduler.load(partial(load, folder, self._options.language, runtime))
            self._model.judge_each([Clip(np.zeros(vad.RATE, np.float32))])

    def knows(self, language: str) -> bool:
        return self._model.knows(language)

    async def recognize(
        self, pcm: bytes, language: str | None, hints: Hints, slack_ms: float | None, *, is_rough: bool
    ) -> Judgement:
        parts = await self._scheduler.run(partial(self._split, pcm), slack_ms=slack_ms)
        batch = _GPU_BATCH if self.on_gpu else 1
        judge = partial(self._scheduler.run_batched, self._model.judge_each, slack_ms=slack_ms, batch=batch)
        heard = [await judge(Clip(part, language, as_prompt(hints), hints.draft, is_rough)) for part in parts]
        return heard[0] if len(heard) == 1 else Judgement(None, " ".join(each.transcript or "" for each in heard))

    def _split(self, pcm: bytes) -> list[audio.Samples]:
        """Return the parts of a turn that hold speech, each short enough for the model."""
        if not pcm:
            return []
        waveform = torch.from_numpy(audio.to_float(pcm))
        samples = torchaudio.functional.resample(waveform, audio.SAMPLE_RATE, vad.RATE).numpy()
        scores = self._silero.scores(samples)
        if len(samples) < _WINDOW_FRAMES * vad.FRAME:
            return [samples] if vad.has_speech(scores) else []
        return [samples[start * vad.FRAME : end * vad.FRAME] for start, end in windows(list(scores))]
