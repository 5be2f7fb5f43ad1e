"""Notices when a worker cannot keep up with real time."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from stayline_worker import metrics

log = logging.getLogger(__name__)

_SAMPLE_EVERY_S = 0.1
# The delays that callers begin to notice: of the event loop, and of a model's step.
_LATE_LOOP_MS, _LATE_STEP_MS = 100, 250
# Several callers may finish a turn at once. So overload begins when half of these samples are late,
# and ends below a quarter.
_SAMPLES = 50


class OverloadMonitor:
    def __init__(self, overdue_ms: Callable[[], float], hang: Callable[[], set[str] | None]) -> None:
        """`overdue_ms` tells by how much the engine's most urgent step has missed its deadline.

        `hang` gives None, or while a model's step seems to hang the ids of the other sessions that wait behind it.
        """
        self._overdue_ms, self.hang = overdue_ms, hang
        self._late: deque[bool] = deque(maxlen=_SAMPLES)
        self.is_behind = False
        metrics.BEHIND.set_function(lambda: self.is_behind)

    async def watch(self) -> None:
        while True:
            due = time.monotonic() + _SAMPLE_EVERY_S
            await asyncio.sleep(_SAMPLE_EVERY_S)
            loop_lag_ms = (time.monotonic() - due) * 1000
            self._late.append(loop_lag_ms > _LATE_LOOP_MS or self._overdue_ms() > _LATE_STEP_MS)
            is_behind = sum(self._late) >= _SAMPLES // (4 if self.is_behind else 2)
            if is_behind != self.is_behind:
                log.warning("This worker %s", "is behind, and takes no new calls" if is_behind else "has caught up")
            self.is_behind = is_behind
