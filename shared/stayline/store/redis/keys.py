"""The names of all keys, which are part of the stored format. docs/architecture.md says what each holds.

The hash tag is the shard, so that one command can serve many sessions, on Redis Cluster too.
"""

import re
import secrets
import time
from typing import Literal, NamedTuple, Self

_ID = re.compile(r"([a-z]+)_([0-9a-f]{2})[0-9a-f]{22}")
# The newest version of what is stored. docs/compatibility.md says when it must rise.
FORMAT = 3
MAX_SHARDS = 256
SESSION = "sess"


def new_id(prefix: str, shard: int) -> str:
    return f"{prefix}_{shard:02x}{secrets.token_hex(11)}"


def new_call_id(shard: int) -> str:
    """The id has the time in it, so calls sort by their `order_of`, and an archive finds one by its id alone."""
    return f"{SESSION}_{shard:02x}{order_at(time.time())}{secrets.token_hex(6)[1:]}"


def order_at(unix_s: float) -> str:
    """A text that sorts before the `order_of` each call that began then or later."""
    return f"{int(unix_s * 1000):011x}"


def order_of(call_id: str) -> str:
    return call_id[len(SESSION) + 3 :]


def time_of(order: str) -> float:
    return int(order[:11], 16) / 1000


def shard_of(text: str, prefix: str = SESSION) -> int | None:
    """Return the shard that an id names, or None if `text` is not a valid id and so must not go into a key."""
    match = _ID.fullmatch(text)
    return int(match[2], 16) if match and match[1] == prefix else None


PoolKind = Literal["calls", "responses", "audio"]
# In Redis, the name of a pool and the names of its workers end with these.
_SUFFIXES: dict[PoolKind, str] = {"calls": "", "responses": "#jobs", "audio": "#audio#jobs"}
_KINDS = {suffix: kind for kind, suffix in _SUFFIXES.items()}


class PoolId(NamedTuple):
    """One kind of work for one model. Each pool has a queue, and workers with leases, of its own."""

    model: str
    kind: PoolKind = "calls"

    @classmethod
    def decode(cls, stored: str) -> Self:
        model, *suffix = stored.partition("#")
        return cls(model, _KINDS["".join(suffix)])

    def encode(self) -> str:
        return self.encode_worker(self.model)

    def encode_worker(self, worker_id: str) -> str:
        return worker_id + _SUFFIXES[self.kind]

    def decode_worker(self, stored: str) -> str:
        return stored.removesuffix(_SUFFIXES[self.kind])


class Keys:
    def __init__(self, shard: int) -> None:
        self.shard = shard
        self.prefix = f"sl:{{{shard}}}:"

    def session(self, session_id: str) -> str:
        return self.prefix + session_id

    def input(self, session_id: str, epoch: int) -> str:
        return f"{self.prefix}{session_id}:in:{epoch}"

    def output(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:out"

    def items(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:items"

    def retained(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:audio"

    def said(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:said"

    def images(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:images"

    def sideband(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:side"

    def phone_call(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:line"

    def played_to_phone(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:played"

    def carrier_call(self, digest: str) -> str:
        return f"{self.prefix}carrier:{digest}"

    def dial_request(self, digest: str) -> str:
        return f"{self.prefix}dial:{digest}"

    def dialing(self) -> str:
        return f"{self.prefix}dialing"

    def record(self, session_id: str) -> dict[str, str]:
        """The keys that outlast a call."""
        suffixes = {"record": "record", "items": "items", "events": "facts", "sound": "sound"}
        suffixes |= {"kept_images": "kept-images", "waiting_images": "waiting-images"}
        return {name: f"{self.prefix}{session_id}:{suffix}" for name, suffix in suffixes.items()}

    def delegated_jobs(self, session_id: str) -> str:
        return f"{self.prefix}{session_id}:jobs"

    def dormant(self) -> str:
        return f"{self.prefix}dormant"

    def deleted_at(self) -> str:
        return f"{self.prefix}deleted"

    def rewriting(self) -> str:
        return f"{self.prefix}rewriting"

    def tenant_records(self, tenant: str) -> str:
        return f"{self.prefix}records:{tenant}"

    def exports(self, kind: str) -> str:
        return f"{self.prefix}chores:{kind}"

    def failing_exports(self, kind: str) -> str:
        return f"{self.prefix}failing:{kind}"

    def agent_totals(self, tenant: str, agent: str, day: int) -> str:
        return f"{self.prefix}totals:{tenant}:{agent}:{day}"

    def agent_days(self, tenant: str, agent: str) -> str:
        return f"{self.prefix}days:{tenant}:{agent}"

    def outcome_slots(self, model: str) -> str:
        return f"{self.prefix}outcomes:{model}"

    def backlog(self) -> str:
        return f"{self.prefix}backlog"

    def pool(self, pool: PoolId) -> str:
        return f"{self.prefix}pool:{pool.encode()}"

    def pool_signal(self, pool: PoolId) -> str:
        return f"{self.prefix}bell:{pool.encode()}"

    def queue(self, pool: PoolId) -> dict[str, str]:
        """The keys of an operation that may put a session into the pool."""
        return {"pool": self.pool(pool), "signal": self.pool_signal(pool)}

    def workers(self, pool: PoolId) -> str:
        return f"{self.prefix}workers:{pool.encode()}"

    def survivors(self, pool: PoolId) -> str:
        return f"{self.prefix}survivors:{pool.encode()}"

    def with_room(self, pool: PoolId) -> str:
        return f"{self.prefix}room:{pool.encode()}"

    def owned(self, pool: PoolId, worker_id: str) -> str:
        return f"{self.prefix}owned:{pool.encode_worker(worker_id)}"

    def models(self) -> str:
        return f"{self.prefix}models"

    def offer(self, pool: PoolId) -> str:
        return f"{self.prefix}offer:{pool.encode()}"

    def pools(self) -> str:
        return f"{self.prefix}pools"

    def worker_info(self, worker_id: str) -> str:
        return f"{self.prefix}card:{worker_id}"

    def tenant_calls(self, tenant: str) -> str:
        return f"{self.prefix}seats:{tenant}"

    def tenant_slots(self, tenant: str, model: str) -> str:
        return f"{self.prefix}slots:{tenant}:{model}"

    def public_calls(self, tenant: str, count: str) -> str:
        return f"{self.prefix}public:{tenant}:{count}"

    def key_owners(self) -> str:
        return f"{self.prefix}owners"

    def tenant_jobs(self, tenant: str, pool: PoolId) -> str:
        return f"{self.prefix}turns:{tenant}:{pool.encode()}"

    def agents(self, tenant: str) -> str:
        return f"{self.prefix}agents:{tenant}"

    def knowledge(self, tenant: str, digest: str) -> str:
        return f"{self.prefix}knowledge:{tenant}:{digest}"

    def secret(self, digest: str) -> str:
        return f"{self.prefix}secret:{digest}"

    def secret_uses(self, digest: str) -> str:
        return f"{self.prefix}uses:{digest}"

    def wake(self, reader_id: str) -> str:
        return f"{self.prefix}wake:{reader_id}"
