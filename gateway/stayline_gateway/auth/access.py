"""Which tenant a request is from, and whether its origin and its rate are allowed."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from stayline.domain.config import ConfigPatch
from stayline.domain.errors import CallError, Problem, StoreError
from stayline.store.redis.shards import Store
from stayline.store.tenants import find_secret
from stayline_gateway.auth.credentials import SECRET_PREFIX, digest
from stayline_gateway.auth.rates import TokenBucket
from stayline_gateway.store_errors import STORE_UNAVAILABLE

_BAD_KEY = Problem("invalid_api_key", "Send a valid API key as 'Authorization: Bearer KEY'.")
SPENT_SECRET = Problem(_BAD_KEY.code, "This client secret has opened as many calls as its 'max_uses' allows.")
_BAD_ORIGIN = Problem("origin_not_allowed", "A page of that origin may not use this server: see --allow-origin.")
_SECRET_LOOKUP_WAIT_S = 2.0
# On a gateway without keys, all clients are this one tenant.
_KEYLESS_TENANT = "open"


class Grant(Struct, frozen=True):
    """What a valid API key or client secret gives: a tenant, and for a secret the settings that its calls open with."""

    tenant: str
    patch: ConfigPatch = ConfigPatch()
    # For the records of its calls.
    metadata: dict[str, str] | None = None
    max_uses: int | None = None
    # The digest of the secret that it was found by. Empty for an API key.
    secret: str = ""

    def for_test(self) -> "Grant":
        """Its calls are marked as tests in their records. The holder of a client secret cannot mark any."""
        return self if self.secret else msgspec.structs.replace(self, metadata=(self.metadata or {}) | {"test": "true"})


class Access:
    """Its checks raise `CallError`. `requests_per_s` is for each key, on this gateway."""

    def __init__(self, store: Store, keys: Collection[str], origins: Collection[str], requests_per_s: float) -> None:
        self._store = store
        # Each API key is a tenant, found by the key's hash.
        self._keys = {hashed: hashed[:16] for hashed in map(digest, keys)}
        self._origins = origins
        self._requests_per_s = requests_per_s
        self._buckets = {tenant: TokenBucket(requests_per_s) for tenant in self._keys.values() or [_KEYLESS_TENANT]}

    @property
    def tenants(self) -> list[str]:
        return list(self._buckets)

    def admit(self, headers: Mapping[str, str], *, refuses_secrets: bool = False) -> str:
        """Check a request to the HTTP API, which takes no client secrets, and return its tenant.

        A gateway without keys takes any text for a key, but with `refuses_secrets` none that looks like a secret.
        """
        self.check_origin(headers)
        if (tenant := self._tenant_of(key := key_in(headers))) is None or (refuses_secrets and self.is_secret(key)):
            raise CallError(_BAD_KEY)
        self.charge(tenant)
        return tenant

    def is_secret(self, key: str) -> bool:
        return key.startswith(SECRET_PREFIX) and digest(key) not in self._keys

    async def grant(self, key: str) -> Grant | Problem:
        """Check a caller's API key or client secret. A refusal is returned, not raised, as a resume needs no key."""
        if not self.is_secret(key):
            return Grant(tenant) if (tenant := self._tenant_of(key)) else _BAD_KEY
        try:
            found, uses = await asyncio.wait_for(find_secret(self._store, digest(key)), _SECRET_LOOKUP_WAIT_S)
        except (TimeoutError, StoreError):
            return STORE_UNAVAILABLE
        # A secret is valid only while the API key that made it is.
        if found and (grant := msgspec.json.decode(found, type=Grant)).tenant in self._buckets:
            is_spent = grant.max_uses is not None and uses >= grant.max_uses
            return SPENT_SECRET if is_spent else msgspec.structs.replace(grant, secret=digest(key))
        return Problem(_BAD_KEY.code, "This client secret has expired, or was never valid.")

    def charge(self, tenant: str) -> None:
        """Count one request, or refuse it if the tenant is over its rate."""
        if not self._buckets[tenant].try_consume(1):
            message = f"A key may make {self._requests_per_s:g} requests a second on each gateway."
            raise CallError(Problem("rate_limit_exceeded", message, "rate_limit_error"))

    def surcharge(self, tenant: str, requests: int) -> None:
        """Count a costly request as `requests` more. It is still served, but later ones may be refused."""
        self._buckets[tenant].consume(requests)

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """A browser lets any page open a WebSocket to any server, so the server has to check the page's origin."""
        origin = headers.get("origin")
        if origin is None or "*" in self._origins or origin.lower() in self._origins:
            return
        with contextlib.suppress(ValueError):
            page = urlsplit(origin.lower())
            same_origin = page.netloc == headers.get("host", "").lower()
            if self._keys and (same_origin or not self._origins):
                return
            # Without keys, a matching host is not enough: anyone can point a DNS name here (DNS rebinding).
            if same_origin and (page.hostname == "localhost" or ipaddress.ip_address(page.hostname or "")):
                return
        raise CallError(_BAD_ORIGIN)

    def _tenant_of(self, key: str) -> str | None:
        return self._keys.get(digest(key)) if self._keys else _KEYLESS_TENANT


def key_in(headers: Mapping[str, str]) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return (key if scheme.lower() == "bearer" else headers.get("api-key", "")).strip()
