"""Speech to text, by a local checkpoint: Whisper, or a model with a CTC head such as wav2vec 2.0."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchaudio
from transformers import AutoConfig, AutoModelForCTC, AutoProcessor

from stayline import audio
from stayline_worker.engine import EngineOptions, Judgement
from stayline_worker.models.detection import vad
from stayline_worker.models.recognition.whisper import WINDOW_S, Int8Whisper, Whisper
from stayline_worker.models.runtime import files, torch_runtime
from stayline_worker.models.runtime.scheduler import Scheduler

# Whisper hears 30 s at a time. A longer turn is cut at its quietest moment in the last third of that.
_WINDOW_FRAMES = WINDOW_S * vad.RATE // vad.FRAME
_QUIET_SPAN_FRAMES = 5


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

    def __init__(self, folder: Path, language: str | None) -> None:
        """Unless the operator has named its `language`, a model that writes only ASCII is taken for an English one."""
        self._processor: Any = AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]
        self._model: Any = AutoModelForCTC.from_pretrained(folder).to(torch_runtime.device())
        self._language = language or ("en" if "".join(self._processor.tokenizer.get_vocab()).isascii() else "")

    def knows(self, language: str) -> bool:
        return not self._language or self._language.lower().startswith(language)

    @torch.inference_mode()
    def recognize(self, samples: audio.Samples, language: str | None, prompt: str = "") -> str:
        """It has no decoder that could take a prompt."""
        inputs = self._processor(samples, sampling_rate=vad.RATE, return_tensors="pt").to(self._model.device)
        text = str(self._processor.batch_decode(self._model(**inputs).logits.argmax(-1))[0]).strip()
        return text.capitalize() if text.isupper() else text


class LocalRecognition:
    def __init__(self, options: EngineOptions, silero: vad.Silero, scheduler: Scheduler) -> None:
        self._name = options.asr_model or files.DEFAULT_ASR
        self._precision, self._language = options.precision, options.language
        self._silero = silero
        self._scheduler = scheduler

    async def start(self) -> None:
        torch_runtime.prepare()
        folder = files.checkpoint(self._name)
        with files.explained(f"load the model {self._name!r}"):
            self._model = self._scheduler.load(partial(self._load, folder))
            self._model.recognize(np.zeros(vad.RATE, np.float32), None)

    def _load(self, folder: Path) -> Whisper | Ctc:
        if AutoConfig.from_pretrained(folder).model_type != "whisper":
            return Ctc(folder, self._language)
        return Int8Whisper(folder) if torch_runtime.wants_int8(self._precision) else Whisper(folder)

    def knows(self, language: str) -> bool:
        return self._model.knows(language)

    async def recognize(
        self, pcm: bytes, language: str | None, prompt: str = "", slack_ms: float | None = 0
    ) -> Judgement:
        model, run = self._model, partial(self._scheduler.run, slack_ms=slack_ms)
        parts = await run(partial(self._split, pcm))
        if len(parts) == 1 and isinstance(model, Whisper):
            return await run(partial(model.judge, parts[0], language, prompt))
        texts = [await run(partial(model.recognize, part, language, prompt)) for part in parts]
        return Judgement(None, " ".join(texts))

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
