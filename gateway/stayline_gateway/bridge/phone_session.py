"""Opens a phone call's session, which has no caller until its first stream comes."""

import asyncio
import contextlib

import msgspec
import orjson

from stayline.dialects import REALTIME
from stayline.domain import commands
from stayline.domain.config import ToolRights
from stayline.domain.errors import CallError, FencedError, Problem, StoreError, StoreFullError
from stayline.domain.tool_rights import check_labels
from stayline.domain.validation import Json
from stayline.store.calls.attachment import Attachment, Counters
from stayline.store.calls.lines import Line
from stayline.store.calls.log import OutputLog
from stayline.store.redis.keys import FORMAT
from stayline_gateway import metrics
from stayline_gateway.auth.access import Grant
from stayline_gateway.bridge.admission import exhausted, first_entry, model_for
from stayline_gateway.bridge.context import GatewayContext

# All gateways open a call under this one attachment, so that any can finish what another has begun.
_OPENER = f"{FORMAT}:opener"


async def open_session(
    context: GatewayContext, line: Line, grant: Grant, about: Json, greeting: commands.CreateResponse | None
) -> None:
    """It is safe to repeat. `about` is for the record. If it fails while the line rings, nothing is left."""
    shard, call_id, labels = line.shard, line.call_id, grant.tenant.tool_servers
    check_labels(grant.patch, labels)
    settings = msgspec.structs.replace(grant.patch, tool_rights=ToolRights(labels))
    attachment = Attachment(shard, call_id, await model_for(context, shard, settings), _OPENER)
    await (quota := context.new_quota()).acquire(grant.tenant, call_id, attachment.model)
    try:
        await attachment.create(
            tenant=grant.tenant.name,
            token_hash="none",
            dialect=REALTIME.name,
            opening=msgspec.json.encode(settings),
            min_format=2,
            record=context.plan_for(grant, orjson.dumps(about)),
            hold_ms=0,
        )
        if (first := await first_entry(OutputLog(shard, call_id))).seq:
            raise CallError(msgspec.convert(orjson.loads(first.data)["error"], Problem))
        if greeting:
            with contextlib.suppress(FencedError):  # A stream has come, so another gateway has done this.
                await attachment.append([commands.pack(greeting)], Counters(1), hold_ms=0)
    except (CallError, StoreError) as error:
        with contextlib.suppress(TimeoutError, StoreError):
            async with asyncio.timeout(1):
                if (await line.read()).status != "answered":
                    await attachment.discard(grant.tenant.name)
                    await quota.release()
        raise (
            exhausted("Redis is too full to take another call.") if isinstance(error, StoreFullError) else error
        ) from None
    metrics.OPENED.labels("phone").inc()
