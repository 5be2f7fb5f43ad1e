"""What every route of the HTTP API has in common: its key, its body, its patience with Redis, and its errors."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import orjson
from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from stayline.domain.errors import CallError, Refusal, StoreError
from stayline.domain.limits import BODY_WAIT_S, KIB, MAX_EVENT_BYTES, MIB
from stayline.domain.validation import Json, parse_json
from stayline_gateway.auth.access import Access
from stayline_gateway.bridge import endings
from stayline_gateway.http.errors import error_response

STORE_WAIT_S = 10.0


@dataclass(frozen=True)
class ApiRequest:
    http: Request
    tenant: str
    body: Json
    surcharge: Callable[[int], None]


Handler = Callable[[ApiRequest], Awaitable[Response | Json]]


def guarded(access: Access, handler: Handler, *, with_body: bool = False) -> Callable[[Request], Awaitable[Response]]:
    async def serve(request: Request) -> Response:
        try:
            tenant, body = access.tenant(request), {}
            if with_body:
                data = await _read(request)
                access.surcharge(tenant, len(data) // (64 * KIB) + data.count(b",") // 100)
                body = _parse(data)
            async with endings.store_deadline(STORE_WAIT_S):
                answer = await handler(ApiRequest(request, tenant, body, partial(access.surcharge, tenant)))
            return (
                answer
                if isinstance(answer, Response)
                else Response(orjson.dumps(answer), media_type="application/json")
            )
        except (Refusal, CallError) as error:
            return error_response(error.problem)
        except StoreError as error:
            return error_response(endings.from_store(error).problem)
        except ClientDisconnect:
            return Response(status_code=400)

    return serve


async def _read(http: Request) -> bytearray:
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


def _parse(data: bytearray) -> Json:
    body = parse_json(bytes(data).removeprefix(b"\xef\xbb\xbf") or b"{}", "request_too_large")
    if not isinstance(body, dict):
        raise Refusal("invalid_json", "The body must be a JSON object.")
    return body
