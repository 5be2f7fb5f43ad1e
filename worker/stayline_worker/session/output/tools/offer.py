"""The tools that a model is shown: the session's functions and those that the server adds, if they are open."""

from msgspec.structs import replace

from stayline.domain import served_tools
from stayline.domain.agents import HAND_OFF_PREFIX
from stayline.domain.config import Config, NamedTool, Tool
from stayline_worker.session.output.tools import delegation_policy, gates, mcp, phone_tools
from stayline_worker.session.state.data import SessionData


def for_engine(data: SessionData, config: Config, *, may_delegate: bool = True) -> Config:
    """The settings as the engine gets them, in which every kind of tool is a function."""
    if config.delegation:
        config = delegation_policy.for_voice(for_delegate(data, config), may_delegate=may_delegate)
        return replace(config, tools=(*config.tools, *phone_tools.offered(data, config)))
    if not (config.mcp_servers or config.phone or config.agent):
        return config
    served = (
        Tool(name, entry["description"], entry["input_schema"], server.confirm, served_tools.is_read_only(entry))
        for name, server, entry in mcp.offered(data, config)
    )
    opened = gates.opened(data, replace(config, tools=(*config.tools, *served, *_hand_offs(config))))
    opened = replace(opened, tools=(*opened.tools, *phone_tools.offered(data, opened)))
    if not (isinstance(choice := config.tool_choice, NamedTool) and choice.server_label):
        return opened
    on_server = {name for name, server, _ in mcp.offered(data, config) if server.server_label == choice.server_label}
    if chosen := tuple(tool for tool in opened.tools if tool.name in on_server):
        return replace(opened, tools=chosen, tool_choice="required")
    # A choice of tools that are closed lapses. One of tools that do not exist stays, and is refused.
    return replace(opened, tool_choice="auto") if on_server else opened


def for_delegate(data: SessionData, config: Config) -> Config:
    """A delegate lists the tools of MCP servers itself."""
    return gates.opened(data, replace(config, tools=(*config.tools, *_hand_offs(config))))


def _hand_offs(config: Config) -> list[Tool]:
    return [
        Tool(
            HAND_OFF_PREFIX + target,
            hand_off.description,
            {"type": "object", "properties": {}},
            confirm="never",
            is_read_only=True,
        )
        for target, hand_off in (config.agent.hand_offs if config.agent else {}).items()
    ]
