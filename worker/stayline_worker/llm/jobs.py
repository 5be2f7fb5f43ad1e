"""A chat model as the `TextModel` that serves the Responses API's jobs."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from msgspec import structs

from stayline.domain.config import Clock, Config, Tool
from stayline.domain.validation import Json
from stayline.responses_api.messages import has_images
from stayline_worker.engine import CutShort, Notice, Phrase, Refusal, Request, ToolCall
from stayline_worker.llm import calls
from stayline_worker.llm.base import LLM, ChatEvent, ChatRequest, Delta, Diverged
from stayline_worker.llm.clock import with_clock
from stayline_worker.llm.image_routing import ImageRouter
from stayline_worker.text import Piece, Prompt, Tokens, as_conversation

_GO_ON = "Your reply was cut off. Go on from its last character, without repeating anything and without comment."
# A delegated job's caller is waiting, but the voices on the same worker go first.
_SLACK_MS = 4000.0


class ChatTextModel:
    def __init__(
        self, model: LLM, fields: Json | None = None, language: str | None = None, router: ImageRouter | None = None
    ) -> None:
        """`fields` are added to a remote model's requests. `router` may have a second model, for images."""
        self._router, self._fields, self._language = router or ImageRouter(model), fields or {}, language
        offer = model.offer()
        features = offer.features | ({"images"} if self._router.vision else set())
        self.offer = structs.replace(offer, features=features, sees_in_calls=self._router.seeing.sees_images)

    async def count_tokens(self, prompt: Prompt) -> int:
        return await self._model_for(prompt).count_tokens(ChatRequest(**vars(prompt), extra_fields=self._fields))

    async def complete(self, prompt: Prompt) -> AsyncGenerator[Piece | ToolCall | CutShort, None]:
        """If the reply diverges after a takeover, ask the model to go on. That works for prose, but not for JSON."""
        request, earlier = ChatRequest(**vars(prompt), extra_fields=self._fields), Tokens()
        while True:
            try:
                async with aclosing(self._generate(request)) as events:
                    async for event in events:
                        assert not isinstance(event, Notice)  # Only a call is sent those.
                        yield replace(event, usage=earlier + event.usage) if isinstance(event, Piece) else event
                return
            except Diverged:
                if request.response_format:
                    yield CutShort()
                    return
                request, earlier = _asking_to_go_on(request), request.used

    def _generate(self, request: ChatRequest) -> AsyncGenerator[ChatEvent, None]:
        if request.delegated_by and not request.response_format:
            return _as_for_a_call(self._router, request, request.delegated_by.language or self._language)
        return self._model_for(request).stream(request)

    def _model_for(self, job: Prompt) -> LLM:
        if not ((vision := self._router.vision) and has_images(job.messages)):
            return self._router.chat
        # The offer is the chat model's, which may be a server's that can do more.
        if lacking := job.sampling.keys() - vision.offer().features:
            raise Refusal("unsupported_parameter", f"The model for images takes no '{min(lacking)}'.", min(lacking))
        return vision


def _asking_to_go_on(request: ChatRequest) -> ChatRequest:
    """The new request has nothing `said`, so it cannot diverge."""
    turns = [{"role": "assistant", "content": request.prefill + request.said}, {"role": "user", "content": _GO_ON}]
    tokens_left = request.max_tokens and max(request.max_tokens - request.used.output, 1)
    return replace(request, messages=[*request.messages, *turns], max_tokens=tokens_left, prefill="", said="")


async def _as_for_a_call(
    router: ImageRouter, job: ChatRequest, language: str | None
) -> AsyncGenerator[ChatEvent, None]:
    """A job that a call has delegated is answered as that call would be: with the date, and its tool calls reviewed."""
    model, call = await router.route(_as_call(job))
    request = ChatRequest.for_call(with_clock(call, is_grounded=model.is_grounded), job.extra_fields)
    request = replace(request, reasoning_effort=job.reasoning_effort, delegated_by=job.delegated_by)
    async with aclosing(calls.reviewed(model, request, language)) as parts:
        async for part in parts:
            if isinstance(part, Phrase):
                used = part.usage
                yield Delta(part.text, usage=Tokens(used.input_tokens, used.output_tokens, used.cached_tokens))
            elif not isinstance(part, Notice):
                yield part


def _as_call(job: ChatRequest) -> Request:
    assert job.delegated_by is not None
    instructions, messages = as_conversation(job)
    config = Config(
        "",
        modality="text",
        instructions=instructions,
        tools=tuple(Tool(tool["name"], tool.get("description"), tool.get("parameters")) for tool in job.tools),
        tool_choice="required" if job.must_call else "auto",
        parallel_tool_calls=job.parallel_calls,
        temperature=job.sampling.get("temperature"),
        max_output_tokens=job.max_tokens,
        check_arguments=job.delegated_by.check_arguments,
        clock=Clock(now=job.delegated_by.now),
    )
    return Request(
        config,
        messages,
        job.said,
        slack_ms=lambda: _SLACK_MS,
        response_id=job.response_id,
        conversation_id=job.delegated_by.conversation_id,
        tenant=job.delegated_by.tenant,
    )
