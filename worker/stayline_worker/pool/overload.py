"""Notices when a worker cannot keep up with real time."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from stayline_worker import metrics

log = logging.getLogger(__name__)

_SAMPLE_EVERY_S = 0.1
# Callers begin to notice a frame that is this late, or a model's step that is.
_LATE_LOOP_MS, _LATE_STEP_MS = 100, 250
# Several callers may finish a turn at once. It is overload when half of the last five seconds were like that.
_SAMPLES = 50


class OverloadMonitor:
    def __init__(self, overdue_ms: Callable[[], float]) -> None:
        """`overdue_ms` is the engine's."""
        self._overdue_ms = overdue_ms
        self._late: deque[bool] = deque(maxlen=_SAMPLES)
        self.is_behind = False
        metrics.BEHIND.set_function(lambda: self.is_behind)

    async def watch(self) -> None:
        while True:
            due = time.monotonic() + _SAMPLE_EVERY_S
            await asyncio.sleep(_SAMPLE_EVERY_S)
            self.note(loop_lag_ms=(time.monotonic() - due) * 1000)

    def note(self, *, loop_lag_ms: float) -> None:
        self._late.append(loop_lag_ms > _LATE_LOOP_MS or self._overdue_ms() > _LATE_STEP_MS)
        is_behind = sum(self._late) >= _SAMPLES // (4 if self.is_behind else 2)
        if is_behind != self.is_behind:
            log.warning("This worker %s", "is behind, and takes no new calls" if is_behind else "has caught up")
        self.is_behind = is_behind
