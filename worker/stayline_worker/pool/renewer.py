"""The renewer process, which renews one worker's lease and reaps the peers whose leases lapse. See lease.py."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time

import msgspec

from stayline.domain.errors import StoreError
from stayline.domain.limits import FROZEN_WORKER_WAIT_S
from stayline.runtime.process import run, then_exit
from stayline.runtime.tasks import Background
from stayline.store.pool import Pool
from stayline.store.redis.keys import PoolId
from stayline.store.redis.shards import Store, open_store
from stayline_worker.pool.lease import PULSE_TIMEOUT_S, SERVING, LeaseSettings

log = logging.getLogger("stayline_worker.pool.renewer")

LEASE_S = 0.5
_RENEW_EVERY_S = LEASE_S / 8
# How long a renewal lists the model as available. Longer than the lease, so that a late renewal does not unlist it.
_OFFER_MS = 3000
# The store's timeouts for a read and for a new connection, together.
_MAX_RECONNECT_S = 4.0


class ReapGuard:
    """Holds back reaping after we have lost contact with Redis, since live peers' leases will have lapsed too."""

    def __init__(self, now_s: float) -> None:
        self._renewed_at = now_s
        self._trusted_from = now_s + LEASE_S

    def renewed(self, now_s: float, *, retried: bool = False, lease_s: float = LEASE_S) -> bool:
        """Note a renewal of our own lease. Return whether peers have had time to renew theirs, and so may be reaped.

        A renewal that was `retried` counts as lost contact: ours may have come just in time where a peer's did not.
        """
        if (break_s := now_s - self._renewed_at) > lease_s or retried:
            # A peer may still be waiting on a dead connection, for about as long as we did.
            self._trusted_from = max(self._trusted_from, now_s + min(max(break_s, lease_s), _MAX_RECONNECT_S))
        self._renewed_at = now_s
        return now_s >= self._trusted_from


class LeaseRenewer:
    """Renews the worker's lease in each of its pools for as long as its pulse comes."""

    def __init__(self, store: Store, settings: LeaseSettings) -> None:
        self._info = settings.worker_info
        self._pools = {
            Pool(shard, PoolId(settings.model, kind), settings.worker_id): offer
            for kind, offer in settings.offers.items()
            for shard in store.shards
        }
        self._pulse, self._pulsed_at = SERVING, time.monotonic()
        # When the worker last came back from standing still.
        self._thawed_at = time.monotonic()

    def note_pulse(self, pulse: bytes) -> None:
        if self._is_frozen:
            self._thawed_at = time.monotonic()
        self._pulse, self._pulsed_at = pulse[:1], time.monotonic()
        self._info = msgspec.structs.replace(self._info, sessions=int(pulse[1:]))

    @property
    def _is_frozen(self) -> bool:
        return time.monotonic() - self._pulsed_at >= PULSE_TIMEOUT_S

    async def run(self) -> None:
        async with Background() as background:
            for pool, offer in self._pools.items():
                background.spawn(self._keep_renewing(pool, offer))
            await asyncio.Future()

    async def give_up(self) -> None:
        """The worker has ended: return its sessions to their pools."""
        with contextlib.suppress(TimeoutError, StoreError):
            async with asyncio.timeout(LEASE_S):
                await asyncio.gather(*(pool.reap(pool.worker_id, certain=True) for pool in self._pools))

    async def _keep_renewing(self, pool: Pool, offer: str) -> None:
        guard, shard, renewed_at = ReapGuard(time.monotonic()), pool.shard, 0.0
        while True:
            if not self._is_frozen:
                with contextlib.suppress(StoreError):
                    is_draining, failures = self._pulse != SERVING, shard.failures
                    # Renewals are a round trip further apart, and that may vary by as much again.
                    lease_s = LEASE_S + 2 * shard.round_trip_s
                    info = msgspec.json.encode(msgspec.structs.replace(self._info, draining=is_draining)).decode()
                    lapsed = await pool.renew(
                        lease_ms=int(lease_s * 1000),
                        offer_ms=0 if is_draining else _OFFER_MS,
                        offer=offer,
                        worker_info=info,
                        was_running=renewed_at > self._thawed_at,
                    )
                    renewed_at = time.monotonic()
                    trusted = guard.renewed(renewed_at, retried=shard.failures > failures, lease_s=lease_s)
                    for worker_id in lapsed if trusted else ():
                        if orphans := await pool.reap(worker_id):
                            log.warning("Worker %s is silent; %d sessions move on", worker_id, orphans)
            await asyncio.sleep(_RENEW_EVERY_S - time.monotonic() % _RENEW_EVERY_S)  # All pools share a round trip.


class _Process:
    def __init__(self) -> None:
        self._silent_s = 0

    async def run(self) -> None:
        worker = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(worker), sys.stdin)
        if not (line := await worker.readline()):
            return
        settings = msgspec.json.decode(line, type=LeaseSettings)
        async with open_store(settings.redis_url, check=False) as store:
            renewer = LeaseRenewer(store, settings)
            log.debug("Process %d keeps the lease of worker %s", os.getpid(), settings.worker_id)
            async with Background() as background:
                background.spawn(renewer.run())
                background.spawn(self._kill_if_frozen(os.getppid()))
                while pulse := await worker.readline():
                    renewer.note_pulse(pulse)
                    self._silent_s = 0
            await renewer.give_up()

    async def _kill_if_frozen(self, worker_pid: int) -> None:
        # Seconds are counted rather than read off the clock, so that a pause of the whole machine kills no worker.
        while self._silent_s < FROZEN_WORKER_WAIT_S:
            await asyncio.sleep(1)
            self._silent_s += 1
        log.error("The worker has stood still for %d s; killing it", FROZEN_WORKER_WAIT_S)
        os.kill(worker_pid, signal.SIGKILL)


if __name__ == "__main__":
    # A signal to the whole process group is for the worker. The renewer ends when its pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    run("lease", then_exit(_Process().run()))
