"""One session under the real runner, whose clock, engine and crashes are scripted so that a run can be repeated."""

import asyncio
import itertools
import zlib
from unittest import mock

import msgspec
import pytest

from stayline.domain import commands
from stayline.domain.config import Capabilities
from stayline.domain.errors import FencedError
from stayline.runtime.tasks import cancel
from stayline.store.calls.attachment import Attachment, Counters
from stayline.store.calls.log import OutputLog
from stayline.store.pool import Pool
from stayline.store.redis.keys import PoolId
from stayline_worker.calls import runner
from stayline_worker.calls.journal import load
from stayline_worker.engine import BaseEngine, EngineOptions, Output, Phrase, ToolCall
from stayline_worker.plugins.policy import Policy
from stayline_worker.session import needs
from tests.worker.session.driver import scores_of

CRASHES = ["before the commit", "after the commit", "losing the reply", "waking late"]
_LONG_S = 86_400
_LIFETIMES = runner.Lifetimes(_LONG_S, _LONG_S, _LONG_S, _LONG_S)
# The engine does no I/O, so whatever a task of it is about to do is done within this many turns of the event loop.
_SETTLING_TURNS = 8


class RunnerClock:
    """It moves only when it is told to, and knows whether the runner is waiting."""

    def __init__(self):
        self.ms, self.wake = 0, None

    def now_ms(self):
        return self.ms

    async def pause(self, wake, timeout_s):
        if timeout_s > 0:
            self.wake = wake
            try:
                await wake.wait()
            finally:
                self.wake = None
        wake.clear()

    @property
    def is_idle(self):
        return self.wake is not None and not self.wake.is_set()


def _seen(images):
    return "".join(f" saw {zlib.crc32(image.data)}" for image in images)


class Engine(BaseEngine):
    """Its every word depends on all that the session would tell it, so that any difference between two runs shows.

    A transcript or a phrase waits for `step`. A stream echoes each unit at once, and saves a count of them.
    """

    def __init__(self, session):
        super().__init__(EngineOptions())
        self._session, self._gates, self._units = session, {}, 0

    def step(self):
        session = self._session()
        for need in session.needs():
            if isinstance(need, needs.TranscribeTurn):
                return self._gates.pop("transcript").set_result(need)
            if isinstance(need, needs.Respond) and not session.phrase_due_in_ms(need):
                return self._gates.pop(need.response_id).set_result(need)
        return None

    async def _turn_of(self, name):
        self._gates[name] = gate = asyncio.get_running_loop().create_future()
        return await gate

    def detector(self):
        return self

    async def score(self, pcm):
        return scores_of(pcm)

    async def transcribe(self, pcm, language):
        await self._turn_of("transcript")
        return f"heard {zlib.crc32(pcm)}"

    async def respond(self, request):
        while True:
            # Each phrase is made from the request that a successor would get now, as if one had taken over.
            need = await self._turn_of(request.response_id)
            request = self._session().input_for(need)
            if not (rest := b"".join(message.audio for message in request.messages)[request.spoken_samples * 2 :]):
                break
            context = "|".join(message.text for message in request.messages) + request.spoken_text
            context += "".join(_seen(message.images) for message in request.messages)
            yield Phrase(f" said {zlib.crc32(context.encode())}", rest[:14_400])
        for tool in request.config.tools:
            yield ToolCall(tool.name, "{}")

    def create_session_state(self, saved):
        self._units = int(saved or 0)
        return self

    async def append(self, unit):
        self._units += 1
        return [Output(f" {self._units}{_seen(unit.images)}", unit.audio, end_of_turn=unit.final)]

    async def receive(self):
        await asyncio.Future()

    def save(self):
        return b"%d" % self._units

    async def close(self, *, ended):
        pass


