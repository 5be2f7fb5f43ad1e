"""The processes that the bench starts and breaks: a private Redis, and gateways and workers on loopback."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from stayline.domain.errors import SessionGoneError, StartupError
from stayline.runtime.sockets import free_ports
from stayline.store.calls.attachment import identify
from stayline.store.redis.shards import Store, open_store
from stayline_cli.settings.options import as_environment
from stayline_cli.up.children import Child, stayline
from stayline_cli.up.private_redis import private_redis
from stayline_cli.up.readiness import are_ready, is_worker

_HOST = "127.0.0.1"
_START_WAIT_S = 60


@dataclass(frozen=True)
class Testbed:
    redis: Child
    redis_url: str
    # By port.
    gateways: dict[int, Child]
    workers: list[Child]
    store: Store

    @property
    def urls(self) -> dict[str, Child]:
        return {f"ws://{_HOST}:{port}": gateway for port, gateway in self.gateways.items()}

    async def worker_of(self, session_id: str) -> Child | None:
        with contextlib.suppress(SessionGoneError):
            owner = (await identify(self.store.shards[0], session_id)).owner
            return next((worker for worker in self.workers if is_worker(worker, owner)), None)
        return None

    async def restart_and_wait(self) -> None:
        """Start whatever has ended, and wait until everything is ready."""
        for child in (self.redis, *self.gateways.values(), *self.workers):
            if child.status is not None:
                child.start()
        try:
            async with asyncio.timeout(_START_WAIT_S):
                while not await are_ready(self.store, self.workers, _HOST, self.gateways):  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise StartupError(f"The bench's own processes were not ready within {_START_WAIT_S} s.") from None


@contextlib.asynccontextmanager
async def open_testbed(*, gateways: int, workers: int, calls: int, **limits: object) -> AsyncIterator[Testbed]:
    async with contextlib.AsyncExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stayline-chaos-")))
        redis, url = await cleanup.enter_async_context(private_redis(folder))
        store = await cleanup.enter_async_context(open_store(url))

        def start(role: str, **settings: object) -> Child:
            child = Child(role, stayline(role), as_environment({"redis_url": url, "log_level": "error", **settings}))
            cleanup.push_async_callback(child.stop)
            child.start()
            return child

        # Any one worker can be lost and leave room for all the calls.
        slots = -(-calls // max(workers - 1, 1))
        testbed = Testbed(
            redis=redis,
            redis_url=url,
            workers=[start("worker", engine="echo", max_sessions=slots, drain_timeout=5) for _ in range(workers)],
            gateways={
                port: start("gateway", host=_HOST, port=port, api_key="", drain_delay=0.2, **limits)
                for port in free_ports(_HOST, gateways)
            },
            store=store,
        )
        await testbed.restart_and_wait()
        yield testbed
