"""Hard work is handed to the application or to a Responses model, and the conversation goes on meanwhile.

A delegation is an item of the conversation, a call to a tool, so that the voice knows what is under way and what has
come of it. A Responses delegate works in rounds, each of which is a job. One that ends in function calls waits for
their outputs, and one that ends in words is spoken. Nothing that the caller says stops a job.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from stayline.domain import events, record_events
from stayline.domain.config import HoldingPhrase
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import FunctionOutput, MessageItem, ServerCall, is_delegation
from stayline.domain.limits import KIB, MAX_QUEUED_BYTES, MAX_QUEUED_ITEMS, MAX_TEXT_CHARS
from stayline.domain.response_config import Origin
from stayline.domain.served_tools import HELD_CALLS, HeldCall
from stayline.domain.validation import Json, shorten
from stayline.values.calendar import now_by
from stayline_worker.engine import ToolCall
from stayline_worker.session.needs import RunJob
from stayline_worker.session.output import fillers, prompt, utterances
from stayline_worker.session.output.tools import confirming, delegate_input, offer, pending_call
from stayline_worker.session.output.tools.delegation_policy import LABEL, NAME, is_busy, is_job, takes_every_turn
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import DELEGATION, DelegationPhase, after
from stayline_worker.session.state.snapshot import DelegationState, PendingUtterance

_HELD = "Not done yet: the caller has to confirm the details first."
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_UNAPPROVED = Problem(
    "approval_required", "Only a Live session can approve a backend's MCP call. Set its 'require_approval' to 'never'."
)
_CALLS = ("function_call", "custom_tool_call")


def _update(data: SessionData, **changes: Any) -> None:
    data.documents.delegation = replace(data.documents.delegation, **changes)


def _move(data: SessionData, move: str, **changes: Any) -> None:
    _update(data, phase=after(DELEGATION, data.documents.delegation.phase, move), **changes)


def _is_voices(item: object) -> bool:
    return isinstance(item, MessageItem) and item.role == "assistant" and item.purpose in ("dialogue", "filler")


# Beginning


def begin(data: SessionData, response_id: str, *, has_spoken: bool) -> None:
    """A response has asked for the delegate, or for its next round if a Realtime client has given all outputs."""
    config, state, holding = data.config, data.documents.delegation, None
    if config.delegation is None or data.state.closed:
        return
    if state.phase is DelegationPhase.AWAITS_OUTPUTS and not _unanswered(data):
        _start_round(data)
    elif state.phase is DelegationPhase.RUNNING or (is_job(config) and is_busy(data)):
        _update(data, again=state.again or bool(delegate_input.as_input(delegate_input.unseen(data, state.seen_id))))
    else:
        _open(data, response_id)
        if config.capabilities.speaks_verbatim and not has_spoken:
            text = own.text if (own := fillers.holding_phrase(data)) else call_language.phrases(data).holding
            holding = HoldingPhrase(text, config.delegation.acknowledgement_delay_ms or 0) if text else None
    utterances.fill_wait(data, holding)


def approve(data: SessionData, calls: Sequence[ToolCall]) -> None:
    """The caller has agreed to these calls of the delegate's. Its next delegation makes them as they stand."""
    agreed = ((each.name, each.arguments, each.signature) for each in calls)
    _update(data, approved=(*data.documents.delegation.approved, *agreed))


def abandon(data: SessionData) -> None:
    """The call has been handed to another agent, whose delegate, if it has one, begins afresh."""
    if data.documents.delegation.phase is not DelegationPhase.IDLE:
        _settle(data, output="The call has been handed off.")
    _update(data, again=False, continues=False, seen_id=None, approved=())
    delegate_input.forget_all(data)


def _open(data: SessionData, response_id: str = "", *, is_clients: bool = False) -> None:
    if data.documents.delegation.phase is DelegationPhase.AWAITS_OUTPUTS:
        _settle(data, error="The application has not answered the backend's calls.")
    item = ServerCall(data.new_id("item"), LABEL, NAME, "{}", kind="delegation")
    data.conversation.insert(item, previous_id := data.conversation.last_id)
    data.emit(events.ServerCallChanged(response_id, item, previous_id, 0, "issued"))
    _update(
        data, item_id=item.id, is_new=not is_clients, is_clients=is_clients, again=False, waits_since_ms=data.now_ms
    )
    if is_job(data.config):
        _start_round(data)
    else:
        _move(data, "hand_over")
        _announce(data, None)


def _announce(data: SessionData, job_id: str | None) -> None:
    if (state := data.documents.delegation).is_new:
        target: Literal["client", "responses"] = "responses" if state.phase is DelegationPhase.RUNNING else "client"
        data.emit(events.Delegated(state.item_id, target, data.input_ms, job_id))
        _update(data, is_new=False)


