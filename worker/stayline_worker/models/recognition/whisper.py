"""Whisper, in torch for any device and in int8 for a CPU. Both decode here, with the same guards."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from stayline import audio
from stayline_worker.engine import Judgement
from stayline_worker.models.detection.vad import RATE
from stayline_worker.models.int8 import whisper
from stayline_worker.models.int8.graph import Floats
from stayline_worker.models.recognition.hints import echoes
from stayline_worker.models.recognition.loops import without_loop
from stayline_worker.models.runtime import torch_runtime

WINDOW_S = 30
# More tokens than anyone can speak. The limit stops a decoder that has begun to repeat itself.
_TOKENS_PER_S, _MAX_TOKENS = 12, 440
# The decoder has room for 448 tokens, of which a prompt may take half.
_MAX_PROMPT_TOKENS = 223
# A shorter window saves encoding the silence that pads it. Under these lengths, Whisper tends to repeat itself.
_MIN_WINDOW_S, _MIN_TINY_WINDOW_S, _TINY_WIDTH = 8, 15, 384
_TRAILING_S = 1
_REPETITION = re.compile(r"\b(\w+(?: \w+)+) \1\b|\b(\w+) \2 \2\b")
# The thresholds by which Whisper's authors tell a window without speech.
_NO_SPEECH_PROBABILITY, _MIN_MEAN_LOGPROB = 0.6, -1.0
# Those miss pure silence, which Whisper reads as a confident "you". It scores over 0.9, and a spoken word under 0.4.
_SILENCE_PROBABILITY = 0.85
# So few words at so low a mean log probability are what Whisper makes of a hum. A clear word scores above -0.6.
_MUMBLE_WORDS, _MUMBLE_LOGPROB = 3, -0.75


class _Decoded(NamedTuple):
    text: str
    complete: bool
    is_mumble: bool = False


class Whisper:
    # Only the int8 form takes a shorter window.
    _min_window_s = WINDOW_S

    def __init__(self, folder: Path) -> None:
        self._processor: Any = WhisperProcessor.from_pretrained(folder)
        self._generation_config: Any = self._load(folder)
        languages = getattr(self._generation_config, "lang_to_id", None) or {}
        self._languages: dict[str, int] = {name.strip("<|>"): token for name, token in languages.items()}

    def _load(self, folder: Path) -> Any:
        model: Any = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch_runtime.dtype())
        self._model = model.to(torch_runtime.device())
        return model.generation_config

    @torch.inference_mode()
    def _encode(self, features: Floats) -> Callable[[Sequence[int]], Floats]:
        """Return the decoder for a spectrogram, which takes new tokens and gives the logits for the next."""
        model, name = self._model, torch_runtime.cache_argument(self._model)
        past = {name: None}
        encoded = model.get_encoder()(torch.from_numpy(features).to(model.device, model.dtype))

        @torch.inference_mode()
        def decode(tokens: Sequence[int]) -> Floats:
            new = torch.tensor([tokens], device=model.device)
            output = model(encoder_outputs=encoded, decoder_input_ids=new, use_cache=True, **past)
            past[name] = output[name]
            return np.array(output.logits[0, -1].float().cpu().numpy())

        return decode

    def knows(self, language: str) -> bool:
        return language in (self._languages or {"en"})

    def recognize(self, samples: audio.Samples, language: str | None, prompt: str = "") -> str:
        return self.judge(samples, language, prompt).transcript or ""

    def judge(self, samples: audio.Samples, language: str | None, prompt: str = "") -> Judgement:
        """A result that looks wrong is decoded again: first without the prompt, and then in a whole window."""
        window_s = min(max(-(-len(samples) // RATE) + _TRAILING_S, self._min_window_s), WINDOW_S)
        for told in (prompt,) * bool(prompt) + ("",) * (window_s < WINDOW_S):
            text, complete, is_mumble = self._decode(samples, language, window_s, told)
            repeats = _REPETITION.search(" ".join(re.findall(r"[^\W\d]+" if told else r"\w+", text.lower())))
            if complete and not repeats and not (told and (echoes(text, told) or not re.search(r"\w", text))):
                return Judgement(None, text, is_mumble)
        whole = self._decode(samples, language, WINDOW_S, "")
        return Judgement(None, whole.text if whole.complete else without_loop(whole.text), whole.is_mumble)

    def _decode(self, samples: audio.Samples, language: str | None, window_s: int, prompt: str) -> _Decoded:
        settings, extract = self._generation_config, self._processor.feature_extractor
        features = extract(samples, sampling_rate=RATE, max_length=window_s * RATE, return_tensors="np").input_features
        decoder = self._encode(np.ascontiguousarray(features, np.float32))
        earlier = self._prompt_tokens(prompt)
        max_tokens = min(16 + _TOKENS_PER_S * len(samples) // RATE, _MAX_TOKENS - len(earlier))
        # Whisper's first token is the language or <|nospeech|>, whose id is one less than that of <|notimestamps|>.
        first = _log_softmax(decoder([*earlier, settings.decoder_start_token_id]))
        no_timestamps = settings.no_timestamps_token_id
        task = [self._language_token(language, first), settings.task_to_id["transcribe"]] if self._languages else []
        unread, tokens, logprob = [*task, no_timestamps], list[int](), 0.0
        while len(tokens) < max_tokens:
            logits = decoder(unread)[: settings.eos_token_id + 1]  # The rest are special tokens and timestamps.
            ruled_out = [*(settings.suppress_tokens or ()), *(() if tokens else settings.begin_suppress_tokens or ())]
            logits[[token for token in ruled_out if token < len(logits)]] = -np.inf
            logprob += _log_softmax(logits)[token := int(logits.argmax())]
            if token == settings.eos_token_id:
                break
            tokens += (unread := [token])
        mean_logprob = logprob / (len(tokens) + 1)
        text = str(self._processor.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)).strip()
        no_speech, is_short = np.exp(first[no_timestamps - 1]), len(text.split()) <= _MUMBLE_WORDS
        if no_speech > _NO_SPEECH_PROBABILITY and mean_logprob < _MIN_MEAN_LOGPROB:
            return _Decoded("", complete=True)
        if no_speech > _SILENCE_PROBABILITY and is_short:
            return _Decoded("", complete=True)
        is_mumble = is_short and mean_logprob < _MUMBLE_LOGPROB
        return _Decoded(text, complete=len(tokens) < max_tokens, is_mumble=is_mumble)

    def _prompt_tokens(self, prompt: str) -> list[int]:
        if not prompt:
            return []
        tokenizer = self._processor.tokenizer
        words = tokenizer.encode(f" {prompt}", add_special_tokens=False, split_special_tokens=True)
        plain = [token for token in words if token < self._generation_config.eos_token_id]
        return [tokenizer.convert_tokens_to_ids("<|startofprev|>"), *plain[-_MAX_PROMPT_TOKENS:]]

    def _language_token(self, language: str | None, logprobs: Floats) -> int:
        return self._languages[language] if language else max(self._languages.values(), key=lambda t: logprobs[t])


class Int8Whisper(Whisper):
    """In int8, with a window that is little longer than the turn."""

    def _load(self, folder: Path) -> Any:
        model: Any = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
        self._int8 = whisper.Whisper(model)
        self._min_window_s = _MIN_TINY_WINDOW_S if model.config.d_model <= _TINY_WIDTH else _MIN_WINDOW_S
        return model.generation_config

    def _encode(self, features: Floats) -> Callable[[Sequence[int]], Floats]:
        return self._int8.encode(features)


def _log_softmax(logits: Floats) -> Floats:
    return torch.from_numpy(logits).log_softmax(-1).numpy()
