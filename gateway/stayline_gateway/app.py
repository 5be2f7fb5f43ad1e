"""The routes."""

import asyncio
import os
import socket
from functools import partial

from fastapi import FastAPI, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from stayline.dialects import FLAT, Dialect
from stayline.domain.errors import CallError, StoreError
from stayline.domain.validation import Json
from stayline.store import overview
from stayline.store.redis.shards import Store
from stayline_gateway import metrics
from stayline_gateway.auth.access import Access, AccessRules, Grant
from stayline_gateway.auth.credentials import ApiKeys
from stayline_gateway.auth.rates import InputRates
from stayline_gateway.bridge import connection
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.request import ConnectRequest, realtime_dialect
from stayline_gateway.http import client_secrets, console
from stayline_gateway.http.errors import DRAINING, NO_STORE, error_response, unrouted
from stayline_gateway.http.responses.routes import ResponsesApi
from stayline_gateway.http.routing import ApiRequest, guarded
from stayline_gateway.settings import GatewaySettings
from stayline_gateway.transports.websocket.transport import ClientSocket

_PROBE_WAIT_S = 1.0


class Gateway:
    def __init__(self, store: Store, settings: GatewaySettings) -> None:
        self._store = store
        self._access = Access(
            store, AccessRules(ApiKeys(settings.api_key), settings.allow_origin, settings.max_request_rate)
        )
        self._responses = ResponsesApi(store, settings.response_ttl)
        self._calls: set[asyncio.Future[None]] = set()
        self._context = GatewayContext(
            store,
            self._access,
            name=f"{socket.gethostname()}/{os.getpid()}",
            rates=InputRates(settings.max_event_rate, settings.max_audio_rate),
            sessions_per_key=settings.max_sessions_per_key,
        )
        self.accepting = True

        self.app = app = FastAPI(title="Stayline", openapi_url=None)
        app.get("/healthz")(self._healthz)
        app.get("/readyz")(self._readyz)
        app.get("/metrics")(self._metrics)
        app.add_route("/v1/models", guarded(self._access, self._models))
        app.websocket("/v1/realtime")(self._realtime)
        app.websocket("/v1/duplex")(self._duplex)
        for route, kind in (
            ("client_secrets", None),
            ("sessions", "realtime"),
            ("transcription_sessions", "transcription"),
        ):
            app.add_route(
                f"/v1/realtime/{route}", guarded(self._access, partial(self._secret, kind), with_body=True), ["POST"]
            )
        self._responses.mount(app, self._access)
        console.mount(app)
        app.add_exception_handler(HTTPException, unrouted)
        if settings.allow_origin:
            app.add_middleware(
                CORSMiddleware, allow_origins=settings.allow_origin, allow_methods=["*"], allow_headers=["*"]
            )

    async def drain(self) -> None:
        """Write what each socket has sent, and close it with the code that asks its client to resume."""
        self._context.draining.set()
        await self._responses.drain()
        if self._calls:
            await asyncio.wait(self._calls)

    async def _healthz(self) -> JSONResponse:
        return JSONResponse({"status": "alive"})

    async def _readyz(self) -> JSONResponse:
        if not self.accepting:
            return JSONResponse({"status": "draining"}, 503)
        if await self._model_names() is None:
            return JSONResponse({"status": "redis_unreachable"}, 503)
        return JSONResponse({"status": "ready"})

    async def _metrics(self) -> Response:
        try:
            pools = await asyncio.wait_for(overview.pools(self._store), _PROBE_WAIT_S)
        except (TimeoutError, StoreError):
            pools = None
        return Response(metrics.exposition(pools), media_type=CONTENT_TYPE_LATEST)

    async def _models(self, _: ApiRequest) -> Json:
        if (names := await self._model_names()) is None:
            raise CallError(NO_STORE)
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "stayline"} for name in names]
        return {"object": "list", "data": models}

    async def _model_names(self) -> list[str] | None:
        """The first answer from any shard: one primary that is down leaves the others' calls to be served."""
        asked = [asyncio.ensure_future(shard.models()) for shard in self._store.shards]
        try:
            return await next(asyncio.as_completed(asked, timeout=_PROBE_WAIT_S))
        except (TimeoutError, StoreError):
            return None
        finally:
            for question in asked:
                question.cancel()

    async def _secret(self, beta_kind: str | None, asked: ApiRequest) -> Json:
        if beta_kind:
            return await client_secrets.issue_beta(self._store, asked.tenant, asked.body, beta_kind)
        return await client_secrets.issue(self._store, asked.tenant, asked.body)

    async def _realtime(self, socket: WebSocket) -> None:
        await self._serve(socket, realtime_dialect(socket))

    async def _duplex(self, socket: WebSocket) -> None:
        await self._serve(socket, FLAT)

    async def _serve(self, socket: WebSocket, dialect: Dialect) -> None:
        try:
            self._access.check_origin(socket)
            request = ConnectRequest(dialect, socket.query_params, await self._access.grant(socket))
            if not (isinstance(request.grant, Grant) or "resume_token" in request.query or request.client_speaks_first):
                raise CallError(request.grant)
            if self._context.draining.is_set():
                raise CallError(DRAINING)
        except CallError as error:
            await socket.send_denial_response(error_response(error.problem))
            return
        await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
        serving = asyncio.ensure_future(connection.serve(ClientSocket(socket), self._context, request))
        self._calls.add(serving)
        serving.add_done_callback(self._calls.discard)
        await serving
