"""The reply's text, from an instruction-tuned model, one token per step so that calls can take turns."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from stayline.events import Usage
from stayline_worker.engine import Message, Request
from stayline_worker.engines.cascade import runtime

# Small models are touchy: told that they are a voice assistant, they deny knowing what the caller has just said.
DEFAULT_INSTRUCTIONS = "You are a helpful assistant who responds to the user with a short comment or answer."
# The prompt is read anew for each reply, so its length is what the caller waits for. The oldest turns go first.
_MAX_PROMPT_TOKENS = 2048
_DEFAULT_MAX_OUTPUT_TOKENS = 1024
_PREFILL_TOKENS_PER_STEP = 256
# What a chat template adds around each message, at most.
_TOKENS_PER_MESSAGE = 8
# Decoding is greedy, so a successor goes on as its predecessor would have. This keeps it out of loops.
_REPETITION_PENALTY = 1.1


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
        self.context_tokens: int = getattr(model.config, "max_position_embeddings", 2 * _MAX_PROMPT_TOKENS)
        markers = [str(token) for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")

    def encode(self, text: str) -> list[int]:
        """The tokens of someone's text, which cannot pose as the template's markers."""
        plain = self._markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)
        return list(self.tokenizer.encode(plain, add_special_tokens=False))

    def prompt(self, instructions: str, messages: Sequence[Message]) -> list[int]:
        budget = min(_MAX_PROMPT_TOKENS, self.context_tokens // 2)
        notes = [instructions or DEFAULT_INSTRUCTIONS, *(m.text for m in messages if m.role == "system")]
        system = self.encode("\n\n".join(notes))[: budget * 3 // 4]
        budget -= len(system) + 2 * _TOKENS_PER_MESSAGE

        turns: list[dict[str, str]] = []
        for message in reversed([m for m in messages if m.role != "system" and m.text.strip()]):
            tokens = self.encode(message.text.strip())
            if turns and len(tokens) > budget:
                break
            text = self.tokenizer.decode(tokens[-budget:])
            budget -= len(tokens) + _TOKENS_PER_MESSAGE
            # Many templates insist that roles alternate.
            if turns and turns[0]["role"] == message.role:
                turns[0]["content"] = f"{text} {turns[0]['content']}"
            else:
                turns.insert(0, {"role": message.role, "content": text})

        chat = [{"role": "system", "content": self.tokenizer.decode(system)}, *turns]
        rendered = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return list(self.tokenizer.encode(rendered, add_special_tokens=False))


class Draft:
    """One reply being written, from wherever an earlier owner left it."""

    def __init__(self, chat: ChatModel, request: Request) -> None:
        self._chat = chat
        prompt = chat.prompt(request.config.instructions, request.messages)
        self._prompt_tokens = len(prompt)
        self._reply = chat.encode(request.spoken_text)
        self._unread = prompt + self._reply
        self._cache = DynamicCache(config=chat.model.config)
        self._told_chars = len(self._text())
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
        logits[self._reply] = torch.where(used > 0, used / _REPETITION_PENALTY, used * _REPETITION_PENALTY)
        if (token := int(logits.argmax())) in self._chat.stop_tokens:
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
