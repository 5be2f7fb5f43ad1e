"""Ownership: one worker's exclusive right to commit to a session."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from msgspec import Struct

from stayline.store.calls import format_1
from stayline.store.calls.attachment import INPUTS_FIELD, SURE_HOLD_MS
from stayline.store.calls.log import LogEntry
from stayline.store.redis.batcher import Blob, KeyMap, OperationReply, as_dict, ignore
from stayline.store.redis.reader import Entry, Tail, entry_number
from stayline.store.redis.shards import Shard

_REREAD_ENTRIES = 256
_INPUTS = msgspec.msgpack.Decoder(list[bytes])


class Input(Struct, frozen=True):
    """A packed command from the input stream. Without a payload, it is the seal: the end of an epoch's stream."""

    seq: int
    payload: bytes | None


class Header(Struct, frozen=True):
    format: int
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


class Trim(Struct, frozen=True):
    """The log is to lose its entries up to the number `floor`."""

    floor: int
    # Whether any of them has speech that the recording still needs.
    has_recorded_speech: bool


class Upkeep(Struct, frozen=True):
    """The part of a commit that most go without. It also trims the input, and renews the expiry of all keys."""

    format: int
    # The epochs whose input streams are kept, in order and ending with the commit's, and those to delete.
    streams: Sequence[int]
    spent_streams: Sequence[int] = ()
    # The number of the last input that may be trimmed.
    checkpoint: int = 0
    # Conversation items by id. None deletes one.
    items: Mapping[str, bytes | None] = {}
    # Speech to add to the recording, as (position, item id, samples), and the first position to keep.
    recorded: Sequence[tuple[int, str, bytes]] = ()
    recording_floor: int = 0
    trim: Trim | None = None
    # This owner has got further than its predecessors, which may have died of the work that it has done.
    advanced: bool = False
    closes: bool = False


class Commit(Struct, frozen=True):
    """One atomic step of a session. The first of each owner, and one that raises the epoch, must have `upkeep`."""

    generation: int
    number: int
    epoch: int
    output: Sequence[LogEntry]
    output_seq: int
    # Named parts of the state. Those left out stay as they are.
    documents: Mapping[str, bytes]
    # The summed `weight` of all inputs that have been read.
    read_bytes: int
    upkeep: Upkeep | None

    @property
    def closes(self) -> bool:
        return self.upkeep is not None and self.upkeep.closes


class CommitResult(Struct, frozen=True, array_like=True):
    """What others have done to the session, as the owner learns with each commit."""

    input_seq: int
    hung_up: int
    # An operator wants it closed.
    evicted: int
    # The time since the attachment lapsed: negative while a gateway holds it.
    detached_ms: int

    @property
    def attached(self) -> bool:
        return self.detached_ms < 0

    @property
    def surely_attached(self) -> bool:
        """False if the gateway may be dead or frozen, or doubts its client, though the attachment has not lapsed."""
        return -self.detached_ms >= SURE_HOLD_MS


