"""Replies from local checkpoints: a chat model, and perhaps another for tools."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from stayline.domain.limits import MAX_IMAGE_SIDE
from stayline.responses_api.messages import has_images
from stayline.runtime.placement import Placement
from stayline_worker.engine import Config, CutShort, EngineOptions, Message, Notice, Refusal, Request, StartupError
from stayline_worker.inference import files
from stayline_worker.inference.gpu import choice
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.inference.torch_runtime import Runtime
from stayline_worker.llm import gguf
from stayline_worker.llm.base import LLM, ChatEvent, ChatRequest
from stayline_worker.llm.clock import with_clock
from stayline_worker.llm.history import as_chat
from stayline_worker.llm.images import images_in, without_frames
from stayline_worker.llm.local import turn_kinds
from stayline_worker.llm.local.end_of_turn import TextTurnModel
from stayline_worker.llm.local.generation import JOB_MAX_TOKENS, Checkpoint, Generation
from stayline_worker.llm.local.grounding import hand_offs
from stayline_worker.llm.local.images import PromptImages
from stayline_worker.llm.local.interrupted import with_whole_sentences
from stayline_worker.llm.local.network.checks import check_kind, has_image_encoder
from stayline_worker.llm.local.prompts import UNSAID
from stayline_worker.llm.tagged_calls import ToolCallParser
from stayline_worker.llm.thoughts import ThinkTagSplitter
from stayline_worker.text import FEATURES, Offer

log = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_LLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
_DEFAULT_TOOL_LLM = "ibm-granite/granite-4.0-350m"
_INSTEAD = (
    "Use an instruction-tuned model in safetensors, such as Qwen/Qwen3-1.7B or HuggingFaceTB/SmolLM2-360M-Instruct;"
    " a GGUF file, as --llm-model OWNER/REPO/FILE.gguf; or a server, with --llm-url."
)
_INSTEAD_FOR_TOOLS = f"Use {_DEFAULT_TOOL_LLM}, or 'none' to leave tools to the chat model."
_INSTEAD_FOR_IMAGES = "Use a chat model that takes images, such as HuggingFaceTB/SmolVLM-256M-Instruct."
# More slack than any reply has, so that reading ahead comes last among the steps of calls.
_READ_AHEAD_SLACK_MS = 5000
# A token is due this long before the caller needs it: the rest of its phrase must still be written and synthesized.
_PHRASE_LEAD_MS = 1000
# Encoding an image is dozens of steps. Other calls' tokens and transcripts go first, unless they take this long.
_ENCODING_SLACK_MS = 500
# On a CPU, a call's image is shrunk to this. A model that takes any size would need seconds for one step otherwise.
_CPU_IMAGE_SIDE = 768
# The longest input whose tokens are counted: about a million of them, which takes some seconds.
_MAX_COUNTED_CHARS = 4 << 20


class LocalChat(LLM):
    def __init__(self, options: EngineOptions, scheduler: Scheduler) -> None:
        super().__init__(options)
        self._scheduler = scheduler
        # Decoding a job's image or counting a long text is one step of seconds, for which no call may have to wait.
        self._long_steps = Scheduler("images and counting")
        self._model_name = options.llm_model or DEFAULT_LLM
        self.is_small = self._model_name == DEFAULT_LLM
        self.name = "" if self.is_small else self._model_name

    def download(self) -> None:
        if gguf.is_named(self._model_name):  # The commands run such a file in llama.cpp, and never start this class.
            gguf.fetch(self._model_name, needs_template=False)
            return
        if has_image_encoder(chat_models(self.options)[0]):
            turn_kinds.fetch()

    def placement(self) -> Placement:
        return choice.for_torch(self.options)

    async def start(self) -> None:
        self._runtime = Runtime.of(self.options)
        self.device = "gpu" if self._runtime.on_gpu else "cpu"
        log.info("Loading %s on %s", self._model_name, self._runtime.device)
        llm, tool_llm = chat_models(self.options)
        with files.explained(f"load the model {self._model_name!r}", _INSTEAD):
            self._chat = self._tool_chat = self._load(llm)
            self._turn_model = TextTurnModel(self._chat)
        if tool_llm:
            with files.explained("load the model for tools", _INSTEAD_FOR_TOOLS):
                self._tool_chat = self._load(tool_llm)
        self.is_grounded, self.boilerplate = self._tool_chat.is_small, self._tool_chat.prompter.boilerplate
        self.sees_images, self.has_tool_model = self._chat.images is not None, tool_llm is not None
        # A CPU takes seconds for each new frame, and a small model talks of a picture whatever it is asked.
        self.looks_only_if_asked = self.device == "cpu" or self._chat.is_small

    def _load(self, folder: Path) -> Checkpoint:
        """Also take one step: the first is slow, and a model that cannot run should fail at startup."""
        checkpoint = self._scheduler.load(partial(Checkpoint, folder, self._runtime, self.options.llm_context))
        Generation(checkpoint, ChatRequest.for_call(Request(Config(""), [Message("user", "Hello.")]))).step()
        return checkpoint

    def offer(self) -> Offer:
        lacking = {"reasoning", "stop"} | (set() if self.sees_images else {"images"})
        return Offer(FEATURES - lacking, temperature=0.0, max_output_tokens=JOB_MAX_TOKENS)

    async def turn_finished(self, transcript: str) -> float:
        return await self._scheduler.run(partial(self._turn_model.finished, transcript))

    async def read_ahead(self, call: Request) -> None:
        """Fill the call's prompt cache as far as the caller's next words are known.

        A busy worker leaves the last step's worth to the reply, which reads it for little more beside the turn.
        """
        shown = with_clock(call, is_grounded=self.is_grounded)
        begun = Message("user", call.next_words + UNSAID, images=call.next_images)
        request = self._for_model(ChatRequest.for_call(replace(shown, messages=[*shown.messages, begun])))
        is_busy = self._scheduler.meter.is_busy
        begin = partial(Generation, self._checkpoint_for(request), request, await self._images_of(request))
        generation = await self._scheduler.run(begin, slack_ms=_READ_AHEAD_SLACK_MS)
        while not (generation.has_read_prompt or (is_busy and generation.is_one_step_from_read)):
            is_long = generation.is_long_to_read or generation.has_images_to_encode
            await self._scheduler.run(generation.read_ahead, slack_ms=None if is_long else _READ_AHEAD_SLACK_MS)

    async def count_tokens(self, request: ChatRequest) -> int:
        encode, images = self._checkpoint_for(request).prompter.encode_job, await self._images_of(request)
        return len(await self._long_steps.run(partial(encode, request, request.shown, _MAX_COUNTED_CHARS, images)))

    async def _images_of(self, request: ChatRequest) -> PromptImages:
        if not (self._chat.images and _has_images(request)):
            return {}
        if (call := request.voice_call) is None:
            return await self._long_steps.run(partial(self._chat.images.prepared, request.messages, ""))
        side = MAX_IMAGE_SIDE if self._runtime.on_gpu else _CPU_IMAGE_SIDE
        return await asyncio.to_thread(self._chat.images.prepared, as_chat(call.messages), call.conversation_id, side)

    async def generate(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        request = self._for_model(request)
        checkpoint, call = self._checkpoint_for(request), request.voice_call
        run = partial(self._run, call=call)
        generation = await run(partial(_begin, checkpoint, request, await self._images_of(request)))
        think_tags = ThinkTagSplitter(is_spoken=call is not None)
        if generation.dropped_messages and request.is_urgent:
            yield Notice(dropped_messages=generation.dropped_messages)
        yield generation.delta("")
        parser = ToolCallParser(request.offered, parallel=request.parallel_calls)
        step_beside_others = partial(self._scheduler.run_batched, checkpoint.step_each, batch=checkpoint.limits.batch)
        while not (generation.complete or generation.out_of_tokens or parser.has_enough):
            if call and generation.is_long_to_read and not generation.has_read_prompt:
                text = await self._scheduler.run(generation.step, slack_ms=None)
            elif call and generation.has_images_to_encode:
                text = await self._scheduler.run(generation.step, slack_ms=call.slack_ms() + _ENCODING_SLACK_MS)
            elif call and generation.has_read_prompt:
                text = await step_beside_others(generation, slack_ms=_slack_ms(call))
            else:
                text = await run(generation.step)
            thoughts, words = think_tags.feed(text)
            yield replace(generation.delta(parser.feed(words)), reasoning=thoughts)
        thoughts, words = think_tags.flush()
        yield replace(generation.delta(parser.feed(words) + parser.flush()), reasoning=thoughts)
        complete = generation.complete or parser.has_enough
        tool_calls = parser.calls(complete=complete)
        # Where the application demands a call, there is no asking for what is missing.
        if (grounding := generation.grounding) and request.tool_choice == "auto":
            tool_calls = [await run(partial(grounding.checked, each)) for each in tool_calls]
            if tool_calls and all(map(grounding.is_unasked, tool_calls)) and not parser.has_words:
                async with aclosing(self.generate(replace(request, may_call=False, must_call=False))) as answer:
                    async for event in answer:
                        yield event
                return
        for tool_call in tool_calls:
            yield tool_call
        if not complete:
            yield CutShort("max_output_tokens")

    # The model goes on from what was said before a takeover, so nothing is skipped.
    stream = generate

    async def _run(self, step: Callable[[], T], call: Request | None) -> T:
        """A job only gets the time that calls leave over."""
        return await self._scheduler.run(step, slack_ms=_slack_ms(call) if call else None)

    def _for_model(self, request: ChatRequest) -> ChatRequest:
        if not self.sees_images:
            request = request.within_image_limit(0)
        if self._chat.is_small and not request.shown:
            request = with_whole_sentences(request)
        return hand_offs.hidden(request) if self.is_grounded else request

    def _checkpoint_for(self, request: ChatRequest) -> Checkpoint:
        if _has_images(request):
            return self._chat
        # The model that made a tool call is also the one that knows what to make of its output. The other may say its
        # markup.
        call = request.voice_call
        roles = [m.role for m in call.messages] if call else [m["role"] for m in request.messages]
        return self._tool_chat if request.shown or "tool" in roles else self._chat


class LocalVision(LocalChat):
    """The model that `--vision-model` names."""

    def __init__(self, options: EngineOptions, scheduler: Scheduler) -> None:
        super().__init__(replace(options, llm_model=options.vision_model, tool_model=None, llm_context=None), scheduler)

    def download(self) -> None:
        files.checkpoint(self._model_name, _INSTEAD_FOR_IMAGES, check_kind)
        turn_kinds.fetch()

    async def start(self) -> None:
        await super().start()
        if not self.sees_images:
            raise StartupError(f"Cannot load the model {self._model_name!r}: it takes no images. {_INSTEAD_FOR_IMAGES}")


def _begin(checkpoint: Checkpoint, request: ChatRequest, images: PromptImages) -> Generation:
    """A camera's frame gives way if the turn does not fit the model's context with it."""
    try:
        return Generation(checkpoint, request, images)
    except Refusal:
        if not ((call := request.voice_call) and any(image.is_frame for image in images_in(call.messages))):
            raise
        return Generation(checkpoint, replace(request, voice_call=without_frames(call)), images)


def _has_images(request: ChatRequest) -> bool:
    return bool(images_in(request.voice_call.messages)) if request.voice_call else has_images(request.messages)


def _slack_ms(call: Request) -> float:
    return max((slack_ms := call.slack_ms()) - _PHRASE_LEAD_MS, min(slack_ms, 0))


def chat_models(options: EngineOptions) -> tuple[Path, Path | None]:
    """The chat model, and another for tools only if the operator names that one, or names neither."""
    for_tools = options.tool_model or ("none" if options.llm_model else _DEFAULT_TOOL_LLM)
    chat = files.checkpoint(options.llm_model or DEFAULT_LLM, _INSTEAD, check_kind)
    return chat, None if for_tools.lower() == "none" else files.checkpoint(for_tools, _INSTEAD_FOR_TOOLS, check_kind)
