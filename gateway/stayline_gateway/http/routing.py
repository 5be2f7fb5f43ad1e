"""What every route of the HTTP API has in common: authentication, the body, a deadline for Redis, and errors."""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import orjson
from fastapi import FastAPI, Request, Response
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from stayline.domain.errors import CallError, Refusal, StoreError
from stayline.domain.limits import (
    BODY_WAIT_S,
    KIB,
    MAX_EVENT_BYTES,
    MAX_KEYWORDS,
    MAX_TEXT_CHARS,
    MAX_UPLOAD_BYTES,
    MIB,
)
from stayline.domain.validation import Json, parse_json, shorten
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
    refuses_secrets: bool = False

    def add(
        self, method: str, path: str, handler: Handler, *, with_body: bool = False, with_form: bool = False
    ) -> None:
        """A body is JSON. A form is multipart, and reaches the handler as a body in which a file is `bytes`."""
        self.app.add_route(path, partial(self._serve, handler, with_body, with_form), [method])

    async def _serve(self, handler: Handler, with_body: bool, with_form: bool, http: Request) -> Response:
        try:
            tenant, body = self.access.admit(http.headers, refuses_secrets=self.refuses_secrets), {}
            surcharge = partial(self.access.surcharge, tenant)
            if with_body:
                data = await _read_body(http)
                # Parsing costs by size and by the number of JSON values, which the commas approximate.
                surcharge(len(data) // (64 * KIB) + data.count(b",") // 100)
                body = _parse_body(data)
            elif with_form:
                body = await _read_form(http)
                surcharge(sum(map(len, body.values())) // (64 * KIB))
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


async def _chunks(http: Request, max_bytes: int) -> AsyncGenerator[bytes, None]:
    too_large = Refusal("request_too_large", f"A request may have {max_bytes // MIB} MiB.")
    if int(http.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    deadline, stream = asyncio.get_running_loop().time() + BODY_WAIT_S, http.stream()
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise Refusal("request_timeout", f"The body did not come within {BODY_WAIT_S:.0f} s.") from None
        if chunk is None:
            return
        if (max_bytes := max_bytes - len(chunk)) < 0:
            raise too_large
        yield chunk


def _check_content_type(http: Request, wanted: str) -> None:
    if http.headers.get("content-type", "").partition(";")[0].strip().lower() != wanted:
        raise Refusal("invalid_content_type", f"The content type must be '{wanted}'.")


async def _read_body(http: Request) -> bytes:
    if data := b"".join([chunk async for chunk in _chunks(http, MAX_EVENT_BYTES)]):
        _check_content_type(http, "application/json")
    return data


class _FormParser(MultiPartParser):
    # A gateway may have no disk to write to.
    spool_max_size = 2 * MAX_UPLOAD_BYTES


async def _read_form(http: Request) -> Json:
    """A field whose name ends in `[]` is a list. An empty one is as good as absent."""
    _check_content_type(http, "multipart/form-data")
    chunks = _chunks(http, MAX_UPLOAD_BYTES + MAX_TEXT_CHARS)
    parser = _FormParser(http.headers, chunks, max_files=1, max_fields=2 * MAX_KEYWORDS, max_part_size=MAX_TEXT_CHARS)
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise Refusal("invalid_form", f"That is not a valid form: {shorten(str(error), 200)}") from None
    body: Json = {}
    for name, value in form.multi_items():
        given = value if isinstance(value, str) else await value.read()
        if name.endswith("[]"):
            body.setdefault(name, []).append(given)
        elif given != "":
            body[name] = given
    await form.close()
    return {name.removesuffix("[]"): value for name, value in body.items()}


def _parse_body(data: bytes) -> Json:
    body = parse_json(data.removeprefix(codecs.BOM_UTF8) or b"{}", "request_too_large")
    if not isinstance(body, dict):
        raise Refusal("invalid_json", "The body must be a JSON object.")
    return body
