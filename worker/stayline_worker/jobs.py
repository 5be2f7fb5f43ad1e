"""Keeps the engine working on exactly what one session is waiting for."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any

from stayline.audio import SAMPLE_RATE
from stayline.errors import Problem, Refusal
from stayline.limits import ENGINE_WAIT_S
from stayline.tasks import cancel, pause
from stayline_worker.engine import CutShort, Engine
from stayline_worker.session.core import Session

log = logging.getLogger(__name__)

_Job = Callable[[str], Coroutine[Any, Any, None]]


class Jobs:
    """An engine's failure ends the response or the transcription that it was working on, and nothing else."""

    def __init__(self, session: Session, engine: Engine, now_ms: Callable[[], int], notify: Callable[[], None]) -> None:
        self._session = session
        self._engine = engine
        self._now_ms = now_ms
        self._notify = notify
        self._detector = engine.detector()
        self._running: dict[_Job, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()

    async def listen(self) -> None:
        """Have the detector score the audio that has come. A call cannot do without it, so failure is raised."""
        if pcm := self._session.unscored_audio():
            async with asyncio.timeout(ENGINE_WAIT_S):
                scores = await self._detector.score(pcm)
            self._session.advance(self._now_ms())
            self._session.receive_scores(scores)

    def reconcile(self) -> None:
        """Start the work that has become due, and cancel what is no longer wanted."""
        turn, response_id = self._session.due_transcription(), self._session.due_response()
        self._keep(self._transcribe, turn.item_id if turn else None)
        self._keep(self._respond, response_id)
        self._changed.set()

    def _keep(self, job: _Job, subject: str | None) -> None:
        """Have `job` run for `subject` and for nothing else."""
        if (task := self._running.get(job)) and task.get_name() != subject:
            self._running.pop(job).cancel()
        if subject and job not in self._running:
            task = self._running[job] = asyncio.create_task(job(subject), name=subject)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await cancel(self._tasks)

    async def _transcribe(self, item_id: str) -> None:
        session = self._session
        if (turn := session.due_transcription()) is None or turn.item_id != item_id:
            return
        language = session.config.transcription.language if session.config.transcription else None
        pcm = session.tape.read(turn.start, turn.end)
        result: str | Problem
        try:
            # A long turn may take as long again as it lasted.
            async with asyncio.timeout(ENGINE_WAIT_S + (turn.end - turn.start) / SAMPLE_RATE):
                result = await self._engine.transcribe(pcm, language)
        except (Exception, asyncio.CancelledError) as error:
            result = _problem(error, item_id)
        session.advance(self._now_ms())
        session.receive_transcript(item_id, result)
        self._notify()

    async def _respond(self, response_id: str) -> None:
        if self._session.due_response() != response_id:
            return
        outcome: CutShort | Problem | None
        try:
            outcome = await self._speak(response_id)
        except (Exception, asyncio.CancelledError) as error:
            outcome = _problem(error, response_id)
        self._session.advance(self._now_ms())
        self._session.receive_end(response_id, outcome)
        self._notify()

    async def _speak(self, response_id: str) -> CutShort | None:
        async with aclosing(self._engine.respond(self._session.request())) as phrases:
            while True:
                await self._until_phrase_due()
                async with asyncio.timeout(ENGINE_WAIT_S):
                    phrase = await anext(phrases, None)
                if phrase is None or isinstance(phrase, CutShort):
                    return phrase
                self._session.advance(self._now_ms())
                self._session.receive_phrase(response_id, phrase)
                self._notify()

    async def _until_phrase_due(self) -> None:
        """Wait for playback to draw near, and for a commit to take the last phrase, so that none pile up."""
        while True:
            self._session.advance(self._now_ms())
            due_in_ms = self._session.phrase_due_in_ms()
            if not due_in_ms and not self._session.has_events:
                return
            await pause(self._changed, due_in_ms / 1000 or 1.0)


def _problem(error: BaseException, about: str) -> Problem:
    """Word an engine's failure for the client. A cancellation is one too, unless we asked for it."""
    if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
        raise error
    if isinstance(error, Refusal):
        return error.problem
    if isinstance(error, TimeoutError):
        log.error("The engine did not answer in time for %s", about)
        return Problem("engine_timeout", "The engine did not answer in time.", "server_error")
    log.error("The engine failed on %s", about, exc_info=error)
    return Problem("engine_error", f"The engine failed with {type(error).__name__}.", "server_error")
