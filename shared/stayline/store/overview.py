"""The whole deployment as an operator sees it: its pools, its workers and its sessions."""

import asyncio
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from stayline.domain.errors import SessionGoneError
from stayline.store.redis.keys import JOBS, for_jobs
from stayline.store.redis.shards import Shard, Store, parse_info


class WorkerInfo(Struct, frozen=True):
    """What a worker says of itself."""

    host: str = ""
    sessions: int = 0
    responses: int = 0
    draining: bool = False


@dataclass(frozen=True)
class WorkerView:
    id: str
    card: WorkerInfo
    # The ids of the sessions or jobs that it runs.
    running: list[str]


@dataclass(frozen=True)
class PoolView:
    model: str
    jobs: bool
    members: list[WorkerView]
    waiting: list[str]

    @property
    def slots(self) -> int:
        return sum(m.card.responses if self.jobs else m.card.sessions for m in self.members if not m.card.draining)

    @property
    def running(self) -> int:
        return sum(len(member.running) for member in self.members)

    @property
    def pressure(self) -> float:
        """The share of the slots that is asked for. From 1 on, a new call is refused."""
        return (self.running + len(self.waiting)) / max(self.slots, 1)


class SessionView(Struct, frozen=True):
    model: str
    dialect: str
    tenant: str
    owner: str
    # Empty while it has no owner.
    fence: str
    age_ms: int
    attached: bool
    closed: int
    attachments: int
    strikes: int
    epoch: int
    input_seq: int
    output_seq: int
    input_bytes: int
    read_bytes: int


async def pools(store: Store) -> list[PoolView]:
    """Those that have had a worker of late."""
    replies = await asyncio.gather(*(shard.call("pools", {"pools": shard.keys.pools()}) for shard in store.shards))
    return [await _pool(store, name.decode()) for name in sorted({name for reply in replies for name in reply.data})]


async def _pool(store: Store, name: str) -> PoolView:
    running: dict[str, list[str]] = {}
    waiting: list[str] = []
    for owners, queued in await asyncio.gather(*(_in_shard(shard, name) for shard in store.shards)):
        waiting += queued
        for worker_id, ids in owners.items():
            running.setdefault(worker_id.removesuffix(JOBS), []).extend(ids)
    first = store.shards[0]
    cards = await asyncio.gather(*(first.get(first.keys.card(worker_id)) for worker_id in running))
    members = [
        WorkerView(worker_id, msgspec.json.decode(card or b"{}", type=WorkerInfo), ids)
        for (worker_id, ids), card in zip(running.items(), cards, strict=True)
    ]
    model = name.removesuffix(JOBS)
    return PoolView(model, name == for_jobs(model), sorted(members, key=lambda member: member.id), waiting)


async def _in_shard(shard: Shard, name: str) -> tuple[dict[str, list[str]], list[str]]:
    workers = await shard.workers(name)
    asked = [shard.call("owned", {"owned": shard.keys.owned(worker_id)}) for worker_id in workers]
    replies = await asyncio.gather(*asked, shard.call("waiting", {"pool": shard.keys.pool(name)}))
    *owned, waiting = ([member.decode() for member in reply.data] for reply in replies)
    return dict(zip(workers, owned, strict=True)), waiting


def shard_holding(store: Store, session_id: str) -> Shard:
    if (shard := store.shard_of(session_id)) is None:
        raise SessionGoneError("that is no session's id")
    return shard


async def inspect(store: Store, session_id: str) -> SessionView:
    shard = shard_holding(store, session_id)
    keys = {"session": shard.keys.session(session_id)}
    return (await shard.call("inspect", keys)).result(SessionView)


async def evict(store: Store, session_id: str) -> None:
    """Have a session's owner close it."""
    shard, model = shard_holding(store, session_id), (await inspect(store, session_id)).model
    await shard.call(
        "evict", {"session": shard.keys.session(session_id), **shard.keys.queue(model)}, session_id=session_id
    )


async def redis_reports(store: Store) -> list[dict[str, str]]:
    """The `INFO` of each primary."""
    replies = await asyncio.gather(*(shard.call("info", {"key": shard.keys.models()}) for shard in store.shards))
    reports = (parse_info(reply.data[0]) for reply in replies)
    return list({report["run_id"]: report for report in reports}.values())
