"""One socket to one Redis process.

redis-py's clients reconnect and redirect by themselves. A `Link` never does, so whoever uses one knows which process
runs its commands. That is how a failover is noticed without `INFO` in a script, which some rented servers forbid.
"""

import asyncio
import re
from typing import Any

from redis import exceptions
from redis.asyncio.connection import AbstractConnection

# A blocking read returns this often, so that the timeout can tell a quiet Redis from a dead one.
BLOCK_MS = 1000
_TIMEOUT_S = 3.0

# Outside a script, any error from Redis is about the server's state rather than about our command.
FAILURES = (exceptions.RedisError, OSError)

Info = dict[str, str]


def parse_info(report: bytes) -> Info:
    return dict(re.findall(r"(\w+):(\S+)", report.decode(errors="replace")))


class Link:
    def __init__(self, socket: AbstractConnection) -> None:
        self._socket = socket
        self._last_read: asyncio.Event | None = None
        # What the server said of itself when the link was opened.
        self.info: Info = {}

    @property
    def is_open(self) -> bool:
        return bool(self._socket.is_connected)

    async def open(self) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await self._socket.connect()  # type: ignore[no-untyped-call]
            self.info = parse_info(await self.request("INFO"))
        except BaseException:
            await self.close()
            raise

    async def request(self, *command: object) -> Any:
        """Requests may overlap: each is sent at once. One that gets no answer, not even an error, closes the link."""
        socket, earlier = self._socket, self._last_read
        if not socket.is_connected:
            raise exceptions.ConnectionError("the link is closed")
        self._last_read = read = asyncio.Event()
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await socket.send_packed_command(socket.pack_command(*command), check_health=False)  # type: ignore[arg-type]
                if earlier:
                    await earlier.wait()
                return await socket.read_response()
        except exceptions.ResponseError:
            raise
        except BaseException:
            await self.close()
            raise
        finally:
            read.set()

    async def close(self) -> None:
        await self._socket.disconnect(nowait=True)
