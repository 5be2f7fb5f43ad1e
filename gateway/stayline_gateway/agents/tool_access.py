"""What the operator lets an agent's tools use: URLs, secrets, tool servers, and the keys that sign requests."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace

from stayline.agents.definition import AgentDefinition
from stayline.agents.urls import ToolUrl
from stayline.domain.agents import SECRET_REFERENCE, HttpEndpoint, ToolCredentials
from stayline.domain.config import ConfigPatch
from stayline.domain.errors import Problem, Refusal, StartupError
from stayline.domain.rights.tool_rights import check_labels
from stayline.domain.validation import did_you_mean, printable, shorten
from stayline_gateway.auth.tenant import Tenant, fault_of_secret, signing_keys_of


@dataclass(frozen=True, repr=False)
class ToolAccess:
    """The gateway's own settings. Its secrets and keys are for the operator's own tenant, and for `--agent` files."""

    url_prefixes: Sequence[ToolUrl] = ()
    secrets: Mapping[str, str] = field(default_factory=dict)
    signing_keys: tuple[bytes, ...] = ()

    @classmethod
    def of_flags(cls, urls: Sequence[str], secrets: Mapping[str, str], webhook_secrets: Sequence[str]) -> Self:
        """Raise `StartupError` for one that cannot be used."""
        for name, value in secrets.items():
            if fault := fault_of_secret(name, value):
                raise StartupError(f"{printable(f'STAYLINE_SECRET_{name}')} cannot be used. {fault}.")
        try:
            signing_keys = signing_keys_of(webhook_secrets)
        except ValueError as error:
            raise StartupError(f"--webhook-secret cannot be used: {error}.") from None
        try:
            return cls(tuple(map(ToolUrl.prefix, urls)), secrets, signing_keys)
        except ValueError as error:
            raise StartupError(f"--allow-tool-url cannot be used. {error}.") from None

    def problems(self, tenant: Tenant, definition: AgentDefinition) -> Iterator[Problem]:
        """What the agent names and may not use, each with its place in the agent's document."""
        prefixes, secrets = (*self.url_prefixes, *tenant.tool_urls), self._secrets(tenant, definition)
        for tool, endpoint in definition.endpoints():
            at = f"{definition.place_of(tool)}.http"
            if not (definition.is_operators or any(map(ToolUrl.parse(endpoint.url).is_under, prefixes))):
                message = f"{shorten(endpoint.url, 200)} is under no prefix of --allow-tool-url or of `tool_urls`."
                yield Problem("tool_url_not_allowed", message, param=f"{at}.url")
            for header, name in _references(endpoint):
                if name.upper() not in secrets:
                    place = f"STAYLINE_SECRET_{name.upper()}" if _may_use_flags(tenant, definition) else "its `secrets`"
                    message = f"The tenant has no secret `{name}`, which the operator can set in {place}."
                    yield Problem(
                        "unknown_secret", message + did_you_mean(name, secrets), param=f"{at}.headers.{header}"
                    )
        for server in definition.settings.mcp_servers or ():
            try:
                check_labels(ConfigPatch(mcp_servers=(server,)), tenant.tool_servers)
            except Refusal as refusal:
                yield replace(refusal.problem, param=definition.place_of(server.server_label, "server_label"))

    def keys_for(self, tenant: Tenant, definition: AgentDefinition) -> tuple[bytes, ...]:
        return tenant.signing_keys or (self.signing_keys if _may_use_flags(tenant, definition) else ())

    def credentials(self, tenant: Tenant, team: Sequence[AgentDefinition]) -> ToolCredentials:
        """Just what a team without `problems` needs."""
        endpoints = [(member, endpoint) for member in team for _, endpoint in member.endpoints()]
        secrets = {
            name: self._secrets(tenant, member)[name.upper()]
            for member, endpoint in endpoints
            for _, name in _references(endpoint)
        }
        # One set of keys signs for the whole team, so it must be one that every member may use.
        keys = min((self.keys_for(tenant, member) for member, _ in endpoints), default=())
        return ToolCredentials(keys, secrets)

    def _secrets(self, tenant: Tenant, definition: AgentDefinition) -> Mapping[str, str]:
        return {**self.secrets, **tenant.secrets} if _may_use_flags(tenant, definition) else tenant.secrets


def _may_use_flags(tenant: Tenant, definition: AgentDefinition) -> bool:
    return tenant.is_operators or definition.is_operators


def _references(endpoint: HttpEndpoint) -> Iterator[tuple[str, str]]:
    """Each secret's name, after that of the header which has it."""
    return (
        (header, name) for header, value in endpoint.headers.items() for name in re.findall(SECRET_REFERENCE, value)
    )
