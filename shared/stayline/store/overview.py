"""The whole deployment as an operator sees it: its pools, its workers and its sessions."""

import asyncio

import msgspec
from msgspec import Struct

from stayline.domain.config import Capabilities
from stayline.domain.errors import SessionGoneError
from stayline.runtime.placement import Placement
from stayline.store.calls.attachment import Identity, identify
from stayline.store.redis.keys import PoolId, PoolKind
from stayline.store.redis.shards import Shard, Store


class WorkerInfo(Struct, frozen=True):
    """A worker's host, its slots of each kind, whether it is stopping, and its voices."""

    host: str = ""
    sessions: int = 0
    responses: int = 0
    draining: bool = False
    voices: tuple[str, ...] = ()
    audio: int = 0
    # What an agent is checked against when it is pushed. The servers are the labels of --tool-servers.
    capabilities: Capabilities | None = None
    tool_servers: tuple[str, ...] = ()
    encryption_key_ids: tuple[str, ...] = ()
    # By slot, such as "recognition".
    placements: dict[str, Placement] = {}

    def slots(self, kind: PoolKind) -> int:
        return 0 if self.draining else {"calls": self.sessions, "responses": self.responses, "audio": self.audio}[kind]


class WorkerView(Struct, frozen=True):
    id: str
    info: WorkerInfo
    # The ids of the sessions or jobs that it runs.
    running: list[str]


class PoolView(Struct, frozen=True):
    model: str
    kind: PoolKind
    members: list[WorkerView]
    waiting: list[str]

    @property
    def slots(self) -> int:
        return sum(member.info.slots(self.kind) for member in self.members)

    @property
    def running(self) -> int:
        return sum(len(member.running) for member in self.members)

    @property
    def pressure(self) -> float:
        """Running and waiting sessions, as a share of the slots. From 1 on, a new call is refused."""
        return (self.running + len(self.waiting)) / max(self.slots, 1)


async def pools(store: Store) -> list[PoolView]:
    """The pools that have had a worker within the last hour."""
    by_shard = await asyncio.gather(*(shard.unexpired(shard.keys.pools()) for shard in store.shards))
    return [await _pool(store, PoolId.decode(name)) for name in sorted({name for names in by_shard for name in names})]


async def _pool(store: Store, pool: PoolId) -> PoolView:
    running: dict[str, list[str]] = {}
    waiting: list[str] = []
    for owners, queued in await asyncio.gather(*(_in_shard(shard, pool) for shard in store.shards)):
        waiting += queued
        for worker_id, ids in owners.items():
            running.setdefault(worker_id, []).extend(ids)
    first = store.shards[0]
    infos = await asyncio.gather(*(first.get(first.keys.worker_info(worker_id)) for worker_id in running))
    members = [
        WorkerView(worker_id, msgspec.json.decode(info or b"{}", type=WorkerInfo), ids)
        for (worker_id, ids), info in zip(running.items(), infos, strict=True)
    ]
    members.sort(key=lambda member: member.id)
    return PoolView(pool.model, pool.kind, members, waiting)


async def _in_shard(shard: Shard, pool: PoolId) -> tuple[dict[str, list[str]], list[str]]:
    """One shard's part of a pool: the sessions of each worker, and the sessions that wait."""
    workers = await shard.workers(pool)
    reads = [shard.execute("owned", {"owned": shard.keys.owned(pool, worker_id)}) for worker_id in workers]
    replies = await asyncio.gather(*reads, shard.execute("waiting", {"pool": shard.keys.pool(pool)}))
    *owned, waiting = (reply.texts("session_ids") for reply in replies)
    return dict(zip(workers, owned, strict=True)), waiting


async def voices(store: Store, model: str) -> list[str]:
    """The voices that every worker of the model has, since a call may go to any."""
    listed = [info.voices for info in await workers_of(store, model)]
    return [voice for voice in next(iter(listed), ()) if all(voice in each for each in listed)]


async def slots(store: Store, model: str, kind: PoolKind = "calls") -> int:
    """How many calls, or jobs of that kind, the model's workers take, all together."""
    return sum(info.slots(kind) for info in await workers_of(store, model, kind))


async def workers_of(store: Store, model: str, kind: PoolKind = "calls") -> list[WorkerInfo]:
    shard = await store.any_shard()
    stored = await asyncio.gather(
        *(shard.get(shard.keys.worker_info(name)) for name in await shard.workers(PoolId(model, kind)))
    )
    return [msgspec.json.decode(info, type=WorkerInfo) for info in stored if info]


def shard_holding(store: Store, session_id: str) -> Shard:
    if (shard := store.shard_of(session_id)) is None:
        raise SessionGoneError("that is no session's id")
    return shard


async def inspect(store: Store, session_id: str) -> Identity:
    return await identify(shard_holding(store, session_id), session_id)


async def redis_reports(store: Store) -> list[dict[str, str]]:
    """The `INFO` of each primary."""
    reports = await asyncio.gather(*(shard.info() for shard in store.shards))
    return list({report["run_id"]: report for report in reports}.values())
