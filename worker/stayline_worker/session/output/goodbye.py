"""A hang-up or a transfer that waits until the assistant has been heard to the end.

One that the model has chosen also waits for whatever the caller says meanwhile, and is withdrawn if that is more than
a farewell. One that the backend or an agent's fallback has ordered is firm.
"""

from msgspec.structs import replace

from stayline.domain.agents import NOT_MADE
from stayline.domain.end_reasons import EndReason
from stayline.domain.items import MessageItem, ServerCall
from stayline.domain.limits import MAX_GOODBYE_MS
from stayline.domain.record_events import Incident
from stayline.values.answers import is_farewell
from stayline_worker.session.output import utterances
from stayline_worker.session.state import call_language, playback
from stayline_worker.session.state.data import SessionData

# The caller's playback is behind ours by the network's delay. And a goodbye that a sideband has asked for may still
# be on its way when a hang-up comes over HTTP.
_LINGER_MS = 500
# Time enough for a caller who has heard the last word to begin with "Wait".
_OBJECTION_MS = 1200
_RECHECK_MS = 100


def begin(data: SessionData, reason: EndReason, *, tool_call_id: str = "") -> None:
    """With the id of the model's tool call that asks for it, the caller can still keep the line."""
    state = data.state
    if state.hangup_by_ms and (tool_call_id or not state.line.hangup_call_id):
        return
    state.end_reason, state.line.hangup_call_id = reason, tool_call_id
    state.hangup_at_ms, state.hangup_by_ms = data.now_ms + _linger_ms(data), data.now_ms + MAX_GOODBYE_MS


def _linger_ms(data: SessionData) -> int:
    return _OBJECTION_MS if data.state.line.hangup_call_id else _LINGER_MS


def is_over(data: SessionData) -> bool:
    """Call it whenever time has passed, after `keeps_line`."""
    state = data.state
    if not state.hangup_by_ms:
        return False
    # A phone's caller is still on the line while its carrier redials.
    is_heard = (is_speaking(data) or utterances.has_requested_words(data)) and (state.attached or data.config.phone)
    # A model may make a booking and hang up in one response.
    if is_heard or (data.config.agent and data.documents.next_run):
        state.hangup_at_ms = data.now_ms + _linger_ms(data)
    if state.line.hangup_call_id and not _is_caller_heard_out(data):
        state.hangup_at_ms = max(state.hangup_at_ms, data.now_ms + _RECHECK_MS)
    return data.now_ms >= min(state.hangup_at_ms, state.hangup_by_ms)


def is_speaking(data: SessionData) -> bool:
    """Whether any of the assistant's words have yet to reach the caller."""
    state = data.state
    return bool(state.response or playback.unplayed_ms(state.playback) or (state.playout and state.playout.announced))


def _is_caller_heard_out(data: SessionData) -> bool:
    state = data.state
    is_pending = state.open_turn.speech or state.open_turn.run or state.keys or not state.attached
    return not (is_pending or any(turn.awaits_transcript for turn in state.turns))


def keeps_line(data: SessionData) -> bool:
    """Call it after each change. Withdraw the model's hang-up or transfer if the caller objects, and say whether."""
    state = data.state
    if not (state.hangup_by_ms and state.line.hangup_call_id) or state.closed:
        return False
    talks_on = data.now_ms >= state.hangup_by_ms and state.open_turn.speech is not None
    if not (talks_on or _has_objected(data)):
        return False
    data.record_events.append(Incident(data.now_ms, "line_kept"))
    withdraw(data, "the caller has more to say, so the call goes on")
    return True


def _has_objected(data: SessionData) -> bool:
    """Words that could not be made out may have been an objection."""
    untranscribed = {turn.item_id for turn in data.state.turns if turn.awaits_transcript}
    for item in reversed(data.conversation):
        if item.id == data.state.line.hangup_call_id:
            break
        if isinstance(item, MessageItem) and item.role == "user" and item.id not in untranscribed:
            is_unknown = item.is_broken or (item.audio is not None and item.audio.transcript is None)
            if is_unknown or not is_farewell(item.text, call_language.current(data) or "en"):
                return True
    return False


def note_transfer(data: SessionData, reason: EndReason) -> None:
    """The carrier has been asked for the transfer. The reason is kept until it says how that went."""
    state = data.state
    if reason != state.end_reason:  # The backend's transfer has overtaken whatever the model asked for.
        withdraw(data, "the caller was transferred elsewhere")
    state.end_reason, state.hangup_at_ms, state.hangup_by_ms = reason, 0, 0


def withdraw(data: SessionData, why: str) -> None:
    """The call goes on after all. The model's tool call gets `why` in place of its output."""
    state = data.state
    if isinstance(made := data.conversation.find(state.line.hangup_call_id), ServerCall):
        data.conversation.replace(replace(made, output=None, error=f"{NOT_MADE}: {why}."))
    state.hangup_at_ms = state.hangup_by_ms = 0
    state.end_reason, state.line.hangup_call_id = None, ""


def deadline_ms(data: SessionData) -> int | None:
    return data.now_ms + _RECHECK_MS if data.state.hangup_by_ms else None
