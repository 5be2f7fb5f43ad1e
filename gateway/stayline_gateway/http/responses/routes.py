"""The routes under /v1/responses."""

import asyncio
import contextlib
import re
import time
from collections import Counter
from functools import partial

import orjson
from fastapi import FastAPI, Request, Response

from stayline.domain.errors import CallError, Problem, Refusal, SessionGoneError, StoreError
from stayline.domain.limits import MAX_RESPONSE_READERS
from stayline.domain.validation import Json
from stayline.responses_api import stored
from stayline.store.jobs import Job, JobState
from stayline.store.redis.shards import Store
from stayline_gateway.auth.access import Access
from stayline_gateway.http.errors import DRAINING
from stayline_gateway.http.responses.delivery import Delivery
from stayline_gateway.http.responses.reader import JobReader
from stayline_gateway.http.responses.submission import submit
from stayline_gateway.http.routing import STORE_WAIT_S, ApiRequest, Handler, guarded

# How long a gateway that drains waits for the end of the foreground responses that it is sending.
FINISH_WAIT_S = 8.0


class ResponsesApi:
    def __init__(self, store: Store, ttl_s: float) -> None:
        self._store = store
        self._ttl_ms = int(ttl_s * 1000)
        self._readers: Counter[str] = Counter()
        self._draining_since: float | None = None
        self._reader_left = asyncio.Event()

    def mount(self, app: FastAPI, access: Access) -> None:
        routes: list[tuple[str, str, Handler]] = [
            ("POST", "", self._create),
            ("GET", "/{id}", self._retrieve),
            ("DELETE", "/{id}", self._delete),
            ("POST", "/{id}/cancel", self._cancel),
            ("GET", "/{id}/input_items", self._input_items),
        ]
        for method, path, handler in routes:
            endpoint = guarded(access, partial(self._handle, handler), with_body=not path)
            app.add_route(f"/v1/responses{path}", endpoint, [method])

    async def drain(self) -> None:
        self._draining_since = time.monotonic()
        while self._readers:
            self._reader_left.clear()
            await self._reader_left.wait()

    async def _handle(self, handler: Handler, asked: ApiRequest) -> Response | Json:
        if self._draining_since is not None:
            raise CallError(DRAINING)
        try:
            return await handler(asked)
        except SessionGoneError:
            raise stored.not_found(asked.http.path_params.get("id", "")) from None

    async def _create(self, asked: ApiRequest) -> Response | Json:
        job, request, response = await submit(self._store, asked, self._ttl_ms)
        if request.background:
            return self._reading(job, -1) if request.stream else response
        self._readers[job.id] += 1
        return Delivery(
            JobReader(job, -1, impatient=True),
            streamed=request.stream,
            admitted=False,
            must_go=partial(self._has_drained_for, FINISH_WAIT_S),
            afterwards=partial(self._after_foreground, job, request.model, request.store),
        )

    async def _after_foreground(self, job: Job, model: str, keep: bool, delivery: Delivery) -> None:
        """If we were the one to leave, the client has a moment to resume elsewhere."""
        try:
            with contextlib.suppress(StoreError, TimeoutError):
                async with asyncio.timeout(STORE_WAIT_S):
                    if not (keep and delivery.announced):
                        await job.delete(model)
                    elif delivery.left:
                        await job.stop(stored.CANCELLED)
                        await stored.settled(job)
        finally:
            await self._leave(job, delivery)

    async def _retrieve(self, asked: ApiRequest) -> Response | Json:
        job, state = await self._find(asked)
        if _choice(asked.http, "stream", "false", "true", "0", "1") in ("true", "1"):
            return self._reading(job, _number(asked.http, "starting_after", -1, range(-1, 10**15)))
        return await stored.response_now(job, state)

    async def _cancel(self, asked: ApiRequest) -> Response | Json:
        job, state = await self._find(asked)
        if state.closed or (await job.stop(stored.CANCELLED)).stop != stored.CANCELLED:
            raise Refusal("response_not_active", "The response has already ended.", "response_id")
        return await stored.response_now(job, await stored.settled(job))

    async def _delete(self, asked: ApiRequest) -> Response | Json:
        job, state = await self._find(asked)
        await job.stop(stored.CANCELLED)
        await stored.settled(job)  # So that its readers get a last event.
        await job.delete(state.model)
        return {"id": job.id, "object": "response.deleted", "deleted": True}

    async def _input_items(self, asked: ApiRequest) -> Response | Json:
        job, _ = await self._find(asked)
        _, (listed,) = await job.look("input")
        items = orjson.loads(listed)[:: -1 if _choice(asked.http, "order", "desc", "asc") == "desc" else 1]
        if after := asked.http.query_params.get("after"):
            if after not in (ids := [item["id"] for item in items]):
                raise Refusal("item_not_found", "'after' names no item of this response's input.", "after")
            items = items[len(ids) - ids[::-1].index(after) :]
        page = items[: _number(asked.http, "limit", 20, range(1, 101))]
        ends = {"first_id": page[0]["id"] if page else "", "last_id": page[-1]["id"] if page else ""}
        return {"object": "list", "data": page, **ends, "has_more": len(items) > len(page)}

    async def _find(self, asked: ApiRequest) -> tuple[Job, JobState]:
        job = Job.find(self._store, asked.http.path_params["id"], asked.tenant)
        if not (state := await stored.settled(job)).listed:
            raise stored.not_found(job.id)
        return job, state

    def _reading(self, job: Job, after: int) -> Delivery:
        """Each reader of one log takes a connection to Redis of its own."""
        if self._readers[job.id] >= MAX_RESPONSE_READERS:
            message = f"A response can have {MAX_RESPONSE_READERS} readers on one gateway."
            raise CallError(Problem("too_many_readers", message, "rate_limit_error"))
        self._readers[job.id] += 1
        return Delivery(
            JobReader(job, after, impatient=False),
            streamed=True,
            admitted=True,
            must_go=partial(self._has_drained_for, 0),
            afterwards=partial(self._leave, job),
        )

    def _has_drained_for(self, seconds: float) -> bool:
        return self._draining_since is not None and time.monotonic() - self._draining_since >= seconds

    async def _leave(self, job: Job, _: Delivery) -> None:
        self._readers[job.id] -= 1
        if not self._readers[job.id]:
            del self._readers[job.id]
        self._reader_left.set()


def _choice(http: Request, name: str, *values: str) -> str:
    """The first of `values` is the default."""
    if (value := http.query_params.get(name, values[0]).lower()) not in values:
        raise Refusal("invalid_value", f"'{name}' must be '{values[0]}' or '{values[1]}'.", name)
    return value


def _number(http: Request, name: str, default: int, allowed: range) -> int:
    text = http.query_params.get(name, str(default))
    if not re.fullmatch("-?[0-9]{1,18}", text) or int(text) not in allowed:
        raise Refusal("invalid_value", f"'{name}' must be a number from {allowed[0]} to {allowed[-1]}.", name)
    return int(text)
