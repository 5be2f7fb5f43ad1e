"""Clients for each topology of Redis, and retrying while it does not answer."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from stayline.store.redis.address import Address

log = logging.getLogger(__name__)

T = TypeVar("T")

# A blocking read returns this often, so that the socket timeout can tell a quiet Redis from a dead one.
BLOCK_MS = 1000
_SOCKET_TIMEOUT_S = 3.0
_CONNECT_TIMEOUT_S = 1.0
_ASK_SENTINELS_EVERY_S = 0.25
# Far above need: a process holds one connection per shard for writes, and one per reader.
_MAX_CONNECTIONS = 4096

# Outside a script, any error from Redis is about the server's state rather than about our command.
FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)


class Connection:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._sentinel: Sentinel | None = None
        self._down = False
        self.redis = self._build(address)

    def _build(self, address: Address) -> Any:
        options: dict[str, Any] = {
            "socket_timeout": _SOCKET_TIMEOUT_S,
            "socket_connect_timeout": _CONNECT_TIMEOUT_S,
            "max_connections": _MAX_CONNECTIONS,
            "retry": Retry(NoBackoff(), 0),  # We retry ourselves, for as long as a caller waits.
            "protocol": 2,
            **address.tls,
        }
        login: dict[str, Any] = options | {"username": address.username, "password": address.password}
        match address.topology:
            case "cluster":
                nodes = [ClusterNode(host, port) for host, port in address.hosts]
                # A dead primary must stall only its own shards.
                return RedisCluster(startup_nodes=nodes, require_full_coverage=False, **login)
            case "sentinel":
                overrides = {"password": address.sentinel_password, "socket_timeout": _CONNECT_TIMEOUT_S}
                self._sentinel = Sentinel(address.hosts, sentinel_kwargs=options | overrides)
                return self._sentinel.master_for(address.name, db=address.db, **login)
            case "unix":
                return Redis(unix_socket_path=address.name, db=address.db, **login)
            case _:
                host, port = address.hosts[0]
                return Redis(host=host, port=port, db=address.db, **login)

    async def follow_primary(self) -> None:
        """Under Sentinel, keep asking where the primary is. redis-py drops its connections when that changes.

        A primary that is replaced while it is healthy goes on taking writes for seconds, and all of them are lost.
        """
        while self._sentinel:
            await asyncio.sleep(_ASK_SENTINELS_EVERY_S)
            with contextlib.suppress(*FAILURES):
                await self.redis.connection_pool.get_master_address()

    async def retry(self, read: Callable[[], Awaitable[T]]) -> T:
        """Try `read` until Redis answers."""
        delays = retry_delays()
        while True:
            try:
                return await read()
            except FAILURES as error:
                await self.recover(error, delays)

    async def recover(self, error: Exception, delays: Iterator[float]) -> None:
        """Log the start of an outage, and wait until it is worth trying again."""
        if not self._down:
            self._down = True
            log.warning("Redis at %s does not answer (%s); trying again", self.address, type(error).__name__)
        if self._sentinel:
            # An idle connection may lead to a primary that has been demoted; a new one asks the sentinels.
            await self.redis.connection_pool.disconnect(inuse_connections=False)
        await asyncio.sleep(next(delays))

    def recovered(self) -> None:
        if self._down:
            self._down = False
            log.info("Redis at %s answers again", self.address)

    async def close(self) -> None:
        await self.redis.aclose()
        for sentinel in self._sentinel.sentinels if self._sentinel else ():
            await sentinel.aclose()


def retry_delays() -> Iterator[float]:
    """In seconds. They stay short, because live calls are waiting."""
    return itertools.chain((0.0, 0.02, 0.05), itertools.repeat(0.1))
