"""A thread on which one model takes its steps, the most urgent first."""

import asyncio
import contextlib
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

# Steps take a few seconds at most. One that takes this long has hung.
_STUCK_S = 25.0
# A call asks for its next step only when it has the last one's result, so the lane is not idle until this has passed.
_LINGER_S = 0.05


class Lane:
    def __init__(self, name: str, *, stuck_s: float = _STUCK_S) -> None:
        self._name = name
        self._stuck_s = stuck_s
        self._steps: queue.PriorityQueue[tuple[float, int, Callable[[], Any], Future[Any]]] = queue.PriorityQueue()
        self._order = itertools.count()
        self._running: tuple[float, Future[Any]] | None = None
        self._wanted = 0
        self._idle_from = 0.0
        self._spare = asyncio.Lock()
        self._start_thread()

    async def run(self, step: Callable[[], T], *, slack_ms: float = 0.0) -> T:
        """Run `step`, ahead of all steps that are due later. Cancelling drops it unless it has begun."""
        self._wanted += 1
        try:
            return await self._run(step, slack_ms)
        finally:
            self._wanted -= 1
            self._idle_from = time.monotonic() + _LINGER_S

    async def run_when_idle(self, step: Callable[[], T]) -> T:
        """Run `step` when no call needs the lane. So a call waits for one such step at most, however many are due."""
        async with self._spare:
            while self._wanted or time.monotonic() < self._idle_from:  # noqa: ASYNC110 (it waits for a time)
                await asyncio.sleep(_LINGER_S / 2)
            return await self._run(step, 0.0)

    async def _run(self, step: Callable[[], T], slack_ms: float) -> T:
        future: Future[T] = Future()
        self._steps.put((time.monotonic() + slack_ms / 1000, next(self._order), step, future))
        result = asyncio.wrap_future(future)
        try:
            while not (await asyncio.wait([result], timeout=self._stuck_s / 10))[0]:
                self._abandon_stuck_step()
        finally:
            result.cancel()
        return result.result()

    def _abandon_stuck_step(self) -> None:
        """A thread cannot be stopped, but the other calls need not wait for it."""
        if (running := self._running) and time.monotonic() - running[0] > self._stuck_s:
            log.error("A step of %s has hung; going on without its thread", self._name)
            self._running = None
            self._start_thread()
            _settle(running[1].set_exception, TimeoutError())

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while self._thread is threading.current_thread():
            self._take(*self._steps.get()[2:])

    def _take(self, step: Callable[[], Any], future: Future[Any]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        running = self._running = (time.monotonic(), future)
        try:
            _settle(future.set_result, step())
        except Exception as error:
            _settle(future.set_exception, error)
        if self._running is running:
            self._running = None


def _settle(setter: Callable[[T], None], value: T) -> None:
    with contextlib.suppress(InvalidStateError):  # The step ended just as it was abandoned, or long after.
        setter(value)
