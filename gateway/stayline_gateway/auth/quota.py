"""Limits how many calls a tenant has at once, over all gateways, and keeps each tenant its share of the slots."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

from stayline.domain.errors import CallError, Problem, StoreError
from stayline.store.redis.shards import Store
from stayline.store.tenants import QUOTA_HOLD_S, release_call, release_slot, reserve_call, reserve_slot
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.auth.tenants import Tenants

# Calls are counted in one shard. If that is down, the calls in other shards must go on, uncounted.
_COUNT_WAIT_S = 0.5
_OVER_SHARE = Problem(
    "resource_exhausted",
    "This tenant has its share of the slots, and the rest are kept for others.",
    "rate_limit_error",
)


class CutOff(CallError):
    """A call has passed a limit that ends it for good. The problem's code is its end reason."""

    def __init__(self, problem: Problem, call_id: str) -> None:
        super().__init__(problem)
        self.call_id = call_id


class CallQuota:
    """One call's entries in its tenant's quota, and among the slots of its model. They lapse unless renewed."""

    # For a call without a key: the name of the agent that is open to the public.
    public_agent = ""

    def __init__(self, store: Store, tenants: Tenants, default_max_calls: int) -> None:
        self._store, self._tenants, self._default_max_calls = store, tenants, default_max_calls
        self._tenant = self._session_id = self._model = ""

    async def acquire(
        self, tenant: Tenant, session_id: str, model: str, *, is_resume: bool = False, has_slot: bool = False
    ) -> None:
        """A call that `has_slot` already is only counted. Only a public call's limits tell a resume from a new call."""
        max_calls = tenant.max_calls or self._default_max_calls
        if await self._unless_down(tenant.name, partial(reserve_call, max_calls=max_calls), tenant.name, session_id):
            message = f"This tenant has {max_calls} calls already, which is its limit."
            raise CallError(Problem("too_many_sessions", message, "rate_limit_error"))
        self._tenant, self._session_id, self._model = tenant.name, session_id, model
        shares = None if has_slot else {each.name: each.share or 0.0 for each in self._tenants}
        if await self._on_slot(partial(reserve_slot, shares=shares)):
            await self.cancel()
            raise CallError(_OVER_SHARE)

    async def keep_renewed(self) -> None:
        while self._tenant:
            await asyncio.sleep(QUOTA_HOLD_S / 4)
            await self._unless_down(self._tenant, reserve_call, self._tenant, self._session_id)
            await self._on_slot(reserve_slot)

    async def release(self, *, may_return: bool = False) -> None:
        """A caller `may_return` after closing its page, which is also how a reload begins."""
        if self._tenant:
            await self._unless_down(self._tenant, release_call, self._tenant, self._session_id)
            await self.release_slot()

    async def release_of(self, tenant: str, session_id: str, model: str) -> None:
        """The same for a call that has ended without a connection."""
        self._tenant, self._session_id, self._model = tenant, session_id, model
        await self.release()

    async def cancel(self) -> None:
        """The call could not be opened after all."""
        await self.release()

    async def release_slot(self) -> None:
        """The caller has gone, and a call without one gives way to any other."""
        await self._on_slot(release_slot)

    async def _on_slot(self, operation: Callable[..., Awaitable[bool | None]]) -> bool:
        is_shared, slot = bool(self._tenant) and len(self._tenants) > 1, (self._model, self._tenant, self._session_id)
        return is_shared and await self._unless_down(self._model, operation, *slot)

    async def _unless_down(self, counted_by: str, operation: Callable[..., Awaitable[object]], *args: str) -> bool:
        """Return whether the operation has refused the call."""
        if not self._store.shard_for(counted_by).is_down:
            with contextlib.suppress(TimeoutError, StoreError):
                return await asyncio.wait_for(operation(self._store, *args), _COUNT_WAIT_S) is False
        return False
