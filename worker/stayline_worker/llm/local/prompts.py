"""Writes a conversation as a chat model's prompt, within a budget of tokens."""

import itertools
import re
from collections.abc import Sequence
from datetime import datetime
from types import MappingProxyType
from typing import Any

import msgspec
import orjson

from stayline.chat_messages import image_urls
from stayline.domain.validation import Json
from stayline.values.parameters import arguments_of
from stayline_worker.engine import Message, Refusal, Tool
from stayline_worker.llm import tagged_calls, thoughts
from stayline_worker.llm.history import as_chat, in_strict_order
from stayline_worker.llm.local import images
from stayline_worker.llm.local.images import PromptImages
from stayline_worker.text import Prompt

# The words "voice assistant" are avoided: they make small models deny knowing what the caller has just said.
# Without "of your own", they take a statement for a text to edit, and say it back.
DEFAULT_INSTRUCTIONS = (
    "You are a helpful assistant in a conversation. Reply to the user with a short comment, question or answer of your"
    " own."
)
_DEFAULT_WITH_TOOLS = "You are a helpful assistant who responds to the user with a short comment or answer."
# Without these rules, a small model says that it has done what it has not, or that it is about to, and stops there.
_TOOL_RULES = (
    "Only a tool call does anything. As soon as the user has given all that the right tool needs, call it. "
    "Until then, ask for what is missing. Never make up a value or a result."
)
_MIN_REPLY_TOKENS = 128
# What a chat template adds around each message, at most.
_TOKENS_PER_MESSAGE = 8
_CHARS_PER_TOKEN = 4
# No real text has more characters a token. A longer input is refused untokenized, so as not to hold up the calls.
_MAX_CHARS_PER_TOKEN = 12
_REPLY_TOKENS_AFTER_TRUNCATION = 1024
# Stands for the words that the caller has yet to say, in a prompt that is read ahead.
UNSAID = "..."
_NO_IMAGES: PromptImages = MappingProxyType({})


