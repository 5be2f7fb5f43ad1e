"""Sends an audio job's output to its client, and deletes the job whatever becomes of the request."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec
from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from stayline.audio_api import DONE, FAILED, Summary
from stayline.domain.errors import CallError, Problem, SessionGoneError, StoreError
from stayline.domain.limits import SEND_WAIT_S
from stayline.runtime.tasks import Background
from stayline.store.jobs import Job, JobState
from stayline.store.redis.keys import PoolId
from stayline_gateway.drain import Drain
from stayline_gateway.http.audio.formats import AnswerFormat, late_failure
from stayline_gateway.http.errors import error_response
from stayline_gateway.http.job_reader import FINISH_WAIT_S, raise_on_disconnect, read_job
from stayline_gateway.http.routing import REQUEST_WAIT_S
from stayline_gateway.store_errors import STORE_UNAVAILABLE, problem_of


class AudioDelivery(Response):
    """The status is sent with the first output, so that a failure before then is an HTTP error."""

    def __init__(self, drain: Drain, job: Job, pool: PoolId, answer: AnswerFormat) -> None:
        super().__init__(media_type=answer.media_type)
        del self.headers["content-length"]
        self._drain, self._job, self._pool, self._answer = drain, job, pool, answer
        self._reader = read_job(job, -1, state_of, (DONE, FAILED), needs_worker=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with Background() as background:
                background.spawn(raise_on_disconnect(receive))
                if failure := await self._deliver(send):
                    await error_response(failure)(scope, receive, send)
        except (ClientDisconnect, TimeoutError):
            pass
        finally:
            self._reader.close()
            with contextlib.suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self._job.delete(self._pool), REQUEST_WAIT_S)

    async def _deliver(self, send: Send) -> Problem | None:
        """Return a failure that can still be told by the status."""
        has_begun = False

        async def write(body: bytes, *, is_last: bool = False) -> None:
            nonlocal has_begun
            messages: list[Message] = [{"type": "http.response.body", "body": body, "more_body": not is_last}]
            if not has_begun:
                messages.insert(0, {"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            has_begun = True
            async with asyncio.timeout(SEND_WAIT_S):
                for message in messages:
                    await send(message)

        try:
            async for chunk in self._chunks():
                if chunk:
                    await write(chunk)
            await write(b"", is_last=True)
        except (CallError, StoreError) as error:
            # Only a Redis that has lost data loses a job whose client is waiting.
            problem = STORE_UNAVAILABLE if isinstance(error, SessionGoneError) else problem_of(error)
            if not has_begun:
                return problem
            # Otherwise the body is left unfinished, which breaks the connection, so no client takes it for whole.
            if event := late_failure(self._answer, problem):
                await write(event, is_last=True)
        return None

    async def _chunks(self) -> AsyncIterator[bytes]:
        while not self._reader.ended:
            self._drain.raise_if_started(FINISH_WAIT_S)
            for event in await self._reader.read():
                if event.type == FAILED:
                    raise CallError(msgspec.json.decode(event.data, type=Problem))
                if event.type == DONE:
                    yield await asyncio.to_thread(self._answer.finish, msgspec.json.decode(event.data, type=Summary))
                else:
                    yield await asyncio.to_thread(self._answer.add, event.data)


async def state_of(job: Job, *, hold_ms: int = 0) -> JobState:
    if (state := (await job.read(hold_ms=hold_ms))[0]).stop:
        raise CallError(state.problem)
    return state
