"""The routes that issue client secrets: short-lived stand-ins for an API key, for browsers and mobile apps."""

import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from stayline.agents.names import names_an_agent, refuse_settings_beside
from stayline.agents.testing import AgentTest
from stayline.agents.variables import Variables
from stayline.dialects import BETA, REALTIME, Dialect
from stayline.dialects.base import patch_of
from stayline.domain.config import Config
from stayline.domain.errors import CallError, Refusal
from stayline.domain.limits import MAX_SECRET_USES
from stayline.domain.rights.locking import masked
from stayline.domain.rights.tool_rights import check_labels
from stayline.domain.validation import Json, Metadata, non_null, validate
from stayline.store.redis.keys import SESSION, new_id
from stayline.store.redis.shards import Store
from stayline.store.tenants import keep_secret
from stayline_gateway.agents.service import AgentService
from stayline_gateway.auth import credentials
from stayline_gateway.auth.access import ClientSecret
from stayline_gateway.http.routing import Api, ApiRequest
from stayline_gateway.models import choose_model


class _Expiry(Struct):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Meta(ge=10, le=7200)] = 600


class _Lifetime(Struct):
    expires_after: _Expiry | None = None
    # The same field, as the beta route for transcription names it.
    expires_at: _Expiry | None = None

    @property
    def seconds(self) -> int:
        return (self.expires_after or self.expires_at or _Expiry()).seconds


class _Rules(Struct):
    locked: bool | None = None
    max_uses: Annotated[int, Meta(ge=1, le=MAX_SECRET_USES)] | None = None
    metadata: Metadata | None = None
    variables: Variables | None = None
    test: AgentTest | None = None


class _Body(_Lifetime):
    session: Json | None = None


class _BetaBody(Struct):
    client_secret: _Lifetime | None = None


_Issue = Callable[[ApiRequest, Dialect, Json, int], Awaitable[tuple[Json, Json]]]


def mount(api: Api, store: Store, agents: AgentService, default_model: str | None) -> None:
    issue = partial(_issue, store, agents, default_model)
    api.add("POST", "/v1/realtime/client_secrets", partial(_create, issue), with_body=True)
    for route, kind in (("sessions", "realtime"), ("transcription_sessions", "transcription")):
        api.add("POST", f"/v1/realtime/{route}", partial(_create_beta, issue, kind), with_body=True)


async def _create(issue: _Issue, request: ApiRequest) -> Json:
    body = validate(request.body, _Body)
    # A session's unknown fields are ignored, and a secret that was meant to be locked must not come out open.
    for name in {"locked", "max_uses", "variables", "test"}.intersection(body.session or ()):
        raise Refusal("unknown_parameter", f"'{name}' belongs beside 'session', not inside it.", f"session.{name}")
    secret, session = await issue(request, REALTIME, body.session or {}, body.seconds)
    return secret | {"session": session}


async def _create_beta(issue: _Issue, kind: str, request: ApiRequest) -> Json:
    lifetime = validate(request.body, _BetaBody).client_secret or _Lifetime()
    secret, session = await issue(request, BETA, request.body | {"type": kind}, lifetime.seconds)
    return session | {"client_secret": secret}


async def _issue(
    store: Store,
    agents: AgentService,
    default_model: str | None,
    request: ApiRequest,
    dialect: Dialect,
    settings: Json,
    ttl_s: int,
) -> tuple[Json, Json]:
    """Return the secret, and a preview of the sessions that it opens. The preview's id belongs to no real session."""
    patch, rules = patch_of(dialect, settings), validate(request.body, _Rules)
    patch = shown = msgspec.structs.replace(patch, locked=rules.locked or msgspec.UNSET)
    grant, about_test = dataclasses.replace(request.grant, metadata=rules.metadata, variables=rules.variables or {}), {}
    if is_agent := names_an_agent(patch.requested_model):
        _check_for_agent(dialect, settings, rules)
        if rules.test:
            team, outline = await agents.prepare_test(grant, patch.requested_model or "", rules.test)
            grant = dataclasses.replace(grant.for_test(), test_team=tuple(team))
            about_test = {"test": msgspec.to_builtins(outline)}
        # The version is chosen again when a call opens. This finds a mistake now, where the backend sees it.
        shown = await agents.settings_for(grant, patch)
    elif name := "variables" if rules.variables else "test" if rules.test else None:
        raise Refusal("invalid_value", f"Only a secret for an agent takes '{name}'.", name)
    model = shown.requested_model or ""
    check_labels(patch, request.tenant.tool_servers)
    shard = await store.any_shard()
    with contextlib.suppress(CallError):  # A worker may be there by the time that the secret is used.
        model = await choose_model(shard, model, await shard.models(), default_model, "worker_unavailable")
    # A secret's hash decides its shard, which must be one that answers.
    while store.shard_for(credentials.digest(value := credentials.new_secret())) is not shard:
        pass
    secret = ClientSecret(grant.key_id, patch, grant.metadata, rules.max_uses, dict(grant.variables), grant.test_team)
    await keep_secret(store, credentials.digest(value), msgspec.json.encode(secret), ttl_s)
    config = Config(model).patched(shown)
    # A backend often hands this whole answer to the browser, so it shows an agent as a caller sees it.
    session = dialect.encoder(new_id(SESSION, 0)).session(masked(config) if is_agent else config, 0)
    if is_agent:
        session["model"] = patch.requested_model
    return {
        "value": value,
        "expires_at": int(time.time()) + ttl_s,
        **non_null(rules, "variables", "test"),
        **about_test,
    }, session


def _check_for_agent(dialect: Dialect, settings: Json, rules: _Rules) -> None:
    if rules.locked is False:
        raise Refusal("invalid_value", "An agent's callers are always locked.", "locked")
    if settings.get("type") == "transcription":
        raise Refusal("invalid_value", "An agent's session is of the type 'realtime'.", "session.type")
    # The beta route has the secret's own fields among the session's.
    own = ("client_secret", *_Rules.__struct_fields__) if dialect is BETA else ()
    refuse_settings_beside({k: v for k, v in settings.items() if k not in own}, "" if dialect is BETA else "session")
