"""Real callers on phone lines with echo, and in rooms with noise and other voices, beside a clean line.

Run it as `.venv/bin/python -m benchmarks.media.phone_sound FOLDER [NAME...]`, with the FOLDER of `callers.py`. The
NAMEs choose among the lines and the rooms. The gateway's canceller, the session core, the detector and the recognizer
are the real ones. The carrier and the line are simulated, in virtual time. Piper speaks for the assistant.
"""

import argparse
import asyncio
import random
import re
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pywebrtc_audio
from rapidfuzz.distance import Levenshtein

from benchmarks.common import speech
from benchmarks.recognition.recognizers import words
from stayline import audio
from stayline.audio import Samples
from stayline.audio.formats import G711_RATE
from stayline.domain import commands, events
from stayline.domain.config import Phone, ServerVad
from stayline_cli.caller import sound_files
from stayline_cli.tables import table
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.phone.echo.canceller import EchoCanceller
from stayline_worker.calls.engine_tasks import EngineTasks
from stayline_worker.engine import EngineOptions
from stayline_worker.engines.hearing import HearingEngine
from stayline_worker.session import needs
from stayline_worker.vad.denoiser import Denoiser
from tests.support.clients.echo_line import Echo, VirtualCall, at_level, from_ulaw, hybrid, room, to_ulaw
from tests.worker.session.driver import Driver

CALLER_DBFS, REPLIES_PER_CALL, JITTER_S = -26, 4, 0.04
LINES = {
    "clean": Echo(-120),
    "-20dB,0.6s": Echo(-20, 0.6),
    "-12dB,0.4s": Echo(-12, 0.4),
    "-6dB,1s": Echo(-6, 1.0),
    "hybrid": Echo(-12, 0.25, response=hybrid(), drift_ppm=100),
    "mobile": Echo(-20, 0.3, is_mobile=True),
    "speakerphone": Echo(-20, 0.2, response=room()),
    # For comparison: WebRTC's canceller by itself, on a line whose echo is soon enough for it.
    "aec3-alone": Echo(-12, 0.1),
}
# What is in the room, and how many dB below the caller.
ROOMS = {
    "quiet": ("kitchen", 60),
    "kitchen": ("kitchen", 10),
    "voices-15dB": ("voices", 15),
    "voices-20dB": ("voices", 20),
}
SETTINGS = {"none": {}, "phone": {"phone": Phone()}} | {
    name: {"noise_reduction": name} for name in ("far_field", "near_field")
}
REPLIES = [
    "Thank you for calling Corner Pharmacy. This call is recorded. How can I help you today?",
    "I have your phone number as four one five, five five five, zero one two three. Is that right?",
    "We are open from noon until late. Our kitchen closes at ten, and the bar at midnight.",
    "Sure, I can help with that. What is your date of birth?",
    "Your refill will be ready on Tuesday after three o'clock. Is there anything else?",
    "Hello! You have reached the booking line. For how many people would you like a table?",
    "Sorry, I did not catch that. Could you spell your surname, one letter at a time?",
]


class Clip(NamedTuple):
    samples: Samples
    words: list[str]


class Heard(NamedTuple):
    starts_s: list[float]
    turns: list[bytes]


class TimedCanceller(EchoCanceller):
    cpu_s = 0.0

    def receive(self, voice: Voice, now: float) -> list[Voice]:
        began = time.process_time()
        voices = super().receive(voice, now)
        TimedCanceller.cpu_s += time.process_time() - began
        return voices


class Aec3Alone(TimedCanceller):
    def __init__(self) -> None:
        super().__init__()
        self._processor = pywebrtc_audio.AudioProcessor(G711_RATE, echo_cancellation=True)

    def _receive_at(self, start: int, voice: Voice) -> list[Voice]:
        cleaned = self._processor.process(from_ulaw(voice.data), self._reference.read(start, start + len(voice)))
        return [Voice(to_ulaw(cleaned), voice.format)]


def narrow(pcm: bytes) -> Samples:
    return audio.resample(audio.to_float(pcm), audio.SAMPLE_RATE, G711_RATE)


def wide(samples: Samples) -> bytes:
    return audio.to_pcm(audio.resample(samples, G711_RATE, audio.SAMPLE_RATE))


def seconds(samples: Samples) -> float:
    return len(samples) / G711_RATE


