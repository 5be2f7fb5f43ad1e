"""Parses the `INFO` of a Redis server, and checks at startup that its version and settings suit Stayline."""

import asyncio
import re

from redis import exceptions

from stayline.domain.errors import StartupError
from stayline.store.redis.connection import FAILURES, Connection
from stayline.store.redis.keys import Keys

OLDEST_REDIS = (7, 0)


def parse_info(report: bytes) -> dict[str, str]:
    return dict(re.findall(r"(\w+):(\S+)", report.decode(errors="replace")))


async def check_server(connection: Connection) -> None:
    where = f"Redis at {connection.address}"
    for shard in range(connection.address.shards):
        try:
            report = await _read_info(connection, shard)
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


async def _read_info(connection: Connection, shard: int) -> bytes:
    """Wait until the Redis that holds `shard` has loaded its data. Only a script with a key is routed to that one."""
    script = "return redis.call('INFO', 'server') .. redis.call('INFO', 'memory') .. redis.call('INFO', 'cluster')"
    while True:
        try:
            return bytes(await connection.redis.eval(script, 1, Keys(shard).models()))
        except exceptions.BusyLoadingError:
            await asyncio.sleep(0.1)
