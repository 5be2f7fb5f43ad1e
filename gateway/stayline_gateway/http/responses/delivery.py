"""Sends a response to its client as it is written: as server-sent events, or whole at its end."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import orjson
from fastapi import Response
from starlette.types import Receive, Scope, Send

from stayline.domain.errors import CallError, Problem, SessionGoneError, StoreError
from stayline.domain.limits import SEND_WAIT_S
from stayline.responses_api import stored
from stayline.runtime.tasks import Background
from stayline.store.jobs import JobEvent
from stayline_gateway.bridge import endings
from stayline_gateway.http.errors import DRAINING, described, error_response
from stayline_gateway.http.responses.reader import JobReader

# Proxies close a connection that says nothing for a minute or so.
_KEEP_ALIVE_S = 15.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class _ClientLeft(Exception):
    pass


class Delivery(Response):
    def __init__(
        self,
        feed: JobReader,
        *,
        streamed: bool,
        admitted: bool,
        must_go: Callable[[], bool],
        afterwards: Callable[["Delivery"], Awaitable[None]],
    ) -> None:
        """Unless the response is `admitted`, nothing is sent until a worker has begun it or has refused it."""
        super().__init__()
        self._feed = feed
        self._streamed = streamed
        self._admitted = admitted
        self._must_go = must_go
        self._afterwards = afterwards
        # Whether the client has been sent the response's id, and whether it went away before the end.
        self.announced = False
        self.left = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with Background() as background:
                background.spawn(self._watch(receive))
                whole = await self._deliver(send)
            if whole:
                await whole(scope, receive, send)
            else:
                await send({"type": "http.response.body"})
        except (_ClientLeft, TimeoutError):
            self.left = True
        finally:
            self._feed.close()
            await self._afterwards(self)

    async def _watch(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        raise _ClientLeft

    async def _deliver(self, send: Send) -> Response | None:
        """Return what is left to send, unless it has been streamed."""
        try:
            held: list[JobEvent] = []
            while not self._admitted:
                held += await self._take()
                if len(held) > 1 and held[1].type == "response.failed":
                    return _failure(held[1], retry=True)
                self._admitted = len(held) > 1
            if self._streamed:
                await self._stream(send, held)
                return None
            while not self._feed.ended:
                held = await self._take() or held
        except (CallError, StoreError) as error:
            if not self.announced:
                return error_response(self._problem(error))
            await self._send(send, self._error_frame(self._problem(error)))
            return None
        self.announced = True
        if held[-1].type == "response.failed":
            return _failure(held[-1], retry=False)
        return Response(orjson.dumps(orjson.loads(held[-1].data)["response"]), media_type="application/json")

    async def _take(self) -> list[JobEvent]:
        if self._must_go():
            raise CallError(DRAINING)
        return await self._feed.read()

    async def _stream(self, send: Send, events: list[JobEvent]) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self.announced, sent_at = True, time.monotonic()
        while True:
            if events or time.monotonic() - sent_at > _KEEP_ALIVE_S:
                await self._send(send, b"".join(map(_frame, events)) or b":\n\n")
                sent_at = time.monotonic()
            if self._feed.ended:
                return
            events = await self._take()

    async def _send(self, send: Send, data: bytes) -> None:
        async with asyncio.timeout(SEND_WAIT_S):
            await send({"type": "http.response.body", "body": data, "more_body": True})

    def _problem(self, error: CallError | StoreError) -> Problem:
        if isinstance(error, SessionGoneError):
            return stored.not_found(self._feed.job.id).problem
        return (error if isinstance(error, CallError) else endings.from_store(error)).problem

    def _error_frame(self, problem: Problem) -> bytes:
        """It is no part of the log, so it has the number to resume after. SDKs raise on the field `error`."""
        fields = described(problem)
        event = fields | {"type": "error", "sequence_number": self._feed.cursor, "error": fields}
        return _frame(JobEvent("error", orjson.dumps(event)))


def _frame(event: JobEvent) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event.type.encode(), event.data)


def _failure(event: JobEvent, *, retry: bool) -> Response:
    """SDKs send a request again after a 5xx, which would run its tools again, unless they are told not to."""
    response = orjson.loads(event.data)["response"]
    error = response["error"]
    problem = Problem(error["reason"], error["message"], error["type"], error["param"])
    return error_response(problem, {} if retry else {"x-should-retry": "false", "x-response-id": response["id"]})
