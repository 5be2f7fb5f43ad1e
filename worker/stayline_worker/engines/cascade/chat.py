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
from stayline_worker.engines.cascade.sampling import REPETITION_PENALTY, Sampler

_USUAL_CONTEXT_TOKENS = 4096
_DEFAULT_MAX_OUTPUT_TOKENS = 1024
_PREFILL_TOKENS_PER_STEP = 256


class ChatModel:
    """Its methods, and those of `Decoding`, block."""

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


class Decoding:
    """A prompt, and the tokens that follow it so far."""

    def __init__(self, chat: ChatModel, prompt: list[int], said: list[int], max_tokens: int) -> None:
        self._chat = chat
        self.prompt_tokens = len(prompt)
        self.reply = said
        self._told_chars = len(self.text())
        self._unread = prompt + said
        self._cache = DynamicCache(config=chat.model.config)
        self._max_tokens = min(max_tokens, chat.context_tokens - len(prompt))
        self.complete = False

    @property
    def out_of_tokens(self) -> bool:
        return len(self.reply) >= self._max_tokens

    def read(self, most_tokens: int) -> torch.Tensor | None:
        """Have the model read on. Once it has read all, return its logits for the next token."""
        model, tokens, self._unread = self._chat.model, self._unread[:most_tokens], self._unread[most_tokens:]
        cache = {self._chat.cache_argument: self._cache}
        output = model(torch.tensor([tokens], device=model.device), use_cache=True, logits_to_keep=1, **cache)
        return None if self._unread else output.logits[0, -1].float()

    def force(self, text: str) -> None:
        """Write markup on the model's behalf. It is told with the next token."""
        tokens = self._chat.prompter.encode_raw(text)
        self.reply += tokens
        self._unread += tokens

    def write(self, token: int) -> str:
        """Return the text that the token adds."""
        if token in self._chat.stop_tokens:
            self.complete = True
        else:
            self.reply.append(token)
            self._unread.append(token)
        # A character can span tokens, and until its last one it decodes as U+FFFD.
        text = self.text().rstrip("\ufffd")
        added, self._told_chars = text[self._told_chars :], max(len(text), self._told_chars)
        return added

    def text(self) -> str:
        return str(self._chat.tokenizer.decode(self.reply, skip_special_tokens=True))


class Draft(Decoding):
    """One reply to a caller, from wherever an earlier owner left it."""

    def __init__(self, chat: ChatModel, request: Request) -> None:
        config, prompter = request.config, chat.prompter
        tools = config.tools if tool_calls.offered(config) else ()
        prompt = prompter.prompt(config.instructions, request.messages, tools)
        said = prompter.encode(request.spoken_text)
        super().__init__(chat, prompt, said, config.max_output_tokens or _DEFAULT_MAX_OUTPUT_TOKENS)
        self.force(tool_calls.forced_opening(config))
        self._sampler = Sampler(config.temperature or 0.0, repetition_penalty=1.0 if tools else REPETITION_PENALTY)

    @property
    def usage(self) -> Usage:
        return Usage(self.prompt_tokens, len(self.reply))

    @torch.inference_mode()
    def step(self) -> str:
        """Read some of the prompt, or write one token. Return the text that this adds."""
        logits = self.read(_PREFILL_TOKENS_PER_STEP)
        return "" if logits is None else self.write(self._sampler.pick(logits, self.reply))
