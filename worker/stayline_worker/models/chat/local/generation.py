"""The reply's text, from an instruction-tuned model, one token per step so that calls can take turns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from stayline.domain.events import Usage
from stayline_worker.engine import Request
from stayline_worker.models.chat.local import network, tool_calls
from stayline_worker.models.chat.local.prompt_cache import Memories, Memory
from stayline_worker.models.chat.local.prompts import Prompter
from stayline_worker.models.chat.local.sampling import REPETITION_PENALTY, Sampler

_USUAL_CONTEXT_TOKENS = 4096
_DEFAULT_MAX_OUTPUT_TOKENS = 1024
# A more urgent call may have to wait for one step, which on a CPU is about 0.1 s.
PREFILL_TOKENS_PER_STEP = 256 if torch.cuda.is_available() else 32


class ChatModel:
    """Its methods, and those of `Decoding`, block."""

    def __init__(self, folder: Path, precision: str | None = None) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        if not self.tokenizer.chat_template:
            raise ValueError("it has no chat template, so it is not an instruction-tuned model")
        self.network, config, generation = network.load(folder, precision)
        self.memories = Memories(self.network)
        stops = generation.eos_token_id
        self.stop_tokens = {self.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
        self.context_tokens: int = getattr(config, "max_position_embeddings", _USUAL_CONTEXT_TOKENS)
        self.prompter = Prompter(self.tokenizer, self.context_tokens)

    @torch.inference_mode()
    def write_each(self, drafts: Sequence["Draft"]) -> Sequence[str]:
        """Take a step of each draft. Those that only have their last token to read take it together."""
        by_memory = {draft.memory: draft for draft in drafts}
        together = [draft for draft in by_memory.values() if len(draft.memory.unread(draft.tokens)) == 1]
        written = {}
        if len(together) > 1:
            logits = Memory.read_each([draft.memory for draft in together], [draft.tokens[-1] for draft in together])
            written = {draft: draft.choose(own) for draft, own in zip(together, logits, strict=True)}
        return [written[draft] if draft in written else draft.step() for draft in drafts]


class Decoding:
    """A prompt, and the tokens that follow it so far."""

    def __init__(self, chat: ChatModel, prompt: list[int], said: list[int], max_tokens: int, memory: Memory) -> None:
        self._chat = chat
        self._prompt = prompt
        self.prompt_tokens = len(prompt)
        self.reply = said
        self.memory = memory
        self._told_chars = len(self.text())
        self._max_tokens = min(max_tokens, chat.context_tokens - len(prompt))
        self.has_read_prompt = self.complete = False

    @property
    def tokens(self) -> list[int]:
        return self._prompt + self.reply

    @property
    def out_of_tokens(self) -> bool:
        return len(self.reply) >= self._max_tokens

    @torch.inference_mode()
    def read(self) -> torch.Tensor | None:
        """Have the model read on. Once it has read all, return its logits for the next token."""
        logits = self.memory.read(self.tokens, PREFILL_TOKENS_PER_STEP)
        self.has_read_prompt = logits is not None
        return logits

    def force(self, text: str) -> None:
        """Write markup on the model's behalf. It is told with the next token."""
        self.reply += self._chat.prompter.encode_raw(text)

    def write(self, token: int) -> str:
        """Return the text that the token adds."""
        if token in self._chat.stop_tokens:
            self.complete = True
        else:
            self.reply.append(token)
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
        max_tokens = config.max_output_tokens or _DEFAULT_MAX_OUTPUT_TOKENS
        super().__init__(chat, prompt, said, max_tokens, chat.memories.of(request.conversation_id))
        self.force(tool_calls.forced_opening(config))
        self._sampler = Sampler(config.temperature or 0.0, repetition_penalty=1.0 if tools else REPETITION_PENALTY)

    @property
    def usage(self) -> Usage:
        return Usage(self.prompt_tokens, len(self.reply))

    @torch.inference_mode()
    def step(self) -> str:
        """Read some of the prompt, or write one token. Return the text that this adds."""
        return "" if (logits := self.read()) is None else self.choose(logits)

    def choose(self, logits: torch.Tensor) -> str:
        return self.write(self._sampler.pick(logits, self.reply))
