"""A process's handle on Redis: one batcher and a few readers for each shard."""

import contextvars
import random
import zlib
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from stayline.runtime.tasks import Background
from stayline.store.redis import address
from stayline.store.redis.batcher import Batcher
from stayline.store.redis.connection import Connection
from stayline.store.redis.keys import AUDIO, JOBS, SESSION, Keys, shard_of
from stayline.store.redis.reader import Entry, Reader, Tail
from stayline.store.redis.server_info import check_server

Spawn = Callable[[Coroutine[Any, Any, None]], object]


class Shard:
    def __init__(self, number: int, connection: Connection, spawn: Spawn) -> None:
        self.keys = Keys(number)
        self._connection = connection
        self._spawn = spawn
        self._batcher = Batcher(connection)
        self._readers: list[Reader] = []
        self.execute = self._batcher.execute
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
            # The reader serves many sessions, so it must not inherit this caller's session id for its log lines.
            contextvars.Context().run(self._spawn, reader.run())
        return reader.follow(key, after, deliver)

    async def range(self, key: str, first: str, last: str, count: int) -> list[Entry]:
        """Read part of a stream. It bypasses Lua, where so much data is slow and would delay a batch."""
        return list(await self._connection.retry(lambda: self._connection.redis.xrange(key, first, last, count)))

    async def get(self, key: str) -> bytes:
        """Empty if there is no such key."""
        return bytes((await self.execute("get", {"key": key})).data["value"])

    async def unexpired(self, key: str) -> list[str]:
        """The members of a sorted set whose scores are deadlines that have not passed."""
        return (await self.execute("unexpired", {"deadlines": key})).texts("members")

    async def models(self, *, jobs: bool = False) -> list[str]:
        """The names of the models that have a worker ready for calls, or for Responses jobs, sorted."""
        names = await self.unexpired(self.keys.models())
        return sorted(name.removesuffix(JOBS) for name in names if name.endswith(JOBS) == jobs and AUDIO not in name)

    async def workers(self, model: str) -> list[str]:
        """The ids of a model's workers whose lease is running."""
        return await self.unexpired(self.keys.workers(model))


class Store:
    def __init__(self, shards: list[Shard]) -> None:
        self.shards = shards

    def any_shard(self) -> Shard:
        return random.choice(self.shards)

    def shard_for(self, name: str) -> Shard:
        """The shard for a tenant or a secret, by hash: unlike an id, such a name has no shard number in it."""
        return self.shards[zlib.crc32(name.encode()) % len(self.shards)]

    def shard_of(self, text: str, prefix: str = SESSION) -> Shard | None:
        number = shard_of(text, prefix)
        return self.shards[number] if number is not None and number < len(self.shards) else None


@asynccontextmanager
async def open_store(url: str, *, check: bool = True) -> AsyncIterator[Store]:
    """Connect to Redis. With `check`, raise `StartupError` unless it answers and is configured safely."""
    connection = Connection(address.parse(url))
    try:
        if check:
            await check_server(connection)
        async with Background() as background:
            background.spawn(connection.follow_primary())
            yield Store([Shard(n, connection, background.spawn) for n in range(connection.address.shards)])
    finally:
        await connection.close()
