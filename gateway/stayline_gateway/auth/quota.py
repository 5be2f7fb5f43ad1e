"""Holds a tenant to its number of calls, over all gateways."""

import asyncio
import contextlib
from collections.abc import Awaitable

from stayline.domain.errors import CallError, CloseCode, Problem, StoreError
from stayline.store.redis.shards import Store
from stayline.store.tenants import QUOTA_HOLD_S, QuotaEntry

# A tenant's seats are in one shard. If that is down, its calls in the others must go on, uncounted.
_WAIT_S = 0.5


class CallQuota:
    """One socket's part in that."""

    def __init__(self, store: Store, most: int) -> None:
        self._store = store
        self._most = most
        self._seat: QuotaEntry | None = None

    async def acquire(self, tenant: str, session_id: str) -> None:
        seat = QuotaEntry(self._store, tenant, session_id)
        if await _unless_down(seat.reserve(self._most)) is False:
            message = f"This API key has {self._most} calls already, which is its limit."
            raise CallError(Problem("too_many_sessions", message, "rate_limit_error"), CloseCode.TRY_LATER)
        self._seat = seat

    async def keep_renewed(self) -> None:
        while self._seat:
            await asyncio.sleep(QUOTA_HOLD_S / 4)
            await _unless_down(self._seat.reserve())

    async def release(self) -> None:
        if self._seat:
            await _unless_down(self._seat.release())


async def _unless_down(operation: Awaitable[bool | None]) -> bool | None:
    with contextlib.suppress(TimeoutError, StoreError):
        async with asyncio.timeout(_WAIT_S):
            return await operation
    return None
