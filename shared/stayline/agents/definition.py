"""An agent as it is stored: checked, and with its variables yet to be filled."""

from collections.abc import Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from stayline.agents.public import PublicAccess
from stayline.domain.agents import Agent, Fallback, HttpEndpoint
from stayline.domain.config import ConfigPatch, Phone
from stayline.domain.names import is_stock
from stayline.domain.validation import Json


class AgentDefinition(Struct, frozen=True, omit_defaults=True):
    # The settings that a call opens with. Their `agent` has the version 0 until the definition is stored.
    settings: ConfigPatch
    # The agent in the file's own spelling, without its knowledge. It is only shown again, so that a later release
    # with stricter checks can still open what an earlier one has stored.
    document: Json
    # Each variable's default, or None if it must be given.
    variables: dict[str, str | None] = field(default_factory=dict)
    # What the agent has on a phone call.
    phone: Phone = Phone()
    # Whether the agent is from an `--agent` file. If so, it may name any URL, and the operator's own secrets.
    is_operators: bool = False
    public: PublicAccess | None = None
    # The variables that only the words for an outbound call have.
    outbound_variables: tuple[str, ...] = ()

    def variables_for(self, *, is_outbound: bool = False) -> dict[str, str | None]:
        """Those that a call uses."""
        return {
            name: each for name, each in self.variables.items() if is_outbound or name not in self.outbound_variables
        }

    @property
    def agent(self) -> Agent:
        assert isinstance(self.settings.agent, Agent)
        return self.settings.agent

    def with_agent(self, **changes: object) -> "AgentDefinition":
        return replace(self, settings=replace(self.settings, agent=replace(self.agent, **changes)))

    @property
    def sets(self) -> set[str]:
        """The keys of a call's state that its tools can set."""
        return {key for rules in (*self.agent.tools.values(), *self.agent.servers.values()) for key in rules.sets}

    def place_of(self, tool_name: str, key: str = "name") -> str:
        """Where the document has the tool with that `name`, or that `server_label`."""
        tools = (tool.get("function") or tool for tool in self.document["tools"])
        return next(f"tools[{index}]" for index, tool in enumerate(tools) if tool.get(key) == tool_name)

    def endpoints(self) -> Iterator[tuple[str, HttpEndpoint]]:
        """The endpoints that are contacted, each with its tool's name."""
        return ((name, each.http) for name, each in self.agent.tools.items() if each.http and not each.http.canned)

    def fallbacks(self) -> Iterator[tuple[str, Fallback]]:
        """Each with its place in the document."""
        if self.agent.fallback:
            yield "fallback", self.agent.fallback
        for key, by_name in (("name", self.agent.tools), ("server_label", self.agent.servers)):
            for name, rules in by_name.items():
                if rules.fallback:
                    yield f"{self.place_of(name, key)}.fallback", rules.fallback

    def targets(self) -> dict[str, str]:
        """The agents that it can hand a call to, each with a place in the document that names it."""
        by_fallback = {each.hand_off: f"{at}.hand_off" for at, each in self.fallbacks() if each.hand_off}
        return by_fallback | {name: f"hand_off.{name}" for name in self.agent.hand_offs}

    def conflict_with(self, other: "AgentDefinition") -> str | None:
        """Why a call that this agent has cannot be handed to the other."""
        ours, theirs = (each.settings.requested_model or "" for each in (self, other))
        if not is_stock(theirs) and theirs != ours:
            names = f"`{other.agent.name}` has the model `{theirs}`, and `{self.agent.name}` does not"
            return f"{names}. A call keeps the model that it began with."
        for keyed, secret in ((self, other), (other, self)):
            if keyed.phone.hears_keys and secret.agent.has_secret_parameters:
                names = f"`{keyed.agent.name}` has `keypad`, and `{secret.agent.name}` a secret parameter"
                return f"{names}. On a call that can reach a secret parameter, no model is told a key."
        return None

    def unmet_requirements(self) -> dict[str, str]:
        """The keys of the state that it requires and cannot set itself, each with a place that requires it."""
        agent, within_reach = self.agent, set[str]()
        all_rules = (*agent.tools.values(), *agent.servers.values())
        for _ in all_rules:
            within_reach.update(*(rules.sets for rules in all_rules if within_reach.issuperset(rules.requires)))
        required = {f"hand_off.{name}": each.requires for name, each in agent.hand_offs.items()}
        for key, by_name in (("name", agent.tools), ("server_label", agent.servers)):
            required |= {self.place_of(name, key): rules.requires for name, rules in by_name.items()}
        return {key: f"{at}.requires" for at, keys in required.items() for key in keys if key not in within_reach}


class AgentWarning(Struct, frozen=True, omit_defaults=True):
    """What is doubtful about an agent that can be stored all the same."""

    code: str
    message: str
    param: str
    # The other agent, or the key of the state, if a push of another agent can still mend this.
    needs: str = ""
