"""Speech both ways, its playout, and the events that go with it."""

import base64
import re

import pytest

from stayline import audio
from stayline_cli.chaos import tones
from tests.support.calls import Sideband, bearer
from tests.support.clients.webrtc import SDP, LossyPath, calls_url, post
from tests.support.clients.wire import AUDIO_DELTA, MANUAL, of_type, text_of, types_of, user_text
from tests.support.sounds import noise
from tests.support.waiting import eventually

CLEAR = {"type": "output_audio_buffer.clear"}


def words_in(pcm):
    (ear := tones.Ear()).hear(pcm)
    return ear


async def test_a_spoken_turn_is_detected_and_comes_back_over_rtp(caller):
    caller.say(tones.say(range(5)))
    await caller.until("output_audio_buffer.stopped")
    await caller.until_silence()
    assert caller.ear.skipped(range(5)) == caller.ear.repeated(range(5)) == []
    kinds = types_of(caller.events)
    order = [
        "response.content_part.added",
        "output_audio_buffer.started",
        "response.done",
        "output_audio_buffer.stopped",
    ]
    assert [kind for kind in kinds if kind in order] == order
    assert AUDIO_DELTA not in kinds
    assert caller.events[-1]["response_id"] == of_type(caller.events, "response.done")[0]["response"]["id"]


async def test_the_sessions_formats_do_not_touch_rtp(caller):
    g711 = {"format": {"type": "audio/pcmu"}}
    await caller.update({"audio": {"input": g711, "output": g711}})
    caller.say(tones.say(range(5)))
    await caller.until("output_audio_buffer.stopped")
    await caller.until_silence()
    assert caller.ear.skipped(range(5)) == []


@pytest.mark.parametrize("after_done", [False, True])
@pytest.mark.parametrize("how", ["speech", "clear"])
async def test_an_interruption_cuts_the_item_to_what_was_played(caller, how, after_done):
    await caller.update({"audio": {"input": {"turn_detection": {"type": "server_vad", "create_response": False}}}})
    await caller.ask("sing 3" if after_done else "sing 30")
    await caller.until("response.done" if after_done else "output_audio_buffer.started")
    await caller.until_word(6)
    if how == "speech":
        caller.say(noise(600))
    else:
        await caller.send(*[{"type": "response.cancel"}] * (not after_done), CLEAR)
    truncated = await caller.until("conversation.item.truncated")
    await caller.until_silence()
    heard_ms = caller.ear.frames.total() * 20
    assert heard_ms <= truncated["audio_end_ms"] + 20 <= heard_ms + 40 * (caller.ear.latest + 1)
    assert caller.ear.latest == pytest.approx(truncated["audio_end_ms"] / tones.WORD_MS - 0.5, abs=0.7)
    assert caller.ear.latest < 14

    if how == "speech" and "input_audio_buffer.committed" not in types_of(caller.events):
        await caller.until("input_audio_buffer.committed")  # A response would wait for that, and answer the turn.
    await caller.ask("history")
    while "sing" not in (history := text_of(await caller.until("response.done"))):
        pass
    assert re.findall(r"word\d+", history) in (["word0"], ["word0", "word1"])
    assert [kind for kind in types_of(caller.events) if "output_audio_buffer" in kind] == [
        "output_audio_buffer.started",
        # A cancel stops the speech too, and a clear is always answered.
        *["output_audio_buffer.cleared"] * (2 if how == "clear" and not after_done else 1),
    ]


async def test_a_clear_with_nothing_playing_harms_nothing(caller):
    await caller.send(CLEAR)
    await caller.ask("sing 1")
    await caller.until("output_audio_buffer.stopped")
    assert not of_type(caller.events, "conversation.item.truncated")
    await caller.until_word(4)


async def test_replies_that_queue_are_played_one_after_the_other(caller):
    for _ in range(2):
        await caller.ask("sing 1")
        await caller.until("response.done")
    for _ in range(2):
        await caller.until("output_audio_buffer.stopped")
    await caller.until_silence()
    first, second = (done["response"]["id"] for done in of_type(caller.events, "response.done"))
    changes = [(e["type"][-7:], e["response_id"]) for e in caller.events if e["type"].startswith("output_audio_buffer")]
    assert changes == [("started", first), ("stopped", first), ("started", second), ("stopped", second)]
    assert caller.ear.repeated(range(5)) == list(range(5))


