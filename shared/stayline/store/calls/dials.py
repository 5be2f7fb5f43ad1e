"""The phone calls that we place: which call a request stands for, who may place it, and which still ring."""

import secrets
from typing import Literal

from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState, carrier_key, new_ticket
from stayline.store.redis.keys import new_call_id
from stayline.store.redis.shards import Shard, Store

# How long a request's key names its call.
_KEY_TTL_MS = 24 * 3600 * 1000
# A call that nobody has placed by then has lost its gateway, and its request was not repeated.
_PLACE_WITHIN_MS = 15_000


async def find(store: Store, key: str, *, tenant: str, carrier: str, request: str, replaces: str = "") -> PhoneCall:
    """The call that the digest `key` names. If it names none, or the call `replaces`, it now names a new one."""
    shard = store.shard_for(key)
    call_id, keys = new_call_id(shard.keys.shard), shard.keys
    reply = await shard.execute(
        "find_dial",
        {"dial_request": keys.dial_request(key), "phone_call": keys.phone_call(call_id), "dialing": keys.dialing()},
        call_id=call_id,
        replaces=replaces,
        tenant=tenant,
        carrier=carrier,
        request=request,
        ticket=new_ticket(),
        place_within_ms=_PLACE_WITHIN_MS,
    )
    return PhoneCall(shard, reply.result(dict[str, str])["call_id"])


async def claim(call: PhoneCall, key: str, ring_s: float) -> bool:
    """Whether it is for us to ask the carrier for the call. That is so only once."""
    keys = {"dial_request": call.shard.keys.dial_request(key), "phone_call": call.shard.keys.phone_call(call.call_id)}
    placer, times = secrets.token_hex(8), {"ring_ms": int(ring_s * 1000), "key_ttl_ms": _KEY_TTL_MS}
    reply = await call.shard.execute("claim_dial", keys, call_id=call.call_id, placer=placer, **times)
    return reply.result(PhoneCallState).placer == placer


async def settle(call: PhoneCall, status: Literal["answered", "ended"]) -> bool:
    """End the call's ringing. Return False if that had ended already."""
    return (await call.execute("settle_dial", status=status)).result(dict[str, bool])["is_first"]


async def note_placed(store: Store, call: PhoneCall, carrier: str, carrier_call_id: str) -> None:
    """From now on, the call is found by its carrier's id too."""
    shard, key = carrier_key(store, f"{carrier}:{carrier_call_id}")
    await shard.execute("name_phone_call", {"carrier_call": key}, call_id=call.call_id)
    await call.execute("note_dial", carrier_call_id=carrier_call_id)


async def note_refusal(call: PhoneCall, failure: str) -> None:
    await call.execute("note_dial", failure=failure)


async def take_due(shard: Shard, count: int, wait_s: float) -> list[PhoneCall]:
    """The calls that are due for a look. Each is due again after `wait_s`, in case its gateway dies."""
    keys = {"dialing": shard.keys.dialing()}
    reply = await shard.execute("take_due_dials", keys, count=count, wait_ms=int(wait_s * 1000))
    return [PhoneCall(shard, call_id) for call_id in reply.texts("ids")]


async def put_off(call: PhoneCall, wait_s: float | None) -> None:
    """With None, the call needs no further look."""
    wait = {} if wait_s is None else {"wait_ms": int(wait_s * 1000)}
    await call.shard.execute("put_off_dial", {"dialing": call.shard.keys.dialing()}, call_id=call.call_id, **wait)
