"""One session's input: what an earlier owner has read, and what is new, read ahead of the core within a bound."""

from collections import deque
from collections.abc import Callable

from stayline import commands
from stayline.store.ownership import Input, Ownership, Stored
from stayline.store.reader import Tail
from stayline_worker.journal import Journal

_MAX_ENTRIES = 128


async def take_up(ownership: Ownership, stored: Stored, *, hears_audio: bool) -> Journal:
    """Rebuild a stored session, with the audio that it still needs, up to the present."""
    journal = Journal(stored, session_id=ownership.session_id, model=ownership.model, hears_audio=hears_audio)
    for epoch, after, last in journal.to_reread():
        async for entry in ownership.reread(epoch, after, last):
            journal.restore(epoch, entry)
    journal.session.advance(stored.header.age_ms)
    journal.session.receive(commands.Presence(stored.header.attached))
    return journal


class Inbox:
    """Follows one epoch's stream up to its seal. After the seal, `open` the next."""

    def __init__(self, ownership: Ownership, notify: Callable[[], None]) -> None:
        self._ownership = ownership
        self._notify = notify
        self._entries: deque[Input] = deque()
        self._tail: Tail | None = None
        self._epoch = self._last_seq = 0
        self._sealed = False

    def __bool__(self) -> bool:
        return bool(self._entries)

    def open(self, epoch: int, after: int) -> None:
        self.close()
        self._epoch, self._last_seq, self._sealed = epoch, after, False
        self._tail = self._ownership.follow(epoch, after, self._deliver)

    def close(self) -> None:
        if self._tail:
            self._tail.stop()
            self._tail = None

    def pop(self) -> Input:
        entry = self._entries.popleft()
        if self._tail is None and not self._sealed and len(self._entries) <= _MAX_ENTRIES // 2:
            self.open(self._epoch, self._last_seq)
        return entry

    def _deliver(self, entries: list[Input]) -> None:
        self._entries += entries
        self._last_seq, self._sealed = entries[-1].seq, entries[-1].payload is None
        if self._sealed or len(self._entries) >= _MAX_ENTRIES:
            self.close()
        self._notify()
