"""Assembles a gateway: the routes of its transports and of the HTTP API, on one ASGI application."""

import asyncio
import os
import socket
from typing import TYPE_CHECKING

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from starlette.exceptions import HTTPException

from stayline.domain.errors import Problem
from stayline.store.gathering import Gatherer
from stayline.store.redis.shards import Store
from stayline_gateway.auth.access import Access
from stayline_gateway.auth.rates import InputRates
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.drain import Drain
from stayline_gateway.http import calls, client_secrets, console, errors, models, monitoring
from stayline_gateway.http.audio.routes import AudioApi
from stayline_gateway.http.responses.routes import ResponsesApi
from stayline_gateway.http.routing import Api
from stayline_gateway.records.office import Office
from stayline_gateway.settings import GatewaySettings, PhoneSettings, RecordSettings
from stayline_gateway.transports.live import routes as live
from stayline_gateway.transports.phone import control
from stayline_gateway.transports.phone import routes as carriers
from stayline_gateway.transports.phone.agents import Directory
from stayline_gateway.transports.phone.switchboard import Switchboard
from stayline_gateway.transports.webrtc.routes import EXPOSED_HEADERS, TURNED_OFF, WebRtcApi
from stayline_gateway.transports.websocket import routes as websocket

if TYPE_CHECKING:
    from stayline_gateway.transports.webrtc.port import MediaPort

# A frame of audio may wait this long for each call on the gateway, to be written with the others.
_GATHER_PER_CALL_S = 0.003


class Gateway:
    def __init__(
        self,
        store: Store,
        settings: GatewaySettings,
        records: RecordSettings | None = None,
        media: "MediaPort | Problem" = TURNED_OFF,
        phone: PhoneSettings | None = None,
        directory: Directory | None = None,
    ) -> None:
        # `stopping` makes `/readyz` fail, for the load balancer to notice. Clients are served as usual until `drain`.
        self.stopping, self.drain = asyncio.Event(), Drain()
        access = Access(store, settings.api_key, settings.allow_origin, settings.max_request_rate)
        self._office, self._tenants = Office(store, records or RecordSettings()), access.tenants
        name = f"{socket.gethostname()}/{os.getpid()}"
        rates = InputRates(settings.max_event_rate, settings.max_audio_rate)
        gatherer = Gatherer(_GATHER_PER_CALL_S, settings.max_gather_ms / 1000)
        context = GatewayContext(
            store,
            access,
            name,
            rates,
            settings.max_sessions_per_key,
            self.drain,
            settings.store_format,
            gatherer,
            self._office.plan,
        )

        self.app = app = FastAPI(title="Stayline", openapi_url=None)
        app.add_exception_handler(HTTPException, errors.unrouted)
        api = Api(app, access)
        websocket.mount(app, context)
        (webrtc := WebRtcApi(context, media)).mount(app, any_origin=not settings.allow_origin)
        live.mount(app, context, webrtc)
        monitoring.mount(app, store, self.stopping)
        console.mount(app)
        models.mount(api, store)
        client_secrets.mount(api, store)
        calls.mount(backend_api := Api(app, access, refuses_secrets=True), self._office.library)
        phone = phone or PhoneSettings()
        switchboard = Switchboard(context, directory or Directory(), self._office.webhooks, phone.ring_timeout)
        carriers.mount(app, switchboard, phone)
        control.mount(backend_api, switchboard)
        ResponsesApi(store, self.drain, settings.response_ttl).mount(api)
        AudioApi(store, self.drain).mount(api)
        if origins := settings.allow_origin:
            app.add_middleware(
                CORSMiddleware,
                allow_origins=origins,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=EXPOSED_HEADERS,
            )

    async def do_chores(self) -> None:
        await self._office.run(self._tenants)