async def test_push_to_talk(caller):
    await caller.update(MANUAL)
    caller.say(tones.say(range(10, 13)))
    await caller.said()
    await caller.until_silence()
    await caller.send({"type": "input_audio_buffer.clear"})
    await caller.until("input_audio_buffer.cleared")
    caller.say(tones.say(range(3)))
    await caller.said()
    await caller.until_silence()
    await caller.send({"type": "input_audio_buffer.commit"}, {"type": "response.create"})
    await caller.until("output_audio_buffer.stopped")
    assert set(caller.ear.frames) == {0, 1, 2}


async def test_no_event_exceeds_the_channels_limit(stack, rtc):
    offer = re.sub(r"(?<=max-message-size:)\d+", "65536", await rtc.offer())
    await (caller := rtc).take_answer((await post(calls_url(stack.url), SDP | bearer(), content=offer)).text)
    await caller.until("session.created")
    await caller.update(MANUAL)
    clip = {"type": "input_audio", "audio": base64.b64encode(noise(2000)).decode()}
    await caller.send(
        user_text("", id="spoken") | {"item": {"id": "spoken", "type": "message", "role": "user", "content": [clip]}}
    )
    await caller.send({"type": "conversation.item.retrieve", "item_id": "spoken"})
    retrieved = await caller.until("conversation.item.retrieved")
    assert not retrieved["item"]["content"][0].get("audio")
    assert "omitted" not in retrieved

    assert (await caller.update({"instructions": "x" * 70_000}))["omitted"] == ["session.instructions"]
    await caller.ask("Still here.")
    assert text_of(await caller.until("response.done")) == "Still here."


@pytest.mark.parametrize("message", [b"\0\1", "not JSON", '{"type": "nothing.known"}'])
async def test_a_bad_message_gets_an_error_and_the_call_goes_on(caller, message):
    await caller.send(message)
    assert (await caller.receive())["type"] == "error"
    await caller.stored()


async def test_loss_and_jitter_keep_the_sample_clock_true_and_show_in_the_metrics(stack, api, rtc):
    async with LossyPath() as rtc.path:
        await rtc.open(stack.gateways[1].url, headers=bearer())
        await rtc.update({"audio": {"input": {"turn_detection": {"type": "server_vad", "create_response": False}}}})
        rtc.path.lose_every, rtc.path.jitter_s = 10, 0.05
        rtc.say(tones.say(range(20)))
        await rtc.until("input_audio_buffer.committed")
        rtc.path.lose_every, rtc.path.jitter_s = None, 0
        await rtc.send({"type": "response.create"})
        await rtc.until("output_audio_buffer.stopped")
        await rtc.until_silence()
    assert rtc.ear.skipped(range(20)) == []
    # The echo holds what the gateway made of the packets: its first and last tone are as far apart as they were sent.
    loud = [index for index, frame in enumerate(audio.split(bytes(rtc.heard), 20)) if audio.rms(frame) > 0.05]
    assert loud[-1] - loud[0] == pytest.approx(200, abs=3)

    async def figure(name):
        return float(re.search(rf"stayline_gateway_{name} (\S+)", await api.metrics())[1])

    for direction in ("in", "out"):
        lost = await eventually(lambda d=direction: figure(f'rtp_packets_lost_total{{direction="{d}"}}'))
        assert 5 < lost < await figure(f'rtp_packets_total{{direction="{direction}"}}')
        assert await figure(f'rtp_jitter_seconds_sum{{direction="{direction}"}}') > 0.01


async def test_a_sideband_listens_and_the_recording_has_what_was_played(stack, api, caller, wires):
    sideband = await wires(Sideband).join(stack.gateways[1].url, caller.session_id, audio=1)
    await caller.update({"audio": {"input": {"turn_detection": {"type": "server_vad", "create_response": False}}}})
    await caller.ask("sing 30")
    await caller.until_word(6)
    caller.say(tones.say(range(20, 23)))
    await caller.until("input_audio_buffer.committed")
    await sideband.until("input_audio_buffer.committed")
    assert {AUDIO_DELTA, "input_audio_buffer.delta", "output_audio_buffer.cleared"} <= set(types_of(sideband.events))

    await api.hang_up(caller.session_id)
    assert (await caller.ending())[0] == "call_hung_up"
    assert (await api.ended(caller.session_id))["end_reason"] == "hangup"
    said, played = map(words_in, await api.channels(caller.session_id))
    assert set(said.frames) == {20, 21, 22}
    assert played.skipped(range(caller.ear.latest)) == []
    assert played.frames.total() == pytest.approx(caller.ear.frames.total(), abs=15)


async def test_a_goodbye_is_heard_to_its_end_before_a_hang_up(api, caller):
    await caller.ask("sing 2")
    await caller.until("response.done")
    await api.hang_up(caller.session_id, after_speech=True)
    assert (await caller.ending())[0] == "call_hung_up"
    assert caller.ear.skipped(range(10)) == []
