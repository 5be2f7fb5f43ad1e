"""An export task takes one call's record somewhere. Any process may claim one, under a fence and a lease."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from stayline.store.calls.records import EXPORT_KINDS, ExportKind, RecordHeader, StoredRecord
from stayline.store.redis.batcher import Blob, OperationReply
from stayline.store.redis.shards import Shard, Store

LEASE_S = 5.0


class ExportClaim(Struct, frozen=True):
    header: RecordHeader
    # How many attempts in a row have failed, and what was last given to `advance`.
    failures: int
    position: str


class Backlog(Struct, frozen=True):
    # For each of `EXPORT_KINDS`, the calls whose latest attempt has failed.
    failing: list[int]
    # With those of the images that wait.
    sound_bytes: int


@dataclass(frozen=True)
class ExportTask:
    """Every method raises `FencedError` if another process has the task, or `SessionGoneError` without a record."""

    record: StoredRecord
    kind: ExportKind
    fence: str = field(default_factory=lambda: secrets.token_hex(8))

    async def claim(self) -> ExportClaim:
        return (await self._execute("claim_export")).result(ExportClaim)

    async def renew(self) -> None:
        await self._execute("renew_export")

    async def advance(self, position: str, *, freed_bytes: int = 0) -> None:
        """With `freed_bytes`, the position is an entry of the sound, which is deleted up to there."""
        await self._execute("advance_export", position=position, freed_bytes=freed_bytes)

    async def note_archived_image(self, image_id: str) -> None:
        await self._execute("note_archived_image", image_id=image_id)

    async def note_recording(self, *, lacks_sound: bool) -> None:
        """The recording is in the archive."""
        await self._execute("note_recording", lacks_sound=lacks_sound)

    async def overwrite(self, items: Mapping[str, bytes], config: bytes) -> None:
        """Replace some items of an ended call's record, by their ids, and its settings unless `config` is empty."""
        settings = {"config": Blob(config)} if config else {}
        await self._execute("overwrite_record", items=[(id_, Blob(data)) for id_, data in items.items()], **settings)

    async def put_off(self, wait_s: float, *, saw_end: bool, failures: int = 0) -> None:
        """The end of the call makes it due sooner, unless this attempt `saw_end` already."""
        await self._execute("put_off_export", wait_ms=int(wait_s * 1000), saw_end=saw_end, failures=failures)

    async def finish(self) -> None:
        """This works for a record that is gone, too."""
        await self._execute("finish_export")

    async def _execute(self, name: str, **args: object) -> OperationReply:
        shard, claim = self.record.shard, {"kind": self.kind, "fence": self.fence, "lease_ms": int(LEASE_S * 1000)}
        keys = {"exports": shard.keys.exports(self.kind), "failing": shard.keys.failing_exports(self.kind)}
        return await shard.execute(name, self.record.keys | keys, session_id=self.record.id, **claim, **args)


async def due(shard: Shard, kind: ExportKind, count: int) -> list[str]:
    return (await shard.execute("due_exports", {"exports": shard.keys.exports(kind)}, count=count)).texts("ids")


async def backlog(store: Store) -> Backlog:
    async def of(shard: Shard) -> Backlog:
        failing = [shard.keys.failing_exports(kind) for kind in EXPORT_KINDS]
        reply = await shard.execute("export_backlog", {"failing": failing, "backlog": shard.keys.backlog()})
        return reply.result(Backlog)

    parts = await asyncio.gather(*map(of, store.shards))
    failing = zip(*(part.failing for part in parts), strict=True)
    return Backlog([sum(counts) for counts in failing], sum(part.sound_bytes for part in parts))
