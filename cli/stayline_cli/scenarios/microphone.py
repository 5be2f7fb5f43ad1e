"""Sends audio in real time and without a break, as a microphone does."""

import asyncio
import base64
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable

import numpy as np

from stayline import audio
from stayline.domain.validation import Json
from stayline_cli.scenarios.conditions import Condition

_FRAME_MS = 40


class Microphone:
    def __init__(
        self, condition: Condition, send: Callable[[Json], Awaitable[None]], kind: str = "input_audio_buffer.append"
    ) -> None:
        self._send, self._kind = send, kind
        self._silence = condition.silence(_FRAME_MS)
        self._noise = itertools.cycle(condition.background().reshape(-1, _FRAME_MS * audio.SAMPLES_PER_MS))
        self._is_noisy = condition.is_noisy
        self._unsent: deque[bytes] = deque()
        self._all_sent = asyncio.Event()

    async def say(self, sound: bytes) -> None:
        """Return once its last sample has been sent."""
        size = len(self._silence)
        self._unsent += (sound[start : start + size] for start in range(0, len(sound), size))
        self._all_sent.clear()
        await self._all_sent.wait()

    async def run(self) -> None:
        began = time.monotonic()
        for index in itertools.count(1):
            await asyncio.sleep(began + index * _FRAME_MS / 1000 - time.monotonic())
            frame = self._unsent.popleft() if self._unsent else b""
            frame += self._silence[len(frame) :]
            if self._is_noisy:
                frame = audio.to_pcm(np.add(audio.to_float(frame), next(self._noise)))
            await self._send({"type": self._kind, "audio": base64.b64encode(frame).decode()})
            if not self._unsent:
                self._all_sent.set()
