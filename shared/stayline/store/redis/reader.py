"""Follows many Redis streams on one connection, with one blocking XREAD."""

import contextlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stayline.store.redis.batcher import Batcher, ignore
from stayline.store.redis.channel import Channel
from stayline.store.redis.keys import Keys
from stayline.store.redis.link import BLOCK_MS, FAILURES

Entry = tuple[bytes, dict[bytes, bytes]]

_MAX_STREAMS = 256
_MAX_ENTRIES_PER_READ = 64
# XREAD has no limit in bytes, so the number of entries follows the size of the last reply.
_READ_BYTES = 1 << 20


def entry_number(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[0])


def as_entries(reply: list[Any]) -> list[Entry]:
    """Redis sends an entry as its id and the list: name, value, name, value, ..."""
    return [(entry_id, dict(zip(flat[::2], flat[1::2], strict=True))) for entry_id, flat in reply]


@dataclass(eq=False)
class Tail:
    """One stream being followed. After `stop`, its callback is never called again."""

    _reader: "Reader"
    key: bytes
    after: bytes
    deliver: Callable[[list[Entry]], None]

    def stop(self) -> None:
        self._reader.forget(self)


class Reader:
    def __init__(self, channel: Channel, batcher: Batcher, keys: Keys) -> None:
        self._channel = channel
        self._batcher = batcher
        self._tails: dict[bytes, Tail] = {}
        # Cancelling a read would close its connection, so the reader is woken through a stream of its own.
        self._wake = Tail(self, keys.wake(secrets.token_hex(8)).encode(), b"0", lambda _: None)
        self._blocked = False
        self._entries_per_read = _MAX_ENTRIES_PER_READ

    def has_room_for(self, key: str) -> bool:
        return len(self._tails) < _MAX_STREAMS and key.encode() not in self._tails

    def follow(self, key: str, after: str, deliver: Callable[[list[Entry]], None]) -> Tail:
        tail = self._tails[key.encode()] = Tail(self, key.encode(), after.encode(), deliver)
        if self._blocked:
            self._blocked = False
            # If the signal fails, the read still ends within BLOCK_MS.
            ignore(self._batcher.execute("signal", {"signal": self._wake.key.decode()}))
        return tail

    def forget(self, tail: Tail) -> None:
        if self._tails.get(tail.key) is tail:
            del self._tails[tail.key]

    async def run(self) -> None:
        while True:
            with contextlib.suppress(*FAILURES):
                await self._read()

    async def _read(self) -> None:
        await self._channel.link()
        tails = {self._wake.key: self._wake, **self._tails}
        cursors = [tail.after for tail in tails.values()]
        # A reply that timed out because of its size would time out again, so a failed read leaves the count at 1.
        count, self._entries_per_read, self._blocked = self._entries_per_read, 1, True
        try:
            reply = await self._channel.attempt("XREAD", "COUNT", count, "BLOCK", BLOCK_MS, "STREAMS", *tails, *cursors)
        finally:
            self._blocked = False
        size = sum(sum(map(len, flat)) for _, entries in reply or () for _, flat in entries)
        self._entries_per_read = min(max(count * _READ_BYTES // max(size, 1), 1), 2 * count, _MAX_ENTRIES_PER_READ)
        for key, entries in reply or ():
            tail = tails[key]
            tail.after = entries[-1][0]
            if self._tails.get(key) is tail:
                tail.deliver(as_entries(entries))
