"""Hard work is handed to the application or to a Responses model, and the conversation goes on meanwhile.

A delegation is an item of the conversation, a call to a tool, so that the voice knows what is under way and what has
come of it. A Responses backend works in rounds, each of which is a job. One that ends in function calls waits for their
outputs, and one that ends in words is spoken. Nothing that the caller says stops a job.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from stayline.domain import events, facts
from stayline.domain.errors import Problem, Refusal
from stayline.domain.held_calls import HELD_CALLS, HeldCall
from stayline.domain.items import BACKEND, DELEGATE, FunctionOutput, McpCall, Message, is_delegation
from stayline.domain.limits import KIB, MAX_QUEUED_BYTES, MAX_QUEUED_ITEMS, MAX_TEXT_CHARS
from stayline.domain.validation import Json, shorten
from stayline.values.calendar import now_by
from stayline_worker.engine import ToolCall
from stayline_worker.session.needs import RunJob
from stayline_worker.session.output import backend_input, confirming, cues, fillers, pending_call
from stayline_worker.session.output.delegation_policy import is_busy, is_job, takes_every_turn
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import Cue, Work

_HOLDING_PHRASE, _APOLOGY = "One moment.", "Sorry, that did not work."
_HELD = "Not done yet: the caller has to confirm the details first."
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_UNAPPROVED = Problem(
    "approval_required", "Only a Live session can approve a backend's MCP call. Set its 'require_approval' to 'never'."
)
_CALLS = ("function_call", "custom_tool_call")


def _update(data: SessionData, **changes: Any) -> None:
    data.notes.work = replace(data.notes.work, **changes)


def _is_voices(item: object) -> bool:
    return isinstance(item, Message) and item.role == "assistant" and not item.cue


# Beginning


def begin(data: SessionData, response_id: str, *, has_spoken: bool) -> None:
    """A response has asked for the backend, or for its next round if a Realtime client has given all outputs."""
    config, work = data.config, data.notes.work
    if config.delegation is None or data.state.closed:
        return
    if work.calls and not work.round_id and not _unanswered(data):
        _start_round(data)
    elif is_job(config) and is_busy(data):
        _update(data, again=work.again or bool(backend_input.as_input(backend_input.unseen(data, work.seen_id))))
    else:
        _open(data, response_id)
        if config.capabilities.speaks_verbatim and not has_spoken:
            text = holding.text if (holding := fillers.holding_phrase(data)) else _HOLDING_PHRASE
            cues.add(data, Cue("holding", text, data.now_ms + (config.delegation.acknowledgement_delay_ms or 0)))


def approve(data: SessionData, calls: Sequence[ToolCall]) -> None:
    """The caller has agreed to these calls of the backend's. Its next delegation makes them as they stand."""
    _update(data, approved=(*data.notes.work.approved, *((each.name, each.arguments) for each in calls)))


def _open(data: SessionData, response_id: str = "", *, is_clients: bool = False) -> None:
    if data.notes.work.calls:
        _settle(data, error="The application has not answered the backend's calls.")
    item = McpCall(data.new_id("item"), BACKEND, DELEGATE, "{}")
    data.conversation.insert(item, previous_id := data.conversation.last_id)
    data.emit(events.McpCallChanged(response_id, item, previous_id, 0, "issued"))
    _update(
        data, item_id=item.id, is_new=not is_clients, is_clients=is_clients, again=False, waits_since_ms=data.now_ms
    )
    if is_job(data.config):
        _start_round(data)
    else:
        _announce(data, None)


def _announce(data: SessionData, job_id: str | None) -> None:
    if (work := data.notes.work).is_new:
        data.emit(events.Delegated(work.item_id, "responses" if work.round_id else "client", data.input_ms, job_id))
        _update(data, is_new=False)


