"""A call that has come to us, until it is answered or refused: at once, or as the tenant's application says."""

import asyncio
import contextlib
import dataclasses
import logging
import secrets
from typing import TYPE_CHECKING

import msgspec

from stayline.domain.config import Phone
from stayline.domain.errors import CallError, FencedError, Problem, Refusal, StoreError
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline.store.redis.keys import order_of, time_of
from stayline_gateway import metrics
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.tenant import Tenant, Webhook
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.opening import CONNECT_WAIT_S
from stayline_gateway.records.exporters.base import ExportError
from stayline_gateway.records.masking import masked_pairs
from stayline_gateway.transports.phone import sessions
from stayline_gateway.transports.phone.agents import PhoneAgent
from stayline_gateway.transports.phone.carrier import BUSY, CarrierWebhook
from stayline_gateway.transports.phone.owners import NumberOwners

if TYPE_CHECKING:
    from stayline_gateway.records.exporters.webhooks import WebhookSender

log = logging.getLogger(__name__)

# The time that a post may take, the wait after one has failed, and that after one has arrived.
_POST_S, _REPOST_S, _NEVER_S = 11, 1, 86_400
_NOT_FOUND = 404


class Ringing:
    def __init__(self, context: GatewayContext, owners: NumberOwners, webhooks: "WebhookSender | None") -> None:
        self.context, self._owners, self._webhooks = context, owners, webhooks
        self._tenants = context.access.tenants
        self._posts: set[asyncio.Task[None]] = set()

    async def advance(self, phone_call: PhoneCall, state: PhoneCallState) -> PhoneCallState:
        """Do what is due for a call that rings. It rings on only if the application has yet to decide."""
        if (owner := self._tenants.owner_of(state.tenant)) is None:
            log.warning("A phone call has come for a number that is no tenant's")
            return await self.stop(phone_call, "rejected", _NOT_FOUND)
        if not (owner.webhook and self.agent_of(state).rings) or _first_webhook(state).test_secret:
            return await self._answer_at_once(phone_call, state)
        if state.has_rung_out:
            return await self.stop(phone_call, "rung_out", BUSY)
        with contextlib.suppress(FencedError):
            await phone_call.announce(announcer := secrets.token_hex(8), _POST_S)
            # The post outlasts this request, since an application may accept the call before it answers the post.
            self._posts.add(post := asyncio.create_task(self._announce(phone_call, state, announcer, owner.webhook)))
            post.add_done_callback(self._posts.discard)
        return state

    def agent_of(self, state: PhoneCallState) -> PhoneAgent:
        return self._owners.agent_for(_first_webhook(state).parties.our_number, self._tenants.owner_of(state.tenant))

    async def answer(self, phone_call: PhoneCall, state: PhoneCallState, agent: PhoneAgent) -> PhoneCallState:
        """Raise `CallError` if no session can be opened. Unless the settings are at fault, the caller hears busy."""
        tenant = self._tenants.owner_of(state.tenant) or Tenant(state.tenant, tool_servers=())
        webhook = _first_webhook(state)
        grant = Grant(tenant, patch=agent.settings, metadata=agent.metadata, variables=agent.variables)
        if webhook.test_secret:
            grant = await self._grant_of_test(webhook.test_secret, tenant)
        grant = grant.for_test() if webhook.is_test else grant
        try:
            await sessions.open_for(self.context, phone_call, grant, webhook.parties)
        except CallError as error:
            if error.problem.type != "invalid_request_error":
                await self.stop(phone_call, "busy", BUSY)
            raise
        if (state := await phone_call.settle("answered")).status == "answered":
            metrics.PHONE_CALLS.labels("answered").inc()
        else:
            await sessions.end(self.context, phone_call, "caller_hung_up")
        return state

    async def stop(self, phone_call: PhoneCall, outcome: str, sip_status: int) -> PhoneCallState:
        if (state := await phone_call.read()).status == "ringing":
            log.info("A phone call is not answered: %s", outcome)
            metrics.PHONE_CALLS.labels(outcome).inc()
            state = await phone_call.settle("ended", sip_status)
        return state

    async def _grant_of_test(self, secret_digest: str, tenant: Tenant) -> Grant:
        if isinstance(grant := await self.context.access.grant_of_secret(secret_digest), Problem):
            raise CallError(grant)
        if not grant.test_team or grant.tenant.name != tenant.name:
            raise CallError(Problem("invalid_api_key", "The client secret is for no test of this number's tenant."))
        return dataclasses.replace(grant, patch=msgspec.structs.replace(grant.patch, phone=Phone()))

    async def _answer_at_once(self, phone_call: PhoneCall, state: PhoneCallState) -> PhoneCallState:
        try:
            return await self.answer(phone_call, state, self.agent_of(state))
        except (CallError, Refusal) as error:
            log.warning("A phone call cannot be answered: %s", error.problem.message)
            metrics.ERRORS.labels(error.problem.code).inc()
            return await self.stop(phone_call, "busy", BUSY)

    async def _announce(self, phone_call: PhoneCall, state: PhoneCallState, announcer: str, webhook: Webhook) -> None:
        assert self._webhooks
        incoming, wait_s = _first_webhook(state), _NEVER_S
        headers = [{"name": name, "value": value} for name, value in masked_pairs(incoming.sip_headers)]
        kind, data = "realtime.call.incoming", {"sip_headers": headers, "phone": msgspec.to_builtins(incoming.parties)}
        if self.agent_of(state).live:
            kind, data = "live.transport.incoming", data | {"session_id": phone_call.call_id, "type": "sip"}
        log.info("A phone call rings")
        try:
            began_at = int(time_of(order_of(phone_call.call_id)))
            await self._webhooks.post(webhook, kind, phone_call.call_id, began_at, data)
        except ExportError as error:
            log.warning("Cannot tell the application of a phone call: %s", error)
            metrics.EXPORT_FAILURES.labels("webhook").inc()
            wait_s = _REPOST_S
        with contextlib.suppress(TimeoutError, StoreError):
            await asyncio.wait_for(phone_call.announce(announcer, wait_s), CONNECT_WAIT_S)


def _first_webhook(state: PhoneCallState) -> CarrierWebhook:
    return msgspec.json.decode(state.details, type=CarrierWebhook)
