"""Gets tool calls from a server that ignores `tool_choice`, as Ollama and LM Studio do, or that refuses tools."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

import msgspec

from stayline.domain.limits import MAX_TEXT_CHARS
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, EngineError, Notice, ToolCall
from stayline_worker.llm import tagged_calls
from stayline_worker.llm.base import ChatEvent, ChatRequest, Delta
from stayline_worker.llm.history import in_strict_order
from stayline_worker.text import Tokens

_Generate = Callable[[ChatRequest], AsyncGenerator[ChatEvent, None]]
# How Ollama, vLLM and llama.cpp say that their model, or the way they were started, has no tools.
REFUSES_TOOLS = re.compile(r"does not support tools|--enable-auto-tool-choice|--jinja")
_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


class _WrittenCall(msgspec.Struct):
    name: str
    arguments: Json


async def forced_call(generate: _Generate, request: ChatRequest) -> list[ChatEvent]:
    """Return a reply that has a call. One that lacks it is thrown away, and the model is held to a JSON schema."""
    names = [tool["name"] for tool in request.offered]
    delta, rest = await _whole(generate(request), Tokens())
    problems = [event for event in rest if isinstance(event, Notice) and event.problem]
    if not _is_settled(rest, names):
        delta, rest = await _whole(generate(_as_json(request)), delta.usage)
        rest, delta = rest if _is_settled(rest, names) else _written_calls(delta.text), replace(delta, text="")
    if not _is_settled(rest, names):
        raise EngineError("invalid_tool_call", "The model called no tool, though 'tool_choice' says that it must.")
    endings = (
        each for each in rest if isinstance(each, CutShort) or (isinstance(each, ToolCall) and each.name in names)
    )
    return [*problems, delta, *endings]


async def _whole(reply: AsyncGenerator[ChatEvent, None], spent: Tokens) -> tuple[Delta, list[ChatEvent]]:
    """A reply's text and thoughts as one delta, whose usage includes what was `spent` before; and its other events."""
    whole, rest = Delta(usage=spent), list[ChatEvent]()
    async with aclosing(reply):
        async for event in reply:
            if isinstance(event, Delta):
                text, thoughts = whole.text + event.text, whole.reasoning + event.reasoning
                whole = Delta(text, thoughts, [*whole.logprobs, *event.logprobs], spent + event.usage)
                if len(text) + len(thoughts) > MAX_TEXT_CHARS:
                    break
            else:
                rest.append(event)
    return whole, rest


def _is_settled(events: list[ChatEvent], names: list[str]) -> bool:
    return any(isinstance(each, CutShort) or (isinstance(each, ToolCall) and each.name in names) for each in events)


def _as_json(request: ChatRequest) -> ChatRequest:
    def call(tool: Json) -> Json:
        properties = {"name": {"enum": [tool["name"]]}, "arguments": tool.get("parameters") or {"type": "object"}}
        return {"type": "object", "properties": properties, "required": list(properties)}

    calls = [call(tool) for tool in request.offered]
    schema = {"name": "tool_call", "schema": calls[0] if len(calls) == 1 else {"anyOf": calls}}
    tools = msgspec.json.encode(request.offered).decode()
    order = f'(Call one of these tools now. Reply only with JSON that has its "name" and its "arguments". {tools})'
    response_format = {"type": "json_schema", "json_schema": schema}
    afresh = replace(request, tools=(), must_call=False, said="", prefill="")
    return replace(afresh, order=order, response_format=response_format)


def _written_calls(text: str) -> list[ChatEvent]:
    try:
        call = msgspec.json.decode(text, type=_WrittenCall)
    except (msgspec.DecodeError, RecursionError):
        return []
    return [ToolCall(call.name, msgspec.json.encode(call.arguments).decode())]


def with_tools_in_prompt(body: Json) -> Json:
    """For a server that refuses tools: the prompt describes them, and `with_calls_read` reads calls from the text."""
    plain = [tagged_calls.as_plain_message(message) for message in body["messages"]]
    opening = [plain.pop()] if body.get("continue_final_message") else []
    messages = in_strict_order(plain) + opening
    if tools := [tool["function"] for tool in body.get("tools", ())]:
        messages = tagged_calls.with_tools_described(messages, tools)
    return {name: value for name, value in body.items() if name not in _FIELDS} | {"messages": messages}


async def with_calls_read(
    reply: AsyncGenerator[ChatEvent, None], request: ChatRequest, is_prompted: Callable[[], bool]
) -> AsyncGenerator[ChatEvent, None]:
    """Whether the tools are in the prompt is known only once the reply has begun."""
    parser, last, cut_short = tagged_calls.ToolCallParser(request.offered), Delta(), None
    async with aclosing(reply):
        async for event in reply:
            if is_prompted() and isinstance(event, Delta):
                yield (last := replace(event, text=parser.feed(event.text)))
            elif is_prompted() and isinstance(event, CutShort):
                cut_short = event
            else:
                yield event
    if rest := parser.flush():
        yield Delta(rest, usage=last.usage)
    for call in parser.calls(complete=cut_short is None)[: None if request.parallel_calls else 1]:
        yield call
    if cut_short:
        yield cut_short
