"""The caller of the Live examples. That API streams silence and marks no turns, so this one goes by what it hears.

It waits for the greeting, says the first sound file, and talks over the answer with the second.
"""

import asyncio
import time

from caller import BYTES_PER_MS, FRAME_BYTES, Caller

GREETING = "Say hello to the caller."
# A holding phrase, and the first words of the answer.
INTERRUPT_AFTER_S = 2.5


class LiveCaller(Caller):
    def __init__(self):
        super().__init__()
        self._sound_s = self._sounded_at = 0.0

    def play(self, pcm):
        super().play(pcm)
        if any(pcm):
            self._sound_s, self._sounded_at = self._sound_s + len(pcm) / BYTES_PER_MS / 1000, time.monotonic()

    def heard(self, text):
        """A holding phrase may come between the tool and its answer."""
        print("Assistant:", text, flush=True)
        if self._forecast_given and "sunny" in text.lower():
            self.satisfied.set()

    async def microphone(self):
        due = time.monotonic()
        for frame in self._frames():
            yield frame.ljust(FRAME_BYTES, b"\0")
            await asyncio.sleep((due := due + 0.02) - time.monotonic())

    def _frames(self):
        while not self._sound_s or time.monotonic() < self._sounded_at + 1:
            yield b""
        yield from _split(self._arguments.first)
        self._sound_s = 0.0
        while self._sound_s < INTERRUPT_AFTER_S:
            yield b""
        yield from _split(self._arguments.second)
        while True:
            yield b""


def _split(speech):
    return (speech[start : start + FRAME_BYTES] for start in range(0, len(speech), FRAME_BYTES))
