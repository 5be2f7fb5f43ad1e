"""One session's new input, read ahead of the core within a bound."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from stayline.domain import commands
from stayline.domain.errors import Problem
from stayline.store.calls.ownership import Input, Ownership
from stayline.store.redis.reader import Tail

_MAX_ENTRIES = 128
_UNREADABLE = Problem("internal_error", "The worker cannot read an event that the gateway stored.", "server_error")


class InboxEntry(NamedTuple):
    """An input and its command. A seal has neither payload nor command."""

    seq: int
    payload: bytes
    command: commands.Command | None


class Inbox:
    """First in, first out: not even a cancel overtakes the input before it.

    It follows one epoch's stream up to its seal. After the seal, `open` the next.
    """

    def __init__(self, ownership: Ownership, notify: Callable[[], None]) -> None:
        self._ownership = ownership
        self._notify = notify
        self._entries: deque[InboxEntry] = deque()
        self._tail: Tail | None = None
        self._epoch = self.delivered_seq = 0
        # How many of the waiting commands are input events. While any is, the caller is not silent.
        self.queued_inputs = 0
        self._sealed = False

    def __bool__(self) -> bool:
        return bool(self._entries)

    def open(self, epoch: int, after: int) -> None:
        self.close()
        self._epoch, self.delivered_seq, self._sealed = epoch, after, False
        self._tail = self._ownership.follow(epoch, after, self._deliver)

    def close(self) -> None:
        if self._tail:
            self._tail.stop()
            self._tail = None

    def pop(self) -> InboxEntry:
        entry = self._entries.popleft()
        self.queued_inputs -= isinstance(entry.command, commands.INPUT_EVENTS)
        if self._tail is None and not self._sealed and len(self._entries) <= _MAX_ENTRIES // 2:
            self.open(self._epoch, self.delivered_seq)
        return entry

    def _deliver(self, entries: list[Input]) -> None:
        for entry in entries:
            command = _read(entry.payload) if entry.payload else None
            self._entries.append(InboxEntry(entry.seq, entry.payload or b"", command))
            self.queued_inputs += isinstance(command, commands.INPUT_EVENTS)
        self.delivered_seq, self._sealed = entries[-1].seq, entries[-1].payload is None
        if self._sealed or len(self._entries) >= _MAX_ENTRIES:
            self.close()
        self._notify()


def _read(payload: bytes) -> commands.Command:
    """This runs in the reader that all sessions share, which must not fail for one of them."""
    try:
        return commands.unpack(payload)
    except msgspec.DecodeError:
        return commands.Invalid(_UNREADABLE)
