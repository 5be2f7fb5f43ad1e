"""Decides a phone call's next step, from what Redis has of it. So any gateway can, as often as it is asked."""

import asyncio
import contextlib
import logging
import secrets
import time
from typing import TYPE_CHECKING

import msgspec

from stayline.domain.errors import CallError, FencedError, Refusal, SessionGoneError, StartupError, StoreError
from stayline.domain.events import Parting
from stayline.domain.limits import ADMISSION_WAIT_S, FIRST_STREAM_WAIT_S, STREAM_WAIT_S
from stayline.domain.phone_numbers import canonical
from stayline.domain.validation import shorten
from stayline.runtime import logs
from stayline.store.calls.attachment import identify
from stayline.store.calls.lines import Line, LineState
from stayline.store.calls.records import StoredRecord
from stayline.store.redis.keys import order_of, time_of
from stayline_gateway import metrics
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.tenant import Tenant, Webhook
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.phone_session import open_session
from stayline_gateway.records.clerk import ChoreError
from stayline_gateway.records.endings import hang_up
from stayline_gateway.records.masking import masked_pairs
from stayline_gateway.transports.phone.agents import Agent, Directory
from stayline_gateway.transports.phone.carrier import BUSY, Connect, HangUp, Party, Question, Step, Transfer, Wait

if TYPE_CHECKING:
    from stayline_gateway.records.webhooks import WebhookSender

log = logging.getLogger(__name__)

# A question about a ringing call is held this long for the application's word. Twilio waits for 15 s.
_HOLD_S, _POLL_S = 3.0, 0.05
_STORE_WAIT_S = ADMISSION_WAIT_S + 2
# The time that a post may take, the wait after one has failed, and that after one has arrived.
_POST_S, _REPOST_S, _NEVER_S = 11, 1, 86_400
_RETRY_AFTER_MS = 2000
_NOT_FOUND = 404


