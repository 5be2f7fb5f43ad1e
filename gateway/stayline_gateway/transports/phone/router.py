"""Decides a phone call's next step, from what Redis has of it. So any gateway can, as often as it is asked."""

import asyncio
import logging
import math
import time

import msgspec
from msgspec.structs import replace

from stayline.domain.errors import SessionGoneError, StoreError
from stayline.domain.limits import ADMISSION_WAIT_S, FIRST_STREAM_WAIT_S, STREAM_WAIT_S
from stayline.runtime import logs
from stayline.store.calls import dials
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline_gateway import metrics
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.transports.phone import actions, briefings, sessions
from stayline_gateway.transports.phone.carrier import (
    BUSY,
    CarrierWebhook,
    Connect,
    EndCall,
    NextStep,
    Proceed,
    TargetWebhook,
    Wait,
)
from stayline_gateway.transports.phone.outbound.watcher import end_unanswered
from stayline_gateway.transports.phone.owners import NumberOwners
from stayline_gateway.transports.phone.ringing import Ringing

log = logging.getLogger(__name__)

# A request about a ringing call is held this long for the application's word, if its carrier can then ask again.
_HOLD_S, _POLL_S = 3.0, 0.05
_STORE_WAIT_S = ADMISSION_WAIT_S + 2
_RETRY_AFTER_MS = 2000


