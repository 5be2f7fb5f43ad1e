"""Who a request is from, and whether it may come in."""

import asyncio
import contextlib
import ipaddress
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from starlette.requests import HTTPConnection

from stayline.domain.config import ConfigPatch
from stayline.domain.errors import CallError, CloseCode, Problem, StoreError
from stayline.store.redis.shards import Store
from stayline.store.tenants import find_secret
from stayline_gateway.auth.credentials import SECRET_PREFIX, ApiKeys, digest
from stayline_gateway.auth.rates import TokenBucket
from stayline_gateway.http.errors import NO_STORE

UNAUTHORIZED = Problem("invalid_api_key", "Send a valid API key as 'Authorization: Bearer KEY'.")
_FOREIGN = Problem("origin_not_allowed", "A page of that origin may not use this server: see --allow-origin.")
_SUBPROTOCOL = "openai-insecure-api-key."
_SECRET_WAIT_S = 2.0


class Grant(Struct, frozen=True):
    """What a key or a client secret stands for."""

    tenant: str
    # The settings with which a secret's sessions open.
    patch: ConfigPatch = ConfigPatch()


@dataclass(frozen=True)
class AccessRules:
    keys: ApiKeys
    origins: Collection[str]
    # For each key, on each gateway.
    requests_per_s: float


class Access:
    """Its methods raise `CallError`."""

    def __init__(self, store: Store, rules: AccessRules) -> None:
        self._store = store
        self._rules = rules
        self._buckets = {tenant: TokenBucket(rules.requests_per_s) for tenant in rules.keys.tenants}

    def tenant(self, request: HTTPConnection) -> str:
        """For HTTP, which takes only a real key, and only from a header."""
        self.check_origin(request)
        if (tenant := self._rules.keys.tenant(_from_headers(request))) is None:
            raise CallError(UNAUTHORIZED)
        self.charge(tenant)
        return tenant

    async def grant(self, socket: HTTPConnection) -> Grant | Problem:
        """For a socket. One without a grant can still resume, and meets the problem only if it tries more."""
        offered = (name for name in socket.scope["subprotocols"] if name.startswith(_SUBPROTOCOL))
        key = (
            _from_headers(socket)
            or next(offered, "").removeprefix(_SUBPROTOCOL)
            or socket.query_params.get("api_key", "")
        )
        keys = self._rules.keys
        if keys.has(key) or not key.startswith(SECRET_PREFIX):
            return Grant(tenant) if (tenant := keys.tenant(key)) else UNAUTHORIZED
        try:
            found = await asyncio.wait_for(find_secret(self._store, digest(key)), _SECRET_WAIT_S)
        except (TimeoutError, StoreError):
            return NO_STORE
        # A secret goes with the key that made it.
        if found and (grant := msgspec.json.decode(found, type=Grant)).tenant in self._buckets:
            return grant
        return Problem(UNAUTHORIZED.code, "This client secret has expired, or was never valid.")

    def charge(self, tenant: str) -> None:
        if not self._buckets[tenant].try_consume(1):
            message = f"A key may make {self._rules.requests_per_s:g} requests a second on each gateway."
            raise CallError(Problem("rate_limit_exceeded", message, "rate_limit_error"), CloseCode.TRY_LATER)

    def surcharge(self, tenant: str, requests: int) -> None:
        """A request has turned out to cost as much as so many more. The next ones pay for that."""
        self._buckets[tenant].consume(requests)

    def check_origin(self, request: HTTPConnection) -> None:
        """Any page can open a socket to any server. That is harmless only where it needs a key as well."""
        origin, rules = request.headers.get("origin"), self._rules
        if origin is None or "*" in rules.origins or origin.lower() in rules.origins:
            return
        with contextlib.suppress(ValueError):
            page = urlsplit(origin.lower())
            is_ours = page.netloc == request.headers.get("host", "").lower()
            # Whoever owns a name can point it at this server, and so make their page ours.
            if (is_ours or not rules.origins) if rules.keys else (is_ours and _is_nobodys_name(page.hostname or "")):
                return
        raise CallError(_FOREIGN)


def _from_headers(request: HTTPConnection) -> str:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    return (key if scheme.lower() == "bearer" else request.headers.get("api-key", "")).strip()


def _is_nobodys_name(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return True
    return host == "localhost"
