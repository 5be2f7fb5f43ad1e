"""Keeps the engine and the tool servers working on exactly what one session is waiting for."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline.domain.errors import CallError, Problem, Refusal, of_crash
from stayline.domain.limits import ENGINE_WAIT_S, MAX_ENGINE_STATE_BYTES
from stayline.domain.served_tools import ToolResult
from stayline.runtime.tasks import cancel
from stayline_worker.calls.delegate_jobs import DelegateJobs
from stayline_worker.calls.replies import ReplyRun
from stayline_worker.calls.tool_calls import ToolCalls
from stayline_worker.calls.turn_listeners import TurnListeners
from stayline_worker.engine import Engine, EngineError, Judgement, Output, Phrase, Request, SessionState
from stayline_worker.knowledge.cache import IndexCache
from stayline_worker.knowledge.lookup import KnowledgeLookup
from stayline_worker.metrics import Stopwatch
from stayline_worker.plugins.validation import REPLY_PARTS, checked, validate_state
from stayline_worker.session import Session, needs
from stayline_worker.vad.denoiser import Denoiser

log = logging.getLogger(__name__)

_CLOSE_WAIT_S = 2.0

T = TypeVar("T")
_Need = needs.Need[Any, Any]


class EngineTasks:
    """One background task for each of the session's needs, so that input is read while the engine works.

    A task that is no longer needed is cancelled and not waited for: the core ignores a result that it did not ask for.
    An engine's failure ends what it was working on, and nothing else. For a stream, that is the session.
    """

    def __init__(
        self,
        session: Session,
        engine: Engine,
        now_ms: Callable[[], int],
        notify: Callable[[], None],
        tool_calls: ToolCalls | None = None,
        delegate_jobs: DelegateJobs | None = None,
        indexes: IndexCache | None = None,
    ) -> None:
        self._session = session
        self._engine = engine
        self._tool_calls = tool_calls or ToolCalls()
        self._delegate_jobs = delegate_jobs
        self._knowledge = KnowledgeLookup(indexes, delegate_jobs.tenant if delegate_jobs else "")
        self._knowledge.prepare(session.agents, session.config)
        # The tool call and the job that the last commit has stored as begun. No other may be.
        self.stored: tuple[_Need | None, ...] = ()
        self._now_ms = now_ms
        self._notify = notify
        self._detector = engine.detector()
        self._denoiser: Denoiser | None = None
        self._listeners = TurnListeners(session, engine)
        self._stream_state: SessionState | None = None
        self._running: dict[_Need, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._bug: Exception | None = None
        self._speculative: tuple[needs.Speculate, ReplyRun] | None = None
        self._handlers: dict[type, Callable[[Any], Coroutine[Any, Any, None]]] = {
            needs.TranscribeTurn: self._transcribe,
            needs.JudgeExcerpt: self._judge,
            needs.FollowSpeech: self._follow,
            needs.Speculate: self._respond,
            needs.ReadAhead: self._read_ahead,
            needs.Respond: self._respond,
            needs.SayHoldingPhrase: self._say_holding_phrase,
            needs.FeedUnit: self._feed,
            needs.AwaitOutput: self._await_output,
            needs.ListTools: self._list_tools,
            needs.RunTool: self._run_tool,
            needs.RunJob: self._run_job,
        }

    @property
    def is_idle(self) -> bool:
        return all(isinstance(need, needs.AwaitOutput | needs.RunJob) for need in self._running)

    async def score_audio(self) -> None:
        """Have the detector score the audio that has come. A call cannot do without it, so failure is raised."""
        if pcm := self._session.input_for(need := needs.ScoreAudio()):
            if self._session.config.noise_reduction:
                self._denoiser = self._denoiser or Denoiser()
                pcm = await self._denoiser.clean(pcm)
            async with asyncio.timeout(ENGINE_WAIT_S):
                scores = await self._detector.score(pcm)
            self._tick()
            self._session.receive_result(need, scores)

    def reconcile(self) -> list[_Need]:
        """Start a task for each new need, and cancel those whose need has gone. Return the needs.

        Raise what a task could not mend.
        """
        if self._bug:
            raise self._bug
        due = self._session.needs()
        self._listeners.reconcile()
        self._adopt_speculative_run(due)
        for need in [need for need in self._running if need not in due]:
            self._running.pop(need).cancel()
        for need in due:
            if need not in self._running and (
                need in self.stored or not isinstance(need, needs.RunTool | needs.RunJob)
            ):
                task = self._running[need] = asyncio.create_task(self._run(need))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        self.nudge_replies()
        return due

    def nudge_replies(self) -> None:
        """Have each reply that is waiting look again whether its next phrase is due."""
        self._changed.set()
        self._changed.clear()

    def _adopt_speculative_run(self, due: list[_Need]) -> None:
        """Let a speculative run go on as the task of a response that makes the same request."""
        if self._speculative is None:
            return
        speculation, run = self._speculative
        new = [need for need in due if isinstance(need, needs.Respond) and need not in self._running]
        for need in new if speculation in self._running else ():
            if run.can_serve(self._request_for(need)):
                self._running[need] = self._running.pop(speculation)
                run.need.set_result(need)
        if speculation not in self._running:
            self._speculative = None

    async def close(self, *, ended: bool) -> None:
        """`ended` says that no other worker is about to take the session over."""
        await cancel(self._tasks)
        await self._listeners.close()
        state, self._stream_state = self._stream_state, None
        if state:
            await self._ask(lambda: state.close(ended=ended), "the end of a stream", _CLOSE_WAIT_S)

    async def _run(self, need: _Need) -> None:
        if need in self._session.needs():  # Input may have withdrawn it before this task's first step.
            try:
                await self._handlers[type(need)](need)
            except Exception as error:
                self._fail(need, error)
        task = asyncio.current_task()
        self._running = {other: its for other, its in self._running.items() if its is not task}
        self._notify()

    def _fail(self, need: _Need, error: Exception) -> None:
        """The core has raised on a request or a result. End that work, or failing that have the session closed."""
        task, problem = asyncio.current_task(), _problem(error, "a result")
        need = next(
            (served for served, its in self._running.items() if its is task), need
        )  # A response may have adopted this task.
        try:
            if isinstance(need, needs.Respond):
                self._session.receive_result(need, needs.ReplyEnd(problem))
            elif isinstance(need, needs.TranscribeTurn):
                self._session.receive_result(need, problem)
            else:
                self._bug = error
        except Exception as again:
            self._bug = again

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

    async def _transcribe(self, need: needs.TranscribeTurn) -> None:
        utterance, watch = self._session.input_for(need), Stopwatch()

        async def transcribe() -> Judgement:
            if listener := self._listeners.of_turn(need.number):
                return checked(await listener.at_end(), Judgement)
            return await self._hear(utterance)

        result = await self._ask(transcribe, "a transcript", _wait_s_for(utterance.pcm))
        watch.lap("recognition")
        self._session.receive_result(need, result)

    async def _hear(self, utterance: needs.Utterance) -> Judgement:
        if self._session.config.capabilities.finds_language:
            return checked(await self._engine.hear(*_arguments(utterance)), Judgement)
        return Judgement(None, checked(await self._engine.transcribe(*_arguments(utterance)), str))

    async def _judge(self, need: needs.JudgeExcerpt) -> None:
        utterance, watch = self._session.input_for(need), Stopwatch()

        async def judge() -> Judgement:
            if self._session.config.capabilities.streams_turns:
                return checked(await self._listeners.judge(need, utterance.pcm), Judgement)
            if need.wants_verdict:
                return checked(await self._engine.judge(*_arguments(utterance)), Judgement)
            return await self._hear(utterance)

        result = await self._ask(judge, "a pause", _wait_s_for(utterance.pcm))
        watch.lap("recognition")
        # Without a judgement, silence decides. If the fault lasts, the turn's transcription will report it.
        self._session.receive_result(need, Judgement(None) if isinstance(result, Problem) else result)

    async def _follow(self, need: needs.FollowSpeech) -> None:
        """A failure is only logged: if it lasts, the turn's transcription will report it."""
        utterance = self._session.input_for(need)

        async def follow() -> str | None:
            if self._session.config.capabilities.streams_turns:
                words = self._listeners.new_draft(need)
            elif need.is_shown:
                return (await self._hear(utterance)).transcript
            else:
                words = await self._engine.follow(*_arguments(utterance))
            return None if words is None else checked(words, str)

        result = await self._ask(follow, "the words so far", _wait_s_for(utterance.pcm))
        self._session.receive_result(need, None if isinstance(result, Problem) else result)

    async def _read_ahead(self, need: needs.ReadAhead) -> None:
        """A failure is only logged: the response will meet it too, and tell the client."""
        request = await self._knowledge.added_to(self._request_for(need), is_read_ahead=True)
        await self._ask(lambda: self._engine.read_ahead(request), "reading", ENGINE_WAIT_S)
        self._session.receive_result(need, None)

    async def _feed(self, need: needs.FeedUnit) -> None:
        unit = self._session.input_for(need)
        result = await self._ask_stream(lambda state: state.append(unit), ENGINE_WAIT_S)
        if isinstance(result, Problem) and result.type == "server_error":
            self._session.fail(result)
        else:
            self._session.receive_result(need, (len(unit.audio) // SAMPLE_BYTES, result))

    async def _await_output(self, need: needs.AwaitOutput) -> None:
        """This task ends with each result and starts again after the commit, so that no output piles up."""
        result = await self._ask_stream(lambda state: state.receive(), None)
        self._session.fail(result) if isinstance(result, Problem) else self._session.receive_result(need, result)

    async def _ask_stream(
        self, question: Callable[[SessionState], Awaitable[Sequence[Output]]], wait_s: float | None
    ) -> needs.StreamResult | Problem:
        async def ask_and_save() -> needs.StreamResult:
            if self._stream_state is None:
                self._stream_state = validate_state(self._engine.create_session_state(self._session.engine_state))
            outputs = [checked(output, Output) for output in await question(self._stream_state)]
            if len(saved := bytes(self._stream_state.save())) > MAX_ENGINE_STATE_BYTES:
                raise ValueError(f"a session's saved state has {len(saved)} bytes")
            return needs.StreamResult(outputs, saved)

        return await self._ask(ask_and_save, "a stream", wait_s)

    async def _respond(self, need: needs.Respond | needs.Speculate) -> None:
        run, about = ReplyRun(self._session, self._request_for(need), self._changed, self._tick), "an early reply"
        if isinstance(need, needs.Speculate):
            self._speculative = (need, run)
        else:
            run.need.set_result(need)
            about = need.response_id
        outcome = await self._ask(lambda: run.run(self._engine, self._knowledge, self._notify), about, None)
        self._session.receive_result(await run.need, needs.ReplyEnd(outcome, run.calls))

    async def _say_holding_phrase(self, need: needs.SayHoldingPhrase) -> None:
        request = self._request_for(need)

        async def say() -> Phrase:
            parts = [checked(part, *REPLY_PARTS) async for part in self._engine.respond(request)]
            return Phrase(request.verbatim, b"".join(part.audio for part in parts if isinstance(part, Phrase)))

        result = await self._ask(say, "a holding phrase", ENGINE_WAIT_S)
        self._session.receive_result(need, Phrase() if isinstance(result, Problem) else result)

    async def _list_tools(self, need: needs.ListTools) -> None:
        listed = await self._ask(lambda: self._tool_calls.toolbox.tools_on(need.server_label), "a list of tools", None)
        self._session.receive_result(need, listed)

    async def _run_tool(self, need: needs.RunTool) -> None:
        result = await self._ask(lambda: self._tool_calls.make(self._session.input_for(need)), "a tool call", None)
        self._session.receive_result(need, ToolResult(result.message, True) if isinstance(result, Problem) else result)

    async def _run_job(self, need: needs.RunJob) -> None:
        assert self._delegate_jobs
        session = self._session
        body = await self._knowledge.added_to_job(session.input_for(need), session.config)
        results = self._delegate_jobs.follow(need.round_id, body, session.job_cursor)
        async with contextlib.aclosing(results):
            async for result in results:
                self._tick()
                session.receive_result(need, result)
                self._notify()
                while session.has_full_commit:
                    await self._changed.wait()

    def _request_for(self, need: needs.Need[Request, Any]) -> Request:
        return replace(self._session.input_for(need), tenant=self._delegate_jobs.tenant if self._delegate_jobs else "")

    def _tick(self) -> None:
        self._session.advance(self._now_ms())


def _arguments(utterance: needs.Utterance) -> tuple[Any, ...]:
    return utterance if utterance.hints else utterance[:2]


def _wait_s_for(pcm: bytes) -> float:
    """Recognition gets the usual time, and as long again as the audio lasts."""
    return ENGINE_WAIT_S + len(pcm) / SAMPLE_BYTES / SAMPLE_RATE


def _problem(error: BaseException, about: str) -> Problem:
    """Word an engine's failure for the client. A cancellation that we did not ask for counts as a failure."""
    if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
        raise error
    if isinstance(error, EngineError):
        log.error("The engine failed on %s: %s", about, error.problem.code)
    if isinstance(error, Refusal | EngineError | CallError):
        with contextlib.suppress(TypeError, ValueError):
            return checked(error.problem, Problem)
    if isinstance(error, TimeoutError):
        log.error("The engine did not answer in time for %s", about)
        return Problem("engine_timeout", "The engine did not answer in time.", "server_error")
    log.error("The engine failed on %s", about, exc_info=error)
    return of_crash(error)
