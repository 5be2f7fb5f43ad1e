"""A session's settings in a file. On the wire, an unknown field is ignored. In a file, it is a mistake."""

from collections.abc import Collection
from typing import Any, Literal

from stayline.dialects.live import settings as live
from stayline.dialects.realtime.agent import AgentFields
from stayline.dialects.realtime.delegation import DelegationFields, ResponsesFields
from stayline.dialects.realtime.mcp import ServerFields
from stayline.dialects.realtime.settings import FunctionFields, Settings
from stayline.domain.validation import Json, Name, did_you_mean
from stayline.files.document import Document
from stayline.files.json_schema import read_schema
from stayline.files.typed import as_json

# Fields of OpenAI's that Stayline takes, and does not act on.
_OPENAI_SESSION = ("tracing", "truncation", "include", "prompt")
_OPENAI_TOOL = ("type", "strict", "defer_loading", "server_url", "server_description", "headers", "authorization")


class _Realtime(Settings):
    type: Literal["realtime", "transcription"] | None = None
    model: Name | None = None


# Every key of a Realtime session.
SESSION_KEYS = (*_Realtime.__struct_fields__, *AgentFields.__struct_fields__, *_OPENAI_SESSION)


def read_session(
    file: Document, given: Json, at: str, *, is_live: bool = False, tool_keys: Collection[str] = ()
) -> Json:
    """Return the settings as a client would send them. Its tools may also have `tool_keys`."""
    schema, ours = (live.SessionFields, live.OURS) if is_live else (_Realtime, AgentFields.__struct_fields__)
    known = (*schema.__struct_fields__, *ours, "type")
    for name in given:
        if name not in (*known, *_OPENAI_SESSION):
            file.fail(f"{at}.{name}", f"A session has no setting `{name}`.{did_you_mean(name, known)}")
    theirs = {name: value for name, value in given.items() if name not in ours and (name, value) != ("type", "live")}
    # A Live session must name its model, which the file may have done elsewhere.
    session = as_json(file, {"model": "default"} | theirs if is_live else theirs, schema, at, _OPENAI_SESSION)
    session = {name: value for name, value in session.items() if name in given}
    session |= as_json(file, {name: given[name] for name in ours if name in given}, AgentFields, at)
    if session.get("tools"):
        session["tools"] = _tools(file, session["tools"], f"{at}.tools", tool_keys)
    if session.get("delegation"):
        session["delegation"] = _delegation(file, session["delegation"], f"{at}.delegation", tool_keys)
    return dict(session)


def _delegation(file: Document, given: Json, at: str, tool_keys: Collection[str]) -> Json:
    typed: Json = as_json(file, {"type": "responses"} | given, DelegationFields, at)  # A scenario may leave that out.
    delegation = {name: value for name, value in typed.items() if name in given}
    if delegation.get("responses"):
        delegate = delegation["responses"] = as_json(file, delegation["responses"], ResponsesFields, f"{at}.responses")
        if delegate.get("tools"):
            delegate["tools"] = _tools(file, delegate["tools"], f"{at}.responses.tools", tool_keys)
    return delegation


def _tools(file: Document, given: Any, at: str, tool_keys: Collection[str]) -> list[Json]:
    listed = enumerate(as_json(file, given, list[Json], at))
    return [_tool(file, tool, f"{at}[{index}]", (*_OPENAI_TOOL, *tool_keys)) for index, tool in listed]


def _tool(file: Document, given: Json, at: str, passing: Collection[str]) -> Json:
    kind = str(given.get("type") or "function")
    if kind not in ("function", "mcp"):
        hint = did_you_mean(kind, ("function", "mcp"))
        return file.fail(f"{at}.type", f"There are no tools of the type `{kind}`.{hint}") if hint else given
    tool: Json = as_json(file, given, ServerFields if kind == "mcp" else FunctionFields, at, passing)
    function, at = (tool["function"], f"{at}.function") if tool.get("function") else (tool, at)
    if function.get("parameters"):
        function["parameters"] = read_schema(file, function["parameters"], f"{at}.parameters")
    return tool
