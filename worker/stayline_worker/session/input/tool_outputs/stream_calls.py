"""A streaming model's tool calls, from when it makes one until it is told what has come of it.

The call goes the way of any model's, read-back included. All of that is one wait to the model: it hears silence while
the caller is asked, and is then given an output, which may be that the call was not made.
"""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from stayline.domain.items import FunctionCall, McpApprovalRequest, MessageItem, ServerCall
from stayline.domain.response_config import ResponseConfig
from stayline.values.parameters import arguments_of
from stayline_worker.engine import ToolCall, ToolOutput
from stayline_worker.session.needs import ReplyEnd, Respond
from stayline_worker.session.output import fillers, prompt, requests, turn_taking
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import confirming
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import PendingPhase, ResponsePhase
from stayline_worker.session.state.snapshot import StreamCall

_MAX_CALLS = 16
_NOT_NOW = "Not done: an earlier call is still being confirmed."
_UNCONFIRMED = "Not done: the caller has not confirmed it."


def is_reading_back(data: SessionData) -> bool:
    """Whether what the caller says next is for us, and not for the model."""
    if not (data.config.streaming and (pending := data.documents.pending)):
        return False
    return pending.phase is PendingPhase.DUE or confirming.awaits_answer(data)


def has_floor(data: SessionData) -> bool:
    """Whether we are speaking in the model's place, or awaiting an answer to that. A filler gives way to the model."""
    response = data.state.response
    says_exact_words = response and data.documents.responses[response.id].verbatim and not fillers.is_being_said(data)
    return bool(says_exact_words) or is_reading_back(data)


def receive(data: SessionData, calls: Sequence[ToolCall]) -> None:
    output = _NOT_NOW if is_reading_back(data) else None
    new = (StreamCall(call.signature, call.name, call.arguments, output=output) for call in calls)
    data.documents.stream_calls = (*data.documents.stream_calls, *new)[:_MAX_CALLS]


def advance(data: SessionData, responses: Responses) -> None:
    """Call it after each change."""
    if not data.documents.stream_calls:
        return
    if (new := [each for each in data.documents.stream_calls if each.is_new]) and _may_take_up(data):
        _take_up(data, responses, new)
    if not is_reading_back(data):
        data.documents.stream_calls = tuple(
            each if each.is_new or each.output is not None else replace(each, output=_output_of(data, each))
            for each in data.documents.stream_calls
        )


def due_output(data: SessionData) -> ToolOutput | None:
    """The model answers an output at once, so none is given to it while it would not be heard."""
    ended = next((each for each in data.documents.stream_calls if each.output is not None), None)
    return ToolOutput(ended.signature, ended.output or "") if ended and not has_floor(data) else None


def note_fed(data: SessionData) -> None:
    ended = next(each for each in data.documents.stream_calls if each.output is not None)
    data.documents.stream_calls = tuple(each for each in data.documents.stream_calls if each is not ended)


def forget_all(data: SessionData) -> None:
    data.documents.stream_calls = ()


def _may_take_up(data: SessionData) -> bool:
    """The model is quicker than the recognizer, whose words a read-back needs and must not take for its answer."""
    state, turn = data.state, data.state.open_turn
    is_caller_speaking = turn.speech or (data.config.detection is None and turn.speech_ms)
    if is_caller_speaking or any(requests.waits_for_words(data, each) for each in state.turns):
        return False
    is_free = state.response is None or state.response.phase is ResponsePhase.STREAM_PENDING
    return is_free and not (state.closed or is_reading_back(data) or turn_taking.is_line_taken(data))


def _take_up(data: SessionData, responses: Responses, new: Sequence[StreamCall]) -> None:
    after_id = data.conversation.last_id or ""
    data.documents.stream_calls = tuple(
        replace(each, after_id=after_id) if each in new else each for each in data.documents.stream_calls
    )
    response = data.state.response or responses.start(ResponseConfig(data.config))
    calls = [ToolCall(each.name, each.arguments, signature=each.signature) for each in new]
    responses.receive(Respond(response.id, response.revision), ReplyEnd(calls=calls))


def _output_of(data: SessionData, call: StreamCall) -> str | None:
    """None while the tool is at work."""
    since = list(itertools.takewhile(lambda item: item.id != call.after_id, reversed(data.conversation)))[::-1]
    calls = (item for item in since if isinstance(item, FunctionCall | ServerCall | McpApprovalRequest))
    if (made := next((item for item in calls if item.signature == call.signature), None)) is None:
        turns = [item.text for item in since if isinstance(item, MessageItem) and item.role == "user"]
        return f'{_UNCONFIRMED} They said: "{turns[-1]}"' if turns else _UNCONFIRMED
    call_id = made.call_id if isinstance(made, FunctionCall) else made.id
    output = next((message.text for message in prompt.as_messages(since) if message.call_id == call_id), None)
    if output is None or arguments_of(made.arguments) == arguments_of(call.arguments):
        return output
    return f"(The caller corrected the arguments to {made.arguments}.) {output}"
