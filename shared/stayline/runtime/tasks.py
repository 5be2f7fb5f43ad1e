"""Small tools for asyncio tasks that belong to a block of code."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Background:
    """Tasks tied to an `async with` block: leaving the block cancels them, and a task's failure ends the block.

    Unlike `asyncio.TaskGroup`, this raises the failure itself, not a group, and cancels rather than waits.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: BaseException | None = None
        self._owner: asyncio.Task[Any] | None = None

    async def __aenter__(self) -> Self:
        self._owner = asyncio.current_task()
        return self

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine, name=getattr(coroutine, "__qualname__", None))
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (failure := task.exception()) and self._owner and not self._failure:
            self._failure = failure
            self._owner.cancel()

    async def __aexit__(self, *_: object) -> None:
        owner, self._owner = self._owner, None
        await cancel(self._tasks)
        # A cancellation from outside, on top of ours, takes precedence.
        if self._failure and owner and owner.uncancel() == 0:
            raise self._failure from None


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait for their end. A library may swallow a cancellation, so it is repeated."""
    pending = set(tasks)
    while pending:
        for task in pending:
            task.cancel()
        _, pending = await asyncio.wait(pending, timeout=1)


async def first_answer(questions: Sequence[Callable[[], Coroutine[Any, Any, T]]], patience_s: float) -> T:
    """A hedged request: whenever one fails or `patience_s` passes, ask the next as well. Raise if all fail."""
    unasked, pending = list(questions), set[asyncio.Task[T]]()
    try:
        while True:
            if unasked:
                pending.add(asyncio.create_task(unasked.pop(0)()))
            wait_s = patience_s if unasked else None
            done, pending = await asyncio.wait(pending, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
            if answered := [task for task in done if not task.exception()]:
                return answered[0].result()
            if not (pending or unasked):
                return done.pop().result()
    finally:
        await cancel(pending)


async def pause(wake: asyncio.Event, timeout_s: float) -> None:
    """Wait until `wake` is set or the time is up, and clear it."""
    timer = asyncio.get_running_loop().call_later(max(timeout_s, 0), wake.set)
    try:
        await wake.wait()
    finally:
        timer.cancel()
    wake.clear()
