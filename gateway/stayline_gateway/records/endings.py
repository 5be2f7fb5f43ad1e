"""Ends a call for a party that has no connection to it."""

import asyncio
import contextlib
import time
from collections.abc import Collection

import msgspec

from stayline.domain import commands
from stayline.domain.errors import SessionGoneError
from stayline.domain.events import Parting
from stayline.store import overview
from stayline.store.calls import guests
from stayline.store.redis.shards import Store

_POLL_S = 0.05


async def hang_up(
    store: Store,
    tenants: Collection[str],
    call_id: str,
    parting: Parting,
    *,
    after_speech: bool = False,
    wait_s: float = 0,
) -> bool:
    """False if it is none of `tenants`' sessions. Otherwise it will end, even if it has not within `wait_s`."""
    is_known = False
    with contextlib.suppress(SessionGoneError):
        identity = await overview.inspect(store, call_id)
        if is_known := identity.tenant in tenants:
            urgency = guests.Urgency.AFTER_SPEECH if after_speech else guests.Urgency.NOW
            command = commands.pack(commands.HangUp(after_speech, parting, guest="http"))
            shard = overview.shard_holding(store, call_id)
            await guests.hang_up(shard, call_id, identity, urgency, command, msgspec.json.encode(parting).decode())
            give_up_at = time.monotonic() + wait_s
            while time.monotonic() < give_up_at and not (await overview.inspect(store, call_id)).closed:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_S)
    return is_known
