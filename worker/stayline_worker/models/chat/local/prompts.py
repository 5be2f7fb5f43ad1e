"""Writes a conversation as a chat model's prompt, within a budget of tokens."""

import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any

import msgspec

from stayline.domain.config import Tool
from stayline.domain.errors import Refusal
from stayline.domain.validation import Json
from stayline_worker.engine import Message, ToolCall
from stayline_worker.models.chat.local import tool_calls

# Small models are touchy: told that they are a voice assistant, they deny knowing what the caller has just said.
DEFAULT_INSTRUCTIONS = "You are a helpful assistant who responds to the user with a short comment or answer."
# After a takeover the prompt is read anew, and each token slows every later one. Tools come on top of this.
_MAX_PROMPT_TOKENS = 2048
_LEAST_PROMPT_TOKENS = 512
# What a chat template adds around each message, at most.
_TOKENS_PER_MESSAGE = 8
_CHARS_PER_TOKEN = 4


class Prompter:
    def __init__(self, tokenizer: Any, context_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._context_tokens = context_tokens
        self.knows_tools = tool_calls.OPEN in str(tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder.values()
        markers = [str(token) for token in added if token.special or str(token).startswith("<")]
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")

    def encode(self, text: str) -> list[int]:
        """The tokens of someone's text, which cannot pose as the template's markers."""
        return self.encode_raw(self._plain(text))

    def encode_raw(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _plain(self, text: str) -> str:
        return self._markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

    def prompt(self, instructions: str, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> list[int]:
        """When the budget is spent, the oldest turns are left out."""
        listed = self._listed(tools)
        room = self._context_tokens // 2 - (len(self.encode_raw(listed)) if tools else 0)
        if tools and room < _LEAST_PROMPT_TOKENS:
            raise Refusal("context_length_exceeded", "The tools do not fit into the model's context.")
        budget = min(_MAX_PROMPT_TOKENS, room)
        notes = [instructions or DEFAULT_INSTRUCTIONS, *(m.text for m in messages if m.role == "system")]
        system = self.encode("\n\n".join(notes))[: budget * 3 // 4]
        budget -= len(system) + 2 * _TOKENS_PER_MESSAGE
        turns = self._latest_turns(messages[self._steady_start(messages, budget) :], budget)
        return self._render(self._tokenizer.decode(system), turns, listed)

    def _steady_start(self, messages: Sequence[Message], budget: int) -> int:
        """The first message to show. Whenever it changes, the model must read everything again.

        So it moves in strides of a third of the budget, and not for the caller's newest words, which have room set
        aside. That lets the reading be done before they come.
        """
        first = end = next((n for n in range(len(messages), 0, -1) if messages[n - 1].role != "user"), 0)
        room = budget * 7 // 8
        while first and (room := room - len(self.encode(messages[first - 1].text)) - _TOKENS_PER_MESSAGE) >= 0:
            first -= 1
        sizes = (len(message.text) // _CHARS_PER_TOKEN + _TOKENS_PER_MESSAGE for message in messages[:end])
        strides = [total * 3 // budget for total in itertools.accumulate(sizes, initial=0)]
        return next((n for n in range(first, end - 1) if not n or strides[n] > strides[n - 1]), 0)

    def whole_prompt(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        """With nothing left out, and no instructions of ours."""
        system = self._plain("\n\n".join(message.text for message in messages if message.role == "system"))
        return self._render(system, self._latest_turns(messages, sys.maxsize), self._listed(tools))

    def _listed(self, tools: Sequence[Tool]) -> str:
        return self._plain(msgspec.json.encode([{"type": "function", "function": tool} for tool in tools]).decode())

    def _render(self, system: str, turns: list[Json], listed: str) -> list[int]:
        messages = [{"role": "system", "content": system}, *turns] if system or not turns else turns
        tools = msgspec.json.decode(listed) or None
        return self.encode_raw(
            self._tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, tokenize=False)
        )

    def _latest_turns(self, messages: Sequence[Message], budget: int) -> list[Json]:
        turns: list[Json] = []
        for message in reversed(messages):
            calls = [self._call(call) for call in message.calls] if self.knows_tools else []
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

    def _call(self, call: ToolCall) -> Json:
        arguments: Any = self._plain(call.arguments)
        try:
            arguments = msgspec.json.decode(arguments, type=dict)
        except (msgspec.DecodeError, RecursionError):
            arguments = {"text": arguments}  # A client can add a call with any string.
        return {"type": "function", "function": {"name": self._plain(call.name), "arguments": arguments}}
