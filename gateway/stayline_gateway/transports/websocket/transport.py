"""The client's end of a socket."""

import asyncio
import contextlib
import secrets

import orjson
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from stayline.domain.limits import SEND_WAIT_S
from stayline.domain.validation import Json

Frame = str | bytes

_ABNORMAL = 1006


class Disconnected(Exception):
    def __init__(self, code: int = _ABNORMAL) -> None:
        super().__init__(f"the client's socket closed with {code}")
        self.code = code


class ClientSocket:
    """One task may receive and any number may send."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._ahead: asyncio.Task[Message] | None = None

    def read_ahead(self) -> None:
        """Start receiving the next frame, so that `check_present` can tell whether the client has left."""
        self._ahead = self._ahead or asyncio.create_task(self._socket.receive())

    def check_present(self) -> None:
        if self._ahead and self._ahead.done():
            _frame(self._ahead.result())

    async def receive(self) -> Frame:
        ahead, self._ahead = self._ahead, None
        return _frame(await (ahead or self._socket.receive()))

    async def send(self, data: bytes) -> None:
        """Send encoded JSON. A client that takes nothing for `SEND_WAIT_S` counts as gone."""
        try:
            async with asyncio.timeout(SEND_WAIT_S):
                await self._socket.send({"type": "websocket.send", "text": data.decode()})
        except (WebSocketDisconnect, RuntimeError, TimeoutError):
            # Both uvicorn and Starlette raise RuntimeError for a send after the socket has begun to close.
            raise Disconnected from None

    async def notify(self, event: Json) -> None:
        """Send an event that concerns this socket alone, and so is in no log and has no number."""
        await self.send(orjson.dumps({"event_id": f"event_{secrets.token_hex(10)}", **event}))

    async def close(self, code: int) -> None:
        if self._ahead:
            self._ahead.cancel()
        with contextlib.suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
            async with asyncio.timeout(1):
                await self._socket.close(code)


def _frame(message: Message) -> Frame:
    if message["type"] == "websocket.disconnect":
        raise Disconnected(message.get("code", _ABNORMAL))
    text: str | None = message.get("text")
    return bytes(message["bytes"]) if text is None else text
