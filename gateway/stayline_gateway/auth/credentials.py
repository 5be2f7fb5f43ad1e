"""Client secrets and resume tokens. As with API keys, only their hashes are kept or stored."""

import hashlib
import hmac
import re
import secrets

from stayline.domain.errors import Problem

SECRET_PREFIX = "ek_"
BAD_TOKEN = Problem("invalid_resume_token", "This resume token is not valid.", param="resume_token")


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return f"{SECRET_PREFIX}{secrets.token_hex(24)}"


def new_token(session_id: str) -> str:
    """A token names its session, so that it alone is enough to resume."""
    return f"{session_id}.{secrets.token_urlsafe(32)}"


def new_sideband_id() -> str:
    """A sideband's resume token is its call's id, a dot, and this. It is no credential: a resume needs the API key."""
    return f"side_{secrets.token_hex(8)}"


def sideband_of(token: str) -> str | None:
    """None for any token but a sideband's."""
    return sideband_id if re.fullmatch(r"\w*side_[0-9a-f]{16}", sideband_id := token.partition(".")[2]) else None


def session_of(token: str) -> str:
    return token.partition(".")[0]


def token_matches(token: str, stored_digest: str) -> bool:
    return hmac.compare_digest(digest(token), stored_digest)
