"""The processes that the bench starts and breaks: a private Redis, and gateways and workers on loopback."""

import asyncio
import contextlib
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stayline.domain.errors import SessionGoneError, StartupError
from stayline.runtime.sockets import free_ports
from stayline.store import overview
from stayline.store.calls.attachment import identify
from stayline.store.redis import address
from stayline.store.redis.shards import Store, open_store
from stayline_cli.chaos.agents import ObedientEcho, write_agents
from stayline_cli.chaos.network import FaultyNetwork, open_network
from stayline_cli.settings.options import as_environment
from stayline_cli.up.children import Child, stayline
from stayline_cli.up.private_redis import private_redis
from stayline_cli.up.readiness import answers, are_ready, is_worker

_DRAINING = {"drain_delay": 0.2, "drain_timeout": 5}
_HOST = "127.0.0.1"
_START_WAIT_S = 60
# Our calls must not reach the archive, the receiver or the collector of a deployment whose settings are about.
_UNREPORTED = {
    **as_environment(dict.fromkeys(("archive", "record", "archive_retention_days", "webhook_url"), "")),
    "OTEL_SDK_DISABLED": "true",
}


@dataclass(frozen=True)
class Testbed:
    redis: Child
    redis_url: str
    # By port.
    gateways: dict[int, Child]
    workers: list[Child]
    store: Store
    # Each gateway's and worker's way to Redis, if they have been given one that can fail.
    networks: dict[Child, FaultyNetwork]
    # The backend of the agents' tools, if there are agents.
    backend: Child | None = None

    @property
    def urls(self) -> dict[str, Child]:
        return {f"ws://{_HOST}:{port}": gateway for port, gateway in self.gateways.items()}

    async def worker_of(self, session_id: str) -> Child | None:
        with contextlib.suppress(SessionGoneError):
            owner = (await identify(self.store.shards[0], session_id)).owner
            return next((worker for worker in self.workers if is_worker(worker, owner)), None)
        return None

    async def state_of(self, session_id: str) -> str:
        with contextlib.suppress(SessionGoneError):
            call = await identify(self.store.shards[0], session_id)
            is_waiting = any(session_id in pool.waiting for pool in await overview.pools(self.store))
            where = "waiting for a worker" if is_waiting else "on a worker"
            return f"{where}, {'attached' if call.attached else 'detached'}, {call.recent_crashes} recent crashes"
        return "gone"

    async def restart_and_wait(self, *children: Child) -> None:
        """Start the children that have ended, and wait until they are ready."""
        workers = [child for child in self.workers if child in children]
        gateways = {port: child for port, child in self.gateways.items() if child in children}

        async def is_ready() -> bool:
            for child in children:
                if child.status is not None:  # Also one that found Redis down as it started.
                    child.start()
            return await are_ready(self.store, workers, _HOST, gateways)

        try:
            async with asyncio.timeout(_START_WAIT_S):
                while not await is_ready():  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise StartupError(f"The bench's own processes were not ready within {_START_WAIT_S} s.") from None


@contextlib.asynccontextmanager
async def open_testbed(
    *,
    gateways: int,
    workers: int,
    slots: int,
    with_networks: bool = False,
    environment: Mapping[str, str] | None = None,
    tool_log: Path | None = None,
    **gateway_settings: object,
) -> AsyncIterator[Testbed]:
    """`environment` is for the gateways and the workers. With `tool_log` there are agents, whose backend writes it."""
    async with contextlib.AsyncExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stayline-chaos-")))
        redis, url = await cleanup.enter_async_context(private_redis(folder))
        store, networks = await cleanup.enter_async_context(open_store(url)), {}

        async def start(role: str, **settings: object) -> Child:
            connect = partial(asyncio.open_unix_connection, address.parse(url).name)
            network = await cleanup.enter_async_context(open_network(connect)) if with_networks else None
            settings = {"redis_url": network.url if network else url, "log_level": "error", **settings}
            child = Child(role, stayline(role), {**_UNREPORTED, **as_environment(settings), **(environment or {})})
            if network:
                networks[child] = network
            cleanup.push_async_callback(child.stop)
            child.start()
            return child

        engine, backend = "echo", None
        if tool_log:
            backend, backend_url = await cleanup.enter_async_context(_tool_backend(tool_log))
            (agents := folder / "agents").mkdir()
            write_agents(agents, backend_url)
            engine, gateway_settings["agent"] = f"{ObedientEcho.__module__}.{ObedientEcho.__name__}", agents
        pool = [await start("worker", engine=engine, max_sessions=slots, drain_timeout=5) for _ in range(workers)]
        unset = {"max_webrtc_calls": 0, "webrtc_port": "", "webrtc_address": "", "agent": ""}
        by_port = {
            port: await start("gateway", host=_HOST, port=port, api_key="", **_DRAINING | unset | gateway_settings)
            for port in free_ports(_HOST, gateways)
        }
        testbed = Testbed(redis, url, by_port, pool, store, networks, backend)
        await testbed.restart_and_wait(*pool, *by_port.values())
        yield testbed


@contextlib.asynccontextmanager
async def _tool_backend(log: Path) -> AsyncIterator[tuple[Child, str]]:
    (port,) = free_ports(_HOST, 1)
    backend = Child("backend", [sys.executable, "-P", "-m", "stayline_cli.chaos.tool_backend", str(port), str(log)])
    backend.start()
    try:
        while not await answers(_HOST, port, "/readyz"):
            if backend.status is not None:
                raise StartupError(f"The bench's own backend has ended with status {backend.status}.")
            await asyncio.sleep(0.05)
        yield backend, f"http://{_HOST}:{port}"
    finally:
        await backend.stop()
