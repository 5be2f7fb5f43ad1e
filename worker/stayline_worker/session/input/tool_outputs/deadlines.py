"""`tool_result_timeout_s`: a client's function that takes longer has no result, and the model is told so."""

from stayline.domain import events
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import FunctionCall, FunctionOutput
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state.data import SessionData

_NO_RESULT = "The tool gave no result in time. It may or may not have done its work."


def advance(data: SessionData) -> None:
    """Call it after each change. A call has a deadline from when it is made until it has an output."""
    documents, timeout_s = data.documents, data.config.tool_result_timeout_s
    if timeout_s and (documents.output_deadlines or data.conversation.awaits_output):
        due_ms = data.now_ms + int(timeout_s * 1000)
        answered = {item.call_id for item in data.conversation if isinstance(item, FunctionOutput)}
        made = (item.call_id for item in data.conversation if isinstance(item, FunctionCall) and item.response_id)
        documents.output_deadlines = {
            call_id: documents.output_deadlines.get(call_id, due_ms) for call_id in made if call_id not in answered
        }


def deadline_ms(data: SessionData) -> int | None:
    return min(data.documents.output_deadlines.values(), default=None) if data.state.attached else None


def receive_quiet(data: SessionData, responses: Responses) -> None:
    """No input is waiting, so an output that was held up by an outage is not taken for a late one."""
    for call_id, due_ms in data.documents.output_deadlines.items():
        if due_ms <= data.now_ms and not data.state.closed:
            message = f"No output for the call '{call_id}' has come within 'tool_result_timeout_s'."
            data.emit(events.Error(Problem("tool_result_timeout", message)))
            item = FunctionOutput(data.new_id("item"), call_id, _NO_RESULT)
            data.conversation.insert(item, previous_id := data.conversation.last_id)
            data.emit(events.ItemAdded(item, previous_id))
            responses.receive_tool_output()
    advance(data)


def check_in_time(data: SessionData, output: FunctionOutput) -> None:
    outputs = (item for item in data.conversation if isinstance(item, FunctionOutput))
    if any((each.call_id, each.output) == (output.call_id, _NO_RESULT) for each in outputs):
        message = f"The output for the call '{output.call_id}' has come after 'tool_result_timeout_s'."
        raise Refusal("invalid_tool_call_id", message, "item.call_id")