@dataclass(frozen=True)
class Ownership:
    """Every operation but `release` raises `FencedError` once the session has gone to another owner."""

    shard: Shard
    session_id: str
    model: str
    worker_id: str
    # The fencing token: made for this claim, and checked by Redis with each operation.
    fence: str
    # Whether the last owner died.
    orphaned: bool = False

    async def load(self) -> Stored:
        reply = await self._execute("load", self._all_keys(()))
        fields = as_dict(reply.data["fields"])
        documents = {name.removeprefix("doc:"): value for name, value in fields.items() if name.startswith("doc:")}
        return Stored(reply.result(Header), fields["dialect"].decode(), documents, reply.data["items"])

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
        # Those reads are not fenced. If this worker has stood still, a successor may have trimmed what they wanted.
        await self._execute("check_owner", self._keys)

    async def recording(self, item_id: str, position: int, log_range: tuple[int, int]) -> bytes:
        """Return what the recording has of one item, from `position` on.

        Speech that was sent as it is recorded is not stored twice. It is in the log, between the two numbers of
        `log_range`, and has a stream of its own once it is trimmed from there.
        """
        keys, pieces = self.shard.keys, {}
        first_seq, last_seq = log_range
        for key, first, last in (
            (keys.recording(self.session_id), position, "+"),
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
        keys, args = self._keys, {}
        if upkeep := commit.upkeep:
            keys = self._all_keys(upkeep.streams) | {"spent_inputs": self._input_keys(upkeep.spent_streams)}
            args = _arguments_of(upkeep) | {"ttl_ms": ttl_ms}
        reply = await self._execute(
            "commit",
            keys,
            generation=commit.generation,
            commit_no=commit.number,
            epoch=commit.epoch,
            documents={name: Blob(data) for name, data in commit.documents.items()},
            output=[_argument_of(entry) for entry in commit.output],
            output_seq=commit.output_seq,
            read_bytes=commit.read_bytes,
            **args,
        )
        return reply.result(CommitResult)

    async def park(self, generation: int, streams: Sequence[int], *, ttl_ms: int) -> bool:
        """Leave the session without an owner until its next append. False if a client is attached, or it is evicted."""
        reply = await self._execute("park", self._all_keys(streams), generation=generation, ttl_ms=ttl_ms)
        return reply.result(dict[str, bool])["parked"]

    async def release(self) -> None:
        """Put the session back into the pool, if this worker still has it."""
        await self._execute("release", self._keys | self.shard.keys.queue(self.model))

    def note_company(self, company: int) -> None:
        """Record how many sessions are on trial on this worker, with this one."""
        ignore(self._execute("note_company", self._keys, company=company))

    @cached_property
    def _keys(self) -> dict[str, str | list[str]]:
        keys, session_id = self.shard.keys, self.session_id
        return {
            "session": keys.session(session_id),
            "output": keys.output(session_id),
            "owned": keys.owned(self.worker_id),
        }

    def _all_keys(self, epochs: Sequence[int]) -> dict[str, str | list[str]]:
        keys, session_id = self.shard.keys, self.session_id
        others = {
            "items": keys.items(session_id),
            "recording": keys.recording(session_id),
            "said": keys.said(session_id),
        }
        return self._keys | others | {"inputs": self._input_keys(epochs), "old_gateways": keys.old_gateways()}

    def _input_keys(self, epochs: Sequence[int]) -> list[str]:
        return [self.shard.keys.input(self.session_id, epoch) for epoch in epochs]

    def _execute(self, name: str, keys: KeyMap, **args: object) -> asyncio.Future[OperationReply]:
        return self.shard.execute(name, keys, session_id=self.session_id, fence=self.fence, **args)


def _arguments_of(upkeep: Upkeep) -> dict[str, object]:
    """What is empty is left out."""
    optional = {
        "put_items": {id_: Blob(data) for id_, data in upkeep.items.items() if data is not None},
        "drop_items": [id_ for id_, data in upkeep.items.items() if data is None],
        "recorded": [{"position": at, "item_id": id_, "pcm": Blob(pcm)} for at, id_, pcm in upkeep.recorded],
        "trim": upkeep.trim,
        "advanced": upkeep.advanced,
        "closes": upkeep.closes,
    }
    always = {"format": upkeep.format, "checkpoint": upkeep.checkpoint, "recording_floor": upkeep.recording_floor}
    return {**always, **{name: value for name, value in optional.items() if value}}


def _argument_of(entry: LogEntry) -> tuple[object, ...]:
    plain = (f"{entry.seq}-1", entry.kind, Blob(entry.data))
    return (*plain, Blob(entry.audio), *(entry.recorded or ())) if entry.audio else plain


def _inputs(entries: list[Entry], after: int) -> list[Input]:
    """The inputs from after the number `after`, which may be in the middle of the first entry."""
    inputs = []
    for entry_id, fields in entries:
        packed, last = fields.get(INPUTS_FIELD.encode()), entry_number(entry_id)
        if payloads := _INPUTS.decode(packed) if packed else format_1.inputs_in(fields):
            inputs += [Input(seq, each) for seq, each in enumerate(payloads, last - len(payloads) + 1) if seq > after]
        else:
            inputs.append(Input(last, None))
    return inputs
