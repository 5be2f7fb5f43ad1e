"""The routes by which an application accepts, rejects and transfers a phone call. `/hangup` is that of any call."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from stayline.domain.errors import CallError, Problem, SessionGoneError
from stayline.domain.events import Parting
from stayline.domain.validation import Id, Json, Metadata, validate
from stayline.store import overview
from stayline.store.calls.lines import Line, LineState
from stayline_gateway.http.routing import Api, ApiRequest
from stayline_gateway.records.endings import hang_up
from stayline_gateway.transports.phone.agents import Manner, transfer_uri
from stayline_gateway.transports.phone.carrier import BUSY
from stayline_gateway.transports.phone.switchboard import Switchboard

_NO_SUCH_CALL = Problem("call_not_found", "There is no such phone call.", param="call_id")
_NOT_RINGING = Problem("call_not_ringing", "That call has been answered, or has ended.")
_NOT_ANSWERED = Problem("call_not_answered", "Only a call that is under way can be transferred.")

_Route = Callable[[Switchboard, Json, Line, LineState], Awaitable[None]]


class _Accept(Struct):
    """Ours, beside the session's settings."""

    phone: Manner | None = None
    metadata: Metadata | None = None


class _AcceptLive(_Accept, kw_only=True, forbid_unknown_fields=True):
    session: Json


class _Reject(Struct, forbid_unknown_fields=True):
    status_code: Annotated[int, Meta(ge=400, le=699)] | None = None


class _Refer(Struct, forbid_unknown_fields=True):
    target_uri: Id
    after_speech: bool = False


def mount(api: Api, switchboard: Switchboard) -> None:
    for verb, route in (("accept", _accept), ("reject", _reject), ("refer", _refer)):
        api.add("POST", "/v1/realtime/calls/{call_id}/" + verb, partial(_serve, route, switchboard), with_body=True)
    for verb, route in (("accept", _accept_live), ("reject", _reject), ("refer", _refer)):
        api.add("POST", "/v1/live/sessions/{call_id}/" + verb, partial(_serve, route, switchboard), with_body=True)


async def _serve(route: _Route, switchboard: Switchboard, request: ApiRequest) -> Json:
    with contextlib.suppress(SessionGoneError):
        line = Line.of_call(switchboard.context.store, request.http.path_params["call_id"])
        if (state := await line.read()).tenant in request.tenant.ids:
            await route(switchboard, request.body, line, state)
            return {}
    raise CallError(_NO_SUCH_CALL)


async def _accept_live(switchboard: Switchboard, body: Json, line: Line, state: LineState) -> None:
    await _accept(switchboard, body, line, state, validate(body, _AcceptLive, names_unknown=True).session)


async def _accept(switchboard: Switchboard, body: Json, line: Line, state: LineState, live: Json | None = None) -> None:
    """A repeat succeeds, and changes nothing."""
    if state.has_rung_out:  # Its carrier has stopped asking.
        state = await switchboard.stop_ringing(line, "rung_out", BUSY)
    if state.status == "ringing":
        ours = validate(body, _Accept)
        agent = switchboard.agent_of(state).speaking("realtime" if live is None else "live")
        agent = agent.amended(body if live is None else live, ours.phone or Manner(), ours.metadata)
        state = await switchboard.answer(line, state, agent)
    if state.status != "answered":
        raise CallError(_NOT_RINGING)


async def _reject(switchboard: Switchboard, body: Json, line: Line, _: LineState) -> None:
    sip_status = validate(body, _Reject).status_code or 603
    if (await switchboard.stop_ringing(line, "rejected", sip_status)).status == "answered":
        raise CallError(_NOT_RINGING)


async def _refer(switchboard: Switchboard, body: Json, line: Line, state: LineState) -> None:
    wish, store = validate(body, _Refer), switchboard.context.store
    parting = Parting("transferred", transfer_uri(wish.target_uri, "target_uri"))
    if state.status != "answered" or (await overview.inspect(store, line.call_id)).closed:
        raise CallError(_NOT_ANSWERED)
    await hang_up(store, [state.tenant], line.call_id, parting, after_speech=wish.after_speech)
