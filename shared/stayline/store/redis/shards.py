"""A process's handle on Redis: one batcher and a few readers for each shard."""

import asyncio
import contextvars
import random
import re
import zlib
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from redis import exceptions

from stayline.domain.errors import StartupError
from stayline.runtime.tasks import Background
from stayline.store.redis import address
from stayline.store.redis.batcher import Batcher
from stayline.store.redis.connection import FAILURES, Connection
from stayline.store.redis.keys import JOBS, SESSION, Keys, shard_of
from stayline.store.redis.reader import Entry, Reader, Tail

OLDEST_REDIS = (7, 0)

Spawn = Callable[[Coroutine[Any, Any, None]], object]


class Shard:
    def __init__(self, number: int, connection: Connection, spawn: Spawn) -> None:
        self.keys = Keys(number)
        self._connection = connection
        self._spawn = spawn
        self._batcher = Batcher(connection)
        self._readers: list[Reader] = []
        self.call = self._batcher.call
        spawn(self._batcher.run())

    @property
    def failures(self) -> int:
        """How often operations have had to be sent again."""
        return self._batcher.failures

    def follow(self, key: str, after: str, deliver: Callable[[list[Entry]], None]) -> Tail:
        """Have `deliver` called with each run of entries after the id `after`."""
        reader = next((reader for reader in self._readers if reader.has_room_for(key)), None)
        if reader is None:
            reader = Reader(self._connection, self._batcher, self.keys)
            self._readers.append(reader)
            contextvars.Context().run(self._spawn, reader.run())  # Or its logs would bear this session's id.
        return reader.follow(key, after, deliver)

    async def range(self, key: str, first: str, last: str, count: int) -> list[Entry]:
        """Read part of a stream. Not as an operation: so much data is slow in Lua, and would hold up a batch."""
        return list(await self._connection.insist(lambda: self._connection.redis.xrange(key, first, last, count)))

    async def get(self, key: str) -> bytes:
        """Empty if there is no such key."""
        return bytes((await self.call("get", {"key": key})).data[0])

    async def models(self, *, jobs: bool = False) -> list[str]:
        """The names of the models that have a worker ready for calls, or for Responses jobs, sorted."""
        reply = await self.call("models", {"models": self.keys.models()})
        names = (name.decode() for name in reply.data)
        return sorted(name.removesuffix(JOBS) for name in names if name.endswith(JOBS) == jobs)

    async def workers(self, model: str) -> list[str]:
        """The ids of a model's workers whose lease is running."""
        reply = await self.call("workers", {"workers": self.keys.workers(model)})
        return [name.decode() for name in reply.data]


class Store:
    def __init__(self, shards: list[Shard]) -> None:
        self.shards = shards

    def any_shard(self) -> Shard:
        return random.choice(self.shards)

    def shard_for(self, name: str) -> Shard:
        """The shard of something that has none in its name."""
        return self.shards[zlib.crc32(name.encode()) % len(self.shards)]

    def shard_of(self, text: str, prefix: str = SESSION) -> Shard | None:
        number = shard_of(text, prefix)
        return self.shards[number] if number is not None and number < len(self.shards) else None


@asynccontextmanager
async def open_store(url: str, *, check: bool = True) -> AsyncIterator[Store]:
    """Connect to Redis. With `check`, raise `StartupError` unless it is there and fit to hold calls."""
    connection = Connection(address.parse(url))
    try:
        if check:
            await _check(connection)
        async with Background() as background:
            background.spawn(connection.follow_primary())
            yield Store([Shard(n, connection, background.spawn) for n in range(connection.address.shards)])
    finally:
        await connection.close()


def parse_info(report: bytes) -> dict[str, str]:
    return dict(re.findall(r"(\w+):(\S+)", report.decode(errors="replace")))


async def _check(connection: Connection) -> None:
    where = f"Redis at {connection.address}"
    for shard in range(connection.address.shards):
        try:
            report = await _report(connection, shard)
        except exceptions.AuthenticationError:
            raise StartupError(f"{where} refused the user name or password in the URL.") from None
        except exceptions.MovedError:
            report = b"cluster_enabled:1"
        except FAILURES as error:
            raise StartupError(f"Cannot reach {where}: {str(error).rstrip('.')}.") from None
        info = parse_info(report)
        if info["cluster_enabled"] == "1" and connection.address.topology != "cluster":
            raise StartupError(f"{where} is part of a cluster: begin its URL with redis+cluster://.")
        if tuple(map(int, info["redis_version"].split(".")[:2])) < OLDEST_REDIS:
            raise StartupError(f"{where} is version {info['redis_version']}, and Stayline needs 7.0 or newer.")
        if info["maxmemory"] != "0" and info["maxmemory_policy"] != "noeviction":
            raise StartupError(f"{where} would evict live calls: set its maxmemory-policy to noeviction.")


async def _report(connection: Connection, shard: int) -> bytes:
    """What the Redis that holds `shard` says of itself, once it has loaded its data."""
    script = "return redis.call('INFO', 'server') .. redis.call('INFO', 'memory') .. redis.call('INFO', 'cluster')"
    while True:
        try:
            return bytes(await connection.redis.eval(script, 1, Keys(shard).models()))
        except exceptions.BusyLoadingError:
            await asyncio.sleep(0.1)
