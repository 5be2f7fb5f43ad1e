"""Relays a session's output log to one connection, from a cursor."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from stayline.dialects.wire import boundary_of, subject_of
from stayline.domain.events import EVERYONE, GUESTS, LISTENERS, LIVE
from stayline.domain.limits import KIB
from stayline.store.calls.attachment import Attachment
from stayline.store.calls.guests import GuestAttachment
from stayline.store.calls.log import PAGE_ENTRIES, EntryKind, LogEntry, LogState, OutputLog
from stayline_gateway.bridge.transport import Ending, Transport
from stayline_gateway.store_errors import store_deadline

_MAX_QUEUE_BYTES = 512 * KIB


class SessionEnded(Exception):
    """The session's last event has been sent."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class OutputRelay:
    """Follows the log live while the client keeps up, and otherwise reads it a page at a time.

    Each interruption raises the session's epoch. Speech from an earlier epoch is stale, and is skipped.
    """

    def __init__(self, transport: Transport, log: OutputLog, generation: int, cursor: int) -> None:
        # The number of the last event that was sent or skipped.
        self.cursor = cursor
        self._transport, self._log, self._generation = transport, log, generation
        self._epoch = 0
        self._queue: deque[LogEntry] = deque()
        self._queued_bytes = 0
        self._live = False
        self._wake = asyncio.Event()

    def observe(self, generation: int, epoch: int) -> None:
        """Note the epoch that an input write has seen. A new `generation` means that Redis has failed over."""
        if generation == self._generation:
            self._set_epoch(max(self._epoch, epoch))
        else:
            self._fall_behind()

    async def run(self, on_loss: Callable[[int], Awaitable[int]]) -> None:
        """If the events after the cursor are lost, `on_loss` tells the client and returns the cursor to go on from."""
        while True:
            await self._catch_up(on_loss)
            await self._follow()

    async def _catch_up(self, on_loss: Callable[[int], Awaitable[int]]) -> None:
        while True:
            async with store_deadline():
                state, page = await self._log.page(self.cursor)
            # Only a failover can take the epoch back.
            self._set_epoch(max(self._epoch, state.epoch) if state.generation == self._generation else state.epoch)
            self._generation = state.generation
            if state.locate(self.cursor)[1]:
                self.cursor = await on_loss(self.cursor)
                continue
            for entry in self._repaired(state, page):
                await self._send(entry)
            if len(page) < PAGE_ENTRIES:
                self.cursor = max(self.cursor, state.output_seq)
                return

    async def _follow(self) -> None:
        """Relay events as they come, until the client lags or a sequence number is missing."""
        self._live = True
        tail = self._log.follow(self.cursor, self._enqueue)
        try:
            while self._live:
                if self._queue:
                    entry = self._queue.popleft()
                    self._queued_bytes -= len(entry.data) + len(entry.audio)
                    if entry.seq != self.cursor + 1:
                        return
                    await self._send(entry)
                else:
                    self._wake.clear()
                    await self._wake.wait()
        finally:
            tail.stop()
            self._fall_behind()

    def _enqueue(self, entries: list[LogEntry]) -> None:
        self._set_epoch(max(self._epoch, entries[-1].epoch))
        if self._live:
            self._queue += entries
            self._queued_bytes += sum(len(entry.data) + len(entry.audio) for entry in entries)
            self._wake.set()
        if self._queued_bytes > _MAX_QUEUE_BYTES:
            self._fall_behind()

    def _fall_behind(self) -> None:
        self._live = False
        self._queue.clear()
        self._queued_bytes = 0
        self._wake.set()

    async def _send(self, entry: LogEntry) -> None:
        self.cursor = entry.seq
        if self._is_wanted(entry):
            await self._deliver(entry)
        if entry.kind in (EntryKind.FAILURE, EntryKind.FAREWELL):
            raise SessionEnded(Ending.SESSION_FAILED if entry.kind is EntryKind.FAILURE else Ending.SESSION_CLOSED)

    async def _deliver(self, entry: LogEntry) -> None:
        await self._transport.send(entry.wire)

    def _set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def _repaired(self, state: LogState, page: list[LogEntry]) -> list[LogEntry]:
        return page

    def _is_wanted(self, entry: LogEntry) -> bool:
        return entry.kind is not EntryKind.PERISHABLE or entry.epoch >= self._epoch


class GuestRelay(OutputRelay):
    def __init__(self, transport: Transport, log: OutputLog, guest: GuestAttachment, cursor: int) -> None:
        super().__init__(transport, log, guest.generation, cursor)
        groups, prefix = (EVERYONE, GUESTS, *[LISTENERS] * guest.listens), LIVE * guest.guest_id.startswith(LIVE)
        self._addresses = {guest.guest_id, *(prefix + group for group in groups)}

    def _is_wanted(self, entry: LogEntry) -> bool:
        return entry.to in self._addresses and super()._is_wanted(entry)


class CallerRelay(OutputRelay):
    def __init__(
        self,
        transport: Transport,
        attachment: Attachment,
        cursor: int,
        on_skip: Callable[[int], None],
        on_mute: Callable[[str], None],
    ) -> None:
        """`on_skip` is told how many stale events were left out, before the event that follows them is sent.

        `on_mute` is told of each response that the client has seen end, though the log has it going on.
        """
        super().__init__(transport, OutputLog(attachment.shard, attachment.session_id), attachment.generation, cursor)
        self._on_skip, self._on_mute = on_skip, on_mute
        self._muted: set[str] = set()
        self._skipped = 0
        self._note = partial(attachment.shard.witness.note, attachment.session_id, is_certain=True)

    def _repaired(self, state: LogState, page: list[LogEntry]) -> list[LogEntry]:
        """The page, with the endings that belong into it. See lost_tail.py."""
        repairs, last = state.read_repairs(), page[-1].seq if len(page) == PAGE_ENTRIES else state.output_seq
        for response_id in [each for repair in repairs for each in repair.muted if each not in self._muted]:
            self._muted.add(response_id)
            self._on_mute(response_id)
        endings = [entry for repair in repairs for entry in repair.entries() if self.cursor < entry.seq <= last]
        return sorted([*page, *endings], key=lambda entry: entry.seq)

    def _is_wanted(self, entry: LogEntry) -> bool:
        self._note(entry.seq, boundary_of(entry.data))
        if self._muted and subject_of(entry.data) in self._muted:
            return False
        if not super()._is_wanted(entry):
            self._skipped += 1
            return False
        if self._skipped:
            self._on_skip(self._skipped)
            self._skipped = 0
        return True
