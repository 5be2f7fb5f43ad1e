"""A request's input items, checked and brought into the shape in which `input_items` lists them."""

import re
from typing import Any, Literal

from msgspec import Struct, field

from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_ITEMS
from stayline.domain.validation import (
    Id,
    Json,
    Name,
    base64_bytes,
    fields_of,
    free_json,
    missing,
    object_list,
    shorten,
    unsupported,
    validate,
)
from stayline.responses_api.tools import parse_tools

Status = Literal["in_progress", "completed", "incomplete"]

_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "function_call_output": "fco",
    "custom_tool_call": "ctc",
    "custom_tool_call_output": "ctco",
    "tool_search_call": "tsc",
    "tool_search_output": "tso",
    "additional_tools": "at",
    "mcp_list_tools": "mcpl",
    "mcp_call": "mcp",
    "code_interpreter_call": "ci",
    "web_search_call": "ws",
}
_OWN_ID = re.compile(r"[a-z]+_([0-9a-f]{24})[0-9a-f]{4}")
# A response's inputs are numbered from here, and its outputs from 0.
_FIRST_INPUT = 0x8000
_IMAGE = re.compile(r"data:image/[\w.+-]{1,32};base64,")
_TEXT_FILE = re.compile(r"data:(?:text/[\w.+-]{1,32}|application/json)(?:;charset=[\w-]{1,16})?;base64,")


def item_id(kind: str, response_id: str, number: int) -> str:
    """The id contains the response's, so that an `item_reference` can be looked up without an index."""
    return f"{_PREFIXES[kind]}_{response_id.partition('_')[2]}{number:04x}"


def response_of(item_id: str) -> str:
    return f"resp_{match[1]}" if (match := _OWN_ID.fullmatch(item_id)) else ""


class _Head(Struct):
    type: Name | None = None
    id: Name | None = None


class _Message(Struct, omit_defaults=True):
    role: Literal["user", "assistant", "system", "developer"]
    content: str | list[Json]
    status: Status | None = None
    phase: Literal["commentary", "final_answer"] | None = None


class _Text(Struct):
    text: str


class _Image(Struct):
    image_url: str | None = None
    detail: Literal["low", "high", "auto", "original"] | None = None


class _File(Struct):
    file_data: str | None = None
    filename: Name | None = None


class _Reasoning(Struct):
    summary: list[_Text] = field(default_factory=list)
    content: list[_Text] | None = None
    encrypted_content: str | None = None
    status: Status | None = None


class _Call(Struct, omit_defaults=True, kw_only=True):
    call_id: Id
    name: Id
    namespace: Name | None = None


class _FunctionCall(_Call, kw_only=True):
    arguments: str


class _CustomCall(_Call, kw_only=True):
    input: str


class _Output(Struct):
    call_id: Id
    output: str | list[Json]


class _SearchCall(Struct):
    call_id: Id
    arguments: Any = None
    execution: Literal["client", "server"] = "client"


class _SearchOutput(Struct):
    call_id: Id
    tools: Any
    execution: Literal["client", "server"] = "client"


class _AdditionalTools(Struct):
    tools: Any
    role: Literal["developer"] = "developer"


class _McpTool(Struct):
    name: Name
    input_schema: Any = None
    description: str | None = None


class _McpListTools(Struct):
    server_label: Name
    tools: list[_McpTool]


class _McpCall(Struct):
    server_label: Name
    name: Id
    arguments: str
    output: str | None = None
    error: Any = None


class _Logs(Struct, tag="logs"):
    logs: str


class _CodeCall(Struct):
    container_id: Name = "auto"
    code: str | None = None
    outputs: list[_Logs] | None = None


class _WebCall(Struct):
    action: Json
    name: Name = "search"
    arguments: str | None = None
    output: str | None = None


_SCHEMAS: dict[str, type[Struct]] = {
    "function_call": _FunctionCall,
    "custom_tool_call": _CustomCall,
    "function_call_output": _Output,
    "custom_tool_call_output": _Output,
    "tool_search_call": _SearchCall,
    "tool_search_output": _SearchOutput,
    "additional_tools": _AdditionalTools,
    "mcp_list_tools": _McpListTools,
    "mcp_call": _McpCall,
    "code_interpreter_call": _CodeCall,
    "web_search_call": _WebCall,
}


