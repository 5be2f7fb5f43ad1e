"""A request's tools. The model is shown each as a plain function, whatever its kind."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_TOOLS
from stayline.domain.validation import (
    Json,
    LongText,
    Name,
    fields_of,
    free_json,
    missing,
    objects,
    shorten,
    unsupported,
    validate,
)

ToolName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,128}\Z")]

# The labels of the tool servers that stand behind OpenAI's built-in tools.
PYTHON, BROWSER = "python", "browser"
TOOL_SEARCH = "tool_search"
_BUILT_IN = {
    "code_interpreter": PYTHON,
    **dict.fromkeys(
        ("web_search", "web_search_2025_08_26", "web_search_preview", "web_search_preview_2025_03_11"), BROWSER
    ),
}
# What we would have to do, and cannot, for a tool that has these.
_UNSUPPORTED = ("headers", "authorization", "connector_id", "tunnel_id", "filters", "user_location", "async")


class _Function(Struct):
    name: ToolName
    description: LongText | None = None
    parameters: Json | None = None
    strict: bool | None = None
    defer_loading: bool | None = None


class _Custom(Struct):
    name: ToolName
    description: LongText | None = None
    format: Json | None = None


class _Namespace(Struct):
    name: ToolName
    tools: list[Json]
    description: LongText = ""


class _Search(Struct):
    execution: Literal["client", "server"] = "server"
    description: LongText | None = None
    parameters: Json | None = None


class _Filter(Struct, omit_defaults=True):
    tool_names: list[Name] | None = None
    read_only: bool | None = None


class _Mcp(Struct):
    server_label: ToolName
    allowed_tools: list[Name] | _Filter | None = None
    require_approval: str | Json | None = None


class _Allowed(Struct):
    tools: list[Json]
    mode: Literal["auto", "required"] = "auto"


class _Chosen(Struct, omit_defaults=True):
    type: Name
    name: Name | None = None
    server_label: Name | None = None


def parse_tools(raw: Any, param: str = "tools") -> list[Json]:
    """Return tools as a response shows them, without the fields that we do not know."""
    listed = objects(free_json(raw, param), MAX_TOOLS, param)
    return [_tool(tool, f"{param}[{index}]") for index, tool in enumerate(listed)]


def _tool(raw: Json, at: str) -> Json:
    kind = validate(raw.get("type") or missing(f"{at}.type"), str, f"{at}.type")
    for name in _UNSUPPORTED:
        if raw.get(name):
            unsupported(f"'{name}' on a tool", f"{at}.{name}")
    tool: Json = {"type": kind}
    match kind:
        case "function":
            return tool | fields_of(validate(raw, _Function, at))
        case "custom":
            custom = validate(raw, _Custom, at)
            if custom.format and custom.format.get("type") != "text":
                unsupported("a custom tool with a grammar", "tools")
            return tool | {"name": custom.name, "description": custom.description}
        case "namespace":
            space = validate(raw, _Namespace, at)
            members = parse_tools(space.tools, f"{at}.tools")
            if any(member["type"] not in ("function", "custom") for member in members):
                raise Refusal("invalid_value", "A namespace holds only functions and custom tools.", f"{at}.tools")
            return tool | {"name": space.name, "description": space.description, "tools": members}
        case "tool_search":
            if (search := validate(raw, _Search, at)).execution != "client":
                unsupported("a tool search that it would have to run itself", f"{at}.execution")
            return tool | fields_of(search)
        case "mcp":
            mcp = validate(raw, _Mcp, at)
            if mcp.require_approval not in (None, "never"):
                unsupported("approvals: use 'allowed_tools'", f"{at}.require_approval")
            # The label alone picks one of the operator's servers. A client's URL is not even kept.
            return tool | fields_of(mcp) | {"require_approval": "never", "server_url": None}
        case "code_interpreter":
            container = raw.get("container") or {}
            if not isinstance(container, dict) or any(value for name, value in container.items() if name != "type"):
                unsupported("any container but {'type': 'auto'}", f"{at}.container")
            return tool | {"container": {"type": "auto"}}
    if kind not in _BUILT_IN:
        unsupported(f"tools of the type '{shorten(kind)}'", f"{at}.type")
    if raw.get("external_web_access") is False:
        unsupported("a search without access to the web", f"{at}.external_web_access")
    return tool


def parse_choice(raw: Any) -> str | Json:
    if not isinstance(raw, dict):
        if raw not in ("auto", "none", "required"):
            raise Refusal("invalid_value", "'tool_choice' must be 'auto', 'none', 'required' or a tool.", "tool_choice")
        return str(raw)
    if raw.get("type") != "allowed_tools":
        chosen = validate(raw, _Chosen, "tool_choice")
        if chosen.type in ("function", "custom") and not chosen.name:
            missing("tool_choice.name")
        # The only name that a response's `tool_choice` has for a search.
        return fields_of(chosen) | ({"type": "web_search_preview"} if _BUILT_IN.get(chosen.type) == BROWSER else {})
    allowed = validate(free_json(raw, "tool_choice"), _Allowed, "tool_choice")
    tools = [fields_of(chosen) for chosen in validate(allowed.tools, list[_Chosen], "tool_choice.tools")]
    return {"type": "allowed_tools", "mode": allowed.mode, "tools": tools}


def label_of(tool: Json) -> str | None:
    """The tool server that runs it, or None if the client does."""
    return tool["server_label"] if tool["type"] == "mcp" else _BUILT_IN.get(tool["type"])


def qualified(space: str | None, name: str) -> str:
    """A function's name for the model, if it is in a namespace or on a server."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{space}__{name}") if space else name


