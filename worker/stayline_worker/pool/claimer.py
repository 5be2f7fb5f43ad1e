"""The sessions of one kind that a worker runs: it claims them while it has room, and hands them on when it stops."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from stayline.domain.errors import NewerFormatError, StoreError
from stayline.runtime.tasks import Background, pause
from stayline.store.calls.ownership import Ownership
from stayline.store.pool import Pool
from stayline_worker import metrics
from stayline_worker.pool.overload import OverloadMonitor
from stayline_worker.pool.runner import SUSPECT_STRIKES, BaseRunner

log = logging.getLogger(__name__)

# A session that enters the pool sends a signal. Polling covers what sends none, such as our lease coming back.
_SURVEY_EVERY_S = 0.25
# A worker waits before it claims, in proportion to its load, so that the least loaded one gets the call.
_CLAIM_DELAY_IF_FULL_S = 0.01
_CLAIM_DELAY_IF_BEHIND_S = 0.05
# Enough to take up a dead worker's calls in a few round trips, and few enough to leave peers their share.
_CLAIMS_AT_ONCE = 8
# A draining worker takes back a call that no peer has claimed within this time.
_TAKE_BACK_S = 0.2
_LAST_COMMIT_WAIT_S = 2.0


class Claimer:
    def __init__(
        self,
        pools: Sequence[Pool],
        slots: int,
        make_runner: Callable[[Ownership], BaseRunner],
        background: Background,
        changed: asyncio.Event,
        overload: OverloadMonitor,
        *,
        kind: Literal["calls", "responses", "audio"],
    ) -> None:
        """`changed` is set whenever the number of its sessions may have changed."""
        self.pools = {pool: asyncio.Event() for pool in pools}
        self._slots = slots
        self._make_runner = make_runner
        self._background = background
        self._changed = changed
        self._overload = overload
        # A draining worker keeps its jobs for as long as it can: they are short, and a running tool call cannot move.
        self._moves_on_drain = kind == "calls"
        self._takeovers = metrics.TAKEOVERS.labels(kind)
        metrics.SLOTS.labels(kind).set(slots)
        metrics.RUNNING.labels(kind).set_function(lambda: len(self._runners))
        self._runners: dict[str, BaseRunner] = {}
        # Sessions that are on their way to this worker or from it.
        self._in_transit = 0
        # Waiting sessions that a newer Stayline stored. Claims are still tried, since those unlist an expired session.
        self._newer_format: dict[Pool, set[str]] = {pool: set() for pool in pools}
        self._suspect_lock = asyncio.Lock()
        self._draining = False

    def __len__(self) -> int:
        return len(self._runners) + self._in_transit

    def start(self) -> list[asyncio.Task[None]]:
        return [self._background.spawn(self._watch(pool, wake)) for pool, wake in self.pools.items()]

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
        return len(self) / self._slots

    @property
    def _has_room(self) -> bool:
        return self._load < 1 and not self._draining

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
                await pause(wake, _SURVEY_EVERY_S)
        finally:
            signals.stop()

    async def _survey_and_claim(self, pool: Pool) -> None:
        # A worker that is behind still takes a call that is under way, if no peer does: late is better than lost.
        is_behind, newer_format = self._overload.is_behind, self._newer_format[pool]
        has_room = self._has_room and not is_behind
        survey = await pool.survey(has_room=has_room, with_new=not is_behind, extra=len(newer_format))
        newer_format.intersection_update(survey.waiting)
        # A failover can bring back a session that this worker had let go of.
        for session_id in survey.owned - self._runners.keys():
            await pool.disown(session_id)
        if self._has_room and (waiting := [name for name in survey.waiting if name not in self._runners]):
            waiting.sort(key=newer_format.__contains__)
            await asyncio.sleep(_CLAIM_DELAY_IF_BEHIND_S if is_behind else self._load * _CLAIM_DELAY_IF_FULL_S)
            for start in range(0, len(waiting), _CLAIMS_AT_ONCE):
                await asyncio.gather(*(self._claim_if_room(pool, name) for name in waiting[start:][:_CLAIMS_AT_ONCE]))
        if self._draining and self._moves_on_drain and survey.peers_with_room:
            owned = survey.owned & self._runners.keys()
            if movable := [session_id for session_id in owned if self._runners[session_id].may_move]:
                with self._counting_in_transit():
                    await self._move_to_peer(pool, min(movable))

    async def _claim_if_room(self, pool: Pool, session_id: str) -> None:
        if self._has_room:
            with self._counting_in_transit():
                await self._claim(pool, session_id)

    async def _claim(self, pool: Pool, session_id: str) -> None:
        try:
            ownership = await self._claim_unless_second_suspect(pool, session_id)
        except NewerFormatError:
            if session_id not in self._newer_format[pool]:
                self._newer_format[pool].add(session_id)
                log.warning("%s is stored in a newer format; leaving it to a newer worker", session_id)
            return
        if ownership:
            self._takeovers.inc(ownership.orphaned)
            runner = self._runners[session_id] = self._make_runner(ownership)
            self._background.spawn(self._run(session_id, runner))
            self.notify()

    async def _claim_unless_second_suspect(self, pool: Pool, session_id: str) -> Ownership | None:
        """Two sessions that may be crashing workers never share one, so that the innocent one gets no more strikes."""
        if self._suspect_lock.locked() or any(r.strikes == SUSPECT_STRIKES for r in self._runners.values()):
            return await pool.claim(session_id, unless_strikes=SUSPECT_STRIKES)
        async with self._suspect_lock:
            return await pool.claim(session_id)

    async def _run(self, session_id: str, runner: BaseRunner) -> None:
        try:
            await runner.run()
        finally:
            del self._runners[session_id]
            self.notify()

    async def _move_to_peer(self, pool: Pool, session_id: str) -> None:
        """Release one call. The peer may have no room by now, so take the call back if nobody claims it."""
        await self._hand_over([session_id])
        give_up_at = time.monotonic() + _TAKE_BACK_S
        while session_id in (await pool.survey(has_room=False)).waiting:
            if time.monotonic() >= give_up_at:
                await self._claim(pool, session_id)
                return
            await asyncio.sleep(_CLAIM_DELAY_IF_FULL_S / 2)

    async def _hand_over(self, session_ids: list[str]) -> None:
        runners = [self._runners[session_id] for session_id in session_ids]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_COMMIT_WAIT_S):
                await asyncio.gather(*(runner.hand_over() for runner in runners))
