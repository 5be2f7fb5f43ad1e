"""A loaded checkpoint writes a reply one token a step, so that many replies can take turns. Everything here blocks."""

import itertools
import logging
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoProcessor, AutoTokenizer, ProcessorMixin

from stayline.domain.agents import HAND_OFF_PREFIX
from stayline.domain.validation import Json
from stayline.values.lexicons import LEXICONS
from stayline_worker.inference.torch_runtime import Runtime
from stayline_worker.llm import tagged_calls, thoughts
from stayline_worker.llm.base import MIN_LOGPROB, ChatRequest, Delta
from stayline_worker.llm.clock import now_or_servers
from stayline_worker.llm.local.choice import MAY_CALL, MUST_CALL, Choice
from stayline_worker.llm.local.grammar import Grammars
from stayline_worker.llm.local.grounding.check import Grounding
from stayline_worker.llm.local.images import ImageCache, PromptImages
from stayline_worker.llm.local.network import checks, loading
from stayline_worker.llm.local.network.eager import Eager
from stayline_worker.llm.local.parroting import Parroting
from stayline_worker.llm.local.prompt_cache import PromptCache, PromptCaches
from stayline_worker.llm.local.prompts import Prompter
from stayline_worker.llm.local.sampling import REPETITION_PENALTY, Sampler
from stayline_worker.text import Tokens

log = logging.getLogger(__name__)

_DEFAULT_CONTEXT_TOKENS = _MIN_CALL_TOKENS = 4096
# For a request that sets no limit.
_CALL_MAX_TOKENS, JOB_MAX_TOKENS = 1024, 4096
# A reply with more of its prompt to read is seconds away in any case, so it gets the time that other calls leave over.
_MAX_URGENT_STEPS = 16
# Fewer are read about as quickly as they are copied.
_MIN_SHARED_TOKENS = 64
# Where the tag is several tokens, its last one could run on into other text. So the model is not left to write that.
_OPENING_TAG = re.compile(rf"{tagged_calls.OPEN[:-1]}(>?)$")
# No spoken reply begins with a brace or a bracket: the model is calling a tool in a syntax of its own.
_UNTAGGED_CALL = re.compile(r"\s*(\{|\[\s*\{|```)")
# The special tokens with which Gemma 4, LFM2, Mistral, Granite 3 and Llama 3 open a call in a syntax of their own.
_OWN_OPENING = re.compile(r"(?i)[<\[]\|?(tool_calls?(_start|_begin)?|python_tag)\|?[>\]]")
_MARKUP = re.compile(rb"\s*[<{\[`]")
# A model that is no wider has up to about 3 billion parameters.
_MAX_SMALL_WIDTH = 2048
# So many of the likeliest first tokens are checked for being markup.
_FIRST_TOKENS = 32
# How often a reply begins again, with its next likeliest first token, because it was a copy of the caller's turn.
_MAX_RESTARTS = 3


class Limits(NamedTuple):
    # The replies that write a token each in one step.
    batch: int
    # The tokens that a reply reads in a step of its own, for which a more urgent call may have to wait.
    step_tokens: int
    cache_bytes: int
    # A token costs more the more there are before it. From half of this on, a reply reads fewer in a step, and past it,
    # it shares no step with others.
    usual_tokens: int

    def step_after(self, tokens: int) -> int:
        return math.ceil(self.step_tokens * min(self.usual_tokens / 2 / (tokens + 1), 1))


