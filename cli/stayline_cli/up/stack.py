"""Starts Redis, a chat server, the workers and the gateway in order, and keeps them running."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stayline.domain.errors import StartupError
from stayline.runtime.sockets import listen
from stayline.runtime.tasks import Background
from stayline.store.redis.shards import Store, open_store
from stayline_cli.settings.environment import SECRET_PREFIX
from stayline_cli.settings.options import as_environment
from stayline_cli.up.chat_server import OwnChatServer, plan_chat_server
from stayline_cli.up.children import Child, stayline
from stayline_cli.up.preset_choice import with_preset_chosen
from stayline_cli.up.private_redis import default_folder, locked, private_redis
from stayline_cli.up.readiness import are_ready
from stayline_gateway.agents.operator_files import OperatorFiles
from stayline_gateway.agents.tool_access import ToolAccess
from stayline_gateway.auth.tenants import Tenants
from stayline_gateway.settings import check_exposure
from stayline_gateway.transports.webrtc import addresses

log = logging.getLogger(__name__)

_IF_KILLED = " Memory has probably run out: use fewer workers, --preset small, or a GGUF file as --llm-model."


class _ChildFailed(Exception):
    """A child could not start. It has printed why, and exited with EX_CONFIG."""


async def run_stack(
    workers: int,
    redis_url: str | None,
    data_dir: Path | None,
    redis_mib: int,
    settings: dict[str, Any],
    variables: Mapping[str, set[str]],
    secrets: Mapping[str, str],
) -> None:
    """Serve until a signal. Calls that are under way then stay in Redis, for the next start to take up.

    `variables` has those of the gateway's flags and those of a worker's. Each child is given only its own.
    """
    # Until there is a child to stop, a download must not delay Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    host, port = settings["host"], settings["port"]
    # The credentials of the traces' collector and of the archive's bucket.
    prefixes = ("OTEL_", "AWS_") if (settings["archive"] or "").startswith("s3:") else ("OTEL_",)
    gateways_only = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefixes)}

    gateways_only |= {SECRET_PREFIX + name: value for name, value in secrets.items()}
    gateways_only |= as_environment({"agent": os.pathsep.join(settings["agent"])})
    with contextlib.suppress(_ChildFailed):
        async with contextlib.AsyncExitStack() as cleanup:
            # The lock comes first, since it tells of another `up` even before that one has opened its port.
            folder = None if redis_url else cleanup.enter_context(locked(data_dir or default_folder(port)))
            _check_ports(settings, workers)
            _check_files(settings, secrets)
            chat, settings = plan_chat_server(with_preset_chosen(settings, workers), workers)
            stopping = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, stopping.set)
            private = []
            if folder:
                redis, redis_url = await cleanup.enter_async_context(private_redis(folder, redis_mib))
                log.info("Redis is at %s", redis_url)
                private.append(redis)
            assert redis_url is not None
            store = await cleanup.enter_async_context(open_store(redis_url))

            # The children all stop together, so there is no peer or load balancer for them to wait for.
            environment = as_environment(settings | {"redis_url": redis_url, "drain_timeout": 0, "drain_delay": 0})
            own = {
                role: {name: environment[name] for name in names & environment.keys()}
                for role, names in variables.items()
            }
            pool = [Child("worker", stayline("worker"), own["worker"] | _own(settings, n)) for n in range(workers)]
            gateway = Child("gateway", stayline("gateway"), own["gateway"] | gateways_only)
            for child in (*([chat.child] if chat else []), *pool, gateway):
                # The children stop in reverse: the gateway first, so that its last input finds Redis, and Redis last.
                cleanup.push_async_callback(child.stop)
            async with Background() as background:
                background.spawn(_supervise(private, chat, pool, gateway, store, host, port))
                await stopping.wait()
        return
    sys.exit(os.EX_CONFIG)


def _own(settings: dict[str, Any], number: int) -> dict[str, str]:
    """Further workers take the next metrics ports, and the next GPUs."""
    port = settings["metrics_port"]
    return as_environment({"metrics_port": port and port + number, "worker_number": settings["worker_number"] + number})


def _check_ports(settings: dict[str, Any], workers: int) -> None:
    """Before any worker starts: on a shared Redis it would take calls, only to drop them when we give up."""
    with listen(settings["host"], settings["port"]) as listener:
        has_keys, public_url = bool(settings["api_key"] or settings["tenants"]), settings["public_url"]
        check_exposure(listener, has_keys=has_keys, allow_keyless=settings["allow_keyless"], public_url=public_url)
    if settings["max_webrtc_calls"]:
        with addresses.bind(settings["host"], settings["webrtc_port"], 0) as udp:
            addresses.resolve(settings["webrtc_address"], udp, settings["webrtc_mapped_ports"])
    for number in range(workers if settings["metrics_port"] else 0):
        listen(settings["metrics_host"], settings["metrics_port"] + number, "--metrics-port").close()


def _check_files(settings: dict[str, Any], secrets: Mapping[str, str]) -> None:
    """So that a mistake in one need not wait for the models to load."""
    tool_access = ToolAccess.of_flags(settings["allow_tool_url"], secrets, settings["webhook_secret"])
    OperatorFiles(settings["agent"], Tenants(settings["api_key"], settings["tenants"]), tool_access)


async def _supervise(
    redis: list[Child],
    chat: OwnChatServer | None,
    pool: list[Child],
    gateway: Child,
    store: Store,
    host: str,
    port: int,
) -> None:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    children = [*redis, *pool, gateway]

    async def until_ready(workers: list[Child], gateways: dict[int, Child]) -> None:
        while not await are_ready(store, workers, host, gateways):
            for child in children:
                if child.status == os.EX_CONFIG:
                    raise _ChildFailed
                if child.status is not None:
                    advice = _IF_KILLED if child.status == -signal.SIGKILL and child in pool else ""
                    raise StartupError(
                        f"The {child.name} ended with status {child.status} before it was ready.{advice}"
                    )
            await asyncio.sleep(0.05)

    if chat:
        await chat.start()
        children.append(chat.child)
    # One worker starts alone and fetches the models. If it fails, its reason is printed once, as the last line.
    pool[0].start()
    await until_ready(pool[:1], {})
    for child in (*pool[1:], gateway):
        child.start()
    await until_ready(pool, {port: gateway})
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    log.info("The browser console is at http://%s", address)
    print(f"Stayline is ready: ws://{address}/v1/realtime", flush=True)
    await asyncio.gather(*(child.keep_running() for child in children))
