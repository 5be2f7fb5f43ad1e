"""What int8 and the short window cost in accuracy, and what they save in time, against the plain models in float32.

Run it as `.venv/bin/python benchmarks/precision.py FOLDER`, where `transcripts.tsv` in FOLDER has a file's name and its
words on each line. The clips are also heard in noise and through a telephone's band, and Piper adds some of its own.
"""

import re
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import speech
from stayline import audio
from stayline_cli.tables import table
from stayline_cli.talk import sound_files
from stayline_worker.engine import Message
from stayline_worker.models.chat.local.generation import Checkpoint
from stayline_worker.models.chat.local.network import Eager
from stayline_worker.models.recognition.whisper import Int8Whisper, Whisper
from stayline_worker.models.runtime import files, torch_runtime
from turn_taking import SENTENCES

RATE = 16_000


def words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9']+", text.lower().replace("mr.", "mister"))


def errors(wanted: list[str], got: list[str]) -> int:
    row = list(range(len(got) + 1))
    for i, word in enumerate(wanted, 1):
        previous, row = row, [i]
        for j, other in enumerate(got, 1):
            row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (word != other)))
    return row[-1]


def as_heard(pcm: bytes) -> audio.Samples:
    return audio.resample(audio.to_float(speech.silence(0.3) + pcm + speech.silence(0.1)), audio.SAMPLE_RATE, RATE)


def recognition(folder: Path) -> None:
    rows = [line.split("\t") for line in (folder / "transcripts.tsv").read_text().splitlines()]
    real, chance = [(as_heard(sound_files.read(folder / name)), text) for name, text in rows], np.random.default_rng(0)
    sets = {
        "real": real,
        "real, 15 dB over noise": [(x + chance.normal(0, x.std() / 5.6, len(x)).astype("f"), text) for x, text in real],
        "real, at 8 kHz": [(audio.resample(audio.resample(x, RATE, 8000), 8000, RATE), text) for x, text in real],
        "Piper": [(as_heard(speech.say(text.replace("| ", ""), n)), text) for n, text in enumerate(SENTENCES)],
    }
    checkpoint, found = files.checkpoint(files.DEFAULT_ASR), []
    models = {"plain": Whisper(checkpoint), "int8": Int8Whisper(checkpoint)}
    for name, said in sets.items():
        wrong, seconds = Counter[str](), Counter[str]()
        for samples, text in said:
            for kind, model in models.items():
                began = time.monotonic()
                wrong[kind] += errors(words(text), words(model.recognize(samples, "en")))
                seconds[kind] += time.monotonic() - began
        found.append(
            [
                name,
                sum(len(words(text)) for _, text in said),
                *wrong.values(),
                f"{seconds['int8'] / seconds['plain']:.2f}",
            ]
        )
    print(table(["speech", "words", "errors: plain", "int8", "int8's share of the time"], *found))


@torch.inference_mode()
def chat() -> None:
    """The plain model writes, and the int8 one says what it would have written at each step."""
    folder = files.checkpoint(files.DEFAULT_LLM)
    model, same, divergence, seconds = Checkpoint(folder), [], [], np.zeros(2)
    networks = (Eager(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)), model.network)
    for question in speech.QUESTIONS:
        pasts, unread = (
            [network.new_past() for network in networks],
            model.prompter.prompt("", [Message("user", question)]),
        )
        for _ in range(30):
            logprobs = []
            for index, network in enumerate(networks):
                began = time.monotonic()
                logprobs.append(network.forward(pasts[index], unread).log_softmax(-1))
                seconds[index] += time.monotonic() - began
            plain, rounded = logprobs
            same.append(bool(plain.argmax() == rounded.argmax()))
            divergence.append(float((plain.exp() * (plain - rounded)).sum()))
            if (unread := [int(plain.argmax())])[0] in model.stop_tokens:
                break
    print(
        f"\nchat: the same token {sum(same)} times of {len(same)}, mean divergence {np.mean(divergence):.4f} nats,",
        end=" ",
    )
    print(f"{seconds[1] / seconds[0]:.2f} of the time")


if __name__ == "__main__":
    torch_runtime.prepare()
    torch_runtime.dtype = lambda: torch.float32
    torch.set_num_threads(2)
    recognition(Path(sys.argv[1]))
    chat()
