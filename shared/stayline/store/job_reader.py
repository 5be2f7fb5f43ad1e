"""Reads a job's event log up to the terminal event, and keeps the job alive meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container
from contextlib import AbstractAsyncContextManager, nullcontext

from stayline.domain.errors import SessionGoneError
from stayline.domain.limits import KIB, WORKER_WAIT_S
from stayline.runtime.tasks import pause
from stayline.store.jobs import Job, JobEvent, JobState
from stayline.store.redis.reader import Tail

_POLL_EVERY_S = 1.0
_MAX_BUFFERED_BYTES = 512 * KIB


class JobReader:
    def __init__(
        self,
        job: Job,
        after: int,
        settled: Callable[..., Awaitable[JobState]],
        terminal: Container[str],
        *,
        needs_worker: bool,
        hold_ms: int,
        deadline: Callable[[], AbstractAsyncContextManager[None]] = nullcontext,
    ) -> None:
        """`settled` reads the state and renews the hold, and deals with a job that has been told to stop.

        With `needs_worker`, the job is stopped once it has had no worker for `WORKER_WAIT_S`. Each look at its state
        is made within a `deadline`.
        """
        self._settled, self._terminal = settled, terminal
        self._hold_ms, self._deadline = hold_ms, deadline
        self.job = job
        self.cursor = after
        self.ended = False
        self._needs_worker = needs_worker
        self._buffer: list[JobEvent] = []
        self._buffered_bytes = 0
        self._tail: Tail | None = None
        self._wake = asyncio.Event()
        self._polled_at = 0.0
        self._final_seq: int | None = None

    async def read(self) -> list[JobEvent]:
        """The next events, or none if a second passes without any."""
        if time.monotonic() - self._polled_at >= _POLL_EVERY_S:
            try:
                await self._poll_state()
            except SessionGoneError:
                if not self._buffer:  # A deleted job's last events may still be in the buffer.
                    raise
        if self._final_seq is not None and self.cursor >= self._final_seq:
            self.ended = True
            return []
        if not self._buffer:
            self._tail = self._tail or self.job.follow(self.cursor, self._enqueue)
            self._wake.clear()
            await pause(self._wake, _POLL_EVERY_S)
        events, self._buffer, self._buffered_bytes = self._buffer, [], 0
        self.cursor += len(events)
        self.ended = bool(events) and events[-1].type in self._terminal
        return events

    def close(self) -> None:
        if self._tail:
            self._tail.stop()
            self._tail = None

    def _enqueue(self, events: list[JobEvent]) -> None:
        """If the client lags, stop following. The log is never trimmed, so `read` can go on from the cursor later."""
        self._buffer += events
        self._buffered_bytes += sum(len(event.data) for event in events)
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self.close()
        self._wake.set()

    async def _poll_state(self) -> None:
        async with self._deadline():
            state = await self._settled(self.job, hold_ms=self._hold_ms)
            if self._needs_worker and not state.closed and state.ownerless_ms > WORKER_WAIT_S * 1000:
                await self.job.stop("worker_unavailable")
                state = await self._settled(self.job)
        self._polled_at = time.monotonic()
        self._final_seq = state.events - 1 if state.closed else None
