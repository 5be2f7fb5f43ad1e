"""The routes that take an offer. One attaches a connection to a call as any transport does, and returns the answer."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import orjson
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from starlette.middleware import Middleware
from starlette.routing import Route

from stayline.agents.variables import variables_in
from stayline.dialects import BETA, REALTIME, Dialect
from stayline.dialects.base import patch_of
from stayline.domain.errors import CallError, Problem, Refusal
from stayline.domain.limits import MAX_OFFER_BYTES, MIB
from stayline.domain.validation import Json, parse_json
from stayline_gateway.auth.access import key_in
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.serve import serve_call
from stayline_gateway.bridge.transport import Transport
from stayline_gateway.http import bodies
from stayline_gateway.http.errors import problem_response
from stayline_gateway.http.routing import answers_errors

if TYPE_CHECKING:
    from stayline_gateway.transports.webrtc.port import MediaPort
    from stayline_gateway.transports.webrtc.transport import WebRtcTransport

TOKEN_HEADER = "Stayline-Resume-Token"
EXPOSED_HEADERS = ("Location", TOKEN_HEADER)
ANY_ORIGIN = Middleware(CORSMiddleware, ["*"], ["POST"], allow_headers=["*"], expose_headers=EXPOSED_HEADERS)
NOT_INSTALLED = Problem(
    "webrtc_unsupported", "This gateway lacks WebRTC: pip install 'stayline[webrtc]'.", "server_error"
)
TURNED_OFF = Problem("webrtc_unsupported", "WebRTC is turned off here: see --max-webrtc-calls.", "server_error")
SDP = "application/sdp"
# Room for the offer, and for the longest instructions and tools.
_MAX_FORM_BYTES = MIB


@dataclass
class WebRtcApi:
    context: GatewayContext
    # The UDP port for media, or the problem that kept it from opening.
    port: "MediaPort | Problem"
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    def mount(self, app: FastAPI, *, any_origin: bool) -> None:
        """With `any_origin`, a page may post from anywhere, as it may open a socket from anywhere: it needs a key."""
        methods, middleware = (["POST", "OPTIONS"], [ANY_ORIGIN]) if any_origin else (["POST"], [])
        for path, dialect in (("/v1/realtime/calls", REALTIME), ("/v1/realtime", BETA)):
            app.router.routes.append(
                Route(path, partial(self._answer, dialect), methods=methods, middleware=middleware)
            )

    @answers_errors
    async def _answer(self, dialect: Dialect, http: Request) -> Response:
        context, query = self.context, http.query_params
        context.access.check_origin(http.headers)
        grant = await context.access.grant(key_in(http.headers))
        token = http.headers.get(TOKEN_HEADER, query.get("resume_token"))
        if isinstance(grant, Problem) and token is None:
            raise CallError(grant)
        self._open_port()
        sdp, session = await _read_body(http)
        request = ConnectRequest(
            dialect,
            grant,
            resume_token=token,
            last_seq=query.get("last_seq", 0),
            wants_input_acks=query.get("input_acks", "").lower() in ("1", "true"),
            model=query.get("model", ""),
            variables=variables_in(query),
            transcription_only=query.get("intent") == "transcription",
            settings=None if session is None else patch_of(dialect, session),
        )
        return await self.answer_offer(http, sdp, request)

    async def answer_offer(self, http: Request, sdp: str, request: ConnectRequest) -> Response:
        call, answer = self.accept(http, sdp, request)
        if not await self.serve(call, call, request):
            return Response(status_code=400)
        first = orjson.loads(call.first_event.result())
        if first["type"] == "error":
            return problem_response(msgspec.convert(first["error"], Problem))
        headers = (f"/v1/realtime/calls/{first['session']['id']}", first["resume_token"])
        return Response(answer, 201, dict(zip(EXPOSED_HEADERS, headers, strict=True)), SDP)

    def _open_port(self) -> "MediaPort":
        if isinstance(self.port, Problem):
            raise CallError(self.port)
        return self.port

    def accept(self, http: Request, sdp: str, request: ConnectRequest) -> "tuple[WebRtcTransport, str]":
        """The connection, which must go to `serve` next, and the answer to the offer."""
        self.context.drain.raise_if_started()
        if len(sdp.encode()) > MAX_OFFER_BYTES:
            raise Refusal("request_too_large", f"An offer may have {MAX_OFFER_BYTES} bytes.", "sdp")
        hosts = (http.url.hostname or "", http.scope["server"][0])
        return self._open_port().accept(sdp, hosts, http.is_disconnected, request)

    async def serve(self, call: "WebRtcTransport", transport: Transport, request: ConnectRequest) -> bool:
        """`transport` is the connection, or wraps it. Return at its first event, or False if the client has left."""
        request = replace(request, playout=call.media.playout, video=call.media.video, is_relayed=True)
        serving = asyncio.create_task(serve_call(transport, self.context, request))
        self._tasks.add(serving)
        serving.add_done_callback(self._tasks.discard)
        serving.add_done_callback(lambda _: self._open_port().release(call))
        outcomes: list[asyncio.Future[Any]] = [serving, call.first_event]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        return call.first_event.done()


async def _read_body(http: Request) -> tuple[str, Json | None]:
    """The offer, and the session's settings if the request has any."""
    if bodies.content_type(http) == "multipart/form-data":
        form = await bodies.read_form(http, max_bytes=_MAX_FORM_BYTES, max_files=2, max_field_bytes=_MAX_FORM_BYTES)
    else:
        form = {"sdp": await bodies.read(http, SDP, MAX_OFFER_BYTES)}
    sdp, session = (part.encode() if isinstance(part, str) else part for part in map(form.get, ("sdp", "session")))
    if not (sdp and isinstance(sdp, bytes)):
        raise Refusal("invalid_offer", "Send an SDP offer, as the body or as the form's field 'sdp'.", "sdp")
    settings = parse_json(session, "request_too_large") if isinstance(session, bytes) else None
    if session is not None and not isinstance(settings, dict):
        raise Refusal("invalid_value", "'session' must be a JSON object.", "session")
    return sdp.decode("utf-8-sig", errors="replace"), settings if isinstance(settings, dict) else None
