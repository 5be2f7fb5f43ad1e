"""One reply from a chat server: when to ask again, how long to wait, and what to skip after a takeover."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import orjson

from stayline.domain.limits import ENGINE_WAIT_S
from stayline.domain.validation import Json
from stayline.responses_api.messages import has_images
from stayline_worker.engine import EngineError, EngineOptions, Notice, Refusal, StartupError
from stayline_worker.inference import endpoint
from stayline_worker.inference.server_errors import ModelServerError
from stayline_worker.llm.base import LLM, ChatEvent, ChatRequest, Delta, Diverged, skip_said
from stayline_worker.llm.images import images_in, within_limit
from stayline_worker.llm.remote import image_support, signatures
from stayline_worker.llm.remote.body import bodies, continues
from stayline_worker.llm.remote.efforts import Effort, wanted_by
from stayline_worker.llm.remote.payloads import payloads
from stayline_worker.llm.remote.reply import ReplyReader
from stayline_worker.llm.remote.server import ChatServer
from stayline_worker.llm.remote.tool_support import REFUSES_TOOLS, forced_call, with_calls_read, with_tools_in_prompt
from stayline_worker.llm.tagged_calls import HOW_TO_CALL
from stayline_worker.text import Offer, Tokens

_Batches = AsyncGenerator[list[ChatEvent], None]
_Failure = Refusal | ModelServerError

# For all tries together, up to the first token. A job's prompt may be long, and may queue at the server.
_CALL_WAIT_S, _JOB_WAIT_S = ENGINE_WAIT_S - 5, 300.0
_MAX_HELD_NOTICES = 64
TRIAL_QUESTION = "What is 17 times 3? Answer with the number alone."
_TRIAL_TOKENS, _TRIAL_WAIT_S = 1024, 5.0
_MOST_CHARS_PER_TOKEN = 5
# A signature that another model or another key has made.
_FOREIGN_SIGNATURE = re.compile(r"(?i)(invalid|corrupted) thought.signature|thought.signature is not valid")
# The Responses API's names for the fields of a chat request, where they differ.
_JOB_PARAMS = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "response_format": "text.format",
    "logprobs": "include",
    "reasoning_effort": "reasoning.effort",
}


class RemoteChat(LLM):
    boilerplate = HOW_TO_CALL

    def __init__(self, options: EngineOptions, flag: str = "--llm-url", retries: bool = True) -> None:
        super().__init__(options)
        self._server = ChatServer(options, flag, retries)

    async def start(self) -> None:
        await self._probe()
        self.name = self._server.model
        if self._server.is_up and self._server.opens_thoughts is None:
            self._trial = asyncio.create_task(self._try_a_reply())
            await asyncio.wait([self._trial], timeout=_TRIAL_WAIT_S)

    async def _probe(self) -> None:
        await self._server.probe()
        self.is_vllm, self.sees_images = self._server.is_vllm, self._server.sees_images
        self.looks_only_if_asked = self._server.is_slow_to_look
        self.is_metered = not (self.is_vllm or self._server.is_llama_cpp or self._server.is_ollama)

    async def _try_a_reply(self) -> None:
        """Until one reply has shown whether the model begins with thoughts, each is held back to its end.

        So that no caller has to wait for that, the first is our own. It goes on while the server loads its model.
        """
        request = ChatRequest("", [{"role": "user", "content": TRIAL_QUESTION}], max_tokens=_TRIAL_TOKENS)
        with contextlib.suppress(EngineError, Refusal):
            async with aclosing(self._events(request)) as events:
                async for _ in events:
                    if self._server.opens_thoughts is not None:
                        return

    def offer(self) -> Offer:
        return Offer(self._server.features)

    async def count_tokens(self, request: ChatRequest) -> int:
        if has_images(request.messages):
            return 0  # Only the model's own processor knows how many tokens an image takes.
        server, body = self._server, next(bodies(self._server, request))[0]
        body = server.with_effort(body, wanted_by(request, server.features), thinks=None)
        return await server.count_tokens(server.quirks.apply(body))

    async def generate(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        with contextlib.suppress(StartupError):  # The request will meet the same fault, and tell the client.
            await self._probe()
        await self._server.ask_for_context()
        if request.must_call and (not self._server.is_vllm or self._prompts_tools(request)):
            for event in await forced_call(self._reply, request):
                yield event
            return
        async with aclosing(self._reply(request)) as events:
            async for event in events:
                yield event

    # Some servers can go on from what was said before a takeover, so `_events` decides what is skipped.
    stream = generate

    def _prompts_tools(self, request: ChatRequest) -> bool:
        return request.voice_call is not None and not self._server.takes_tools

    def _reply(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        return with_calls_read(self._events(request), request, partial(self._prompts_tools, request))

    async def _events(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        """After a takeover, a server that cannot go on from what was said writes it again, and we skip that part."""
        continued, used = continues(self._server, request), request.used
        to_skip = "" if continued else request.said
        batch, batches = await self._open(request)
        async with aclosing(batches):
            while batch:
                for event in batch:
                    if to_skip and not isinstance(event, Notice):
                        event, to_skip = skip_said(event, to_skip, request)
                    elif continued and isinstance(event, Delta) and not request.voice_call:
                        event = replace(event, usage=Tokens(used.input, used.output + event.usage.output, used.cached))
                    yield event
                try:
                    async with asyncio.timeout(ENGINE_WAIT_S):
                        batch = await anext(batches, [])
                except TimeoutError:
                    raise ModelServerError("backend_timeout", "The model's server fell silent in mid-reply.") from None
        if to_skip:
            raise Diverged(None)

    async def _open(self, request: ChatRequest) -> tuple[list[ChatEvent], _Batches]:
        """Return the events up to the model's first token, and the rest to come. Only until then do we ask again."""
        try:
            async with asyncio.timeout(_CALL_WAIT_S if request.is_urgent else _JOB_WAIT_S):
                return await self._open_within_image_limit(request)
        except TimeoutError:
            raise ModelServerError("backend_timeout", "The model's server did not answer in time.") from None

    async def _open_within_image_limit(self, request: ChatRequest) -> tuple[list[ChatEvent], _Batches]:
        """An image stays in a call's history, so one that the server refuses would make every later turn fail."""
        if not ((call := request.voice_call) and images_in(call.messages)):
            return await self._open_within_context(request)
        limit, cause = self._server.image_limit.current() if self.sees_images else (0, "Its model takes no images.")
        refusal: ModelServerError | None = None
        while True:
            shown = within_limit(call, limit)
            try:
                first, rest = await self._open_within_context(replace(request, voice_call=shown))
            except ModelServerError as error:
                if (fewer := image_support.limit_to_try(error, len(images_in(shown.messages)))) is None:
                    raise
                limit, cause, refusal = fewer, str(error), error
            else:
                if refusal:
                    self._server.image_limit.learn(refusal)
                return [*image_support.notices(call, shown, cause), *first], rest

    async def _open_within_context(self, request: ChatRequest) -> tuple[list[ChatEvent], _Batches]:
        for body, dropped in bodies(self._server, request):
            try:
                self._check_length(body)
                first, rest = await self._send(body, request)
                notices = [Notice(dropped_messages=dropped)] if dropped and request.is_urgent else []
                return [*notices, *first], rest
            except ModelServerError as error:
                failure = error if request.voice_call else _for_job(error, body)
                if error.problem.code != "context_length_exceeded":
                    raise failure from None
        raise await self._with_both_numbers(failure, body, request)

    def _check_length(self, body: Json) -> None:
        """Refuse on behalf of a server that would not. Without its tokenizer, that is only for what cannot fit."""
        context, messages = self._server.known_context_tokens, body["messages"]
        if self._server.cuts_prompts and context and not has_images(messages):
            chars = len(orjson.dumps([[each["content"] for each in messages], body.get("tools")]))
            if (tokens := int(chars / _MOST_CHARS_PER_TOKEN)) > context:
                message = f"The prompt needs over {tokens} tokens, and the model's context has {context}."
                raise ModelServerError("context_length_exceeded", message)

    async def _with_both_numbers(self, error: _Failure, body: Json, request: ChatRequest) -> _Failure:
        """vLLM stops counting where its context ends, so its refusal does not say how much is too much."""
        context = self._server.known_context_tokens
        if not 0 < context <= (tokens := await self._server.count_tokens(self._server.quirks.apply(body))):
            return error
        code, message = error.problem.code, f"The prompt needs {tokens} tokens, and the model's context has {context}."
        return ModelServerError(code, message) if request.voice_call else Refusal(code, message, "input")

    async def _send(self, body: Json, request: ChatRequest) -> tuple[list[ChatEvent], _Batches]:
        # A call's request is made again if it stalls once the server has taken it. The next try gets all the time.
        stalls_s = iter([endpoint.FIRST_BYTE_WAIT_S] if request.is_urgent else [])

        async def attempt(sent: Json) -> tuple[list[ChatEvent], _Batches]:
            try:
                return await anext(batches := self._exchange(sent, request, next(stalls_s, None))), batches
            except ModelServerError as error:
                # llama.cpp and Ollama refuse an image with a 500, which no further try can mend.
                if has_images(sent["messages"]) and image_support.stated_limit(error) is not None:
                    error.transient, error.param = False, "messages"
                raise

        server, with_tools = self._server, "tools" in body
        wanted, ruled_out = wanted_by(request, server.features), set[Effort]()
        # A job that names an effort gets that, or the server's refusal.
        is_exact = wanted is not None and request.voice_call is None
        efforts = [wanted] if is_exact else server.efforts.choices(wanted, with_tools=with_tools)
        while True:
            sent = with_tools_in_prompt(body) if self._prompts_tools(request) else body
            thinks = wanted != "none" if request.is_urgent else None
            sent = server.quirks.apply(server.with_effort(sent, efforts[0], thinks=thinks))
            try:
                opened = await server.endpoint.with_retries(partial(attempt, sent), None)
            except ModelServerError as error:
                if request.voice_call and "tools" in sent and REFUSES_TOOLS.search(str(error)):
                    server.takes_tools = False
                elif _FOREIGN_SIGNATURE.search(str(error)) and signatures.without(body) != body:
                    body = signatures.without(body)
                elif not server.quirks.learn(f"{error.param} {error}", sent):
                    ruled_out |= server.efforts.ruled_out_by(error, efforts[0])
                    if efforts[0] not in ruled_out or not (efforts := [e for e in efforts if e not in ruled_out]):
                        raise
            else:
                server.efforts.note_success(efforts[0], ruled_out, with_tools=with_tools)
                return opened

    async def _exchange(self, body: Json, request: ChatRequest, stall_s: float | None) -> _Batches:
        """Make one HTTP request, and yield its events in batches. The first is held until the model has begun."""
        server, held, done = self._server, list[ChatEvent](), False
        # A reply that goes on from some text, or that is kept to a format, has no thoughts.
        may_think = not (body.get("continue_final_message") or request.response_format)
        reader = ReplyReader(request, opens_thoughts=may_think and server.may_open_thoughts(body))
        headers = {"X-Request-Id": request.response_id} if request.response_id else {}
        # Ollama answers only once it has loaded the model, and stops loading if the request is aborted.
        exchange = server.endpoint.open("POST", "chat/completions", linger=server.is_ollama, json=body, headers=headers)
        async with exchange as response, aclosing(payloads(response)) as stream, asyncio.timeout(stall_s) as stall:
            async for payload in stream:
                if payload is None:
                    done = True
                elif payload.get("error") or payload.get("object") == "error":
                    raise server.endpoint.error_in(payload)
                else:
                    held += reader.feed(payload)
                    reader.begun |= len(held) >= _MAX_HELD_NOTICES
                server.note_reply(reader.think_tags, is_whole=False)
                if reader.over_limit:
                    break
                if held and reader.begun:
                    stall.reschedule(None)
                    yield held
                    held = []
        if reader.finish_reason == "error" or not (done or reader.finish_reason):
            raise ModelServerError("backend_error", "The model's server broke off its reply.", transient=True)
        server.note_reply(reader.think_tags, is_whole=may_think and reader.finish_reason in ("stop", "tool_calls"))
        yield held + reader.finish()


def _for_job(error: ModelServerError, body: Json) -> _Failure:
    """If the server found fault with the request, a job's client gets a 400 that names its own parameter."""
    if error.problem.code == "context_length_exceeded":
        return Refusal(error.problem.code, error.problem.message, "input")
    if error.param is None:
        return error
    field = error.param.partition(".")[0].partition("[")[0]
    if field not in (fields := (*body, "reasoning_effort")):
        message = error.problem.message.replace("tool choice", "tool_choice")
        field = next((name for name in fields if name in message and name not in ("model", "stop")), "messages")
    return Refusal("invalid_value", f"The model's server refuses this: {error}", _JOB_PARAMS.get(field, field))
