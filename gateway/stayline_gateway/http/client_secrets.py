"""Short-lived stand-ins for an API key, which an application's server makes for its pages and phones."""

import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from stayline.dialects import BETA, REALTIME, Dialect
from stayline.domain import commands
from stayline.domain.config import Config, ConfigPatch
from stayline.domain.validation import Json, Name, validate
from stayline.store.redis.keys import SESSION, new_id
from stayline.store.redis.shards import Store
from stayline.store.tenants import keep_secret
from stayline_gateway.auth import credentials
from stayline_gateway.auth.access import Grant


class _Expiry(Struct):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Meta(ge=10, le=7200)] = 600


class _Lifetime(Struct):
    expires_after: _Expiry | None = None
    # As the beta route for transcription has it.
    expires_at: _Expiry | None = None

    @property
    def seconds(self) -> int:
        return (self.expires_after or self.expires_at or _Expiry()).seconds


class _Ga(_Lifetime):
    session: Json | None = None


class _Beta(Struct):
    client_secret: _Lifetime | None = None


class _Named(Struct):
    model: Name | None = None


async def issue(store: Store, tenant: str, body: Json) -> Json:
    asked = validate(body, _Ga)
    secret, session = await _issue(store, tenant, REALTIME, asked.session or {}, asked.seconds)
    return secret | {"session": session}


async def issue_beta(store: Store, tenant: str, body: Json, kind: str) -> Json:
    lifetime = validate(body, _Beta).client_secret or _Lifetime()
    secret, session = await _issue(store, tenant, BETA, body | {"type": kind}, lifetime.seconds)
    return session | {"client_secret": secret}


async def _issue(store: Store, tenant: str, dialect: Dialect, settings: Json, seconds: int) -> tuple[Json, Json]:
    """The secret, and a session as it would open with it. Each that does gets an id of its own."""
    (update,) = dialect.decode({"type": "session.update", "session": settings})
    assert isinstance(update, commands.UpdateSession)
    patch: ConfigPatch = update.patch
    if model := validate(settings, _Named, "session").model:
        patch = msgspec.structs.replace(patch, requested_model=model)
    value, served = credentials.new_secret(), await store.any_shard().models()
    await keep_secret(store, credentials.digest(value), msgspec.json.encode(Grant(tenant, patch)), seconds)
    config = Config(model if model and model in served else next(iter(served), "")).patched(patch)
    session = dialect.encoder(new_id(SESSION, 0)).session(config, 0)
    return {"value": value, "expires_at": int(time.time()) + seconds}, session
