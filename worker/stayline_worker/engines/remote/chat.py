"""Replies from any OpenAI-compatible chat endpoint."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial

import msgspec

from stayline.errors import StartupError
from stayline_worker.engine import CutShort, EngineOptions, Notice, Phrase, Request, ToolCall
from stayline_worker.engines.remote import endpoint
from stayline_worker.engines.remote.chat_reply import ChatReply
from stayline_worker.engines.remote.chat_request import Json, chat_body, newest, size_of
from stayline_worker.engines.remote.endpoint import BackendError, Endpoint
from stayline_worker.engines.remote.payloads import EventLines, payloads

Said = Phrase | ToolCall | Notice | CutShort

_USUAL_CONTEXT_TOKENS = 8192
# We have no tokenizer for the model. With three characters to a token, English leaves a quarter free for the reply.
# Where that is too hopeful, the server says so and more turns go.
_CHARS_PER_TOKEN = 3


class RemoteChat:
    def __init__(self, options: EngineOptions, extras: Callable[[Request], Json] = lambda request: {}) -> None:
        """`extras` gives fields of the request that nothing may override."""
        assert options.llm_url is not None
        self._endpoint = Endpoint(options.llm_url, options.llm_api_key, "--llm-url")
        self._extras = extras
        self._context_tokens = options.llm_context
        self._is_vllm = False
        self.model = options.llm_model or ""

    async def start(self) -> None:
        listed = await self._endpoint.models()
        if not (self.model or listed):
            raise StartupError("The server at --llm-url names no model: start it first, or give --llm-model.")
        self.model = self.model or listed[0]["id"]
        described = next((model for model in listed if model["id"] == self.model), {})
        self._is_vllm = described.get("owned_by") == "vllm"
        if type(length := described.get("max_model_len")) is int:
            self._context_tokens = self._context_tokens or length

    async def write(self, request: Request) -> AsyncGenerator[Said, None]:
        """Yield the reply in the server's own pieces, from where an earlier owner left it.

        vLLM can be asked to go on from there. Any other server writes the reply again, and if it does not begin with
        the same words, it ends as cut short: the caller must not hear two beginnings.
        """
        continued = self._is_vllm and bool(request.spoken_text)
        repeat = "" if continued else request.spoken_text
        async with aclosing(self._fitted(request, continued=continued)) as reply:
            async for said in reply:
                if repeat and isinstance(said, Phrase):
                    if not repeat.startswith(said.text[: len(repeat)]):
                        break
                    said, repeat = replace(said, text=said.text[len(repeat) :]), repeat[len(said.text) :]
                elif repeat and isinstance(said, ToolCall):
                    break
                yield said
        if repeat:
            yield CutShort()

    async def _fitted(self, request: Request, *, continued: bool) -> AsyncGenerator[Said, None]:
        config = request.config
        room = (self._context_tokens or _USUAL_CONTEXT_TOKENS) * _CHARS_PER_TOKEN
        messages = newest(request.messages, room - len(config.instructions) - len(msgspec.json.encode(config.tools)))
        while True:
            body = chat_body(self.model, config, messages) | self._extras(request)
            if continued:
                body["messages"].append({"role": "assistant", "content": request.spoken_text})
                body |= {"continue_final_message": True, "add_generation_prompt": False}
            try:
                begin = partial(self._begin, body, request.response_id)
                first, rest, connection = await self._endpoint.insist(begin, endpoint.FIRST_BYTE_WAIT_S)
                break
            except BackendError as error:
                fewer = newest(messages, size_of(messages) * 2 // 3)
                if error.problem.code != "context_length_exceeded" or len(fewer) == len(messages):
                    raise
                messages = fewer
        async with connection:
            for said in first:
                yield said
            async for said in rest:
                yield said

    async def _begin(self, body: Json, response_id: str) -> tuple[list[Said], AsyncIterator[Said], AsyncExitStack]:
        """Read up to the model's first token. Until then nothing has been passed on, so a failure can be retried."""
        async with AsyncExitStack() as connection:
            reply, first = ChatReply(), []
            rest = await connection.enter_async_context(aclosing(self._exchange(body, response_id, reply)))
            async for said in rest:
                first.append(said)
                if reply.begun or len(first) >= 64:
                    break
            return first, rest, connection.pop_all()

    async def _exchange(self, body: Json, response_id: str, reply: ChatReply) -> AsyncGenerator[Said, None]:
        lines, headers = EventLines(), {"X-Request-Id": response_id} if response_id else {}
        async with (
            self._endpoint.open("POST", "chat/completions", json=body, headers=headers) as response,
            aclosing(payloads(response, lines)) as stream,
        ):
            async for payload in stream:
                if payload.get("error") or payload.get("object") == "error":
                    raise self._endpoint.failure(payload)
                for said in reply.take(payload):
                    yield said
        if reply.finish_reason == "error" or not (lines.done or reply.finish_reason):
            raise BackendError("backend_error", "The model's server broke off its reply.", transient=True)
        for last in reply.ending():
            yield last