class Switchboard:
    def __init__(
        self, context: GatewayContext, directory: Directory, webhooks: "WebhookSender | None", ring_timeout_s: float
    ) -> None:
        self.context, self._directory, self._webhooks = context, directory, webhooks
        self._ring_ms = int(ring_timeout_s * 1000)
        self._posts: set[asyncio.Task[None]] = set()
        self._tenants = context.access.tenants

    def check_tenants(self) -> None:
        """Raise `StartupError` if the phone file has a number whose calls would be no tenant's, or another's."""
        tenants, directory = self._tenants, self._directory
        known = f"The tenants are {shorten(', '.join(each.name for each in tenants), 400)}."
        for number, agent in [("", directory.default), *directory.numbers.items()]:
            named, listing = tenants.owner_of(agent.tenant), tenants.answering(number)
            if agent.tenant and not named:
                raise StartupError(f"The phone file names the tenant {agent.tenant!r}, which there is not. {known}")
            if named and listing and named is not listing and agent.tenant != directory.default.tenant:
                raise StartupError(f"The number {number} is given to both {named.name!r} and {listing.name!r}.")
            if number and not self._tenant_for(number):
                raise StartupError(f"The number {number} needs a `tenant` in the phone file. {known}")
        if not (directory.numbers or self._tenant_for("") or any(each.numbers for each in tenants)):
            raise StartupError(f"Phone calls need a `tenant` in --phone-file, or `numbers` in --tenants. {known}")

    def _tenant_for(self, number: str) -> Tenant | None:
        named = self._directory.agent_for(number).tenant
        by_phone_file = self._tenants.owner_of(named) if named else self._tenants.only
        return self._tenants.answering(canonical(number)) or by_phone_file

    async def next_step(self, question: Question) -> Step:
        try:
            async with asyncio.timeout(_STORE_WAIT_S):
                return await self._decide(question)
        except SessionGoneError:
            return HangUp()
        except (TimeoutError, StoreError):
            log.warning("A carrier's question has found Redis away")
            return Wait() if question.status == "answered" else HangUp(BUSY)

    async def _decide(self, question: Question) -> Step:
        party, store = question.party, self.context.store
        agent, name = self._directory.agent_for(party.our_number), f"{party.carrier}:{party.carrier_call_id}"
        details = "" if question.status == "ended" else msgspec.json.encode(question).decode()
        tenant = self._tenant_for(party.our_number)
        line = await Line.of_carrier(
            store, name, tenant=tenant.name if tenant else "", details=details, ring_ms=self._ring_ms
        )
        logs.session_id.set(line.call_id)
        if question.status == "ended":
            state = await self.stop_ringing(line, "abandoned", BUSY)
            await hang_up(store, [state.tenant], line.call_id, Parting("caller_hung_up"))
            return HangUp()
        if (state := await line.read()).status == "ringing":
            if (owner := self._tenants.owner_of(state.tenant)) is None:
                log.warning("A phone call has come for a number that is no tenant's")
                state = await self.stop_ringing(line, "rejected", _NOT_FOUND)
            elif owner.webhook and agent.rings:
                state = await self._ring(line, owner.webhook)
            else:
                state = await self._answer_at_once(line, state)
        if state.status == "ringing":
            return Wait()
        step = await self._step_of_call(line, state) if state.status == "answered" else HangUp(state.sip_status)
        return HangUp() if isinstance(step, HangUp) and question.status == "answered" else step

    async def _step_of_call(self, line: Line, state: LineState) -> Step:
        session = None
        with contextlib.suppress(SessionGoneError):
            session = await identify(line.shard, line.call_id)
        if session is None or session.closed:
            transfer_to = (await StoredRecord(line.shard, line.call_id).header()).transfer_to
            return Transfer(transfer_to) if transfer_to else HangUp(BUSY)
        if session.detached_ms > 1000 * (STREAM_WAIT_S if session.attachments > 1 else FIRST_STREAM_WAIT_S):
            log.warning("No stream has come for a phone call: does the proxy pass WebSockets on?")
            await self.give_up(line, "stream_failed")
            return HangUp(BUSY)
        return Connect(f"{line.call_id}.{state.ticket}", session.detached_ms > _RETRY_AFTER_MS)

    async def give_up(self, line: Line, end_reason: str) -> None:
        """End a call that has been answered, without waiting for a worker."""
        state = await line.settle("ended", BUSY, even_if_answered=True)
        await hang_up(self.context.store, [state.tenant], line.call_id, Parting(end_reason))

    # Ringing

    def agent_of(self, state: LineState) -> Agent:
        return self._directory.agent_for(_party_of(state).our_number)

    async def answer(self, line: Line, state: LineState, agent: Agent) -> LineState:
        """Raise `CallError` if no session can be opened. Unless the settings are at fault, the line is then busy."""
        tenant = self._tenants.owner_of(state.tenant) or Tenant(state.tenant, tool_servers=())
        grant = Grant(tenant, patch=agent.settings, metadata=agent.metadata)
        grant = grant.for_test() if msgspec.json.decode(state.details, type=Question).is_test else grant
        try:
            self.context.access.charge(tenant)
            await open_session(self.context, line, grant, msgspec.to_builtins(_party_of(state)), agent.greeting)
        except CallError as error:
            if error.problem.type != "invalid_request_error":
                await self.stop_ringing(line, "busy", BUSY)
            raise
        if (state := await line.settle("answered")).status == "answered":
            metrics.PHONE_CALLS.labels("answered").inc()
        else:
            await hang_up(self.context.store, [state.tenant], line.call_id, Parting("caller_hung_up"))
        return state

    async def stop_ringing(self, line: Line, outcome: str, sip_status: int) -> LineState:
        if (state := await line.read()).status == "ringing":
            log.info("A phone call is not answered: %s", outcome)
            metrics.PHONE_CALLS.labels(outcome).inc()
            state = await line.settle("ended", sip_status)
        return state

    async def _answer_at_once(self, line: Line, state: LineState) -> LineState:
        try:
            return await self.answer(line, state, self.agent_of(state))
        except (CallError, Refusal) as error:
            log.warning("A phone call cannot be answered: %s", error.problem.message)
            metrics.ERRORS.labels(error.problem.code).inc()
            return await self.stop_ringing(line, "busy", BUSY)

    async def _ring(self, line: Line, webhook: Webhook) -> LineState:
        give_up_at = time.monotonic() + _HOLD_S
        while (state := await line.read()).status == "ringing" and time.monotonic() < give_up_at:
            if state.has_rung_out:
                return await self.stop_ringing(line, "rung_out", BUSY)
            with contextlib.suppress(FencedError):
                await line.announce(announcer := secrets.token_hex(8), _POST_S)
                # It outlasts this request, since an application may well accept the call before it answers the post.
                self._posts.add(post := asyncio.create_task(self._announce(line, state, announcer, webhook)))
                post.add_done_callback(self._posts.discard)
            await asyncio.sleep(_POLL_S)
        return state

    async def _announce(self, line: Line, state: LineState, announcer: str, webhook: Webhook) -> None:
        assert self._webhooks
        question, wait_s = msgspec.json.decode(state.details, type=Question), _NEVER_S
        headers = [{"name": name, "value": value} for name, value in masked_pairs(question.sip_headers)]
        kind, data = "realtime.call.incoming", {"sip_headers": headers, "phone": msgspec.to_builtins(question.party)}
        if self.agent_of(state).live:
            kind, data = "live.transport.incoming", data | {"session_id": line.call_id, "type": "sip"}
        log.info("A phone call rings")
        try:
            await self._webhooks.post(webhook, kind, line.call_id, int(time_of(order_of(line.call_id))), data)
        except ChoreError as error:
            log.warning("Cannot tell the application of a phone call: %s", error)
            metrics.CHORE_FAILURES.labels("webhook").inc()
            wait_s = _REPOST_S
        with contextlib.suppress(TimeoutError, StoreError):
            await asyncio.wait_for(line.announce(announcer, wait_s), _STORE_WAIT_S)


def _party_of(state: LineState) -> Party:
    return msgspec.json.decode(state.details, type=Question).party
