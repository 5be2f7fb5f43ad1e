"""An attachment: one client connection's exclusive right to append to a session's input."""

import secrets
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import Struct

from stayline.store.calls.log import LogState
from stayline.store.redis.batcher import Blob, OperationReply
from stayline.store.redis.keys import SESSION, new_id
from stayline.store.redis.shards import Shard

# An attachment lapses `HOLD_MS` after its last append, so an idle gateway makes an empty append this often.
RENEW_EVERY_S = 1.0
HOLD_MS = int(3 * RENEW_EVERY_S * 1000)
# How long a new session is kept if no worker commits to it.
_UNCLAIMED_TTL_MS = 15_000
# New calls are refused past this share of `maxmemory`; the rest is for the calls under way.
CALL_MEMORY_SHARE = 0.8
_CONTEST_WINDOW_MS = 15_000

# What an input costs beyond its payload, so that a flood of tiny ones meets the same limits.
ENTRY_OVERHEAD = 128


def weight(payload: bytes) -> int:
    """The bytes that an input counts as, in `input_bytes` and `read_bytes`."""
    return len(payload) + ENTRY_OVERHEAD


class Counters(Struct, frozen=True):
    """The last input's number, the last `client_event_seq`, and the bytes of audio received."""

    input_seq: int = 0
    client_seq: int = 0
    audio_bytes: int = 0


class Identity(LogState, frozen=True):
    """What a gateway reads of a session to decide on a resume, and what an operator is shown of it."""

    tenant: str
    token_hash: str
    dialect: str
    model: str
    attachment: str
    # The worker that last claimed the session, and its fencing token, which is empty once it has let go.
    owner: str
    fence: str
    strikes: int
    # How often, within the contest window, a resume took the session from a client that was still connected.
    contests: int
    # How many connections the session has had.
    attachments: int
    attached: bool
    age_ms: int
    input_seq: int
    input_bytes: int
    read_bytes: int


class Receipt(Struct, frozen=True):
    """The session's state after an append. `ownerless_ms` is the time since a worker's last commit."""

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
    return (await shard.execute("identify", {"session": shard.keys.session(session_id)})).result(Identity)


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
        """Redis learns of the attachment only with `create` or `attach`."""
        return cls(shard, session_id or new_id(SESSION, shard.keys.shard), model, secrets.token_hex(8))

    async def create(self, *, tenant: str, token_hash: str, dialect: str, opening: bytes = b"{}") -> None:
        """`opening` is the client's first settings. It is stored as "config" until a worker commits the full ones."""
        identity = {"tenant": tenant, "token_hash": token_hash, "dialect": dialect, "model": self.model}
        limits = {"hold_ms": HOLD_MS, "ttl_ms": _UNCLAIMED_TTL_MS, "max_memory_share": CALL_MEMORY_SHARE}
        await self._execute("create", opening=Blob(opening), **identity, **limits)

    async def discard(self) -> None:
        """Delete a session that its client never learned of, and so has no input."""
        keys, session_id = self.shard.keys, self.session_id
        own = [keys.session(session_id), keys.input(session_id, 0), keys.output(session_id)]
        await self.shard.execute("discard", {"to_delete": own, "pool": keys.pool(self.model)}, session_id=session_id)

    async def attach(self, identity: Identity) -> Counters:
        """Take the session over, provided that nobody else has since `identity` was read."""
        reply = await self._execute("attach", replaces=identity.attachment, hold_ms=HOLD_MS)
        state = reply.result(LogState)
        self.generation, self.epoch = state.generation, state.epoch
        return reply.result(Counters)

    async def contest(self) -> None:
        """Count, once, that a resume replaced this attachment while its client was still connected."""
        await self._execute("contest", window_ms=_CONTEST_WINDOW_MS)

    async def append(
        self, payloads: Sequence[bytes], after: Counters, *, expected: int, leaving: bool = False, hung_up: bool = False
    ) -> Receipt:
        """Append the inputs that bring the session to `after`, and renew the attachment unless `leaving`.

        Nothing is written if Redis has fewer than `expected` inputs, which means that a failover lost some.
        Cancelling is safe: inputs that are already there are skipped when they come again.
        """
        while True:
            reply = await self._execute(
                "append",
                payloads=[Blob(payload) for payload in payloads],
                generation=self.generation,
                epoch=self.epoch,
                expected=expected,
                first_seq=after.input_seq - len(payloads) + 1,
                client_seq=after.client_seq,
                audio_bytes=after.audio_bytes,
                entry_overhead=ENTRY_OVERHEAD,
                hold_ms=0 if leaving else HOLD_MS,
                hung_up=hung_up,
            )
            receipt = reply.result(Receipt)
            # Each epoch has an input stream of its own. After an interruption, write again, to the new stream.
            same_epoch = receipt.epoch == self.epoch
            self.generation, self.epoch = receipt.generation, receipt.epoch
            if same_epoch:
                return receipt

    def _execute(self, name: str, **args: object) -> Awaitable[OperationReply]:
        keys = self.shard.keys
        own = {"session": keys.session(self.session_id), "input": keys.input(self.session_id, self.epoch)}
        queue = keys.queue(self.model)
        return self.shard.execute(name, own | queue, session_id=self.session_id, attachment=self.id, **args)
