"""A line with a loud and late echo, through whole gateways. The scripted engine takes any sound for speech."""

import signal

import pytest

from stayline.audio import rms, split
from stayline_cli.chaos import tones
from tests.support.clients.echo_line import Echo, EchoLine
from tests.support.clients.lines import call, recording_flags
from tests.support.processes import SCRIPTED
from tests.support.servers.balancer import balanced
from tests.support.waiting import eventually

ANSWER = range(3, 4)


@pytest.fixture
def balancer(deployment):
    deployment.start(gateways=0, engine=SCRIPTED)
    with balanced(deployment, *recording_flags(deployment), "--drain-delay", 0) as balancer:
        yield balancer


async def test_no_echo_is_heard_over_a_gateways_death_and_an_answer_in_the_echo_is(deployment, balancer, join):
    async with call("twilio", deployment, balancer) as line:
        handset = line.carrier.handset
        handset.exchange = EchoLine(Echo(-6, 1.0), handset.exchange).exchange
        backend = await join(balancer, line.session_id)
        await backend.update({"audio": {"input": {"turn_detection": {"create_response": False}}}})
        await backend.ask("recite 4")
        await backend.until("output_audio_buffer.started")
        await backend.hang_up()
        gateway, began = await line.gateway(), len(handset.played)
        await eventually(lambda: len(handset.played) > began + 12_000, "the first echo")
        gateway.signal(signal.SIGKILL)
        await eventually(lambda: line.carrier.streams == 2, "a new stream")
        await eventually(lambda: len(handset.played.replace(b"\xff", b"")) > 31_000, "the reply's end")
        line.say(tones.say(ANSWER))
        await line.until_stored(80)
        _, caller, _ = await line.recorded()
    (ear := tones.Ear()).hear(caller)
    assert ear.skipped(ANSWER) == []
    loud_frames = sum(rms(frame) > 0.005 for frame in split(caller, 20))
    assert loud_frames <= ear.frames[ANSWER[0]] + 4