def text_parameter(name: str) -> Json:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


@dataclass(frozen=True)
class Function:
    # The type of the item that a call becomes.
    item: str
    name: str
    # Its namespace, or its server's label.
    space: str | None = None
    # As a chat request has it: name, description, parameters, strict.
    definition: Json = field(default_factory=dict)
    # A call that may have been lost can be made again.
    repeatable: bool = False

    def is_named_by(self, chosen: Json) -> bool:
        kind, name = chosen["type"], chosen.get("name")
        if kind == "mcp":
            return self.item == "mcp_call" and self.space == chosen.get("server_label") and name in (None, self.name)
        if kind in ("function", "custom"):
            own = self.item == ("function_call" if kind == "function" else "custom_tool_call")
            return own and name in (self.name, self.definition["name"])
        return self.item == ("web_search_call" if _BUILT_IN.get(kind) == BROWSER else f"{kind}_call")


def define(item: str, name: str, space: str | None, repeatable: bool = False, /, **fields: Any) -> Function:
    definition = {"name": qualified(space, name)} | {key: value for key, value in fields.items() if value is not None}
    return Function(item, name, space, definition, repeatable)


def client_functions(tools: list[Json], items: Iterable[Json]) -> dict[str, Function]:
    """The request's functions, and those that its items bring. A later definition replaces an earlier one."""
    if (searches := sum(tool["type"] == TOOL_SEARCH for tool in tools)) > 1:
        raise Refusal("invalid_value", "There can be only one tool of the type 'tool_search'.", "tools")
    brought = (item["tools"] for item in items if item["type"] in ("additional_tools", "tool_search_output"))
    found = [*_functions(tools, None, hiding=bool(searches)), *(f for some in brought for f in _functions(some, None))]
    if len(functions := {function.definition["name"]: function for function in found}) > MAX_TOOLS:
        raise Refusal("invalid_value", f"A response can have {MAX_TOOLS} tools.", "tools")
    return functions


def _functions(tools: list[Json], space: str | None, *, hiding: bool = False) -> Iterator[Function]:
    for tool in tools:
        described = {"description": tool.get("description"), "parameters": tool.get("parameters")}
        match tool["type"]:
            case "function" if not (hiding and tool["defer_loading"]):
                yield define("function_call", tool["name"], space, **described, strict=tool["strict"])
            case "custom":
                yield define(
                    "custom_tool_call", tool["name"], space, **described | {"parameters": text_parameter("input")}
                )
            case "namespace":
                yield from _functions(tool["tools"], tool["name"], hiding=hiding)
            case "tool_search":
                yield define("tool_search_call", TOOL_SEARCH, None, **described)


def choose(functions: Iterable[Function], choice: str | Json) -> tuple[list[Function], bool]:
    """The functions that the model may call, and whether it has to call one."""
    if isinstance(choice, str):
        return ([] if choice == "none" else list(functions)), choice == "required"
    named = choice["tools"] if choice["type"] == "allowed_tools" else [choice]
    return [f for f in functions if any(map(f.is_named_by, named))], choice.get("mode") != "auto"


def check_choice(functions: Iterable[Function], tools: list[Json], choice: str | Json) -> None:
    """A server's functions are not known yet, so one of each kind stands for whatever it has."""
    name = choice.get("name") if isinstance(choice, dict) else None
    items = {PYTHON: "code_interpreter_call", BROWSER: "web_search_call"}
    served = (
        define("mcp_call" if tool["type"] == "mcp" else items[label], name or "", label)
        for tool in tools
        if (label := label_of(tool))
    )
    chosen, forced = choose([*functions, *served], choice)
    if forced and not chosen:
        raise no_such_choice()
    if name and len(chosen) > 1:
        raise Refusal("invalid_value", "'tool_choice' names a tool that is in several namespaces.", "tool_choice")


def no_such_choice() -> Refusal:
    return Refusal("invalid_value", "'tool_choice' asks for a tool that is not in 'tools'.", "tool_choice")
