"""Connections that keep their order as TCP does, and are delayed, stalled and reset as it is."""

import asyncio
import time
from collections import deque

from tests.simulation.clock import later

RESET = object()


class Network:
    """One machine's way to all the others."""

    def __init__(self, chance):
        self._chance = chance
        self.delay_s = self.stalled_until = 0.0
        self.ends = {}

    def one_way_s(self):
        return self.delay_s / 2 + self._chance.uniform(0.0001, 0.001)

    def stall(self, seconds):
        self.stalled_until = max(self.stalled_until, time.monotonic() + seconds)

    def reset(self):
        for end in list(self.ends):
            end.reset()

    def connect(self, near_process, far_process=None):
        near, far = End(self, near_process), End(self, far_process)
        near.peer, far.peer = far, near
        self.ends[near] = None
        return near, far


class End:
    def __init__(self, network, process):
        self._network, self._process = network, process
        self._on_the_way, self._arrived, self._changed = deque(), deque(), asyncio.Event()
        self.is_open, self.is_silent = True, False
        # If it is set, it gets each message in place of `receive`.
        self.on_message = None
        if process:
            process.on_death.append(self.close)

    def send(self, message):
        if self.is_open and not self.is_silent and not (self._process and self._process.is_dead):
            self._on_the_way.append((time.monotonic() + self._network.one_way_s(), message))
            if len(self._on_the_way) == 1:
                self._deliver()

    def _deliver(self):
        while self._on_the_way:
            if (wait_s := max(self._on_the_way[0][0], self._network.stalled_until) - time.monotonic()) > 1e-7:
                later(wait_s, self._deliver)
                return
            self.peer.arrive(self._on_the_way.popleft()[1])

    def arrive(self, message):
        if self.on_message and message is not RESET:
            self.on_message(message)
        elif self.is_open:
            self._arrived.append(message)
            self._changed.set()
        if message is RESET:
            self._shut()

    async def receive(self):
        while not self._arrived:
            if not self.is_open:
                return RESET
            self._changed.clear()
            await self._changed.wait()
        return self._arrived.popleft()

    def close(self):
        """What it has sent still arrives."""
        self.send(RESET)
        self._shut()

    def reset(self):
        """What is on its way is lost, and both ends learn of that."""
        for end in (self, self.peer):
            end._on_the_way.clear()
            end._shut()

    def go_silent(self):
        """What is on its way is lost, and neither end learns of that."""
        for end in (self, self.peer):
            end._on_the_way.clear()
            end.is_silent = True

    def _shut(self):
        self.is_open = False
        self._changed.set()
        self._network.ends.pop(self, None)
