"""The real runner on a real Redis, with a scripted clock and engine, and a crash at every step."""

import itertools
import random

import pytest

from stayline.domain import commands
from stayline.domain.config import ConfigPatch, ServerVad, Tool
from stayline.domain.items import Audio, MessageItem
from stayline.domain.limits import MAX_RETAINED_SPEECH_MS
from stayline.store.redis.shards import open_store
from tests.support.clients.photos import COLOURS, prepared
from tests.support.processes import Deployment
from tests.support.sounds import noise, silence
from tests.worker.calls.simulation import CRASHES, Simulation
from tests.worker.session.driver import typed

pytestmark = pytest.mark.store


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
    """The same, with what a successor must also get right: audio's formats, uploads, images, auto mode, calls."""
    chance = random.Random(seed)
    spoken = MessageItem("", "user", (Audio(),))
    extras = [
        lambda: commands.UpdateSession(ConfigPatch(input_encoding=chance.choice(["pcm16", "ulaw"]))),
        lambda: commands.UpdateSession(ConfigPatch(output_rate=chance.choice([8000, 22_050]), turn_detection=None)),
        lambda: commands.UpdateSession(ConfigPatch(auto_response=chance.random() < 0.4)),
        lambda: commands.UpdateSession(ConfigPatch(tools=(Tool("a"), Tool("b")))),
        lambda: commands.AppendAudio(noise(50)[:-1], rate=44_100, hints=commands.ChunkHints(overlap_action="drop")),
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
    for colour in chance.choices(list(COLOURS), k=24):
        upload = commands.CreateItem(MessageItem("", "user", (prepared(colour),)))
        frame = commands.ShowFrame(prepared(colour, is_frame=True))
        script.insert(chance.randrange(1, len(script)), chance.choice([upload, frame, frame]))
    return script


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
    assert calm.session.status.epoch > 0, "the script must have interruptions"
    assert any("output_audio.delta" in event for event in calm.output)
    for crashes in (*map(itertools.repeat, CRASHES[:2]), chance.choices([None, *CRASHES], k=len(script))):
        crashed = await simulate(shard, script, crashes)
        assert crashed.takeovers > 5
        assert crashed.output == calm.output
        assert crashed.conversation == calm.conversation


async def test_a_call_ten_times_longer_costs_no_more_than_its_transcript(redis, shard):
    """Each round is ten seconds of call: a turn, its answer, an interruption of that, and the answer to it."""
    speech, quiet = commands.AppendAudio(noise(640)), commands.AppendAudio(silence(640))
    round_ = [speech, quiet, *["engine"] * 3, 100, speech, quiet, *["engine"] * 7, 9900, quiet]

    growing = (b":items", b":audio", b":said")  # The recording fills up in the first minute of speech.

    async def cost(rounds):
        simulation = await simulate(shard, round_ * rounds, itertools.repeat(None))
        keys = [key for key in redis.client.keys(f"*{simulation.session_id}*") if not key.endswith(growing)]
        recording = [
            e for key in ("audio", "said") for e in redis.client.xrange(f"sl:{{0}}:{simulation.session_id}:{key}")
        ]
        assert 0 < sum(len(fields[b"a"]) for _, fields in recording) <= MAX_RETAINED_SPEECH_MS * 48
        last_round = simulation.commits[-len(simulation.commits) // rounds :]
        blobs = [
            blob
            for commit in last_round
            for blob in (
                *commit.documents.values(),
                *(commit.upkeep.items.values() if commit.upkeep else ()),
                *(out.wire for out in commit.output),
            )
        ]
        assert max(len(commit.documents["snapshot"]) for commit in simulation.commits) < 2048
        assert not any("config" in commit.documents for commit in simulation.commits[1:])
        return len(keys), sum(redis.client.memory_usage(key, samples=0) for key in keys), sum(map(len, blobs))

    short, long = await cost(10), await cost(100)
    assert long[0] == short[0]
    assert long[1] <= short[1] * 1.1
    assert long[2] <= short[2] * 1.01  # Its numbers have one more digit.