def _start_round(data: SessionData) -> None:
    state = data.documents.delegation
    said = [] if state.calls else delegate_input.unseen(data, state.seen_id)
    # Where the delegate gets every turn, the voice has only filled the waits since it last looked.
    shown = [each for each in said if not (state.seen_id and takes_every_turn(data.config) and _is_voices(each))]
    delegate_input.extend(data, [*delegate_input.as_input(shown), *_answers(data), *state.queued])
    request = delegate_input.request_for(offer.for_delegate(data, data.config), is_first=not state.calls)
    if not state.calls:
        request["approved"] = state.approved
        _update(data, approved=())
    _move(data, "run", round_id=data.new_id("round"), request=request, calls=(), queued=(), continues=False)
    _update(data, seen_id=said[-1].id if said else state.seen_id)
    data.state.job_cursor = 0


# The application's part


def _answers(data: SessionData) -> list[Json]:
    """The outputs that a Realtime client, or an agent's own tools, have put into the conversation."""
    calls = data.documents.delegation.calls
    found = {item.call_id: item.output for item in data.conversation if isinstance(item, FunctionOutput)}
    ended = (item for item in data.conversation if isinstance(item, ServerCall) and item.has_ended)
    found |= {item.id: prompt.result_of(item) for item in ended if item.is_agents}
    return [_output(call_id, found[call_id]) for call_id in calls if call_id in found]


def _output(call_id: str, output: str) -> Json:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _unanswered(data: SessionData) -> list[str]:
    answered = {item.get("call_id") for item in (*data.documents.delegation.queued, *_answers(data))}
    return [call_id for call_id in data.documents.delegation.calls if call_id not in answered]


def check_is_job(data: SessionData) -> None:
    if not is_job(data.config):
        raise Refusal("unsupported_event", "That event needs a delegation of the type 'responses'.", "type")


def queue(data: SessionData, item: Json) -> None:
    queued = (*data.documents.delegation.queued, item)
    if item["type"] == "mcp_approval_request":
        raise Refusal("invalid_value", "Only the backend can ask for an approval.", "item.type")
    if item["type"].endswith("_output") and item["call_id"] not in _unanswered(data):
        message = f"No call '{shorten(item['call_id'])}' of the backend's awaits an output."
        raise Refusal("invalid_tool_call_id", message, "item.call_id")
    if len(queued) > MAX_QUEUED_ITEMS or len(msgspec.json.encode(queued)) > MAX_QUEUED_BYTES:
        limit = f"{MAX_QUEUED_ITEMS} items and {MAX_QUEUED_BYTES // KIB} KiB"
        raise Refusal("response_input_buffer_full", f"Only {limit} may wait for a 'response.create'.", "item")
    _update(data, queued=queued)


def run(data: SessionData) -> None:
    """The application asks for the delegate's next response."""
    phase = data.documents.delegation.phase
    if phase is DelegationPhase.RUNNING:
        _update(data, continues=True)
    elif missing := _unanswered(data):
        raise Refusal("function_call_outputs_required", f"The call '{missing[0]}' has no output yet.")
    elif phase is DelegationPhase.AWAITS_OUTPUTS:
        _start_round(data)
    else:
        _open(data, is_clients=True)


def receive_news(data: SessionData, delegation_id: str | None, text: str) -> None:
    """The application has something for the voice, perhaps about a delegation."""
    item = data.conversation.find(delegation_id or "")
    if delegation_id is not None and (is_job(data.config) or not (item and is_delegation(item))):
        raise Refusal("invalid_value", f"There is no client delegation '{shorten(delegation_id)}'.", "delegation_id")
    utterances.drop(data, Origin.HOLDING_PHRASE)
    state = data.documents.delegation
    if text and state.phase is DelegationPhase.AWAITS_APPLICATION and delegation_id in (None, state.item_id):
        _settle(data, output=text)


# A job's events


def due(data: SessionData) -> RunJob | None:
    state = data.documents.delegation
    return RunJob(state.round_id) if state.phase is DelegationPhase.RUNNING else None


def request(data: SessionData, _: RunJob) -> Json:
    """A request of the Responses API, with the fields of `DelegatingCall`."""
    now = now_by(data.config.clock, data.documents.runtime)
    ours: Json = {"check_arguments": data.config.check_arguments, "now": now and now.isoformat()}
    ours |= {"tool_servers": data.config.tool_rights.labels, "language": call_language.current(data)}
    ours |= {"is_spoken": confirming.is_spoken(data), "confirm": delegate_input.confirm_by_name(data.config)}
    return data.documents.delegation.request | delegate_input.with_images(data) | ours


