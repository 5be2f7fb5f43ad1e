"""Puts the phone leg together, from a gateway's flags."""

from fastapi import FastAPI

from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.http.routing import Api
from stayline_gateway.records.services import RecordServices
from stayline_gateway.settings import PhoneSettings
from stayline_gateway.transports.phone import control, routes
from stayline_gateway.transports.phone.agents import Directory
from stayline_gateway.transports.phone.carriers.configured import carriers_of
from stayline_gateway.transports.phone.outbound.dialer import Dialer
from stayline_gateway.transports.phone.outbound.watcher import DialWatcher
from stayline_gateway.transports.phone.owners import NumberOwners
from stayline_gateway.transports.phone.ringing import Ringing
from stayline_gateway.transports.phone.router import CallRouter


class PhoneService:
    def __init__(
        self, context: GatewayContext, settings: PhoneSettings, directory: Directory, records: RecordServices
    ) -> None:
        """Raise `StartupError` for settings that do not go together."""
        self._context, self.owners = context, NumberOwners(context, directory)
        self._carriers, self._apis = carriers_of(settings)
        if self._carriers:
            self.owners.check_tenants()
        self._ringing = Ringing(context, self.owners, records.webhooks)
        self._router = CallRouter(context, self.owners, self._ringing, settings.ring_timeout)
        self._dialer = Dialer(context, self.owners, records.repository, self._apis, settings)

    def mount(self, app: FastAPI, backend_api: Api) -> None:
        routes.mount(app, self._router, self._carriers)
        control.mount(backend_api, self._ringing)
        self._dialer.mount(backend_api)

    async def watch_dials(self) -> None:
        if self._apis:
            await DialWatcher(self._context, self._apis).run()
