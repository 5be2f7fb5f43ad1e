"""The keeper process, which renews one worker's lease and reaps the peers whose leases lapse. See lease.py."""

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
from stayline.runtime.process import run
from stayline.runtime.tasks import Background
from stayline.store.overview import WorkerInfo
from stayline.store.pool import Pool
from stayline.store.redis.keys import for_audio, for_jobs
from stayline.store.redis.shards import open_store
from stayline_worker.pool.lease import PULSE_TIMEOUT_S, SERVING, LeaseSettings

log = logging.getLogger("stayline_worker.pool.keeper")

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

    def renewed(self, now_s: float, *, retried: bool = False) -> bool:
        """Note a renewal of our own lease. Return whether peers have had time to renew theirs, and so may be reaped.

        A renewal that was `retried` counts as lost contact: ours may have come just in time where a peer's did not.
        """
        if (break_s := now_s - self._renewed_at) > LEASE_S or retried:
            # A peer may still be waiting on a dead connection, for about as long as we did.
            self._trusted_from = max(self._trusted_from, now_s + min(max(break_s, LEASE_S), _MAX_RECONNECT_S))
        self._renewed_at = now_s
        return now_s >= self._trusted_from


class _Keeper:
    def __init__(self) -> None:
        self._pulse = SERVING
        self._pulsed_at = time.monotonic()
        self._silent_s = 0

    async def run(self) -> None:
        worker = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(worker), sys.stdin)
        if not (line := await worker.readline()):
            return
        settings = msgspec.json.decode(line, type=LeaseSettings)
        async with open_store(settings.redis_url, check=False) as store:
            pools = {Pool(shard, settings.model, settings.worker_id): "" for shard in store.shards}
            for shard in store.shards if settings.offer else ():
                pools[Pool(shard, for_jobs(settings.model), for_jobs(settings.worker_id))] = settings.offer
            for shard in store.shards if settings.audio_offer else ():
                names = (for_jobs(for_audio(name)) for name in (settings.model, settings.worker_id))
                pools[Pool(shard, *names)] = settings.audio_offer
            log.debug("Process %d keeps the lease of worker %s", os.getpid(), settings.worker_id)
            async with Background() as background:
                for pool, offer in pools.items():
                    background.spawn(self._keep_renewing(pool, offer, settings.worker_info))
                background.spawn(self._kill_if_frozen(os.getppid()))
                while pulses := await worker.read(4096):
                    self._pulse, self._pulsed_at, self._silent_s = pulses[-1:], time.monotonic(), 0
            with contextlib.suppress(TimeoutError, StoreError):
                async with asyncio.timeout(LEASE_S):
                    await asyncio.gather(*(pool.reap(pool.worker_id, certain=True) for pool in pools))

    async def _kill_if_frozen(self, worker_pid: int) -> None:
        # Seconds are counted rather than read off the clock, so that a pause of the whole machine kills no worker.
        while self._silent_s < FROZEN_WORKER_WAIT_S:
            await asyncio.sleep(1)
            self._silent_s += 1
        log.error("The worker has stood still for %d s; killing it", FROZEN_WORKER_WAIT_S)
        os.kill(worker_pid, signal.SIGKILL)

    async def _keep_renewing(self, pool: Pool, offer: str, info: WorkerInfo) -> None:
        guard, lease_ms = ReapGuard(time.monotonic()), int(LEASE_S * 1000)
        while True:
            if time.monotonic() - self._pulsed_at < PULSE_TIMEOUT_S:
                with contextlib.suppress(StoreError):
                    is_draining = self._pulse != SERVING
                    offer_ms = 0 if is_draining else _OFFER_MS
                    encoded = msgspec.json.encode(msgspec.structs.replace(info, draining=is_draining)).decode()
                    failures = pool.shard.failures
                    lapsed = await pool.renew(lease_ms=lease_ms, offer_ms=offer_ms, offer=offer, worker_info=encoded)
                    trusted = guard.renewed(time.monotonic(), retried=pool.shard.failures > failures)
                    for worker_id in lapsed if trusted else ():
                        if orphans := await pool.reap(worker_id):
                            log.warning("Worker %s is silent; %d sessions move on", worker_id, orphans)
            await asyncio.sleep(_RENEW_EVERY_S)


if __name__ == "__main__":
    # A signal to the whole process group is for the worker. The keeper ends when its pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    run("lease", _Keeper().run())
