"""The session core and the commit protocol on a real Redis, with a scripted clock and a crash at every step."""

import asyncio
import itertools
import random
import zlib
from dataclasses import replace

import msgspec
import pytest

from stayline.domain import commands
from stayline.domain.config import Capabilities, ConfigPatch, ServerVad, Tool
from stayline.domain.errors import FencedError
from stayline.domain.items import Audio, Message
from stayline.domain.limits import MAX_RECORDED_MS
from stayline.store.calls.attachment import Attachment, Counters
from stayline.store.calls.log import OutputLog
from stayline.store.pool import Pool
from stayline.store.redis.shards import open_store
from stayline_worker.calls.inbox import Inbox
from stayline_worker.calls.loading import take_up
from stayline_worker.engine import BaseEngine, EngineOptions, Output, Phrase, ToolCall
from stayline_worker.plugins.policy import Policy
from tests.support.processes import Deployment
from tests.support.sounds import noise, silence
from tests.worker.session.driver import scores_of, typed

pytestmark = pytest.mark.store

TTL_MS = 600_000
POLICY = Policy(BaseEngine(EngineOptions()), Capabilities(hears_audio=True, streams=True))
CRASHES = ["before the commit", "after the commit", "losing the reply", "waking late"]


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("simulation")) as deployment:
        yield deployment.start_redis()


@pytest.fixture
async def shard(redis):
    async with open_store(redis.url) as store:
        yield store.shards[0]


def random_script(seed, length=150):
    """Commands, milliseconds that pass, and "engine" for one step of the engine."""
    chance = random.Random(seed)
    detection = [None, ServerVad(silence_duration_ms=100), ServerVad(interrupt_response=False)]
    choices = [
        (6, lambda: commands.AppendAudio(noise(400, chance.randrange(99))[: chance.randrange(1, 12_000)])),
        (6, lambda: commands.AppendAudio(silence(chance.choice([30, 250, 600])))),
        (14, lambda: "engine"),
        (4, lambda: chance.randrange(300)),
        (2, commands.EndTurn),
        (3, commands.CreateResponse),
        (1, commands.CancelResponse),
        (0.5, commands.ClearAudio),
        (1, lambda: typed("typed", None, chance.choice([None, "root"]))),
        (1, lambda: commands.UpdateSession(ConfigPatch(turn_detection=chance.choice(detection)))),
    ]
    weights, makers = zip(*choices, strict=True)
    return [make() for make in chance.choices(makers, weights, k=length)]


def duplex_script(seed):
    """The same, with what a successor must also get right: converted and dropped audio, uploads, auto mode, calls."""
    chance = random.Random(seed)
    spoken = Message("", "user", (Audio(),))
    extras = [
        lambda: commands.UpdateSession(ConfigPatch(input_encoding=chance.choice(["pcm16", "ulaw"]))),
        lambda: commands.UpdateSession(ConfigPatch(output_rate=chance.choice([8000, 22_050]), turn_detection=None)),
        lambda: commands.UpdateSession(ConfigPatch(auto_response=chance.random() < 0.4)),
        lambda: commands.UpdateSession(ConfigPatch(tools=(Tool("a"), Tool("b")))),
        lambda: commands.AppendAudio(noise(50)[:-1], rate=44_100, hints=commands.Hints(overlap_action="drop")),
        lambda: commands.CreateItem(spoken, audio=noise(120, chance.randrange(3))),
        lambda: commands.CreateResponse(out_of_band=True),
        lambda: commands.AckPlayback(200, 200),
        lambda: commands.AppendText("typed"),
        lambda: commands.EndTurn(respond=True),
        commands.BargeIn,
    ]
    script = [commands.UpdateSession(ConfigPatch(duplex=True, turn_detection=None))]
    for step in random_script(seed):
        script += [step, chance.choice(extras)()] if chance.random() < 0.3 else [step]
    return script


