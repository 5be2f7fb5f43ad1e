"""The names of all keys, which are part of the stored format. docs/architecture.md says what each holds.

The hash tag is the shard, so that one command can serve many sessions, on Redis Cluster too.
"""

import re
import secrets

_ID = re.compile(r"([a-z]+)_([0-9a-f]{2})[0-9a-f]{22}")
# The newest version of what is stored. docs/compatibility.md says when it must rise.
FORMAT = 2
MAX_SHARDS = 256
SESSION = "sess"
JOBS, AUDIO = "#jobs", "#audio"


def new_id(prefix: str, shard: int) -> str:
    return f"{prefix}_{shard:02x}{secrets.token_hex(11)}"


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

    def tenant_jobs(self, tenant: str, model: str) -> str:
        return f"{self._prefix}turns:{tenant}:{model}"

    def secret(self, digest: str) -> str:
        return f"{self._prefix}secret:{digest}"

    def wake(self, reader_id: str) -> str:
        return f"{self._prefix}wake:{reader_id}"
