"""Speech to text, by a sherpa-onnx model that decodes a turn chunk by chunk while it is spoken."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import numpy as np

from stayline import audio
from stayline.audio.formats import NATIVE, AudioFormat, Conversion
from stayline.language import code_of
from stayline.runtime.placement import Placement
from stayline_worker.engine import EngineOptions
from stayline_worker.inference import files
from stayline_worker.inference.gpu import choice
from stayline_worker.inference.onnx_runtime import THREADS
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.inference.sherpa_trial import load_after_trial
from stayline_worker.stt import checkpoints
from stayline_worker.stt.audio_stream import Flush
from stayline_worker.stt.base import STT, Hypothesis, STTRequest
from stayline_worker.stt.clip import as_sentence
from stayline_worker.stt.sherpa.folder import SherpaFolder

# sherpa-onnx's name for each model of one file, by its `model_type`. NeMo's have many, and are all that is left.
_CTC_KINDS = {"zipformer2": "zipformer2_ctc", "wenet_ctc": "wenet_ctc", "t-one": "t_one_ctc"}
# A model misses a word at the very start of its audio, and writes each word some time after it has heard it.
_LEAD_MS, _LAG_MS = 300, 500
# How much audio a step needs: the metadata that counts it in frames of 10 ms, and the most for the kinds without any.
_WINDOW_KEYS = ("T", "window_size", "chunk_feature_frames", "right_feature_frames")
_OTHER_WINDOW_MS = 700
# No caller waits for a step while they are still speaking, but it must be done before the next chunk is whole.
_SPEAKING_SLACK_MS = 150


class OnlineSherpa(STT):
    streams = True
    device = "cpu"

    def __init__(self, options: EngineOptions, scheduler: Scheduler, folder: SherpaFolder) -> None:
        super().__init__(options)
        self._scheduler, self._folder = scheduler, folder
        self._rate = 8000 if folder.model_type == "t-one" else 16_000

    def placement(self) -> Placement:
        return choice.FOR_SHERPA

    async def start(self) -> None:
        folder = self._folder
        with files.explained(f"load the model {self.options.asr_model!r}", checkpoints.INSTEAD):
            factory = f"sherpa_onnx:OnlineRecognizer.from_{_kind_of(folder)}"
            self._recognizer = self._scheduler.load(
                partial(load_after_trial, factory, **folder.files, num_threads=THREADS)
            )
            window_ms = sum(int(folder.metadata.get(key, 0)) for key in _WINDOW_KEYS) * 10 or _OTHER_WINDOW_MS
            self._tail_ms = window_ms + _LAG_MS
            # Nemotron lists the languages that it can be told, such as "es-ES".
            listed = frozenset(filter(None, map(code_of, json.loads(folder.metadata.get("prompt_dictionary", "{}")))))
            self._languages = listed or folder.vocabulary().languages(code_of(self.options.language))

    def knows(self, language: str) -> bool:
        return not self._languages or language in self._languages

    async def transcribe(self, request: STTRequest) -> AsyncGenerator[Hypothesis, None]:
        """A flush is some silence, so the model keeps what it has heard of the sentence."""
        stream, conversion = self._recognizer.create_stream(), Conversion(NATIVE, AudioFormat("pcm16", self._rate))
        if language := request.language or (len(request.languages) == 1 and request.languages[0]):
            stream.set_option("language", language)
        self._add_silence(stream, _LEAD_MS)
        async with aclosing(request.audio.with_flushes()) as parts:
            async for part in parts:
                if isinstance(part, Flush):
                    self._add_silence(stream, self._tail_ms)
                    yield await self._decode(stream, request, part)
                    continue
                conversion, pcm = conversion.feed(part)
                stream.accept_waveform(self._rate, audio.to_float(pcm))
                if self._recognizer.is_ready(stream):
                    yield await self._decode(stream, request)
        self._add_silence(stream, self._tail_ms)
        stream.set_option("is_final", "1")  # Paraformer otherwise holds back its last word.
        stream.input_finished()
        yield await self._decode(stream, request)

    def _add_silence(self, stream: Any, duration_ms: int) -> None:
        stream.accept_waveform(self._rate, np.zeros(self._rate * duration_ms // 1000, np.float32))

    async def _decode(self, stream: Any, request: STTRequest, flush: Flush | None = None) -> Hypothesis:
        """One chunk is one step, which calls that are ready together share."""
        while self._recognizer.is_ready(stream):
            slack_ms = request.slack_ms if request.audio.awaits_words else _SPEAKING_SLACK_MS
            await self._scheduler.run_batched(self._step_each, stream, slack_ms=slack_ms)
        return as_sentence(Hypothesis(self._recognizer.get_result(stream), flushed=flush))

    def _step_each(self, streams: Sequence[Any]) -> Sequence[Exception | None]:
        """A step that fails has used up its chunk, so it must not be tried again."""
        try:
            self._recognizer.decode_streams(list(streams))
        except Exception as error:
            return [error] * len(streams)
        return [None] * len(streams)


def _kind_of(folder: SherpaFolder) -> str:
    parts = folder.files.keys() - {"tokens"}
    if parts == {"encoder", "decoder", "joiner"}:
        return "transducer"
    if parts == {"encoder", "decoder"} and "lfr_window_size" in folder.metadata:
        return "paraformer"
    if parts == {"model"}:
        return _CTC_KINDS.get(folder.model_type, "nemo_ctc")
    raise ValueError(f"its folder has only part of a sherpa-onnx model: {', '.join(sorted(parts))}")
