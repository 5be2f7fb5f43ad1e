"""How a gateway that is stopping sends its clients to other gateways."""

import asyncio
import math
import time

from stayline.domain.errors import CallError, Problem


class Drain:
    def __init__(self) -> None:
        # Each call and each delivery of a job watches this, finishes its writes, and tells its client to resume.
        self.started = asyncio.Event()
        # A phone or WebRTC call first waits for a quiet moment, until this is set.
        self.overdue = asyncio.Event()
        self._started_at = math.inf
        self._tasks: set[asyncio.Task[object]] = set()

    def track_current_task(self) -> asyncio.Task[object]:
        """Have `run` wait for the end of the calling task, which is returned."""
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def raise_if_started(self, grace_s: float = 0) -> None:
        if time.monotonic() - self._started_at >= grace_s:
            raise CallError(Problem("draining", "This gateway is stopping.", "server_error"))

    async def run(self) -> None:
        self._started_at = time.monotonic()
        self.started.set()
        while self._tasks:
            await asyncio.wait(self._tasks)