def parse_input(raw: Any, response_id: str) -> list[Json]:
    """An `item_reference` stays as it is, for the caller to look up."""
    listed = [{"role": "user", "content": raw}] if isinstance(raw, str) else raw
    items: list[Json] = []
    for index, item in enumerate(object_list(listed, MAX_ITEMS, "input")):
        at = f"input[{index}]"
        head = validate(item, _Head, at)
        kind = head.type or ("item_reference" if head.id and "role" not in item else "message")
        if kind == "item_reference":
            items.append({"type": kind, "id": head.id or missing(f"{at}.id")})
        else:
            fields = _fields(kind, item, at)
            own_id = head.id or item_id(kind, response_id, _FIRST_INPUT + index)
            items.append(fields | {"type": kind, "id": own_id, "status": fields.get("status") or "completed"})
    return items


def _fields(kind: str, raw: Json, at: str) -> Json:
    if kind == "message":
        message = validate(raw, _Message, at)
        content = _parts(message.content, f"{at}.content", output=message.role == "assistant")
        return {**fields_of(message), "content": content}
    if kind == "reasoning":
        reasoning = validate(raw, _Reasoning, at)
        if reasoning.encrypted_content:
            unsupported("encrypted reasoning", "input")
        return {
            "summary": [{"type": "summary_text", "text": part.text} for part in reasoning.summary],
            "content": [{"type": "reasoning_text", "text": part.text} for part in reasoning.content or ()],
            "status": reasoning.status,
        }
    if kind not in _SCHEMAS:
        unsupported(f"input items of the type '{shorten(kind)}'", "input")
    fields: Json = fields_of(validate(raw, _SCHEMAS[kind], at))
    for name in fields.keys() & {"arguments", "tools", "error", "action"}:
        if not isinstance(fields[name], str):
            free_json(fields[name], f"{at}.{name}")
    if kind in ("additional_tools", "tool_search_output"):
        fields["tools"] = parse_tools(fields["tools"], f"{at}.tools")
        if any(tool["type"] not in ("function", "custom", "namespace") for tool in fields["tools"]):
            unsupported("any tools in an item but functions, custom tools and namespaces", f"{at}.tools")
    elif isinstance(fields.get("output"), list):
        fields["output"] = _parts(fields["output"], f"{at}.output", output=False)
    return fields


def _parts(content: str | list[Json], at: str, *, output: bool) -> list[Json]:
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    checked = object_list(parts, MAX_ITEMS, at)
    return [_part(part, f"{at}[{index}]", output=output) for index, part in enumerate(checked)]


def _part(raw: Json, at: str, *, output: bool) -> Json:
    match raw.get("type"):
        case "input_text" | "output_text" | "text":
            text = validate(raw, _Text, at).text
        case "refusal":
            text = validate(raw.get("refusal"), str, f"{at}.refusal")
        case "input_file" if not output:
            text = _file_text(validate(raw, _File, at), at)
        case "input_image" if not output:
            image = validate(raw, _Image, at)
            # The model's server would fetch any other URL, from inside the operator's network.
            if not (image.image_url and (header := _IMAGE.match(image.image_url))):
                unsupported("any image but a data URL in base64", f"{at}.image_url")
            base64_bytes(image.image_url[header.end() :], f"{at}.image_url")
            return {"type": "input_image", "image_url": image.image_url, "detail": image.detail or "auto"}
        case kind:
            unsupported(f"content of the type '{shorten(str(kind))}' there", f"{at}.type")
    return {"type": "output_text", "text": text, "annotations": []} if output else {"type": "input_text", "text": text}


def _file_text(file: _File, at: str) -> str:
    if not (file.file_data and (header := _TEXT_FILE.match(file.file_data))):
        unsupported("any file but text, as a data URL in base64", f"{at}.file_data")
    try:
        text = base64_bytes(file.file_data[header.end() :], f"{at}.file_data").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal("invalid_value", "A file must be in UTF-8.", f"{at}.file_data") from None
    return f"{file.filename}:\n{text}" if file.filename else text
