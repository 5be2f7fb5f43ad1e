"""The sessions of one kind that a worker runs: it claims them while it has room, and hands them on when it stops."""

import asyncio
import contextlib
import heapq
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from stayline.domain.errors import NewerFormatError, StoreError
from stayline.runtime.tasks import Background, pause
from stayline.store.calls.ownership import Ownership
from stayline.store.pool import Pool, Survey
from stayline.store.redis.keys import PoolKind
from stayline_worker import metrics
from stayline_worker.pool.capacity import Capacity, OverloadMonitor
from stayline_worker.pool.crashes import LEAVE_TO_PEERS_MS, CrashAttribution, is_guilty
from stayline_worker.pool.runner import BaseRunner

log = logging.getLogger(__name__)

# A session that enters the pool sends a signal. Polling covers what sends none, such as our lease coming back.
_SURVEY_EVERY_S = 0.25
# A worker waits before it claims, in proportion to its load, so that the least loaded one gets the call.
_CLAIM_DELAY_IF_FULL_S = 0.01
_CLAIM_DELAY_IF_BEHIND_S = 0.05
# Enough to take up a dead worker's calls in a few round trips, and few enough to leave peers their share.
_CLAIMS_AT_ONCE = 8
# A draining worker takes back a call that no peer has claimed within this time, and the round trips that a claim takes.
_TAKE_BACK_S = 0.2
_LAST_COMMIT_WAIT_S = 2.0
# A client that is only changing gateways is back sooner. A new call waits for longer.
_GIVE_WAY_AFTER_MS = 1000


