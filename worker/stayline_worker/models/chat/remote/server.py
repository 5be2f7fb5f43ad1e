"""The chat server at `--llm-url`: what it says of its model, and one exchange with it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Protocol, TypeVar

from stayline.domain.errors import StartupError
from stayline.domain.validation import Json
from stayline_worker.engine import EngineOptions
from stayline_worker.models.chat.remote.payloads import EventLines, payloads
from stayline_worker.models.runtime.endpoint import BackendError, Endpoint

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Reading(Protocol[T_co]):
    """Makes sense of one reply."""

    begun: bool
    finish_reason: str | None

    def take(self, payload: Json) -> Sequence[T_co]: ...

    def ending(self) -> Sequence[T_co]: ...


class ChatServer:
    def __init__(self, options: EngineOptions) -> None:
        assert options.llm_url is not None
        self._endpoint = Endpoint(options.llm_url, options.llm_api_key, "--llm-url")
        self.options = options
        self.model = options.llm_model or ""
        self.context_tokens = options.llm_context
        # Its entry in the server's list of models.
        self.described: Json = {}

    async def start(self) -> None:
        listed = await self._endpoint.models()
        if not (self.model or listed):
            raise StartupError("The server at --llm-url names no model: start it first, or give --llm-model.")
        self.model = self.model or listed[0]["id"]
        self.described = next((model for model in listed if model["id"] == self.model), {})
        if type(length := self.described.get("max_model_len")) is int:
            self.context_tokens = self.context_tokens or length

    @property
    def is_vllm(self) -> bool:
        return self.described.get("owned_by") == "vllm"

    async def stream(
        self, body: Json, request_id: str, reading: Callable[[], Reading[T]], wait_s: float
    ) -> AsyncGenerator[T, None]:
        """Yield nothing until the model's first token has come, so that a failure before it can be retried."""
        first, rest, connection = await self._endpoint.insist(partial(self._begin, body, request_id, reading), wait_s)
        async with connection:
            for said in first:
                yield said
            async for said in rest:
                yield said

    async def _begin(
        self, body: Json, request_id: str, reading: Callable[[], Reading[T]]
    ) -> tuple[list[T], AsyncIterator[T], AsyncExitStack]:
        async with AsyncExitStack() as connection:
            reply, first = reading(), []
            rest = await connection.enter_async_context(aclosing(self._exchange(body, request_id, reply)))
            async for said in rest:
                first.append(said)
                if reply.begun or len(first) >= 64:
                    break
            return first, rest, connection.pop_all()

    async def _exchange(self, body: Json, request_id: str, reply: Reading[T]) -> AsyncGenerator[T, None]:
        lines, headers = EventLines(), {"X-Request-Id": request_id} if request_id else {}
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
