"""One call that speaks and listens without a pause, as a client with no knowledge of the faults."""

import asyncio
import contextlib
import random
import time
from abc import ABC, abstractmethod

from stayline.client import Call, CallError, connect
from stayline.runtime.tasks import Background
from stayline_cli.chaos.backend import Backend
from stayline_cli.chaos.checker import Checker, Tally
from stayline_cli.talk.conversation import FRAME_MS, send_in_real_time
from stayline_gateway.records.archive import Archive

MANUAL_TURNS = {"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}}


class Caller(ABC):
    call: Call

    def __init__(self, urls: list[str], tally: Tally, rng: random.Random) -> None:
        self._urls = urls
        self._tally = tally
        self._checker = Checker(tally, rng.randrange(2**32))
        self._turn_ms = rng.randrange(1500, 3000, FRAME_MS)
        self._answered = asyncio.Event()
        self._answered.set()
        self._finishing = False
        # When the call last got audio or asked for a response, and its longest wait since each of the bench's marks.
        self._waiting_since = 0.0
        self.longest_waits_s: dict[object, float] = {}
        self.heard_at = 0.0
        self.over = self._is_lost = False

    def finish(self) -> None:
        """Hang up once all the audio that was sent has been echoed."""
        self._finishing = True

    async def run(self) -> None:
        lost = True
        try:
            await self._talk()
            lost = False
        except CallError as error:
            self._tally.complaints.append(f"call ended: {error.code}")
        finally:
            self.over, self._is_lost = True, lost
            self._tally.calls_lost += lost
            self._checker.finish()

    @abstractmethod
    async def _talk(self) -> None: ...

    def _note_heard(self) -> None:
        self.heard_at = time.monotonic()
        for mark, longest_s in self.longest_waits_s.items():
            self.longest_waits_s[mark] = max(longest_s, self.heard_at - self._waiting_since)
        self._waiting_since = self.heard_at


class EchoCaller(Caller):
    """Streams each turn while the last one is echoed, so that a fault finds both directions busy."""

    def __init__(
        self, urls: list[str], tally: Tally, rng: random.Random, frame_ms: int = FRAME_MS, *, with_backend: bool = False
    ) -> None:
        super().__init__(urls, tally, rng)
        self._backend = Backend(urls[::-1], tally) if with_backend else None
        self._frame_ms = frame_ms

    async def _talk(self) -> None:
        async with connect(self._urls) as self.call, Background() as background:
            listening = background.spawn(self._listen())
            await self.call.send(MANUAL_TURNS)
            async with contextlib.AsyncExitStack() as parties:
                if self._backend:
                    await self.call.flush()  # So that this update comes before the sideband does.
                    await parties.enter_async_context(self._backend.attending(self.call.session["id"]))
                await self._speak()
                listening.cancel()

    async def check_archive(self, archive: Archive) -> None:
        if self._backend and not self._is_lost:
            await self._backend.check(self._checker, archive)

    async def _speak(self) -> None:
        while not self._finishing:
            await send_in_real_time(self.call, self._checker.next_turn(self._turn_ms), self._frame_ms)
            await self._answered.wait()
            self._answered.clear()
            self._waiting_since = time.monotonic()
            await self.call.send({"type": "input_audio_buffer.commit"})
            await self.call.send({"type": "response.create"})
        await self._answered.wait()

    async def _listen(self) -> None:
        async for event in self.call:
            self._checker.receive_event(event)
            if event["type"] in ("response.output_audio.delta", "response.done"):
                self._note_heard()
            if event["type"] == "response.done":
                self._answered.set()
