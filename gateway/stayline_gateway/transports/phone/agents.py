"""Who answers a number, as the operator's file or an `/accept` describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec
from msgspec import UNSET

from stayline.agents.names import AgentId, names_an_agent, refuse_settings_beside, setting_beside_agent
from stayline.agents.phone import PhoneOptions
from stayline.agents.variables import Variables
from stayline.dialects import REALTIME
from stayline.dialects.base import patch_of
from stayline.dialects.live.settings import read_session
from stayline.domain.config import ConfigPatch, Live, Phone
from stayline.domain.errors import Refusal
from stayline.domain.names import is_stock
from stayline.domain.rights.locking import without_formats
from stayline.domain.validation import Json, Metadata, non_null
from stayline.values.phone_numbers import canonical


@dataclass(frozen=True)
class PhoneAgent:
    settings: ConfigPatch = field(default_factory=ConfigPatch)
    options: PhoneOptions = field(default_factory=PhoneOptions)
    metadata: Metadata = field(default_factory=dict)
    # Empty for the tenant that lists the number, or else the only one.
    tenant: str = ""
    # The file's `ring`, if it has one.
    ring: bool | None = None
    # For an agent of the Live API, its session as that spells it.
    live: Json | None = None
    # For a stored agent, which its `settings` name as their model.
    variables: Mapping[str, str] = field(default_factory=dict)

    def speaking(self, api: Literal["realtime", "live"]) -> "PhoneAgent":
        """The settings of one API mean nothing in the other."""
        if (self.live is not None) == (api == "live"):
            return self
        other = replace(self, settings=ConfigPatch(), live={"model": "default"} if api == "live" else None)
        return other._naming(self.stored_agent) if self.stored_agent else other

    @property
    def rings(self) -> bool:
        """Whether it is for the application to accept the call, if there is a webhook to tell it."""
        return not self.stored_agent if self.ring is None else self.ring

    @property
    def stored_agent(self) -> str:
        """As a model's name, or empty."""
        return model if names_an_agent(model := self.settings.requested_model or "") else ""

    def amended(
        self, session: Json, options: PhoneOptions, metadata: Metadata | None, variables: Variables | None = None
    ) -> "PhoneAgent":
        """Raise `Refusal` for a value that is not valid. A stored agent never mixes with other settings."""
        agent = replace(self, metadata=self.metadata | (metadata or {}))
        if names_an_agent(model := session.get("model")):
            refuse_settings_beside(session, "" if self.live is None else "session")
            agent = agent._naming(AgentId.parse(str(model)).model)
        elif self.stored_agent and (session.keys() - {"type", "model"} or not is_stock(str(model or ""))):
            agent = replace(agent, settings=ConfigPatch(), variables={})
        if agent.stored_agent:
            for name in non_null(options):
                raise setting_beside_agent(name)
            return replace(agent, variables={**agent.variables, **(variables or {})})
        if variables:
            raise Refusal("invalid_value", "Only a stored agent takes 'variables'.", "variables")
        return agent._with_settings(session, options)

    def _naming(self, model: str) -> "PhoneAgent":
        live = self.live and {"model": "default"}
        settings = ConfigPatch(requested_model=model, phone=Phone(), live=Live() if live else UNSET)
        is_same = model.partition("@")[0] == self.stored_agent.partition("@")[0] or not self.stored_agent
        return replace(
            self, settings=settings, options=PhoneOptions(), live=live, variables=self.variables if is_same else {}
        )

    def _with_settings(self, session: Json, options: PhoneOptions) -> "PhoneAgent":
        live = self.live and self.live | {
            name: value for name, value in session.items() if (name, value) != ("type", "live")
        }
        patch = read_session(live, transport="sip") if live else patch_of(REALTIME, session)
        options = msgspec.structs.replace(self.options, **non_null(options))
        given = msgspec.structs.asdict(without_formats(patch))
        given |= {"phone": options.phone_setting(), "greeting": options.greeting_setting()}
        settings = msgspec.structs.replace(self.settings, **{k: v for k, v in given.items() if v is not UNSET})
        return replace(self, settings=settings, options=options, live=live)


@dataclass(frozen=True)
class Directory:
    default: PhoneAgent = field(default_factory=lambda: PhoneAgent().amended({}, PhoneOptions(), None))
    # By `canonical` number.
    numbers: Mapping[str, PhoneAgent] = field(default_factory=dict)

    def agent_for(self, number: str) -> PhoneAgent:
        return self.numbers.get(canonical(number), self.default)