def spoken_part(path: Path) -> Samples:
    frames = (samples := narrow(sound_files.read(path)))[: len(samples) // 160 * 160].reshape(-1, 160)
    first, *_, last = np.flatnonzero((powers := np.square(frames).mean(axis=1)) > powers.max() / 300)
    return at_level(frames[max(first - 3, 0) : last + 5].ravel(), CALLER_DBFS)


def words_and_digits(text: str) -> list[str]:
    return re.findall(r"\d|[^\d\s]+", " ".join(words(text)))


@cache
def reply(number: int) -> Samples:
    return narrow(speech.say(REPLIES[number % len(REPLIES)], number))


def in_calls(items: list) -> Iterator[tuple[int, list]]:
    return ((at, items[at : at + REPLIES_PER_CALL]) for at in range(0, len(items), REPLIES_PER_CALL))


class Listener:
    """A worker's session, which finds the turns in what it hears."""

    def __init__(self, engine: HearingEngine, **settings: object) -> None:
        self.driver = Driver(turn_detection=ServerVad(create_response=False, interrupt_response=False), **settings)
        self._tasks = EngineTasks(self.driver.session, engine, lambda: 0, lambda: None)

    async def hear(self, samples: Samples) -> Heard:
        """Silence follows, so that a turn which the room holds open ends too."""
        session, heard = self.driver.session, Heard([], [])
        for piece in audio.split(wide(samples) + speech.silence(0.8), 400):
            session.receive(commands.AppendAudio(piece))
            await self._tasks.score_audio()
            for event in session.take_events():
                if isinstance(event, events.SpeechStarted):
                    heard.starts_s.append(event.audio_start_ms / 1000)
            while need := self.driver.need(needs.TranscribeTurn):
                heard.turns.append(self.driver.turn_audio)
                session.receive_result(need, "Words.")
        return heard


class Bench:
    def __init__(self, engine: HearingEngine, folder: Path, count: int) -> None:
        self._engine, self._folder, self._count = engine, folder, count
        self._answers = [spoken_part(path) for path in sorted(folder.glob("dictation/yes-*.flac"))]
        self._answers += [spoken_part(path) for path in sorted(folder.glob("dictation/no-*.flac"))]
        self._clips: list[Clip] = []

    async def load_clips(self) -> None:
        """Phone numbers have their digits. An order's words are model-labelled, from the recording as it is."""
        rows = [line.split("\t") for line in (self._folder / "dictation/values.tsv").read_text().splitlines()]
        for name, value in [row for row in rows if row[0].startswith("phone-")][: self._count // 2]:
            self._clips.append(Clip(spoken_part(self._folder / "dictation" / name), re.findall(r"\d", value)))
        for path in sorted(self._folder.glob("orders/order-*.flac"))[: self._count]:
            self._clips.append(Clip(spoken_part(path), await self._words_in([sound_files.read(path)])))
        random.Random(0).shuffle(self._clips)

    async def _words_in(self, sounds: list[bytes]) -> list[str]:
        return words_and_digits(" ".join([await self._engine.transcribe(pcm, "en") for pcm in sounds]))

    async def _errors(self, clip: Clip, sounds: list[bytes]) -> int:
        """At most all of a clip's words are wrong, so that one transcript that runs away does not decide."""
        return min(Levenshtein.distance(clip.words, await self._words_in(sounds)), len(clip.words))

    def _share(self, errors: int, clips: list[Clip]) -> str:
        return f"{100 * errors / sum(len(clip.words) for clip in clips):.1f}"

    # Lines

    async def line(self, name: str) -> list[object]:
        def dial(seed: int) -> VirtualCall:
            canceller = Aec3Alone if name == "aec3-alone" else TimedCanceller
            return VirtualCall(LINES[name], jitter_s=JITTER_S, seed=seed, canceller=canceller)

        false = sum([await self._false_turns(dial(at), at) for at in range(0, 100, REPLIES_PER_CALL)])
        TimedCanceller.cpu_s, calls = 0.0, {at: dial(at) for at, _ in in_calls(self._answers)}
        heard = sum([await self._answers_heard(calls[at], at, each) for at, each in in_calls(self._answers)])
        usual_cpu = TimedCanceller.cpu_s / sum(call.now for call in calls.values())
        TimedCanceller.cpu_s, calls = 0.0, {at: dial(at) for at, _ in in_calls(self._clips)}
        errors = sum([await self._errors_over_echo(calls[at], at, each) for at, each in in_calls(self._clips)])
        most_cpu = TimedCanceller.cpu_s / sum(call.now for call in calls.values())
        answers = f"{heard} of {len(self._answers)}"
        return [name, false, answers, self._share(errors, self._clips), f"{usual_cpu:.2%}", f"{most_cpu:.2%}"]

    async def _false_turns(self, call: VirtualCall, first: int) -> int:
        """The caller is silent. After the greeting, each reply meets one mishap."""
        mishaps = [lambda: None, call.clear, lambda: call.change_gateway(0.2), lambda: call.hold_frames(2.5)]
        for number, mishap in enumerate(mishaps, first):
            call.play(samples := reply(number % 14))
            call.run(before_s := 1 + number % 11 * 0.1)
            mishap()
            call.run(seconds(samples) - before_s + 1.5)
        return len((await Listener(self._engine).hear(call.heard)).turns)

    async def _answers_heard(self, call: VirtualCall, first: int, answers: list[Samples]) -> int:
        """Each begins 0.1 s before a question ends. As in a usual call, the assistant speaks half of the time."""
        starts = []
        for number, answer in enumerate(answers, first):
            call.play(question := reply(number % 14))
            call.run(seconds(question) - 0.1)
            starts.append(call.now)
            call.say(answer)
            call.run(seconds(question))
        heard = await Listener(self._engine).hear(call.heard)
        return sum(any(abs(each - start) < 0.6 for each in heard.starts_s) for start in starts)

    async def _errors_over_echo(self, call: VirtualCall, first: int, clips: list[Clip]) -> int:
        """The caller begins 0.3 to 2.3 s into a reply, which goes on until they have finished."""
        listener, errors = Listener(self._engine), 0
        for number, clip in enumerate(clips, first):
            start = len(call.heard)
            call.play(np.concatenate([reply((number + each) % 14) for each in range(4)]))
            call.run(0.3 + number % 5 * 0.5)
            call.say(clip.samples)
            call.run(seconds(clip.samples))
            call.clear()
            call.run(1.5)
            errors += await self._errors(clip, (await listener.hear(call.heard[start:])).turns)
        return errors

    # Rooms

    def _background(self, name: str) -> Samples:
        """The other voices are those of the people who spell their names, from across a room."""
        kind, below_db = ROOMS[name]
        if kind == "kitchen":
            sound = narrow(sound_files.read(self._folder / "orders/kitchen-noise.flac"))
        else:
            voices = [spoken_part(path) for path in sorted(self._folder.glob("dictation/surname-*.flac"))]
            sound = np.convolve(np.concatenate(voices), room(), "same").astype(np.float32)
        return at_level(sound, CALLER_DBFS - below_db)

    async def room(self, name: str, setting: str) -> list[object]:
        """The caller speaks, is silent for a reply of 4 s and for 2 s after it, and then answers 10 dB softer."""
        background, clips, heard_count = self._background(name), self._clips[: self._count // 2], 0
        offsets = random.Random(0)

        def in_room(samples: Samples) -> Samples:
            at = offsets.randrange(len(background) - len(samples))
            return from_ulaw(to_ulaw(samples + background[at : at + len(samples)]))

        over_reply = in_silence = errors = denoised_errors = 0
        for first, some in in_calls(clips):
            listener = Listener(self._engine, **SETTINGS[setting])
            for number, clip in enumerate(some, first):
                turns = (await listener.hear(in_room(np.pad(clip.samples, (0, G711_RATE))))).turns
                errors += await self._errors(clip, turns)
                if setting == "near_field":
                    denoised_errors += await self._errors(clip, [await Denoiser().clean(pcm) for pcm in turns])
                listener.driver.respond()
                over_reply += bool((await listener.hear(in_room(np.zeros(4 * G711_RATE, np.float32)))).turns)
                listener.driver.finish()
                in_silence += bool((await listener.hear(in_room(np.zeros(2 * G711_RATE, np.float32)))).turns)
                soft = self._answers[number % len(self._answers)] * np.float32(10 ** (-10 / 20))
                heard_count += bool((await listener.hear(in_room(soft))).turns)
        denoised = self._share(denoised_errors, clips) if setting == "near_field" else ""
        return [name, setting, len(clips), over_reply, in_silence, heard_count, self._share(errors, clips), denoised]


def shown(row: list[object]) -> list[object]:
    """A row takes a minute, so each is shown when it is ready."""
    print(*row, file=sys.stderr)
    return row


async def main(folder: Path, names: list[str], count: int, asr_model: str | None) -> None:
    engine = HearingEngine(EngineOptions(asr_model=asr_model, language="en"))
    await engine.start()
    bench = Bench(engine, folder, count)
    await bench.load_clips()
    if rows := [shown(await bench.line(name)) for name in names if name in LINES]:
        columns = ["line", "false turns in 100", "answers heard", "word error %", "CPU", "CPU in double talk"]
        print(table(columns, *rows))
    if rows := [shown(await bench.room(name, setting)) for name in names if name in ROOMS for setting in SETTINGS]:
        counts = ["replies", "interrupted", "false turns after", "soft answers heard"]
        print(table(["room", "setting", *counts, "word error %", "if denoised"], *rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*LINES, *ROOMS], help=", ".join([*LINES, *ROOMS]))
    parser.add_argument("--count", type=int, default=80, help="how many orders, with half as many phone numbers")
    parser.add_argument("--asr-model")
    asyncio.run(main(**vars(parser.parse_intermixed_args())))