class Worker:
    """Runs a `CallRunner`, and stands between it and its real `Ownership` to bend the time and to crash."""

    def __init__(self, simulation, ownership):
        self._simulation, self._ownership = simulation, ownership
        self.engine = Engine(lambda: simulation.session)
        self.read_to, self.crash, self.thaw, self.fenced = -1, None, asyncio.Event(), False
        policy = Policy(self.engine, Capabilities(hears_audio=True, streams=True, sees_images=True))
        self.task = asyncio.create_task(runner.CallRunner(self, policy, _LIFETIMES, simulation.clock).run())

    def __getattr__(self, name):
        return getattr(self._ownership, name)

    async def load(self):
        stored = await self._ownership.load()
        header = msgspec.structs.replace(stored.header, age_ms=self._simulation.clock.ms, attached=True)
        return msgspec.structs.replace(stored, header=header)

    def follow(self, epoch, after, deliver):
        def note(entries):
            self.read_to = max([self.read_to, *(entry.seq for entry in entries if entry.payload)])
            deliver(entries)

        self.read_to = max(self.read_to, after)
        return self._ownership.follow(epoch, after, note)

    async def commit(self, commit, *, ttl_ms):
        crash = self._simulation.crash_for(commit)
        if crash in ("before the commit", "waking late"):
            await self._freeze(crash)
            with pytest.raises(FencedError) as refusal:
                await self._ownership.commit(commit, ttl_ms=ttl_ms)
            self.fenced = True
            raise refusal.value
        for _ in range(2 if crash == "losing the reply" else 1):
            result = await self._ownership.commit(commit, ttl_ms=ttl_ms)
        self._simulation.note(commit)
        if crash == "after the commit":
            await self._freeze(crash)
        # The gateway is attached but late to renew, so no timer fires. A successor would start those afresh.
        return msgspec.structs.replace(result, detached_ms=-1)

    async def _freeze(self, crash):
        self.crash = crash
        await self.thaw.wait()


class Simulation:
    def __init__(self, shard):
        self._shard = shard
        self._attachment = Attachment.new(shard, "m")
        self._log = OutputLog(shard, self._attachment.session_id)
        self._pool = self._worker = self._crash = None
        self._worker_ids = (f"{self._attachment.id}-{number}" for number in itertools.count())
        self._inputs = self._last_seq = self._crashed_at = 0
        self._owes_engine_step = False
        self._spy = mock.patch.object(runner, "load", self._load)
        self.clock, self.session_id, self.session = RunnerClock(), self._attachment.session_id, None
        self.output, self.commits, self.takeovers = [], [], -1

    async def __aenter__(self):
        self._spy.start()
        await self._attachment.create(tenant="t", token_hash="h", dialect="omni")
        await self._take_over()
        await self._settle()
        return self

    async def __aexit__(self, *_):
        self._spy.stop()
        await cancel([self._worker.task])

    async def _load(self, *arguments):
        journal = await load(*arguments)
        self.session = journal.session
        return journal

    async def play(self, step, crash=None):
        """A step is a command, milliseconds that pass, or "engine". Each commit with output that it causes crashes."""
        self._crash, takeovers = crash, self.takeovers
        if isinstance(step, int):
            self.clock.ms += step
            self.clock.wake.set()
        elif step == "engine":
            self._owes_engine_step = True
            self._worker.engine.step()
        else:
            self._inputs += 1
            await self._attachment.append([commands.pack(step)], Counters(self._inputs))
        await self._settle()
        self._owes_engine_step = False
        # A step that says nothing is mostly left uncommitted. A successor must then redo it.
        if crash and self.takeovers == takeovers:
            await self._take_over()
            await self._settle()
        while page := (await self._log.page(self._last_seq))[1]:
            self.output += [self._anonymous(entry.wire.decode()) for entry in page]
            self._last_seq = page[-1].seq

    def crash_for(self, commit):
        """The successor's second try at the same output goes through."""
        if not (self._crash and commit.output) or commit.output_seq == self._crashed_at:
            return None
        self._crashed_at = commit.output_seq
        return self._crash

    def note(self, commit):
        self.commits.append(commit)
        self._owes_engine_step &= not commit.output

    async def _settle(self):
        """Wait until the runner has read all input and has nothing left to do, and replace it whenever it crashes."""
        idle_turns, replaced = 0, False
        while idle_turns < _SETTLING_TURNS:
            await asyncio.sleep(0)
            worker = self._worker
            assert not worker.task.done(), "the runner gave the session up"
            if worker.crash:
                replaced = True
                await self._take_over()
            idle_turns = idle_turns + 1 if self.clock.is_idle and self._worker.read_to >= self._inputs else 0
        if replaced and self._owes_engine_step:
            self._worker.engine.step()
            await self._settle()

    async def _take_over(self):
        old, self.takeovers = self._worker, self.takeovers + 1
        if old and old.crash != "waking late":
            await cancel([old.task])
        if self._pool:
            await self._pool.reap(self._pool.worker_id, certain=True)
        self._pool = Pool(self._shard, PoolId("m"), next(self._worker_ids))
        await self._pool.renew(lease_ms=_LONG_S * 1000, offer_ms=0)
        ownership, _ = await self._pool.claim(self.session_id, max_crashes=99)
        if old and old.crash == "waking late":
            old.thaw.set()
            await old.task
            assert old.fenced
        self._worker = Worker(self, ownership)

    def _anonymous(self, text):
        return text.replace(self.session_id.removeprefix("sess_"), "").replace(self.session_id[-12:], "")

    @property
    def conversation(self):
        return self._anonymous(repr(list(self.session._data.conversation)))
