"""API keys and resume tokens. Only their hashes are kept or stored."""

import hashlib
import hmac
import secrets
from collections.abc import Iterable

_OPEN_TENANT = "open"


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class ApiKeys:
    def __init__(self, keys: Iterable[str]) -> None:
        self._digests = {digest(key) for key in keys}

    def tenant(self, authorization: str | None) -> str | None:
        """Return whom an Authorization header stands for, or None if it is refused."""
        if not self._digests:
            return _OPEN_TENANT
        scheme, _, key = (authorization or "").partition(" ")
        offered = digest(key.strip())
        return offered[:16] if scheme.lower() == "bearer" and offered in self._digests else None


def new_token(session_id: str) -> str:
    """A token names its session, so that it alone is enough to resume."""
    return f"{session_id}.{secrets.token_urlsafe(32)}"


def session_of(token: str) -> str:
    return token.partition(".")[0]


def token_matches(token: str, stored_digest: str) -> bool:
    return hmac.compare_digest(digest(token), stored_digest)
