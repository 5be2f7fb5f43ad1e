"""Runs one session for as long as this worker owns it: read input, start the engine's tasks, commit, wait, repeat.

The pool's `Claimer` starts one for each session that it claims.
"""

import asyncio
import logging
import time
from collections.abc import Mapping
from functools import partial

import msgspec

from stayline.domain import commands
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import FencedError, MovedError, Problem, SessionGoneError, StoreFullError
from stayline.domain.limits import MAX_UNREAD_BYTES
from stayline.runtime.tasks import Background, pause
from stayline.store.calls.commit import Commit, CommitResult
from stayline.store.calls.ownership import Ownership, Stored
from stayline.store.calls.sidebands import Urgency
from stayline.store.gathering import Gatherer
from stayline_worker import metrics
from stayline_worker.calls.delegate_jobs import DelegateJobs
from stayline_worker.calls.engine_tasks import EngineTasks
from stayline_worker.calls.inbox import Inbox
from stayline_worker.calls.journal import Journal, load, load_to_close
from stayline_worker.calls.lifetimes import Lifetimes
from stayline_worker.calls.tool_calls import ToolCalls
from stayline_worker.knowledge.cache import IndexCache
from stayline_worker.plugins.policy import Policy
from stayline_worker.pool.runner import BaseRunner
from stayline_worker.session import Session
from stayline_worker.session.needs import FeedUnit
from stayline_worker.tools.http_tools import HttpTools
from stayline_worker.tools.servers import ToolServer
from stayline_worker.tools.toolbox import Toolbox

log = logging.getLogger(__name__)

_POISON = Problem("session_poisoned", "Workers keep dying as they take up this session.", "server_error")
_INTERNAL = Problem("internal_error", "The worker failed while serving this session.", "server_error")

# Even with nothing to say, a commit is due this often: it is how the worker learns that the client has gone.
_IDLE_COMMIT_MS = 1000
# A commit that took this long means that Redis was away, and may have kept input from us.
_STALL_MS = 500
# How much one session may do before it yields to the others.
_INPUTS_PER_TICK = 32
_UNITS_PER_TICK = 8
_BYTES_PER_TICK = MAX_UNREAD_BYTES // 4


class RunnerClock:
    """The runner's only source of time, so that a simulation can replace it."""

    pause = staticmethod(pause)

    def now_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000


