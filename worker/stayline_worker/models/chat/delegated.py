"""A job that a call has delegated is answered as that call would be: with the date, and its tool calls reviewed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from stayline.domain.config import Clock, Config, Tool
from stayline.domain.validation import Json
from stayline_worker.engine import Message, Notice, Phrase, Request, ToolCall
from stayline_worker.models.chat import calls
from stayline_worker.models.chat.model import ChatEvent, ChatModel, ChatRequest, Delta
from stayline_worker.text import Tokens

# Its caller is waiting, but the voices on the same worker go first.
_SLACK_MS = 4000.0


def is_for_a_call(job: ChatRequest) -> bool:
    """A call has no images and no format."""
    if job.delegated_by is None or job.response_format:
        return False
    return all(isinstance(message.get("content") or "", str) for message in job.messages)


async def generate(model: ChatModel, job: ChatRequest, language: str | None) -> AsyncGenerator[ChatEvent, None]:
    request = ChatRequest.for_call(await calls.as_shown(call := _as_call(job)), job.extra_fields)
    request = replace(request, reasoning_effort=job.reasoning_effort, delegated_by=job.delegated_by)
    async with aclosing(calls.reviewed(model, request, call, language)) as parts:
        async for part in parts:
            if isinstance(part, Phrase):
                yield Delta(
                    part.text, usage=Tokens(part.usage.input_tokens, part.usage.output_tokens, part.usage.cached_tokens)
                )
            elif not isinstance(part, Notice):
                yield part


def _as_call(job: ChatRequest) -> Request:
    assert job.delegated_by is not None
    config = Config(
        "",
        modality="text",
        instructions="\n\n".join(each["content"] for each in job.messages if each["role"] == "system"),
        tools=tuple(Tool(tool["name"], tool.get("description"), tool.get("parameters")) for tool in job.tools),
        tool_choice="required" if job.must_call else "auto",
        parallel_tool_calls=job.parallel_calls,
        temperature=job.sampling.get("temperature"),
        max_output_tokens=job.max_tokens,
        check_arguments=job.delegated_by.check_arguments,
        clock=Clock(now=job.delegated_by.now),
    )
    messages = [_as_message(each) for each in job.messages if each["role"] != "system"]
    return Request(
        config,
        messages,
        job.said,
        slack_ms=lambda: _SLACK_MS,
        response_id=job.response_id,
        conversation_id=job.delegated_by.conversation_id,
        tenant=job.delegated_by.tenant,
    )


def _as_message(message: Json) -> Message:
    made = (
        ToolCall(each["function"]["name"], each["function"]["arguments"], each["id"])
        for each in message.get("tool_calls", ())
    )
    return Message(
        message["role"], message.get("content") or "", calls=tuple(made), call_id=message.get("tool_call_id", "")
    )
