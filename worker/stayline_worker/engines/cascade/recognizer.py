"""Speech to text, by Whisper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchaudio
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from stayline import audio
from stayline.errors import Refusal
from stayline_worker.engines.cascade import runtime, vad

# Whisper hears 30 s at a time. A longer turn is cut at its quietest moment in the last third of that.
_WINDOW_FRAMES = 30 * vad.RATE // vad.FRAME
_QUIET_SPAN_FRAMES = 5
# Given silence or noise, Whisper makes words up. So it only gets windows with this much speech in them.
_SPEECH_SCORE, _SPEECH_FRAMES = 0.5, 2
# More than anyone can say. It stops a decoder that has begun to repeat itself.
_TOKENS_PER_S, _MAX_TOKENS = 12, 440


def windows(scores: Sequence[float]) -> list[tuple[int, int]]:
    """Split scored frames into spans that fit Whisper, and leave out those without speech."""
    spans, start = [], 0
    while len(scores) - start >= _WINDOW_FRAMES:
        earliest = start + _WINDOW_FRAMES * 2 // 3
        loudness = np.convolve(scores[earliest : start + _WINDOW_FRAMES], np.ones(_QUIET_SPAN_FRAMES), "valid")
        spans.append((start, start := earliest + int(np.argmin(loudness)) + _QUIET_SPAN_FRAMES // 2))
    spans.append((start, len(scores) + 1))  # With the samples after the last whole frame.
    return [(a, b) for a, b in spans if sum(score >= _SPEECH_SCORE for score in scores[a:b]) >= _SPEECH_FRAMES]


class Recognizer:
    """Its methods block."""

    def __init__(self, folder: Path, silero: vad.Silero) -> None:
        self._silero = silero
        self._processor: Any = WhisperProcessor.from_pretrained(folder)
        model: Any = WhisperForConditionalGeneration.from_pretrained(folder, dtype=runtime.dtype())
        self._model = model.to(runtime.device())
        self._languages = {token.strip("<|>") for token in getattr(model.generation_config, "lang_to_id", None) or ()}

    def language_code(self, language: str) -> str:
        code = language.replace("_", "-").partition("-")[0].lower()
        if code not in (self._languages or {"en"}):
            raise Refusal("unsupported_language", f"The recognizer does not know the language '{language}'.")
        return code

    def split(self, pcm: bytes) -> list[audio.Samples]:
        """Return the parts of a turn that hold speech, each short enough for `recognize`."""
        waveform = torch.from_numpy(audio.to_float(pcm))
        samples = torchaudio.functional.resample(waveform, audio.SAMPLE_RATE, vad.RATE).numpy()
        scores = self._silero.stream().score(samples)
        return [samples[start * vad.FRAME : end * vad.FRAME] for start, end in windows(scores)]

    @torch.inference_mode()
    def recognize(self, samples: audio.Samples, language_code: str) -> str:
        inputs = self._processor(samples, sampling_rate=vad.RATE, return_tensors="pt", return_attention_mask=True)
        inputs = inputs.to(self._model.device, self._model.dtype)
        # An English-only checkpoint refuses to be told the language.
        task = {"language": language_code, "task": "transcribe"} if self._languages else {}
        budget = min(16 + _TOKENS_PER_S * len(samples) // vad.RATE, _MAX_TOKENS)
        tokens = self._model.generate(**inputs, **task, max_new_tokens=budget)
        return str(self._processor.decode(tokens[0], skip_special_tokens=True)).strip()
