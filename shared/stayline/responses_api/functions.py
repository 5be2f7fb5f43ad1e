"""A request's tools as the model is shown them: each as a plain function, whatever its kind."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_TOOLS
from stayline.domain.served_tools import qualified
from stayline.domain.validation import Json
from stayline.responses_api.tools import BROWSER, BUILT_IN, PYTHON, TOOL_SEARCH, label_of


def text_parameter(name: str) -> Json:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


@dataclass(frozen=True)
class Function:
    # The type of the item that a call becomes.
    item_type: str
    name: str
    # The name of its `namespace` tool, or its server's label.
    namespace: str | None = None
    # As a chat request has it: name, description, parameters, strict.
    definition: Json = field(default_factory=dict)
    # Whether a call can safely be made again, when a worker died and its result is unknown.
    repeatable: bool = False
    # What its server says of it, if anything.
    is_read_only: bool | None = None
    needs_approval: bool = False

    def is_named_by(self, chosen: Json) -> bool:
        kind, name = chosen["type"], chosen.get("name")
        if kind == "mcp":
            on_server = self.item_type == "mcp_call" and self.namespace == chosen.get("server_label")
            return on_server and name in (None, self.name)
        if kind in ("function", "custom"):
            own = self.item_type == ("function_call" if kind == "function" else "custom_tool_call")
            return own and name in (self.name, self.definition["name"])
        return self.item_type == ("web_search_call" if BUILT_IN.get(kind) == BROWSER else f"{kind}_call")


def define(item_type: str, name: str, namespace: str | None, repeatable: bool = False, /, **fields: Any) -> Function:
    stated = {key: value for key, value in fields.items() if value is not None}
    return Function(item_type, name, namespace, {"name": qualified(namespace, name), **stated}, repeatable)


def client_functions(tools: list[Json], items: Iterable[Json]) -> dict[str, Function]:
    """The request's functions, and those that its items bring. A later definition replaces an earlier one."""
    if (searches := sum(tool["type"] == TOOL_SEARCH for tool in tools)) > 1:
        raise Refusal("invalid_value", "There can be only one tool of the type 'tool_search'.", "tools")
    brought = (item["tools"] for item in items if item["type"] in ("additional_tools", "tool_search_output"))
    found = [*_functions(tools, None, hide_deferred=bool(searches)), *_functions(chain(*brought), None)]
    if len(functions := {function.definition["name"]: function for function in found}) > MAX_TOOLS:
        raise Refusal("invalid_value", f"A response can have {MAX_TOOLS} tools.", "tools")
    return functions


def _functions(tools: Iterable[Json], namespace: str | None, *, hide_deferred: bool = False) -> Iterator[Function]:
    for tool in tools:
        described = {"description": tool.get("description"), "parameters": tool.get("parameters")}
        match tool["type"]:
            case "function" if not (hide_deferred and tool["defer_loading"]):
                yield define("function_call", tool["name"], namespace, **described, strict=tool["strict"])
            case "custom":
                described = {"description": _with_grammar(tool), "parameters": text_parameter("input")}
                yield define("custom_tool_call", tool["name"], namespace, **described)
            case "namespace":
                yield from _functions(tool["tools"], tool["name"], hide_deferred=hide_deferred)
            case "tool_search":
                yield define("tool_search_call", TOOL_SEARCH, None, **described)


def _with_grammar(tool: Json) -> str | None:
    """A custom tool's description. A chat request has no place for the grammar of an argument, so it goes there."""
    description: str | None = tool.get("description")
    if (form := tool.get("format") or {}).get("type") != "grammar":
        return description
    kind = "Lark grammar" if form["syntax"] == "lark" else "regular expression"
    return f"{description or ''}\n\nThe text in `input` must match this {kind}:\n{form['definition']}".lstrip()


def choose(functions: Iterable[Function], choice: str | Json) -> tuple[list[Function], bool]:
    """The functions that the model may call, and whether it has to call one."""
    if isinstance(choice, str):
        return ([] if choice == "none" else list(functions)), choice == "required"
    named = choice["tools"] if choice["type"] == "allowed_tools" else [choice]
    return [f for f in functions if any(map(f.is_named_by, named))], choice.get("mode") != "auto"


def check_choice(functions: Iterable[Function], tools: list[Json], choice: str | Json) -> None:
    """Refuse a `tool_choice` that no tool can meet. Servers' tools are not listed yet, so any name may be theirs."""
    name = choice.get("name") if isinstance(choice, dict) else None
    items = {PYTHON: "code_interpreter_call", BROWSER: "web_search_call"}
    labelled = ((tool["type"], label) for tool in tools if (label := label_of(tool)))
    served = (define("mcp_call" if kind == "mcp" else items[label], name or "", label) for kind, label in labelled)
    chosen, forced = choose([*functions, *served], choice)
    if forced and not chosen:
        raise no_such_choice()
    if name and len(chosen) > 1:
        raise Refusal("invalid_value", "'tool_choice' names a tool that is in several namespaces.", "tool_choice")


def no_such_choice() -> Refusal:
    return Refusal("invalid_value", "'tool_choice' needs a tool that is not offered, or not served.", "tool_choice")
