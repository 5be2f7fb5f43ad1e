"""The settings of a response that a client asks for, and what keeps it from being started."""

from stayline.domain.commands import CreateResponse
from stayline.domain.config import Config, NamedTool
from stayline.domain.errors import Refusal
from stayline.domain.items import Reference
from stayline.domain.limits import MAX_OUT_OF_BAND_RESPONSES
from stayline.domain.names import check_verbatim, check_voice
from stayline.domain.response_config import Origin, ResponseConfig
from stayline.domain.rights.tool_rights import check_labels
from stayline_worker.session.output import fillers
from stayline_worker.session.output.tools import offer
from stayline_worker.session.state.data import SessionData


def settings_of(data: SessionData, command: CreateResponse) -> ResponseConfig:
    check_labels(command.overrides, data.config.tool_rights.labels)
    config = data.rules.for_response(data.config.patched(command.overrides))
    if config.voice != data.config.voice:
        check_voice(config, "response.voice")
    origin, given = Origin.SIDEBAND if command.sideband else Origin.CLIENT, (command.metadata, command.out_of_band)
    return ResponseConfig(config, origin, *given, command.context, command.verbatim, command.interruptible)


def check_response(data: SessionData, settings: ResponseConfig) -> None:
    """Exact words can wait for a response that is in progress."""
    config, state = settings.config, data.state
    if data.config.kind == "transcription":
        raise Refusal("unsupported_in_transcription_session", "A transcription session makes no responses.")
    if settings.out_of_band and len(state.out_of_band) >= MAX_OUT_OF_BAND_RESPONSES:
        raise Refusal("too_many_responses", f"{MAX_OUT_OF_BAND_RESPONSES} out-of-band responses are in progress.")
    if state.response and not (settings.out_of_band or fillers.is_being_said(data) or settings.verbatim):
        raise Refusal(
            "conversation_already_has_active_response",
            f"Response {state.response.id} is still in progress: wait for its end, or cancel it.",
        )
    if settings.verbatim:
        check_verbatim(config, "response.say")
    if config.streaming and not (settings.interruptible or settings.verbatim):
        raise Refusal("invalid_value", "A model that streams decides itself when to stop.", "response.interruptible")
    offered = config if settings.out_of_band else offer.for_engine(data, config)
    if (settings.out_of_band or not config.mcp_servers) and (refusal := unmet_choice(offered)):
        raise refusal
    for index, item in enumerate(settings.context or ()):
        if isinstance(item, Reference):
            data.conversation.get(item.id, f"response.input[{index}].id")


def unmet_choice(config: Config) -> Refusal | None:
    if isinstance(choice := config.tool_choice, NamedTool) and all(tool.name != choice.name for tool in config.tools):
        wanted = f"'{choice.name}'" if choice.name else f"of the server '{choice.server_label}'"
        return Refusal("invalid_value", f"There is no tool {wanted} to choose.", "response.tool_choice")
    return None
