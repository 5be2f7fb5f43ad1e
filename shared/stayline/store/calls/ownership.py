"""Ownership: one worker's exclusive right to commit to a session."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec import Struct

from stayline.store import migrate
from stayline.store.calls.commit import Commit, CommitResult
from stayline.store.calls.log import documents_in
from stayline.store.calls.records import EXPORT_KINDS
from stayline.store.redis.batcher import KeyMap, OperationReply, as_dict, ignore
from stayline.store.redis.keys import PoolId
from stayline.store.redis.reader import Entry, Tail, entry_number
from stayline.store.redis.shards import Shard

_REREAD_ENTRIES = 256
_INPUTS = msgspec.msgpack.Decoder(list[bytes])


class Input(Struct, frozen=True):
    """A packed command from the input stream. Without a payload, it is the seal: the end of an epoch's stream."""

    seq: int
    payload: bytes | None


class Header(Struct, frozen=True):
    generation: int
    commit_no: int
    epoch: int
    output_seq: int
    output_floor: int
    read_bytes: int
    age_ms: int
    attached: bool
    side_seq: int = 0
    is_recorded: bool = False


class Stored(Struct, frozen=True):
    """A session as its last commit left it."""

    header: Header
    dialect: str
    documents: Mapping[str, bytes]
    items: Sequence[bytes]
    tenant: str = ""
    # The documents that were migrated from an older format, and that the first commit must store.
    migrated: Mapping[str, bytes] = {}
    images: Mapping[str, bytes] = {}


@dataclass(frozen=True)
class Ownership:
    """Every operation but `release` raises `FencedError` once the session has gone to another owner."""

    shard: Shard
    session_id: str
    pool: PoolId
    worker_id: str
    # The fencing token: made for this claim, and checked by Redis with each operation.
    fence: str
    # Whether the last owner died.
    orphaned: bool = False

    async def load(self) -> Stored:
        reply = await self._execute("load", self._all_keys(()))
        fields, documents = as_dict(reply.data["fields"]), documents_in(reply.data["fields"])
        migrated, items = migrate.documents(documents, fields), migrate.items(reply.data["items"])
        dialect, tenant = fields["dialect"].decode(), fields["tenant"].decode()
        images = as_dict(reply.data["images"])
        return Stored(reply.result(Header), dialect, documents | migrated, items, tenant, migrated, images)

    async def reread(self, epoch: int, after: int, last: int) -> AsyncIterator[Input]:
        """Yield the inputs of one stream from after the number `after` up to `last`."""
        if after >= last:
            return
        key = self.shard.keys.input(self.session_id, epoch)
        while after < last and (entries := await self.shard.range(key, f"{after + 1}-0", "+", _REREAD_ENTRIES)):
            for entry in _inputs(entries, after):
                if entry.seq <= last and entry.payload is not None:
                    yield entry
            after = entry_number(entries[-1][0]) if len(entries) == _REREAD_ENTRIES else last
        # The reads above are not fenced. If this worker has stood still, a successor may have trimmed what they wanted.
        await self._execute("check_owner", self._keys)

    async def retained_speech(self, item_id: str, position: int, log_range: tuple[int, int]) -> bytes:
        """Return the retained speech of one item, from `position` on.

        Speech that was sent as it is retained is not stored twice. It is in the log, between the two numbers of
        `log_range`, and has a stream of its own once it is trimmed from there.
        """
        keys, pieces = self.shard.keys, {}
        first_seq, last_seq = log_range
        for key, first, last in (
            (keys.retained(self.session_id), position, "+"),
            (keys.said(self.session_id), position, "+"),
            (keys.output(self.session_id), first_seq, str(last_seq)),
        ):
            while entries := await self.shard.range(key, str(first), last, _REREAD_ENTRIES):
                for entry_id, fields in entries:
                    if fields.get(b"i") == item_id.encode():
                        pieces[int(fields.get(b"p", entry_number(entry_id)))] = fields[b"a"]
                first = entry_number(entries[-1][0]) + 1
        return b"".join(pcm for at, pcm in sorted(pieces.items()) if at >= position)

    def follow(self, epoch: int, after: int, deliver: Callable[[list[Input]], None]) -> Tail:
        key = self.shard.keys.input(self.session_id, epoch)
        return self.shard.follow(key, f"{after}-0", lambda entries: deliver(_inputs(entries, after)))

    async def commit(self, commit: Commit, *, ttl_ms: int) -> CommitResult:
        """Write `commit` whole or not at all."""
        keys = self._keys
        if upkeep := commit.upkeep:
            keys = self._all_keys(upkeep.streams) | {"spent_inputs": self._input_keys(upkeep.spent_streams)}
        elif commit.side:
            keys = keys | {"side": self.shard.keys.sideband(self.session_id)}
        return (await self._execute("commit", keys, **commit.as_arguments(ttl_ms))).result(CommitResult)

    async def park(self, generation: int, streams: Sequence[int], *, ttl_ms: int, read_seq: int = 0) -> bool:
        """Leave the session without an owner until its next append.

        False if a client is attached, if the call is hung up, or if a sideband has an input after `read_seq`.
        """
        reply = await self._execute(
            "park", self._all_keys(streams), generation=generation, ttl_ms=ttl_ms, read_seq=read_seq
        )
        return reply.result(dict[str, bool])["parked"]

    async def release(self) -> None:
        """Put the session back into the pool, if this worker still has it."""
        await self._execute("release", self._keys | self.shard.keys.queue(self.pool))

    def note_suspects(self, count: int) -> None:
        """Store how many sessions on this worker are suspected of crashing workers, this one included."""
        ignore(self._execute("note_suspects", self._keys, count=count))

    @cached_property
    def _keys(self) -> dict[str, str | list[str]]:
        keys, session_id = self.shard.keys, self.session_id
        return {
            "session": keys.session(session_id),
            "output": keys.output(session_id),
            "owned": keys.owned(self.pool, self.worker_id),
        }

    def _all_keys(self, epochs: Sequence[int]) -> dict[str, str | list[str]]:
        keys, session_id = self.shard.keys, self.session_id
        return {
            **self._keys,
            **keys.record(session_id),
            "retained": keys.retained(session_id),
            "said": keys.said(session_id),
            "images": keys.images(session_id),
            "side": keys.sideband(session_id),
            "inputs": self._input_keys(epochs),
            "exports": [keys.exports(kind) for kind in EXPORT_KINDS],
            "backlog": keys.backlog(),
            "dormant": keys.dormant(),
        }

    def _input_keys(self, epochs: Sequence[int]) -> list[str]:
        return [self.shard.keys.input(self.session_id, epoch) for epoch in epochs]

    def _execute(self, name: str, keys: KeyMap, **args: object) -> asyncio.Future[OperationReply]:
        return self.shard.execute(name, keys, session_id=self.session_id, fence=self.fence, **args)


def _inputs(entries: list[Entry], after: int) -> list[Input]:
    """The inputs from after the number `after`, which may be in the middle of the first entry."""
    inputs = []
    for entry_id, fields in entries:
        packed, last = migrate.input_entry(fields).get(b"b"), entry_number(entry_id)
        if payloads := _INPUTS.decode(packed) if packed else ():
            inputs += [Input(seq, each) for seq, each in enumerate(payloads, last - len(payloads) + 1) if seq > after]
        else:
            inputs.append(Input(last, None))
    return inputs
