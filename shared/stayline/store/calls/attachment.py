"""An attachment: one client connection's exclusive right to append to a session's input."""

import secrets
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import msgspec
from msgspec import Struct

from stayline.domain.carrier_actions import CarrierAction
from stayline.domain.items import FramesWanted
from stayline.store.calls.log import LogState, Position, Repair
from stayline.store.calls.records import RecordPlan, indexes_of, keys_of
from stayline.store.memory import require_room
from stayline.store.redis.batcher import Blob, KeyMap, OperationReply
from stayline.store.redis.keys import PoolId, new_call_id
from stayline.store.redis.shards import Shard

# An attachment lapses `HOLD_MS` after its last append, so an idle gateway makes an empty append this often.
RENEW_EVERY_S = 1.0
HOLD_MS = int(3 * RENEW_EVERY_S * 1000)
# An owner takes a caller's silence for real only while at least this much of the hold is left. So a gateway that does
# not know whether its client is still there renews for less.
SURE_HOLD_MS = 1800
DOUBTFUL_HOLD_MS = SURE_HOLD_MS - 1
# How long a new session is kept if no worker commits to it.
_UNCLAIMED_TTL_MS = 15_000
# New calls are refused past this share of `maxmemory`; the rest is for the calls under way.
CALL_MEMORY_SHARE = 0.8
_CONTEST_WINDOW_MS = 15_000
_CARRIER_ACTIONS: msgspec.json.Decoder[CarrierAction | None] = msgspec.json.Decoder(CarrierAction | None)

# What an input costs beyond its payload, so that a flood of tiny ones meets the same limits.
ENTRY_OVERHEAD = 128


def weight(payload: bytes) -> int:
    """The bytes that an input counts as, in `input_bytes` and `read_bytes`."""
    return len(payload) + ENTRY_OVERHEAD


def as_arguments(payloads: Sequence[bytes]) -> dict[str, object]:
    """Inputs for `write_inputs` in attachment.lua, which puts them all into one entry."""
    size = sum(map(len, payloads)) + ENTRY_OVERHEAD * len(payloads)
    return {"inputs": Blob(msgspec.msgpack.encode(payloads)), "count": len(payloads), "size": size}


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
    # How many of its owners have just died in a row.
    recent_crashes: int
    # How often, within the contest window, a resume took the session from a client that was still connected.
    contests: int
    # How many connections the session has had.
    attachments: int
    attached: bool
    age_ms: int
    input_seq: int
    input_bytes: int
    read_bytes: int
    # As JSON, if the last connection was paced: the `Position` up to which its client is known to have been played.
    played: str
    # The time since its attachment lapsed, which is negative while that holds.
    detached_ms: int
    # The session has had no caller for a while, and so has no worker.
    parked: bool
    encrypts_keys: bool = False
    # For a call that was opened without a key: the name of the agent that is open to the public.
    public_agent: str = ""
    # As JSON: what a phone call's session asks of its carrier.
    carrier_action: str = "null"

    def read_carrier_action(self) -> CarrierAction | None:
        return None if self.closed else _CARRIER_ACTIONS.decode(self.carrier_action)

    def read_played(self) -> Position | None:
        return msgspec.json.decode(self.played, type=Position) if self.played else None