class CallRunner(BaseRunner):
    _NOUN = "Session"

    def __init__(
        self,
        ownership: Ownership,
        policy: Policy,
        lifetimes: Lifetimes,
        clock: RunnerClock | None = None,
        servers: Mapping[str, ToolServer] | None = None,
        gatherer: Gatherer | None = None,
        http_tools: HttpTools | None = None,
        indexes: IndexCache | None = None,
    ) -> None:
        super().__init__(ownership)
        self._policy = policy
        self._lifetimes = lifetimes
        self._clock = clock or RunnerClock()
        self._clock_offset_ms = 0
        self._commit_due_ms = 0
        self._active_ms = 0
        self._servers, self._http_tools = servers or {}, http_tools or HttpTools()
        self._indexes = indexes
        self._runs_tool = self._has_committed = False
        self._gatherer = gatherer or Gatherer()
        # Ends the wait of the commit that is being gathered with others.
        self._gathered = asyncio.Event()
        # Until it has got somewhere with an orphan, this owner may yet die of what its predecessor did.
        self._must_advance = ownership.orphaned
        # When the caller left, if the call could give up its slot; and whether it has been asked to.
        self._unattended_since_ms: int | None = None
        self._is_giving_way = False

    @property
    def may_move(self) -> bool:
        return not self._runs_tool

    @property
    def unattended_ms(self) -> int:
        return 0 if self._unattended_since_ms is None else self._now_ms() - self._unattended_since_ms

    def give_way(self) -> None:
        self._is_giving_way, self._commit_due_ms = True, 0
        self._wake.set()

    async def _run_owned(self) -> None:
        log.info("Session taken %s", "over from a worker that died" if self._ownership.orphaned else "up")
        try:
            with self._gatherer.counting_a_call():
                await self._own()
        except (FencedError, SessionGoneError):
            # This worker's last commit has not been written.
            self._ownership.shard.recent_output.forget(self._ownership.session_id)
            raise
        except Exception:
            log.exception("Session failed")
            await self._own(_INTERNAL)

    async def _own(self, failure: Problem | None = None) -> None:
        """Run the session from its last commit, or with `failure` close it there."""
        failure = failure or (_POISON if self.is_poisonous else None)
        while True:
            stored = await self._ownership.load()
            # The session's clock is its age by Redis, so that it means the same on every worker.
            self._clock_offset_ms += stored.header.age_ms - self._now_ms()
            self._commit_due_ms = 0
            try:
                if failure:
                    await self._close(stored, failure)
                else:
                    async with Background() as connections:
                        journal = await load(self._ownership, stored, self._policy, self._lifetimes.max_length_s)
                        delegate_jobs = DelegateJobs(self._ownership, stored.tenant, self._lifetimes.owned_ttl_ms)
                        wires = (Toolbox(self._servers, connections), self._http_tools, self._policy.cipher)
                        await self._serve(journal, ToolCalls(self._ownership.session_id, *wires), delegate_jobs)
                return
            except MovedError:
                log.info("Session is on another Redis now; reading it again")

    async def _close(self, stored: Stored, failure: Problem) -> None:
        """End the session without touching its input or the engine, either of which may be the cause."""
        ownership = self._ownership
        log.warning("Closing the session: %s", failure.code)
        metrics.ERRORS.labels(failure.code).inc()
        journal = load_to_close(ownership, stored, self._policy)
        journal.session.fail(failure)
        await self._write(journal.next_commit(self._now_ms()))

    async def _serve(self, journal: Journal, tool_calls: ToolCalls, delegate_jobs: DelegateJobs) -> None:
        session = journal.session
        if not self._has_committed:
            session.note_owner(self._ownership.worker_id, took_over=self._ownership.orphaned)
        inbox = Inbox(self._ownership, self._wake.set)
        notify = partial(self._note_result, session)
        tasks = EngineTasks(
            session, self._policy.engine, self._now_ms, notify, tool_calls, delegate_jobs, self._indexes
        )
        self._meter, self._active_ms = metrics.CallMeter(session.status.stale_output_dropped), self._now_ms()
        ended = False
        try:
            inbox.open(*journal.input.position)
            while True:
                await self._read_input(journal, inbox, tasks)
                await self._start_work(session, tasks)
                if self._due_in_ms(journal) <= 0:
                    if not session.has_tool_call_to_begin:
                        self._gathered = asyncio.Event()
                        await self._gatherer.until_due(self._gathered)
                    if not await self._commit(journal, inbox, tasks):
                        ended = session.status.closed or not self._handing_over
                        return
                    tasks.reconcile()
                self._wake.clear()  # All that has set it so far is seen to.
                if inbox and not session.congested:
                    await asyncio.sleep(0)
                else:
                    await self._clock.pause(self._wake, self._due_in_ms(journal) / 1000)
        finally:
            inbox.close()
            await tasks.close(ended=ended)

    def _note_result(self, session: Session) -> None:
        """A tool call is made only after a commit, so that commit does not wait for those of other calls."""
        self._wake.set()
        if session.has_tool_call_to_begin:
            self._gathered.set()

    async def _read_input(self, journal: Journal, inbox: Inbox, tasks: EngineTasks) -> None:
        session = journal.session
        session.advance(now_ms := self._now_ms())
        for _ in range(_INPUTS_PER_TICK):
            if not inbox or session.congested or journal.unreported_bytes >= _BYTES_PER_TICK:
                break
            seq, payload, command = inbox.pop()
            if command is None:
                journal.input.cross_seal()
                inbox.open(*journal.input.position)
                continue
            self._active_ms = now_ms
            if not isinstance(command, commands.AppendAudio):
                await tasks.score_audio()
            if isinstance(command, commands.RetrieveItem):
                journal.input.apply(seq, payload, await self._with_speech(command, journal))
                break  # The answer can be large, so each gets a commit of its own.
            journal.input.apply(seq, payload, command)
            if isinstance(command, commands.Presence):
                self._commit_due_ms = 0
            elif isinstance(command, commands.SkippedStale):
                self._meter.pass_over(command.count)
        await tasks.score_audio()

    async def _start_work(self, session: Session, tasks: EngineTasks) -> None:
        """A streaming engine's waiting units share a commit, if it takes them at once and has no new state to save.

        With one commit for each, a worker that is behind would read input faster than it could ever answer it.
        """
        last = None
        for _ in range(_UNITS_PER_TICK):
            unit = next((need for need in tasks.reconcile() if isinstance(need, FeedUnit)), None)
            if unit in (None, last) or session.has_new_engine_state:
                return
            last = unit
            await asyncio.sleep(0)
        tasks.reconcile()

    async def _with_speech(self, command: commands.RetrieveItem, journal: Journal) -> commands.RetrieveItem:
        if (position := journal.session.retained_at(command.item_id)) is None:
            return command
        speech = await self._ownership.retained_speech(command.item_id, position, journal.log_range_of_speech(position))
        return msgspec.structs.replace(command, speech=speech)

    def _due_in_ms(self, journal: Journal) -> int:
        """How long until the next commit."""
        session = journal.session
        has_changes = session.has_events or session.has_new_engine_state
        if has_changes or self._handing_over or journal.unreported_bytes >= _BYTES_PER_TICK:
            return 0
        return min(self._commit_due_ms, session.deadline_ms() or self._commit_due_ms) - self._now_ms()

    async def _commit(self, journal: Journal, inbox: Inbox, tasks: EngineTasks) -> bool:
        """Commit, and act on what that tells of the client. Return whether the session stays here."""
        session, began_ms = journal.session, self._now_ms()
        session.advance(began_ms)
        if not self._handing_over:
            session.begin_tool_call()
        has_rested = 0 < self._commit_due_ms <= began_ms and tasks.is_idle
        advanced = self._must_advance and (session.has_events or has_rested)
        self._must_advance &= not advanced
        commit, tool_call = journal.next_commit(began_ms, advanced=advanced), session.tool_call
        self._runs_tool, job = tool_call is not None, session.job
        tasks.nudge_replies()
        result = await self._write(commit)
        tasks.stored, self._has_committed = (tool_call, job), True
        self._meter.note(journal.committed_events, session.status.stale_output_dropped)
        if commit.closes:
            log.info("Session closed")
            return False
        if self._handing_over:
            await tasks.close(ended=False)  # A sidecar must be disconnected before a successor connects to it.
            await self._ownership.release()
            return False

        now_ms = self._now_ms()
        self._commit_due_ms = now_ms + _IDLE_COMMIT_MS
        session.advance(now_ms)
        all_read = result.input_seq == journal.input.position[1]
        if result.attached != session.status.attached:
            session.receive(commands.Presence(result.attached))
        # The caller counts as silent only if nothing on the way could have delayed their audio.
        if inbox.queued_inputs or session.congested or not result.surely_attached or now_ms - began_ms >= _STALL_MS:
            session.receive_stall()
            self._active_ms = now_ms
        elif inbox.delivered_seq >= result.input_seq:
            session.receive_quiet()
        if commit.output or session.status.responding or tool_call or job:
            self._active_ms = now_ms
        session.set_listened(result.listened)
        # A phone's caller is still on the line while its carrier redials.
        is_unattended = not (result.attached or tool_call or session.status.is_ending or session.status.is_phone_call)
        self._unattended_since_ms = now_ms - result.detached_ms if is_unattended else None
        gives_way, self._is_giving_way = self._is_giving_way and is_unattended and all_read, False
        if result.hangup:
            # The word that a transfer has succeeded comes before the hang-up, and may be among the unread input.
            is_urgent = result.hangup == Urgency.NOW and not session.is_transferring
            if is_urgent or all_read or session.congested:
                reason = msgspec.json.decode(result.end_reason or "[]", type=EndReason)
                session.receive(commands.HangUp(result.hangup == Urgency.AFTER_SPEECH, reason))
        elif problem := self._lifetimes.overdue(now_ms, now_ms - self._active_ms):
            session.fail(problem)
        elif gives_way or (
            self._abandoned(result, all_read)
            and not (tool_call or session.job or session.status.is_ending or session.awaits_carrier)
        ):
            grace_left_ms = max(int(self._lifetimes.detach_grace_s * 1000) - result.detached_ms, 0) if gives_way else 0
            return not await self._ownership.park(
                commit.generation,
                journal.streams,
                ttl_ms=self._lifetimes.parked_ttl_ms + grace_left_ms,
                read_seq=journal.input.position[1],
            )
        return True

    def _abandoned(self, result: CommitResult, all_read: bool) -> bool:
        if result.hung_up and all_read:
            return True
        return result.detached_ms >= self._lifetimes.detach_grace_s * 1000

    async def _write(self, commit: Commit) -> CommitResult:
        ttl_ms = self._lifetimes.closed_ttl_ms if commit.closes else self._lifetimes.owned_ttl_ms
        ownership = self._ownership
        for entry in commit.output:  # Beforehand, because a failover can lose the reply to a commit that a client sees.
            ownership.shard.recent_output.note(ownership.session_id, entry.seq, entry.boundary, is_certain=False)
        while True:
            try:
                return await ownership.commit(commit, ttl_ms=ttl_ms)
            except StoreFullError:
                # The gateway tells the caller. This ends when memory is freed or the session expires.
                await asyncio.sleep(0.5)

    def _now_ms(self) -> int:
        return self._clock.now_ms() + self._clock_offset_ms
