"""A socket to the server under test: a plain one, or one that can be dropped and is then resumed."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

import orjson

from stayline import client
from stayline.client._socket import EventSocket, problem_in
from stayline.domain.errors import CallError
from stayline.domain.validation import Json

_CONNECT_WAIT_S, _CLOSE_WAIT_S = 10, 5
# The scenario's own wait for an answer comes first.
_SERVER_SILENCE_S = 3600


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str | None = field(default=None, repr=False)
    model: str | None = None


@dataclass(frozen=True)
class Connection:
    send: Callable[[Json], Awaitable[None]]
    receive: Callable[[], Awaitable[Json]]
    drop: Callable[[], None]


@contextlib.asynccontextmanager
async def patiently(
    connect: Callable[[], contextlib.AbstractAsyncContextManager[Connection]], wait_s: float
) -> AsyncIterator[Connection]:
    """A server that is busy, perhaps still with the last scenario, is called again for up to `wait_s`."""
    give_up_at = time.monotonic() + wait_s
    async with contextlib.AsyncExitStack() as stack:
        while True:
            try:
                connection = await stack.enter_async_context(connect())
                break
            except CallError as error:
                if error.problem.code != "resource_exhausted" or time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(1)
        yield connection


@contextlib.asynccontextmanager
async def connect(server: Server, *, resumable: bool, live: Json | None = None) -> AsyncIterator[Connection]:
    """Only Stayline can resume a call. Any other server raises `CallError` if that is asked for.

    With `live`, it is a session of the Live API with those settings. The call is marked as a test.
    """
    url = f"{server.url}{'&' if '?' in server.url else '?'}test=1"
    if resumable:
        async with client.connect(url, api_key=server.api_key, model=server.model, live=live) as call:
            try:
                yield (connection := Connection(call.send, call.__anext__, lambda: call._socket.abort()))
            finally:
                await _end(connection)
        return
    query = {"model": server.model} if server.model and not live else {}
    route, start = ("/v1/live/sessions", {"type": "session.start", "session": live}) if live else ("/v1/realtime", None)
    socket, first = await EventSocket.open(url, query, server.api_key, _CONNECT_WAIT_S, route, start)

    async def send(event: Json) -> None:
        await socket.send(orjson.dumps(event))

    connection = Connection(send, socket.receive, socket.abort)
    try:
        if first["type"] == "error":
            raise CallError(problem_in(first))
        socket.silence_s = _SERVER_SILENCE_S
        yield connection
    finally:
        if "resume_token" in first:
            await _end(connection)
        await socket.hang_up()


async def _end(connection: Connection) -> None:
    """Stayline keeps a call whose socket has only closed, so that it can be resumed."""
    with contextlib.suppress(CallError, TimeoutError, StopAsyncIteration):
        async with asyncio.timeout(_CLOSE_WAIT_S):
            await connection.send({"type": "session.close"})
            while (await connection.receive())["type"] != "session.closed":
                pass
