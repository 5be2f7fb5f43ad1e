"""The bodies of the chat-completions requests for one reply, each with as much of the history as should fit."""

import zlib
from collections.abc import Iterator, Sequence

import msgspec

from stayline.domain.validation import Json
from stayline.responses_api.offer import Sampling
from stayline_worker.engine import Message, NamedTool, Request
from stayline_worker.llm.base import ChatRequest
from stayline_worker.llm.history import as_chat, in_strict_order
from stayline_worker.llm.images import images_in
from stayline_worker.llm.remote import signatures
from stayline_worker.llm.remote.server import ChatServer

# The keys of a call's `extra_body` that are passed on: those that steer the sampling of its own reply. Others could
# rewrite the prompt, jump the queue, or have the server contact a host, and servers keep adding more.
_PASSED_ON = frozenset(
    {
        *Sampling.__struct_fields__,
        *("typical_p", "top_a", "repeat_penalty", "repeat_last_n", "length_penalty", "stop_token_ids", "bad_words"),
        *("logit_bias", "max_tokens", "max_completion_tokens", "verbosity", "response_format"),
    }
)
# We have no tokenizer for the model. At three characters a token, English leaves a quarter of the context to the reply.
_CHARS_PER_TOKEN = 3
_TEMPLATE_CHARS_PER_MESSAGE = 16
# Models take from 64 to over 2,000 tokens for one. If this is too few, the server's refusal shortens the history.
_CHARS_PER_IMAGE = 256 * _CHARS_PER_TOKEN


def bodies(server: ChatServer, request: ChatRequest) -> Iterator[tuple[Json, int]]:
    """Yield the bodies to try in turn, for as long as the server answers that its context is too small.

    With each comes the number of old messages that it leaves out.
    """
    call = request.voice_call
    histories = shrinking(call, server.context_tokens) if call else ()
    fitted = ((as_chat(shown), len(call.messages) + 1 - len(shown)) for shown in histories if call)
    for messages, dropped in fitted if call else [(list(request.messages), 0)]:
        body = _body(server, request, messages)
        # Some servers refuse a limit that does not fit beside the prompt. Without one, they write what does fit.
        if "max_tokens" in body and not 0 < server.known_context_tokens <= (request.max_tokens or 0):
            yield body, dropped
        yield {name: value for name, value in body.items() if name != "max_tokens"}, dropped


def continues(server: ChatServer, request: ChatRequest) -> bool:
    """Whether the server is asked to go on from what was `said` before a takeover, rather than to write it again."""
    # In mid-reply a grammar would start afresh, and the server's reasoning parser would take the rest for thoughts.
    if not request.said or request.response_format or request.reasoned:
        return False
    return server.is_vllm if request.voice_call else "prefill" in server.features


def _body(server: ChatServer, request: ChatRequest, messages: Sequence[Json]) -> Json:
    features = frozenset() if request.is_urgent else server.features
    said, tokens_used = (request.said, request.used.output) if continues(server, request) else ("", 0)
    optional = {
        # With the same seed, a reply that is written again after a takeover is likely to come out the same.
        "seed": zlib.crc32(request.response_id.encode()) >> 1 if "seed" in features else None,
        "max_tokens": request.max_tokens and max(request.max_tokens - tokens_used, 1),
        "response_format": request.response_format,
    }
    body: Json = {name: value for name, value in optional.items() if value is not None} | dict(request.sampling)
    for name, value in request.voice_call.config.extra_body.items() if request.voice_call else ():
        if name in _PASSED_ON or name in server.extra_body_keys - {"reasoning_effort"}:
            body[name] = value
    if request.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if request.offered:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.offered]
        body["tool_choice"] = "required" if request.must_call else "auto"
        # LM Studio refuses a choice by name, and llama.cpp ignores it.
        if isinstance(choice := request.tool_choice, NamedTool) and server.is_vllm:
            body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
        if not request.parallel_calls:
            body["parallel_tool_calls"] = False
    messages = in_strict_order([*messages, {"role": "user", "content": request.order}] if request.order else messages)
    if opening := request.prefill + said:
        messages = [*messages, {"role": "assistant", "content": opening}]
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if "reasoning" not in features:
        messages = [{name: value for name, value in message.items() if name != "reasoning"} for message in messages]
    messages = [signatures.as_sent(message) for message in messages]
    stream_options = {"include_usage": True}
    if server.is_vllm and not request.is_urgent:
        stream_options["continuous_usage_stats"] = True  # So a job that is cancelled or taken over has a true usage.
    fixed = {"model": server.model, "messages": messages, "stream": True, "stream_options": stream_options}
    return body | request.extra_fields | fixed


def shrinking(call: Request, context_tokens: int) -> Iterator[list[Message]]:
    """Yield the history that should fit, and then a third less each time, down to the caller's last turn."""
    instructions, tools = Message("system", call.config.instructions), msgspec.json.encode(call.config.tools)
    messages = _newest(call.messages, context_tokens * _CHARS_PER_TOKEN - len(instructions.text) - len(tools))
    yield [instructions, *messages]
    while len(fewer := _newest(messages, _size_chars(messages) * 2 // 3)) < len(messages):
        yield [instructions, *(messages := fewer)]


def _newest(messages: Sequence[Message], max_chars: int) -> list[Message]:
    """Leave out the oldest turns until the rest fit. System messages stay, and so does the caller's last turn."""
    size, start = _size_chars(messages), 0
    for turn_start in (index for index, message in enumerate(messages) if message.role == "user"):
        if size <= max_chars:
            break
        size -= _size_chars([message for message in messages[start:turn_start] if message.role != "system"])
        start = turn_start
    return [message for index, message in enumerate(messages) if index >= start or message.role == "system"]


def _size_chars(messages: Sequence[Message]) -> int:
    arguments = sum(len(call.arguments) for message in messages for call in message.calls)
    of_images = _CHARS_PER_IMAGE * len(images_in(messages))
    return arguments + of_images + sum(len(message.text) + _TEMPLATE_CHARS_PER_MESSAGE for message in messages)
