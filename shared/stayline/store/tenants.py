"""What is kept for an API key, so that all gateways agree on it: its calls, and its client secrets."""

from dataclasses import dataclass

from stayline.store.jobs import FULL_SHARE
from stayline.store.redis.batcher import Reply
from stayline.store.redis.shards import Store

# A dropped call keeps a worker's slot for a while, so it keeps its seat for about as long.
QUOTA_HOLD_S = 40


@dataclass(frozen=True)
class QuotaEntry:
    """One call's place among those of its tenant. It lapses unless it is taken again."""

    store: Store
    tenant: str
    session_id: str

    async def reserve(self, most: int = 0) -> bool:
        """False if the call has no seat and `most` others have."""
        reply = await self._call("seat", most=most, hold_ms=QUOTA_HOLD_S * 1000)
        return reply.result(dict[str, bool])["reserved"]

    async def release(self) -> None:
        await self._call("unseat")

    async def _call(self, name: str, **arguments: int) -> Reply:
        shard = self.store.shard_for(self.tenant)
        return await shard.call(name, {"seats": shard.keys.seats(self.tenant)}, session_id=self.session_id, **arguments)


async def keep_secret(store: Store, digest: str, grant: bytes, ttl_s: int) -> None:
    shard = store.shard_for(digest)
    await shard.call(
        "keep_secret", {"secret": shard.keys.secret(digest)}, [grant], ttl_ms=ttl_s * 1000, full_share=FULL_SHARE
    )


async def find_secret(store: Store, digest: str) -> bytes:
    shard = store.shard_for(digest)
    return await shard.get(shard.keys.secret(digest))
