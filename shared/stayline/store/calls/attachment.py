"""A gateway's hold on a session: the right to append to its input."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import Struct

from stayline.store.calls.log import LogState
from stayline.store.redis.keys import SESSION, new_id
from stayline.store.redis.shards import Shard

RENEW_EVERY_S = 1.0
HOLD_MS = int(3 * RENEW_EVERY_S * 1000)
# A new session that no worker has committed to yet.
_UNCLAIMED_TTL_MS = 15_000
# New calls are refused past this share of `maxmemory`; the rest is for the calls under way.
FULL_SHARE = 0.8
_CONTEST_WINDOW_MS = 15_000

# What an input costs beyond its payload, so that a flood of tiny ones meets the same limits.
ENTRY_OVERHEAD = 128


def weight(payload: bytes) -> int:
    return len(payload) + ENTRY_OVERHEAD


class Counters(Struct, frozen=True):
    """How far the input has come, by our numbers and by the client's."""

    input_seq: int = 0
    client_seq: int = 0
    audio_bytes: int = 0


class Identity(LogState, frozen=True):
    tenant: str
    token_hash: str
    dialect: str
    model: str
    attachment: str
    # The worker that last claimed the session.
    owner: str
    # How often of late a resume took the session from a client that was still there.
    contests: int
    # How many sockets the session has had.
    attachments: int


class Receipt(Struct, frozen=True):
    generation: int
    epoch: int
    written: bool
    input_seq: int
    input_bytes: int
    read_bytes: int
    ownerless_ms: int
    owner: str

    @property
    def unread_bytes(self) -> int:
        return self.input_bytes - self.read_bytes


async def identify(shard: Shard, session_id: str) -> Identity:
    reply = await shard.call("identify", {"session": shard.keys.session(session_id)})
    return reply.result(Identity)


@dataclass
class Attachment:
    """Every method raises `FencedError` once a resume has replaced this attachment."""

    shard: Shard
    session_id: str
    model: str
    id: str
    generation: int = 0
    epoch: int = 0

    @classmethod
    def new(cls, shard: Shard, model: str, session_id: str | None = None) -> Self:
        """An attachment that holds nothing until `create` or `attach`."""
        return cls(shard, session_id or new_id(SESSION, shard.keys.shard), model, secrets.token_hex(8))

    async def create(self, *, tenant: str, token_hash: str, dialect: str, opening: bytes = b"{}") -> None:
        """`opening` is the document "config" until the session's first owner has made whole settings of it."""
        await self.shard.call(
            "create",
            self._keys(),
            [opening],
            session_id=self.session_id,
            tenant=tenant,
            token_hash=token_hash,
            dialect=dialect,
            model=self.model,
            attachment=self.id,
            hold_ms=HOLD_MS,
            ttl_ms=_UNCLAIMED_TTL_MS,
            full_share=FULL_SHARE,
        )

    async def discard(self) -> None:
        """Delete a session that its client never learned of, and so has no input."""
        keys, session_id = self.shard.keys, self.session_id
        own = [keys.session(session_id), keys.input(session_id, 0), keys.output(session_id)]
        await self.shard.call("discard", {"all": own, "pool": keys.pool(self.model)}, session_id=session_id)

    async def attach(self, identity: Identity) -> Counters:
        """Take the session over, provided that nobody else has since `identity` was read."""
        reply = await self.shard.call(
            "attach", self._keys(), attachment=self.id, replaces=identity.attachment, hold_ms=HOLD_MS
        )
        state = reply.result(LogState)
        self.generation, self.epoch = state.generation, state.epoch
        return reply.result(Counters)

    async def contest(self) -> None:
        await self.shard.call("contest", self._keys(), attachment=self.id, window_ms=_CONTEST_WINDOW_MS)

    async def append(
        self,
        payloads: Sequence[bytes],
        after: Counters,
        *,
        expected: int,
        leaving: bool = False,
        hung_up: bool = False,
    ) -> Receipt:
        """Append the inputs that bring the session to `after`, and renew the attachment unless `leaving`.

        Nothing is written if Redis has fewer than `expected` inputs, which means that a failover lost some.
        Cancelling is safe: inputs that are already there are skipped when they come again.
        """
        while True:
            reply = await self.shard.call(
                "append",
                self._keys(),
                payloads,
                session_id=self.session_id,
                attachment=self.id,
                generation=self.generation,
                epoch=self.epoch,
                expected=expected,
                first=after.input_seq - len(payloads) + 1,
                client_seq=after.client_seq,
                audio_bytes=after.audio_bytes,
                entry_overhead=ENTRY_OVERHEAD,
                hold_ms=0 if leaving else HOLD_MS,
                hung_up=hung_up,
            )
            receipt = reply.result(Receipt)
            same_epoch = receipt.epoch == self.epoch
            self.generation, self.epoch = receipt.generation, receipt.epoch
            if same_epoch:
                return receipt

    def _keys(self) -> dict[str, str]:
        keys = self.shard.keys
        own = {"session": keys.session(self.session_id), "input": keys.input(self.session_id, self.epoch)}
        return own | keys.queue(self.model)