class Claimer:
    def __init__(
        self,
        pools: Sequence[Pool],
        capacity: Capacity,
        make_runner: Callable[[Ownership], BaseRunner],
        background: Background,
        changed: asyncio.Event,
        overload: OverloadMonitor,
        attribution: CrashAttribution,
        *,
        kind: PoolKind,
    ) -> None:
        """`changed` is set whenever the number of its sessions may have changed."""
        self.pools = {pool: asyncio.Event() for pool in pools}
        self._capacity = capacity
        self._make_runner = make_runner
        self._background = background
        self._changed = changed
        self._overload, self._attribution = overload, attribution
        # A draining worker keeps its jobs for as long as it can: they are short, and a running tool call cannot move.
        self._moves_on_drain = kind == "calls"
        self._takeovers = metrics.TAKEOVERS.labels(kind)
        metrics.SLOTS.labels(kind).set_function(lambda: capacity.slots)
        metrics.RUNNING.labels(kind).set_function(lambda: len(self._runners))
        self._runners: dict[str, BaseRunner] = {}
        # Sessions that are on their way to this worker or from it.
        self._in_transit = 0
        # Waiting sessions that a newer Stayline stored. Claims are still tried, since those unlist an expired session.
        self._newer_format: dict[Pool, set[str]] = {pool: set() for pool in pools}
        # How many sessions of each pool the last round has left waiting for a worker with fewer suspects.
        self._passed_over = dict.fromkeys(pools, 0)
        self._draining = False

    def __len__(self) -> int:
        return len(self._runners) + self._in_transit

    def start(self) -> list[asyncio.Task[None]]:
        return [self._background.spawn(self._watch(pool, wake)) for pool, wake in self.pools.items()]

    @property
    def may_move_all(self) -> bool:
        return all(runner.may_move for runner in self._runners.values())

    def drain(self) -> None:
        self._draining = True
        self.notify()

    async def hand_over_all(self) -> None:
        await self._hand_over(list(self._runners))

    def notify(self) -> None:
        for wake in (self._changed, *self.pools.values()):
            wake.set()

    @property
    def _load(self) -> float:
        return len(self) / self._capacity.slots

    def _has_room(self, *, as_last_resort: bool = False) -> bool:
        return len(self) < (self._capacity.most if as_last_resort else self._capacity.slots) and not self._draining

    @contextlib.contextmanager
    def _counting_in_transit(self) -> Iterator[None]:
        self._in_transit += 1
        try:
            yield
        finally:
            self._in_transit -= 1
            self._changed.set()

    async def _watch(self, pool: Pool, wake: asyncio.Event) -> None:
        signals = pool.watch(wake.set)
        try:
            while True:
                try:
                    await self._survey_and_claim(pool)
                except StoreError as error:
                    log.warning("Cannot claim sessions: %s", error)
                await pause(wake, LEAVE_TO_PEERS_MS / 1000 if self._passed_over[pool] else _SURVEY_EVERY_S)
        finally:
            signals.stop()

    async def _survey_and_claim(self, pool: Pool) -> None:
        # A worker short of time still takes a call that is under way, if no peer does: late is better than lost.
        lacks_time = self._overload.is_behind or self._capacity.slots <= len(self) < self._capacity.most
        newer_format = self._newer_format[pool]
        is_last_resort = lacks_time or self._overload.hang() is not None
        has_room = self._has_room() and not is_last_resort
        extra, self._passed_over[pool] = len(newer_format) + self._passed_over[pool], 0
        survey = await pool.survey(has_room=has_room, with_new=not lacks_time, extra=extra)
        newer_format.intersection_update(survey.waiting)
        # A failover can bring back a session that this worker had let go of.
        for session_id in sorted(survey.owned - self._runners.keys()):
            await pool.disown(session_id)
        may_claim = partial(self._has_room, as_last_resort=lacks_time)
        if may_claim() and (waiting := [name for name in survey.waiting if name not in self._runners]):
            waiting.sort(key=newer_format.__contains__)
            await asyncio.sleep(_CLAIM_DELAY_IF_BEHIND_S if is_last_resort else self._load * _CLAIM_DELAY_IF_FULL_S)
            for start in range(0, len(waiting), _CLAIMS_AT_ONCE):
                names = waiting[start:][:_CLAIMS_AT_ONCE]
                await asyncio.gather(*(self._claim_if(may_claim, pool, name, survey) for name in names))
        elif survey.queued and not (survey.peers_with_room or self._draining):
            self._make_room(survey.queued)
        if self._moves_on_drain and survey.peers_with_room:
            await self._shed(pool, survey)

    def _make_room(self, count: int) -> None:
        """Calls without a caller give way to those that wait, the longest unattended first. They can still resume."""
        unattended = (runner for runner in self._runners.values() if runner.unattended_ms >= _GIVE_WAY_AFTER_MS)
        for runner in heapq.nlargest(count, unattended, key=lambda runner: runner.unattended_ms):
            runner.give_way()

    async def _shed(self, pool: Pool, survey: Survey) -> None:
        """Move the calls that a hung model step holds up; or when draining, one call."""
        if not ((held_up := self._overload.hang() or set()) or self._draining):
            return
        movable = sorted(name for name in survey.owned & self._runners.keys() if self._runners[name].may_move)
        if moving := [name for name in movable if name in held_up] or (movable[:1] if self._draining else []):
            await asyncio.gather(*(self._move_to_peer(pool, name) for name in moving))

    async def _claim_if(self, may_claim: Callable[[], bool], pool: Pool, session_id: str, survey: Survey) -> None:
        if may_claim():
            with self._counting_in_transit():
                await self._claim(pool, session_id, has_peers=survey.peers_with_room > 0)

    async def _claim(self, pool: Pool, session_id: str, *, has_peers: bool = False) -> None:
        attribution, ownership = self._attribution, None
        try:
            ownership, claim = await pool.claim(session_id, uptime_ms=attribution.uptime_ms)
            if claim and not ownership:
                if attribution.admit(session_id, claim, has_peers=has_peers):
                    max_crashes = len(claim.crashes)
                    ownership, claim = await pool.claim(
                        session_id, max_crashes=max_crashes, uptime_ms=attribution.uptime_ms
                    )
                else:
                    self._passed_over[pool] += 1
        except NewerFormatError:
            if session_id not in self._newer_format[pool]:
                self._newer_format[pool].add(session_id)
                log.warning("%s is stored in a newer format; leaving it to a newer worker", session_id)
        finally:
            if not ownership:
                attribution.end(session_id)
        if ownership and claim:
            attribution.begin(ownership, claim)
            self._takeovers.inc(ownership.orphaned)
            runner = self._runners[session_id] = self._make_runner(ownership)
            runner.is_poisonous = is_guilty(claim.crashes)
            self._background.spawn(self._run(session_id, runner))
            self.notify()

    async def _run(self, session_id: str, runner: BaseRunner) -> None:
        try:
            await runner.run()
        finally:
            del self._runners[session_id]
            self._attribution.end(session_id)
            self.notify()

    async def _move_to_peer(self, pool: Pool, session_id: str) -> None:
        """Release one call. The peer may have no room by now, so take the call back if nobody claims it."""
        with self._counting_in_transit():
            await self._hand_over([session_id])
            give_up_at = time.monotonic() + _TAKE_BACK_S + 4 * pool.shard.round_trip_s
            while session_id in (await pool.survey(has_room=False)).waiting:
                if time.monotonic() >= give_up_at:
                    await self._claim(pool, session_id)
                    return
                await asyncio.sleep(_CLAIM_DELAY_IF_FULL_S / 2)

    async def _hand_over(self, session_ids: list[str]) -> None:
        runners = [self._runners[session_id] for session_id in session_ids if session_id in self._runners]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_WAIT_S):
                await asyncio.gather(*(runner.hand_over() for runner in runners))
