"""The names of all keys. The hash tag is the shard, so that one command can serve many sessions."""

import re
import secrets
from dataclasses import dataclass

_ID = re.compile(r"([a-z]+)_([0-9a-f]{2})[0-9a-f]{22}")
# The version of all that is stored. docs/compatibility.md says when it must rise.
FORMAT = 1
MAX_SHARDS = 256
SESSION = "sess"
JOBS = "#jobs"


def new_id(prefix: str, shard: int) -> str:
    return f"{prefix}_{shard:02x}{secrets.token_hex(11)}"


def shard_of(text: str, prefix: str = SESSION) -> int | None:
    """Return the shard that an id names, or None for text that is no such id and must not enter a key."""
    match = _ID.fullmatch(text)
    return int(match[2], 16) if match and match[1] == prefix else None


def for_jobs(name: str) -> str:
    """Responses jobs have pools, leases and owners of their own, under a model's or a worker's name with this mark."""
    return name + JOBS


@dataclass(frozen=True)
class Keys:
    shard: int

    def _key(self, name: str) -> str:
        return f"sl:{{{self.shard}}}:{name}"

    def session(self, session_id: str) -> str:
        return self._key(session_id)

    def input(self, session_id: str, epoch: int) -> str:
        return self._key(f"{session_id}:in:{epoch}")

    def output(self, session_id: str) -> str:
        return self._key(f"{session_id}:out")

    def items(self, session_id: str) -> str:
        return self._key(f"{session_id}:items")

    def recording(self, session_id: str) -> str:
        return self._key(f"{session_id}:audio")

    def pool(self, model: str) -> str:
        return self._key(f"pool:{model}")

    def bell(self, model: str) -> str:
        return self._key(f"bell:{model}")

    def queue(self, model: str) -> dict[str, str]:
        """The keys of an operation that may put a session into the pool."""
        return {"pool": self.pool(model), "bell": self.bell(model)}

    def workers(self, model: str) -> str:
        return self._key(f"workers:{model}")

    def room(self, model: str) -> str:
        return self._key(f"room:{model}")

    def owned(self, worker_id: str) -> str:
        return self._key(f"owned:{worker_id}")

    def models(self) -> str:
        return self._key("models")

    def offer(self, model: str) -> str:
        return self._key(f"offer:{model}")

    def pools(self) -> str:
        return self._key("pools")

    def card(self, worker_id: str) -> str:
        return self._key(f"card:{worker_id}")

    def seats(self, tenant: str) -> str:
        return self._key(f"seats:{tenant}")

    def turns(self, tenant: str, model: str) -> str:
        return self._key(f"turns:{tenant}:{model}")

    def secret(self, digest: str) -> str:
        return self._key(f"secret:{digest}")

    def wake(self, reader_id: str) -> str:
        return self._key(f"wake:{reader_id}")
