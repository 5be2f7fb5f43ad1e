"""What is kept for an API key, so that all gateways agree on it: its calls, and its client secrets."""

from dataclasses import dataclass

from stayline.store.jobs import JOB_MEMORY_SHARE
from stayline.store.redis.batcher import Blob, OperationReply
from stayline.store.redis.shards import Store

# A dropped call keeps a worker's slot for a while, so it counts against the quota for about as long.
QUOTA_HOLD_S = 40


@dataclass(frozen=True)
class QuotaEntry:
    """Counts one call against its tenant's quota. It lapses unless it is reserved again within `QUOTA_HOLD_S`."""

    store: Store
    tenant: str
    session_id: str

    async def reserve(self, max_calls: int = 0) -> bool:
        """False if this call is not counted yet and `max_calls` others are. With 0 there is no limit."""
        reply = await self._execute("reserve_quota", max_calls=max_calls, hold_ms=QUOTA_HOLD_S * 1000)
        return reply.result(dict[str, bool])["reserved"]

    async def release(self) -> None:
        await self._execute("release_quota")

    async def _execute(self, name: str, **args: int) -> OperationReply:
        shard = self.store.shard_for(self.tenant)
        keys = {"tenant_calls": shard.keys.tenant_calls(self.tenant)}
        return await shard.execute(name, keys, session_id=self.session_id, **args)


async def keep_secret(store: Store, digest: str, grant: bytes, ttl_s: int) -> None:
    shard = store.shard_for(digest)
    keys = {"secret": shard.keys.secret(digest)}
    await shard.execute("keep_secret", keys, grant=Blob(grant), ttl_ms=ttl_s * 1000, max_memory_share=JOB_MEMORY_SHARE)


async def find_secret(store: Store, digest: str) -> bytes:
    shard = store.shard_for(digest)
    return await shard.get(shard.keys.secret(digest))
