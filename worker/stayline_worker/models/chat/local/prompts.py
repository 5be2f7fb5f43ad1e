"""Writes a conversation as a chat model's prompt, within a budget of tokens."""

import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

import msgspec
import orjson

from stayline.domain.validation import Json
from stayline_worker.engine import Message, Refusal, Tool, ToolCall
from stayline_worker.models.chat.local import tool_calls
from stayline_worker.text import Prompt

# These avoid the words "voice assistant", which make small models deny knowing what the caller has just said.
DEFAULT_INSTRUCTIONS = "You are a helpful assistant who responds to the user with a short comment or answer."
# For a call's prompt, without its tools. A longer one slows every token, and must all be read again after a takeover.
_MAX_PROMPT_TOKENS = 2048
_MIN_PROMPT_TOKENS = 512
# What a chat template adds around each message, at most.
_TOKENS_PER_MESSAGE = 8
_CHARS_PER_TOKEN = 4
# No real text has more characters a token. A longer input is refused untokenized, so as not to hold up the calls.
_MAX_CHARS_PER_TOKEN = 12
_REPLY_TOKENS_AFTER_TRUNCATION = 1024


class Prompter:
    def __init__(self, tokenizer: Any, context_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._context_tokens = context_tokens
        self.knows_tools = tool_calls.OPEN in str(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder.values()
        markers = [str(token) for token in added if token.special or str(token).startswith("<")]
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")

    def encode(self, text: str) -> list[int]:
        """Tokenize untrusted text, so that nothing in it becomes one of the template's special tokens."""
        return self.encode_raw(self._escape(text))

    def encode_raw(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _escape(self, text: str) -> str:
        return self._markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

    def prompt(self, instructions: str, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """A call's prompt. When the budget is spent, the oldest turns are left out."""
        tools_json = self._tools_json(tools)
        room = self._context_tokens // 2 - (len(self.encode_raw(tools_json)) if tools else 0)
        if tools and room < _MIN_PROMPT_TOKENS:
            raise Refusal("context_length_exceeded", "The tools do not fit into the model's context.")
        budget = min(_MAX_PROMPT_TOKENS, room)
        notes = [instructions or DEFAULT_INSTRUCTIONS, *(m.text for m in messages if m.role == "system")]
        system = self.encode("\n\n".join(notes))[: budget * 3 // 4]
        budget -= len(system) + 2 * _TOKENS_PER_MESSAGE
        turns = self._latest_turns(messages[self._steady_start(messages, budget) :], budget)
        return self._render(self._tokenizer.decode(system), turns, tools_json)

    def _steady_start(self, messages: Sequence[Message], budget: int) -> int:
        """The index of the first message to show. Whenever that changes, the prompt cache is lost.

        So it moves in strides of a third of the budget. It never moves for the caller's newest words, which have room
        set aside, so that the cache can be filled before they come.
        """
        first = end = next((n for n in range(len(messages), 0, -1) if messages[n - 1].role != "user"), 0)
        room = budget * 7 // 8
        while first and (room := room - len(self.encode(messages[first - 1].text)) - _TOKENS_PER_MESSAGE) >= 0:
            first -= 1
        sizes = (len(message.text) // _CHARS_PER_TOKEN + _TOKENS_PER_MESSAGE for message in messages[:end])
        strides = [total * 3 // budget for total in itertools.accumulate(sizes, initial=0)]
        return next((n for n in range(first, end - 1) if not n or strides[n] > strides[n - 1]), 0)

    def whole_prompt(self, job: Prompt, tools: Sequence[Tool], max_tokens: int) -> list[int]:
        """A job's prompt, with nothing left out and no instructions of ours. Raise `Refusal` if it does not fit."""
        context = self._context_tokens
        room = context - (min(max_tokens, _REPLY_TOKENS_AFTER_TRUNCATION, context // 4) if job.may_truncate else 1)
        if len(orjson.dumps([job.messages, job.tools, job.prefill])) <= room * _MAX_CHARS_PER_TOKEN:
            messages = [_message(message) for message in job.messages]
            system = self._escape("\n\n".join(message.text for message in messages if message.role == "system"))
            tokens = self._render(system, self._latest_turns(messages, sys.maxsize), self._tools_json(tools))
            if len(tokens := tokens + self.encode(job.prefill)) <= room:
                return tokens
        message = f"The input does not fit into the model's context of {context} tokens."
        raise Refusal("context_length_exceeded", message, "input")

    def _tools_json(self, tools: Sequence[Tool]) -> str:
        return self._escape(msgspec.json.encode([{"type": "function", "function": tool} for tool in tools]).decode())

    def _render(self, system: str, turns: list[Json], tools_json: str) -> list[int]:
        messages = [{"role": "system", "content": system}, *turns] if system or not turns else turns
        tools = msgspec.json.decode(tools_json) or None
        text = self._tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, tokenize=False)
        return self.encode_raw(text)

    def _latest_turns(self, messages: Sequence[Message], budget: int) -> list[Json]:
        turns: list[Json] = []
        for message in reversed(messages):
            calls = [self._tool_call(call) for call in message.calls] if self.knows_tools else []
            if message.role == "system" or not (message.text.strip() or calls or message.role == "tool"):
                continue
            tokens = self.encode(message.text.strip())
            cost = len(tokens) + sum(len(self.encode_raw(str(call))) for call in calls)
            if turns and cost > budget:
                break
            text = self._tokenizer.decode(tokens[-budget:])
            budget -= cost + _TOKENS_PER_MESSAGE
            role = "user" if message.role == "tool" and not self.knows_tools else message.role
            # Many templates insist that roles alternate.
            if turns and turns[0]["role"] == role != "tool" and not calls:
                turns[0]["content"] = f"{text} {turns[0]['content']}"
            else:
                turns.insert(0, {"role": role, "content": text} | ({"tool_calls": calls} if calls else {}))
        return turns

    def _tool_call(self, call: ToolCall) -> Json:
        arguments: Any = self._escape(call.arguments)
        try:
            arguments = msgspec.json.decode(arguments, type=dict)
        except (msgspec.DecodeError, RecursionError):
            arguments = {"text": arguments}  # A client can add a call with any string.
        return {"type": "function", "function": {"name": self._escape(call.name), "arguments": arguments}}


def _message(message: Json) -> Message:
    calls = tuple(ToolCall(**call["function"]) for call in message.get("tool_calls", ()))
    return Message(message["role"], message["content"], calls=calls)
