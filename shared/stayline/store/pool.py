"""One worker's place among the workers of its model, in one shard: its lease, and the sessions on offer."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import Struct

from stayline.domain.errors import FencedError, NewerFormatError, SessionGoneError
from stayline.store.calls.ownership import Ownership
from stayline.store.redis.reader import Tail
from stayline.store.redis.shards import Shard

_SURVEY_SESSIONS = 64
# How long a worker's word that it has room is believed.
_ROOM_MS = 1000


@dataclass(frozen=True)
class Survey:
    # Sessions that need an owner, orphans first.
    waiting: list[str]
    # Sessions that Redis takes to be this worker's.
    owned: set[str]
    peers_with_room: int


class _Claimed(Struct):
    strikes: int
    orphaned: bool = False


class _Reaped(Struct):
    sessions: int


@dataclass(frozen=True)
class Pool:
    shard: Shard
    model: str
    worker_id: str

    def watch(self, notify: Callable[[], None]) -> Tail:
        """Have `notify` called when a session enters the pool."""
        return self.shard.follow(self.shard.keys.bell(self.model), "0", lambda _: notify())

    async def survey(self, *, has_room: bool, with_new: bool = True, more: int = 0) -> Survey:
        """Look at the pool, and let draining peers know whether this worker could take a call of theirs.

        It looks further by `more` sessions, for a worker that has to leave so many where they are.
        """
        keys = self._keys(self.worker_id) | {"room": self.shard.keys.room(self.model)}
        reply = await self.shard.call(
            "survey",
            keys,
            worker_id=self.worker_id,
            room_ms=_ROOM_MS if has_room else 0,
            with_new=with_new,
            count=_SURVEY_SESSIONS + more,
        )
        waiting, owned, peers = reply.data
        return Survey([name.decode() for name in waiting], {name.decode() for name in owned}, peers)

    async def claim(self, session_id: str, *, shun_strikes: int | None = None) -> Ownership | None:
        """Take a session from the pool, unless another worker was faster or it would have `shun_strikes`.

        One of a newer format raises `NewerFormatError`, and stays in the pool.
        """
        ownership = Ownership(self.shard, session_id, self.model, self.worker_id, fence=secrets.token_hex(8))
        try:
            reply = await self.shard.call(
                "claim",
                self._keys(self.worker_id) | {"session": self.shard.keys.session(session_id)},
                session_id=session_id,
                worker_id=self.worker_id,
                fence=ownership.fence,
                shun_strikes=shun_strikes,
            )
        except NewerFormatError:
            raise
        except (FencedError, SessionGoneError):
            return None
        claimed = reply.result(_Claimed)
        return replace(ownership, strikes=claimed.strikes, orphaned=claimed.orphaned)

    async def disown(self, session_id: str) -> None:
        """Give back a session that Redis takes to be this worker's, but that it is not running."""
        await self.shard.call("disown", self._keys(self.worker_id), session_id=session_id)

    async def renew(self, *, lease_ms: int, offer_ms: int, offer: str = "", card: str = "") -> list[str]:
        """Extend the lease, and for `offer_ms` list the model as on offer. Return the workers that have lapsed."""
        keys = self.shard.keys
        reply = await self.shard.call(
            "renew",
            self._keys(self.worker_id)
            | {"offer": keys.offer(self.model), "card": keys.card(self.worker_id), "pools": keys.pools()},
            worker_id=self.worker_id,
            model=self.model,
            offer=offer,
            card=card,
            lease_ms=lease_ms,
            offer_ms=offer_ms,
        )
        return [name.decode() for name in reply.data]

    async def reap(self, worker_id: str, *, certain: bool = False) -> int:
        """Return a worker's sessions to the pool if its lease has lapsed or its death is `certain`. Count them."""
        reply = await self.shard.call("reap", self._keys(worker_id), worker_id=worker_id, certain=certain)
        return reply.result(_Reaped).sessions

    def _keys(self, worker_id: str) -> dict[str, str]:
        keys = self.shard.keys
        own = {"workers": keys.workers(self.model), "owned": keys.owned(worker_id), "models": keys.models()}
        return own | keys.queue(self.model)
