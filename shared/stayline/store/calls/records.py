"""A call's record in Redis. It is written by the call's own commits, and outlasts its session."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, get_args

from msgspec import Struct, field

from stayline.domain.errors import SessionGoneError
from stayline.domain.limits import MAX_RECORD_EVENT_BYTES, MAX_RECORDED_IMAGES
from stayline.store import migrate
from stayline.store.memory import make_room
from stayline.store.redis.batcher import Blob
from stayline.store.redis.keys import SESSION, Keys
from stayline.store.redis.shards import Shard, Store

ExportKind = Literal["archive", "webhook", "trace", "mask", "outcome"]
EXPORT_KINDS: tuple[ExportKind, ...] = get_args(ExportKind)

# Past this share of `maxmemory`, the oldest records make room, so that they never crowd out a call.
_RECORD_MEMORY_SHARE = 0.7
_TIDIED_AT_ONCE = 128
# A commit has a few hundred bytes of events, and at most some seconds of sound.
_PAGE_ENTRIES = {"events": 512, "sound": 16}


class RecordPlan(Struct, frozen=True):
    """What is to be kept of a new call, and done with it."""

    ttl_ms: int
    metadata: bytes = b"{}"
    exports: tuple[ExportKind, ...] = ()
    # How much of sound and images may wait for the archive in the call's shard. With 0, the call is not recorded.
    max_backlog_bytes: int = 0
    # Of a phone call, as JSON: its carrier and its numbers.
    phone: bytes = b""
    # Of a call to an agent, as JSON: the name and version that it begins with, and what its outcome is made by.
    agent: bytes = b""
    outcome_plan: bytes = b""

    def as_argument(self) -> dict[str, object]:
        limits = {
            "ttl_ms": self.ttl_ms,
            "max_backlog_bytes": self.max_backlog_bytes,
            "max_event_bytes": MAX_RECORD_EVENT_BYTES,
            "max_images": MAX_RECORDED_IMAGES,
        }
        # A record outlasts its time for an export that has yet to send it somewhere, but not in order to be masked.
        plan = {"metadata": Blob(self.metadata), "pending": sum(kind != "mask" for kind in self.exports), **limits}
        optional = {"phone": self.phone, "agent": self.agent, "outcome_plan": self.outcome_plan}
        return plan | {name: Blob(data) for name, data in optional.items() if data}


class RecordHeader(Struct, frozen=True):
    """Times are Redis's, in Unix milliseconds."""

    tenant: str
    model: str
    dialect: str
    # As JSON.
    metadata: str
    ended: bool
    connected: bool
    # Why the call has ended, if it has. Empty if the session expired for lack of a worker.
    end_reason: str
    now: int
    created_at: int
    # When the call ended, or its caller left, or else its latest commit.
    last_at: int
    # When it was closed, if it was, and when its session expires.
    ended_at: int
    lapses_at: int
    max_backlog: int
    archived: int
    # Whether something was left out at a limit.
    lacks_events: int = field(name="lacks_facts")
    lacks_sound: int
    # Empty but for a phone call.
    phone: str = ""
    transfer_to: str = ""
    # Of a call that we have dialled: the carrier's id once that is known, and when it was answered.
    carrier_call_id: str = ""
    answered_at: int = 0
    # Of an outbound call, once its worker can tell: a person, a voicemail, a menu or a fax.
    answered_by: str = ""
    # Empty but for a call to an agent. As JSON: the agent, and the outcome once that is settled.
    agent: str = ""
    outcome: str = ""
    outcome_at: int = 0
    # Whether the recording is in the archive, which it may be before the rest.
    has_recording: int = 0
    lacks_images: int = 0
    # Whether a client has deleted an image that was kept, and which may therefore be in the archive.
    has_erased_images: int = 0

    @property
    def awaits_outcome(self) -> bool:
        return bool(self.agent) and not self.outcome

    @property
    def since_final_s(self) -> float:
        """For how long the record has had all that it will have."""
        return (self.now - self.outcome_at) / 1000 if self.outcome_at else self.since_end_s

    @property
    def since_end_s(self) -> float:
        return (self.now - (self.ended_at or self.lapses_at)) / 1000 if self.ended else 0.0


class Contents(Struct, frozen=True):
    """A record, with its parts as the worker stored them."""

    header: RecordHeader
    config: bytes
    items: Sequence[bytes]
    events: Sequence[bytes]
    outcome_plan: bytes = b""
    kept_images: frozenset[str] = frozenset()


class ImageIds(NamedTuple):
    kept: frozenset[str]
    # Those of them that are not in the archive yet.
    waiting: list[str]


