"""Reads an agent, from a file or from a request's body, and checks all that can be known without a server."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NoReturn

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from stayline.agents.definition import AgentDefinition, AgentWarning
from stayline.agents.knowledge import KnowledgeText, knowledge_digest, read_knowledge_files
from stayline.agents.names import NAME_RULE, is_agent_name, names_an_agent
from stayline.agents.outcome import read_outcome
from stayline.agents.phone import PhoneOptions
from stayline.agents.public import PublicAccess, read_public_access
from stayline.agents.secret_parameters import take_marks
from stayline.agents.tools import RULE_KEYS, TEST_KEYS, FallbackFields, StateKeys, ToolEntry, read_fallback, read_tool
from stayline.agents.translations import check_translations
from stayline.agents.variables import (
    PHONE_VARIABLES,
    UNKNOWN_NUMBER,
    VARIABLE,
    VARIABLE_NAME,
    VariableValue,
    filled,
    filled_phone,
)
from stayline.dialects import REALTIME
from stayline.dialects.base import patch_of
from stayline.domain.agents import HAND_OFF_PREFIX, SECRET_REFERENCE, Agent, HandOff, KnowledgeFile, ToolRules
from stayline.domain.config import ConfigPatch, NamedTool
from stayline.domain.errors import Problem, Refusal
from stayline.domain.limits import KIB, MAX_AGENT_BYTES, MAX_TEAM_AGENTS, MAX_VARIABLES
from stayline.domain.validation import Id, Json, Speech, check_nesting, did_you_mean, free_json
from stayline.files.document import Document
from stayline.files.session import SESSION_KEYS, read_session
from stayline.files.typed import as_json
from stayline.files.yaml_file import YamlFile, yaml_files_in

# What the API adds to an agent that it gives back. They are passed over, so that the answer can be pushed again.
SHOWN_ONLY = ("object", "version", "created_at", "release", "public_id", "warnings")
# What is kept as data, or is somebody else's text, and so may have braces of any kind.
_FREE_TEXT = ("parameters", "result", "knowledge", "variables", "outcome")
_WITH_VARIABLES = re.compile(
    r"\.(instructions|greeting(\.say)?|languages\.[\w-]+\.greeting|outbound_greeting|voicemail|transfers\..+\.briefing)"
)


class _HandOffFields(Struct, forbid_unknown_fields=True):
    description: Speech
    requires: StateKeys = []


class _AgentKeys(PhoneOptions, frozen=True):
    """The keys that a session does not have."""

    name: Id | None = None
    variables: Annotated[dict[str, VariableValue | None], Meta(max_length=MAX_VARIABLES)] = field(default_factory=dict)
    knowledge: list[KnowledgeText | str] = field(default_factory=list)
    hand_off: Annotated[dict[str, _HandOffFields | Speech], Meta(max_length=MAX_TEAM_AGENTS - 1)] = field(
        default_factory=dict
    )
    fallback: FallbackFields | None = None
    outcome: Json | None = None
    public: PublicAccess | None = None


@dataclass(frozen=True)
class AgentFile:
    """An agent that has been read, with the document that it was read from."""

    source: Document
    definition: AgentDefinition
    knowledge: list[KnowledgeFile]
    warnings: list[AgentWarning]

    @property
    def name(self) -> str:
        return self.definition.agent.name

    @property
    def body(self) -> Json:
        """As `PUT /v1/agents/NAME` takes it."""
        knowledge = {"knowledge": msgspec.to_builtins(self.knowledge)} if self.knowledge else {}
        return self.definition.document | knowledge

    def fail(self, problem: Problem) -> NoReturn:
        """Raise what a server has found, at its place in the document."""
        self.source.fail(f".{problem.param}", problem.message)

    def to_show(self, warnings: Sequence[AgentWarning], together: Sequence["AgentFile"]) -> list[str]:
        """Each warning with its place. One that `needs` another agent fails, unless a file `together` mends it."""
        others = {other.name: other.definition for other in together if other is not self}
        keys = {key for other in others.values() for key in other.sets}
        for warning in (warning for warning in warnings if warning.needs):
            if warning.needs not in (supplied := keys if warning.code == "unmet_requirement" else others.keys()):
                hint = did_you_mean(warning.needs, supplied) or " Give agents that need each other in one command."
                self.source.fail(f".{warning.param}", warning.message + ("" if "?" in warning.message else hint))
        for name, at in self.definition.targets().items():
            if name in others and (fault := self.definition.conflict_with(others[name])):
                self.source.fail(f".{at}", fault)
        return [self.source.located(f".{each.param}", each.message) for each in warnings if not each.needs]


def read_agent_files(paths: Sequence[Path]) -> list[AgentFile]:
    """A folder stands for the YAML files in it. Raise `StartupError` with the line and the cause of a mistake."""
    files: dict[str, AgentFile] = {}
    for path in dict.fromkeys(file for given in paths for file in yaml_files_in(given)):
        if files.setdefault((file := read_agent_file(path)).name, file) is not file:
            file.source.fail(".name", f"Another of these files is also the agent `{file.name}`")
    return list(files.values())


def read_agent_file(path: Path) -> AgentFile:
    return read_definition(YamlFile(path), path.stem, path.parent)


def read_definition(file: Document, name: str, folder: Path | None = None) -> AgentFile:
    """With a `folder`, the document is a file there: it may name other files, and its own `name` comes first."""
    if not isinstance(file.value, dict):
        file.fail("", "An agent has its settings at the top level, as in `instructions: You take bookings.`")
    passed_over = SHOWN_ONLY if file.value.get("object") == "agent" else ()
    whole = {key: value for key, value in file.value.items() if key not in passed_over}
    known = (*_AgentKeys.__struct_fields__, *SESSION_KEYS)
    for key in (key for key in whole if key not in known):
        hint = " Its settings go at the top level." if key == "session" else did_you_mean(key, known)
        file.fail(f".{key}", f"An agent has no key `{key}`.{hint}")
    try:
        for key, value in whole.items():
            check_nesting(value, key)
        return _read(file, whole, name, folder)
    except Refusal as refusal:
        param = (refusal.problem.param or "").removeprefix("session.")
        file.fail(f".{param}", refusal.problem.message.replace("'session.", "'"))


def _read(file: Document, whole: Json, name: str, folder: Path | None) -> AgentFile:
    own = as_json(file, {key: value for key, value in whole.items() if key not in SESSION_KEYS}, _AgentKeys, "")
    given, warnings = msgspec.convert(own, _AgentKeys), list[AgentWarning]()
    name = _name(file, given.name, name, is_file=folder is not None)
    session, tools = _session(file, {key: value for key, value in whole.items() if key in SESSION_KEYS})
    knowledge = read_knowledge_files(file, given.knowledge, folder, warnings)
    document: Json = {"name": name} | session | {key: own[key] for key in own if key not in ("name", "knowledge")}
    if tools:
        document["tools"] = [tool.document for tool in tools]
    if given.outcome is not None:
        document["outcome"] = free_json(read_outcome(file, given.outcome, ".outcome"), "outcome")
    if len(msgspec.json.encode(document)) > MAX_AGENT_BYTES:
        file.fail("", f"Without its knowledge, an agent may have {MAX_AGENT_BYTES // KIB} KiB")

    settings = _settings(file, session, tools)
    functions = [tool for tool in tools if tool.document.get("type") != "mcp"]
    by_name = dict(zip((tool.name for tool in settings.tools or ()), functions, strict=True))
    agent = Agent(
        name,
        0,
        {name: tool.rules for name, tool in by_name.items() if tool.rules != ToolRules()},
        {tool.document["server_label"]: tool.rules for tool in tools if _is_server_with_rules(tool)},
        {name: _hand_off(each) for name, each in given.hand_off.items()},
        read_fallback(file, given.fallback, ".fallback"),
        knowledge_digest(knowledge),
        document.get("outcome"),
    )
    if settings.tools:
        settings = replace(settings, tools=tuple(replace(each, say=by_name[each.name].say) for each in settings.tools))
    settings = replace(settings, locked=True, agent=agent, greeting=given.greeting_setting())
    definition = _with_variables(file, given, AgentDefinition(settings, document, phone=given.phone_setting()))
    if given.public:
        definition = replace(definition, public=read_public_access(file, given.public, definition.variables_for()))
    for at, fault in (*_faults_across_keys(definition), *_misplaced_references(document, "")):
        file.fail(f".{at.removeprefix('.')}", fault)
    return AgentFile(file, definition, knowledge, warnings + check_translations(file, definition))


def _name(file: Document, written: str | None, known_as: str, *, is_file: bool) -> str:
    if not is_agent_name(name := written or known_as):
        file.fail(".name", NAME_RULE + ("" if written or not is_file else ". Rename the file, or give it a `name`"))
    if name != known_as and not is_file:
        file.fail(".name", f"The agent is named `{name}` here, and `{known_as}` in the URL")
    return name


def _session(file: Document, given: Json) -> tuple[Json, list[ToolEntry]]:
    given = copy.deepcopy(given)
    listed = given["tools"] if isinstance(given.get("tools"), list) else []
    marks = [take_marks(file, tool, f".tools[{index}]") for index, tool in enumerate(listed)]
    session = read_session(file, given, "", tool_keys=RULE_KEYS)
    tools = enumerate(session.get("tools") or ())
    return session, [read_tool(file, tool, marks[index], f".tools[{index}]") for index, tool in tools]


def _settings(file: Document, session: Json, tools: list[ToolEntry]) -> ConfigPatch:
    session = copy.deepcopy(session) | ({"tools": [tool.for_session for tool in tools]} if tools else {})
    if delegation := session.get("delegation"):
        delegation.setdefault("type", "responses")
        for index, tool in enumerate((delegation.get("responses") or {}).get("tools") or ()):
            for key in (key for key in RULE_KEYS if tool.pop(key, None) is not None and key not in TEST_KEYS):
                file.fail(f".delegation.responses.tools[{index}].{key}", f"`{key}` is only for the agent's own `tools`")
    settings = patch_of(REALTIME, session)
    if settings.kind == "transcription":
        file.fail(".type", "An agent answers its callers, so its type is `realtime`")
    if names_an_agent(settings.requested_model):
        file.fail(".model", "An agent's `model` is one that workers serve, not another agent")
    names = [(tool.document.get("function") or tool.document).get("name") for tool in tools]
    for index, name in enumerate(names):
        if name and not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):  # Chat servers refuse any other.
            file.fail(f".tools[{index}]", "A tool's name has up to 64 of the letters a to z, digits, _ . and -")
        if name and name in names[:index]:
            file.fail(f".tools[{index}]", f"There are two tools named `{name}`")
        if name and name.startswith(HAND_OFF_PREFIX):
            file.fail(f".tools[{index}]", f"Names that begin with `{HAND_OFF_PREFIX}` are those of `hand_off`")
    return settings


def _is_server_with_rules(tool: ToolEntry) -> bool:
    return tool.document.get("type") == "mcp" and tool.rules != ToolRules()


def _hand_off(given: _HandOffFields | str) -> HandOff:
    return HandOff(given) if isinstance(given, str) else HandOff(given.description, tuple(given.requires))


def _with_variables(file: Document, given: _AgentKeys, definition: AgentDefinition) -> AgentDefinition:
    """A variable that is used and not declared must be given by whoever opens a call."""
    variables, settings, phone = dict(given.variables), definition.settings, definition.phone
    for name in (name for name in variables if not re.fullmatch(VARIABLE_NAME, name)):
        file.fail(f".variables.{name}", "A variable's name has up to 64 letters, digits and _, and no digit first")
    texts = {"instructions": settings.instructions or "", "greeting": settings.greeting and settings.greeting.say}
    texts |= {f"languages.{each.code}.greeting": each.greeting for each in settings.languages or ()}
    texts |= {f"transfers.{each.name}.briefing": each.briefing for each in phone.transfers}
    in_any_call = {name for text in texts.values() for name in VARIABLE.findall(text or "")}
    texts["outbound_greeting"] = phone.outbound_greeting
    texts["voicemail"] = phone.voicemail if isinstance(phone.voicemail, str) else ""
    used = {name: key for key, text in texts.items() for name in VARIABLE.findall(text or "")}
    for key, text in texts.items():
        if slip := re.search(r"\{\{\s*[\w. -]{1,64}\}\}", VARIABLE.sub("", text or "")):
            file.fail(f".{key}", f"{slip[0]} is no variable: a name has letters, digits and _, and no digit first")
    for name, key in used.items():
        if name not in variables and (hint := did_you_mean(name, variables.keys() - used.keys(), 0.8)):
            file.fail(f".{key}", f"`{name}` is not among the `variables`.{hint}")
        variables.setdefault(name, UNKNOWN_NUMBER if name in PHONE_VARIABLES else None)
    # Within braces, a comma ends a text, and what follows it becomes a name with nothing after it.
    for name in (name for name in variables if file.unquoted(f".variables.{name}") == "" and name not in used):
        file.fail(f".variables.{name}", f"`{name}` has no default and no use. If it is part of a text, quote that")
    if len(variables) > MAX_VARIABLES:
        file.fail(".variables", f"An agent may have {MAX_VARIABLES} variables")
    filled(settings, defaults := {name: default or "" for name, default in variables.items()})
    filled_phone(phone, defaults, is_outbound=True)
    return replace(definition, variables=variables, outbound_variables=tuple(sorted(used.keys() - in_any_call)))


def _faults_across_keys(definition: AgentDefinition) -> Iterator[tuple[str, str]]:
    agent, settings = definition.agent, definition.settings
    for name, at in definition.targets().items():
        if not is_agent_name(name):
            yield at, NAME_RULE
        if name == agent.name:
            yield at, "An agent cannot hand off to itself"
    transfers = [transfer.name for transfer in definition.phone.transfers]
    for at, fallback in definition.fallbacks():
        if (name := fallback.transfer) and name not in transfers:
            yield f"{at}.transfer", f"`{name}` is not among the `transfers`.{did_you_mean(name, transfers)}"
    for key, at in definition.unmet_requirements().items():
        # Any other key may be set by an agent that hands off to this one, which only a server can know.
        if key not in definition.sets and (hint := did_you_mean(key, definition.sets, 0.8)):
            yield at, f"No tool sets `{key}`.{hint}"
    if definition.phone.hears_keys and agent.has_secret_parameters:
        yield "keypad", "An agent with a secret parameter cannot have `keypad`, since its model is never told a key"
    names = [tool.name for tool in settings.tools or ()]
    if isinstance(choice := settings.tool_choice, NamedTool) and not (choice.name in names or settings.mcp_servers):
        yield "tool_choice", f"There is no tool `{choice.name}`.{did_you_mean(choice.name, names)}"


def _misplaced_references(value: Any, at: str) -> Iterator[tuple[str, str]]:
    """A variable or a secret that nothing fills would be spoken or sent as it is written."""
    if isinstance(value, dict):
        for key in (key for key in value if key not in _FREE_TEXT):
            yield from _misplaced_references(value[key], f"{at}.{key}")
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _misplaced_references(each, f"{at}[{index}]")
    elif isinstance(value, str):
        if re.search(SECRET_REFERENCE, value) and ".http.headers." not in at:
            yield at, "A secret can only be named in the `headers` of a tool's `http`"
        if VARIABLE.search(value) and not _WITH_VARIABLES.fullmatch(at):
            yield at, "Variables are filled only in `instructions`, a greeting, `voicemail` and a `briefing`"
