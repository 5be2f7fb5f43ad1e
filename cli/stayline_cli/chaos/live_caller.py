"""One call of the Live API. By turns it has a backend repeat some words, and speaks and awaits the echo."""

import asyncio
import base64
import itertools
import random
import time

import numpy as np

from stayline import audio
from stayline.client import connect
from stayline.domain.validation import Json
from stayline.runtime.tasks import Background
from stayline_cli.chaos.caller import Caller
from stayline_cli.chaos.checker import Tally

_FRAME_MS = 100
# Each pair of samples is a number's two digits in this base. Neither is ever 0, so silence can be told from them.
_BASE, _LEAST = 20_000, 4000
_TASK_WORDS = 20


class LiveCaller(Caller):
    def __init__(self, urls: list[str], tally: Tally, rng: random.Random) -> None:
        super().__init__(urls, tally, rng)
        self._unsaid = bytearray()
        # How many pairs of samples have been said, and have come back.
        self._said = self._reached = 0
        self._nested: list[Json] = []

    async def _talk(self) -> None:
        try:
            async with (
                connect(self._urls, live={"delegation": {"type": "responses"}}) as self.call,
                Background() as background,
            ):
                background.spawn(self._stream())
                listening = background.spawn(self._listen())
                while not self._finishing:
                    await self._speak()
                    await self._delegate()
                listening.cancel()
        finally:
            self._tally.samples_checked += 2 * self._said
            self._tally.samples_lost += 2 * (self._said - self._reached)

    async def _stream(self) -> None:
        began, size = time.monotonic(), _FRAME_MS * audio.BYTES_PER_MS
        for index in itertools.count(1):
            await asyncio.sleep(began + index * _FRAME_MS / 1000 - time.monotonic())
            frame, self._unsaid = bytes(self._unsaid[:size]), self._unsaid[size:]
            self._waiting_since = time.monotonic() if frame else self._waiting_since
            await self.call.send_audio(frame.ljust(size, b"\0"))

    async def _speak(self) -> None:
        numbers = np.arange(self._said, self._said + self._turn_ms * audio.SAMPLES_PER_MS // 2)
        self._said += len(numbers)
        self._unsaid += (np.stack(np.divmod(numbers, _BASE), axis=1) + _LEAST).astype("<i2").tobytes()
        self._answered.clear()
        await self._answered.wait()

    async def _delegate(self) -> None:
        task = " ".join(f"{self._said}-{index}" for index in range(_TASK_WORDS))
        self._nested = []
        self._answered.clear()
        await self.call.send({"type": "response.item.create", "item": {"role": "user", "content": task}})
        await self.call.send({"type": "response.create"})
        await self._answered.wait()
        words = "".join(event["delta"] for event in self._nested if event["type"] == "response.output_text.delta")
        is_in_order = [event["sequence_number"] for event in self._nested] == list(range(len(self._nested)))
        self._tally.responses += 1
        self._tally.delegations += 1
        self._tally.bad_endings += (is_in_order, words, self._nested[-1]["type"]) != (True, task, "response.completed")

    async def _listen(self) -> None:
        async for event in self.call:
            self._checker.receive_event(event)
            if event["type"] == "session.output_audio.delta":
                self._hear(np.frombuffer(base64.b64decode(event["delta"]), "<i2"))
            elif event["type"] == "response.event":
                self._nested.append(nested := event["event"])
                if nested["type"] in ("response.completed", "response.incomplete", "response.failed"):
                    self._answered.set()

    def _hear(self, samples: np.ndarray[tuple[int], np.dtype[np.int16]]) -> None:
        if not len(digits := samples[samples != 0].astype(int) - _LEAST):
            return
        self._note_heard()
        numbers, before = digits[::2] * _BASE + digits[1::2], self._reached
        for run in np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1):
            first, end = int(run[0]), int(run[-1]) + 1
            self._tally.samples_lost += 2 * max(first - self._reached, 0)
            self._tally.samples_replayed += 2 * max(min(end, self._reached) - first, 0)
            self._reached = max(self._reached, end)
        if before < self._reached >= self._said:
            self._answered.set()