class Prompter:
    def __init__(
        self, tokenizer: Any, context_tokens: int, processor: Any = None, call_tokens: int | None = None
    ) -> None:
        """Only a model that takes images has a `processor`, whose template is then the one that counts.

        A call's older turns get no more of the context than `call_tokens`.
        """
        self._tokenizer, self._processor = tokenizer, processor
        self._context_tokens, self._call_tokens = context_tokens, min(call_tokens or context_tokens, context_tokens)
        self._templater = processor or tokenizer
        self._lists_tools, self._shows_calls = self._probe_template()
        self._has_system_role = self._takes("system", "user") or not self._takes("user")
        # Some templates state the date themselves, by this machine's clock, and the caller's may be another.
        self._date_forms = re.findall(r"""strftime_now\(["'](.*?)["']""", str(self._templater.chat_template))
        added = tokenizer.added_tokens_decoder.values()
        markers = [str(token) for token in added if token.special or str(token).startswith("<")]
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        # All that a prompt with tools has beside a call's own words.
        self.boilerplate: str = tokenizer.decode(
            self.prompt("", [Message("user", "?")], [Tool("probe")]), skip_special_tokens=True
        )
        # The tokens at the end of a prompt that is read ahead, from `UNSAID` on.
        begun, ended = (self.prompt("", [Message("user", f"So{rest}")]) for rest in (UNSAID, " it is"))
        self.unsaid_tokens = len(begun) - len(_common_start(begun, ended))

    def _takes(self, *roles: str) -> bool:
        try:
            self._templater.apply_chat_template([{"role": role, "content": "?"} for role in roles], tokenize=False)
        except Exception:  # A template may raise anything at a message that it has no place for.
            return False
        return True

    def _probe_template(self) -> tuple[bool, bool]:
        """Whether the template tells the model to call tools in our syntax, and whether it shows earlier calls so."""
        tool = {"name": "probe", "description": "A probe.", "parameters": {"type": "object", "properties": {}}}
        call = {"type": "function", "function": {"name": "earlier_probe", "arguments": {}}}
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "", "tool_calls": [call]}]
        try:
            text = self._templater.apply_chat_template(
                messages, tools=[{"type": "function", "function": tool}], tokenize=False
            )
        except Exception:
            return False, False
        bodies = re.findall(rf'{tagged_calls.OPEN}\s*(\{{\s*"name".*)', text)
        return bool(bodies) and "A probe." in text, any("earlier_probe" in body for body in bodies)

    def encode(self, text: str) -> list[int]:
        """Tokenize untrusted text, so that nothing in it becomes one of the template's special tokens."""
        return self.encode_raw(self._escape(text))

    def encode_raw(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _escape(self, text: str) -> str:
        return self._markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

    def prompt(
        self, instructions: str, messages: Sequence[Message], tools: Sequence[Tool] = (), now: datetime | None = None
    ) -> list[int]:
        return self.fitted(instructions, messages, tools, now)[0]

    def fitted(
        self,
        instructions: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        now: datetime | None,
        prepared: PromptImages = _NO_IMAGES,
    ) -> tuple[list[int], int]:
        """A call's prompt, and how many old messages it leaves out. If the rest does not fit, raise `Refusal`."""
        rules_for_tools = [Message("system", _TOOL_RULES)] if tools else []
        instructions = instructions or (_DEFAULT_WITH_TOOLS if tools else DEFAULT_INSTRUCTIONS)
        messages = [Message("system", instructions), *rules_for_tools, *messages]
        turns = [index for index, message in enumerate(messages) if message.role != "system"]
        start = next((index for index in reversed(turns) if messages[index].role == "user"), 0)

        def rendered_from(start: int) -> list[int]:
            shown = [message for index, message in enumerate(messages) if index >= start or message.role == "system"]
            return self._render(as_chat(shown), tools, prepared, now)

        room = self._call_tokens - 2 * _MIN_REPLY_TOKENS
        is_short = sum(len(message.text) for message in messages) < room * _MAX_CHARS_PER_TOKEN
        if is_short and len(whole := rendered_from(0)) <= room * 7 // 8:
            return whole, 0
        if (needed := len(least := rendered_from(start))) > self._context_tokens - _MIN_REPLY_TOKENS:
            raise self._too_long("The instructions, the tools and the last turn", needed)
        budget, room = max(room - len(rendered_from(len(messages))), 1), room - needed
        newest = start
        for index in reversed(turns[self._steady_start([messages[index] for index in turns], budget, prepared) :]):
            if index < newest:
                if (room := room - self._cost(messages[index], prepared)) < 0:
                    break
                start = index
        return least if start == newest else rendered_from(start), sum(index < start for index in turns)

    def agents_part(
        self, prompt: list[int], instructions: str, tools: Sequence[Tool], now: datetime | None
    ) -> list[int]:
        """The beginning of a call's prompt that every call with these instructions and tools has."""
        others = (self.prompt(instructions, [Message("user", words)], tools, now) for words in ("A", "1"))
        return _common_start(prompt, *others)

    def _cost(self, message: Message, prepared: PromptImages) -> int:
        texts = (message.text, *(call.name + call.arguments for call in message.calls))
        urls = image_urls(as_chat([message])) if message.images else ()
        of_images = sum(len(prepared[url].tokens) + _TOKENS_PER_MESSAGE for url in urls)
        return of_images + sum(len(self.encode(text)) + _TOKENS_PER_MESSAGE for text in texts)

    def _steady_start(self, messages: Sequence[Message], budget: int, prepared: PromptImages) -> int:
        """The index of the first message to show. Whenever that changes, the prompt cache is lost.

        So it moves in strides of a third of the budget. It never moves for the caller's newest words, which have room
        set aside, so that the cache can be filled before they come.
        """
        first = end = next((n for n in range(len(messages), 0, -1) if messages[n - 1].role != "user"), 0)
        room = budget * 7 // 8
        while first and (room := room - self._cost(messages[first - 1], prepared)) >= 0:
            first -= 1
        sizes = (len(message.text) // _CHARS_PER_TOKEN + _TOKENS_PER_MESSAGE for message in messages[:end])
        strides = [total * 3 // budget for total in itertools.accumulate(sizes, initial=0)]
        return next((n for n in range(first, end - 1) if not n or strides[n] > strides[n - 1]), 0)

    def whole_prompt(self, job: Prompt, tools: Sequence[Tool], max_tokens: int, prepared: PromptImages) -> list[int]:
        """A job's prompt, with nothing left out and no instructions of ours. Raise `Refusal` if it does not fit."""
        context = self._context_tokens
        room = context - (min(max_tokens, _REPLY_TOKENS_AFTER_TRUNCATION, context // 4) if job.may_truncate else 1)
        if len(tokens := self.encode_job(job, tools, room * _MAX_CHARS_PER_TOKEN, prepared)) > room:
            raise self._too_long("The instructions, the tools and the input", len(tokens))
        return tokens

    def encode_job(self, job: Prompt, tools: Sequence[Tool], max_chars: int, prepared: PromptImages) -> list[int]:
        texts = [[images.text_of(message["content"]), message.get("tool_calls")] for message in job.messages]
        if (chars := len(orjson.dumps([texts, job.tools, job.prefill]))) > max_chars:
            raise self._too_long("The instructions, the tools and the input", f"over {chars // _MAX_CHARS_PER_TOKEN}")
        return self._render(job.messages, tools, prepared) + self.encode(job.prefill)

    def _too_long(self, what: str, tokens: object) -> Refusal:
        context = f"the model's context of {self._context_tokens} tokens must hold the reply too"
        return Refusal("context_length_exceeded", f"{what} take {tokens} tokens, and {context}.", "input")

    def _render(
        self, messages: Sequence[Json], tools: Sequence[Tool], prepared: PromptImages, now: datetime | None = None
    ) -> list[int]:
        messages = in_strict_order([each for each in map(self._for_template, messages) if each])
        described = msgspec.json.decode(self._escape(msgspec.json.encode(tools).decode()))
        if tools and not self._lists_tools:
            messages = tagged_calls.with_tools_described(messages, described)
        if not self._has_system_role and messages[0]["role"] == "system":
            messages = in_strict_order([messages[0] | {"role": "user"}, *messages[1:]])
        shown = [prepared[url] for url in image_urls(messages)]
        messages = [*map(images.for_template, messages)] if self._processor else messages
        listed = [{"type": "function", "function": tool} for tool in described if self._lists_tools]
        # A caller would wait in silence while a local model thinks. So it is asked not to, or its thoughts are ended.
        settings: Json = {"tools": listed or None, "enable_thinking": False}
        text = self._templater.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **settings)
        for form in self._date_forms if now else ():
            text = text.replace(datetime.now().strftime(form), f"{now:{form}}", 1)
        if closing := thoughts.closing_for(text):
            text += f"\n{closing}\n\n"
        return images.tokens_of(text, shown, self.encode_raw)

    def _for_template(self, message: Json) -> Json | None:
        """With its text escaped."""
        content, calls = images.with_text(message["content"], self._escape), message.get("tool_calls") or ()
        functions = [{key: self._escape(call["function"][key]) for key in ("name", "arguments")} for call in calls]
        if not (content or functions or message["role"] == "tool"):
            return None
        escaped = {"role": message["role"], "content": content}
        if not self._shows_calls:
            return tagged_calls.as_plain_message(escaped | {"tool_calls": [{"function": each} for each in functions]})
        parsed = [each | {"arguments": arguments_of(each["arguments"])} for each in functions]
        return escaped | ({"tool_calls": [{"type": "function", "function": each} for each in parsed]} if parsed else {})


def _common_start(*prompts: list[int]) -> list[int]:
    same = itertools.takewhile(lambda tokens: len(set(tokens)) == 1, zip(*prompts, strict=False))
    return [tokens[0] for tokens in same]
