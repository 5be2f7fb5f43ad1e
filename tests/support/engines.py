"""An engine that does what the caller's last text says, for the cases that no real one shows on demand."""

import asyncio
import dataclasses
import os
import re
import threading
from pathlib import Path

import msgspec
import orjson

from stayline.audio_api import AudioOffer
from stayline.domain.events import Usage
from stayline_cli.chaos import tones
from stayline_worker.engine import (
    Capabilities,
    CutShort,
    EngineError,
    LoudnessDetector,
    Message,
    Phrase,
    ToolCall,
    Workload,
)
from stayline_worker.engines.echo import Echo
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.llm.jobs import ChatTextModel
from stayline_worker.llm.remote.model import RemoteChat
from stayline_worker.plugins import loader
from tests.support.clients.photos import colour_of
from tests.support.sounds import noise
from tests.support.waiting import eventually

SECOND_HALF = Phrase(" and the second.", noise(20, seed=2))
MALFORMED = [
    "Only a string.",
    Phrase(None),
    Phrase("Half a character: \ud800"),
    Phrase("Half a sample.", b"\0"),
    Phrase("Fine.", usage=Usage("many", 1)),
    ToolCall("f", {"not": "JSON"}),
    ToolCall(None, "{}"),
    CutShort("boredom"),
]


def recital(count, start=0):
    """The phrases of "recite N": each is a word, and a second of audio of its own."""
    return [Phrase(f" word{index}", noise(1000, seed=index)) for index in range(start, count)]


class Scripted(Echo):
    adapter_id = "scripted"

    def overdue_ms(self):
        return 1000.0 * Path(self.options.engine_options.get("behind_while", "/nonexistent")).exists()

    def detector(self):
        return _Detector(super().detector())

    async def respond(self, request):
        last = request.messages[-1] if request.messages else Message("user", "")
        order, _, argument = ("report", "", "") if last.role == "tool" else last.text.partition(" ")
        match order:
            case "recite":
                for phrase in recital(int(argument), start=len(request.spoken_text.split())):
                    yield phrase
            case "sing":
                # As "recite", in tones that can be told apart after Opus.
                for index in range(len(request.spoken_text.split()), int(argument)):
                    yield Phrase(f" word{index}", tones.say(range(5 * index, 5 * index + 5)))
            case "halt":
                # Only a successor gets to the end.
                if not request.spoken_text:
                    yield Phrase("The first half,", noise(20))
                    await asyncio.Event().wait()
                yield SECOND_HALF
            case "call":
                for name in argument.split():
                    yield ToolCall(name, orjson.dumps({"asked": last.text}).decode())
            case "use":
                # It says what the rest orders, and then calls a tool with those arguments.
                name, arguments, rest = argument.split(" ", 2)
                async for phrase in self.respond(dataclasses.replace(request, messages=(Message("user", rest),))):
                    yield phrase
                yield ToolCall(name, arguments)
            case "stall":
                # It makes its first call, and its second once the file that the caller names exists.
                if not request.spoken_text:
                    yield Phrase("One moment.", noise(100))
                yield ToolCall("first", "{}")
                await eventually(Path(argument).exists)
                yield ToolCall("second", "{}")
            case "report":
                yield Phrase("|".join(message.text for message in request.messages if message.role == "tool"))
            case "settings":
                yield Phrase(msgspec.json.encode(request.config).decode(), usage=Usage(3, 4))
            case "history":
                yield Phrase("|".join(message.text for message in request.messages[:-1]))
            case "raise":
                yield Phrase("Well")
                raise RuntimeError("scripted failure")
            case "refuse":
                raise EngineError("engine_error", "Not now.")
            case "give":
                yield Phrase("Well")
                yield MALFORMED[int(argument)]
            case "hang":
                await asyncio.Event().wait()
            case "count":
                # A word every 10 ms, as from a model that does not wait for its reader.
                began = asyncio.get_running_loop().time()
                for index in range(len(request.spoken_text.split()), int(argument)):
                    await asyncio.sleep(began + index / 100 - asyncio.get_running_loop().time())
                    yield Phrase(f" {index}")
            case "crash":
                await asyncio.sleep(0.1)  # So that the response is committed, and meets each successor.
                os._exit(70)
            case _:
                async for phrase in super().respond(request):
                    yield phrase


DETECTOR_POISON = b"\x01\x80" * 768


class _Detector:
    def __init__(self, real):
        self._real = real

    async def score(self, pcm):
        if DETECTOR_POISON in pcm:
            raise RuntimeError("scripted failure")
        return await self._real.score(pcm)


