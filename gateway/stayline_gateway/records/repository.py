"""A tenant's calls, wherever each one is: still in Redis, or already in the archive."""

import asyncio
import contextlib
import itertools
import logging
import re
import time
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass

import orjson

from stayline.domain.errors import CallError, Problem, SessionGoneError, StoreError, StoreFullError
from stayline.domain.limits import MAX_SCANNED_CALLS
from stayline.domain.validation import Json
from stayline.store import jobs, memory
from stayline.store.calls import records
from stayline.store.calls.records import StoredRecord
from stayline.store.redis.keys import order_at, order_of, shard_of
from stayline.store.redis.shards import Shard, Store
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.auth.tenants import Tenants
from stayline_gateway.records.archive import RECORD, SUMMARY, Archive, ArchiveError, cause_of, folder_of, image_file
from stayline_gateway.records.describe import describe, summarize
from stayline_gateway.records.outcomes import totals
from stayline_gateway.records.outcomes.result import CallOutcome
from stayline_gateway.store_errors import NO_SUCH_CALL

log = logging.getLogger(__name__)

_LIVE = Problem("call_in_progress", "The call has not ended. Hang it up first.")
_IMAGE_ID = re.compile("[0-9a-f]{1,64}")
_SCANNED_AT_ONCE = 100
# A search ends with what it has, well within the time that a request gets.
_SCAN_S = 4.0
_TIDY_EVERY_S = 5.0
# Past this share of `maxmemory`, calls without a caller lose their logs, before anything is refused.
_DORMANT_MEMORY_SHARE = 0.55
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
class CallRepository:
    """Another tenant's call counts as none."""

    store: Store
    archive: Archive | None

    async def summary(self, tenant: Tenant, call_id: str) -> Json | None:
        with contextlib.suppress(SessionGoneError):
            return summarize(call_id, await StoredRecord.find(self.store, call_id, tenant.ids).header())
        archived = await self._read(tenant, call_id, SUMMARY)
        return dict(orjson.loads(archived)) if archived else None

    async def record(self, tenant: Tenant, call_id: str) -> bytes | None:
        """The whole record, as JSON."""
        with contextlib.suppress(SessionGoneError):
            contents = await StoredRecord.find(self.store, call_id, tenant.ids).contents()
            return orjson.dumps(await asyncio.to_thread(describe, call_id, contents))
        return await self._read(tenant, call_id, RECORD)

    async def image(self, tenant: Tenant, call_id: str, image_id: str) -> bytes | None:
        """The JPEG, if it is kept. One that a client has just deleted may still be in the archive, and is not given."""
        if not _IMAGE_ID.fullmatch(image_id):
            return None
        with contextlib.suppress(SessionGoneError):
            jpeg = await StoredRecord.find(self.store, call_id, tenant.ids).image(image_id)
            if jpeg != b"":
                return jpeg
        return await self._read(tenant, call_id, image_file(image_id))

    async def _read(self, tenant: Tenant, call_id: str, name: str) -> bytes | None:
        if not self.archive or shard_of(call_id) is None:
            return None
        found = await self.archive.read_each([f"{folder_of(each, call_id)}/{name}" for each in tenant.ids])
        return next(filter(None, found), None)

    async def search(self, tenant: Tenant, search: Search) -> tuple[list[Json], str | None]:
        """The newest calls that match, and unless that is all of them, the id after which to go on."""
        found: list[Json] = []
        listed: dict[str, list[str]] = {}
        source = CallRepository(self.store, None) if search.live_only else self
        before, scanned, count, give_up_at = search.before, 0, search.limit + 1, time.monotonic() + _SCAN_S
        while True:
            places = await source._newest(tenant, before, count, listed)
            ids = [call_id for call_id in places if order_of(call_id) >= search.since]
            summaries = await source._summaries(tenant, {call_id: places[call_id] for call_id in ids})
            found += filter(search.matches, summaries)
            if len(found) > search.limit:
                return found[: search.limit], found[search.limit - 1]["id"]
            if len(ids) < count:
                return found, None
            if (scanned := scanned + count) >= MAX_SCANNED_CALLS or time.monotonic() > give_up_at:
                return found, ids[-1]
            before, count = order_of(ids[-1]), _SCANNED_AT_ONCE

    async def _newest(self, tenant: Tenant, before: str, count: int, listed: dict[str, list[str]]) -> dict[str, str]:
        """By each call's id, newest first, its folder in the archive, or "" for one that Redis lists.

        Redis is asked first, so that a call which moves meanwhile is found twice rather than never.
        """

        async def archived(archive: Archive, name: str) -> dict[str, str]:
            folders: dict[str, str] = {}
            async with contextlib.aclosing(archive.ids(name, before, listed=listed)) as ids:
                while len(folders) < count and (call_id := await anext(ids, None)):
                    folders[call_id] = folder_of(name, call_id)
            return folders

        indexes = itertools.product(self.store.shards, tenant.ids)
        stored = await asyncio.gather(*(records.newest_ids(shard, name, before, count) for shard, name in indexes))
        moved = await asyncio.gather(*(archived(self.archive, name) for name in tenant.ids)) if self.archive else []
        places = dict(ChainMap(dict.fromkeys(itertools.chain(*stored), ""), *moved))
        return {call_id: places[call_id] for call_id in sorted(places, key=order_of, reverse=True)[:count]}

    async def _summaries(self, tenant: Tenant, places: dict[str, str]) -> list[Json]:
        paths = [f"{folder}/{SUMMARY}" for folder in places.values() if folder]
        archived = await self.archive.read_each(paths) if self.archive and paths else []
        stored = await asyncio.gather(*(self.summary(tenant, id_) for id_, folder in places.items() if not folder))
        summaries = [*map(orjson.loads, filter(None, archived)), *filter(None, stored)]
        return sorted(summaries, key=lambda summary: order_of(summary["id"]), reverse=True)

    async def delete(self, tenant: Tenant, call_id: str) -> None:
        """Redis goes first, which stops the archiver. If the archive then fails, the deletion can be repeated."""
        was_there = False
        with contextlib.suppress(SessionGoneError):
            header = await (record := StoredRecord.find(self.store, call_id, tenant.ids)).header()
            if header.ended and header.awaits_outcome:  # Otherwise its agent's totals would lack the call.
                with contextlib.suppress(StoreFullError):  # A full Redis must not keep anything from being deleted.
                    await totals.settle(record, CallOutcome("skipped", "deleted"))
            if not (was_there := await record.delete()):
                raise CallError(_LIVE)
        try:
            if self.archive and shard_of(call_id) is not None:
                for name in tenant.ids:
                    was_there |= await self.archive.remove(folder_of(name, call_id))
        finally:
            if was_there and (shard := self.store.shard_of(call_id)):
                await jobs.delete_jobs_of(shard, call_id)
                await memory.note_deletion(shard)
        if not was_there:
            raise CallError(NO_SUCH_CALL)

    async def keep_tidy(self, shard: Shard, tenants: Tenants) -> None:
        while True:
            await asyncio.sleep(_TIDY_EVERY_S)
            try:
                await memory.erase_deleted(shard)
            except StoreError as error:
                log.warning("What was deleted is still in Redis's file, which Redis does not rewrite: %s", error)
            with contextlib.suppress(StoreError):
                await memory.make_room(shard, _DORMANT_MEMORY_SHARE)
                for name in [name for tenant in tenants for name in tenant.ids]:
                    await records.tidy(shard, name)

    async def enforce_retention(self, retention_s: float) -> None:
        """Delete the ended calls that began longer ago, also of tenants that are no longer in use."""
        while archive := self.archive:
            try:
                before = order_at(max(time.time() - retention_s, 0))
                for tenant in await archive.tenants():
                    async for call_id in archive.ids(tenant, before, newest_first=False):
                        await self._delete_if_ended(tenant, call_id)
            except (ArchiveError, StoreError) as error:
                log.warning("Old calls could not be removed: %s", cause_of(error))
            await asyncio.sleep(min(max(retention_s / 2, 1), _MAX_SWEEP_EVERY_S))

    async def _delete_if_ended(self, tenant: str, call_id: str) -> None:
        try:
            await self.delete(Tenant(tenant), call_id)
        except CallError as error:
            if isinstance(error, ArchiveError):
                raise
