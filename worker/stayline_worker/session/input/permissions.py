"""What a caller may do: with the tool servers, in a session that is locked, and in one that is about to be hung up."""

from itertools import islice

from msgspec.structs import replace

from stayline.domain import commands
from stayline.domain.errors import Refusal
from stayline.domain.items import MessageItem
from stayline.domain.rights.locking import is_private, only_formats
from stayline.domain.rights.tool_rights import limit_caller
from stayline_worker.session.output import heard
from stayline_worker.session.output.tools import runs
from stayline_worker.session.state.data import SessionData

# A report of playback can come just after the next reply has begun. Any earlier reply is history.
_REPLIES_IN_PLAY = 2


def permitted(data: SessionData, command: commands.Command) -> commands.Command:
    """The part of a caller's command that may be carried out. Raise `Refusal` if there is none."""
    if data.state.hangup_by_ms and isinstance(command, commands.CreateResponse):
        raise Refusal("call_ending", "The call is being hung up.")
    if isinstance(command, commands.CreateItem | commands.AppendText) and (secret := runs.awaited_secret(data)):
        message = f"The {secret.label} is awaited: key it in with 'input_audio_buffer.dtmf', or send the key # alone."
        raise Refusal("keys_awaited", message)
    if not data.config.locked:
        return _with_own_tools(data, command)
    match command:
        case commands.UpdateSession(patch):
            return replace(command, patch=only_formats(patch))
        case commands.CreateResponse():
            if command.verbatim or command.out_of_band or command.context is not None:
                raise _locked("give a response its own words, input or conversation", "response")
            return replace(command, overrides=only_formats(command.overrides), interruptible=True)
        case commands.CreateItem(item):
            if not (isinstance(item, MessageItem) and item.role == "user"):
                raise _locked("add anything but its own messages", "item")
            return replace(command, previous_item_id=None)
        case commands.AppendNote():
            raise _locked("add instructions, thinking or commentary", "type")
        case commands.AddDelegateItem(item) if item.get("role") != "user":
            raise _locked("add anything but its own messages", "item")
        case commands.RetrieveItem(item_id) if (found := data.conversation.find(item_id)) and is_private(found):
            raise Refusal("item_retrieve_invalid_item_id", f"The conversation has no item '{item_id}'.", "item_id")
        case commands.DeleteItem():
            raise _locked("delete an item", "item_id")
        case commands.CancelResponse(response_id) if any(each.id == response_id for each in data.state.out_of_band):
            raise _locked("cancel that response", "response_id")
        case commands.TruncateItem(item_id) | commands.AckPlayback(item_id=str(item_id)) if _is_history(data, item_id):
            raise _locked("change how much it heard of an earlier reply", "item_id")
        case (
            commands.CancelResponse()
            | commands.ClearOutput()
            | commands.BargeIn()
            | commands.TruncateItem()
            | commands.AckPlayback(truncate=True)
        ) if heard.is_uninterruptible(data):
            raise _locked("interrupt this response", None)
    return command


def _with_own_tools(data: SessionData, command: commands.Command) -> commands.Command:
    match command:
        case commands.UpdateSession(patch):
            return replace(command, patch=limit_caller(patch, data.config.tool_rights, data.config))
        case commands.CreateResponse(overrides):
            return replace(command, overrides=limit_caller(overrides, data.config.tool_rights, data.config))
    return command


def _is_history(data: SessionData, item_id: str) -> bool:
    spoken = (item.id for item in reversed(data.conversation) if heard.speech_of(data, item.id))
    in_play = {*islice(spoken, _REPLIES_IN_PLAY), *(clip.item_id for clip in data.state.playback.clips)}
    return heard.speech_of(data, item_id) is not None and item_id not in in_play


def _locked(deed: str, param: str | None) -> Refusal:
    return Refusal("session_locked", f"This session is locked, so its caller cannot {deed}.", param)
