"""A session's output log, as a gateway reads it."""

import enum
from collections.abc import Callable
from typing import Literal

import msgspec
from msgspec import Struct

from stayline.store.redis.reader import Entry, Tail, entry_number
from stayline.store.redis.shards import Shard

PAGE_ENTRIES = 32

Loss = Literal["log_trimmed", "store_failover"]


class EntryKind(enum.StrEnum):
    PLAIN = "p"
    # Model output that is skipped once an interruption has raised the epoch.
    PERISHABLE = "s"
    # A session's last event: after a failure, or after a normal close.
    FAILURE = "f"
    FAREWELL = "c"


class LogEntry(Struct, frozen=True):
    """One wire event. Number 0 is `session.created`."""

    seq: int
    epoch: int
    kind: EntryKind
    data: bytes


class LogState(Struct, frozen=True):
    # How often the session's Redis has changed, by a failover or a restart.
    generation: int
    epoch: int
    closed: int
    output_seq: int
    # The highest number that has been trimmed.
    output_floor: int
    # A JSON list of [from, to]. Each new generation skips event numbers, so that none is ever used twice.
    jumps: str

    def locate(self, cursor: int) -> tuple[int, Loss | None]:
        """For a reader that has seen `cursor`: after which number to go on, and what it has lost, if anything."""
        loss: Loss | None = None
        for start, end in msgspec.json.decode(self.jumps or "[]", type=list[tuple[int, int]]):
            if start <= cursor < end:
                loss = "store_failover" if cursor > start else loss
                cursor = end
        if cursor < self.output_floor:
            # The reader is sent the conversation in place of the log. A closed session's last event is still read.
            return self.output_seq - self.closed, "log_trimmed"
        return cursor, loss


class Description(Struct, frozen=True):
    """The session at one instant, with its settings and items as the worker stored them."""

    state: LogState
    config: bytes
    items: list[bytes]


class OutputLog:
    def __init__(self, shard: Shard, session_id: str) -> None:
        self._shard = shard
        self._session = shard.keys.session(session_id)
        self._output = shard.keys.output(session_id)
        self._items = shard.keys.items(session_id)

    def follow(self, after: int, deliver: Callable[[list[LogEntry]], None]) -> Tail:
        """Follow the log from after the number `after`; from -1, that includes `session.created`."""
        position = f"{after}-1" if after >= 0 else "0-0"
        return self._shard.follow(self._output, position, lambda entries: deliver(_log_entries(entries)))

    async def page(self, after: int) -> tuple[LogState, list[LogEntry]]:
        keys = {"session": self._session, "output": self._output}
        reply = await self._shard.execute("page", keys, first_seq=str(after + 1), count=PAGE_ENTRIES)
        entries = [(id_, dict(zip(flat[::2], flat[1::2], strict=True))) for id_, flat in reply.data["entries"]]
        return reply.result(LogState), _log_entries(entries)

    async def describe(self, *, with_items: bool) -> Description:
        keys = {"session": self._session, "items": self._items}
        reply = await self._shard.execute("describe", keys, with_items=with_items)
        return Description(reply.result(LogState), **reply.data)


def _log_entries(entries: list[Entry]) -> list[LogEntry]:
    return [
        LogEntry(entry_number(entry_id), int(fields[b"e"]), EntryKind(fields[b"k"].decode()), fields[b"d"])
        for entry_id, fields in entries
    ]
