"""Keeps one call joined to a session of the sidecar, through broken sockets and takeovers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from stayline.domain.validation import Json
from stayline_worker.engine import EngineError, Output
from stayline_worker.models.minicpm.data_plane import DataPlane
from stayline_worker.models.minicpm.sidecar_socket import Declined, Line, Lost, Ticket

log = logging.getLogger(__name__)

# It outlasts the 30 s for which a full sidecar keeps the place of a session that nobody can resume.
WAIT_S = 45.0
_RETRY_S = 0.25
_GONE = ("session.closed", "session.expired")


class Link:
    """One task may `receive` while another sends."""

    def __init__(self, url: str, ticket: Ticket | None, plane: DataPlane) -> None:
        self.ticket = ticket
        self.plane = plane
        self._url = url
        self._line: Line | None = None
        self._dialling = asyncio.Lock()
        self._opened = asyncio.Event()
        self._audio_event: Json | None = None
        # Outputs that came of losing a session, and whether a resume has given us a token that must be saved.
        self._backlog: list[Output] = []
        self._new_token = False

    async def line(self) -> Line | None:
        """The socket, after a resume if need be. None if the sidecar has no session for us."""
        async with self._dialling:
            if self._line is None and (ticket := self.ticket):
                try:
                    self._line, self.ticket = await _insist(lambda: Line.resume(self._url, ticket, self.plane.last_seq))
                    self._new_token = True
                except Declined as declined:
                    log.warning("The sidecar has lost a session (%s); it will be rebuilt", declined.code)
                    self._forget()
            return self._line

    async def open(self, settings: Json) -> Line:
        """End the session that there is, and open another."""
        await self.close(ended=True)
        async with self._dialling:
            try:
                self._line, self.ticket = await _insist(lambda: Line.open(self._url, settings))
            except Declined as declined:
                raise EngineError(declined.code, f"The model's server refused the session: {declined}") from None
            self._opened.set()
            return self._line

    async def close(self, *, ended: bool) -> None:
        line, self._line = self._line, None
        if ended:
            self._forget()
        if line and ended:
            await line.end()
        elif line:
            line.drop()

    def lose(self, line: Line) -> None:
        line.drop()
        if line is self._line:
            self._line = self._audio_event = None

    def _forget(self) -> None:
        self.ticket = self._audio_event = None
        self._backlog += self.plane.restart()

    async def receive(self) -> list[Output]:
        while True:
            line = await self.line()
            if self._backlog or self._new_token:
                outputs, self._backlog, self._new_token = self._backlog, [], False
                return outputs
            if line is None:
                self._opened.clear()
                await self._opened.wait()
                continue
            try:
                event = await line.receive()
            except Lost:
                self.lose(line)
                continue
            if line is self._line and (outputs := self._take(line, event)):
                return outputs

    def _take(self, line: Line, event: Json) -> list[Output]:
        if event["type"] == "response.output_audio.delta" and self._audio_event is None:
            self._audio_event = event
            return []
        if event["type"] == "error":
            log.warning("The sidecar reports %s", Declined(event).code)
        outputs, self._audio_event = self.plane.project(event, self._audio_event), None
        if event["type"] == "response.output_audio.delta":
            self._audio_event = event
        elif event["type"] in _GONE:
            self.lose(line)
            self._forget()
        return outputs


async def _insist(dial: Callable[[], Awaitable[tuple[Line, Ticket]]]) -> tuple[Line, Ticket]:
    give_up_at = time.monotonic() + WAIT_S
    while True:
        try:
            return await dial()
        except (Lost, Declined) as failure:
            if isinstance(failure, Declined) and failure.code != "resource_exhausted":
                raise
            if time.monotonic() >= give_up_at:
                state = "is full" if isinstance(failure, Declined) else "cannot be reached"
                raise EngineError("engine_unavailable", f"The model's server {state}.") from None
        await asyncio.sleep(_RETRY_S)
