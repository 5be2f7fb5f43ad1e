"""uvicorn's WebSocket protocol, with a ping for the application, which ASGI does not offer."""

import asyncio
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

# Its key in the scope's `state`.
PROTOCOL = "protocol"


class PingingProtocol(WebSocketsSansIOProtocol):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._ponged = asyncio.Event()
        self.app_state = self.app_state | {PROTOCOL: self}

    async def ping(self) -> None:
        """Wait for a pong."""
        self._ponged.clear()
        if self.conn.state is State.OPEN and not self.transport.is_closing():
            self.conn.send_ping(b"")
            self.transport.write(b"".join(self.conn.data_to_send()))
        await self._ponged.wait()

    def handle_pong(self, event: Frame) -> None:
        self._ponged.set()
        super().handle_pong(event)
