"""The processes that the bench starts and breaks: a private Redis, and gateways and workers on loopback."""

import asyncio
import contextlib
import socket
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from stayline.errors import SessionGoneError, StartupError
from stayline.store.attachment import identify
from stayline.store.shards import Shard, open_store
from stayline_cli.children import Child, stayline
from stayline_cli.options import as_environment
from stayline_cli.private_redis import private_redis
from stayline_cli.up import gateway_is_ready

_HOST = "127.0.0.1"
_ENGINE = "echo"
_START_WAIT_S = 60


@dataclass(frozen=True)
class Rig:
    redis: Child
    # By port.
    gateways: dict[int, Child]
    workers: list[Child]
    shard: Shard

    @property
    def urls(self) -> dict[str, Child]:
        return {f"ws://{_HOST}:{port}": gateway for port, gateway in self.gateways.items()}

    async def worker_of(self, session_id: str) -> Child | None:
        with contextlib.suppress(SessionGoneError):
            owner = (await identify(self.shard, session_id)).owner
            return next((worker for worker in self.workers if _is(worker, owner)), None)
        return None

    async def mend(self) -> None:
        """Start whatever has ended, and wait until everything is ready."""
        for child in (self.redis, *self.gateways.values(), *self.workers):
            if child.status is not None:
                child.start()
        try:
            async with asyncio.timeout(_START_WAIT_S):
                while not await self._is_ready():  # noqa: ASYNC110 (only the other processes know)
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise StartupError(f"The bench's own processes were not ready within {_START_WAIT_S} s.") from None

    async def _is_ready(self) -> bool:
        leased = await self.shard.workers(_ENGINE)
        workers_ready = all(any(_is(worker, worker_id) for worker_id in leased) for worker in self.workers)
        return workers_ready and all([await gateway_is_ready(_HOST, port) for port in self.gateways])


def _is(worker: Child, worker_id: str) -> bool:
    return worker_id.startswith(f"{worker.pid}-")


@contextlib.asynccontextmanager
async def open_rig(*, gateways: int, workers: int, calls: int) -> AsyncIterator[Rig]:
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
        room = -(-calls // (workers - 1))
        rig = Rig(
            redis=redis,
            workers=[start("worker", engine=_ENGINE, max_sessions=room, drain_timeout=5) for _ in range(workers)],
            gateways={
                port: start("gateway", host=_HOST, port=port, api_key="", drain_delay=0.2)
                for port in _free_ports(gateways)
            },
            shard=store.shards[0],
        )
        await rig.mend()
        yield rig


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(count)]
