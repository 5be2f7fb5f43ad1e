"""The routes under /public/ID, which open, resume or end a call to one agent, and can do nothing else.

They take no key. In its place they check the page's origin against the agent's own list, so `--allow-origin` neither
holds here nor is widened for any other route. docs/widget.md describes them.
"""

import dataclasses
from collections import OrderedDict
from functools import partial

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from stayline.agents.names import AgentId
from stayline.agents.public import PublicAccess
from stayline.dialects import REALTIME
from stayline.domain import limits
from stayline.domain.config import ConfigPatch
from stayline.domain.errors import CallError, Problem, StoreError
from stayline.domain.names import is_stock
from stayline.domain.validation import shorten
from stayline_gateway.agents.repository import AgentRepository
from stayline_gateway.auth.access import Access, Grant
from stayline_gateway.auth.addresses import TrustedProxies
from stayline_gateway.auth.origins import Origins, is_on_this_machine
from stayline_gateway.auth.rates import InputRates, TokenBucket
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.opening import CONNECT_WAIT_S
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.serve import serve_call
from stayline_gateway.http import bodies, caller_hangup
from stayline_gateway.http.routing import answers_errors
from stayline_gateway.settings import GatewaySettings
from stayline_gateway.store_errors import problem_of, store_deadline
from stayline_gateway.transports.public.quota import NOT_PUBLIC, PublicQuota, Visit
from stayline_gateway.transports.webrtc.routes import ANY_ORIGIN, SDP, TOKEN_HEADER, WebRtcApi
from stayline_gateway.transports.websocket.routes import accept, flag_in

_PREFIX = "/public/"
_QUERY_KEYS = ("input_acks", "resume", "resume_token", "last_seq")
_REMEMBERED_ADDRESSES = 10_000
_TOO_FAST = Problem(
    "rate_limit_exceeded", "Too many tries have come from your network. Wait a moment.", "rate_limit_error"
)
_OTHER_PAGE = Problem("origin_not_allowed", "This page may not use this assistant: see the agent's 'public.origins'.")
_KEYLESS = Problem(
    "origin_not_allowed", "A server without a key serves its public agents only to pages on localhost: set --api-key."
)


class CorsButForPublic(CORSMiddleware):
    """For `--allow-origin`, which would otherwise refuse the preflight of a public agent's page."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        serve = self.app if scope.get("path", "").startswith(_PREFIX) else super().__call__
        await serve(scope, receive, send)


class PublicApi:
    def __init__(
        self, context: GatewayContext, webrtc: WebRtcApi, agents: AgentRepository, settings: GatewaySettings
    ) -> None:
        self._tenants, self._agents, self._allow_origin = context.access.tenants, agents, settings.allow_origin
        # With an `Access` of its own, public calls are counted apart from a tenant's own requests.
        access = Access(context.store, self._tenants, Origins(), settings.max_request_rate)
        rates = InputRates(
            min(settings.max_event_rate, limits.PUBLIC_EVENTS_PER_S),
            min(settings.max_audio_rate, limits.PUBLIC_AUDIO_RATE),
            limits.PUBLIC_NON_AUDIO_PER_S,
        )
        self._context = dataclasses.replace(context, access=access, rates=rates)
        self._webrtc = dataclasses.replace(webrtc, context=self._context)
        self._proxies = TrustedProxies(settings.trusted_proxies)
        self._connections = OrderedDict[str, TokenBucket]()

    def mount(self, app: FastAPI) -> None:
        """Any page may read an offer's answer, since one that is not allowed gets only the refusal."""
        path = _PREFIX + "{public_id:path}/v1/realtime"
        app.router.add_websocket_route(path, self._serve_socket)
        offers = Route(f"{path}/calls", self._answer_offer, methods=["POST", "OPTIONS"], middleware=[ANY_ORIGIN])
        app.router.routes.append(offers)
        app.add_route(f"{path}/hangup", self._hang_up, ["POST"])

    @answers_errors
    async def _hang_up(self, http: Request) -> Response:
        self._charge(self._proxies.client_of(http))
        return await caller_hangup.answer(self._context.store, http)

    async def _serve_socket(self, socket: WebSocket) -> None:
        """A refusal comes as an event, because a browser does not show a page why an upgrade has failed."""
        try:
            request = await self._admit(socket, socket.query_params.get("resume_token"))
            request = dataclasses.replace(request, client_speaks_first=flag_in(socket, "resume") is True)
        except (CallError, StoreError) as error:
            request = ConnectRequest(REALTIME, problem_of(error))
        await serve_call(await accept(socket), self._context, request)

    @answers_errors
    async def _answer_offer(self, http: Request) -> Response:
        request = await self._admit(http, http.headers.get(TOKEN_HEADER))
        offer = await bodies.read(http, SDP, limits.MAX_OFFER_BYTES)
        return await self._webrtc.answer_offer(http, offer.decode("utf-8-sig", errors="replace"), request)

    async def _admit(self, http: HTTPConnection, resume_token: str | None) -> ConnectRequest:
        """The limits on calls are checked later, by the request's quota, once the call has an id."""
        self._context.drain.raise_if_started()
        self._charge(address := self._proxies.client_of(http))
        for key, value in http.query_params.multi_items():
            if key not in _QUERY_KEYS and not (key == "model" and is_stock(value)):
                message = f"A caller without a key cannot set '{shorten(key)}'."
                raise CallError(Problem("insufficient_permissions", message, param=shorten(key)))
        *before, name = http.path_params["public_id"].rpartition("/")
        tenant = self._tenants.with_public_prefix(prefix := "".join(before).lower())
        async with store_deadline(CONNECT_WAIT_S):
            access = await self._access_of(prefix, name)
        if not (tenant and access):
            raise CallError(NOT_PUBLIC)
        self._check_origin(http.headers.get("origin", "").lower(), access)
        visit = Visit(tenant, name, address, partial(self._access_of, prefix, name))
        return ConnectRequest(
            REALTIME,
            Grant(tenant, patch=ConfigPatch(requested_model=AgentId(name).model)),
            resume_token=resume_token,
            last_seq=http.query_params.get("last_seq", 0),
            wants_input_acks=flag_in(http, "input_acks") is True,
            quota=PublicQuota(self._context, visit),
        )

    def _charge(self, address: str) -> None:
        bucket = self._connections.pop(address, None) or TokenBucket(limits.PUBLIC_CONNECTIONS_PER_S)
        self._connections[address] = bucket
        if len(self._connections) > _REMEMBERED_ADDRESSES:
            self._connections.popitem(last=False)
        if not bucket.try_consume(1):
            raise CallError(_TOO_FAST)

    def _check_origin(self, origin: str, access: PublicAccess) -> None:
        """Whoever reaches a server without keys can do everything, so no site on the Internet is to rely on one."""
        if not access.allows(origin):
            raise CallError(_OTHER_PAGE)
        if self._tenants.is_keyless and not (is_on_this_machine(origin) or {origin, "*"} & {*self._allow_origin}):
            raise CallError(_KEYLESS)

    async def _access_of(self, prefix: str, name: str) -> PublicAccess | None:
        if (tenant := self._tenants.with_public_prefix(prefix)) is None:
            return None
        agent = (await self._agents.snapshot(tenant, may_be_stale=True)).find(name)
        return agent.history.public if agent else None
