"""Runs one audio job for as long as this worker owns it."""

import logging
from collections.abc import AsyncIterator

import msgspec

from stayline.audio_api import DONE, FAILED, SpeechJob, TranscriptionJob
from stayline.domain.errors import Problem, Refusal, StoreFullError, of_crash
from stayline.runtime.tasks import Background, pause
from stayline.store.calls.ownership import Ownership
from stayline.store.jobs import Job, JobCommit, JobEvent
from stayline_worker import metrics
from stayline_worker.engine import EngineError
from stayline_worker.jobs.audio import work
from stayline_worker.plugins.policy import Policy
from stayline_worker.pool.runner import BaseRunner

log = logging.getLogger(__name__)

# An owner commits this often even with nothing to write, because the result is how it learns that the client has left.
_IDLE_COMMIT_S = 0.5
# A gateway that has not asked after the job for so long past its hold has died, and the client's request with it.
_ABANDONED_AFTER_MS = 10_000
_POISON = Problem("response_poisoned", "Workers keep dying as they take up this request.", "server_error")


class AudioRunner(BaseRunner):
    _NOUN = "Audio request"

    def __init__(self, policy: Policy, ownership: Ownership) -> None:
        super().__init__(ownership)
        self._policy = policy
        self._job = Job(ownership.shard, ownership.session_id)
        self._unrecorded: list[JobEvent] = []

    async def _run_owned(self) -> None:
        state, (request, file) = await self._job.read("request", "file")
        async with Background() as background:
            background.spawn(self._work(request, file, state.events))
            while not (state.closed or self._handing_over):
                if state.stop or state.detached_ms > _ABANDONED_AFTER_MS:
                    await self._job.delete(state.model)
                    break
                await pause(self._wake, _IDLE_COMMIT_S)
                first, events = state.events, list(self._unrecorded)
                closes = bool(events) and events[-1].type in (DONE, FAILED)
                try:
                    state = await self._job.record(self._ownership, JobCommit(first, events, closes=closes))
                except StoreFullError:
                    continue
                if state.events < first:
                    break  # A failover has lost events. Whoever claims the job next makes them again.
                del self._unrecorded[: len(events)]
        await self._ownership.release()

    async def _work(self, request: bytes, file: bytes, done: int) -> None:
        problem = _POISON if self.is_poisonous else None
        try:
            if not problem:
                async for event in self._events(request, file, done):
                    self._unrecorded.append(event)
                    self._wake.set()
        except (Refusal, EngineError) as error:
            problem = error.problem
        except Exception as error:
            log.exception("The engine failed on an audio request")
            problem = of_crash(error)
        metrics.RESPONSES.labels("audio", "failed" if problem else "completed").inc()
        if problem:
            self._unrecorded.append(JobEvent(FAILED, msgspec.json.encode(problem)))
            self._wake.set()

    def _events(self, request: bytes, file: bytes, done: int) -> AsyncIterator[JobEvent]:
        asked = msgspec.json.decode(request, type=TranscriptionJob | SpeechJob)
        if isinstance(asked, SpeechJob):
            return work.speak(self._policy, asked, done)
        return work.transcribe(self._policy.engine, asked, file, done)
