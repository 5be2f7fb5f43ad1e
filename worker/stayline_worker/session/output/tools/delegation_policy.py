"""Which turns go to the delegate: all of them, or those for which the voice calls the one tool that it is offered."""

from collections.abc import Sequence

from msgspec.structs import replace

from stayline.domain.config import Config, Tool
from stayline.domain.items import FunctionOutput, MessageItem, ServerCall
from stayline.domain.limits import APPLICATION_WAIT_MS
from stayline.domain.response_config import ResponseConfig
from stayline.domain.served_tools import qualified
from stayline.domain.validation import Json, shorten
from stayline_worker.engine import ToolCall
from stayline_worker.session.output.tools import delegate_input
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import DelegationPhase
from stayline_worker.session.state.response import Response

# The names by which clients and the voice's model know the tool.
LABEL, NAME = "backend", "delegate"
TOOL = qualified(LABEL, NAME)
_MAX_DESCRIPTION_CHARS = 200


def _delegates_tools(config: Config) -> list[Json]:
    return delegate_input.request_for(config, is_first=False)["tools"] if is_job(config) else []


def is_job(config: Config) -> bool:
    return config.delegation is not None and config.delegation.type == "responses"


def takes_every_turn(config: Config) -> bool:
    if config.delegation is None or config.delegation.when in ("always", "model"):
        return config.delegation is not None and config.delegation.when == "always"
    own_tools = config.delegation.responses.get("tools") or config.tools or config.mcp_servers
    return is_job(config) and bool(own_tools) and config.capabilities.has_small_model


def is_busy(data: SessionData) -> bool:
    state = data.documents.delegation
    if state.phase in (DelegationPhase.AWAITS_APPLICATION, DelegationPhase.AWAITS_OUTPUTS):
        return data.now_ms - state.waits_since_ms < APPLICATION_WAIT_MS
    return state.phase is DelegationPhase.RUNNING


def takes_next_turn(data: SessionData) -> bool:
    """While the delegate works, the voice answers by itself."""
    return takes_every_turn(data.config) and not is_busy(data)


def for_voice(config: Config, *, may_delegate: bool) -> Config:
    """The settings as the engine gets them. The delegate has the tools, and the voice at most one to call on it."""
    if config.delegation is None:
        return config
    offered: tuple[Tool, ...] = ()
    if may_delegate and config.tool_choice != "none" and not takes_every_turn(config):
        can = "".join(f" {_described(tool)}" for tool in _delegates_tools(config))
        description = "Hand the caller's request to the backend, to look something up or to get something done."
        offered = (
            Tool(TOOL, description + (can and f" It can do this:{can}"), {"type": "object", "properties": {}}, "never"),
        )
    return replace(
        config, tools=offered, mcp_servers=(), tool_choice="none" if config.tool_choice == "none" else "auto"
    )


def _described(tool: Json) -> str:
    name = tool.get("description") or tool.get("name") or tool.get("server_label") or tool["type"]
    return f"{shorten(str(name).strip().rstrip('.'), _MAX_DESCRIPTION_CHARS)}."


def without_own_tool(config: Config, calls: Sequence[ToolCall]) -> Sequence[ToolCall]:
    return [made for made in calls if made.name != TOOL] if config.delegation else calls


def takes_over(data: SessionData, response: Response, settings: ResponseConfig) -> bool:
    """Whether a response that has yet to speak is not the voice's to make at all."""
    if settings.config.delegation is None or not settings.answers_conversation:
        return False
    last = next((item for item in reversed(data.conversation.through(response.after_id)) if not _is_filler(item)), None)
    if isinstance(last, FunctionOutput):
        return data.documents.delegation.phase is not DelegationPhase.IDLE
    if isinstance(last, ServerCall) and last.is_agents:
        return last.has_ended if last.id in data.documents.delegation.calls else takes_next_turn(data)
    return delegate_input.is_callers_turn(last) and takes_next_turn(data) and not settings.origin.follows_silence


def _is_filler(item: object) -> bool:
    return isinstance(item, MessageItem) and item.is_filler