def _start_round(data: SessionData) -> None:
    work = data.notes.work
    said = [] if work.calls else backend_input.unseen(data, work.seen_id)
    # Where the backend gets every turn, the voice has only filled the waits since it last looked.
    shown = [each for each in said if not (work.seen_id and takes_every_turn(data.config) and _is_voices(each))]
    backend_input.extend(data, [*backend_input.as_input(shown), *_answers(data), *work.queued])
    request = backend_input.request_for(data.config, is_first=not work.calls)
    if not work.calls:
        request["approved"] = work.approved
        _update(data, approved=())
    _update(data, round_id=data.new_id("round"), request=request, calls=(), queued=(), continues=False)
    _update(data, seen_id=said[-1].id if said else work.seen_id)
    data.state.job_cursor = 0


# The application's part


def _answers(data: SessionData) -> list[Json]:
    """The outputs that a Realtime client has put into the conversation."""
    calls = data.notes.work.calls
    found = {item.call_id: item.output for item in data.conversation if isinstance(item, FunctionOutput)}
    return [_output(call_id, found[call_id]) for call_id in calls if call_id in found]


def _output(call_id: str, output: str) -> Json:
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def _unanswered(data: SessionData) -> list[str]:
    answered = {item.get("call_id") for item in (*data.notes.work.queued, *_answers(data))}
    return [call_id for call_id in data.notes.work.calls if call_id not in answered]


def check_is_job(data: SessionData) -> None:
    if not is_job(data.config):
        raise Refusal("unsupported_event", "That event needs a delegation of the type 'responses'.", "type")


def queue(data: SessionData, item: Json) -> None:
    queued = (*data.notes.work.queued, item)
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
    """The application asks for the backend's next response."""
    if data.notes.work.round_id:
        _update(data, continues=True)
    elif missing := _unanswered(data):
        raise Refusal("function_call_outputs_required", f"The call '{missing[0]}' has no output yet.")
    elif data.notes.work.calls:
        _start_round(data)
    else:
        _open(data, is_clients=True)


def receive_news(data: SessionData, delegation_id: str | None, text: str) -> None:
    """The application has something for the voice, perhaps about a delegation."""
    item = data.conversation.find(delegation_id or "")
    if delegation_id is not None and (is_job(data.config) or not (item and is_delegation(item))):
        raise Refusal("invalid_value", f"There is no client delegation '{shorten(delegation_id)}'.", "delegation_id")
    cues.drop_holding(data)
    if text and not is_job(data.config) and delegation_id in (None, data.notes.work.item_id):
        _settle(data, output=text)


# A job's events


def due(data: SessionData) -> RunJob | None:
    return RunJob(data.notes.work.round_id) if data.notes.work.round_id else None


def request(data: SessionData, _: RunJob) -> Json:
    """A request of the Responses API, with the fields of `DelegatingCall`."""
    now = now_by(data.config.clock, data.notes.runtime)
    ours: Json = {"check_arguments": data.config.check_arguments, "now": now and now.isoformat()}
    ours["tool_servers"] = data.config.tool_rights.labels
    ours |= {"is_spoken": confirming.is_spoken(data), "confirm": backend_input.confirm_by_name(data.config)}
    return data.notes.work.request | {"input": list(data.notes.backend_input)} | ours


def receive(data: SessionData, need: RunJob, result: Sequence[Json] | Problem) -> None:
    if need != due(data) or data.state.closed:
        return
    if isinstance(result, Problem):
        _announce(data, None)
        # An error would end some Realtime clients' calls.
        data.emit(events.Error(result, to=events.EVERYONE if data.config.live else events.GUESTS))
        _fail(data, result.message, was_refused=result.type == "invalid_request_error")
        return
    for event in result:
        work = data.notes.work
        if event["type"] == "response.created":
            _announce(data, event["response"]["id"])
            data.facts.append(facts.Milestone(data.now_ms, "response_began", event["response"]["id"]))
        data.state.job_cursor += 1
        held = event["response"].pop(HELD_CALLS, []) if event["type"] in _ENDINGS else []
        data.emit(events.BackendEvent(None if work.is_clients else work.item_id, event))
        if event["type"] == "response.output_item.done" and _is_call(event["item"]):
            _update(data, calls=(*work.calls, event["item"]["call_id"]))
        elif event["type"] in _ENDINGS:
            _end_round(data, event["response"], msgspec.convert(held, list[HeldCall]))