def engine_step(session):
    """An engine whose every word depends on all that it is given, so that any difference shows."""
    if step := session.stream.due():
        unit = session.stream.unit(step)
        session.stream.receive_answer(step, len(unit.audio) // 2, [Output(audio=unit.audio, end_of_turn=unit.final)])
    elif turn := session.turns.due_transcription():
        session.turns.receive_transcript(turn.number, f"heard {zlib.crc32(session.call.audio_of(turn))}")
    elif attempt := next(iter(session.responses.due()), None):
        request = session.responses.request(attempt)
        rest = b"".join(message.audio for message in request.messages)[request.spoken_samples * 2 :]
        if rest:
            context = "|".join(message.text for message in request.messages) + request.spoken_text
            session.responses.receive_phrase(attempt, Phrase(f" said {zlib.crc32(context.encode())}", rest[:14_400]))
        else:
            calls = [ToolCall(tool.name, "{}") for tool in request.config.tools]
            session.responses.receive_end(attempt, None, calls)


class Simulation:
    """One session, with a worker's part played step by step."""

    def __init__(self, shard):
        self._shard = shard
        self._attachment = Attachment.new(shard, "m")
        self._log = OutputLog(shard, self._attachment.session_id)
        self._pool = None
        self._worker_ids = (f"{self._attachment.id}-{number}" for number in itertools.count())
        self._inputs = self._now_ms = self._cursor = 0
        self._arrived = asyncio.Event()
        self.session_id = self._attachment.session_id
        self.output = []
        self.commits = []

    async def __aenter__(self):
        await self._attachment.create(tenant="t", token_hash="h", dialect="omni")
        await self._take_over()
        await self._commit()
        return self

    async def __aexit__(self, *_):
        self._inbox.close()

    async def play(self, step, crash=None):
        if isinstance(step, int):
            self._now_ms += step
        elif step != "engine":
            self._inputs += 1
            await self._attachment.append([commands.pack(step)], Counters(self._inputs), expected=self._inputs - 1)
        await self._work(step)
        if crash in ("before the commit", "waking late"):
            zombie, unwritten = self._owner, self.journal.commit(self._now_ms)
            await self._take_over()
            if crash == "waking late":
                with pytest.raises(FencedError):
                    await zombie.commit(unwritten, ttl_ms=TTL_MS)
            await self._work(step)
        # As in a worker, a step that says nothing is mostly left uncommitted. A successor must then redo it.
        if self.journal.session.has_events or isinstance(step, int):
            await self._commit(twice=crash == "losing the reply")
        if crash == "after the commit":
            await self._take_over()

    async def _take_over(self):
        if self._pool:
            self._inbox.close()
            await self._pool.reap(self._pool.worker_id, certain=True)
        self._pool = Pool(self._shard, "m", next(self._worker_ids))
        await self._pool.renew(lease_ms=TTL_MS, offer_ms=0)
        self._owner = await self._pool.claim(self.session_id)
        stored = await self._owner.load()
        header = msgspec.structs.replace(stored.header, age_ms=self._now_ms, attached=True)
        self.journal = await take_up(self._owner, replace(stored, header=header), POLICY)
        self._inbox = Inbox(self._owner, self._arrived.set)
        self._inbox.open(self.journal.read_epoch, self.journal.cursor)

    async def _work(self, step):
        journal, session = self.journal, self.journal.session
        session.advance(self._now_ms)
        while journal.cursor < self._inputs:
            while not self._inbox:
                self._arrived.clear()
                await self._arrived.wait()
            if (entry := self._inbox.pop()).command is None:
                journal.cross_seal()
                self._inbox.open(journal.read_epoch, journal.cursor)
            else:
                journal.apply(*entry)
                session.detection.receive_scores(scores_of(session.detection.unscored_audio()))
        if step == "engine":
            engine_step(session)

    async def _commit(self, twice=False):
        self.commits.append(commit := self.journal.commit(self._now_ms))
        for _ in range(1 + twice):
            await self._owner.commit(commit, ttl_ms=TTL_MS)
        while page := (await self._log.page(self._cursor))[1]:
            self._cursor = page[-1].seq
            self.output += [self._anonymous(entry.data.decode()) for entry in page]

    def _anonymous(self, text):
        return text.replace(self.session_id.removeprefix("sess_"), "").replace(self.session_id[-12:], "")

    @property
    def conversation(self):
        return self._anonymous(repr(list(self.journal.session.call.conversation)))


async def simulate(shard, script, crashes):
    async with Simulation(shard) as simulation:
        for step, crash in zip(script, crashes, strict=False):
            await simulation.play(step, crash)
    return simulation


@pytest.mark.parametrize("make_script", [random_script, duplex_script])
@pytest.mark.parametrize("seed", range(7))
async def test_crashes_change_nothing_that_the_caller_hears_or_the_model_sees(shard, seed, make_script):
    script, chance = make_script(seed), random.Random(seed)
    calm = await simulate(shard, script, itertools.repeat(None))
    assert calm.journal.session.state.epoch > 0, "the script must have interruptions"
    assert any("output_audio.delta" in event for event in calm.output)
    for crashes in (*map(itertools.repeat, CRASHES[:2]), chance.choices([None, *CRASHES], k=len(script))):
        crashed = await simulate(shard, script, crashes)
        assert crashed.output == calm.output
        assert crashed.conversation == calm.conversation


async def test_a_call_ten_times_longer_costs_no_more_than_its_transcript(redis, shard):
    """Each round is ten seconds of call: a turn, its answer, an interruption of that, and the answer to it."""
    speech, quiet = commands.AppendAudio(noise(640)), commands.AppendAudio(silence(640))
    round_ = [speech, quiet, *["engine"] * 3, 100, speech, quiet, *["engine"] * 7, 9900, quiet]

    growing = (b":items", b":audio")  # The recording fills up in the first minute of speech.

    async def cost(rounds):
        simulation = await simulate(shard, round_ * rounds, itertools.repeat(None))
        keys = [key for key in redis.client.keys(f"*{simulation.session_id}*") if not key.endswith(growing)]
        recording = redis.client.xrange(f"sl:{{0}}:{simulation.session_id}:audio")
        assert 0 < sum(len(fields[b"a"]) for _, fields in recording) <= MAX_RECORDED_MS * 48
        last_round = simulation.commits[-len(simulation.commits) // rounds :]
        blobs = [
            blob
            for commit in last_round
            for blob in (*commit.documents.values(), *commit.items.values(), *(out.data for out in commit.output))
        ]
        assert max(len(commit.documents["snapshot"]) for commit in simulation.commits) < 2048
        assert not any("config" in commit.documents for commit in simulation.commits[1:])
        return len(keys), sum(redis.client.memory_usage(key, samples=0) for key in keys), sum(map(len, blobs))

    short, long = await cost(10), await cost(100)
    assert long[0] == short[0]
    assert long[1] <= short[1] * 1.1
    assert long[2] <= short[2] * 1.01  # Its numbers have one more digit.