class CallRouter:
    def __init__(self, context: GatewayContext, owners: NumberOwners, ringing: Ringing, ring_timeout_s: float) -> None:
        self.context, self._owners, self._ringing, self._ring_timeout_s = context, owners, ringing, ring_timeout_s

    async def next_step(self, webhook: CarrierWebhook | TargetWebhook, max_ring_s: float | None) -> NextStep:
        """With `max_ring_s`, a call rings only while this has not returned, and for no longer than that."""
        if isinstance(webhook, TargetWebhook):
            return await self._step_for_target(webhook)
        webhook = self._with_direction(webhook)
        if max_ring_s is not None and webhook.status == "ringing":
            ring_s, held_until = min(self._ring_timeout_s, max_ring_s), math.inf
        else:
            ring_s, held_until = self._ring_timeout_s, time.monotonic() + _HOLD_S
        try:
            while True:
                async with asyncio.timeout(_STORE_WAIT_S):
                    step = await self._decide(webhook, ring_s)
                if not isinstance(step, Wait) or time.monotonic() > held_until:
                    return EndCall() if isinstance(step, EndCall) and webhook.status == "answered" else step
                await asyncio.sleep(_POLL_S)
        except SessionGoneError:
            return Proceed() if webhook.status == "notice" else EndCall()
        except (TimeoutError, StoreError):
            log.warning("A carrier's webhook has found Redis away")
            return Wait() if webhook.status == "answered" else EndCall(BUSY)

    async def give_up(self, phone_call: PhoneCall, end_reason: str) -> None:
        """End a call that has been answered, without waiting for a worker."""
        await phone_call.settle("ended", BUSY, even_if_answered=True)
        await sessions.end(self.context, phone_call, end_reason)

    def _with_direction(self, webhook: CarrierWebhook) -> CarrierWebhook:
        """Where the carrier does not say, a call from one of our numbers to any other has gone out."""
        parties, is_ours = webhook.parties, self._owners.is_listed
        if webhook.has_direction or is_ours(parties.to) or not is_ours(parties.from_):
            return webhook
        status = "answered" if webhook.status == "ringing" else webhook.status
        return replace(webhook, parties=replace(parties, direction="outbound"), status=status)

    async def _step_for_target(self, webhook: TargetWebhook) -> NextStep:
        try:
            async with asyncio.timeout(briefings.SPEECH_WAIT_S + 1):
                call = PhoneCall.of_call(self.context.store, webhook.call_id)
                logs.session_id.set(call.call_id)
                if isinstance(step := await actions.step_for_target(call, webhook), Proceed):
                    await sessions.release(self.context, call)
                return step
        except (TimeoutError, StoreError):
            log.warning("The target of a transfer has answered, and Redis does not have the call")
            return EndCall()

    async def _decide(self, webhook: CarrierWebhook, ring_s: float) -> NextStep:
        call = await self._find(webhook, ring_s)
        logs.session_id.set(call.call_id)
        state = await call.read()
        if webhook.dialed_id and state.carrier_call_id != (carrier_call_id := webhook.parties.carrier_call_id):
            await dials.note_placed(self.context.store, call, state.carrier, carrier_call_id)
        # A transfer has not failed if its caller has hung up.
        if (report := webhook.report) and (webhook.status != "ended" or report.outcome == "done"):
            state = await actions.end(call, report.number, report.outcome)
        if webhook.status == "ended":
            await self._end(call, state, webhook)
            await sessions.release(self.context, call)
            return EndCall()
        if state.status == "dialing" and webhook.status == "answered":
            state = await self._note_answer(call)
        elif state.status == "ringing" and webhook.status != "notice":
            state = await self._ringing.advance(call, state)
        if webhook.answerer:
            await sessions.tell(call, webhook.answerer)
        if webhook.status == "notice":
            return Proceed()
        if state.status == "answered":
            return await self._step_of_call(call, state)
        return EndCall(state.sip_status) if state.status == "ended" else Wait()

    async def _find(self, webhook: CarrierWebhook, ring_s: float) -> PhoneCall:
        """Only a carrier that asks what to do makes a new call."""
        parties, store = webhook.parties, self.context.store
        if webhook.dialed_id:
            call = PhoneCall.of_call(store, webhook.dialed_id)
            if (await call.read()).carrier != parties.carrier:
                raise SessionGoneError("we have not placed that call with this carrier")
            return call
        details = msgspec.json.encode(webhook).decode() if webhook.status in ("ringing", "answered") else ""
        tenant, name = self._owners.tenant_for(parties.our_number), f"{parties.carrier}:{parties.carrier_call_id}"
        return await PhoneCall.of_carrier(
            store, name, tenant=tenant.name if tenant else "", details=details, ring_ms=int(ring_s * 1000)
        )

    async def _note_answer(self, call: PhoneCall) -> PhoneCallState:
        if await dials.settle(call, "answered"):
            metrics.DIALS.labels("answered").inc()
        return await call.read()

    async def _end(self, call: PhoneCall, state: PhoneCallState, webhook: CarrierWebhook) -> None:
        if state.is_transferred:
            await actions.repeat_outcome(call, state)
        elif state.status == "dialing" and webhook.dial_failure:
            await end_unanswered(self.context, call, webhook.dial_failure)
        else:
            if state.status == "dialing":  # They have hung up before the carrier could ask us what to do.
                await self._note_answer(call)
            await self._ringing.stop(call, "abandoned", BUSY)
            await sessions.end(self.context, call, "caller_hung_up")

    async def _step_of_call(self, call: PhoneCall, state: PhoneCallState) -> NextStep:
        if state.is_transferred:
            await actions.repeat_outcome(call, state)
            return EndCall(BUSY)
        if (session := await sessions.live_session(call)) is None:
            return EndCall(BUSY)
        if session.read_carrier_action():
            if step := await actions.next_step(call, session, self._owners):
                return step
            state = await call.read()
        waited_ms = min(session.detached_ms, state.stream_due_ms)
        if waited_ms > 1000 * (STREAM_WAIT_S if session.attachments > 1 else FIRST_STREAM_WAIT_S):
            log.warning("No stream has come for a phone call: does the proxy pass WebSockets on?")
            await self.give_up(call, "stream_failed")
            return EndCall(BUSY)
        return Connect(f"{call.call_id}.{state.ticket}", waited_ms > _RETRY_AFTER_MS)
