"""A worker process: claims sessions while it has room, and hands them on when it is told to stop."""

import asyncio
import contextlib
import logging
import os
import secrets
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from stayline.errors import StoreError
from stayline.store.pool import Pool
from stayline.store.shards import Store, open_store
from stayline.tasks import Background, cancel, pause
from stayline_worker import engines
from stayline_worker.engine import EngineOptions
from stayline_worker.lease import Lease, Terms
from stayline_worker.policy import Policy
from stayline_worker.runner import SUSPECT_STRIKES, Lifetimes, Runner

log = logging.getLogger(__name__)

# The pool's bell makes claims prompt. This is for what rings none, such as a lease that has just come back.
_SURVEY_EVERY_S = 0.25
# A full worker waits this long before it claims, and an empty one not at all, which spreads the calls.
_COURTESY_S = 0.01
# Enough to take up a dead worker's calls in a few round trips, and few enough to leave peers their share.
_CLAIMS_AT_ONCE = 8
# A draining worker takes back a call that no peer has claimed within this time.
_TAKE_BACK_S = 0.2
_LAST_COMMIT_WAIT_S = 2.0


@dataclass(frozen=True)
class WorkerSettings:
    redis_url: str = field(repr=False)
    max_sessions: int
    drain_timeout_s: float
    lifetimes: Lifetimes
    # What clients ask for, if not the engine's own name.
    model_name: str | None = None


async def serve(engine_name: str, options: EngineOptions, settings: WorkerSettings) -> None:
    """Serve until SIGTERM, which drains, or SIGINT, which hands every call back at once."""
    async with open_store(settings.redis_url) as store:
        host = Host(store, Policy(*await engines.start(engine_name, options, settings.max_sessions)), settings)
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, host.stop, settings.drain_timeout_s)
        loop.add_signal_handler(signal.SIGINT, host.stop, 0)
        await host.run()


class Host:
    def __init__(self, store: Store, policy: Policy, settings: WorkerSettings) -> None:
        self._policy = policy
        self._model = settings.model_name or policy.engine.adapter_id
        self._settings = settings
        self._id = f"{os.getpid()}-{secrets.token_hex(6)}"
        self._lease = Lease(Terms(settings.redis_url, self._model, self._id))
        self._pools = {Pool(shard, self._model, self._id): asyncio.Event() for shard in store.shards}
        self._runners: dict[str, Runner] = {}
        # Calls that are on their way to this worker or from it.
        self._in_transit = 0
        self._may_get_suspect = asyncio.Lock()
        self._deadline: float | None = None
        self._changed = asyncio.Event()
        self._background = Background()

    def stop(self, within_s: float) -> None:
        """Take no new calls, and end once the present ones have moved to peers, or after `within_s`."""
        deadline = time.monotonic() + within_s
        self._deadline = deadline if self._deadline is None else min(deadline, self._deadline)
        self._lease.offering = False
        self._notify()

    async def run(self) -> None:
        async with self._background as background:
            background.spawn(self._lease.keep())
            tenders = [background.spawn(self._tend(pool, wake)) for pool, wake in self._pools.items()]
            background.spawn(self._announce())
            while self._deadline is None:
                await pause(self._changed, 3600)
            log.info("Worker %s is stopping, with %d calls", self._id, len(self._runners))
            while (self._runners or self._in_transit) and time.monotonic() < self._deadline:
                await pause(self._changed, self._deadline - time.monotonic())
            await cancel(tenders)
            await self._hand_over(list(self._runners))

    async def _announce(self) -> None:
        for pool in self._pools:
            while self._id not in await pool.shard.workers(pool.model):  # noqa: ASYNC110 (only Redis knows)
                await asyncio.sleep(0.02)
        log.info("Worker %s is ready: %r, up to %d calls", self._id, self._model, self._settings.max_sessions)
        self._notify()

    def _notify(self) -> None:
        for wake in (self._changed, *self._pools.values()):
            wake.set()

    @property
    def _load(self) -> float:
        return (len(self._runners) + self._in_transit) / self._settings.max_sessions

    @property
    def _has_room(self) -> bool:
        return self._load < 1 and self._deadline is None

    @contextlib.contextmanager
    def _transit(self) -> Iterator[None]:
        self._in_transit += 1
        try:
            yield
        finally:
            self._in_transit -= 1
            self._changed.set()

    async def _tend(self, pool: Pool, wake: asyncio.Event) -> None:
        bell = pool.watch(wake.set)
        try:
            while True:
                try:
                    await self._look_at(pool)
                except StoreError as error:
                    log.warning("Cannot claim sessions: %s", error)
                await pause(wake, _SURVEY_EVERY_S)
        finally:
            bell.stop()

    async def _look_at(self, pool: Pool) -> None:
        survey = await pool.survey(has_room=self._has_room)
        # A failover can bring back a session that this worker had let go of.
        for session_id in survey.owned - self._runners.keys():
            await pool.disown(session_id)
        if self._has_room and (waiting := [name for name in survey.waiting if name not in self._runners]):
            await asyncio.sleep(self._load * _COURTESY_S)
            for start in range(0, len(waiting), _CLAIMS_AT_ONCE):
                await asyncio.gather(*(self._claim_if_room(pool, name) for name in waiting[start:][:_CLAIMS_AT_ONCE]))
        if self._deadline is not None and survey.peers_with_room and (own := survey.owned & self._runners.keys()):
            with self._transit():
                await self._shed(pool, min(own))

    async def _claim_if_room(self, pool: Pool, session_id: str) -> None:
        if self._has_room:
            with self._transit():
                await self._claim(pool, session_id)

    async def _claim(self, pool: Pool, session_id: str) -> None:
        # Two suspects never share a worker, so that the one at fault cannot take the other with it.
        if self._may_get_suspect.locked() or any(r.strikes == SUSPECT_STRIKES for r in self._runners.values()):
            ownership = await pool.claim(session_id, shun_strikes=SUSPECT_STRIKES)
        else:
            async with self._may_get_suspect:
                ownership = await pool.claim(session_id)
        if ownership:
            runner = self._runners[session_id] = Runner(ownership, self._policy, self._settings.lifetimes)
            self._background.spawn(self._run(session_id, runner))
            self._notify()

    async def _run(self, session_id: str, runner: Runner) -> None:
        try:
            await runner.run()
        finally:
            del self._runners[session_id]
            self._notify()

    async def _shed(self, pool: Pool, session_id: str) -> None:
        """Pass one call to a peer. Its room may be gone by now, so see that the call is claimed."""
        await self._hand_over([session_id])
        give_up_at = time.monotonic() + _TAKE_BACK_S
        while session_id in (await pool.survey(has_room=False)).waiting:
            if time.monotonic() >= give_up_at:
                await self._claim(pool, session_id)
                return
            await asyncio.sleep(_COURTESY_S / 2)

    async def _hand_over(self, session_ids: list[str]) -> None:
        runners = [self._runners[session_id] for session_id in session_ids]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_WAIT_S):
                await asyncio.gather(*(runner.hand_over() for runner in runners))
