"""Keeps one call joined to a session of the sidecar, through broken sockets and takeovers."""

import asyncio
import contextlib
import logging

from stayline.domain.validation import Json
from stayline_worker.engine import Output
from stayline_worker.engines.sidecar.data_plane import AUDIO_DELTA, DataPlane
from stayline_worker.engines.sidecar.models import DuplexModel
from stayline_worker.engines.sidecar.sidecar_socket import (
    ConnectionLost,
    SessionRefused,
    SidecarSocket,
    Ticket,
    open_session,
    with_retries,
)

log = logging.getLogger(__name__)

_SESSION_END_EVENTS = ("session.closed", "session.expired")
# After these errors the model takes no more audio, though the sidecar may keep the session open.
_FATAL_CODES = ("runtime_append_failed", "runtime_data_plane_stream_failed", "output_backpressure")
# The most events whose outputs go into one commit. A lockstep model gives some 30 a second.
_MAX_BATCH = 64


class SidecarSession:
    """One task may `receive` while another sends."""

    def __init__(self, url: str, model: DuplexModel, ticket: Ticket | None, plane: DataPlane) -> None:
        self.ticket = ticket
        self.plane = plane
        # The error with which the model has failed in the latest session, if it has.
        self.failure: SessionRefused | None = None
        self._url, self._model = url, model
        self._socket: SidecarSocket | None = None
        self._connecting = asyncio.Lock()
        self._opened = asyncio.Event()
        # Read from the socket, and not yet shown to the plane, which may be saved at any time.
        self._events: list[Json] = []
        # `receive` returns at once for either: the end of a lost session's turn, or a new token that must be saved.
        self._backlog: list[Output] = []
        self._new_token = False

    async def socket(self) -> SidecarSocket | None:
        """The socket, after a resume if need be. None if the sidecar has no session for us."""
        async with self._connecting:
            if self._socket is None and (ticket := self.ticket):
                await self._resume(ticket)
            return self._socket

    async def _resume(self, ticket: Ticket) -> None:
        if not ticket.token:
            self._forget(is_lost=True)
            return
        try:
            self._socket = await with_retries(lambda: SidecarSocket.resume(self._url, ticket, self.plane.last_seq))
            self.ticket, self._new_token = self._socket.ticket, True
        except SessionRefused as refusal:
            log.warning("The sidecar has lost a session (%s); it will be rebuilt", refusal.code)
            self._forget(is_lost=True)

    async def open(self, settings: Json) -> SidecarSocket:
        """End the current session, if any, and open another."""
        await self.close(ended=True)
        async with self._connecting:
            self._socket = await open_session(self._url, self._model, settings)
            self.ticket, self.failure = self._socket.ticket, None
            self._opened.set()
            return self._socket

    async def close(self, *, ended: bool) -> None:
        socket, self._socket = self._socket, None
        if ended:
            self._forget(is_lost=False)
        if socket and ended:
            await socket.end()
        elif socket:
            socket.drop()

    def lose(self, socket: SidecarSocket) -> None:
        socket.drop()
        if socket is self._socket:
            self._socket, self._events = None, []

    def _forget(self, *, is_lost: bool) -> None:
        self.ticket, self._events = None, []
        self._backlog += self.plane.restart(is_lost=is_lost)

    async def receive(self) -> list[Output]:
        while True:
            socket = await self.socket()
            if self._backlog or self._new_token:
                outputs, self._backlog, self._new_token = self._backlog, [], False
                return outputs
            if socket is None:
                self._opened.clear()
                await self._opened.wait()
                continue
            try:
                await self._read(socket)
            except ConnectionLost:
                self.lose(socket)
                continue
            if socket is self._socket and (outputs := self._project(socket)):
                return outputs

    async def _read(self, socket: SidecarSocket) -> None:
        """Wait for an event, and take those too that have come since the last commit, or we would fall behind."""
        event: Json | None = await socket.receive()
        while event and socket is self._socket:
            self._events.append(event)
            event = None
            if len(self._events) < _MAX_BATCH:
                with contextlib.suppress(ConnectionLost):  # What has come may say why. The next read raises again.
                    event = await socket.receive_within(0)

    def _project(self, socket: SidecarSocket) -> list[Output]:
        """An audio delta's words come in the next event, so one that is last waits for that."""
        whole = len(self._events) - (self._events[-1]["type"] == AUDIO_DELTA)
        events, self._events = self._events[:whole], self._events[whole:]
        outputs = self.plane.project(events, is_lockstep=self._model.is_lockstep)
        for event in events:
            if event["type"] == "error":
                log.warning("The sidecar reports %s", (error := SessionRefused(event)).code)
                self.failure = error if error.code in _FATAL_CODES else self.failure
            elif event["type"] in _SESSION_END_EVENTS:
                self.lose(socket)
                self._forget(is_lost=True)
        return outputs
