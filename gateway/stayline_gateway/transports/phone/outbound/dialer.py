"""`POST /v1/phone/calls`, which places a call at most once, however often and wherever it is repeated.

A request first finds its call by its key, and then opens the session, which any repeat may do as well. Of them all,
only the one that then claims the call in Redis asks the carrier. If that gateway dies, or the carrier's answer is lost,
nobody asks again: the carrier's webhooks name the call, and `watcher` ends one of which nothing is heard.
"""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from stayline.domain.errors import CallError, Problem, Refusal, SessionGoneError, StoreError
from stayline.domain.validation import Json
from stayline.runtime import logs
from stayline.store.calls import dials
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline.store.calls.records import StoredRecord
from stayline.store.public_calls import CallCount, count_call
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.http.routing import Api, ApiRequest
from stayline_gateway.records.repository import CallRepository
from stayline_gateway.settings import PhoneSettings
from stayline_gateway.transports.phone import sessions
from stayline_gateway.transports.phone.carrier import CarrierApi, CarrierApiError, DialOrder
from stayline_gateway.transports.phone.outbound.request import DialRequest, read_request
from stayline_gateway.transports.phone.outbound.watcher import end_unanswered
from stayline_gateway.transports.phone.owners import NumberOwners

log = logging.getLogger(__name__)

# How long a request waits for the carrier to take the call. After that, the call's record tells.
_CARRIER_WAIT_S = 5.0
_RATE_COUNT, _RATE_WINDOW_S = "dialed", 60
_KEY_REUSED = Problem("idempotency_conflict", "That Idempotency-Key was used for another request.")
_DELETED = Problem("call_ended", "The call of that Idempotency-Key was placed, and its record is no longer kept.")


class Dialer:
    def __init__(
        self,
        context: GatewayContext,
        owners: NumberOwners,
        repository: CallRepository,
        apis: Mapping[str, CarrierApi],
        settings: PhoneSettings,
    ) -> None:
        self._context, self._owners, self._repository = context, owners, repository
        self._apis, self._settings = apis, settings
        self._placing: set[asyncio.Task[None]] = set()

    def mount(self, api: Api) -> None:
        api.add("POST", "/v1/phone/calls", self._dial, with_body=True)

    async def _dial(self, request: ApiRequest) -> Json:
        asked = read_request(request, self._owners, self._apis, self._settings.allow_dial)
        self._context.drain.raise_if_started()
        while True:
            call = await self._find(asked)
            logs.session_id.set(call.call_id)
            if not (await call.read()).placer:
                await self._try_to_place(call, asked)
            if (state := await call.read()).placer:
                break
            # A repeat of this request has failed to open the session, and has given the call up.
            await sessions.end(self._context, call, "dial_failed")
            await self._uncount(call, asked)
        if state.failure:
            raise CallError(Problem("dial_failed", f"{state.failure}. The record is {call.call_id}.", "server_error"))
        if (summary := await self._repository.summary(request.tenant, call.call_id)) is None:
            raise CallError(_DELETED)
        return summary

    async def _find(self, asked: DialRequest) -> PhoneCall:
        """A request without a key is a repeat for as long as the call of the same request has not ended."""
        tenant, replaces = asked.grant.tenant.name, ""
        while True:
            call = await dials.find(
                self._context.store,
                asked.name,
                tenant=tenant,
                carrier=asked.parties.carrier,
                request=asked.digest,
                replaces=replaces,
            )
            try:
                state = await call.read()
                is_given_up = state.status == "ended" and not state.placer
                if not (is_given_up or (not asked.key and await _has_ended(call, state))):
                    if state.request != asked.digest:
                        raise CallError(_KEY_REUSED)
                    return call
            except SessionGoneError:
                if asked.key:
                    raise CallError(_DELETED) from None
            replaces = call.call_id

    async def _try_to_place(self, call: PhoneCall, asked: DialRequest) -> None:
        await self._prepare(call, asked)
        if await dials.claim(call, asked.name, self._settings.dial_timeout):
            # The task outlasts this request, since its end must be noted whatever becomes of the client.
            self._placing.add(placing := asyncio.create_task(self._place(call, asked)))
            placing.add_done_callback(self._placing.discard)
            await asyncio.wait([placing], timeout=_CARRIER_WAIT_S)

    async def _prepare(self, call: PhoneCall, asked: DialRequest) -> None:
        """All that can refuse a call does so before a phone rings, and leaves the request's key free."""
        tenant = asked.grant.tenant
        rate = CallCount(_RATE_COUNT, _RATE_WINDOW_S, tenant.max_dial_rate or self._settings.max_dial_rate)
        try:
            if full := await count_call(self._context.store, tenant.name, call.call_id, [rate]):
                message = f"A tenant may dial {rate.limit} calls a minute: try again in {full.wait_ms // 1000 + 1} s."
                raise CallError(Problem("rate_limit_exceeded", message, "rate_limit_error"))
            await sessions.open_for(self._context, call, asked.grant, asked.parties)
        except (CallError, Refusal):
            if await call.give_up_opening():
                await self._uncount(call, asked)
                raise

    async def _uncount(self, call: PhoneCall, asked: DialRequest) -> None:
        await count_call(self._context.store, asked.grant.tenant.name, call.call_id, [CallCount(_RATE_COUNT, 0)])

    async def _place(self, call: PhoneCall, asked: DialRequest) -> None:
        self._context.drain.track_current_task()
        parties = asked.parties
        order = DialOrder(call.call_id, parties.to, parties.from_, self._settings.dial_timeout)
        log.info("Placing a call with %s", parties.carrier)
        with contextlib.suppress(StoreError):
            try:
                carrier_call_id = await self._apis[parties.carrier].place(order)
            except CarrierApiError as error:
                log.warning("A call %s placed: %s", "was not" if error.is_refusal else "may not have been", error)
                if error.is_refusal:
                    await dials.note_refusal(call, str(error))
                    await end_unanswered(self._context, call, "dial_failed")
            else:
                if carrier_call_id and not (await call.read()).carrier_call_id:
                    await dials.note_placed(self._context.store, call, parties.carrier, carrier_call_id)


async def _has_ended(call: PhoneCall, state: PhoneCallState) -> bool:
    """A call that is yet to be placed may have no record."""
    return bool(state.placer) and (
        state.status == "ended" or (await StoredRecord(call.shard, call.call_id).header()).ended
    )
