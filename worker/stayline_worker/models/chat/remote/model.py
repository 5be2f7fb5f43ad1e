"""One reply from a chat server: when to ask again, how long to wait, and what to skip after a takeover."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from stayline.domain.limits import ENGINE_WAIT_S
from stayline.domain.validation import Json
from stayline_worker.engine import EngineOptions, Notice, Refusal
from stayline_worker.models.chat.model import ChatEvent, ChatRequest, Delta, Diverged
from stayline_worker.models.chat.remote.body import bodies, continues
from stayline_worker.models.chat.remote.payloads import payloads
from stayline_worker.models.chat.remote.reply import ReplyReader
from stayline_worker.models.chat.remote.server import ChatServer
from stayline_worker.models.runtime import endpoint
from stayline_worker.models.runtime.backend_errors import BackendError, parse_error
from stayline_worker.text import Offer, Tokens

_Batches = AsyncGenerator[list[ChatEvent], None]

# No caller waits for a job, whose prompt may be long and may queue at the server.
_JOB_FIRST_TOKEN_WAIT_S = 180.0
_MAX_HELD_NOTICES = 64
# The Responses API's names for the fields of a chat request, where they differ.
_JOB_PARAMS = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text.format",
    "logprobs": "include",
    "reasoning_effort": "reasoning.effort",
}


class RemoteChat:
    def __init__(self, options: EngineOptions) -> None:
        self._server = ChatServer(options)

    async def start(self) -> None:
        await self._server.probe()
        self.name = self._server.model

    def prepare_for_jobs(self) -> Offer:
        return Offer(self._server.features)

    async def generate(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        """After a takeover, a server that cannot go on from what was said writes it again, and we skip that part."""
        continued, used = continues(self._server, request), request.used
        to_skip = "" if continued else request.said
        batch, batches = await self._open(request)
        async with aclosing(batches):
            while batch:
                for event in batch:
                    if to_skip and not isinstance(event, Notice):
                        event, to_skip = _skip(event, to_skip, request)
                    elif continued and isinstance(event, Delta) and not request.call:
                        event = replace(event, usage=Tokens(used.input, used.output + event.usage.output, used.cached))
                    yield event
                try:
                    async with asyncio.timeout(ENGINE_WAIT_S):
                        batch = await anext(batches, [])
                except TimeoutError:
                    raise BackendError("backend_timeout", "The model's server fell silent in mid-reply.") from None
        if to_skip:
            raise Diverged(None)

    async def _open(self, request: ChatRequest) -> tuple[list[ChatEvent], _Batches]:
        """Return the events up to the model's first token, and the rest to come. Only until then do we ask again."""

        async def attempt(body: Json) -> tuple[list[ChatEvent], _Batches]:
            return await anext(batches := self._exchange(body, request)), batches

        wait_s = endpoint.FIRST_BYTE_WAIT_S if request.call else _JOB_FIRST_TOKEN_WAIT_S
        for body in bodies(self._server, request):
            try:
                return await self._server.endpoint.with_retries(partial(attempt, body), wait_s)
            except BackendError as error:
                failure = error if request.call else _for_job(error, body)
                if error.problem.code != "context_length_exceeded":
                    break
        raise failure

    async def _exchange(self, body: Json, request: ChatRequest) -> _Batches:
        """Make one HTTP request, and yield its events in batches. The first is held until the model has begun."""
        server, reader, held, done = self._server.endpoint, ReplyReader(request), list[ChatEvent](), False
        headers = {"X-Request-Id": request.response_id} if request.response_id else {}
        exchange = server.open("POST", "chat/completions", json=body, headers=headers)
        async with exchange as response, aclosing(payloads(response)) as stream:
            async for payload in stream:
                if payload is None:
                    done = True
                elif payload.get("error") or payload.get("object") == "error":
                    raise parse_error(payload, server.api_key)
                else:
                    held += reader.feed(payload)
                    reader.begun |= len(held) >= _MAX_HELD_NOTICES
                if held and reader.begun:
                    yield held
                    held = []
        if reader.finish_reason == "error" or not (done or reader.finish_reason):
            raise BackendError("backend_error", "The model's server broke off its reply.", transient=True)
        yield held + reader.finish()


def _skip(event: ChatEvent, to_skip: str, request: ChatRequest) -> tuple[Delta, str]:
    """Return the part of `event` that comes after `to_skip`, and how much is then still to be skipped."""
    if not (isinstance(event, Delta) and to_skip.startswith(event.text[: len(to_skip)])):
        raise Diverged(event)
    new = replace(event, text=event.text[len(to_skip) :], reasoning="")
    if not (new.text or request.call):
        new = Delta(usage=request.used)  # The job has already reported these tokens.
    return new, to_skip[len(event.text) :]


def _for_job(error: BackendError, body: Json) -> Refusal | BackendError:
    """If the server found fault with the request, a job's client gets a 400 that names its own parameter."""
    if error.problem.code == "context_length_exceeded":
        return Refusal(error.problem.code, error.problem.message, "input")
    if error.param is None:
        return error
    field = error.param.partition(".")[0].partition("[")[0]
    if field not in body:
        message = error.problem.message.replace("tool choice", "tool_choice")
        field = next((name for name in body if name in message and name not in ("model", "stop")), "messages")
    return Refusal("invalid_value", f"The model's server refuses this: {error}", _JOB_PARAMS.get(field, field))
