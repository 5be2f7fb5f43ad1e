"""Looks after the calls that we have placed until they are answered, in case their carrier's word never comes.

Every gateway that can dial does so, for whichever calls are due. It also stops the ringing of a call whose session has
been hung up.
"""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from stayline.domain.errors import SessionGoneError, StoreError
from stayline.runtime import logs
from stayline.runtime.tasks import Background
from stayline.store.calls import dials
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline.store.redis.shards import Shard
from stayline.store.tenants import reserve_call
from stayline_gateway import metrics
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.transports.phone import sessions
from stayline_gateway.transports.phone.carrier import CarrierApi, CarrierApiError, DialFailure

log = logging.getLogger(__name__)

_POLL_S, _LOOK_EVERY_S, _AT_ONCE = 0.25, 0.5, 64
# How long a look may take before another gateway has one, and how often the carrier is asked about one call.
_LEASE_S, _ASK_EVERY_S = 5.0, 3.0
# So long after a call should have stopped ringing, its carrier is asked about it; and so long after, it is hung up.
# A carrier may keep a call in its queue before it rings.
_ASK_AFTER_MS, _GIVE_UP_AFTER_MS = 2000, 30_000


async def end_unanswered(context: GatewayContext, call: PhoneCall, end_reason: DialFailure | None) -> None:
    """Without an `end_reason`, the session has been hung up already. It goes first, so a repeat can finish this."""
    if end_reason:
        await sessions.end(context, call, end_reason)
    if await dials.settle(call, "ended"):
        log.info("A call that we have placed is not answered: %s", end_reason or "canceled")
        metrics.DIALS.labels(end_reason or "canceled").inc()
    await sessions.release(context, call)


class DialWatcher:
    def __init__(self, context: GatewayContext, apis: Mapping[str, CarrierApi]) -> None:
        self._context, self._apis = context, apis

    async def run(self) -> None:
        async with Background() as background:
            await asyncio.gather(*(self._watch(shard, background) for shard in self._context.store.shards))

    async def _watch(self, shard: Shard, background: Background) -> None:
        while True:
            with contextlib.suppress(StoreError):
                for call in await dials.take_due(shard, _AT_ONCE, _LEASE_S):
                    background.spawn(self._look_after(call))
            await asyncio.sleep(_POLL_S)

    async def _look_after(self, call: PhoneCall) -> None:
        logs.session_id.set(call.call_id)
        with contextlib.suppress(StoreError):
            try:
                wait_s = await self._look(call, await call.read())
            except SessionGoneError:
                wait_s = None
            await dials.put_off(call, wait_s)

    async def _look(self, call: PhoneCall, state: PhoneCallState) -> float | None:
        """Return in how many seconds to look again, or None if there is no more need."""
        if state.status != "dialing":
            return None
        if not state.placer:
            if state.has_rung_out and await call.give_up_opening():
                await end_unanswered(self._context, call, "dial_failed")
            return _LOOK_EVERY_S
        is_wanted = await sessions.live_session(call) is not None
        if is_wanted:
            await reserve_call(self._context.store, state.tenant, call.call_id)  # Ringing may outlast its hold.
            if state.overdue_ms < _ASK_AFTER_MS:
                return _LOOK_EVERY_S
        is_too_late = state.overdue_ms >= _GIVE_UP_AFTER_MS
        if not (state.carrier_call_id and (api := self._apis.get(state.carrier))):
            if is_too_late:  # The carrier has said nothing of it at all.
                await end_unanswered(self._context, call, "dial_failed")
            return _LOOK_EVERY_S
        try:
            if is_wanted and (failure := await api.failure_of(state.carrier_call_id)):
                await self._end_if_dialing(call, failure)
            elif (is_too_late or not is_wanted) and (await call.read()).status == "dialing":
                await api.hang_up(state.carrier_call_id)
                await self._end_if_dialing(call, "no_answer" if is_wanted else None)
        except CarrierApiError as error:
            log.warning("Cannot look after a call that we have placed: %s", error)
            if is_too_late:
                await self._end_if_dialing(call, "dial_failed")
        return _ASK_EVERY_S

    async def _end_if_dialing(self, call: PhoneCall, end_reason: DialFailure | None) -> None:
        """It may have been answered while its carrier was being asked."""
        if (await call.read()).status == "dialing":
            await end_unanswered(self._context, call, end_reason)
