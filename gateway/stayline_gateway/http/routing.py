"""What every route of the HTTP API has in common: authentication, the body, a deadline for Redis, and errors."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import orjson
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from stayline.domain.errors import CallError, Refusal, StoreError
from stayline.domain.limits import BODY_WAIT_S, KIB, MAX_EVENT_BYTES, MIB
from stayline.domain.validation import Json, parse_json
from stayline_gateway.auth.access import Access
from stayline_gateway.http.errors import error_response
from stayline_gateway.store_errors import problem_of, store_deadline

# How long an HTTP request waits for Redis.
REQUEST_WAIT_S = 10.0


@dataclass(frozen=True)
class ApiRequest:
    http: Request
    tenant: str
    body: Json
    surcharge: Callable[[int], None]


Handler = Callable[[ApiRequest], Awaitable[Response | Json]]


@dataclass(frozen=True)
class Api:
    """Adds the routes that need an API key."""

    app: FastAPI
    access: Access

    def add(self, method: str, path: str, handler: Handler, *, with_body: bool = False) -> None:
        self.app.add_route(path, partial(self._serve, handler, with_body), [method])

    async def _serve(self, handler: Handler, with_body: bool, http: Request) -> Response:
        try:
            tenant, body = self.access.admit(http.headers), {}
            surcharge = partial(self.access.surcharge, tenant)
            if with_body:
                data = await _read_body(http)
                # Parsing costs by size and by the number of JSON values, which the commas approximate.
                surcharge(len(data) // (64 * KIB) + data.count(b",") // 100)
                body = _parse_body(data)
            async with store_deadline(REQUEST_WAIT_S):
                answer = await handler(ApiRequest(http, tenant, body, surcharge))
            return answer if isinstance(answer, Response) else json_response(answer)
        except (Refusal, CallError) as error:
            return error_response(error.problem)
        except StoreError as error:
            return error_response(problem_of(error))
        except ClientDisconnect:
            return Response(status_code=400)


def json_response(body: Json) -> Response:
    return Response(orjson.dumps(body), media_type="application/json")


async def _read_body(http: Request) -> bytearray:
    too_large = Refusal("request_too_large", f"A request may have {MAX_EVENT_BYTES // MIB} MiB.")
    if int(http.headers.get("content-length", 0)) > MAX_EVENT_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(BODY_WAIT_S):
            async for chunk in http.stream():
                data += chunk
                if len(data) > MAX_EVENT_BYTES:
                    raise too_large
    except TimeoutError:
        raise Refusal("request_timeout", f"The body did not come within {BODY_WAIT_S:.0f} s.") from None
    if data and http.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal("invalid_content_type", "The content type must be 'application/json'.")
    return data


def _parse_body(data: bytearray) -> Json:
    body = parse_json(bytes(data).removeprefix(codecs.BOM_UTF8) or b"{}", "request_too_large")
    if not isinstance(body, dict):
        raise Refusal("invalid_json", "The body must be a JSON object.")
    return body
