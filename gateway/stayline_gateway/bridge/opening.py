"""Opens a new session, for a caller who is connected or for a phone call whose first stream has yet to come."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

import msgspec

from stayline.agents.names import names_an_agent
from stayline.dialects.base import Dialect
from stayline.domain.config import ConfigPatch
from stayline.domain.errors import CallError, Problem, StoreError, StoreFullError
from stayline.domain.limits import ADMISSION_WAIT_S
from stayline.runtime import logs
from stayline.store.calls.attachment import HOLD_MS, Attachment
from stayline.store.calls.entries import LogEntry
from stayline.store.calls.log import OutputLog
from stayline.store.calls.phone_calls import PhoneCall
from stayline.store.tenants import refund_secret, use_secret
from stayline_gateway import metrics
from stayline_gateway.auth import credentials
from stayline_gateway.auth.access import SPENT_SECRET, Grant
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.models import choose_model
from stayline_gateway.store_errors import store_deadline

# How long a client that is connecting waits for Redis. A live call waits longer, but this client can try elsewhere.
CONNECT_WAIT_S = 5.0
# All gateways open a phone call under this one attachment, so that any can finish what another has begun.
_PHONE_ATTACHMENT = "phone"


class NewSession(NamedTuple):
    attachment: Attachment
    token: str
    # `session.created` as entry 0, or else the error with which the worker's engine has refused the settings.
    first: LogEntry


@contextlib.asynccontextmanager
async def open_session(
    context: GatewayContext,
    quota: CallQuota,
    grant: Grant,
    settings: ConfigPatch,
    dialect: Dialect,
    phone_call: PhoneCall | None = None,
    parties: bytes = b"",
) -> AsyncIterator[NewSession]:
    """Store a session and wait for a worker to take it. If that or the block fails, nothing is left of the session.

    For a `phone_call`, this is safe to repeat. Its `parties` are for the record, as JSON.
    """
    context.access.charge(grant.tenant)
    async with store_deadline(CONNECT_WAIT_S):
        if context.agents and names_an_agent(settings.requested_model):
            settings = await context.agents.settings_for(grant, settings)
        shard = phone_call.shard if phone_call else await context.store.any_shard()
        asked = settings.requested_model or ""
        model = await choose_model(shard, asked, await shard.models(), context.default_model, "resource_exhausted")
    attachment = (
        Attachment(shard, phone_call.call_id, model, _PHONE_ATTACHMENT) if phone_call else Attachment.new(shard, model)
    )
    attachment.encrypts_keys = bool(settings.team and settings.team.has_secret_parameters)
    logs.session_id.set(session_id := attachment.session_id)
    await quota.acquire(grant.tenant, session_id, model)
    try:
        async with store_deadline(CONNECT_WAIT_S):
            if grant.max_uses and not await use_secret(context.store, grant.secret, session_id, grant.max_uses):
                raise CallError(SPENT_SECRET)
            await attachment.create(
                tenant=grant.tenant.name,
                token_hash=credentials.digest(token := credentials.new_token(session_id)),
                dialect=dialect.name,
                opening=msgspec.json.encode(settings),
                record=context.plan_for(grant, settings, parties),
                hold_ms=0 if phone_call else HOLD_MS,
                public_agent=quota.public_agent,
            )
        yield NewSession(attachment, token, await _first_entry(OutputLog(shard, session_id)))
    except BaseException as error:
        is_abandoned = phone_call is None
        with contextlib.suppress(TimeoutError, StoreError):  # If Redis is away, the session expires by itself.
            async with asyncio.timeout(1):
                if is_abandoned := phone_call is None or await phone_call.give_up_opening():
                    await attachment.discard(grant.tenant.name)
                if grant.max_uses:
                    await refund_secret(context.store, grant.secret, session_id)
        if is_abandoned:
            await quota.cancel()
        if isinstance(error, StoreFullError):
            raise _exhausted("Redis is too full to take another call.") from None
        raise
    metrics.OPENED.labels("phone" if phone_call else dialect.name).inc()


async def _first_entry(log: OutputLog) -> LogEntry:
    arrivals: asyncio.Queue[list[LogEntry]] = asyncio.Queue()
    tail = log.follow(-1, arrivals.put_nowait)
    try:
        return (await asyncio.wait_for(arrivals.get(), ADMISSION_WAIT_S))[0]
    except TimeoutError:
        raise _exhausted("Every worker is busy: try again shortly.") from None
    finally:
        tail.stop()


def _exhausted(message: str) -> CallError:
    return CallError(Problem("resource_exhausted", message, "rate_limit_error"))
