"""The routes."""

import asyncio
from collections.abc import Sequence

from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from stayline.dialects import FLAT, Dialect
from stayline.errors import Problem, StoreError
from stayline.store.shards import Store
from stayline_gateway import call
from stayline_gateway.auth import ApiKeys
from stayline_gateway.hello import Hello, realtime_dialect
from stayline_gateway.http_errors import DRAINING, UNAUTHORIZED, error_response, unrouted
from stayline_gateway.peer import Peer
from stayline_gateway.responses.routes import ResponsesApi

_PROBE_WAIT_S = 1.0


class Gateway:
    def __init__(self, store: Store, api_keys: Sequence[str], response_ttl_s: float) -> None:
        self._store = store
        self._keys = ApiKeys(api_keys)
        self._responses = ResponsesApi(store, self._keys, response_ttl_s)
        self._calls: set[asyncio.Future[None]] = set()
        self._draining = asyncio.Event()
        self.accepting = True

        self.app = FastAPI(title="Stayline", openapi_url=None)
        self.app.get("/healthz")(self._healthz)
        self.app.get("/readyz")(self._readyz)
        self.app.get("/v1/models")(self._models)
        self.app.websocket("/v1/realtime")(self._realtime)
        self.app.websocket("/v1/duplex")(self._duplex)
        self._responses.mount(self.app)
        self.app.add_exception_handler(HTTPException, unrouted)

    async def drain(self) -> None:
        """Write what each socket has sent, and close it with the code that asks its client to resume."""
        self._draining.set()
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

    async def _models(self, request: Request) -> JSONResponse:
        if self._keys.tenant(request.headers.get("authorization")) is None:
            return error_response(UNAUTHORIZED)
        if (names := await self._model_names()) is None:
            return error_response(Problem("store_unavailable", "Redis does not answer.", "server_error"))
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "stayline"} for name in names]
        return JSONResponse({"object": "list", "data": models})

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

    async def _realtime(self, socket: WebSocket) -> None:
        await self._serve(socket, realtime_dialect(socket))

    async def _duplex(self, socket: WebSocket) -> None:
        await self._serve(socket, FLAT)

    async def _serve(self, socket: WebSocket, dialect: Dialect) -> None:
        hello = Hello(dialect, socket.query_params, self._keys.tenant(socket.headers.get("authorization")))
        if hello.tenant is None and "resume_token" not in hello.query and not hello.client_speaks_first:
            await socket.send_denial_response(error_response(UNAUTHORIZED))
            return
        if self._draining.is_set():
            await socket.send_denial_response(error_response(DRAINING))
            return
        await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
        serving = asyncio.ensure_future(call.serve(Peer(socket), self._store, hello, self._draining))
        self._calls.add(serving)
        serving.add_done_callback(self._calls.discard)
        await serving
