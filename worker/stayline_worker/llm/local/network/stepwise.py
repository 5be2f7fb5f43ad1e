"""Cuts one forward pass of seconds into short steps, so that a scheduler can put other work between them."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import torch

T = TypeVar("T")

# A step ends before the first layer that would begin after this long.
_STEP_S = 0.04
# A pass that gets no further step for this long frees its thread and its memory, and would have to begin again.
_ABANDONED_AFTER_S = 15.0

_current = threading.local()


class _AbandonedError(Exception):
    pass


def make_pausable(model: torch.nn.Module) -> None:
    """Let a `Stepwise` pass stop before each of the model's layers."""
    for module in model.modules():
        module.register_forward_pre_hook(lambda *_: getattr(_current, "pause_if_due", lambda: None)())


class Stepwise(Generic[T]):
    """The pass has a thread of its own, which runs only while the thread that has called `step` waits for it."""

    def __init__(self, forward: Callable[[], T]) -> None:
        self._forward = forward
        self._result: Future[T] | None = None
        self._turn = threading.Condition()
        self._is_running, self._step_ends_at = False, 0.0

    def step(self) -> T | None:
        """Return the result once there is one. After a failure, the next step begins again."""
        with self._turn:
            self._is_running, self._step_ends_at = True, time.monotonic() + _STEP_S
            if (result := self._result) is None:
                result = self._result = Future()
                threading.Thread(target=self._run, args=(result,), name="forward pass", daemon=True).start()
            self._turn.notify_all()
            self._turn.wait_for(lambda: not self._is_running)
        return result.result() if result.done() else None

    def _run(self, result: Future[T]) -> None:
        _current.pause_if_due = self._pause_if_due
        with self._turn:
            try:
                result.set_result(self._forward())
            except _AbandonedError:
                pass
            except Exception as error:
                result.set_exception(error)
            self._result, self._is_running = None, False
            self._turn.notify_all()

    def _pause_if_due(self) -> None:
        if time.monotonic() >= self._step_ends_at:
            self._is_running = False
            self._turn.notify_all()
            if not self._turn.wait_for(lambda: self._is_running, _ABANDONED_AFTER_S):
                raise _AbandonedError
