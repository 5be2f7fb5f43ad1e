"""The names of all keys, which are part of the stored format. docs/architecture.md says what each holds.

The hash tag is the shard, so that one command can serve many sessions, on Redis Cluster too.
"""

import re
import secrets
import time

_ID = re.compile(r"([a-z]+)_([0-9a-f]{2})[0-9a-f]{22}")
# The newest version of what is stored. docs/compatibility.md says when it must rise.
FORMAT = 2
MAX_SHARDS = 256
SESSION = "sess"
JOBS, AUDIO = "#jobs", "#audio"


def new_id(prefix: str, shard: int) -> str:
    return f"{prefix}_{shard:02x}{secrets.token_hex(11)}"


def new_call_id(shard: int) -> str:
    """It has the time in it, so calls sort by their `order_of`, and an archive finds one by its id alone."""
    return f"{SESSION}_{shard:02x}{order_at(time.time())}{secrets.token_hex(6)[1:]}"


def order_at(unix_s: float) -> str:
    """It sorts before the `order_of` each call that began then or later."""
    return f"{int(unix_s * 1000):011x}"


def order_of(call_id: str) -> str:
    return call_id[len(SESSION) + 3 :]


def time_of(order: str) -> float:
    return int(order[:11], 16) / 1000


def shard_of(text: str, prefix: str = SESSION) -> int | None:
    """Return the shard that an id names, or None if `text` is not a valid id and so must not go into a key."""
    match = _ID.fullmatch(text)
    return int(match[2], 16) if match and match[1] == prefix else None


def for_jobs(name: str) -> str:
    """A model's or a worker's name for Responses jobs, which have pools and leases apart from those of calls."""
    return name + JOBS


def for_audio(name: str) -> str:
    """The name to give `for_jobs` for the jobs of the audio routes, which have pools and leases of their own too."""
    return name + AUDIO


class Keys:
    def __init__(self, shard: int) -> None:
        self.shard = shard
        self._prefix = f"sl:{{{shard}}}:"

    def session(self, session_id: str) -> str:
        return self._prefix + session_id

    def input(self, session_id: str, epoch: int) -> str:
        return f"{self._prefix}{session_id}:in:{epoch}"

    def output(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:out"

    def items(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:items"

    def recording(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:audio"

    def said(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:said"

    def sideband(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:side"

    def line(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:line"

    def carrier_call(self, digest: str) -> str:
        return f"{self._prefix}carrier:{digest}"

    def record(self, session_id: str) -> dict[str, str]:
        """The keys that outlast a call."""
        return {name: f"{self._prefix}{session_id}:{name}" for name in ("record", "items", "facts", "sound")}

    def delegated_jobs(self, session_id: str) -> str:
        return f"{self._prefix}{session_id}:jobs"

    def dormant(self) -> str:
        return f"{self._prefix}dormant"

    def deleted_at(self) -> str:
        return f"{self._prefix}deleted"

    def rewriting(self) -> str:
        return f"{self._prefix}rewriting"

    def tenant_records(self, tenant: str) -> str:
        return f"{self._prefix}records:{tenant}"

    def chores(self, kind: str) -> str:
        return f"{self._prefix}chores:{kind}"

    def failing_chores(self, kind: str) -> str:
        return f"{self._prefix}failing:{kind}"

    def backlog(self) -> str:
        return f"{self._prefix}backlog"

    def pool(self, model: str) -> str:
        return f"{self._prefix}pool:{model}"

    def pool_signal(self, model: str) -> str:
        return f"{self._prefix}bell:{model}"

    def queue(self, model: str) -> dict[str, str]:
        """The keys of an operation that may put a session into the pool."""
        return {"pool": self.pool(model), "signal": self.pool_signal(model)}

    def workers(self, model: str) -> str:
        return f"{self._prefix}workers:{model}"

    def current_workers(self, model: str) -> str:
        return f"{self._prefix}workers2:{model}"

    def old_gateways(self) -> str:
        return f"{self._prefix}gateways1"

    def fleet(self, model: str) -> dict[str, str]:
        """The keys that tell whether a process of 0.1.0 is about."""
        workers = {"workers": self.workers(model), "current_workers": self.current_workers(model)}
        return workers | {"old_gateways": self.old_gateways()}

    def survivors(self, model: str) -> str:
        return f"{self._prefix}survivors:{model}"

    def with_room(self, model: str) -> str:
        return f"{self._prefix}room:{model}"

    def owned(self, worker_id: str) -> str:
        return f"{self._prefix}owned:{worker_id}"

    def models(self) -> str:
        return f"{self._prefix}models"

    def offer(self, model: str) -> str:
        return f"{self._prefix}offer:{model}"

    def pools(self) -> str:
        return f"{self._prefix}pools"

    def worker_info(self, worker_id: str) -> str:
        return f"{self._prefix}card:{worker_id}"

    def tenant_calls(self, tenant: str) -> str:
        return f"{self._prefix}seats:{tenant}"

    def tenant_slots(self, tenant: str, model: str) -> str:
        return f"{self._prefix}slots:{tenant}:{model}"

    def key_owners(self) -> str:
        return f"{self._prefix}owners"

    def tenant_jobs(self, tenant: str, model: str) -> str:
        return f"{self._prefix}turns:{tenant}:{model}"

    def secret(self, digest: str) -> str:
        return f"{self._prefix}secret:{digest}"

    def guarded_secret(self, digest: str) -> str:
        """For a secret with rules that 0.1.0 would ignore, and that it therefore must not find."""
        return f"{self._prefix}secret2:{digest}"

    def secret_uses(self, digest: str) -> str:
        return f"{self._prefix}uses:{digest}"

    def wake(self, reader_id: str) -> str:
        return f"{self._prefix}wake:{reader_id}"
