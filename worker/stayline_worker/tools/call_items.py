"""The fields of the output items that show a tool call and its result."""

import orjson

from stayline.domain.validation import Json
from stayline.responses_api.functions import Function


def as_object(arguments: str) -> Json | None:
    try:
        value = orjson.loads(arguments)
        orjson.dumps([[[value]]])  # orjson reads deeper nesting than it writes, and this goes into an event.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    return value if isinstance(value, dict) else None


def call_fields(function: Function, arguments: str, item_id: str) -> Json:
    """The fields of a call's item when it is announced."""
    parsed, name, label = as_object(arguments) or {}, function.name, function.namespace
    own = {"call_id": f"call_{item_id.partition('_')[2]}"}
    named = own | {"name": name} | ({"namespace": function.namespace} if function.namespace else {})
    match function.item_type:
        case "function_call":
            return named | {"arguments": arguments}
        case "custom_tool_call":
            return named | {"input": str(parsed.get("input", arguments))}
        case "tool_search_call":
            return own | {"arguments": parsed, "execution": "client"}
        case "mcp_call":
            return {"server_label": label, "name": name, "arguments": arguments, "output": None, "error": None}
        case "code_interpreter_call":
            return {"container_id": "auto", "code": str(parsed.get("code", "")), "outputs": None}
    url = str(parsed.get("url") or parsed.get("id") or "")
    actions = {
        "search": {"type": "search", "query": str(parsed.get("query", ""))},
        "open": {"type": "open_page", "url": url},
        "find": {"type": "find_in_page", "pattern": str(parsed.get("pattern", "")), "url": url},
    }
    # OpenAI's item has only `action`. The other fields let a later request show the model this call again.
    return {"action": actions[name], "name": name, "arguments": arguments, "output": None}


def result_fields(item_type: str, result: str, *, failed: bool) -> Json:
    if item_type == "code_interpreter_call":
        return {"outputs": [{"type": "logs", "logs": result}]}
    if item_type == "mcp_call" and failed:
        return {"error": {"type": "mcp_tool_execution_error", "content": result}}
    return {"output": result}
