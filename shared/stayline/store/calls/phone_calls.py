"""A phone call as its carrier has it, which rings before there is a session and outlasts each stream."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Literal, Self

from msgspec import Struct

from stayline.domain.carrier_actions import ActionOutcome, CarrierAction, SendKeys
from stayline.domain.errors import SessionGoneError
from stayline.store.redis.batcher import Blob, OperationReply, ignore
from stayline.store.redis.keys import new_call_id
from stayline.store.redis.shards import Shard, Store

# A call that comes to us is "ringing" until it is answered, and one that we place is "dialing".
Status = Literal["ringing", "dialing", "answered", "ended"]


class PhoneCallState(Struct, frozen=True):
    tenant: str
    status: Status
    # While it rings: what the carrier has said of the call.
    details: str
    # The ticket admits one stream, and is then replaced.
    ticket: str
    # The SIP status with which it was refused, if it was.
    sip_status: int
    # The time since its ringing should have ended, and since it was answered or its carrier ended an action.
    overdue_ms: int
    stream_due_ms: int
    # The latest of its session's actions that the carrier was given, and how that has ended if it has.
    action: int
    action_kind: Literal["", "keys", "transfer"]
    action_outcome: ActionOutcome | Literal[""]
    # While that action lasts, this admits requests for its briefing.
    action_token: str
    # Of a call that we place: its carrier, and that carrier's id once it is known.
    carrier: str
    carrier_call_id: str
    # The digest of the request for it. Who has asked the carrier, if anybody has, and why the carrier has refused.
    request: str
    placer: str
    failure: str

    @property
    def has_rung_out(self) -> bool:
        return self.overdue_ms >= 0

    @property
    def is_transferred(self) -> bool:
        return (self.action_kind, self.action_outcome) == ("transfer", "done")


@dataclass(frozen=True)
class PhoneCall:
    """A handle on one phone call. Every method raises `SessionGoneError` once the call has expired or been deleted."""

    shard: Shard
    call_id: str

    @classmethod
    def of_call(cls, store: Store, call_id: str) -> Self:
        if (shard := store.shard_of(call_id)) is None:
            raise SessionGoneError("that is no call's id")
        return cls(shard, call_id)

    @classmethod
    async def of_carrier(
        cls, store: Store, name: str, *, tenant: str = "", details: str = "", ring_ms: int = 0
    ) -> Self:
        """The call that its carrier knows as `name`. With `details`, a new one if there is none."""
        shard, carrier_call = carrier_key(store, name)
        call_id = new_call_id(shard.keys.shard)
        keys = {"carrier_call": carrier_call, "phone_call": shard.keys.phone_call(call_id)}
        new = {"tenant": tenant, "details": details, "ring_ms": ring_ms, "ticket": new_ticket()} if details else {}
        reply = await shard.execute("find_phone_call", keys, call_id=call_id, **new)
        return cls.of_call(store, reply.result(dict[str, str])["call_id"])

    async def read(self) -> PhoneCallState:
        return (await self.execute("read_phone_call")).result(PhoneCallState)

    async def settle(self, status: Status, sip_status: int = 0, *, even_if_answered: bool = False) -> PhoneCallState:
        """End the ringing, unless it has ended already. Return the state either way."""
        allowed = ["ringing", "dialing", "answered"] if even_if_answered else ["ringing"]
        reply = await self.execute("settle_phone_call", status=status, sip_status=sip_status, **{"from": allowed})
        return reply.result(PhoneCallState)

    async def announce(self, announcer: str, wait_s: float) -> None:
        """Keep all others from announcing the call for `wait_s`. Raise `FencedError` if another does so now."""
        await self.execute("announce_phone_call", announcer=announcer, wait_ms=int(wait_s * 1000))

    async def give_up_opening(self) -> bool:
        """Whether the call's session may be discarded. If so, a call that we were about to place never will be."""
        return (await self.execute("give_up_opening")).result(dict[str, bool])["is_given_up"]

    async def redeem(self, ticket: str) -> PhoneCallState:
        """Raise `FencedError` unless that is the ticket of a call which has been answered."""
        return (await self.execute("redeem_ticket", ticket=ticket, next_ticket=new_ticket())).result(PhoneCallState)

    async def begin_action(self, action: CarrierAction) -> PhoneCallState:
        """A repeat changes nothing."""
        kind = "keys" if isinstance(action, SendKeys) else "transfer"
        secret = {"token": new_ticket(), "next_ticket": new_ticket()}
        reply = await self.execute("begin_carrier_action", number=action.number, kind=kind, **secret)
        return reply.result(PhoneCallState)

    async def end_action(self, number: int, outcome: ActionOutcome) -> PhoneCallState:
        """This changes nothing unless that action is under way."""
        return (await self.execute("end_carrier_action", number=number, outcome=outcome)).result(PhoneCallState)

    def note_played(self, sound: bytes, *, kept: int, ttl_s: float) -> None:
        """Keep the last pieces of our speech, with which the next stream cancels their echo. Nothing waits for this."""
        keys = {"played": self.shard.keys.played_to_phone(self.call_id)}
        ignore(self.shard.execute("note_played", keys, sound=Blob(sound), kept=kept, ttl_ms=int(ttl_s * 1000)))

    async def read_played(self) -> bytes:
        reply = await self.shard.execute("read_played", {"played": self.shard.keys.played_to_phone(self.call_id)})
        return b"".join(reply.data["pieces"])

    async def execute(self, name: str, **args: object) -> OperationReply:
        keys = self.shard.keys
        own = {"phone_call": keys.phone_call(self.call_id), "record": keys.record(self.call_id)["record"]}
        return await self.shard.execute(name, own, **args)


def carrier_key(store: Store, name: str) -> tuple[Shard, str]:
    """Where the id is kept of the call that its carrier knows as `name`."""
    shard = store.shard_for(digest := hashlib.sha256(name.encode()).hexdigest())
    return shard, shard.keys.carrier_call(digest)


def new_ticket() -> str:
    return secrets.token_hex(24)