class Receipt(Struct, frozen=True, array_like=True):
    """The session's state after an append."""

    written: bool
    input_seq: int
    generation: int
    epoch: int
    unread_bytes: int
    # The time since a worker's last commit.
    ownerless_ms: int
    owner: str
    # Whether the caller is being asked to key in a secret.
    awaits_secret: bool = False
    # The number of the action that the session asks of its carrier, or 0.
    carrier_action: int = 0
    frames_wanted: FramesWanted = FramesWanted.NEVER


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
    # Whether the caller's keys may be a secret, and so go to Redis only encrypted.
    encrypts_keys: bool = False
    _APPEND: ClassVar[str] = "append"

    @classmethod
    def new(cls, shard: Shard, model: str, session_id: str | None = None) -> Self:
        """Redis learns of the attachment only with `create` or `attach`."""
        return cls(shard, session_id or new_call_id(shard.keys.shard), model, secrets.token_hex(8))

    async def create(
        self,
        *,
        tenant: str,
        token_hash: str,
        dialect: str,
        opening: bytes = b"{}",
        record: RecordPlan | None = None,
        hold_ms: int = HOLD_MS,
        public_agent: str = "",
    ) -> None:
        """`opening` is the client's first settings. It is stored as "config" until a worker commits the full ones."""
        await require_room(self.shard, CALL_MEMORY_SHARE)
        keys, model = self.shard.keys, self.model
        others: dict[str, str | list[str]] = {}
        args: dict[str, object] = {"tenant": tenant, "token_hash": token_hash, "dialect": dialect, "model": model}
        args |= {"hold_ms": hold_ms, "ttl_ms": _UNCLAIMED_TTL_MS, "encrypts_keys": self.encrypts_keys}
        args |= {"public_agent": public_agent}
        if record:
            others |= keys.record(self.session_id) | {"tenant_records": keys.tenant_records(tenant)}
            others["exports"], args["record"] = [keys.exports(kind) for kind in record.exports], record.as_argument()
        await self._execute("create", others, opening=Blob(opening), **args)

    async def discard(self, tenant: str = "") -> None:
        """Delete a session that its client never learned of, and so has no input."""
        keys, session_id = self.shard.keys, self.session_id
        own = [*keys_of(keys, session_id), keys.input(session_id, 0)]
        indexes = [keys.pool(PoolId(self.model)), *indexes_of(keys, tenant)]
        await self.shard.execute("discard", {"to_delete": own, "indexes": indexes}, session_id=session_id)

    async def attach(self, identity: Identity, *, paced: bool = False) -> Counters:
        """Take the session over, provided that nobody else has since `identity` was read.

        Until the first append, the owner must not take the silence since the last connection for the caller's.
        """
        reply = await self._execute("attach", {}, replaces=identity.attachment, hold_ms=DOUBTFUL_HOLD_MS, paced=paced)
        state = reply.result(LogState)
        self.generation, self.epoch, self.encrypts_keys = state.generation, state.epoch, identity.encrypts_keys
        return reply.result(Counters)

    async def contest(self) -> None:
        """Count, once, that a resume replaced this attachment while its client was still connected."""
        await self._execute("contest", {}, window_ms=_CONTEST_WINDOW_MS)

    async def keep_repairs(self, repairs: Sequence[Repair]) -> None:
        await self._execute("repair", {}, repairs=msgspec.json.encode(repairs).decode())

    async def append(
        self,
        payloads: Sequence[bytes],
        after: Counters,
        *,
        hold_ms: int = HOLD_MS,
        hung_up: bool = False,
        played: Position | None = None,
    ) -> Receipt:
        """Append the inputs that bring the session to `after`, and hold the attachment for `hold_ms` from now.

        Nothing is written if Redis lacks earlier inputs, which means that a failover lost some.
        Cancelling is safe: inputs that are already there are skipped when they come again.
        """
        while True:
            reply = await self._execute(
                self._APPEND,
                {},
                **as_arguments(payloads),
                generation=self.generation,
                epoch=self.epoch,
                after=(before := after.input_seq - len(payloads)),
                last=after.input_seq,
                client_seq=after.client_seq,
                audio_bytes=after.audio_bytes,
                hold_ms=hold_ms,
                hung_up=hung_up,
                **({"played": msgspec.json.encode(played).decode()} if played else {}),
            )
            receipt = reply.result(Receipt)
            self.generation, self.epoch = receipt.generation, receipt.epoch
            if receipt.written or not before <= receipt.input_seq <= after.input_seq:
                return receipt
            # An interruption has begun another stream, or a write that was cancelled has gone through.
            payloads = payloads[receipt.input_seq - before :]

    def _execute(self, name: str, other_keys: KeyMap, **args: object) -> Awaitable[OperationReply]:
        keys = self.shard.keys
        own = {"session": keys.session(self.session_id), "input": keys.input(self.session_id, self.epoch)}
        return self.shard.execute(
            name,
            {**own, **keys.queue(PoolId(self.model)), **other_keys},
            session_id=self.session_id,
            attachment=self.id,
            **args,
        )
