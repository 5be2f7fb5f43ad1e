"""A worker's own port, for /metrics and for health checks."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stayline_worker.metrics import REGISTRY

_WAIT_S = 5.0


async def serve_probes(listener: socket.socket, is_ready: Callable[[], Awaitable[bool]]) -> None:
    """It answers from the event loop, so a worker that stands still fails its checks."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            contextlib.closing(writer),
            contextlib.suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError),
        ):
            async with asyncio.timeout(_WAIT_S):
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1].partition(b"?")[0]
                status, body = HTTPStatus.OK, b""
                if path == b"/metrics":
                    body = generate_latest(REGISTRY)
                elif path == b"/readyz" and not await is_ready():
                    status = HTTPStatus.SERVICE_UNAVAILABLE
                elif path not in (b"/healthz", b"/readyz"):
                    status = HTTPStatus.NOT_FOUND
                fields = f"content-type: {CONTENT_TYPE_LATEST}\r\ncontent-length: {len(body)}\r\nconnection: close"
                writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{fields}\r\n\r\n".encode() + body)
                await writer.drain()

    async with await asyncio.start_server(answer, sock=listener) as server:
        await server.serve_forever()
