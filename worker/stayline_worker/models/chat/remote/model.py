"""Replies from any OpenAI-compatible chat endpoint."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

import msgspec

from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, EngineOptions, Notice, Phrase, Request, ToolCall
from stayline_worker.models.chat.remote.body import chat_body, newest, size_of
from stayline_worker.models.chat.remote.reply import ChatReply
from stayline_worker.models.chat.remote.server import ChatServer
from stayline_worker.models.runtime import endpoint
from stayline_worker.models.runtime.endpoint import BackendError

Said = Phrase | ToolCall | Notice | CutShort

_USUAL_CONTEXT_TOKENS = 8192
# We have no tokenizer for the model. With three characters to a token, English leaves a quarter free for the reply.
# Where that is too hopeful, the server says so and more turns go.
_CHARS_PER_TOKEN = 3


class RemoteChat:
    def __init__(self, options: EngineOptions, extras: Callable[[Request], Json] = lambda request: {}) -> None:
        """`extras` gives fields of the request that nothing may override."""
        self.server = ChatServer(options)
        self._extras = extras

    @property
    def model(self) -> str:
        return self.server.model

    async def start(self) -> None:
        await self.server.start()

    async def write(self, request: Request) -> AsyncGenerator[Said, None]:
        """Yield the reply in the server's own pieces, from where an earlier owner left it.

        vLLM can be asked to go on from there. Any other server writes the reply again, and if it does not begin with
        the same words, it ends as cut short: the caller must not hear two beginnings.
        """
        continued = self.server.is_vllm and bool(request.spoken_text)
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
        room = (self.server.context_tokens or _USUAL_CONTEXT_TOKENS) * _CHARS_PER_TOKEN
        messages = newest(request.messages, room - len(config.instructions) - len(msgspec.json.encode(config.tools)))
        begun = False
        while True:
            body = chat_body(self.model, config, messages) | self._extras(request)
            if continued:
                body["messages"].append({"role": "assistant", "content": request.spoken_text})
                body |= {"continue_final_message": True, "add_generation_prompt": False}
            try:
                async with aclosing(
                    self.server.stream(body, request.response_id, ChatReply, endpoint.FIRST_BYTE_WAIT_S)
                ) as reply:
                    async for said in reply:
                        begun = True
                        yield said
                return
            except BackendError as error:
                fewer = newest(messages, size_of(messages) * 2 // 3)
                if begun or error.problem.code != "context_length_exceeded" or len(fewer) == len(messages):
                    raise
                messages = fewer
