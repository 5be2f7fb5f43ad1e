"""The routes by which an application accepts, rejects and transfers a phone call. `/hangup` is that of any call."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from stayline.agents.phone import PhoneOptions, transfer_uri
from stayline.agents.variables import Variables
from stayline.dialects.new_fields import validate_known
from stayline.domain import commands
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import CallError, Problem, SessionGoneError
from stayline.domain.validation import Id, Json, Metadata, validate
from stayline.store import overview
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline.store.calls.sidebands import send_input
from stayline_gateway.http.routing import Api, ApiRequest
from stayline_gateway.transports.phone.carrier import BUSY
from stayline_gateway.transports.phone.ringing import Ringing

_NO_SUCH_CALL = Problem("call_not_found", "There is no such phone call.", param="call_id")
_NOT_RINGING = Problem("call_not_ringing", "That call has been answered, or has ended.")
_NOT_ANSWERED = Problem("call_not_answered", "Only a call that is under way can be transferred.")

_Route = Callable[[Ringing, Json, PhoneCall, PhoneCallState], Awaitable[None]]


class _Accept(Struct):
    """Ours, beside the session's settings."""

    phone: PhoneOptions | None = None
    metadata: Metadata | None = None
    variables: Variables | None = None


class _AcceptLive(_Accept, kw_only=True, forbid_unknown_fields=True):
    session: Json


class _Reject(Struct, forbid_unknown_fields=True):
    status_code: Annotated[int, Meta(ge=400, le=699)] | None = None


class _Refer(Struct, forbid_unknown_fields=True):
    target_uri: Id
    after_speech: bool = False


def mount(api: Api, ringing: Ringing) -> None:
    for path, accept in (("/v1/realtime/calls", _accept), ("/v1/live/sessions", _accept_live)):
        for verb, route in (("accept", accept), ("reject", _reject), ("refer", _refer)):
            api.add("POST", f"{path}/{{call_id}}/{verb}", partial(_serve, route, ringing), with_body=True)


async def _serve(route: _Route, ringing: Ringing, request: ApiRequest) -> Json:
    with contextlib.suppress(SessionGoneError):
        phone_call = PhoneCall.of_call(ringing.context.store, request.http.path_params["call_id"])
        if (state := await phone_call.read()).tenant in request.tenant.ids:
            await route(ringing, request.body, phone_call, state)
            return {}
    raise CallError(_NO_SUCH_CALL)


async def _accept_live(ringing: Ringing, body: Json, phone_call: PhoneCall, state: PhoneCallState) -> None:
    await _accept(ringing, body, phone_call, state, validate_known(body, _AcceptLive).session)


async def _accept(
    ringing: Ringing, body: Json, phone_call: PhoneCall, state: PhoneCallState, live: Json | None = None
) -> None:
    """A repeat succeeds, and changes nothing."""
    if state.has_rung_out:  # The carrier has stopped asking about the call.
        state = await ringing.stop(phone_call, "rung_out", BUSY)
    if state.status == "ringing":
        ours = validate(body, _Accept)
        agent = ringing.agent_of(state).speaking("realtime" if live is None else "live")
        session = {k: v for k, v in body.items() if k not in _Accept.__struct_fields__} if live is None else live
        agent = agent.amended(session, ours.phone or PhoneOptions(), ours.metadata, ours.variables)
        state = await ringing.answer(phone_call, state, agent)
    if state.status != "answered":
        raise CallError(_NOT_RINGING)


async def _reject(ringing: Ringing, body: Json, phone_call: PhoneCall, _: PhoneCallState) -> None:
    sip_status = validate(body, _Reject).status_code or 603
    if (await ringing.stop(phone_call, "rejected", sip_status)).status != "ended":
        raise CallError(_NOT_RINGING)


async def _refer(ringing: Ringing, body: Json, phone_call: PhoneCall, state: PhoneCallState) -> None:
    asked, store = validate(body, _Refer), ringing.context.store
    end_reason = EndReason("transferred", transfer_uri(asked.target_uri, "target_uri"))
    if state.status != "answered" or (await overview.inspect(store, phone_call.call_id)).closed:
        raise CallError(_NOT_ANSWERED)
    # As an input, and not by `hang_up`, which would hold for good: the call goes on if the transfer fails.
    command = commands.HangUp(asked.after_speech, end_reason, sideband=commands.WITHOUT_CONNECTION)
    await send_input(phone_call.shard, phone_call.call_id, commands.pack(command))
