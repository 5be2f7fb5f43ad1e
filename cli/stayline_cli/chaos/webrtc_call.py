"""Stayline's Python client over WebRTC. It resumes and numbers its events as it does on a socket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

import httpx2
import orjson

from stayline.client import Call
from stayline.client._socket import Link, problem_in
from stayline.domain.errors import CallError, CloseCode, Problem
from stayline.domain.validation import Json
from stayline.runtime.urls import http_base
from stayline_cli.chaos.peer import Peer

# A gateway acknowledges twice a second. A frozen one still accepts a request, so that is not waited for long either.
_SILENCE_S, _CONNECT_WAIT_S, _RESUME_TIMEOUT_S = 2.0, 3.0, 300.0


@contextlib.asynccontextmanager
async def connect(urls: list[str], hear: Callable[[bytes], None]) -> AsyncIterator[Call]:
    call = _WebRtcCall(urls, None, {}, "", 0, _SILENCE_S, _RESUME_TIMEOUT_S, hear=hear)
    try:
        async with call.http, call._held():
            yield call
    finally:
        await asyncio.gather(*call.closing)


@dataclass(eq=False, repr=False, kw_only=True)
class _WebRtcCall(Call):
    hear: Callable[[bytes], None]
    http: httpx2.AsyncClient = field(default_factory=lambda: httpx2.AsyncClient(trust_env=False, verify=False))
    closing: set[asyncio.Task[None]] = field(default_factory=set)

    async def _dial(self, query: Mapping[str, object]) -> tuple[Link, Json]:
        link = _PeerLink(peer := Peer(self.hear), self.closing)
        try:
            async with asyncio.timeout(_CONNECT_WAIT_S):
                answer = await self.http.post(
                    f"{http_base(self.url).geturl()}/v1/realtime/calls",
                    params={name: str(value) for name, value in query.items()},
                    content=await peer.offer(),
                    headers={"Content-Type": "application/sdp"},
                )
            if answer.status_code != 201:
                is_final = answer.status_code < 429
                raise CallError(problem_in(answer.json()), None if is_final else CloseCode.TRY_LATER)
            await peer.take_answer(answer.text)
            return link, await link.receive()
        except BaseException as error:
            link.abort()
            if isinstance(error, TimeoutError | httpx2.TransportError):
                raise _lost("The gateway does not answer.") from None
            raise


@dataclass
class _PeerLink:
    peer: Peer
    closing: set[asyncio.Task[None]]

    async def receive(self) -> Json:
        try:
            async with asyncio.timeout(_SILENCE_S):
                message = await self.peer.messages.get()
        except TimeoutError:
            raise _lost("The gateway has gone silent.") from None
        if message is None:
            raise _lost("The gateway has closed the connection.")
        event: Json = orjson.loads(message)
        if event["type"] == "error" and "server_event_seq" not in event:  # It is about this connection.
            raise CallError(problem_in(event), CloseCode.TRY_LATER)
        return event

    async def send(self, frame: bytes) -> bool:
        if is_open := self.peer.channel.readyState == "open":
            self.peer.channel.send(frame.decode())
        return is_open

    async def hang_up(self) -> None:
        await self.peer.close()

    def abort(self) -> None:
        self.closing.add(task := asyncio.create_task(self.peer.close(silently=True)))
        task.add_done_callback(self.closing.discard)


def _lost(message: str) -> CallError:
    return CallError(Problem("connection_lost", message, "server_error"), CloseCode.TRY_LATER)
