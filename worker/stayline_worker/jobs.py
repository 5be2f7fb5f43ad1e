"""Keeps the engine working on exactly what one session is waiting for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline.errors import Problem, Refusal
from stayline.limits import ENGINE_WAIT_S, MAX_ENGINE_STATE_BYTES
from stayline.tasks import cancel
from stayline_worker.engine import (
    CutShort,
    Engine,
    EngineError,
    Judgement,
    Notice,
    Output,
    Phrase,
    SessionState,
    ToolCall,
)
from stayline_worker.engines.validation import validate_state
from stayline_worker.metrics import Stopwatch
from stayline_worker.session.core import Session
from stayline_worker.session.detection import Pause
from stayline_worker.session.responses import Attempt
from stayline_worker.session.stream import Step

log = logging.getLogger(__name__)

_CLOSE_WAIT_S = 2.0

T = TypeVar("T")
Said = TypeVar("Said", Phrase, Output)
# A coroutine function, and what it is to work on.
_Job = tuple[Callable[[Any], Coroutine[Any, Any, None]], Hashable]


class Jobs:
    """The work runs in the background, so input is read meanwhile, and it belongs to the session, not to a socket.

    Work that is no longer wanted is cancelled and not waited for: the core ignores a result that it did not ask for.
    An engine's failure ends what it was working on, and nothing else. For a stream, that is the session.
    """

    def __init__(self, session: Session, engine: Engine, now_ms: Callable[[], int], notify: Callable[[], None]) -> None:
        self._session = session
        self._engine = engine
        self._now_ms = now_ms
        self._notify = notify
        self._detector = engine.detector()
        self._stream_state: SessionState | None = None
        self._running: dict[_Job, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()

    async def listen(self) -> None:
        """Have the detector score the audio that has come. A call cannot do without it, so failure is raised."""
        if pcm := self._session.detection.unscored_audio():
            async with asyncio.timeout(ENGINE_WAIT_S):
                scores = await self._detector.score(pcm)
            self._session.advance(self._now_ms())
            self._session.detection.receive_scores(scores)

    def reconcile(self) -> None:
        """Start the work that has become due, and cancel what is no longer wanted."""
        due = self._due()
        for job in self._running.keys() - due:
            self._running.pop(job).cancel()
        for job in due:
            if job not in self._running:
                task = self._running[job] = asyncio.create_task(self._run(job))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        self._changed.set()
        self._changed.clear()

    async def close(self, *, ended: bool) -> None:
        """`ended` says that no other worker is about to take the session up."""
        await cancel(self._tasks)
        state, self._stream_state = self._stream_state, None
        if state:
            await self._ask(lambda: state.close(ended=ended), "the end of a stream", _CLOSE_WAIT_S)

    def _due(self) -> list[_Job]:
        session = self._session
        turn = session.turns.due_transcription()
        jobs: list[_Job] = [
            (self._transcribe, turn.number if turn else None),
            (self._judge, session.detection.due_judgement()),
            (self._feed, session.stream.due()),
            (self._await_output, session.call.config.streaming or None),
            *((self._respond, attempt) for attempt in session.responses.due()),
        ]
        return [job for job in jobs if job[1] is not None and not session.state.closed]

    async def _run(self, job: _Job) -> None:
        work, subject = job
        if job in self._due():  # Input may have withdrawn it before this task's first step.
            await work(subject)
        if self._running.get(job) is asyncio.current_task():
            del self._running[job]
        self._notify()

    async def _ask(self, question: Callable[[], Awaitable[T]], about: str, wait_s: float | None) -> T | Problem:
        """Return the engine's answer or its failure, with the session's clock brought up to that moment."""
        result: T | Problem
        try:
            async with asyncio.timeout(wait_s):
                result = await question()
        except (Exception, asyncio.CancelledError) as error:
            result = _problem(error, about)
        self._session.advance(self._now_ms())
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

    async def _judge(self, pause: Pause) -> None:
        pcm = self._session.detection.audio_before(pause)
        result = await self._ask(lambda: self._engine.judge(pcm, self._language), "a pause", _patience(pcm))
        # Without a judgement, silence decides. If the fault lasts, the turn's transcription will report it.
        self._session.detection.receive_judgement(pause, Judgement(1.0) if isinstance(result, Problem) else result)

    async def _feed(self, step: Step) -> None:
        stream, unit = self._session.stream, self._session.stream.unit(step)
        result = await self._ask_stream(lambda state: state.append(unit), ENGINE_WAIT_S)
        if isinstance(result, Problem) and result.type == "server_error":
            self._session.fail(result)
        else:
            stream.receive_answer(step, len(unit.audio) // SAMPLE_BYTES, result)

    async def _await_output(self, _streaming: bool) -> None:
        """This job ends with each result and starts again after the commit, so that no output piles up."""
        result = await self._ask_stream(lambda state: state.receive(), None)
        self._session.fail(result) if isinstance(result, Problem) else self._session.stream.receive(result)

    async def _ask_stream(
        self, question: Callable[[SessionState], Awaitable[Sequence[Output]]], wait_s: float | None
    ) -> Sequence[Output] | Problem:
        notes = self._session.call.notes

        async def ask_and_save() -> Sequence[Output]:
            if self._stream_state is None:
                self._stream_state = validate_state(self._engine.create_session_state(notes.engine_state))
            outputs = [_whole(output) for output in await question(self._stream_state)]
            if len(saved := bytes(self._stream_state.save())) > MAX_ENGINE_STATE_BYTES:
                raise ValueError(f"a session's saved state has {len(saved)} bytes")
            notes.engine_state = saved
            return outputs

        return await self._ask(ask_and_save, "a stream", wait_s)

    async def _respond(self, attempt: Attempt) -> None:
        calls: list[ToolCall] = []
        outcome = await self._ask(lambda: self._speak(attempt, calls), attempt.response_id, None)
        self._session.responses.receive_end(attempt, outcome, calls)

    async def _speak(self, attempt: Attempt, calls: list[ToolCall]) -> CutShort | None:
        responses, watch, stages = self._session.responses, Stopwatch(), ["first_token", "first_phrase"]
        async with aclosing(self._engine.respond(responses.request(attempt))) as reply:
            while True:
                await self._until_phrase_due(attempt)
                async with asyncio.timeout(ENGINE_WAIT_S):
                    said = await anext(reply, None)
                if said is None or isinstance(said, CutShort):
                    return said
                self._session.advance(self._now_ms())
                if isinstance(said, ToolCall):
                    calls.append(said)
                elif isinstance(said, Notice):
                    responses.receive_notice(attempt, said)
                else:
                    reached = 2 if said.text or said.audio else 1 if said.usage.output_tokens else 0
                    while len(stages) > 2 - reached:
                        watch.lap(stages.pop(0))
                    responses.receive_phrase(attempt, _whole(said))
                self._notify()

    async def _until_phrase_due(self, attempt: Attempt) -> None:
        """Wait for playback to draw near, and for a commit to take the last phrase, so that none pile up."""
        while True:
            self._session.advance(self._now_ms())
            due_in_ms = self._session.responses.phrase_due_in_ms(attempt)
            if not due_in_ms and not self._session.has_events:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(due_in_ms / 1000 or 1.0):
                    await self._changed.wait()


def _patience(pcm: bytes) -> float:
    """A long turn may take as long again as it lasted."""
    return ENGINE_WAIT_S + len(pcm) / SAMPLE_BYTES / SAMPLE_RATE


def _whole(phrase: Said) -> Said:
    if len(phrase.audio) % SAMPLE_BYTES:
        raise ValueError("a phrase's audio must be whole 16-bit samples")
    return phrase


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
