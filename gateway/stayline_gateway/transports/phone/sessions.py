"""A phone call's session: opens it before the call has a stream, and tells it what the carrier has said."""

import contextlib
import dataclasses
import re

import msgspec

from stayline.agents.variables import PHONE_VARIABLES
from stayline.dialects import REALTIME
from stayline.domain import commands
from stayline.domain.config import ToolRights
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import CallError, Problem, SessionGoneError
from stayline.domain.rights.tool_rights import check_labels
from stayline.hang_up import hang_up
from stayline.store.calls.attachment import Identity, identify
from stayline.store.calls.phone_calls import PhoneCall
from stayline.store.calls.sidebands import send_input
from stayline_gateway.auth.access import Grant
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.opening import open_session
from stayline_gateway.transports.phone.carrier import CallParties


async def open_for(context: GatewayContext, call: PhoneCall, grant: Grant, parties: CallParties) -> None:
    """Raise `CallError` or `Refusal` if no session can be opened. This is safe to repeat."""
    from_, to = map(_plain_number, (parties.from_, parties.to))
    numbers = {name: number for name, number in zip(PHONE_VARIABLES, (from_, to), strict=True) if number}
    grant = dataclasses.replace(grant, variables={**numbers, **grant.variables})
    is_outbound = parties.direction == "outbound"
    check_labels(grant.patch, labels := grant.tenant.tool_servers)
    settings = msgspec.structs.replace(
        grant.patch, tool_rights=ToolRights(labels), is_outbound=is_outbound, remote_number=to if is_outbound else from_
    )
    for_record = msgspec.json.encode(parties)
    async with open_session(context, context.new_quota(), grant, settings, REALTIME, call, for_record) as new:
        if new.first.seq:
            raise CallError(msgspec.convert(msgspec.json.decode(new.first.data)["error"], Problem))


async def live_session(call: PhoneCall) -> Identity | None:
    with contextlib.suppress(SessionGoneError):
        if not (session := await identify(call.shard, call.call_id)).closed:
            return session
    return None


async def tell(call: PhoneCall, command: commands.Command) -> None:
    """A session that has closed is told nothing."""
    with contextlib.suppress(SessionGoneError):
        command = msgspec.structs.replace(command, sideband=commands.WITHOUT_CONNECTION)
        await send_input(call.shard, call.call_id, commands.pack(command))


async def end(context: GatewayContext, call: PhoneCall, end_reason: str) -> None:
    await hang_up(context.store, None, call.call_id, EndReason(end_reason))


async def release(context: GatewayContext, call: PhoneCall) -> None:
    """Take a call out of its tenant's count. Its stream does that only if the call ends during it."""
    with contextlib.suppress(SessionGoneError):
        session = await identify(call.shard, call.call_id)
        await context.new_quota().release_of(session.tenant, call.call_id, session.model)


def _plain_number(party: str) -> str:
    """A caller can write its own SIP address, so only a number goes into a prompt or a briefing."""
    number = re.match(r"(?:sips?:|tel:)?(\+?[0-9]{2,20})(?:$|[@;])", party)
    return number[1] if number else ""
