"""Assembles a gateway: the routes of its transports and of the HTTP API, on one ASGI application."""

import asyncio
import os
import socket
from typing import TYPE_CHECKING

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from stayline.domain.errors import Problem, StartupError
from stayline.runtime.cipher import Cipher
from stayline.runtime.tasks import Background
from stayline.store.gathering import Gatherer
from stayline.store.redis.shards import Store
from stayline_gateway.agents.operator_files import OperatorFiles
from stayline_gateway.agents.service import AgentService
from stayline_gateway.agents.tool_access import ToolAccess
from stayline_gateway.auth.access import Access
from stayline_gateway.auth.origins import Origins
from stayline_gateway.auth.rates import InputRates
from stayline_gateway.auth.tenants import Tenants
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.drain import Drain
from stayline_gateway.http import (
    agents,
    caller_hangup,
    calls,
    client_secrets,
    console,
    errors,
    models,
    monitoring,
    statistics,
)
from stayline_gateway.http.audio.routes import AudioApi
from stayline_gateway.http.responses.routes import ResponsesApi
from stayline_gateway.http.routing import Api
from stayline_gateway.records.services import RecordServices, webhook_of
from stayline_gateway.settings import GatewaySettings, PhoneSettings, RecordSettings
from stayline_gateway.transports.live import routes as live
from stayline_gateway.transports.phone.agents import Directory
from stayline_gateway.transports.phone.service import PhoneService
from stayline_gateway.transports.public.routes import CorsButForPublic, PublicApi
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
        *,
        serves_metrics: bool = True,
    ) -> None:
        """With `serves_metrics`, `app` has /metrics too. Otherwise only `monitoring` has."""
        # `stopping` makes `/readyz` fail, for the load balancer to notice. Clients are served as usual until `drain`.
        self.stopping, self.drain = asyncio.Event(), Drain()
        records = records or RecordSettings()
        self._tenants = tenants = Tenants(settings.api_key, settings.tenants, webhook_of(records))
        origins = Origins(settings.allow_origin, settings.allow_host, settings.allow_keyless)
        access = Access(store, tenants, origins, settings.max_request_rate)
        self._records = RecordServices(store, records, tenants)
        name = f"{socket.gethostname()}/{os.getpid()}"
        rates = InputRates(settings.max_event_rate, settings.max_audio_rate)
        gatherer = Gatherer(_GATHER_PER_CALL_S, settings.max_gather_ms / 1000)
        cipher = Cipher(settings.encryption_key)
        tool_access = ToolAccess.of_flags(settings.allow_tool_url, settings.secrets, records.webhook_secret)
        self._agents = AgentService(store, tool_access, cipher, settings.default_model)
        self._tool_access, self._agent_flags = tool_access, settings.agent
        context = GatewayContext(
            store,
            access,
            name,
            rates,
            settings.max_sessions_per_key,
            self.drain,
            gatherer,
            self._records.plan,
            settings.default_model,
            cipher,
            self._agents,
        )

        self.app = app = FastAPI(title="Stayline", openapi_url=None)
        app.add_exception_handler(HTTPException, errors.unrouted)
        api = Api(app, access)
        websocket.mount(app, context)
        (webrtc := WebRtcApi(context, media)).mount(app, any_origin=not settings.allow_origin)
        live.mount(app, context, webrtc)
        PublicApi(context, webrtc, self._agents.repository, settings).mount(app)
        monitoring.mount_probes(app, store, self.stopping)
        self.monitoring = FastAPI(openapi_url=None)
        monitoring.mount_metrics(self.monitoring, store, only_direct=False)
        if serves_metrics:
            monitoring.mount_metrics(app, store, only_direct=True)
        caller_hangup.mount(app, store)
        console.mount(app)
        models.mount(api, store)
        client_secrets.mount(api, store, self._agents, settings.default_model)
        calls.mount(backend_api := Api(app, access, refuses_secrets=True), self._records.repository)
        agents.mount(backend_api, self._agents)
        statistics.mount(backend_api, self._agents.repository)
        phone = phone or PhoneSettings()
        if phone.allow_dial and tenants.is_keyless and settings.allow_keyless:
            raise StartupError("With --allow-dial, anyone who reaches the port could dial: set --api-key or --tenants.")
        self._phone = PhoneService(context, phone, directory or Directory(), self._records)
        self._phone.mount(app, backend_api)
        ResponsesApi(store, self.drain, settings.response_ttl, settings.default_model).mount(api)
        AudioApi(store, self.drain, settings.default_model).mount(api)
        if settings.allow_origin:
            app.add_middleware(
                CorsButForPublic,
                allow_origins=settings.allow_origin,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=EXPOSED_HEADERS,
            )

    async def start(self) -> None:
        """Learn what the first request may need, and store the agents of `--agent`."""
        await self._records.key_history.exchange()
        await OperatorFiles(self._agent_flags, self._tenants, self._tool_access).publish(self._agents)
        await self._phone.owners.check_agents()

    async def run_background_work(self) -> None:
        async with Background() as background:
            background.spawn(self._tenants.follow_file())
            background.spawn(self._phone.watch_dials())
            await self._records.run()
