"""One OpenAI-compatible server, and when a request to it is worth another try."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import httpx2
import orjson

from stayline.domain.errors import StartupError
from stayline.domain.limits import KIB, MIB
from stayline.runtime.urls import http_base
from stayline_worker.engine import EngineError

log = logging.getLogger(__name__)

T = TypeVar("T")

# All tries together must fit into a worker's patience with its engine.
FIRST_BYTE_WAIT_S = 15.0
_DELAYS_S = (0.25, 1.0)
_MAX_DELAY_S = 3.0
_MAX_ERROR_BYTES = 16 * KIB
MAX_BODY_BYTES = 32 * MIB


class BackendError(EngineError):
    def __init__(self, code: str, message: str, *, transient: bool = False, retry_after_s: float = 0.0) -> None:
        super().__init__(code, message)
        self.transient = transient
        self.retry_after_s = retry_after_s
        self.status: int | None = None
        # Set if the server found fault with the request: to the field that it named, or to "".
        self.param: str | None = None


class Endpoint:
    def __init__(self, url: str, api_key: str | None, flag: str) -> None:
        """`url` may be the server's root, its `/v1`, or the route itself. `flag` is where the operator gave it."""
        try:
            parts = http_base(url)
            self._client = httpx2.AsyncClient(
                base_url=parts._replace(path=parts.path or "/v1", query="").geturl(),
                params=parts.query,
                headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
                # The worker limits each wait for the engine, and a paced reply holds its connection for minutes.
                timeout=httpx2.Timeout(None, connect=5.0),
                limits=httpx2.Limits(max_connections=None),
            )
        except (ValueError, httpx2.InvalidURL):
            raise StartupError(f"{flag} must be an http or https URL, such as http://127.0.0.1:8001/v1.") from None
        self.flag = flag
        self._api_key = api_key
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # It logs each URL, which may hold a secret.

    async def models(self) -> list[dict[str, Any]]:
        """What the server lists, if it is up and says. It may start later than we do, but a wrong key stays wrong."""
        try:
            async with asyncio.timeout(5):
                listed = orjson.loads(await self._listing())["data"]
            return [model for model in listed if isinstance(model, dict) and isinstance(model.get("id"), str)]
        except BackendError as error:
            if error.problem.code == "backend_unauthorized":
                raise StartupError(f"The server at {self.flag} refuses our key.") from None
            if error.transient:
                log.warning("The server at %s is not ready: %s", self.flag, error)
        except (TimeoutError, ValueError, KeyError, TypeError):
            pass
        return []

    async def _listing(self) -> bytes:
        """Behind a path, some servers have a `/v1` and some have none. The list of models shows which this one is."""
        try:
            return await self._fetch("GET", "models")
        except BackendError as error:
            if error.status != 404 or self._client.base_url.path.endswith("/v1/"):
                raise
        listing = await self._fetch("GET", "v1/models")
        self._client.base_url = self._client.base_url.join("v1/")
        return listing

    async def post(self, route: str, wait_s: float, **content: Any) -> bytes:
        return await self.with_retries(lambda: self._fetch("POST", route, **content), wait_s)

    async def with_retries(self, attempt: Callable[[], Awaitable[T]], wait_s: float) -> T:
        """Try again, a few times, after a timeout, a broken connection, a 429 or a 5xx."""
        delays_s = list(_DELAYS_S)
        while True:
            try:
                async with asyncio.timeout(wait_s):
                    return await attempt()
            except TimeoutError:
                failure = BackendError("backend_timeout", "The model's server did not answer in time.", transient=True)
            except BackendError as error:
                failure = error
            if not (failure.transient and delays_s):
                raise failure
            log.warning("Trying the server at %s again after %s", self.flag, failure.problem.code)
            await asyncio.sleep(min(max(delays_s.pop(0), failure.retry_after_s), _MAX_DELAY_S))

    @contextlib.asynccontextmanager
    async def open(self, method: str, route: str, **content: Any) -> AsyncIterator[httpx2.Response]:
        """Yield a good response, unread. Leaving early closes the connection, which is how a request is aborted."""
        try:
            async with self._client.stream(method, route, **content) as response:
                if not response.is_success:
                    raise await self._refusal(response)
                yield response
        except httpx2.HTTPError as error:
            message = f"The connection to the model's server failed with {type(error).__name__}."
            raise BackendError("backend_unreachable", message, transient=True) from None

    async def _fetch(self, method: str, route: str, **content: Any) -> bytes:
        async with self.open(method, route, **content) as response:
            return await read_body(response)

    async def _refusal(self, response: httpx2.Response) -> BackendError:
        body = await anext(chunks := response.aiter_bytes(_MAX_ERROR_BYTES), b"")
        await chunks.aclose()
        try:
            described = orjson.loads(body)
        except orjson.JSONDecodeError:
            described = None  # A proxy's page, which is of no use to a caller.
        failure = self.failure(described, response.status_code)
        failure.status = response.status_code
        with contextlib.suppress(ValueError):
            failure.retry_after_s = float(response.headers.get("retry-after", 0))
        return failure

    def failure(self, described: object, status: int | None = None) -> BackendError:
        """Word an error's JSON for the caller. One that comes within a stream has its status inside, if anywhere."""
        error = described.get("error", described) if isinstance(described, dict) else None
        fields = error if isinstance(error, dict) else {"message": error}
        if status is None:
            status = inner if isinstance(inner := fields.get("code"), int) else 500
        if status in (401, 403):
            return BackendError("backend_unauthorized", "The model's server refuses this worker's key.")
        message = str(fields.get("message") or fields.get("detail") or f"Chat request failed with status {status}.")
        message = (message.replace(self._api_key, "…") if self._api_key else message)[:500]
        kind = fields.get("type")
        code = kind if isinstance(kind, str) and kind.isidentifier() and len(kind) < 64 else "chat_error"
        if _says_too_long(f"{fields.get('code')} {kind} {message}".lower()):
            return BackendError("context_length_exceeded", message)
        failure = BackendError(code, message, transient=status in (408, 429) or status >= 500)
        if status in (400, 413, 422):
            failure.param = str(fields.get("param") or "")
        return failure


def _says_too_long(text: str) -> bool:
    """In the words of OpenAI, vLLM and llama.cpp."""
    phrases = ("context_length_exceeded", "maximum context length", "maximum model length", "exceed_context_size")
    return any(phrase in text for phrase in phrases)


async def read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large()
    return bytes(body)


def too_large() -> BackendError:
    return BackendError("backend_error", f"The model's server sent over {MAX_BODY_BYTES // MIB} MiB at once.")
