"""What an agent adds to a session's settings. docs/agents.md describes the file that these are read from."""

from typing import Any

from msgspec import Struct, field

# A client names an agent where it would name a model, with this in front.
MODEL_PREFIX = "agent/"
# The model is offered each hand-off as a function, with this in front of the other agent's name.
HAND_OFF_PREFIX = "hand_off_to_"
# Begins the error of a tool call that the server has not made, as when its gate is closed.
NOT_MADE = "Not done"
# How a header of an HTTP tool names one of the operator's secrets.
SECRET_REFERENCE = r"\$\{secret:(\w+)\}"


class Greeting(Struct, frozen=True, omit_defaults=True):
    """What opens a call: exact words, or without any the model's own."""

    say: str = ""
    # With None, exact words are heard whole and the model's own can be interrupted.
    interruptible: bool | None = None
    # In a test call it waits for a `session.update`, which the test sends once its sideband is there to hear it.
    is_held: bool = False


class HttpEndpoint(Struct, frozen=True, omit_defaults=True):
    url: str
    # The values still have their `SECRET_REFERENCE`s.
    headers: dict[str, str] = field(default_factory=dict)
    # For all attempts together. It outlasts the usual restart of a backend.
    timeout_s: float = 30.0
    # In a test call, the outputs that stand in for the backend's, in turn, with the last repeated. None is no answer.
    canned: tuple[str | None, ...] = ()
    canned_takes_s: float = 0


class SecretParameter(Struct, frozen=True, omit_defaults=True):
    """An argument that the caller keys in. The tool's schema, as a model is shown it, does not have it."""

    name: str
    # What the caller knows it as, and the words that ask for it, if not the stock ones.
    label: str
    ask: str = ""
    min_digits: int = 1
    max_digits: int = 32


class Fallback(Struct, frozen=True, omit_defaults=True):
    """What is done when a tool's backend stays down, or its tries are used up: words, and at most one of the rest."""

    say: str = ""
    # The name of one of the agent's transfers, or of another agent.
    transfer: str = ""
    hand_off: str = ""
    hang_up: bool = False


class ToolRules(Struct, frozen=True, omit_defaults=True):
    """What an agent says of one function, or of all the tools of one MCP server."""

    # Without an endpoint, a function is for a sideband to answer.
    http: HttpEndpoint | None = None
    # The keys of the call's state that its output sets, and those that must be set before it is offered.
    sets: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    max_tries: int | None = None
    secrets: tuple[SecretParameter, ...] = ()
    fallback: Fallback | None = None


class ToolWords(Struct, frozen=True, omit_defaults=True):
    """An agent's words for one tool, in one language."""

    say: str = ""
    fallback: str = ""
    # By a secret parameter's name: the words that ask for it.
    secrets: dict[str, str] = field(default_factory=dict)


class Language(Struct, frozen=True, omit_defaults=True):
    """One language of a call. Words that stand elsewhere in the settings are in the first language that is listed."""

    code: str
    # Without one, the session's voice speaks the language, or another voice if that one cannot.
    voice: str = ""
    greeting: str = ""
    # The words of the agent's own `fallback`.
    fallback: str = ""
    # In place of stock phrases, by the names of the fields of `StockPhrases`.
    phrases: dict[str, str] = field(default_factory=dict)
    # By a function's name or an MCP server's label.
    tools: dict[str, ToolWords] = field(default_factory=dict)


class HandOff(Struct, frozen=True, omit_defaults=True):
    # When to hand off, as the model is told.
    description: str = ""
    requires: tuple[str, ...] = ()


class Agent(Struct, frozen=True, omit_defaults=True):
    """One version of an agent, less the settings that any session can have."""

    name: str
    version: int
    # By a function's name, and by an MCP server's label.
    tools: dict[str, ToolRules] = field(default_factory=dict)
    servers: dict[str, ToolRules] = field(default_factory=dict)
    # By the other agent's name. On a call, each of these is in its team.
    hand_offs: dict[str, HandOff] = field(default_factory=dict)
    # For the tools that have none of their own.
    fallback: Fallback | None = None
    # The digest under which its `KnowledgeFile`s are stored, if it has any.
    knowledge: str = ""
    # The JSON schema of an object, which is filled in after each call.
    outcome: dict[str, Any] | None = None
    # In a test call whose scenario checks neither the outcome nor the summary, no model is asked for them.
    skips_outcome: bool = False

    def target_of(self, tool_name: str) -> str | None:
        """The agent to which a tool hands off, if that is what it does."""
        target = tool_name.removeprefix(HAND_OFF_PREFIX)
        return target if target != tool_name and target in self.hand_offs else None

    @property
    def has_secret_parameters(self) -> bool:
        return any(rules.secrets for rules in self.tools.values())


class KnowledgeFile(Struct, frozen=True):
    name: str
    text: str


class ToolCredentials(Struct, frozen=True):
    """What a worker needs for a call's HTTP tools. Redis has this only as a `Cipher` has encrypted it."""

    signing_keys: tuple[bytes, ...] = ()
    secrets: dict[str, str] = field(default_factory=dict)
