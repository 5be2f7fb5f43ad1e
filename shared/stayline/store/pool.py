"""A model's pool in one shard, as one worker uses it: the worker's lease, and the sessions that need an owner."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace

from msgspec import Struct

from stayline.domain.errors import FencedError, NewerFormatError, SessionGoneError
from stayline.store.calls.ownership import Ownership
from stayline.store.redis.batcher import OperationReply
from stayline.store.redis.reader import Tail
from stayline.store.redis.shards import Shard

_SURVEY_SESSIONS = 64
# How long a worker counts as having room after it last said so.
_ROOM_TTL_MS = 1000


class Survey(Struct, frozen=True):
    # Sessions that need an owner. Those that have lost one come before new ones.
    waiting: list[str]
    # Sessions that Redis lists as this worker's.
    owned: set[str]
    peers_with_room: int
    # How many sessions need an owner, listed or not.
    queued: int = 0


class Death(Struct, frozen=True):
    """The end of one of a session's owners."""

    # How long the worker had the session, and how long it had run before that.
    served_ms: int
    uptime_ms: int
    # About how many sessions were on trial on it, this one included. Both are 0 if this one was not.
    company: int
    # Whether the session got any further there.
    advanced: bool


class Record(Struct, frozen=True):
    """What a claim finds out about a session's earlier owners."""

    claimed: bool
    orphaned: bool = False
    # Those that have died in a row soon after they took it. One that turned out to be alive is left out.
    deaths: tuple[Death, ...] = ()
    # If it is claimed, how long it is on trial. If not, how long it has been without an owner.
    trial_ms: int = 0
    waited_ms: int = 0


@dataclass(frozen=True)
class Pool:
    shard: Shard
    model: str
    worker_id: str

    def watch(self, notify: Callable[[], None]) -> Tail:
        """Have `notify` called when a session enters the pool."""
        return self.shard.follow(self.shard.keys.pool_signal(self.model), "0", lambda _: notify())

    async def survey(self, *, has_room: bool, with_new: bool = True, extra: int = 0) -> Survey:
        """List the pool, and publish `has_room`, by which a draining worker knows whether it can hand calls over.

        Without `with_new`, only sessions that have had an owner are listed. `extra` lengthens the list, to see past
        that many sessions which this worker cannot claim.
        """
        keys = {"with_room": self.shard.keys.with_room(self.model)}
        room = {"has_room": has_room, "room_ttl_ms": _ROOM_TTL_MS}
        reply = await self._execute("survey", keys, **room, with_new=with_new, count=_SURVEY_SESSIONS + extra)
        return Survey(reply.texts("waiting"), set(reply.texts("owned")), **reply.result(dict[str, int]))

    async def claim(
        self, session_id: str, *, max_deaths: int = 1, uptime_ms: int = 0
    ) -> tuple[Ownership | None, Record | None]:
        """Take a session from the pool. With more than `max_deaths`, it stays there and only its record is returned.

        There is neither if another worker was faster. A session of a newer format raises `NewerFormatError`.
        """
        keys, fence = {"session": self.shard.keys.session(session_id)}, secrets.token_hex(8)
        claim = {"session_id": session_id, "fence": fence, "max_deaths": max_deaths, "uptime_ms": uptime_ms}
        try:
            record = (await self._execute("claim", keys, **claim)).result(Record)
        except NewerFormatError:
            raise
        except (FencedError, SessionGoneError):
            return None, None
        ownership = Ownership(self.shard, session_id, self.model, self.worker_id, fence, record.orphaned)
        return ownership if record.claimed else None, record

    async def disown(self, session_id: str) -> None:
        """Give back a session that Redis lists as this worker's, but that it is not running."""
        await self._execute("disown", {}, session_id=session_id)

    async def renew(
        self, *, lease_ms: int, offer_ms: int, offer: str = "", worker_info: str = "", was_running: bool = False
    ) -> list[str]:
        """Extend the lease, and list the model as served for `offer_ms`. Return the workers that have lapsed.

        `was_running` says that the worker has run ever since the last renewal, so any lapse was the link's fault.
        """
        keys = self.shard.keys
        listings = {"models": keys.models(), "offer": keys.offer(self.model), "pools": keys.pools()}
        listings["worker_info"] = keys.worker_info(self.worker_id)
        published = {"model": self.model, "offer": offer, "worker_info": worker_info, "was_running": was_running}
        reply = await self._execute("renew", listings, **published, lease_ms=lease_ms, offer_ms=offer_ms)
        return reply.texts("lapsed")

    async def reap(self, worker_id: str, *, certain: bool = False) -> int:
        """Return a worker's sessions to the pool if its lease has lapsed or its death is `certain`. Count them."""
        reply = await replace(self, worker_id=worker_id)._execute("reap", {}, certain=certain)
        return reply.result(dict[str, int])["orphans"]

    async def _execute(self, name: str, other_keys: dict[str, str], /, **args: object) -> OperationReply:
        keys = self.shard.keys
        own = {"workers": keys.workers(self.model), "owned": keys.owned(self.worker_id), **keys.queue(self.model)}
        own |= {"current_workers": keys.current_workers(self.model), "survivors": keys.survivors(self.model)}
        return await self.shard.execute(name, own | other_keys, worker_id=self.worker_id, **args)
