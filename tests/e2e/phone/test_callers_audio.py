"""What becomes of the audio of a phone or a peer connection when its way is held up, drained or cut."""

import signal

import pytest

from stayline.audio import BYTES_PER_MS
from stayline_cli.chaos import tones
from tests.support.clients.lines import call, recording_flags, word_ends_ms
from tests.support.processes import SCRIPTED
from tests.support.servers.balancer import balanced
from tests.support.sounds import silence
from tests.support.waiting import eventually

WAYS = ["twilio", pytest.param("sip", marks=pytest.mark.sip), "webrtc"]
DIGITS = range(1, 5)
DICTATION = b"".join(tones.say(range(digit, digit + 1)) + silence(800) for digit in DIGITS)


@pytest.fixture
def balancer(deployment, request):
    deployment.start(gateways=0, engine=SCRIPTED)
    flags = (*recording_flags(deployment), "--drain-delay", 0, *getattr(request, "param", ()))
    with balanced(deployment, *flags) as balancer:
        yield balancer


def spacing_ms(caller):
    ends = word_ends_ms(caller)
    return {word: end - ends[DIGITS[0]] for word, end in ends.items()}


AS_SPOKEN = pytest.approx({digit: 1000 * index for index, digit in enumerate(DIGITS)}, abs=150)


async def test_frames_that_the_carrier_holds_are_recorded_in_their_place(deployment, balancer):
    async with call("twilio", deployment, balancer) as line:
        line.say(DICTATION)
        await line.until_stored(25)
        line.carrier.holds = True
        await eventually(lambda: len(line.carrier.handset.unsaid) < 8000, "the last digit")
        line.carrier.holds = False
        await line.until_stored(200)
        record, caller, _ = await line.recorded()
    assert spacing_ms(caller) == AS_SPOKEN
    assert len(caller) / BYTES_PER_MS == pytest.approx(record["duration_ms"], abs=1000)
    assert record["recording"]["complete"]


@pytest.mark.parametrize("way", WAYS)
async def test_a_drain_waits_until_the_caller_has_dictated_all(deployment, balancer, way):
    async with call(way, deployment, balancer) as line:
        gateway = await line.gateway()
        line.say(DICTATION)
        gateway.signal(signal.SIGTERM)
        await eventually(lambda: not gateway.alive, "the drain's end")
        await line.until_stored(10)
        record, caller, _ = await line.recorded()
    (ear := tones.Ear()).hear(caller)
    assert ear.skipped(DIGITS) == []
    (resume,) = (event for event in record["events"] if event["type"] == "resume")
    assert resume["at_ms"] > word_ends_ms(caller)[DIGITS[-1]] + 1000
    assert "without a quiet moment" not in gateway.log
    assert gateway.popen.returncode == 0


@pytest.mark.parametrize(
    ("balancer", "fault"),
    [((), signal.SIGKILL), ((), signal.SIGINT), (("--drain-timeout", 1), signal.SIGTERM)],
    indirect=["balancer"],
    ids=["killed", "interrupted", "no quiet moment"],
)
async def test_a_recording_with_a_gap_in_the_callers_speech_is_not_complete(deployment, balancer, fault):
    async with call("twilio", deployment, balancer) as line:
        gateway = await line.gateway()
        line.say(tones.say(range(500)))
        gateway.signal(fault)
        await eventually(lambda: not gateway.alive, "the gateway's end")
        await line.until_stored(25)
        record, *_ = await line.recorded()
    assert not record["recording"]["complete"]
    assert ("without a quiet moment" in gateway.log) == (fault != signal.SIGKILL)
