"""API keys, client secrets and resume tokens. Only their hashes are kept or stored."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable

SECRET_PREFIX = "ek_"
_OPEN_TENANT = "open"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class ApiKeys:
    """Each is a tenant. Without any, everyone is the same tenant."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._tenants = {hashed: hashed[:16] for hashed in map(digest, keys)}

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def has(self, key: str) -> bool:
        return digest(key) in self._tenants

    def tenant(self, key: str) -> str | None:
        return self._tenants.get(digest(key)) if self else _OPEN_TENANT

    @property
    def tenants(self) -> list[str]:
        return list(self._tenants.values()) or [_OPEN_TENANT]


def new_secret() -> str:
    return f"{SECRET_PREFIX}{secrets.token_hex(24)}"


def new_token(session_id: str) -> str:
    """A token names its session, so that it alone is enough to resume."""
    return f"{session_id}.{secrets.token_urlsafe(32)}"


def session_of(token: str) -> str:
    return token.partition(".")[0]


def token_matches(token: str, stored_digest: str) -> bool:
    return hmac.compare_digest(digest(token), stored_digest)