def keys_of(keys: Keys, call_id: str) -> list[str]:
    """All that a call's session leaves once it has ended."""
    return [keys.session(call_id), keys.output(call_id), keys.sideband(call_id), *keys.record(call_id).values()]


def indexes_of(keys: Keys, *tenants: str) -> list[str]:
    """The sorted sets that may name a call for the sake of its record."""
    return [
        *map(keys.tenant_records, tenants),
        *map(keys.exports, EXPORT_KINDS),
        *map(keys.failing_exports, EXPORT_KINDS),
    ]


@dataclass(frozen=True)
class StoredRecord:
    """Every method raises `SessionGoneError` for an id that has expired, was deleted, or is another tenant's."""

    shard: Shard
    id: str
    # The names under which its tenant has stored anything. Without any, every record is found.
    tenants: tuple[str, ...] | None = None

    @classmethod
    def find(cls, store: Store, call_id: str, tenants: tuple[str, ...]) -> Self:
        if (shard := store.shard_of(call_id)) is None:
            raise SessionGoneError("that is no call's id")
        return cls(shard, call_id, tenants)

    @property
    def keys(self) -> dict[str, str]:
        keys = self.shard.keys
        return {"session": keys.session(self.id), "backlog": keys.backlog(), **keys.record(self.id)}

    @property
    def _scope(self) -> dict[str, tuple[str, ...]]:
        return {} if self.tenants is None else {"tenants": self.tenants}

    async def header(self) -> RecordHeader:
        return (await self.shard.execute("read_record", self.keys, **self._scope)).result(RecordHeader)

    async def contents(self) -> Contents:
        """Of a live call, the events may be a commit or two ahead of the rest."""
        reply = await self.shard.execute("read_record", self.keys, with_items=True, **self._scope)
        events = [data async for _, data in self.entries("events")]
        await self.header()  # Otherwise a deletion in between would pass for a call in which nothing happened.
        header, items = reply.result(RecordHeader), migrate.items(reply.data["items"])
        images = frozenset(reply.texts("kept_images"))
        return Contents(header, reply.data["config"], items, events, reply.data["outcome_plan"], images)

    async def image_ids(self) -> ImageIds:
        reply = await self.shard.execute("list_record_images", self.keys, **self._scope)
        return ImageIds(frozenset(reply.texts("kept")), reply.texts("waiting"))

    async def image(self, image_id: str) -> bytes | None:
        """The JPEG, which is empty once it has moved to the archive. None if the record does not keep it."""
        reply = await self.shard.execute("read_record_image", self.keys, image_id=image_id, **self._scope)
        return reply.data["jpeg"] if reply.result(dict[str, bool])["kept"] else None

    async def entries(self, stream: Literal["events", "sound"]) -> AsyncIterator[tuple[str, bytes]]:
        first = "-"
        while page := await self.shard.range(self.keys[stream], first, "+", _PAGE_ENTRIES[stream]):
            for entry_id, fields in page:
                yield entry_id.decode(), fields[b"d"]
            if len(page) < _PAGE_ENTRIES[stream]:
                return
            first = f"({page[-1][0].decode()}"

    async def delete(self) -> bool:
        """False if the call has not ended."""
        keys = self.shard.keys
        doomed = {
            "to_delete": [*keys_of(keys, self.id), keys.phone_call(self.id)],
            "indexes": indexes_of(keys, *self.tenants or ()),
        }
        reply = await self.shard.execute("delete_record", {**self.keys, **doomed}, session_id=self.id, **self._scope)
        return reply.result(dict[str, bool])["deleted"]


async def newest_ids(shard: Shard, tenant: str, before: str, count: int) -> list[str]:
    """A tenant's calls whose `order_of` is below `before`. Some may have expired."""
    bounds = {"first": f"({SESSION}_{shard.keys.shard:02x}{before}", "last": "-", "newest_first": True}
    keys = {"tenant_records": shard.keys.tenant_records(tenant)}
    return (await shard.execute("list_records", keys, count=count, **bounds)).texts("ids")


async def tidy(shard: Shard, tenant: str) -> None:
    """Unlist a tenant's records that have expired, and delete its oldest while Redis is short of memory."""
    index, first = {"tenant_records": shard.keys.tenant_records(tenant)}, "-"
    while ids := (
        await shard.execute("list_records", index, first=first, last="+", count=_TIDIED_AT_ONCE, renews=True)
    ).texts("ids"):
        sheds = not await make_room(shard, _RECORD_MEMORY_SHARE)
        tidying = (
            shard.execute("tidy_record", StoredRecord(shard, id_).keys | index, session_id=id_, sheds=sheds)
            for id_ in ids
        )
        replies = await asyncio.gather(*tidying)
        if not any(reply.result(dict[str, bool])["removed"] for reply in replies):
            return
        first = f"({ids[-1]}"
