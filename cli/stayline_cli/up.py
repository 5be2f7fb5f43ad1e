"""`stayline up`: a whole server on one machine."""

import asyncio
import contextlib
import logging
import signal
import sys
from pathlib import Path
from typing import Any

import platformdirs

from stayline.errors import StartupError
from stayline.process import EXPLAINED
from stayline.store.shards import Store, open_store
from stayline.tasks import Background
from stayline_cli.children import Child, stayline
from stayline_cli.options import as_environment
from stayline_cli.private_redis import private_redis
from stayline_cli.readiness import are_ready
from stayline_gateway.server import listen

log = logging.getLogger(__name__)


class _ChildFailed(Exception):
    """A child could not start, and has said why."""


async def run_stack(workers: int, redis_url: str | None, data_dir: Path | None, settings: dict[str, Any]) -> None:
    """Serve until a signal. Calls that are under way then stay in Redis, for the next start to take up."""
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    host, port = settings["host"], settings["port"]
    listen(host, port).close()

    with contextlib.suppress(_ChildFailed):
        async with contextlib.AsyncExitStack() as cleanup:
            children = []
            if redis_url is None:
                folder = data_dir or platformdirs.user_data_path("stayline") / f"port-{port}"
                redis, redis_url = await cleanup.enter_async_context(private_redis(folder))
                log.info("Redis is at %s", redis_url)
                children.append(redis)
            store = await cleanup.enter_async_context(open_store(redis_url))

            # They all stop together, so there is no peer or load balancer for them to wait for.
            environment = as_environment(settings | {"redis_url": redis_url, "drain_timeout": 0, "drain_delay": 0})
            servers = [Child("worker", stayline("worker"), environment) for _ in range(workers)]
            servers.append(Child("gateway", stayline("gateway"), environment))
            for server in servers:
                # They stop in reverse: the gateway first, so that its last input finds Redis, and Redis last.
                cleanup.push_async_callback(server.stop)
                server.start()
            async with Background() as background:
                background.spawn(_supervise(children + servers, store, host, port))
                await stopping.wait()
        return
    sys.exit(EXPLAINED)


async def _supervise(children: list[Child], store: Store, host: str, port: int) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    workers = [child for child in children if child.name == "worker"]
    while not await are_ready(store, workers, host, [port]):
        for child in children:
            if child.status == EXPLAINED:
                raise _ChildFailed
            if child.status is not None:
                raise StartupError(f"The {child.name} ended with status {child.status} before it was ready.")
        await asyncio.sleep(0.05)
    print(f"Stayline is ready: ws://{f'[{host}]' if ':' in host else host}:{port}/v1/realtime", flush=True)
    await asyncio.gather(*(child.keep_running() for child in children))
