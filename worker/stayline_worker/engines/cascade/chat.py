"""The reply's text, from an instruction-tuned model, one token per step so that calls can take turns."""

import inspect
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from stayline.events import Usage
from stayline_worker.engine import Request
from stayline_worker.engines.cascade import runtime, tool_calls
from stayline_worker.engines.cascade.prompts import Prompter

_USUAL_CONTEXT_TOKENS = 4096
_DEFAULT_MAX_OUTPUT_TOKENS = 1024
_PREFILL_TOKENS_PER_STEP = 256
# Decoding is greedy unless a temperature is set, and this keeps it out of loops. A call's JSON must repeat itself.
_REPETITION_PENALTY = 1.1
# Under this, sampling is greedy in effect and the division overflows.
_LEAST_TEMPERATURE = 0.01


class ChatModel:
    """Its methods, and those of `Draft`, block."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        if not self.tokenizer.chat_template:
            raise ValueError("it has no chat template, so it is not an instruction-tuned model")
        model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=runtime.dtype())
        self.model = model.to(runtime.device())
        # transformers renamed it within the range of versions that we support.
        self.cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        stops = model.generation_config.eos_token_id
        self.stop_tokens = {self.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
        self.context_tokens: int = getattr(model.config, "max_position_embeddings", _USUAL_CONTEXT_TOKENS)
        self.prompter = Prompter(self.tokenizer, self.context_tokens)


class Draft:
    """One reply being written, from wherever an earlier owner left it."""

    def __init__(self, chat: ChatModel, request: Request) -> None:
        self._chat = chat
        config, prompter = request.config, chat.prompter
        tools = config.tools if tool_calls.offered(config) else ()
        prompt = prompter.prompt(config.instructions, request.messages, tools)
        self._prompt_tokens = len(prompt)
        self._reply = prompter.encode(request.spoken_text)
        self._told_chars = len(self._text())
        self._reply += prompter.encode_raw(tool_calls.forced_opening(config))
        self._unread = prompt + self._reply
        self._cache = DynamicCache(config=chat.model.config)
        self._penalty = 1.0 if tools else _REPETITION_PENALTY
        self._temperature = config.temperature or 0.0
        self._max_tokens = min(
            request.config.max_output_tokens or _DEFAULT_MAX_OUTPUT_TOKENS, chat.context_tokens - len(prompt)
        )
        self.complete = False

    @property
    def out_of_tokens(self) -> bool:
        return len(self._reply) >= self._max_tokens

    @property
    def usage(self) -> Usage:
        return Usage(self._prompt_tokens, len(self._reply))

    @torch.inference_mode()
    def step(self) -> str:
        """Read some of the prompt, or write one token. Return the text that this adds."""
        model = self._chat.model
        tokens, self._unread = (
            self._unread[:_PREFILL_TOKENS_PER_STEP],
            self._unread[_PREFILL_TOKENS_PER_STEP:],
        )
        cache = {self._chat.cache_argument: self._cache}
        output = model(torch.tensor([tokens], device=model.device), use_cache=True, logits_to_keep=1, **cache)
        if self._unread:
            return ""

        logits = output.logits[0, -1].float()
        used = logits[self._reply]
        logits[self._reply] = torch.where(used > 0, used / self._penalty, used * self._penalty)
        if self._temperature < _LEAST_TEMPERATURE:
            token = int(logits.argmax())
        else:
            token = int(torch.multinomial((logits / self._temperature).softmax(-1), 1))
        if token in self._chat.stop_tokens:
            self.complete = True
            return ""
        self._reply.append(token)
        self._unread = [token]
        # A character can span tokens, and until its last one it decodes as U+FFFD.
        text = self._text().rstrip("\ufffd")
        added, self._told_chars = text[self._told_chars :], max(len(text), self._told_chars)
        return added

    def _text(self) -> str:
        return str(self._chat.tokenizer.decode(self._reply, skip_special_tokens=True))
