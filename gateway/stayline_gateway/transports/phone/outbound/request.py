"""Reads a request to place a call, and checks that its tenant may make it."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass

import orjson
from msgspec import Struct, field

from stayline.agents.names import AgentId
from stayline.agents.phone import PhoneOptions
from stayline.agents.variables import Variables
from stayline.domain.errors import CallError, Problem, Refusal
from stayline.domain.validation import Id, Metadata, validate
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.dialing import e164, is_allowed
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.http.routing import ApiRequest
from stayline_gateway.transports.phone.carrier import CallParties
from stayline_gateway.transports.phone.owners import NumberOwners

_MAX_KEY_CHARS = 255
_NO_CARRIER = Problem("dialing_unsupported", "This gateway has no carrier's API to dial with: see docs/outbound.md.")


class _DialBody(Struct, forbid_unknown_fields=True):
    to: Id
    from_: Id | None = field(default=None, name="from")
    agent: Id | None = None
    variables: Variables | None = None
    metadata: Metadata | None = None
    carrier: Id | None = None


@dataclass(frozen=True)
class DialRequest:
    parties: CallParties
    # What the call's session opens with.
    grant: Grant
    # The digest of all that is asked for, however it was written.
    digest: str
    # The digest of its tenant and its `Idempotency-Key`. Empty if it has none.
    key: str

    @property
    def name(self) -> str:
        """What its repeats are known by."""
        return self.key or self.digest


def read_request(
    request: ApiRequest, owners: NumberOwners, carriers: Collection[str], operators_numbers: Collection[str]
) -> DialRequest:
    """Raise `Refusal` or `CallError`. `operators_numbers` are those of --allow-dial."""
    body, tenant = validate(request.body, _DialBody, names_unknown=True), request.tenant
    carrier = _carrier_of(body, carriers)
    from_ = _our_number(body, tenant, owners)
    to = _number(body.to, "to", near=from_)
    if not is_allowed(to, (*tenant.allow_dial, *(operators_numbers if tenant.is_operators else ()))):
        raise Refusal("number_not_allowed", f"{to} is not in --allow-dial, or in the tenant's `allow_dial`.", "to")
    named = {"model": AgentId.parse(body.agent, "agent").model} if body.agent else {}
    agent = owners.agent_for(from_, tenant).amended(named, PhoneOptions(), body.metadata, body.variables)
    key = request.http.headers.get("idempotency-key")
    if key is not None and not re.fullmatch(f"[ -~]{{1,{_MAX_KEY_CHARS}}}", key):
        raise Refusal("invalid_value", f"An Idempotency-Key has from 1 to {_MAX_KEY_CHARS} characters of ASCII.")
    return DialRequest(
        CallParties(carrier, "", "outbound", from_, to),
        Grant(tenant, request.grant.key_id, agent.settings, agent.metadata, variables=agent.variables),
        _digest_of(tenant.name, carrier, from_, to, named, body.variables or {}, body.metadata or {}),
        _digest_of(tenant.name, key) if key else "",
    )


def _carrier_of(body: _DialBody, carriers: Collection[str]) -> str:
    if not carriers:
        raise CallError(_NO_CARRIER)
    if body.carrier is None and len(carriers) == 1:
        return next(iter(carriers))
    if (name := (body.carrier or "").strip().lower()) not in carriers:
        code = "invalid_value" if body.carrier else "missing_required_parameter"
        raise Refusal(code, f"'carrier' must be one of: {', '.join(carriers)}.", "carrier")
    return name


def _our_number(body: _DialBody, tenant: Tenant, owners: NumberOwners) -> str:
    """A tenant may present a number only if a call back to it would be that tenant's."""
    listed = owners.listed_for(tenant)
    if body.from_ is None:
        if len(listed) != 1:
            raise Refusal("missing_required_parameter", "'from' must say which of your numbers calls.", "from")
        return listed[0]
    number = _number(body.from_, "from", near=next(iter(listed), ""))
    if owners.tenant_for(number) is not tenant:
        raise Refusal("number_not_allowed", f"{number} is not one of this tenant's numbers.", "from")
    return number


def _number(written: str, param: str, *, near: str) -> str:
    try:
        return e164(written, near)
    except ValueError as error:
        raise Refusal("invalid_value", f"{error}.", param) from None


def _digest_of(*parts: object) -> str:
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()
