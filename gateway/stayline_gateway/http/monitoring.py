"""The routes for load balancers and for Prometheus. They need no key."""

import asyncio
import os

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST

from stayline.domain.errors import StoreError
from stayline.store import overview
from stayline.store.calls import exports
from stayline.store.redis.shards import Store
from stayline_gateway import metrics
from stayline_gateway.auth.origins import host_in, is_address_or_localhost
from stayline_gateway.http.models import PROBE_WAIT_S, model_names

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def mount_probes(app: FastAPI, store: Store, stopping: asyncio.Event) -> None:
    @app.get("/healthz")
    async def liveness(http: Request) -> Response:
        # HAProxy takes a 404 to mean that the server keeps its connections and gets no new ones.
        if stopping.is_set() and http.query_params.get("draining") == "404":
            return JSONResponse({"status": "draining"}, 404)
        return JSONResponse({"status": "alive"})

    @app.get("/readyz")
    async def readiness() -> Response:
        if stopping.is_set():
            return JSONResponse({"status": "draining"}, 503)
        if await model_names(store) is None:
            return JSONResponse({"status": "redis_unreachable"}, 503)
        # By this header `stayline up` tells its own gateway from another that has taken the port.
        return JSONResponse({"status": "ready"}, headers={"x-process-id": str(os.getpid())})


def mount_metrics(app: FastAPI, store: Store, *, only_direct: bool) -> None:
    """With `only_direct`, a request that has come through a proxy or by a host's name finds nothing."""

    @app.get("/metrics")
    async def scrape(http: Request) -> Response:
        is_proxied = any(name in http.headers for name in _PROXY_HEADERS)
        if only_direct and (is_proxied or not is_address_or_localhost(host_in(http.headers))):
            raise HTTPException(404)
        try:
            async with asyncio.timeout(PROBE_WAIT_S):
                text = metrics.exposition(await overview.pools(store), await exports.backlog(store))
        except (TimeoutError, StoreError):
            text = metrics.exposition(None)
        return Response(text, media_type=CONTENT_TYPE_LATEST)
