"""A reply over WebRTC is heard whole, whatever dies."""

import signal

import pytest

from stayline_cli.chaos.tones import Ear
from tests.support.calls import Api
from tests.support.clients.webrtc import SDP, LossyPath, an_offer, calls_url, post
from tests.support.clients.wire import AUDIO_DELTA, FlatWire, audio_of, of_type, types_of
from tests.support.processes import SCRIPTED, WEBRTC, run_stayline
from tests.support.waiting import eventually

WORDS = range(25)


@pytest.fixture
def stack(deployment):
    """Its gateways drain in mid-reply."""
    flags = (*WEBRTC, "--drain-delay", 0, "--drain-timeout", 0)
    return deployment.start(gateways=2, engine=SCRIPTED, gateway_flags=flags)


async def hears_the_rest(rtc, most_repeated):
    await rtc.until("output_audio_buffer.stopped")
    await rtc.until_silence()
    assert rtc.ear.skipped(WORDS) == []
    assert len(rtc.ear.repeated(WORDS)) <= most_repeated
    assert [done["response"]["status"] for done in of_type(rtc.events, "response.done")] == ["completed"]


async def test_a_killed_worker_is_not_heard(stack, rtc):
    await rtc.open(stack.url)
    stack.worker(engine=SCRIPTED).ready()
    await rtc.ask("sing 5")
    await rtc.until_word(2)
    stack.workers[0].kill()
    await hears_the_rest(rtc, 0)
    assert bytes(960) not in bytes(rtc.heard).strip(b"\0")[4800:-4800]


@pytest.mark.parametrize("word", [3, 17], ids=["while it is made", "after it is done"])
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
async def test_another_gateway_goes_on_from_where_it_stopped(stack, rtc, fault, word):
    await rtc.open(stack.url)
    await rtc.ask("sing 5")
    await rtc.until("response.done" if word > 10 else "output_audio_buffer.started")
    await rtc.until_word(word)
    stack.gateways[0].signal(fault)
    if fault == signal.SIGTERM:
        await rtc.ending()
    await rtc.resume(stack.gateways[1].url)
    await hears_the_rest(rtc, 3)


async def test_a_reply_waits_for_a_caller_in_a_tunnel(stack, rtc):
    async with LossyPath() as rtc.path:
        await rtc.open(stack.url)
        await rtc.ask("sing 5")
        await rtc.until_word(5)
        rtc.path.loss = 1
        rtc.say(bytes(48_000 * 3))
        await rtc.said()
        rtc.path.loss = 0
        await hears_the_rest(rtc, 3)


async def test_a_new_address_is_followed_without_a_new_offer(stack, rtc):
    async with LossyPath() as rtc.path:
        await rtc.path.change_address()
        await rtc.open(stack.url)
        await rtc.ask("sing 5")
        await rtc.until_word(2)
        await rtc.path.change_address()
        await rtc.until_word(24)


async def test_a_call_moves_from_webrtc_to_a_socket(stack, rtc, wire):
    await rtc.open(stack.url)
    await rtc.ask("sing 5")
    await rtc.until("response.done")
    await rtc.until_word(15)
    wire.token, wire.last_seq = rtc.token, rtc.last_seq
    await wire.resume(stack.gateways[1].url)
    assert (await rtc.ending())[0] == "session_replaced"
    await wire.stored()
    rtc.ear.hear(rest := audio_of(wire.events))
    assert rtc.ear.skipped(WORDS) == []
    assert len(rest) < 2.6 * 48_000

    await wire.ask("sing 1")
    await wire.until(AUDIO_DELTA)


async def test_a_call_moves_from_a_socket_to_webrtc(stack, rtc, wire):
    await wire.open(stack.url)
    await wire.ask("sing 5")
    await wire.until("response.done")  # It is 3 s ahead of the ear.
    rtc.token, rtc.last_seq = wire.token, wire.last_seq
    await rtc.resume(stack.gateways[1].url)
    await rtc.until("output_audio_buffer.stopped")
    await rtc.until_silence()
    assert 5 <= min(rtc.ear.frames) <= 17
    assert rtc.ear.skipped(range(min(rtc.ear.frames) + 1, 25)) == []
    assert AUDIO_DELTA not in types_of(rtc.events)


async def test_what_was_interrupted_is_not_played_again_after_a_resume(stack, rtc):
    await rtc.open(stack.url)
    await rtc.ask("sing 30")
    await rtc.until_word(2)
    await rtc.send({"type": "response.cancel"}, {"type": "output_audio_buffer.clear"})
    await rtc.until("conversation.item.truncated")
    stack.gateways[0].kill()
    await rtc.resume(stack.gateways[1].url)
    rtc.ear = Ear()
    await rtc.until_silence()
    assert not rtc.ear.frames


async def test_a_call_in_a_duplex_dialect_is_told_to_use_a_socket(stack, wires):
    flat = await wires(FlatWire).open(stack.url)
    answer = await post(calls_url(stack.url), SDP, content=await an_offer(), params={"resume_token": flat.token})
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, "unsupported_session_resume")
    await flat.stored()


async def test_a_client_that_has_vanished_is_let_go(deployment, rtc):
    deployment.shorten(RTC_SILENCE_WAIT_S=1).start(gateway_flags=WEBRTC)
    (await rtc.open(deployment.url)).drop()
    await eventually(lambda: "it has fallen silent" in deployment.logs)
    await rtc.resume(deployment.url)
    record = await Api(deployment.gateways[0]).record(rtc.session_id)
    assert record["status"] == "live"


def test_ten_calls_come_through_the_chaos_bench():
    ran = run_stayline("bench", "chaos", "--calls", 10, "--webrtc-calls", 10, "--faults", 13)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "calls lost: 0" in ran.stdout
    assert "skipped: 0" in ran.stdout
