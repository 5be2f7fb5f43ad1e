"""How many calls a worker takes: as many as its models are measured to have time for, up to a limit."""

import asyncio
import math
from collections.abc import Callable

from stayline_worker.engine import Workload

# Turns come at random, so with more of the models' time in use they queue for longer than a caller will wait.
_TARGET_SHARE = 0.75
_SAMPLE_EVERY_S, _MEMORY_S = 0.25, 20.0


class Capacity:
    def __init__(self, most: int, workload: Callable[[], Workload | None] = lambda: None) -> None:
        self._workload = workload
        # Past `slots` and up to this, the worker still takes up a call that no peer has room for.
        self.most = most
        # Averages of the share of the models' time in use, and of the calls that have used it.
        self._share = self._calls = 0.0

    @property
    def slots(self) -> int:
        """The calls that it has been serving, and as many usual ones as fit into the time that those leave."""
        if (workload := self._workload()) is None:
            return self.most
        more = (_TARGET_SHARE - self._share) / max(workload.per_call, 1e-6)
        return min(max(math.floor(self._calls + more), 1), self.most)

    def sample(self, calls: int) -> None:
        if workload := self._workload():
            weight = _SAMPLE_EVERY_S / _MEMORY_S
            self._share += weight * (workload.recent - self._share)
            self._calls += weight * (calls - self._calls)

    async def watch(self, calls: Callable[[], int]) -> None:
        while self._workload():
            await asyncio.sleep(_SAMPLE_EVERY_S)
            self.sample(calls())
