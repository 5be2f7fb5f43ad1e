"""A Responses job in Redis: a hash of documents, and a log of events that is numbered from 0 and never trimmed."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from msgspec import Struct

from stayline.domain.errors import SessionGoneError
from stayline.domain.limits import MAX_QUEUED_RESPONSES, MAX_QUEUED_RESPONSES_PER_KEY, MAX_RESPONSE_S
from stayline.store.calls.ownership import Ownership
from stayline.store.redis.batcher import Reply
from stayline.store.redis.keys import for_jobs, new_id
from stayline.store.redis.reader import Entry, Tail
from stayline.store.redis.shards import Shard, Store

PREFIX = "resp"
LIFETIME_MS = int(MAX_RESPONSE_S * 1000)

# Calls are taken until Redis is fuller than this, so stored responses cannot crowd them out.
FULL_SHARE = 0.6
_PAGE_ENTRIES = 256


class JobEvent(NamedTuple):
    type: str
    data: bytes


@dataclass(frozen=True)
class JobCommit:
    """One atomic write: the events numbered from `first`, and the documents that change with them."""

    first: int
    events: Sequence[JobEvent]
    documents: Mapping[str, bytes] = field(default_factory=dict)
    closes: bool = False


class JobState(Struct, frozen=True):
    tenant: str
    model: str
    # Why it must end, if it must. Anyone may then `conclude` it.
    stop: str
    events: int
    closed: bool
    # Whether clients can find it by its id.
    listed: bool
    # Negative while somebody waits for it, which for a background job is always.
    detached_ms: int
    ownerless_ms: int


class _Submitted(Struct):
    queued: bool


@dataclass(frozen=True)
class Job:
    """Its methods raise `SessionGoneError` if it has expired, was deleted, or is not `tenant`'s."""

    shard: Shard
    id: str
    # A worker has none, and sees every job.
    tenant: str | None = None

    @classmethod
    def new(cls, shard: Shard, tenant: str) -> Self:
        return cls(shard, new_id(PREFIX, shard.keys.shard), tenant)

    @classmethod
    def find(cls, store: Store, job_id: str, tenant: str) -> Self:
        if (shard := store.shard_of(job_id, PREFIX)) is None:
            raise SessionGoneError("that is no job's id")
        return cls(shard, job_id, tenant)

    async def submit(self, model: str, entries: JobCommit, *, listed: bool, hold_ms: int, ttl_ms: int) -> bool:
        """Queue it, unless too many are waiting. It is kept for `ttl_ms` after its end."""
        reply = await self._write(
            "submit",
            self.shard.keys.queue(for_jobs(model)) | {"turns": self.shard.keys.turns(self.tenant or "", model)},
            entries,
            model=model,
            listed=listed,
            hold_ms=hold_ms,
            ttl_ms=ttl_ms,
            lifetime_ms=LIFETIME_MS,
            full_share=FULL_SHARE,
            most_of_tenant=MAX_QUEUED_RESPONSES_PER_KEY,
            most_waiting=MAX_QUEUED_RESPONSES,
        )
        return reply.result(_Submitted).queued

    async def look(self, *documents: str, hold_ms: int = 0, keep_ms: int = 0) -> tuple[JobState, list[bytes]]:
        """`hold_ms` says that somebody waits for it. `keep_ms` puts off the expiry of one that has ended."""
        reply = await self._call("look", documents=documents, hold_ms=hold_ms, keep_ms=keep_ms)
        return reply.result(JobState), reply.data

    async def events(self, first: int, count: int) -> AsyncIterator[JobEvent]:
        for start in range(first, first + count, _PAGE_ENTRIES):
            size = min(_PAGE_ENTRIES, first + count - start)
            if len(page := await self.shard.range(self.shard.keys.output(self.id), str(start), "+", size)) < size:
                raise SessionGoneError("the log is gone")
            for event in _events(page):
                yield event

    def follow(self, after: int, deliver: Callable[[list[JobEvent]], None]) -> Tail:
        position = f"{after}-1" if after >= 0 else "0-0"
        return self.shard.follow(self.shard.keys.output(self.id), position, lambda entries: deliver(_events(entries)))

    async def record(self, owner: Ownership, entries: JobCommit) -> JobState:
        """The owner's commit. Nothing is written to a job that is to stop, or whose log ends before `first`."""
        owned = {"owned": self.shard.keys.owned(owner.worker_id)}
        return (await self._write("record", owned, entries, fence=owner.fence)).result(JobState)

    async def stop(self, reason: str) -> JobState:
        return (await self._call("stop", reason=reason)).result(JobState)

    async def conclude(self, model: str, ending: JobCommit) -> None:
        """Close a job that is to stop, unless somebody else was faster."""
        await self._write("conclude", self.shard.keys.queue(for_jobs(model)), ending)

    async def delete(self, model: str) -> None:
        keys = self.shard.keys
        own = [keys.session(self.id), keys.output(self.id)]
        await self.shard.call("discard", {"all": own, "pool": keys.pool(for_jobs(model))}, session_id=self.id)

    async def _write(self, name: str, keys: Mapping[str, str], entries: JobCommit, **arguments: Any) -> Reply:
        return await self._call(
            name,
            keys,
            [*entries.documents.values(), *(event.data for event in entries.events)],
            documents=list(entries.documents),
            kinds=[event.type for event in entries.events],
            first=entries.first,
            closes=entries.closes,
            **arguments,
        )

    async def _call(
        self, name: str, keys: Mapping[str, str] | None = None, blobs: Sequence[bytes] = (), /, **arguments: Any
    ) -> Reply:
        own = {"session": self.shard.keys.session(self.id), "output": self.shard.keys.output(self.id), **(keys or {})}
        tenant = {} if self.tenant is None else {"tenant": self.tenant}
        return await self.shard.call(name, own, blobs, session_id=self.id, **tenant, **arguments)


async def offer_of(shard: Shard, model: str) -> bytes:
    """What the workers of a model last said that they can do for a job. Empty if none is ready."""
    return await shard.get(shard.keys.offer(for_jobs(model)))


def _events(entries: list[Entry]) -> list[JobEvent]:
    return [JobEvent(fields[b"t"].decode(), fields[b"d"]) for _, fields in entries]
