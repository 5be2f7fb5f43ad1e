"""A worker's proof of life, kept by a process of its own.

Leases are short so that a takeover is quick, and a short lease must never wait for a model or for the
interpreter lock. So a small keeper process renews it, and the worker only sends the keeper a pulse:

- The worker dies: the pipe closes, and the keeper returns its sessions to the pool at once.
- The worker freezes: its pulse stops, the keeper stops renewing, and a peer reaps it.
  If that lasts, the keeper kills it, so that whatever supervises it starts another.
- Both die or freeze, as with their machine: the lease lapses, and a peer reaps it.

A wrong guess costs a takeover and no more, because every commit is fenced.
"""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time
from dataclasses import dataclass

import msgspec

from stayline.domain.errors import StoreError
from stayline.domain.limits import FROZEN_WORKER_WAIT_S
from stayline.runtime.process import run
from stayline.runtime.tasks import Background
from stayline.store.overview import WorkerInfo
from stayline.store.pool import Pool
from stayline.store.redis.keys import for_jobs
from stayline.store.redis.shards import open_store

log = logging.getLogger("stayline_worker.pool.lease")

LEASE_S = 0.5
_RENEW_EVERY_S = LEASE_S / 8
# How long the worker's event loop may stand still before it counts as frozen.
_PULSE_TIMEOUT_S = 1.5
_PULSE_EVERY_S = _PULSE_TIMEOUT_S / 10
# Longer than the lease, so that a model does not drop off the list for a late renewal.
_OFFER_S = 3.0
# The store's timeouts for a read and for a new connection, together.
_MAX_RECONNECT_S = 4.0

_SERVING, _DRAINING = b"s", b"d"


@dataclass(frozen=True)
class LeaseSettings:
    redis_url: str
    model: str
    worker_id: str
    # What it can do for Responses jobs, as JSON. Empty if it takes none.
    offer: str
    card: WorkerInfo


class Lease:
    """The worker's side."""

    def __init__(self, terms: LeaseSettings) -> None:
        self._terms = terms
        self.offering = True

    async def keep(self) -> None:
        """Keep a keeper running and send it the pulse. Cancelling gives up the lease and all sessions."""
        while True:
            keeper = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", __name__, stdin=asyncio.subprocess.PIPE
            )
            assert keeper.stdin is not None
            try:
                # Not as an argument: the URL may hold a password.
                keeper.stdin.write(msgspec.json.encode(self._terms) + b"\n")
                while keeper.returncode is None and not keeper.stdin.is_closing():
                    keeper.stdin.write(_SERVING if self.offering else _DRAINING)
                    await asyncio.sleep(_PULSE_EVERY_S)
            finally:
                keeper.stdin.close()
                await keeper.wait()
            log.warning("The lease keeper ended with status %s; starting another", keeper.returncode)


class ReapGuard:
    """Tells whether a peer's lapsed lease says anything about the peer, or only that Redis was away."""

    def __init__(self, now_s: float) -> None:
        self._renewed_at = now_s
        self._trusted_from = now_s + LEASE_S

    def renewed(self, now_s: float, *, retried: bool = False) -> bool:
        """Note a renewal of our own. Return whether the peers have had time for theirs.

        One that had to be `retried` may have made it just within our lease, where a peer's did not.
        """
        if (break_s := now_s - self._renewed_at) > LEASE_S or retried:
            # A peer may still be waiting on a dead connection, for about as long as we did.
            self._trusted_from = max(self._trusted_from, now_s + min(max(break_s, LEASE_S), _MAX_RECONNECT_S))
        self._renewed_at = now_s
        return now_s >= self._trusted_from


class _Keeper:
    def __init__(self) -> None:
        self._pulse = _SERVING
        self._pulsed_at = time.monotonic()
        self._silent_s = 0

    async def run(self) -> None:
        worker = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(worker), sys.stdin)
        if not (line := await worker.readline()):
            return
        terms = msgspec.json.decode(line, type=LeaseSettings)
        async with open_store(terms.redis_url, check=False) as store:
            pools = {Pool(shard, terms.model, terms.worker_id): "" for shard in store.shards}
            for shard in store.shards if terms.offer else ():
                pools[Pool(shard, for_jobs(terms.model), for_jobs(terms.worker_id))] = terms.offer
            log.debug("Process %d keeps the lease of worker %s", os.getpid(), terms.worker_id)
            async with Background() as background:
                for pool, offer in pools.items():
                    background.spawn(self._renew(pool, offer, terms.card))
                background.spawn(self._watch(os.getppid()))
                while pulses := await worker.read(4096):
                    self._pulse, self._pulsed_at, self._silent_s = pulses[-1:], time.monotonic(), 0
            with contextlib.suppress(TimeoutError, StoreError):
                async with asyncio.timeout(LEASE_S):
                    await asyncio.gather(*(pool.reap(pool.worker_id, certain=True) for pool in pools))

    async def _watch(self, worker_pid: int) -> None:
        # Counted, not read off the clock: time for which the keeper was frozen too is no fault of the worker's.
        while self._silent_s < FROZEN_WORKER_WAIT_S:
            await asyncio.sleep(1)
            self._silent_s += 1
        log.error("The worker has stood still for %d s; killing it", FROZEN_WORKER_WAIT_S)
        os.kill(worker_pid, signal.SIGKILL)

    async def _renew(self, pool: Pool, offer: str, card: WorkerInfo) -> None:
        guard = ReapGuard(time.monotonic())
        while True:
            if time.monotonic() - self._pulsed_at < _PULSE_TIMEOUT_S:
                with contextlib.suppress(StoreError):
                    offer_ms = int(_OFFER_S * 1000) if self._pulse == _SERVING else 0
                    card = msgspec.structs.replace(card, draining=self._pulse == _DRAINING)
                    failures = pool.shard.failures
                    lapsed = await pool.renew(
                        lease_ms=int(LEASE_S * 1000),
                        offer_ms=offer_ms,
                        offer=offer,
                        worker_info=msgspec.json.encode(card).decode(),
                    )
                    trusted = guard.renewed(time.monotonic(), retried=pool.shard.failures > failures)
                    for worker_id in lapsed if trusted else ():
                        if orphans := await pool.reap(worker_id):
                            log.warning("Worker %s is silent; %d sessions move on", worker_id, orphans)
            await asyncio.sleep(_RENEW_EVERY_S)


if __name__ == "__main__":
    # A signal to the whole process group is for the worker. The keeper's cue is the end of the pipe.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    run("lease", _Keeper().run())
