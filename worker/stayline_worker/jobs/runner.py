"""Runs one Responses job for as long as this worker owns it."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import orjson

from stayline.domain.errors import (
    FencedError,
    NewerFormatError,
    Problem,
    Refusal,
    SessionGoneError,
    StoreFullError,
    of_crash,
)
from stayline.responses_api import stored
from stayline.responses_api.offer import Offer
from stayline.responses_api.preparation import prepare
from stayline.responses_api.request import JobRequest
from stayline.runtime.tasks import Background, cancel, pause
from stayline.store.calls.ownership import Ownership
from stayline.store.jobs import Job, JobState
from stayline.store.redis.shards import Store
from stayline_worker import metrics
from stayline_worker.engine import EngineError
from stayline_worker.jobs.loop import Progress, ToolLoop
from stayline_worker.pool.runner import BaseRunner
from stayline_worker.text import TextModel
from stayline_worker.tools.servers import ToolServer
from stayline_worker.tools.toolbox import Toolbox

log = logging.getLogger(__name__)

# An owner commits this often even with nothing to write, because the result is how it learns of a cancel.
_IDLE_COMMIT_S = 0.25
# A job without a waiting client is cancelled after this long. After a Redis outage, gateways need time to renew.
_ABANDONED_AFTER_S = 2.0


@dataclass(frozen=True)
class JobContext:
    """What all of a worker's jobs share."""

    store: Store
    model: TextModel
    servers: Mapping[str, ToolServer]

    @property
    def offer(self) -> Offer:
        return msgspec.structs.replace(self.model.offer, servers=frozenset(self.servers))


class _Stopped(Exception):
    """The job has been told to stop (by a cancel, a timeout, or its client's leaving), or another process ended it."""


class JobRunner(BaseRunner):
    _NOUN = "Response"

    def __init__(self, context: JobContext, ownership: Ownership) -> None:
        super().__init__(ownership)
        self._context = context
        self._job = Job(ownership.shard, ownership.session_id)
        self._committing = asyncio.Lock()
        self._detached_since: float | None = None

    async def _run_owned(self) -> None:
        try:
            await self._serve()
        except (FencedError, SessionGoneError):
            raise
        except _Stopped:
            pass
        except Exception:
            log.exception("Response failed")
            await self._job.stop("internal_error")
        await stored.settled(self._job)
        await self._ownership.release()

    async def _serve(self) -> None:
        if self.is_poisonous:
            await self._job.stop("response_poisoned")
        state, (request, input_json, progress) = await self._job.read("request", "input", "progress")
        if state.stop or state.closed:
            return
        self._job_log = await stored.job_log_of(self._job, state)
        self._progress = msgspec.json.decode(progress or b"{}", type=Progress)
        self._recorded, self._recorded_progress = state.events, progress
        async with Background() as background:
            work = background.spawn(self._work(msgspec.json.decode(request, type=JobRequest), input_json))
            while not (await self._commit()).closed and not self._handing_over:
                await pause(self._wake, _IDLE_COMMIT_S)
            if self._handing_over:
                await cancel([work])
                await self._commit()
        if self._job_log.has_ended:
            metrics.RESPONSES.labels("responses", self._job_log.response["status"]).inc()

    async def _work(self, request: JobRequest, input_json: bytes) -> None:
        context, job_log = self._context, self._job_log
        if request.background and not job_log.has_started:
            job_log.start()
        async with Background() as connections:
            try:
                # The gateway has checked that the chain is the tenant's, under whichever of its names.
                earlier = await stored.earlier_items(context.store, None, request)
                prepared = prepare(request, earlier, orjson.loads(input_json), context.offer)
                toolbox = Toolbox(context.servers, connections)
                await ToolLoop(
                    request, prepared, context.model, toolbox, job_log, self._progress, self._wake.set, self._commit
                ).run()
            except (Refusal, EngineError, NewerFormatError) as error:  # An earlier response may be too new.
                self._fail(error.problem)
            except (FencedError, SessionGoneError, _Stopped):
                raise
            except Exception as error:
                log.exception("The engine failed on a response")
                self._fail(of_crash(error))

    def _fail(self, problem: Problem) -> None:
        if not self._job_log.has_ended:
            metrics.ERRORS.labels(problem.code).inc()
            self._job_log.end("failed", self._progress.usage, problem=problem)
        self._wake.set()

    async def _commit(self) -> JobState:
        """Write the new events, and again any that a failover has lost, since readers may have seen those."""
        async with self._committing:
            while True:
                progress = msgspec.json.encode(self._progress)
                documents = {"progress": progress, "usage": msgspec.json.encode(self._progress.usage)}
                unchanged = progress == self._recorded_progress and self._recorded == len(self._job_log.events)
                commit = stored.commit_from(self._recorded, self._job_log, {} if unchanged else documents)
                try:
                    state = await self._job.record(self._ownership, commit)
                except StoreFullError:
                    await asyncio.sleep(0.5)  # Retry until memory is freed, or the job's time is up.
                    continue
                if state.stop or (state.closed and not commit.closes):
                    raise _Stopped
                self._recorded, self._recorded_progress = state.events, progress
                if state.events >= commit.first:
                    await self._stop_if_abandoned(state)
                    return state

    async def _stop_if_abandoned(self, state: JobState) -> None:
        if state.detached_ms < 0 or state.closed:
            self._detached_since = None
        elif self._detached_since is None:
            self._detached_since = time.monotonic()
        elif time.monotonic() - self._detached_since > _ABANDONED_AFTER_S:
            await self._job.stop(stored.CANCELLED)
            raise _Stopped
