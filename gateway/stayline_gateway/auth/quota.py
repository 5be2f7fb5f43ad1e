"""Limits how many calls a tenant has at once, over all gateways."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from stayline.domain.errors import CallError, Problem, StoreError
from stayline.store.redis.shards import Store
from stayline.store.tenants import QUOTA_HOLD_S, release_call, reserve_call

# A tenant's calls are counted in one shard. If that is down, its calls in other shards must go on, uncounted.
_COUNT_WAIT_S = 0.5


class CallQuota:
    """One call's entry in its tenant's quota. The entry lapses unless it is renewed."""

    def __init__(self, store: Store, max_calls: int) -> None:
        self._store = store
        self._max_calls = max_calls
        self._entry: tuple[str, str] | None = None

    async def acquire(self, tenant: str, session_id: str) -> None:
        if await self._unless_down(reserve_call, tenant, session_id, self._max_calls) is False:
            message = f"This API key has {self._max_calls} calls already, which is its limit."
            raise CallError(Problem("too_many_sessions", message, "rate_limit_error"))
        self._entry = (tenant, session_id)

    async def keep_renewed(self) -> None:
        while self._entry:
            await asyncio.sleep(QUOTA_HOLD_S / 4)
            await self._unless_down(reserve_call, *self._entry)

    async def release(self) -> None:
        if self._entry:
            await self._unless_down(release_call, *self._entry)

    async def _unless_down(
        self, operation: Callable[..., Awaitable[bool | None]], tenant: str, *args: object
    ) -> bool | None:
        if self._store.shard_for(tenant).is_down:
            return None
        with contextlib.suppress(TimeoutError, StoreError):
            return await asyncio.wait_for(operation(self._store, tenant, *args), _COUNT_WAIT_S)
        return None
