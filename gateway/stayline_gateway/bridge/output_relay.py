"""Relays a session's output log to one socket, from a cursor, without parsing it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from stayline.domain.errors import CloseCode
from stayline.domain.limits import KIB
from stayline.store.calls.log import PAGE_ENTRIES, EntryKind, LogEntry, OutputLog
from stayline_gateway.bridge import endings
from stayline_gateway.transports.websocket.transport import ClientSocket

_MAX_QUEUE_BYTES = 512 * KIB


class SessionEnded(Exception):
    """The session's last event has been sent."""

    def __init__(self, close_code: CloseCode) -> None:
        self.close_code = close_code


class OutputRelay:
    """It follows the log live while the socket keeps up, and otherwise reads it a page at a time."""

    def __init__(
        self, peer: ClientSocket, log: OutputLog, cursor: int, generation: int, on_skip: Callable[[int], None]
    ) -> None:
        """`on_skip` is told how many stale events were left out, before the event that follows them is sent."""
        # The last event that was sent or skipped.
        self.cursor = cursor
        self._on_skip = on_skip
        self._skipped = 0
        self._peer = peer
        self._log = log
        self._generation = generation
        self._epoch = 0
        self._queue: deque[LogEntry] = deque()
        self._queued_bytes = 0
        self._live = False
        self._wake = asyncio.Event()

    def observe(self, generation: int, epoch: int) -> None:
        """Take note of what an append has learned of the session."""
        if generation == self._generation:
            self._epoch = max(self._epoch, epoch)
        else:
            self._fall_behind()

    async def run(self, on_loss: Callable[[int], Awaitable[int]]) -> None:
        """`on_loss` is given a cursor after which events are gone, and returns the one to go on from."""
        while True:
            await self._catch_up(on_loss)
            await self._follow()

    async def _catch_up(self, on_loss: Callable[[int], Awaitable[int]]) -> None:
        while True:
            async with endings.store_deadline():
                state, page = await self._log.page(self.cursor)
            # Only a failover can take the epoch back.
            self._epoch = max(self._epoch, state.epoch) if state.generation == self._generation else state.epoch
            self._generation = state.generation
            if state.locate(self.cursor)[1]:
                self.cursor = await on_loss(self.cursor)
                continue
            for output in page:
                await self._send(output)
            if len(page) < PAGE_ENTRIES:
                self.cursor = max(self.cursor, state.output_seq)
                return

    async def _follow(self) -> None:
        """Relay events as they come, until the socket lags or the numbers skip."""
        self._live = True
        tail = self._log.follow(self.cursor, self._enqueue)
        try:
            while self._live:
                if self._queue:
                    output = self._queue.popleft()
                    self._queued_bytes -= len(output.data)
                    if output.seq != self.cursor + 1:
                        return
                    await self._send(output)
                else:
                    self._wake.clear()
                    await self._wake.wait()
        finally:
            tail.stop()
            self._fall_behind()

    def _enqueue(self, outputs: list[LogEntry]) -> None:
        self._epoch = max(self._epoch, outputs[-1].epoch)
        if self._live:
            self._queue += outputs
            self._queued_bytes += sum(len(output.data) for output in outputs)
            self._wake.set()
        if self._queued_bytes > _MAX_QUEUE_BYTES:
            self._fall_behind()

    def _fall_behind(self) -> None:
        self._live = False
        self._queue.clear()
        self._queued_bytes = 0
        self._wake.set()

    async def _send(self, output: LogEntry) -> None:
        self.cursor = output.seq
        if output.kind is EntryKind.PERISHABLE and output.epoch < self._epoch:
            self._skipped += 1
            return
        if self._skipped:
            self._on_skip(self._skipped)
            self._skipped = 0
        await self._peer.send(output.data)
        if output.kind in (EntryKind.FAILURE, EntryKind.FAREWELL):
            raise SessionEnded(CloseCode.FAILED if output.kind is EntryKind.FAILURE else CloseCode.NORMAL)
