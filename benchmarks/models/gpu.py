"""Checks the local models on a GPU against the originals on the CPU, and counts the calls that they serve in time.

Run it as `.venv/bin/python -m benchmarks.models.gpu`. It downloads nothing, and needs no server. Each call takes a turn
every 10 s, at seeded moments: 5 s of speech become 20 tokens, 32 are read after 200 that are cached, and 24 are written
and spoken in two phrases. Recognition and speech run in batches, and for a baseline one call at a time, with Whisper's
whole window. The chat model takes one call at a time in both. Calls are served in time if their first phrase comes
within a second at p95.
"""

import argparse
import asyncio
import random
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.common import stand_ins
from stayline import audio
from stayline_cli.tables import table
from stayline_worker.engine import EngineOptions
from stayline_worker.inference import torch_runtime
from stayline_worker.inference.gpu import choice
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.llm.local.network.eager import Eager
from stayline_worker.stt.whisper.decoding import Task, WhisperDecoder
from stayline_worker.stt.whisper.padded import PaddedWhisper
from stayline_worker.tts.local.piper import PiperSpeaker
from stayline_worker.tts.local.speaker import VoiceInput

TURN_EVERY_S, IN_TIME_S = 10.0, 1.0
HEARD, CACHED, READ = 20, range(100, 300), range(300, 332)
PHRASES = {"The last train leaves tonight": 8, " at ten past eleven, from the second platform, near the clock.": 16}
END, START = 50_257, 50_258
# The end is ruled out, so that every transcript has the same length.
SETTINGS = SimpleNamespace(
    eos_token_id=END,
    decoder_start_token_id=START,
    no_timestamps_token_id=50_363,
    suppress_tokens=[END],
    begin_suppress_tokens=None,
)
# Half precision alone leaves over 0.99.
MIN_CORRELATION = 0.98


def spectrogram(seconds: int) -> torch.Tensor:
    return torch.randn(80, 100 * seconds, generator=torch.Generator().manual_seed(seconds))


class Batched:
    """With the sizes of batch that a worker has on a GPU."""

    hearing_batch = speech_batch = 16

    def __init__(self, whisper: Any, chat: Any, voice: PiperSpeaker) -> None:
        self.whisper, self.chat, self.voice = PaddedWhisper(whisper), Eager(chat), voice
        self._decoder, self._task = (
            WhisperDecoder(self.whisper, SETTINGS, whisper.device),
            Task(spectrogram(8), None, [], [], HEARD),
        )

    def hear_each(self, turns: Sequence[None]) -> Sequence[object]:
        return self._decoder.decode_each([self._task] * len(turns))

    @torch.inference_mode()
    def read(self, past: Any, tokens: Sequence[int]) -> int:
        return int(self.chat.forward(past, tokens).argmax())


class OneByOne(Batched):
    hearing_batch = speech_batch = 1

    def __init__(self, whisper: Any, chat: Any, voice: PiperSpeaker) -> None:
        self.whisper, self.chat, self.voice = whisper, Eager(chat), voice

    @torch.inference_mode()
    def hear_each(self, turns: Sequence[None]) -> Sequence[object]:
        model, name = self.whisper, torch_runtime.cache_argument(self.whisper)
        encoded, past, token = model.get_encoder()(spectrogram(30)[None].to(model.device, model.dtype)), None, START
        for _ in range(HEARD + 1):
            new = torch.tensor([[token]], device=model.device)
            output = model(encoder_outputs=encoded, decoder_input_ids=new, use_cache=True, **{name: past})
            past, token = output[name], int(output.logits[0, -1].argmax())
        return turns


