"""Keeps the engine working on exactly what one session is waiting for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from typing import Any, TypeVar

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline.domain.errors import Problem, Refusal
from stayline.domain.limits import ENGINE_WAIT_S, MAX_ENGINE_STATE_BYTES
from stayline.runtime.tasks import cancel
from stayline_worker.calls.replies import Reply, whole
from stayline_worker.engine import (
    Engine,
    EngineError,
    Judgement,
    Output,
    SessionState,
)
from stayline_worker.metrics import Stopwatch
from stayline_worker.plugins.validation import validate_state
from stayline_worker.session.core import Session
from stayline_worker.session.input.pauses import Excerpt
from stayline_worker.session.input.stream import Step
from stayline_worker.session.output.responses import Attempt

log = logging.getLogger(__name__)

_CLOSE_WAIT_S = 2.0

T = TypeVar("T")
# A coroutine function, and what it is to work on.
_Errand = tuple[Callable[[Any], Coroutine[Any, Any, None]], Hashable]


class EngineTasks:
    """The tasks run in the background, so input is read meanwhile.

    A task that is no longer wanted is cancelled and not waited for: the core ignores a result that it did not ask for.
    An engine's failure ends what it was working on, and nothing else. For a stream, that is the session.
    """

    def __init__(self, session: Session, engine: Engine, now_ms: Callable[[], int], notify: Callable[[], None]) -> None:
        self._session = session
        self._engine = engine
        self._now_ms = now_ms
        self._notify = notify
        self._detector = engine.detector()
        self._stream_state: SessionState | None = None
        self._running: dict[_Errand, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._rehearsal: tuple[_Errand, Reply] | None = None
        self._read_ahead_to: int | None = None

    async def listen(self) -> None:
        """Have the detector score the audio that has come. A call cannot do without it, so failure is raised."""
        if pcm := self._session.detection.unscored_audio():
            async with asyncio.timeout(ENGINE_WAIT_S):
                scores = await self._detector.score(pcm)
            self._tick()
            self._session.detection.receive_scores(scores)

    def reconcile(self) -> None:
        """Start the work that has become due, and cancel what is no longer wanted."""
        self._adopt_rehearsal()
        due = self._due()
        for errand in self._running.keys() - due:
            self._running.pop(errand).cancel()
        for errand in due:
            if errand not in self._running:
                task = self._running[errand] = asyncio.create_task(self._run(errand))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        self._changed.set()
        self._changed.clear()

    def _adopt_rehearsal(self) -> None:
        """Let a rehearsal go on as the errand of a response that asks for the same."""
        if self._rehearsal is None:
            return
        (errand, reply), responses = self._rehearsal, self._session.responses
        for attempt in responses.due() if errand in self._running else ():
            if (self._respond, attempt) not in self._running and reply.answers(responses.request(attempt)):
                self._running[self._respond, attempt] = self._running.pop(errand)
                reply.attempt.set_result(attempt)
        if errand not in self._running:
            self._rehearsal = None

    async def close(self, *, ended: bool) -> None:
        """`ended` says that no other worker is about to take the session up."""
        await cancel(self._tasks)
        state, self._stream_state = self._stream_state, None
        if state:
            await self._ask(lambda: state.close(ended=ended), "the end of a stream", _CLOSE_WAIT_S)

    def _due(self) -> list[_Errand]:
        session = self._session
        turn, pauses, reading = session.turns.due_transcription(), session.detection.pauses, session.due_reading()
        errands: list[_Errand] = [
            (self._transcribe, turn.number if turn and not pauses.stands_for(turn) else None),
            (self._judge, pauses.due()),
            (self._rehearse, session.detection.due_rehearsal()),
            (self._read_ahead, None if reading == self._read_ahead_to else reading),
            (self._feed, session.stream.due()),
            (self._await_output, session.call.config.streaming or None),
            *((self._respond, attempt) for attempt in session.responses.due()),
        ]
        return [errand for errand in errands if errand[1] is not None and not session.state.closed]

    async def _run(self, errand: _Errand) -> None:
        work, subject = errand
        if errand in self._due():  # Input may have withdrawn it before this task's first step.
            await work(subject)
        task = asyncio.current_task()
        self._running = {other: its for other, its in self._running.items() if its is not task}
        self._notify()

    async def _ask(self, question: Callable[[], Awaitable[T]], about: str, wait_s: float | None) -> T | Problem:
        """Return the engine's answer or its failure, with the session's clock brought up to that moment."""
        result: T | Problem
        try:
            async with asyncio.timeout(wait_s):
                result = await question()
        except (Exception, asyncio.CancelledError) as error:
            result = _problem(error, about)
        self._tick()
        return result

    @property
    def _language(self) -> str | None:
        transcription = self._session.call.config.transcription
        return transcription.language if transcription else None

    async def _transcribe(self, number: int) -> None:
        turn = self._session.turns.due_transcription()
        assert turn is not None
        pcm, watch = self._session.call.audio_of(turn), Stopwatch()
        result = await self._ask(lambda: self._engine.transcribe(pcm, self._language), "a transcript", _patience(pcm))
        watch.lap("recognition")
        self._session.turns.receive_transcript(number, result)

    async def _judge(self, excerpt: Excerpt) -> None:
        pcm, watch = self._session.detection.audio_of(excerpt), Stopwatch()

        async def judge() -> Judgement:
            if excerpt.wants_verdict:
                return await self._engine.judge(pcm, self._language)
            return Judgement(None, await self._engine.transcribe(pcm, self._language))

        result = await self._ask(judge, "a pause", _patience(pcm))
        watch.lap("recognition")
        # Without a judgement, silence decides. If the fault lasts, the turn's transcription will report it.
        self._session.detection.receive_judgement(excerpt, Judgement(None) if isinstance(result, Problem) else result)

    async def _read_ahead(self, reading: int) -> None:
        """If it fails, so will the response, which then says why."""
        await self._ask(lambda: self._engine.read_ahead(self._session.responses.foreseen()), "reading", ENGINE_WAIT_S)
        self._read_ahead_to = reading

    async def _feed(self, step: Step) -> None:
        stream, unit = self._session.stream, self._session.stream.unit(step)
        result = await self._ask_stream(lambda state: state.append(unit), ENGINE_WAIT_S)
        if isinstance(result, Problem) and result.type == "server_error":
            self._session.fail(result)
        else:
            stream.receive_answer(step, len(unit.audio) // SAMPLE_BYTES, result)

    async def _await_output(self, _streaming: bool) -> None:
        """This errand ends with each result and starts again after the commit, so that no output piles up."""
        result = await self._ask_stream(lambda state: state.receive(), None)
        self._session.fail(result) if isinstance(result, Problem) else self._session.stream.receive(result)

    async def _ask_stream(
        self, question: Callable[[SessionState], Awaitable[Sequence[Output]]], wait_s: float | None
    ) -> Sequence[Output] | Problem:
        notes = self._session.call.notes

        async def ask_and_save() -> Sequence[Output]:
            if self._stream_state is None:
                self._stream_state = validate_state(self._engine.create_session_state(notes.engine_state))
            outputs = [whole(output) for output in await question(self._stream_state)]
            if len(saved := bytes(self._stream_state.save())) > MAX_ENGINE_STATE_BYTES:
                raise ValueError(f"a session's saved state has {len(saved)} bytes")
            notes.engine_state = saved
            return outputs

        return await self._ask(ask_and_save, "a stream", wait_s)

    async def _respond(self, attempt: Attempt) -> None:
        reply = Reply(self._session, self._session.responses.request(attempt), self._changed, self._tick)
        reply.attempt.set_result(attempt)
        await self._see_through(reply, attempt.response_id)

    async def _rehearse(self, pause: Excerpt) -> None:
        reply = Reply(self._session, self._session.detection.rehearsal(), self._changed, self._tick)
        self._rehearsal = ((self._rehearse, pause), reply)
        await self._see_through(reply, "an early reply")

    async def _see_through(self, reply: Reply, about: str) -> None:
        outcome = await self._ask(lambda: reply.run(self._engine, self._notify), about, None)
        self._session.responses.receive_end(await reply.attempt, outcome, reply.calls)

    def _tick(self) -> None:
        self._session.advance(self._now_ms())


def _patience(pcm: bytes) -> float:
    """A long turn may take as long again as it lasted."""
    return ENGINE_WAIT_S + len(pcm) / SAMPLE_BYTES / SAMPLE_RATE


def _problem(error: BaseException, about: str) -> Problem:
    """Word an engine's failure for the client. A cancellation is one too, unless we asked for it."""
    if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
        raise error
    if isinstance(error, Refusal):
        return error.problem
    if isinstance(error, EngineError):
        log.error("The engine failed on %s: %s", about, error.problem.code)
        return error.problem
    if isinstance(error, TimeoutError):
        log.error("The engine did not answer in time for %s", about)
        return Problem("engine_timeout", "The engine did not answer in time.", "server_error")
    log.error("The engine failed on %s", about, exc_info=error)
    return Problem("engine_error", f"The engine failed with {type(error).__name__}.", "server_error")
