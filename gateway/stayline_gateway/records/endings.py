"""Ends a call for a party that has no connection to it."""

import asyncio
import contextlib
import time

import msgspec

from stayline.domain import commands
from stayline.domain.errors import SessionGoneError
from stayline.domain.events import Parting
from stayline.store import overview
from stayline.store.calls import guests
from stayline.store.redis.shards import Store

_POLL_S = 0.05


async def hang_up(
    store: Store, tenant: str, call_id: str, parting: Parting, *, after_speech: bool = False, wait_s: float = 0
) -> bool:
    """False if the tenant has no such session. Otherwise it will end, even if no worker has done so within `wait_s`."""
    is_known = False
    with contextlib.suppress(SessionGoneError):
        identity = await overview.inspect(store, call_id)
        if is_known := identity.tenant == tenant:
            urgency = guests.Urgency.AFTER_SPEECH if after_speech else guests.Urgency.NOW
            command = commands.pack(commands.HangUp(after_speech, parting, guest="http"))
            shard = overview.shard_holding(store, call_id)
            await guests.hang_up(shard, call_id, identity, urgency, command, msgspec.json.encode(parting).decode())
            give_up_at = time.monotonic() + wait_s
            while time.monotonic() < give_up_at and not (await overview.inspect(store, call_id)).closed:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
    return is_known