def _is_call(item: Json) -> bool:
    return item["type"] in _CALLS and item["status"] == "completed"


def _end_round(data: SessionData, response: Json, held: list[HeldCall]) -> None:
    used, error = response["usage"], response["error"]
    usage = events.Usage(used["input_tokens"], used["output_tokens"], used["input_tokens_details"]["cached_tokens"])
    ended = facts.ResponseEnded(data.now_ms, response["id"], response["status"], error and error["reason"], usage, True)
    data.facts.append(ended)
    output = [each for each in response["output"] if each["type"] != "mcp_list_tools"]
    # An item that was cut short would be taken for one to go on with.
    backend_input.extend(data, [each for each in output if each["status"] in ("completed", "failed")])
    words = " ".join(part["text"] for each in output if each["type"] == "message" for part in each["content"]).strip()
    _update(data, round_id="", request={}, waits_since_ms=data.now_ms)
    if error or not (words or data.notes.work.calls or response["status"] == "completed"):
        message = error["message"] if error else "The backend's response was cut short."
        _fail(data, message, was_refused=bool(error) and error["type"] == "invalid_request_error")
    elif held:
        _settle(data, output=_HELD)
        _go_on(data)
        if not is_busy(data):  # If it is, the caller has said more, and the backend will write its calls anew.
            pending_call.propose(data, held, is_delegated=True)
    elif not data.config.live and any(each["type"] == "mcp_approval_request" for each in output):
        data.emit(events.Error(_UNAPPROVED, to=events.GUESTS))
        _fail(data, _UNAPPROVED.message, was_refused=False)
    elif data.notes.work.calls:
        _await_outputs(data, [each for each in output if _is_call(each)])
    else:
        _settle(data, output=words[:MAX_TEXT_CHARS])
        if words:
            cues.add(data, Cue("result", words[:MAX_TEXT_CHARS] if data.config.capabilities.speaks_verbatim else ""))
        _go_on(data)


def _await_outputs(data: SessionData, calls: list[Json]) -> None:
    if not data.config.live:
        made = tuple(
            (each["call_id"], each["name"], each.get("arguments") or each.get("input") or "") for each in calls
        )
        cues.add(data, Cue("calls", calls=made))
    elif data.notes.work.continues:
        _update(data, continues=False)
        try:
            run(data)
        except Refusal as refusal:
            data.emit(events.Error(refusal.problem))


def _fail(data: SessionData, message: str, *, was_refused: bool) -> None:
    _update(data, round_id="", request={})
    _settle(data, error=message)
    if was_refused:
        backend_input.forget_last_turn(data)
    if data.config.capabilities.speaks_verbatim:
        cues.add(data, Cue("result", fillers.apology(data) or _APOLOGY))
    _go_on(data)


def _go_on(data: SessionData) -> None:
    """Where the backend gets every turn, it also gets those that came while it worked: one may be a correction."""
    work = data.notes.work
    again = (
        work.again
        or work.approved
        or (takes_every_turn(data.config) and bool(backend_input.unseen(data, work.seen_id)))
    )
    if is_job(data.config) and (again or work.continues):
        _open(data, is_clients=not again)


def _settle(data: SessionData, *, output: str | None = None, error: str | None = None) -> None:
    """End the delegation. The backend's calls are answered, if only with the word that nobody has done so."""
    work = data.notes.work
    given = [item for item in work.queued if item.get("call_id") in work.calls]
    backend_input.extend(
        data, [*_answers(data), *given, *(_output(each, "(No result.)") for each in _unanswered(data))]
    )
    if isinstance(item := data.conversation.find(work.item_id), McpCall):
        data.conversation.replace(item := replace(item, output=output, error=error))
        previous_id = data.conversation.previous_id(item.id)
        data.emit(events.McpCallChanged("", item, previous_id, 0, "failed" if error else "completed"))
    queued = tuple(item for item in work.queued if item not in given)
    data.notes.work = Work(
        queued=queued, continues=work.continues, again=work.again, seen_id=work.seen_id, approved=work.approved
    )
