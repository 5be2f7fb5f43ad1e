"""Ownership: one worker's exclusive right to commit to a session."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec import Struct

from stayline.store.calls.attachment import HOLD_MS, RENEW_EVERY_S
from stayline.store.calls.log import LogEntry
from stayline.store.redis.batcher import Blob, KeyMap, OperationReply, as_dict
from stayline.store.redis.reader import Entry, Tail, entry_number
from stayline.store.redis.shards import Shard

_REREAD_ENTRIES = 256
CLEAR_STRIKES_AFTER_MS = 10_000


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


class Stored(Struct, frozen=True):
    """A session as its last commit left it."""

    header: Header
    dialect: str
    documents: Mapping[str, bytes]
    items: Sequence[bytes]


class Commit(Struct, frozen=True):
    """One atomic step of a session."""

    generation: int
    number: int
    epoch: int
    output: Sequence[LogEntry]
    output_seq: int
    output_floor: int
    # Named parts of the state. Those left out stay as they are.
    documents: Mapping[str, bytes]
    # Conversation items by id. None deletes one.
    items: Mapping[str, bytes | None]
    # The epochs whose input streams are kept, in order and ending with `epoch`, and those whose streams are deleted.
    streams: Sequence[int]
    spent_streams: Sequence[int]
    # The number of the last input that may be trimmed, and the summed `weight` of all that have been read.
    checkpoint: int
    read_bytes: int
    closes: bool
    # Speech to add to the recording, as (position, item id, samples), and the first position to keep.
    recorded: Sequence[tuple[int, str, bytes]] = ()
    recording_floor: int = 0


class CommitResult(Struct, frozen=True):
    """What others have done to the session, as the owner learns with each commit."""

    input_seq: int
    hung_up: int
    # An operator wants it closed.
    evicted: int
    strikes: int
    # The time since the attachment lapsed: negative while a gateway holds it.
    detached_ms: int

    @property
    def attached(self) -> bool:
        return self.detached_ms < 0

    @property
    def renewed_on_time(self) -> bool:
        """False for a gateway that may be dead or frozen, though its attachment has not lapsed yet."""
        return self.detached_ms + HOLD_MS <= 1.2 * RENEW_EVERY_S * 1000


@dataclass(frozen=True)
class Ownership:
    """Every operation but `release` raises `FencedError` once the session has gone to another owner."""

    shard: Shard
    session_id: str
    model: str
    worker_id: str
    # The fencing token: made for this claim, and checked by Redis with each operation.
    fence: str
    # How many owners in a row have died soon after taking the session.
    strikes: int = 0
    # Whether the last owner died.
    orphaned: bool = False

    async def load(self) -> Stored:
        reply = await self._execute("load", {})
        fields = as_dict(reply.data["fields"])
        documents = {name.removeprefix("doc:"): value for name, value in fields.items() if name.startswith("doc:")}
        return Stored(reply.result(Header), fields["dialect"].decode(), documents, reply.data["items"])

    async def reread(self, epoch: int, after: int, last: int) -> AsyncIterator[Input]:
        """Yield the inputs of one stream from after the number `after` up to `last`."""
        key = self.shard.keys.input(self.session_id, epoch)
        while after < last:
            inputs = _inputs(await self.shard.range(key, f"{after + 1}-0", f"{last}-0", _REREAD_ENTRIES))
            for entry in inputs:
                yield entry
            after = inputs[-1].seq if len(inputs) == _REREAD_ENTRIES else last

    async def recording(self, item_id: str, position: int) -> bytes:
        """Return what the recording has of one item, from `position` on."""
        key, pieces = self.shard.keys.recording(self.session_id), []
        while entries := await self.shard.range(key, str(position), "+", _REREAD_ENTRIES):
            pieces += [fields[b"a"] for _, fields in entries if fields[b"i"] == item_id.encode()]
            position = entry_number(entries[-1][0]) + 1
        return b"".join(pieces)

    def follow(self, epoch: int, after: int, deliver: Callable[[list[Input]], None]) -> Tail:
        key = self.shard.keys.input(self.session_id, epoch)
        return self.shard.follow(key, f"{after}-0", lambda entries: deliver(_inputs(entries)))

    async def commit(self, commit: Commit, *, ttl_ms: int) -> CommitResult:
        """Write `commit` whole or not at all. An owner that has survived for long enough also clears the strikes."""
        reply = await self._execute(
            "commit",
            {"inputs": self._input_keys(commit.streams), "spent_inputs": self._input_keys(commit.spent_streams)},
            generation=commit.generation,
            commit_no=commit.number,
            epoch=commit.epoch,
            documents=[{"name": name, "data": Blob(data)} for name, data in commit.documents.items()],
            put_items=[{"id": id_, "data": Blob(data)} for id_, data in commit.items.items() if data is not None],
            drop_items=[id_ for id_, data in commit.items.items() if data is None],
            output=[{"seq": entry.seq, "kind": entry.kind, "data": Blob(entry.data)} for entry in commit.output],
            output_seq=commit.output_seq,
            output_floor=commit.output_floor,
            recorded=[{"position": at, "item_id": id_, "pcm": Blob(pcm)} for at, id_, pcm in commit.recorded],
            recording_floor=commit.recording_floor,
            checkpoint=commit.checkpoint,
            read_bytes=commit.read_bytes,
            closes=commit.closes,
            clear_strikes_after_ms=CLEAR_STRIKES_AFTER_MS,
            ttl_ms=ttl_ms,
        )
        return reply.result(CommitResult)

    async def park(self, last: Commit, *, ttl_ms: int) -> bool:
        """Leave the session without an owner until its next append. False if a client is attached, or it is evicted."""
        keys = {"inputs": self._input_keys(last.streams)}
        reply = await self._execute("park", keys, generation=last.generation, ttl_ms=ttl_ms)
        return reply.result(dict[str, bool])["parked"]

    async def release(self) -> None:
        """Put the session back into the pool, if this worker still has it."""
        await self._execute("release", self.shard.keys.queue(self.model))

    def _input_keys(self, epochs: Sequence[int]) -> list[str]:
        return [self.shard.keys.input(self.session_id, epoch) for epoch in epochs]

    def _execute(self, name: str, other_keys: KeyMap, **args: object) -> Awaitable[OperationReply]:
        keys, session_id = self.shard.keys, self.session_id
        own = {"session": keys.session(session_id), "items": keys.items(session_id), "output": keys.output(session_id)}
        own |= {"recording": keys.recording(session_id), "owned": keys.owned(self.worker_id)}
        return self.shard.execute(name, {**own, **other_keys}, session_id=session_id, fence=self.fence, **args)


def _inputs(entries: list[Entry]) -> list[Input]:
    return [Input(entry_number(entry_id), fields.get(b"c")) for entry_id, fields in entries]
