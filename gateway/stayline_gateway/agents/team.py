"""Makes the settings of a call out of the definitions of the agents that it can reach. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import UNSET
from msgspec.structs import replace

from stayline.agents.definition import AgentDefinition
from stayline.agents.variables import PHONE_VARIABLES, check_limits, filled, filled_phone
from stayline.domain.agents import Agent, Fallback
from stayline.domain.config import ConfigPatch
from stayline.domain.errors import Refusal
from stayline.domain.rights.locking import without_formats
from stayline.domain.validation import did_you_mean, shorten


def member_settings(
    team: Sequence[AgentDefinition], variables: Mapping[str, str], *, is_phone: bool, is_outbound: bool
) -> dict[str, ConfigPatch]:
    """By name. The first agent is the one that was called, and its defaults also serve members that have none."""
    names, shared = {member.agent.name for member in team}, _defaults(team[0])
    members = {}
    for member in team:
        values = {**shared, **_defaults(member), **variables}
        for name in (name for name in member.variables_for(is_outbound=is_outbound) if name not in values):
            message = f"The agent '{member.agent.name}' needs the variable '{name}'."
            raise Refusal("missing_required_parameter", message, f"variables.{name}")
        settings = replace(without_formats(filled(member.settings, values)), agent=_within(member.agent, names))
        phone = filled_phone(member.phone, values, is_outbound=is_outbound) if is_phone else UNSET
        members[member.agent.name] = replace(settings, phone=phone)
    return members


def check_known(variables: Mapping[str, str], known: Collection[str]) -> None:
    check_limits(variables)
    for name in (name for name in variables if name not in known and name not in PHONE_VARIABLES):
        message = f"The agent has no variable '{shorten(name)}'.{did_you_mean(name, known)}"
        raise Refusal("unknown_parameter", message, f"variables.{shorten(name)}")


def _defaults(definition: AgentDefinition) -> dict[str, str]:
    return {name: value for name, value in definition.variables.items() if value is not None}


def _within(agent: Agent, names: Collection[str]) -> Agent:
    """Without the hand-offs to agents that are not in the team, and the fallbacks that would need one."""

    def usable(fallback: Fallback | None) -> Fallback | None:
        return None if fallback and fallback.hand_off and fallback.hand_off not in names else fallback

    tools, servers = (
        {name: replace(rules, fallback=usable(rules.fallback)) for name, rules in by_name.items()}
        for by_name in (agent.tools, agent.servers)
    )
    hand_offs = {name: each for name, each in agent.hand_offs.items() if name in names}
    return replace(agent, tools=tools, servers=servers, hand_offs=hand_offs, fallback=usable(agent.fallback))
