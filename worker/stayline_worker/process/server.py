"""A worker process: its engine, its lease, its calls and its jobs, and the order in which they stop."""

import asyncio
import contextlib
import logging
import os
import secrets
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from stayline.domain.errors import CallError, StoreError
from stayline.runtime.cipher import Cipher
from stayline.runtime.sockets import listen
from stayline.runtime.tasks import Background, cancel, pause
from stayline.store.agents import read_knowledge
from stayline.store.calls.ownership import Ownership
from stayline.store.gathering import Gatherer
from stayline.store.overview import WorkerInfo, workers_of
from stayline.store.pool import Pool
from stayline.store.redis.keys import PoolId, PoolKind
from stayline.store.redis.shards import Store, open_store
from stayline_worker.calls.lifetimes import Lifetimes
from stayline_worker.calls.runner import CallRunner
from stayline_worker.engine import EngineOptions
from stayline_worker.inference import scheduler
from stayline_worker.jobs.audio import AudioWork
from stayline_worker.jobs.response import JobContext, ResponseWork
from stayline_worker.jobs.runner import JobRunner
from stayline_worker.knowledge.cache import IndexCache
from stayline_worker.plugins import loader
from stayline_worker.plugins.optional import OptionalMembers
from stayline_worker.plugins.policy import Policy
from stayline_worker.pool.capacity import Capacity, OverloadMonitor
from stayline_worker.pool.claimer import Claimer
from stayline_worker.pool.crashes import CrashAttribution
from stayline_worker.pool.lease import Lease, LeaseSettings
from stayline_worker.pool.runner import BaseRunner
from stayline_worker.tools.http_tools import HttpTools
from stayline_worker.tools.servers import ToolServer, read_servers
from stayline_worker.tools.toolbox import load_mcp_sdk

log = logging.getLogger(__name__)

# A commit may wait this long for each call on the worker, and in all, to be written with the others.
_GATHER_PER_CALL_S, _MAX_GATHER_S = 0.002, 0.04
_LOOK_FOR_PEERS_EVERY_S, _LOOK_FOR_PEERS_WAIT_S = 0.25, 3.0


@dataclass(frozen=True)
class WorkerSettings:
    """Named as the flags are. Times are in seconds."""

    redis_url: str = field(repr=False)
    max_sessions: int
    drain_timeout: float
    lifetimes: Lifetimes
    # What clients ask for, if not the engine's own name.
    model_name: str | None
    max_responses: int
    max_audio_requests: int
    tool_servers: Path | None
    metrics_host: str
    metrics_port: int | None
    admission: Literal["measured", "fixed"] = "measured"
    encryption_key: Sequence[str] = field(default=(), repr=False)
    drain_alone: bool = True


async def serve(engine_name: str, options: EngineOptions, settings: WorkerSettings) -> None:
    """Serve until SIGTERM, which drains, or SIGINT, which hands every call back at once."""
    servers = read_servers(settings.tool_servers) if settings.tool_servers else {}
    if servers:
        load_mcp_sdk()
    listener = listen(settings.metrics_host, settings.metrics_port, "--metrics-port") if settings.metrics_port else None
    async with open_store(settings.redis_url) as store, Background() as background:
        policy = Policy(
            *await loader.start(engine_name, options, settings.max_sessions), Cipher(settings.encryption_key)
        )
        worker = Worker(store, policy, servers, settings)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, worker.stop, settings.drain_timeout)
        loop.add_signal_handler(signal.SIGINT, worker.stop, 0)
        if listener:  # Only now that the models have loaded: a start-up probe waits for the first answer.
            from stayline_worker.process.probes import serve_probes  # A worker without the port need not load uvicorn.

            background.spawn(serve_probes(listener, worker.is_ready))
        await worker.run()


