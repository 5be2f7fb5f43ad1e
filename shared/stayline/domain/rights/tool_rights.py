"""Which of the operator's tool servers a party to a call may ask for."""

from msgspec import UNSET
from msgspec.structs import replace

from stayline.domain.config import Config, ConfigPatch, Delegation, McpServer, ToolRights
from stayline.domain.errors import Refusal
from stayline.domain.validation import Json, shorten

# The types of a delegate's tools that the client runs itself.
_CLIENTS_OWN = ("function", "custom", "namespace", "tool_search")


def for_holder_of(minted: ConfigPatch, labels: tuple[str, ...] | None) -> ToolRights:
    """The rights of a caller who has no API key, and was given these settings by somebody who has."""
    return ToolRights(labels, minted.mcp_servers or (), _served_tools(minted.delegation or None))


def check_labels(patch: ConfigPatch, labels: tuple[str, ...] | None) -> None:
    """`labels` are those of the tenant, or None if it may use all."""
    for server in patch.mcp_servers or ():
        if labels is not None and server.server_label not in labels:
            raise _refused(f"The tenant's 'tool_servers' do not include '{shorten(server.server_label)}'.")


def limit_caller(patch: ConfigPatch, rights: ToolRights, present: Config | None = None) -> ConfigPatch:
    """A caller may ask for what it was minted with or its session has, or for less. Raise `Refusal` for more."""
    if rights.servers is None:
        return patch
    given_tools = (*rights.delegate_tools, *_served_tools(present.delegation if present else None))
    for tool in _served_tools(patch.delegation or None):
        if tool not in given_tools:
            raise _refused(f"A caller cannot give the backend '{shorten(tool['type'])}', or change that tool.")
    if patch.mcp_servers is UNSET:
        return patch
    given = {server.server_label: server for server in (*rights.servers, *(present.mcp_servers if present else ()))}
    minted = {server.server_label: server for server in rights.servers}
    return replace(
        patch,
        mcp_servers=tuple(
            asked if asked == given.get(asked.server_label) else _within(asked, minted.get(asked.server_label))
            for asked in patch.mcp_servers
        ),
    )


def _within(asked: McpServer, minted: McpServer | None) -> McpServer:
    """What the caller leaves out is as it was minted."""
    label = shorten(asked.server_label)
    if minted is None:
        raise _refused(f"A caller cannot add the tool server '{label}': only whoever has an API key can.")
    tools = minted.allowed_tools if asked.allowed_tools is None else asked.allowed_tools
    approval = minted.require_approval if asked.require_approval is None else asked.require_approval
    confirm = minted.confirm if asked.confirm == "auto" else asked.confirm
    are_names = isinstance(tools, list) and isinstance(minted.allowed_tools, list)
    is_fewer = minted.allowed_tools in (None, tools) or (
        are_names and set(tools or ()) <= set(minted.allowed_tools or ())
    )
    if not (is_fewer and approval in (minted.require_approval, "always") and confirm in (minted.confirm, "always")):
        raise _refused(f"A caller cannot allow more of the tool server '{label}', or have it ask less.")
    return McpServer(asked.server_label, tools, approval, confirm)


def _served_tools(delegation: Delegation | None) -> tuple[Json, ...]:
    tools = (delegation.responses.get("tools") if delegation else None) or ()
    return tuple(tool for tool in tools if tool["type"] not in _CLIENTS_OWN)


def _refused(message: str) -> Refusal:
    return Refusal("tool_not_allowed", message, "tools")