class Stepping(Scripted):
    """Each reply begins with a step on the thread that all calls share. The step for "stick" never ends."""

    async def start(self):
        self._scheduler = Scheduler("the model")

    async def respond(self, request):
        await self._scheduler.run(threading.Event().wait if request.messages[-1].text == "stick" else int)
        async for piece in super().respond(request):
            yield piece


class Measured(Scripted):
    """It has time for two calls. Once it has been told to "toil", it has none."""

    recent = 0.0

    def workload(self):
        return Workload(self.recent, per_call=0.3)

    async def respond(self, request):
        if request.messages[-1].text == "toil":
            self.recent = 1000.0
        async for piece in super().respond(request):
            yield piece


class Following(Scripted):
    """It hears a word in every 100 ms."""

    def capabilities(self, *, max_sessions):
        return Capabilities(takes_hints=True, follows_speech=True)

    async def transcribe(self, pcm, language, hints):
        return " ".join(f"w{index}" for index in range(len(pcm) // 4800))

    follow = transcribe


class Obedient(Scripted):
    """Exact words, such as a read-back's, go before any order."""

    def respond(self, request):
        return Echo.respond(self, request) if request.verbatim else super().respond(request)


# What every briefing of `Speaking` sounds like, as words of `tones`.
BRIEFING = range(5)


class Speaking(Obedient):
    """It also runs speech jobs, as a warm transfer needs."""

    def audio_offer(self):
        return AudioOffer(transcribes=True, speaks=True)

    def sentences_to_speak(self, text, config):
        return [text]

    async def speak_when_idle(self, text, config):
        if "unspeakable" in text:
            raise EngineError("engine_error", "Not that.")
        return tones.say(BRIEFING)


class Voiced(Scripted):
    def capabilities(self, *, max_sessions):
        return msgspec.structs.replace(super().capabilities(max_sessions=max_sessions), voices=("ava", "john"))


class Seeing(Scripted):
    """Unless it is given an order, it names the colour and the size of each image that it is shown."""

    def capabilities(self, *, max_sessions):
        return msgspec.structs.replace(super().capabilities(max_sessions=max_sessions), sees_images=True)

    async def respond(self, request):
        shown = [image for message in request.messages for image in message.images]
        if request.messages[-1].text.startswith(("recite", "sing", "history", "hang")):
            async for piece in super().respond(request):
                yield piece
        elif not request.spoken_text:
            seen = ", ".join(f"{colour_of(each.data)} {each.width}x{each.height}" for each in shown)
            yield Phrase(f"I see {seen or 'nothing'}.", noise(100))


class Texting(Scripted):
    """Responses come from `--llm-url` as in the cascade, whose speech models would take long to load."""

    async def start(self):
        self._chat = RemoteChat(self.options)
        await self._chat.start()

    def text_model(self):
        return ChatTextModel(self._chat)


# What a caller says to `Hearing`, by the tone with which their turn begins.
ORDERS = ("sing 1", "sing 8", "history", "call backend__delegate", "Book for 2 in Oslo.", "settings")


def spoken(order):
    return tones.say(range(word := ORDERS.index(order), word + 1)) * 2


class Hearing(Scripted):
    """It takes its orders by ear, and all that it says has sound. With `--llm-url` it also runs jobs, as `Texting`."""

    async def start(self):
        if self.options.llm_url:
            self._chat = RemoteChat(self.options)
            await self._chat.start()

    def text_model(self):
        return ChatTextModel(self._chat) if self.options.llm_url else None

    async def transcribe(self, pcm, language):
        (ear := tones.Ear()).hear(pcm)
        return ORDERS[ear.frames.most_common(1)[0][0]] if ear.frames else ""

    async def respond(self, request):
        text = request.verbatim or request.messages[-1].text
        if order := re.search(r"\b(sing \d+|call \w+|history|settings)\b", text):
            messages = (*request.messages[:-1], Message("user", order[1]))
            async for piece in super().respond(dataclasses.replace(request, messages=messages, verbatim="")):
                yield Phrase(piece.text, noise(200)) if isinstance(piece, Phrase) and not piece.audio else piece
        elif not request.spoken_text:
            yield Phrase(text if request.verbatim else f"I heard: {text}", noise(400))


def _loud(engine):
    """Let noise count as speech, which to Silero it does not."""
    engine.detector = LoudnessDetector
    engine._silero.hears_speech = any
    return engine


def loud_minicpm(options):
    return _loud(loader.load("minicpm-o", options))


def loud_sidecar(options):
    return _loud(loader.load("sidecar", options))


def loud_omni(options):
    return _loud(loader.load("omni", options))


def loud_cascade(options):
    return _loud(loader.load("cascade", options))