def _limits_on(runtime: Runtime) -> Limits:
    if runtime.on_gpu:
        # transformers takes one reply at a time. Other models need room on the GPU too.
        return Limits(1, 256, torch.cuda.mem_get_info(runtime.device)[0] // 4, sys.maxsize)
    # A step takes about 0.1 s, and the caches hold about 13,000 tokens of the default model.
    return Limits(8, 64, 1 << 30, 3072)


class Checkpoint:
    def __init__(self, folder: Path, runtime: Runtime, call_tokens: int | None = None) -> None:
        """`call_tokens` is the operator's limit on a call's prompt."""
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        processor = _processor_for_images(folder)
        if not (processor or self.tokenizer.chat_template):
            self.tokenizer.chat_template = ProcessorMixin.get_processor_dict(folder)[0].get("chat_template")
        self.network, config, generation = loading.load(folder, runtime, takes_images=processor is not None)
        self.limits = _limits_on(runtime)
        self.is_small: bool = config.hidden_size <= _MAX_SMALL_WIDTH
        self.caches = PromptCaches(self.network, self.limits.cache_bytes)
        # None for a model that takes no images.
        self.images = ImageCache(self.network, processor) if processor and isinstance(self.network, Eager) else None
        stops = generation.eos_token_id
        self.stop_tokens = {self.tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])} - {None}
        self.context_tokens: int = getattr(config, "max_position_embeddings", _DEFAULT_CONTEXT_TOKENS)
        call_tokens = call_tokens or max(self.limits.cache_bytes // self.network.token_bytes(), _MIN_CALL_TOKENS)
        self.prompter = Prompter(self.tokenizer, self.context_tokens, processor, call_tokens)
        # The tags for thoughts and for calls may be special tokens. Those must stay in the text, unlike all others.
        added = self.tokenizer.added_tokens_decoder
        tags = {tagged_calls.OPEN, tagged_calls.CLOSE}
        others = {token: str(text) for token, text in added.items() if str(text) not in tags}
        special = (token for token in others if added[token].special)
        self.unspoken_tokens = {token for token in special if not thoughts.is_in_a_tag(others[token])}
        self.own_openings = [token for token, text in others.items() if _OWN_OPENING.fullmatch(text)]
        self.grammars = Grammars(self.tokenizer, self.network.vocabulary, sorted(self.stop_tokens))

    @torch.inference_mode()
    def step_each(self, generations: Sequence["Generation"]) -> Sequence[str | Exception]:
        """Take a step of each. Those that have one token to read share a forward pass.

        A step cannot be taken twice, so one reply's failure is returned in its place.
        """
        batch = [each for each in {each.cache: each for each in generations}.values() if each.can_share_step]
        logits: dict[Generation, torch.Tensor] = {}
        if len(batch) > 1:
            try:
                rows = PromptCache.feed_each([each.cache for each in batch], [each.tokens[-1:] for each in batch])
                logits.update(zip(batch, rows, strict=True))
            except Exception as error:
                log.warning("A shared step has failed with %s, so each reply takes its own", type(error).__name__)
        return [_step(each, logits.get(each)) for each in generations]


def _processor_for_images(folder: Path) -> Any:
    """None for a model that takes no images, or that needs a library for them which is not installed."""
    if not checks.has_image_encoder(folder):
        return None
    try:
        return AutoProcessor.from_pretrained(folder)  # type: ignore[no-untyped-call]
    except (ImportError, OSError, ValueError) as error:
        lacking = "torchvision is not installed" if "torchvision" in str(error).lower() else type(error).__name__
        log.warning("The chat model takes only text, since its processor for images does not load: %s", lacking)
        return None


def _step(generation: "Generation", logits: torch.Tensor | None) -> str | Exception:
    try:
        return generation.step() if logits is None else generation.choose(logits)
    except Exception as error:
        return error


def _grounding_for(checkpoint: Checkpoint, request: ChatRequest) -> Grounding | None:
    call = request.voice_call
    if not (call and checkpoint.is_small and request.offered and call.config.check_arguments):
        return None
    # A value may be read from a picture, which the caller's words cannot bear out. Such a value is read back instead.
    since_last_call = itertools.takewhile(lambda message: not message.calls, reversed(call.messages))
    if any(message.images for message in since_last_call):
        return None
    return Grounding(call, now_or_servers(call).date(), request.language) if request.language in LEXICONS else None


class Generation:
    """One reply: its prompt, and the tokens that follow it so far.

    Grammars keep it to its format, and its tool calls to their schemas.
    """

    def __init__(self, checkpoint: Checkpoint, request: ChatRequest, images: PromptImages | None = None) -> None:
        """`images` has all those of the request."""
        self._checkpoint, self._request = checkpoint, request
        call, prompter, tools = request.voice_call, checkpoint.prompter, request.shown
        max_tokens = request.max_tokens or (_CALL_MAX_TOKENS if call else JOB_MAX_TOKENS)
        self._images = images = images or {}
        self.dropped_messages = 0
        self._choice: Choice | None = None
        self.grounding, offered, must_call = _grounding_for(checkpoint, request), request.offered, request.must_call
        barred: list[str] = []
        self._hand_offs: list[Json] = []
        if self.grounding:
            barred = self.grounding.unasked_hand_offs if request.tool_choice == "auto" else []
            offered = [tool for tool in offered if tool["name"] not in barred]
            due = [] if request.is_second_try or request.said or must_call else self.grounding.narrowing.due_tools()
            offered = [self.grounding.narrowing.narrowed(tool) for tool in offered if not due or tool["name"] in due]
            must_call = bool(offered) and (must_call or bool(due))
            self._hand_offs = [tool for tool in offered if tool["name"].startswith(HAND_OFF_PREFIX)]
        self._speaks_first, self._may_open_with_call = bool(call and tools), False
        if call:
            if tools:
                tools = (choice := Choice(tools, prompter.encode_raw, barred)).tools
                self._choice = choice if offered and not (must_call or request.said) else None
            self._prompt, self.dropped_messages = prompter.fitted(
                call.config.instructions, call.messages, tools, request.now, images
            )
        else:
            self._prompt = prompter.whole_prompt(request, tools, max_tokens, images)
        self._max_tokens = min(max_tokens, checkpoint.context_tokens - len(self._prompt))
        self._reply = prompter.encode(request.said)
        self._returned_chars = len(self._text())
        self._logprobs: list[Json] = []
        self.cache = checkpoint.caches.of(call.conversation_id if call else "")
        self._cached = min(len(self.tokens) - len(self.cache.align(self.tokens)), len(self._prompt))
        self._shared: tuple[PromptCache, list[int]] | None = None
        if call and call.tenant and len(self._prompt) - self._cached >= _MIN_SHARED_TOKENS:
            common = prompter.agents_part(self._prompt, call.config.instructions, tools, request.now)
            if len(common) - self._cached >= _MIN_SHARED_TOKENS:
                self._shared = (checkpoint.caches.of_agent(call.tenant, common), common)
                self._cached = max(self._cached, len(self._shared[0]))
        steps_to_read = (len(self._prompt) - self._cached) / checkpoint.limits.step_after(len(self._prompt))
        self.is_long_to_read = steps_to_read > _MAX_URGENT_STEPS
        self.has_read_prompt = self.complete = self._in_tool_call = False
        penalty = 1.0 if tools or request.response_format else REPETITION_PENALTY
        self._sampler = Sampler(**{"repetition_penalty": penalty, **request.sampling})

        self._parroting = Parroting.of(call) if call and checkpoint.is_small and not request.said else None
        self._first_logits: torch.Tensor | None = None
        self._restarts = 0

        self._tool_guide = checkpoint.grammars.for_tool_call(offered) if offered else None
        self._opening_token = prompter.encode_raw(tagged_calls.OPEN)[0]
        self._guide = checkpoint.grammars.for_format(request.response_format) if request.response_format else None
        if self._guide:
            self._guide.feed(self._reply)
        if must_call:
            self._enter_tool_call(tagged_calls.OPEN)

    @property
    def tokens(self) -> list[int]:
        return self._prompt + (self._choice.opening if self._choice else self._reply)

    @property
    def out_of_tokens(self) -> bool:
        return len(self._reply) >= self._max_tokens

    @property
    def is_one_step_from_read(self) -> bool:
        return len(self._prompt) - len(self.cache) < self._checkpoint.limits.step_tokens

    @property
    def has_images_to_encode(self) -> bool:
        return any(
            not each.is_encoded and each.key in self._prompt[len(self.cache) :] for each in self._images.values()
        )

    @property
    def can_share_step(self) -> bool:
        has_one_unread = not self._shared and len(self.cache.align(self.tokens)) == 1
        return has_one_unread and len(self.cache) <= self._checkpoint.limits.usual_tokens

    def delta(self, text: str) -> Delta:
        """Wrap `text` with the usage so far, and with the log probabilities of the tokens since the last text."""
        logprobs, self._logprobs = (self._logprobs, []) if text else ([], self._logprobs)
        # Forced markup can overshoot the limit, which a job's usage must not.
        written = len(self._reply) if self._request.voice_call else min(len(self._reply), self._max_tokens)
        return Delta(text, logprobs=logprobs, usage=Tokens(len(self._prompt), written, self._cached))

    @torch.inference_mode()
    def forward(self) -> torch.Tensor | None:
        """Read one step's worth of tokens. Once all are read, return the logits for the next."""
        if not self._has_agents_part():
            return None
        step_tokens = self._checkpoint.limits.step_after(len(self.cache))
        logits = self.cache.feed(self.tokens, step_tokens, *self._images.values())
        self.has_read_prompt = logits is not None
        return logits

    @torch.inference_mode()
    def read_ahead(self) -> None:
        """Read one step's worth of a prompt that ends in `UNSAID`, and stop short of that."""
        if not self._has_agents_part():
            return
        known = len(self._prompt) - self._checkpoint.prompter.unsaid_tokens
        self.cache.align(self._prompt)
        if (unread := known - len(self.cache)) > 0:
            step_tokens = min(unread, self._checkpoint.limits.step_after(len(self.cache)))
            self.cache.feed(self._prompt, step_tokens, *self._images.values())
        self.has_read_prompt = len(self.cache) >= known

    def _has_agents_part(self) -> bool:
        """If the cache is to begin as a copy of the agent's, take a step towards that."""
        if self._shared:
            if not self.cache.begin_with(*self._shared, self._checkpoint.limits.step_after(len(self._shared[0]))):
                return False
            self._shared = None
        return True

    @torch.inference_mode()
    def step(self) -> str:
        """Read some of the prompt, or write one token. Return the text that this adds."""
        return "" if (logits := self.forward()) is None else self.choose(logits)

    def choose(self, logits: torch.Tensor) -> str:
        """Write the next token, and return the text that it adds."""
        self.has_read_prompt = True
        if choice := self._choice:
            probability, self._choice = choice.probability_of_call(logits), None
            self._may_open_with_call = probability >= MAY_CALL
            # A tool's output is for the caller to hear, so no model is pushed past it into another call.
            if self._request.follows_output:
                return ""
            # The caller has named a hand-off's subject, so the model need not be as sure of it.
            if choice.probability_of_call(logits, [tool["name"] for tool in self._hand_offs]) >= MAY_CALL:
                self._tool_guide = self._checkpoint.grammars.for_tool_call(self._hand_offs)
                self._enter_tool_call(tagged_calls.OPEN)
            elif probability >= MUST_CALL:
                self._enter_tool_call(tagged_calls.OPEN)
            return ""
        must_speak = self._speaks_first and not self._reply
        if must_speak and not (self._may_open_with_call and self._prefers_tool_call(logits)):
            likeliest, bytes_of = logits.topk(_FIRST_TOKENS).indices.tolist(), self._checkpoint.grammars.bytes_of
            logits[[token for token in likeliest if _MARKUP.match(bytes_of(token).lstrip(b"\xff"))]] = -torch.inf
        if self._guide and self._tool_guide and not self._reply and self._prefers_tool_call(logits):
            self._enter_tool_call(tagged_calls.OPEN)
            return ""
        if not self._request.may_call or (self.grounding and not self._tool_guide):
            logits[[self._opening_token, *self._checkpoint.own_openings]] = -torch.inf
        elif not self._tool_guide:
            logits[self._checkpoint.own_openings] = -torch.inf
        token = self._sampler.pick(self._guide.mask(logits) if self._guide else logits, self._reply)
        if token in self._checkpoint.own_openings:
            added = self._new_text(self._text())
            self._enter_tool_call(tagged_calls.OPEN)
            return added
        if self._parroting and not self._reply:
            self._first_logits = logits
        self.complete = token in self._checkpoint.stop_tokens
        if not self.complete:
            self._reply.append(token)
        text = self._text()
        if self._request.voice_call and self._tool_guide and not self._returned_chars and _UNTAGGED_CALL.match(text):
            self._reply.clear()
            self._enter_tool_call(tagged_calls.OPEN)
            return ""
        if (parroting := self._parroting) and not self._guide:
            if parroting.is_copy(text) and self._restarts < _MAX_RESTARTS:
                return self._begin_again()
            if parroting.may_become_copy(text) and not (self.complete or self.out_of_tokens or "<" in text):
                return ""
        self._parroting = None
        added = self._new_text(text)
        if self.complete:
            return added
        if (top := self._request.top_logprobs) is not None and not self._in_tool_call:
            self._logprobs.append(self._logprob_entry(token, logits.log_softmax(-1), top))
        if self._guide:
            self._guide.feed([token])
            if self._in_tool_call:
                self._go_on_in_tool_call()
        elif self._tool_guide and (tag := _OPENING_TAG.search(text)):
            self._enter_tool_call("" if tag[1] else ">")
        return added

    def _begin_again(self) -> str:
        assert self._first_logits is not None
        self._first_logits[self._reply[0]] = -torch.inf
        self._reply, self._restarts = [], self._restarts + 1
        return self.choose(self._first_logits)

    def _new_text(self, text: str) -> str:
        """A character can span tokens, and until its last one it decodes as U+FFFD."""
        added = text.rstrip("\ufffd")[self._returned_chars :]
        self._returned_chars += len(added)
        return added

    def _logprob_entry(self, token: int, logprobs: torch.Tensor, top: int) -> Json:
        def entry(token: int) -> Json:
            data, logprob = self._checkpoint.grammars.bytes_of(token), max(float(logprobs[token]), MIN_LOGPROB)
            return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

        return entry(token) | {"top_logprobs": [entry(other) for other in logprobs.topk(top).indices.tolist()]}

    def _prefers_tool_call(self, logits: torch.Tensor) -> bool:
        """A format's grammar would rule out the opening tag, so this looks at the unmasked logits."""
        return int(logits.argmax()) in (self._opening_token, *self._checkpoint.own_openings)

    def _enter_tool_call(self, tag: str = "") -> None:
        assert self._tool_guide is not None
        self._force(tag)
        self._force("\n")
        self._guide, self._in_tool_call = self._tool_guide.copy(), True
        self._go_on_in_tool_call()

    def _go_on_in_tool_call(self) -> None:
        """Write what the grammar leaves no choice about, and the closing tag at its end."""
        assert self._guide is not None
        self._guide.feed(forced := self._guide.forced_tokens())
        self._reply += forced
        if self._guide.finished:
            self._force(tagged_calls.CLOSE)
            self._guide, self._in_tool_call = None, False

    def _force(self, markup: str) -> None:
        """Write on the model's behalf. The text is returned with that of the next token."""
        self._reply += self._checkpoint.prompter.encode_raw(markup)

    def _text(self) -> str:
        spoken = [token for token in self._reply if token not in self._checkpoint.unspoken_tokens]
        return str(self._checkpoint.tokenizer.decode(spoken))
