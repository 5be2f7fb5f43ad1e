"""Asks the carrier for one action at a time, and takes its word on how that went.

The session stays open during a transfer. It closes only once the caller has been joined with the target, and otherwise
the assistant has the caller back.
"""

from stayline.domain import commands
from stayline.domain.carrier_actions import ActionOutcome, CarrierAction, SendKeys, TransferCall
from stayline.domain.end_reasons import EndReason
from stayline.domain.limits import CARRIER_ACTION_WAIT_S, TRANSFER_RING_S
from stayline.domain.record_events import Incident
from stayline.domain.response_config import Origin
from stayline_worker.session.output import goodbye, utterances
from stayline_worker.session.output.carrier import briefing
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import PendingUtterance

_RECHECK_MS = 100
_MAX_RINGING_MS = 180_000
_FOR_MODEL: dict[ActionOutcome, str] = {
    "busy": "the line was busy",
    "no_answer": "nobody answered",
    "failed": "the transfer failed",
}


def is_transferring(data: SessionData) -> bool:
    return isinstance(data.documents.carrier_action, TransferCall)


def awaits_carrier(data: SessionData) -> bool:
    """Whether the call has no stream because its carrier is at work for it, or is still ringing the other side."""
    is_ringing = data.config.is_outbound and not data.input_ms and data.now_ms < _MAX_RINGING_MS
    return is_ringing or data.documents.carrier_action is not None


def queue_keys(data: SessionData, keys: str) -> None:
    data.state.line.keys_to_send += keys


def transfer(data: SessionData, reason: EndReason) -> None:
    """A transfer that the backend asks for is cold."""
    state, phone = data.state, data.config.phone
    goodbye.note_transfer(data, reason)
    state.line.keys_to_send = ""
    targets = phone.transfers if phone and reason.code == "agent_transferred" else ()
    target = next((each for each in targets if each.uri == reason.transfer_to), None)
    ring_s = target.ring_s if target else TRANSFER_RING_S
    told = briefing.for_target(data, target) if target and target.is_warm else None
    _begin(data, TransferCall(state.line.actions + 1, reason.transfer_to, told, ring_s), ring_s)


def _begin(data: SessionData, action: CarrierAction, takes_s: int = 0) -> None:
    line, data.documents.carrier_action = data.state.line, action
    line.actions = action.number
    line.action_due_ms = data.now_ms + 1000 * (takes_s + CARRIER_ACTION_WAIT_S)


def advance(data: SessionData) -> None:
    """Call it whenever time has passed. Keys are pressed once the words before them have been played."""
    line, action = data.state.line, data.documents.carrier_action
    if action and data.now_ms >= line.action_due_ms:
        receive(data, commands.CarrierActionEnded(action.number, "failed"))
    elif line.keys_to_send and not (action or goodbye.is_speaking(data) or data.state.closed):
        _begin(data, SendKeys(line.actions + 1, line.keys_to_send))
        line.keys_to_send = ""


def deadline_ms(data: SessionData) -> int | None:
    line = data.state.line
    return line.action_due_ms or (data.now_ms + _RECHECK_MS if line.keys_to_send else None)


def receive(data: SessionData, ended: commands.CarrierActionEnded) -> EndReason | None:
    """Return why the call ends, if the caller has been joined with a transfer's target."""
    action = data.documents.carrier_action
    if action is None or action.number != ended.number:
        return None
    data.documents.carrier_action, data.state.line.action_due_ms = None, 0
    if isinstance(action, SendKeys):
        return None
    if ended.outcome == "done":
        asked = data.state.end_reason
        return asked if asked and asked.transfer_to == action.uri else EndReason("transferred", action.uri)
    _take_caller_back(data, ended.outcome)
    return None


def _take_caller_back(data: SessionData, outcome: ActionOutcome) -> None:
    data.record_events.append(Incident(data.now_ms, "transfer_failed", outcome))
    if data.state.hangup_by_ms:  # The backend has hung up meanwhile.
        return
    goodbye.withdraw(data, _FOR_MODEL[outcome])
    if not data.config.streaming:
        words, code = call_language.phrases(data).transfer_failed, call_language.current(data) or ""
        utterances.add(data, PendingUtterance(Origin.FALLBACK, words, language=code))