def receive(data: SessionData, need: RunJob, result: Sequence[Json] | Problem) -> None:
    if need != due(data) or data.state.closed:
        return
    if isinstance(result, Problem):
        _announce(data, None)
        # An error would end some Realtime clients' calls.
        data.emit(events.Error(result, to=events.EVERYONE if data.config.live else events.SIDEBANDS))
        _fail(data, result.message, was_refused=result.type == "invalid_request_error")
        return
    for event in result:
        state = data.documents.delegation
        if event["type"] == "response.created":
            _announce(data, event["response"]["id"])
            data.record_events.append(record_events.Milestone(data.now_ms, "response_began", event["response"]["id"]))
        data.state.job_cursor += 1
        held = event["response"].pop(HELD_CALLS, []) if event["type"] in _ENDINGS else []
        data.emit(events.DelegateEvent(None if state.is_clients else state.item_id, event))
        if event["type"] == "response.output_item.done" and _is_call(event["item"]):
            _update(data, calls=(*state.calls, event["item"]["call_id"]))
        elif event["type"] in _ENDINGS:
            _end_round(data, event["response"], msgspec.convert(held, list[HeldCall]))


def _is_call(item: Json) -> bool:
    return item["type"] in _CALLS and item["status"] == "completed"


def _end_round(data: SessionData, response: Json, held: list[HeldCall]) -> None:
    used, error = response["usage"], response["error"]
    usage = events.Usage(used["input_tokens"], used["output_tokens"], used["input_tokens_details"]["cached_tokens"])
    ended = record_events.ResponseEnded(
        data.now_ms, response["id"], response["status"], error and error["reason"], usage, True
    )
    data.record_events.append(ended)
    output = [each for each in response["output"] if each["type"] != "mcp_list_tools"]
    # An item that was cut short would be taken for one to go on with.
    delegate_input.extend(data, [each for each in output if each["status"] in ("completed", "failed")])
    words = " ".join(part["text"] for each in output if each["type"] == "message" for part in each["content"]).strip()
    if error or not (words or data.documents.delegation.calls or response["status"] == "completed"):
        message = error["message"] if error else "The backend's response was cut short."
        _fail(data, message, was_refused=bool(error) and error["type"] == "invalid_request_error")
    elif held:
        _settle(data, output=_HELD)
        _go_on(data)
        if not is_busy(data):  # If it is, the caller has said more, and the delegate will write its calls anew.
            pending_call.propose(data, held, is_delegated=True)
    elif not data.config.live and any(each["type"] == "mcp_approval_request" for each in output):
        data.emit(events.Error(_UNAPPROVED, to=events.SIDEBANDS))
        _fail(data, _UNAPPROVED.message, was_refused=False)
    elif data.documents.delegation.calls:
        _await_outputs(data, [each for each in output if _is_call(each)])
    else:
        _settle(data, output=words[:MAX_TEXT_CHARS])
        if words:
            exact_words = words[:MAX_TEXT_CHARS] if data.config.capabilities.speaks_verbatim else ""
            utterances.add(data, PendingUtterance(Origin.DELEGATE_RESULT, exact_words))
        _go_on(data)


def _await_outputs(data: SessionData, calls: list[Json]) -> None:
    _move(data, "call", round_id="", request={}, waits_since_ms=data.now_ms)
    if not data.config.live:
        made = tuple(
            (each["call_id"], each["name"], each.get("arguments") or each.get("input") or "") for each in calls
        )
        utterances.add(data, PendingUtterance(Origin.DELEGATE_CALLS, calls=made))
    elif data.documents.delegation.continues:
        _update(data, continues=False)
        try:
            run(data)
        except Refusal as refusal:
            data.emit(events.Error(refusal.problem))


def _fail(data: SessionData, message: str, *, was_refused: bool) -> None:
    _settle(data, error=message)
    if was_refused:
        delegate_input.forget_last_turn(data)
    if data.config.capabilities.speaks_verbatim:
        apology = fillers.apology(data) or call_language.phrases(data).did_not_work
        utterances.add(data, PendingUtterance(Origin.DELEGATE_RESULT, apology))
    _go_on(data)


def _go_on(data: SessionData) -> None:
    """Where the delegate gets every turn, it also gets those that came while it worked: one may be a correction."""
    state = data.documents.delegation
    again = (
        state.again
        or state.approved
        or (takes_every_turn(data.config) and bool(delegate_input.unseen(data, state.seen_id)))
    )
    if is_job(data.config) and (again or state.continues):
        _open(data, is_clients=not again)


def _settle(data: SessionData, *, output: str | None = None, error: str | None = None) -> None:
    """End the delegation. The delegate's calls are answered, if only with the word that nobody has done so."""
    state = data.documents.delegation
    given = [item for item in state.queued if item.get("call_id") in state.calls]
    delegate_input.extend(
        data, [*_answers(data), *given, *(_output(each, "(No result.)") for each in _unanswered(data))]
    )
    if isinstance(item := data.conversation.find(state.item_id), ServerCall):
        data.conversation.replace(item := replace(item, output=output, error=error))
        previous_id = data.conversation.previous_id(item.id)
        data.emit(events.ServerCallChanged("", item, previous_id, 0, "failed" if error else "completed"))
    queued = tuple(item for item in state.queued if item not in given)
    data.documents.delegation = DelegationState(
        after(DELEGATION, state.phase, "settle"),
        queued=queued,
        continues=state.continues,
        again=state.again,
        seen_id=state.seen_id,
        approved=state.approved,
    )
