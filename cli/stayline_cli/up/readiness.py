"""Whether the gateways and workers that we started can take a call."""

import asyncio
import contextlib
from collections.abc import Collection
from http.client import HTTPConnection, HTTPException

from stayline.store.redis.shards import Store
from stayline_cli.up.children import Child


def is_worker(child: Child, worker_id: str) -> bool:
    return worker_id.startswith(f"{child.pid}-")


async def are_ready(store: Store, workers: Collection[Child], host: str, ports: Collection[int]) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(2):
            for shard in store.shards:
                leased = [worker_id for model in await shard.models() for worker_id in await shard.workers(model)]
                if not all(any(is_worker(child, worker_id) for worker_id in leased) for child in workers):
                    return False
            return all([await answers(host, port, "/readyz") for port in ports])
    return False


async def answers(host: str, port: int, path: str) -> bool:
    """Whether a GET is answered with 200."""

    def get() -> bool:
        # Not `urllib`, which would send it to any proxy that the environment names.
        with contextlib.suppress(OSError, HTTPException), contextlib.closing(HTTPConnection(host, port, 5)) as http:
            http.request("GET", path)
            return http.getresponse().status == 200
        return False

    return await asyncio.to_thread(get)
