"""The Responses API's text from local chat models, in the time that calls leave over."""

from collections.abc import AsyncGenerator
from functools import partial

import orjson
import torch

from stayline.domain.config import Tool
from stayline.domain.validation import Json
from stayline_worker.engine import Config, CutShort, Message, Refusal, ToolCall
from stayline_worker.models.chat.local import tool_calls
from stayline_worker.models.chat.local.generation import ChatModel, Decoding
from stayline_worker.models.chat.local.grammar import Grammars
from stayline_worker.models.chat.local.prompt_cache import Memory
from stayline_worker.models.chat.local.sampling import REPETITION_PENALTY, Sampler
from stayline_worker.models.runtime.scheduler import Lane
from stayline_worker.text import FEATURES, Offer, Piece, Prompt, Tokens

_DEFAULT_MAX_OUTPUT_TOKENS = 4096
# No text has more than this, so a longer one can be refused without holding up the lane to count it.
_MOST_CHARS_PER_TOKEN = 12
_ROOM_AFTER_TRUNCATION = 1024


class LocalText:
    def __init__(self, chat: ChatModel, tool_chat: ChatModel, lane: Lane) -> None:
        self._chat, self._tool_chat = chat, tool_chat
        self._grammars = {model: Grammars(model) for model in {chat, tool_chat}}
        self._lane = lane
        lacking = {"images", "reasoning", "stop"} | (set() if tool_chat.prompter.knows_tools else {"tools"})
        self.offer = Offer(FEATURES - lacking, temperature=0.0, max_output_tokens=_DEFAULT_MAX_OUTPUT_TOKENS)

    async def complete(self, prompt: Prompt) -> AsyncGenerator[Piece | ToolCall | CutShort, None]:
        with_tools = prompt.tools or any(message["role"] == "tool" for message in prompt.messages)
        chat = self._tool_chat if with_tools else self._chat
        tools = tuple(Tool(tool["name"], tool.get("description"), tool.get("parameters")) for tool in prompt.tools)
        draft = await self._lane.run_when_idle(partial(_Draft, chat, self._grammars[chat], prompt, tools))
        yield Piece(usage=draft.usage)
        reader = tool_calls.CallReader(Config("", tools=tools, parallel_tool_calls=prompt.parallel_calls))
        while not (draft.complete or draft.out_of_tokens or reader.has_enough):
            yield draft.piece(reader.feed(await self._lane.run_when_idle(draft.step)))
        yield draft.piece(reader.flush())
        complete = draft.complete or reader.has_enough
        for call in reader.calls(complete=complete):
            yield call
        if not complete:
            yield CutShort("max_output_tokens")


class _Draft(Decoding):
    """Its words are kept to the response's format, if it has one, and each call to its function."""

    def __init__(self, chat: ChatModel, grammars: Grammars, prompt: Prompt, tools: tuple[Tool, ...]) -> None:
        max_tokens = prompt.max_tokens or _DEFAULT_MAX_OUTPUT_TOKENS
        tokens, said = _fitted(chat, prompt, tools, max_tokens), chat.prompter.encode(prompt.said)
        super().__init__(chat, tokens, said, max_tokens, Memory(chat.network))
        self._grammars = grammars
        self._top_logprobs = prompt.top_logprobs
        self._logprobs: list[Json] = []
        is_prose = not (tools or prompt.response_format)
        self._sampler = Sampler(**{"repetition_penalty": REPETITION_PENALTY if is_prose else 1.0, **prompt.sampling})

        self._call = grammars.for_call(prompt.tools) if tools else None
        self._in_call = False
        self._guide = grammars.for_format(prompt.response_format) if prompt.response_format else None
        if self._guide and said:
            self._guide.take(said)
        if prompt.must_call:
            self.force(tool_calls.OPEN)
            self._enter_call()

    @property
    def usage(self) -> Tokens:
        return Tokens(self.prompt_tokens, min(len(self.reply), self._max_tokens))

    def piece(self, words: str) -> Piece:
        logprobs, self._logprobs = (self._logprobs, []) if words else ([], self._logprobs)
        return Piece(words, logprobs=logprobs, usage=self.usage)

    @torch.inference_mode()
    def step(self) -> str:
        if (logits := self.read()) is None:
            return ""
        if self._guide and self._call and not self.reply and self._wants_to_call(logits):
            self.force(tool_calls.OPEN)
            self._enter_call()
            return ""
        allowed = logits.masked_fill(~self._guide.allowed(logits), -torch.inf) if self._guide else logits
        added = self.write(token := self._sampler.pick(allowed, self.reply))
        if self._top_logprobs is not None and not (self.complete or self._in_call):
            self._logprobs.append(self._logprob_of(token, logits.log_softmax(-1)))
        if self._guide and not self.complete:
            self._guide.take([token])
            if self._in_call and self._guide.finished:
                self.force(tool_calls.CLOSE)
                self._guide, self._in_call = None, False
        elif self._call and not self.complete and self.text().endswith(tool_calls.OPEN):
            self._enter_call()
        return added

    def _wants_to_call(self, logits: torch.Tensor) -> bool:
        """A format would rule out the tag, so the model is asked without it."""
        return int(logits.argmax()) == self._chat.prompter.encode_raw(tool_calls.OPEN)[0]

    def _enter_call(self) -> None:
        assert self._call is not None
        self.force("\n")
        self._guide, self._in_call = self._call.copy(), True

    def _logprob_of(self, token: int, logprobs: torch.Tensor) -> Json:
        def described(token: int) -> Json:
            data, logprob = self._grammars.bytes_of(token), max(float(logprobs[token]), -9999.0)
            return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

        likeliest = logprobs.topk(self._top_logprobs or 0).indices.tolist()
        return described(token) | {"top_logprobs": [described(other) for other in likeliest]}


def _fitted(chat: ChatModel, prompt: Prompt, tools: tuple[Tool, ...], max_tokens: int) -> list[int]:
    room = chat.context_tokens - (
        min(max_tokens, _ROOM_AFTER_TRUNCATION, chat.context_tokens // 4) if prompt.may_truncate else 1
    )
    if len(orjson.dumps([prompt.messages, prompt.tools, prompt.prefill])) <= room * _MOST_CHARS_PER_TOKEN:
        tokens = chat.prompter.whole_prompt([_message(message) for message in prompt.messages], tools)
        if len(tokens := tokens + chat.prompter.encode(prompt.prefill)) <= room:
            return tokens
    message = f"The input does not fit into the model's context of {chat.context_tokens} tokens."
    raise Refusal("context_length_exceeded", message, "input")


def _message(message: Json) -> Message:
    calls = tuple(ToolCall(**call["function"]) for call in message.get("tool_calls", ()))
    return Message(message["role"], message["content"], calls=calls)
