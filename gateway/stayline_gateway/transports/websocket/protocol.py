"""uvicorn's WebSocket protocol, with a ping for the application, which ASGI does not offer."""

import asyncio
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

# Its key in the scope's `state`.
PROTOCOL = "protocol"
# Those of uvicorn's own pings have four.
_PAYLOAD_BYTES = 6


class PingingProtocol(WebSocketsSansIOProtocol):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._ponged = asyncio.Event()
        self._pings = self._pongs = 0
        self.app_state = self.app_state | {PROTOCOL: self}

    async def ping(self) -> None:
        """Wait for its pong, which shows that the client has got all that was sent before."""
        number = self._pings = self._pings + 1
        if self.conn.state is State.OPEN and not self.transport.is_closing():
            self.conn.send_ping(number.to_bytes(_PAYLOAD_BYTES))
            self.transport.write(b"".join(self.conn.data_to_send()))
        while self._pongs < number:
            self._ponged.clear()
            await self._ponged.wait()

    def handle_pong(self, event: Frame) -> None:
        if len(event.data) == _PAYLOAD_BYTES:
            self._pongs = max(self._pongs, int.from_bytes(event.data))
            self._ponged.set()
        super().handle_pong(event)
