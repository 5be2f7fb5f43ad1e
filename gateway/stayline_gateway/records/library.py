"""A tenant's calls, wherever each one is: still in Redis, or already in the archive."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import orjson

from stayline.domain.errors import CallError, Problem, SessionGoneError, StoreError
from stayline.domain.limits import MAX_SCANNED_CALLS
from stayline.domain.validation import Json
from stayline.store.calls import records
from stayline.store.calls.records import StoredRecord
from stayline.store.redis.keys import order_at, order_of, shard_of
from stayline.store.redis.shards import Shard, Store
from stayline_gateway.records.archive import RECORD, SUMMARY, Archive, ArchiveError, folder_of
from stayline_gateway.records.describe import describe, summarize
from stayline_gateway.store_errors import NO_SUCH_CALL

log = logging.getLogger(__name__)

_LIVE = Problem("call_in_progress", "The call has not ended. Hang it up first.")
_SCANNED_AT_ONCE = 100
# A search ends with what it has, well within the time that a request gets.
_SCAN_S = 4.0
_TIDY_EVERY_S = 5.0
_MAX_SWEEP_EVERY_S = 3600.0


@dataclass(frozen=True)
class Search:
    # Bounds on each call's `order_of`.
    since: str
    before: str
    limit: int
    live_only: bool
    matches: Callable[[Json], bool]


@dataclass(frozen=True)
class Library:
    """Another tenant's call counts as none."""

    store: Store
    archive: Archive | None

    async def summary(self, tenant: str, call_id: str) -> Json | None:
        with contextlib.suppress(SessionGoneError):
            return summarize(call_id, await StoredRecord.find(self.store, call_id, tenant).header())
        archived = await self._read(tenant, call_id, SUMMARY)
        return dict(orjson.loads(archived)) if archived else None

    async def record(self, tenant: str, call_id: str) -> bytes | None:
        """As JSON."""
        with contextlib.suppress(SessionGoneError):
            contents = await StoredRecord.find(self.store, call_id, tenant).contents()
            return orjson.dumps(await asyncio.to_thread(describe, call_id, contents))
        return await self._read(tenant, call_id, RECORD)

    async def _read(self, tenant: str, call_id: str, name: str) -> bytes | None:
        if self.archive and shard_of(call_id) is not None:
            return await self.archive.read(f"{folder_of(tenant, call_id)}/{name}")
        return None

    async def search(self, tenant: str, search: Search) -> tuple[list[Json], str | None]:
        """The newest calls that match, and unless that is all of them, the id after which to go on."""
        found: list[Json] = []
        source = Library(self.store, None) if search.live_only else self
        before, scanned, count, give_up_at = search.before, 0, search.limit + 1, time.monotonic() + _SCAN_S
        while True:
            ids = await source._newest_ids(tenant, before, count)
            ids = [call_id for call_id in ids if order_of(call_id) >= search.since]
            summaries = await asyncio.gather(*(source.summary(tenant, call_id) for call_id in ids))
            found += [summary for summary in summaries if summary and search.matches(summary)]
            if len(found) > search.limit:
                return found[: search.limit], found[search.limit - 1]["id"]
            if len(ids) < count:
                return found, None
            if (scanned := scanned + count) >= MAX_SCANNED_CALLS or time.monotonic() > give_up_at:
                return found, ids[-1]
            before, count = order_of(ids[-1]), _SCANNED_AT_ONCE

    async def _newest_ids(self, tenant: str, before: str, count: int) -> list[str]:
        """Redis is asked first, so that a call which moves meanwhile is found twice rather than never."""
        by_shard = await asyncio.gather(
            *(records.newest_ids(shard, tenant, before, count) for shard in self.store.shards)
        )
        archived: list[str] = []
        if self.archive:
            async with contextlib.aclosing(self.archive.ids(tenant, before)) as ids:
                while len(archived) < count and (call_id := await anext(ids, None)):
                    archived.append(call_id)
        return sorted(set(archived).union(*by_shard), key=order_of, reverse=True)[:count]

    async def delete(self, tenant: str, call_id: str) -> None:
        """Redis goes first, which stops the archiver. If the archive then fails, this can be repeated."""
        was_there = False
        with contextlib.suppress(SessionGoneError):
            if not (was_there := await StoredRecord.find(self.store, call_id, tenant).delete()):
                raise CallError(_LIVE)
        if self.archive and shard_of(call_id) is not None:
            was_there |= await self.archive.remove(folder_of(tenant, call_id))
        if not was_there:
            raise CallError(NO_SUCH_CALL)

    async def keep_tidy(self, shard: Shard, tenants: list[str]) -> None:
        while True:
            await asyncio.sleep(_TIDY_EVERY_S)
            for tenant in tenants:
                with contextlib.suppress(StoreError):
                    await records.tidy(shard, tenant)

    async def enforce_retention(self, retention_s: float) -> None:
        """Delete the ended calls that began longer ago, also of keys that are no longer in use."""
        while archive := self.archive:
            try:
                for tenant in await archive.tenants():
                    async for call_id in archive.ids(
                        tenant, order_at(max(time.time() - retention_s, 0)), newest_first=False
                    ):
                        await self._delete_if_ended(tenant, call_id)
            except (ArchiveError, StoreError) as error:
                log.warning("Old calls could not be removed: %s", getattr(error, "cause", error))
            await asyncio.sleep(min(max(retention_s / 2, 1), _MAX_SWEEP_EVERY_S))

    async def _delete_if_ended(self, tenant: str, call_id: str) -> None:
        try:
            await self.delete(tenant, call_id)
        except CallError as error:
            if isinstance(error, ArchiveError):
                raise
