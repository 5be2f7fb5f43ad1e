"""One client's reading of a response's log, up to its terminal event."""

import asyncio
import time

from stayline.domain.errors import SessionGoneError
from stayline.domain.limits import KIB, WORKER_WAIT_S
from stayline.responses_api import stored
from stayline.responses_api.job_log import TERMINAL
from stayline.runtime.tasks import pause
from stayline.store.jobs import Job, JobEvent
from stayline.store.redis.reader import Tail
from stayline_gateway.bridge.endings import store_deadline

# How long a foreground response outlives the gateway of its last reader, so that its client can resume on another.
HOLD_MS = 5000
_LOOK_EVERY_S = 1.0
_MAX_BUFFERED_BYTES = 512 * KIB


class JobReader:
    def __init__(self, job: Job, after: int, *, impatient: bool) -> None:
        """An `impatient` reader ends the response if no worker has had it for a minute."""
        self.job = job
        self.cursor = after
        self.ended = False
        self._impatient = impatient
        self._buffer: list[JobEvent] = []
        self._buffered_bytes = 0
        self._tail: Tail | None = None
        self._wake = asyncio.Event()
        self._looked_at = 0.0
        self._last: int | None = None

    async def read(self) -> list[JobEvent]:
        """The next events, or none if a second passes without any."""
        if time.monotonic() - self._looked_at >= _LOOK_EVERY_S:
            try:
                await self._look()
            except SessionGoneError:
                if not self._buffer:  # It may hold the end of one that was deleted.
                    raise
        if self._last is not None and self.cursor >= self._last:
            self.ended = True
            return []
        if not self._buffer:
            self._tail = self._tail or self.job.follow(self.cursor, self._deliver)
            self._wake.clear()
            await pause(self._wake, _LOOK_EVERY_S)
        events, self._buffer, self._buffered_bytes = self._buffer, [], 0
        self.cursor += len(events)
        self.ended = bool(events) and events[-1].type in TERMINAL
        return events

    def close(self) -> None:
        if self._tail:
            self._tail.stop()
            self._tail = None

    def _deliver(self, events: list[JobEvent]) -> None:
        """A slow reader stops following. The log is never trimmed, so it can go on from its cursor later."""
        self._buffer += events
        self._buffered_bytes += sum(len(event.data) for event in events)
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self.close()
        self._wake.set()

    async def _look(self) -> None:
        async with store_deadline():
            state = await stored.settled(self.job, hold_ms=HOLD_MS)
            if self._impatient and not state.closed and state.ownerless_ms > WORKER_WAIT_S * 1000:
                await self.job.stop("worker_unavailable")
                state = await stored.settled(self.job)
        self._looked_at = time.monotonic()
        self._last = state.events - 1 if state.closed else None
