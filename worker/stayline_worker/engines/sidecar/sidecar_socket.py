"""One socket to a vllm-omni server."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

import orjson
from msgspec import Struct
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from stayline.domain.limits import MAX_FRAME_BYTES
from stayline.domain.validation import Json
from stayline.runtime.urls import realtime_url
from stayline_worker.engine import EngineError, StartupError
from stayline_worker.engines.sidecar.models import DuplexModel, model_of

T = TypeVar("T")

# How long to retry a connection. A full sidecar holds an abandoned session's place for 30 s, so this is longer.
WAIT_S = 45.0
_RETRY_S = 0.25
_ANSWER_WAIT_S = 15.0
# The sidecar's sessions expire after 300 s without a message.
_HEARTBEAT_S = 30.0
# The sidecar ends a session with `output_backpressure` when 512 events wait for it. We buffer as many again.
_BUFFERED_EVENTS = 512


class ConnectionLost(Exception):
    """The socket is gone. The session may not be."""


class SessionRefused(Exception):
    """An `error` event, or another answer than was asked for."""

    def __init__(self, event: Json) -> None:
        # A server that is not in duplex mode has the code beside the error, which is then a string.
        error = event["error"] if isinstance(event.get("error"), dict) else event | {"message": event.get("error")}
        self.code: str = error.get("code") or event["type"]
        super().__init__(error.get("message") or self.code)

    @property
    def is_full(self) -> bool:
        return self.code == "resource_exhausted"


class Ticket(Struct, frozen=True):
    """What resumes a session of the sidecar. Each resume changes the token."""

    session_id: str
    # Empty if the model's sessions end with their socket.
    token: str


def socket_url(url: str) -> str:
    try:
        # Without `autostart=0`, the sidecar may open a default session before it has read our settings.
        return realtime_url(url, {"duplex": 1, "autostart": 0})
    except ValueError:
        raise StartupError("--sidecar-url must be a URL such as ws://127.0.0.1:8099.") from None


class SidecarSocket:
    # From the sidecar's answer to the opening or the resume.
    session: Json
    ticket: Ticket

    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    @classmethod
    async def open(cls, url: str, settings: Json) -> Self:
        return await cls._connect(url, {"type": "session.update", "session": settings}, "session.created")

    @classmethod
    async def resume(cls, url: str, ticket: Ticket, last_seq: int) -> Self:
        event: Json = {"type": "session.resume", "session_id": ticket.session_id, "resume_token": ticket.token}
        return await cls._connect(url, event | {"last_received_server_event_seq": last_seq}, "session.resumed")

    @classmethod
    async def _connect(cls, url: str, first: Json, expected: str) -> Self:
        try:
            connection = await connect(
                url, max_size=MAX_FRAME_BYTES, max_queue=_BUFFERED_EVENTS, compression=None, proxy=None, ping_interval=5
            )
        except (OSError, WebSocketException) as error:
            raise ConnectionLost(type(error).__name__) from None
        socket = cls(connection)
        try:
            async with asyncio.timeout(_ANSWER_WAIT_S):
                with contextlib.suppress(ConnectionLost):  # A server may say why it refuses, and close at once.
                    await socket.send(first)
                if (answer := await socket.receive())["type"] != expected:
                    raise SessionRefused(answer)
            socket.session = answer["session"]
            socket.ticket = Ticket(socket.session["id"], answer.get("resume_token") or "")
            return socket
        except BaseException as error:
            # A session that nobody will resume would keep its place for 30 s, and an interruption cancels a reply.
            if expected == "session.created" and isinstance(error, asyncio.CancelledError):
                await socket.end()
            socket.drop()
            raise ConnectionLost("no answer") if isinstance(error, TimeoutError) else error from None

    async def send(self, event: Json) -> None:
        try:
            await self._socket.send(orjson.dumps(event), text=True)
        except WebSocketException as error:
            raise ConnectionLost(type(error).__name__) from None

    async def receive(self) -> Json:
        """Cancelling is safe."""
        while (event := await self.receive_within(_HEARTBEAT_S)) is None:
            await self.send({"type": "session.heartbeat"})
        return event

    async def receive_within(self, wait_s: float) -> Json | None:
        try:
            async with asyncio.timeout(wait_s):
                event: Json = orjson.loads(await self._socket.recv())
                return event
        except TimeoutError:
            return None
        except WebSocketException as error:
            raise ConnectionLost(type(error).__name__) from None

    def drop(self) -> None:
        """Close the socket but not the session, which can then be resumed if the model allows."""
        self._socket.transport.abort()

    async def end(self) -> None:
        """End the session, so that its place in the sidecar is free at once."""
        try:
            with contextlib.suppress(ConnectionLost, TimeoutError):
                async with asyncio.timeout(1):
                    await self.send({"type": "session.close"})
                    await self._socket.wait_closed()
        finally:
            self.drop()


async def open_session(url: str, model: DuplexModel, settings: Json) -> SidecarSocket:
    """Wait for the sidecar and for a place in it. Raise `EngineError` if there is no session with that model."""
    common = {"output_audio_format": "pcm16", "turn_detection": None}
    try:
        socket = await with_retries(lambda: SidecarSocket.open(url, settings | common))
    except SessionRefused as refusal:
        message = f"The model's server refused the session: {refusal} ({refusal.code})"
        raise EngineError("backend_error", message) from None
    with contextlib.suppress(ValueError):
        if model_of(socket.session).name == model.name:
            return socket
    await socket.end()
    raise EngineError("backend_error", f"The model's server does not serve {model.name}.")


async def with_retries(connect: Callable[[], Awaitable[T]]) -> T:
    give_up_at = time.monotonic() + WAIT_S
    while True:
        try:
            return await connect()
        except (ConnectionLost, SessionRefused) as failure:
            if isinstance(failure, SessionRefused) and not failure.is_full:
                raise
            if time.monotonic() >= give_up_at:
                state = "is full" if isinstance(failure, SessionRefused) else "cannot be reached"
                raise EngineError("engine_unavailable", f"The model's server {state}.") from None
        await asyncio.sleep(_RETRY_S)
