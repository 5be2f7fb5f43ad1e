"""Whether the gateways and workers that we started can take a call."""

import asyncio
import contextlib
from collections.abc import Collection

from stayline.store.redis.shards import Store
from stayline_cli.up.children import Child


def is_worker(child: Child, worker_id: str) -> bool:
    return worker_id.startswith(f"{child.pid}-")


async def are_ready(store: Store, workers: Collection[Child], host: str, ports: Collection[int]) -> bool:
    with contextlib.suppress(OSError):
        async with asyncio.timeout(2):
            for shard in store.shards:
                leased = [worker_id for model in await shard.models() for worker_id in await shard.workers(model)]
                if not all(any(is_worker(child, worker_id) for worker_id in leased) for child in workers):
                    return False
            return all([await answers(host, port, "/readyz") for port in ports])
    return False


async def answers(host: str, port: int, path: str) -> bool:
    reader, writer = await asyncio.open_connection(host, port)
    with contextlib.closing(writer):
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
        return (await reader.readline()).split()[1:2] == [b"200"]