class Worker:
    def __init__(
        self, store: Store, policy: Policy, servers: Mapping[str, ToolServer], settings: WorkerSettings
    ) -> None:
        self._model = model = settings.model_name or policy.engine.adapter_id
        self._id = f"{os.getpid()}-{secrets.token_hex(6)}"
        self._store, self._drains_alone = store, settings.drain_alone
        self._deadline: float | None = None
        self._changed = asyncio.Event()
        self._background, self._http_tools = Background(), HttpTools()

        optional = OptionalMembers(policy.engine)
        self._overload = OverloadMonitor(optional.overdue_ms, scheduler.hang)
        workload = optional.workload if settings.admission == "measured" else lambda: None
        self._capacity = capacity = Capacity(settings.max_sessions, workload)
        attribution, offers, self._claimers = CrashAttribution(), dict[PoolKind, str](), list[Claimer]()

        def take(
            kind: PoolKind, room: Capacity, make_runner: Callable[[Ownership], BaseRunner], offer: object = None
        ) -> None:
            pools = [Pool(shard, PoolId(model, kind), self._id) for shard in store.shards]
            common = (self._background, self._changed, self._overload, attribution)
            self._claimers.append(Claimer(pools, room, make_runner, *common, kind=kind))
            offers[kind] = msgspec.json.encode(offer).decode() if offer else ""

        gatherer = Gatherer(_GATHER_PER_CALL_S, _MAX_GATHER_S)
        run_call = partial(
            CallRunner,
            policy=policy,
            lifetimes=settings.lifetimes,
            servers=servers,
            gatherer=gatherer,
            http_tools=self._http_tools,
            indexes=IndexCache(partial(read_knowledge, store)),
        )
        take("calls", capacity, run_call)
        if settings.max_responses and (text_model := optional.job_model()):
            context = JobContext(store, text_model, servers)
            run_job = partial(JobRunner, partial(ResponseWork, context))
            take("responses", Capacity(settings.max_responses), run_job, context.offer)
        if settings.max_audio_requests and (can := optional.audio_offer).transcribes:
            take("audio", Capacity(settings.max_audio_requests), partial(JobRunner, partial(AudioWork, policy)), can)

        slots = (capacity.slots, settings.max_responses if "responses" in offers else 0)
        info = WorkerInfo(
            socket.gethostname(),
            *slots,
            voices=policy.capabilities.voices,
            audio=settings.max_audio_requests,
            capabilities=policy.capabilities,
            tool_servers=tuple(servers),
            encryption_key_ids=_key_ids(settings),
            placements=dict(optional.placements()),
        )
        for slot, placement in info.placements.items():
            placement.log(slot)
        self._lease = Lease(LeaseSettings(settings.redis_url, model, self._id, offers, info), lambda: capacity.slots)

    def stop(self, within_s: float) -> None:
        """Take no new work, and end once the present work is done or has moved to peers, or after `within_s`."""
        deadline = time.monotonic() + within_s
        self._deadline = deadline if self._deadline is None else min(deadline, self._deadline)
        self._lease.is_draining = True
        for claimer in self._claimers:
            claimer.drain()

    async def run(self) -> None:
        async with self._http_tools.client, self._background as background:
            background.spawn(self._lease.keep())
            background.spawn(self._overload.watch())
            background.spawn(self._capacity.watch(self._claimers[0].__len__))
            claiming = [task for claimer in self._claimers for task in claimer.start()]
            background.spawn(self._announce_when_ready())
            while self._deadline is None:
                await pause(self._changed, 3600)
            log.info("Worker %s is stopping, with %d calls", self._id, len(self._claimers[0]))
            if not self._drains_alone:
                background.spawn(self._stop_if_last())
            while any(self._claimers) and time.monotonic() < self._deadline:
                await pause(self._changed, self._deadline - time.monotonic())
            await cancel(claiming)
            await asyncio.gather(*(claimer.hand_over_all() for claimer in self._claimers))

    async def _stop_if_last(self) -> None:
        """End the drain once no peer is serving, and no tool call is running here."""
        while True:
            has_peer = await self._has_serving_peer()
            if has_peer is None or (not has_peer and all(claimer.may_move_all for claimer in self._claimers)):
                break
            await asyncio.sleep(_LOOK_FOR_PEERS_EVERY_S)
        log.info("No other worker can take the calls, so they wait in Redis for the next")
        self.stop(0)

    async def _has_serving_peer(self) -> bool | None:
        """None if Redis does not answer, as when it is replaced too. No call is served then, nor a result stored."""
        with contextlib.suppress(TimeoutError, StoreError):
            async with asyncio.timeout(_LOOK_FOR_PEERS_WAIT_S):
                return any(not info.draining for info in await workers_of(self._store, self._model))
        return None

    async def is_ready(self) -> bool:
        """Whether this worker takes calls: it is not draining, and each shard that is up knows of its lease."""
        with contextlib.suppress(TimeoutError, StoreError):
            async with asyncio.timeout(1):
                pools = [pool for claimer in self._claimers for pool in claimer.pools if not pool.shard.is_down]
                leased = await asyncio.gather(*(pool.shard.workers(pool.id) for pool in pools))
                known = all(pool.worker_id in ids for pool, ids in zip(pools, leased, strict=True))
                return bool(pools) and known and self._deadline is None
        return False

    async def _announce_when_ready(self) -> None:
        while not await self.is_ready():  # noqa: ASYNC110 (only Redis knows)
            await asyncio.sleep(0.02)
        for claimer in self._claimers:
            claimer.notify()
        log.info("Worker %s is ready: %r, up to %d calls", self._id, self._model, self._capacity.slots)


def _key_ids(settings: WorkerSettings) -> tuple[str, ...]:
    """A worker without a key, and with nowhere to keep one, still serves every call that needs none."""
    with contextlib.suppress(CallError):
        return Cipher(settings.encryption_key).key_ids()
    return ()
