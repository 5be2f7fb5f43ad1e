"""The names of all keys. The hash tag is the shard, so that one command can serve many sessions."""

import re
import secrets
from dataclasses import dataclass

_SESSION_ID = re.compile(r"sess_([0-9a-f]{2})[0-9a-f]{22}")
MAX_SHARDS = 256


def new_session_id(shard: int) -> str:
    return f"sess_{shard:02x}{secrets.token_hex(11)}"


def shard_of(session_id: str) -> int | None:
    """Return the shard that an id names, or None for text that is no session id and must not enter a key."""
    match = _SESSION_ID.fullmatch(session_id)
    return int(match[1], 16) if match else None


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

    def wake(self, reader_id: str) -> str:
        return self._key(f"wake:{reader_id}")
