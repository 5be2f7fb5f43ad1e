"""Has a carrier take its session's `CarrierAction` between two streams, and tells the session how that has ended.

The phone call notes the latest action that its carrier was given, and that action's outcome. A carrier reports an
outcome with its next request. So a request without a report means that our response was lost, and gets the same again.
"""

import logging

import msgspec

from stayline.domain.carrier_actions import ActionOutcome, SendKeys, TransferCall
from stayline.domain.commands import CarrierActionEnded
from stayline.domain.errors import CallError
from stayline.store.calls.attachment import Identity
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline.store.calls.records import StoredRecord
from stayline_gateway import metrics
from stayline_gateway.transports.phone import briefings, sessions
from stayline_gateway.transports.phone.carrier import Brief, CallParties, EndCall, Proceed, TargetWebhook, TransferTo
from stayline_gateway.transports.phone.owners import NumberOwners, whole_number_in

log = logging.getLogger(__name__)

_AGREES = "1"


async def next_step(call: PhoneCall, session: Identity, owners: NumberOwners) -> SendKeys | TransferTo | None:
    """What the carrier must do before it streams again, if anything."""
    if (action := session.read_carrier_action()) is None:
        return None
    state = await call.begin_action(action)
    if state.action != action.number or state.action_outcome:
        await repeat_outcome(call, state)
        return None
    if isinstance(action, SendKeys):
        return action
    if action.briefing:
        try:
            await briefings.submit(call, session, action)
        except CallError as error:
            await _fail(call, action, error)
            return None
    caller_id, is_warm = await _caller_id(call, owners), action.briefing is not None
    return TransferTo(call.call_id, action.number, action.uri, action.ring_s, caller_id, is_warm)


async def step_for_target(call: PhoneCall, webhook: TargetWebhook) -> Brief | Proceed | EndCall:
    """Saying `Proceed` joins the target with the caller, so that is the moment at which a transfer is done."""
    state, session = await call.read(), await sessions.live_session(call)
    if state.action != webhook.number:
        return EndCall()
    action = session.read_carrier_action() if session else None
    if state.action_outcome or not (session and isinstance(action, TransferCall) and action.number == state.action):
        await repeat_outcome(call, state)
        return Proceed() if state.is_transferred else EndCall()
    if action.briefing and not webhook.is_briefed:
        try:
            # A carrier that cannot fetch a file may go on without it, and so join a target who was told nothing.
            await briefings.speech_of(call, session, action)
        except CallError as error:
            await _fail(call, action, error)
            return EndCall()
        return Brief(briefings.path_of(call, state), action.briefing.needs_key)
    declines = action.briefing is not None and action.briefing.needs_key and webhook.key != _AGREES
    state = await end(call, action.number, "no_answer" if declines else "done")
    return Proceed() if state.is_transferred else EndCall()


async def end(call: PhoneCall, number: int, outcome: ActionOutcome) -> PhoneCallState:
    """The first outcome holds, and the session is told that one."""
    before, state = await call.read(), await call.end_action(number, outcome)
    if state.action_kind == "transfer" and state.action_outcome != before.action_outcome:
        log.info("A transfer has ended: %s", state.action_outcome)
        metrics.TRANSFERS.labels(state.action_outcome).inc()
    await repeat_outcome(call, state)
    return state


async def repeat_outcome(call: PhoneCall, state: PhoneCallState) -> None:
    """The gateway that noted the outcome may have died before it told the session."""
    if state.action_outcome:
        await sessions.tell(call, CarrierActionEnded(state.action, state.action_outcome))


async def _fail(call: PhoneCall, action: TransferCall, error: CallError) -> None:
    log.warning("A transfer's briefing cannot be spoken: %s", error.problem.message)
    await end(call, action.number, "failed")


async def _caller_id(call: PhoneCall, owners: NumberOwners) -> str:
    """One of our own numbers, if we have any. The caller's may be withheld or a SIP address, and trunks refuse it."""
    header = await StoredRecord(call.shard, call.call_id).header()
    parties = msgspec.json.decode(header.phone, type=CallParties)
    tenant = owners.tenant_for(parties.our_number)
    listed = owners.listed_for(tenant) if tenant else []
    return next(filter(None, (whole_number_in(parties.our_number), *listed, whole_number_in(parties.from_))), "")