@torch.inference_mode()
def check(ours: Batched, voice: Path) -> None:
    """Each batch runs twice, with other inputs."""
    whisper, chat, on_cpu = stand_ins.whisper(torch.float32), Eager(stand_ins.chat(torch.float32)), PiperSpeaker(voice)
    pairs: dict[str, list[tuple[Any, Any]]] = {"Recognition": [], "Chat": [], "Speech": []}
    for shift in (0, 1):
        texts = [[*range(500 + shift, 500 + shift + count)] for count in (3, 40, 17)]
        sounds = [spectrogram(8), spectrogram(30) + shift, spectrogram(12)]
        windows, pasts = ours.whisper.encode_each(sounds), [ours.chat.new_past() for _ in texts]
        for part in (slice(-1), slice(-1, None)):
            heard = ours.whisper.decode_each(windows, [text[part] for text in texts], after_each=False)
            read = ours.chat.forward_each(pasts, [text[part] for text in texts])
        wanted = whisper(sounds[1][None], decoder_input_ids=torch.tensor(texts[1:2])).logits[0, -1]
        pairs["Recognition"].append((heard[1][0].float().cpu(), wanted))
        pairs["Chat"] += zip(read, (chat.forward(chat.new_past(), text) for text in texts), strict=True)
    for phrase, pcm in zip(PHRASES, ours.voice.speak_each([VoiceInput(phrase) for phrase in PHRASES]), strict=True):
        pairs["Speech"].append((audio.to_float(pcm), audio.to_float(on_cpu.speak(phrase))))
    for name, results in pairs.items():
        least = min(np.corrcoef(got, wanted)[0, 1] if len(got) == len(wanted) else 0 for got, wanted in results)
        print(f"{name}: a batch correlates with single calls in float32 on the CPU at {least:.4f} or more")
        if not least >= MIN_CORRELATION:
            raise SystemExit(f"{name} is wrong on this device.")


async def first_phrases(way: Batched, calls: int, turns: int) -> list[float]:
    """The seconds that each turn takes to its first phrase."""
    models, speech, chance, times = Scheduler("models"), Scheduler("speech"), random.Random(calls), []
    way.read(cached := way.chat.new_past(), CACHED)

    async def turn(past: Any, at_s: float) -> None:
        await asyncio.sleep(at_s)
        began, unread = time.monotonic(), READ
        await models.run_batched(way.hear_each, None, batch=way.hearing_batch)
        for number, (phrase, tokens) in enumerate(PHRASES.items()):
            for _ in range(tokens):
                unread = [await models.run(partial(way.read, past, unread))]
            await speech.run_batched(way.voice.speak_each, VoiceInput(phrase), batch=way.speech_batch)
            if not number:
                times.append(time.monotonic() - began)

    moments = [
        start + n * TURN_EVERY_S
        for start in [chance.uniform(0, TURN_EVERY_S) for _ in range(calls)]
        for n in range(turns)
    ]
    with torch.inference_mode():
        pasts = [way.chat.copy_of(cached) for _ in moments]
    await asyncio.gather(*map(turn, pasts, moments))
    return times


async def main(device: str, counts: list[int], turns: int, folder: Path) -> None:
    options, path = EngineOptions(device=device), stand_ins.voice(folder)
    runtime, speech = torch_runtime.Runtime.of(options), choice.for_onnx(options)
    voice = PiperSpeaker(path, speech.gpu)
    card = torch.cuda.get_device_name(runtime.device) if runtime.on_gpu else "The CPU"
    print(f"{card}, in {runtime.dtype}. Speech is on {speech.device}: {speech.reason}.")
    rows, most = [], {}
    for name, kind in (("batched", Batched), ("one by one", OneByOne)):
        way = kind(*(make(runtime.dtype).to(runtime.device) for make in (stand_ins.whisper, stand_ins.chat)), voice)
        if kind is Batched:
            check(way, path)
        measure, most[name] = partial(first_phrases, way), 0
        for calls in counts:
            await measure(calls, 1)  # Kernels are chosen at their first use.
            median, p95 = np.percentile(await measure(calls, turns), [50, 95])
            rows.append([name, calls, f"{median * 1000:.0f}", f"{p95 * 1000:.0f}"])
            if p95 > IN_TIME_S:
                break
            most[name] = calls
    print(table(["way", "calls", "first phrase in ms: median", "p95"], *rows))
    print(f"Calls in time: {most['batched']} batched, and {most['one by one']} one by one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--calls", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64])
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(arguments.device, arguments.calls, arguments.turns, Path(scratch)))
