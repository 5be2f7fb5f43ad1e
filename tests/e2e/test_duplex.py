"""The two duplex dialects, over real processes."""

import base64
import io

import numpy as np
import pytest
import soundfile

from stayline import audio
from tests.support.clients.wire import (
    AUDIO_DELTA,
    TRANSCRIPT_DELTA,
    FlatWire,
    OmniWire,
    append,
    audio_of,
    of_type,
    tool_output,
    types_of,
)
from tests.support.sounds import noise, silence, tone, tone_quality
from tests.support.waiting import eventually

COMMIT, CLOSE = {"type": "input.commit"}, {"type": "session.close"}
AUTO = {"extra_body": {"auto_response": True}}
both = pytest.mark.parametrize("kind", [FlatWire, OmniWire])


def text(words):
    return {"type": "input.text.append", "text": words}


def code_of(error):
    return error.get("code") or error["error"]["code"]


def distinct(events):
    return list(dict.fromkeys(types_of(events)))


async def history(wire):
    seen = len(wire.events)
    await wire.send(text("history"), COMMIT)
    await wire.until("response.done")
    deltas = of_type(wire.events[seen:], TRANSCRIPT_DELTA if isinstance(wire, OmniWire) else AUDIO_DELTA)
    return "".join(event.get("text", event.get("delta")) for event in deltas)


class TestFlat:
    async def test_a_turn_with_the_default_formats(self, stack, wires):
        wire = await wires(FlatWire).dial(stack.url)
        await wire.send({"type": "session.create"}, append(tone(500, 16_000)), COMMIT)
        wire.adopt(await wire.receive())
        done = await wire.until("response.done")
        assert distinct(wire.events[1:]) == [
            "input.committed",
            "response.created",
            "response.speak",
            AUDIO_DELTA,
            done["type"],
        ]
        assert all((event["session_id"], event["epoch"]) == (wire.session_id, 0) for event in wire.events[1:])
        deltas = of_type(wire.events, AUDIO_DELTA)
        files = [soundfile.read(io.BytesIO(base64.b64decode(delta["audio"])), dtype="int16") for delta in deltas]
        assert {(rate, delta["format"]) for (_, rate), delta in zip(files, deltas, strict=True)} == {(24_000, "wav")}
        assert tone_quality(np.concatenate([samples for samples, _ in files]).tobytes())[1] < -60
        assert (deltas[-1]["audio_duration_ms"], done["playback"]["sent_ms"]) == (500, 500)

    async def test_a_reply_in_text(self, stack, wires):
        wire = await wires(FlatWire).open(stack.url, {"modalities": ["text"]})
        await wire.send({"type": "push_text", "text": "Good "}, {"type": "input_text.append", "text": "day"}, COMMIT)
        assert (await wire.receive())["message"] == {"role": "user", "content": "Good day"}
        assert (await wire.until("response.text.delta"))["delta"] == "Good day"
        assert (await wire.until("response.done"))["committed"]

    @pytest.mark.parametrize(
        ("first", "code"),
        [
            ({"type": "input.commit"}, "bad_event"),
            ("{", "invalid_json"),
            ({"type": "session.create", "response_format": "mp3"}, "unsupported_audio_format"),
            ({"type": "session.resume"}, "invalid_session_resume"),
        ],
    )
    async def test_a_bad_handshake_ends_the_connection_with_a_flat_error(self, stack, wires, first, code):
        wire = await wires(FlatWire).dial(stack.url)
        await wire.send(first)
        assert await wire.ending() == (code, 4400)
        assert isinstance(wire.events[0]["error"], str)

    async def test_a_cancelled_response_ends_with_audio_cancelled_alone(self, stack, wires):
        wire = await wires(FlatWire).open(stack.url)
        await wire.send(text("hang"), COMMIT)
        created = await wire.until("response.created")
        (cancelled,) = await wire.exchange({"type": "response.cancel"})
        expected = {"type": "audio.cancelled", "response_id": created["response_id"], "cancelled_epoch": 0, "epoch": 1}
        assert expected.items() <= cancelled.items()

    async def test_signals_carry_what_the_dialect_has_no_event_for(self, stack, wires):
        def signal(event, **payload):
            return {"type": "turn.signal", "event": event, "payload": payload}

        item = {"id": "a", "role": "user", "content": [{"type": "input_text", "text": "hi"}]}
        said = await (await wires(FlatWire).open(stack.url)).exchange(
            signal("session.update", instructions="new"),
            signal("conversation.item.create", item=item),
            signal("conversation.item.delete", item_id="a"),
            signal("user_started"),
        )
        assert (said[0]["session"]["instructions"], said[1]["created"], said[2]["deleted"]) == ("new", True, True)
        assert (said[3]["type"], said[3]["turn_state"]) == ("turn.event", "user_speaking")

    async def test_a_failed_response_still_ends(self, stack, wires):
        stack.expects_traceback = True
        wire = await wires(FlatWire).open(stack.url)
        await wire.send(text("raise"), COMMIT)
        assert (await wire.until("error"))["code"] == "engine_error"
        assert (await wire.receive())["status_details"] == {"type": "failed", "reason": "engine_error"}


class TestProjection:
    async def test_a_turn(self, stack, wires):
        wire = await wires(OmniWire).open(stack.url)
        assert wire.events[0]["session"] == wire.events[1]["session"]
        await wire.send(append(noise(200)), {"type": "input_audio_buffer.commit", "response_create": True})
        await wire.until("rate_limits.updated")
        assert distinct(wire.events[2:]) == [
            "input_audio_buffer.speech_started",
            "input_audio_buffer.speech_stopped",
            "conversation.item.added",
            "conversation.item.created",
            "input_audio_buffer.committed",
            "conversation.item.done",
            "response.created",
            "response.output_item.added",
            "response.content_part.added",
            "response.speak",
            AUDIO_DELTA,
            TRANSCRIPT_DELTA,
            "response.output_audio.done",
            "response.output_audio_transcript.done",
            "response.content_part.done",
            "response.output_item.done",
            "response.done",
            "rate_limits.updated",
        ]
        assert [event.get("server_event_seq", 0) for event in wire.events] == list(range(len(wire.events)))
        delta = of_type(wire.events, AUDIO_DELTA)[-1]
        assert (delta["item_id"], delta["sample_rate_hz"]) == (f"item_{delta['response_id']}", 24_000)
        assert (delta["metadata"]["audio_duration_ms"], audio_of(wire.events)) == (200, noise(200))

    async def test_a_model_in_the_url_opens_the_session_at_once(self, stack, wires):
        wire = await wires(OmniWire).dial(stack.url, model="openbmb/MiniCPM-o-4_5")
        assert types_of([await wire.receive(), await wire.receive()]) == ["session.created", "session.updated"]
        names = ("openbmb/MiniCPM-o-4_5", "scripted", "other")
        updates = [{"type": "session.update", "session": {"model": name}} for name in names]
        *accepted, refused = await wire.exchange(*updates)
        assert (types_of(accepted), code_of(refused)) == (["session.updated"] * 2, "model_update_unsupported")

    async def test_any_other_first_event_opens_a_default_session_and_runs_in_it(self, stack, wires):
        said = await (await wires(OmniWire).dial(stack.url)).exchange({"type": "input_audio_buffer.clear"})
        assert types_of(said) == ["session.created", "session.updated", "input_audio_buffer.cleared"]

    async def test_float_input_and_another_output_rate(self, stack, wires):
        settings = {"input_audio_format": "pcm_f32le", "sample_rate_hz": 16_000, **AUTO}
        wire = await wires(OmniWire).open(stack.url, settings | {"audio": {"output": {"sample_rate_hz": 22_050}}})
        await wire.send(append(audio.to_float(tone(1000, 16_000)).tobytes()), COMMIT)
        await wire.until("response.done")
        assert {delta["sample_rate_hz"] for delta in of_type(wire.events, AUDIO_DELTA)} == {22_050}
        assert (len(audio_of(wire.events)), tone_quality(audio_of(wire.events), 22_050)[1] < -60) == (44_100, True)

    async def test_clearing_the_output_is_told_before_the_response_ends(self, stack, wires):
        wire = await wires(OmniWire).open(stack.url)
        await wire.send(text("hang"), COMMIT)
        await wire.until("response.created")
        cleared, done, _ = await wire.exchange({"type": "output_audio_buffer.clear"})
        assert cleared["type"] == "output_audio_buffer.cleared"
        assert done["response"]["status_details"] == {"type": "cancelled", "reason": "output_audio_buffer_clear"}

    async def test_a_reply_with_nothing_to_say_is_a_decision_to_listen(self, stack, wires):
        wire = await wires(OmniWire).open(stack.url)
        await wire.send(text("recite 0"), COMMIT)
        assert (await wire.until("response.listen"))["response_id"] == (await wire.receive())["response_id"]


@both
class TestBoth:
    async def test_in_auto_mode_each_frame_comes_back_at_once(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url, AUTO)
        for frame in (noise(20), silence(20), noise(20, seed=1)):
            await wire.send(append(frame))
            assert audio_of([await wire.until(AUDIO_DELTA)]) == frame
        await wire.send({"type": "input_audio_buffer.commit"})
        await wire.until("response.done")
        assert (await wire.stored())["turn_id"] == 1

    async def test_one_mailbox_keeps_the_order_and_a_cancel_does_not_overtake(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url)
        await wire.send(*[text("hang"), COMMIT, {"type": "response.cancel"}, {"type": "session.heartbeat"}] * 20)
        assert [(await wire.until("session.heartbeat_ack"))["session"]["epoch"] for _ in range(20)] == list(
            range(1, 21)
        )

    @pytest.mark.parametrize(
        ("event", "code"),
        [
            ({"type": "nonsense"}, "unknown_event"),
            ({"type": "input.text.append", "text": 5}, "bad_event"),
            ({"type": "turn.signal"}, "bad_event"),
            ({"type": "playback.ack", "played_ms": "soon"}, "bad_event"),
            ({"type": "playback.ack", "played_ms": 1, "response_id": "a", "item_id": "b"}, "playback_item_mismatch"),
            (append(b"ab", sample_rate_hz=7), "bad_event"),
            (append(b"ab", format="wav"), "bad_audio"),
            (append(b"") | {"audio": "!"}, "bad_audio"),
            (append(b"ab", format="opus"), "unsupported_audio_format"),
            (append(b"", video_frames=["x"]), "invalid_video_frames"),
            (COMMIT, "input_audio_buffer_empty"),
            ({"type": "response.cancel"}, "response_not_active"),
            ({"type": "conversation.item.delete"}, "missing_item_id"),
            ({"type": "conversation.item.retrieve", "item_id": "x"}, "item_not_found"),
            (tool_output("unknown", "x"), "invalid_function_call_output"),
            ({"type": "session.event_ack", "server_event_seq": 99}, "invalid_event_ack"),
            ({"type": "session.event_ack", "server_event_seq": True}, "invalid_event_ack"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    async def test_an_error_has_the_protocols_code_and_the_session_goes_on(self, stack, wires, kind, event, code):
        wire = await wires(kind).open(stack.url)
        (error,) = await wire.exchange(event, {"type": "session.event_ack", "server_event_seq": wire.last_seq})
        assert code_of(error) == code
        await wire.hang_up()

    async def test_history_has_what_was_acknowledged_even_after_the_next_turn_began(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url)
        await wire.send(text("recite 30"), COMMIT)
        response_id = (await wire.until("response.done"))["response_id"]
        ack = {"type": "playback.ack", "response_id": response_id, "played_ms": 1000}
        await wire.send(ack, {"type": "barge_in"}, text("next"), COMMIT)
        await wire.until("response.done")
        assert types_of(await wire.exchange(ack | {"played_ms": 2000}))[-1] == "playback.acknowledged"
        assert await history(wire) == "recite 30| word0 word1|next|next"

    async def test_a_backchannel_does_not_stop_the_reply_and_speech_does(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url, {"overlap_policy": "barge_in_on_speech"})
        await wire.send(text("hang"), COMMIT)
        await wire.until("response.created")
        (decision,) = await wire.exchange(append(noise(200), transcript="Okay."))
        assert (decision["type"], decision["reason"]) == ("overlap.decision", "short_ack_transcript")
        decision, ending, *_ = await wire.exchange(append(noise(200, seed=1)))
        assert (decision["action"], ending["type"] in ("audio.cancelled", "response.done")) == ("barge_in", True)
        await wire.send(COMMIT)
        await wire.until("response.done")
        assert audio_of(wire.events) == noise(200, seed=1)

    async def test_a_close_is_answered_and_final(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url)
        await wire.send(text("hang"), COMMIT, CLOSE)
        assert await wire.ending() == (None, 1000)
        assert (wire.events[-1]["type"], wire.events[-1]["reason"]) == ("session.closed", "client_close")
        await wire.dial(stack.url, resume_token=wire.token, last_seq=wire.last_seq)
        assert await wire.ending() == ("session_resume_expired", 4404)

    async def test_a_client_that_sends_nothing_is_closed(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url, {"idle_timeout_s": 0.5})
        assert (await wire.ending(), wire.events[-1]["reason"]) == ((None, 1000), "timeout")

    async def resume(self, stack, wire, old):
        await wire.dial(stack.gateways[1].url, autostart=0)
        cursor = {"resume_token": old.token, "last_received_server_event_seq": old.last_seq}
        await wire.send({"type": "session.resume", "session_id": old.session_id, **cursor})
        return await wire.receive()

    async def test_a_resume_replaces_the_old_socket_and_a_lost_answer_locks_nobody_out(self, stack, wires, kind):
        old = await wires(kind).open(stack.url)
        resumed = await self.resume(stack, wires(kind), old)
        assert (resumed["session"]["id"], resumed["attachment_generation"]) == (old.session_id, 2)
        assert "server_event_seq" not in resumed
        await old.ending()
        assert (old.events[-1]["type"], old.events[-1]["attachment_generation"]) == ("session.replaced", 1)
        assert (await self.resume(stack, wires(kind), old))["attachment_generation"] == 3

    async def test_a_replay_leaves_out_stale_audio_and_counts_it(self, stack, wires, kind):
        old, before = await wires(kind).open(stack.url), wires(kind)
        before.token, before.session_id, before.last_seq = old.token, old.session_id, old.last_seq
        await old.send(text("recite 30"), COMMIT)
        await old.until("response.done")
        await old.exchange({"type": "barge_in"})
        await self.resume(stack, new := wires(kind), before)
        await new.until("session.heartbeat_ack")
        assert (audio_of(new.events), len(of_type(new.events, "response.done"))) == (b"", 1)
        left_out = old.last_seq - before.last_seq - (len(new.events) - 1)
        assert (await new.stored())["stale_output_dropped"] == left_out >= 150

    async def test_a_response_belongs_to_the_session_and_runs_on_without_a_socket(self, stack, wires, kind):
        wire = await wires(kind).open(stack.url)
        await wire.send(append(noise(600)), COMMIT)
        await wire.until(AUDIO_DELTA)
        wire.drop()
        await eventually(lambda: stack.field(wire, "doc:responses") == "{}", "the response to end")
        await wire.resume(stack.gateways[1].url)
        await wire.until("response.done")
        assert audio_of(wire.events) == noise(600)


async def test_acknowledgements_do_not_keep_a_muted_turn_open(stack, wires):
    wire = await wires(OmniWire).open(stack.url, {"turn_detection": {"type": "server_vad"}})
    await wire.speak(noise(500))
    while "input_audio_buffer.speech_stopped" not in types_of(wire.events):
        await wire.exchange(*[{"type": "playback.ack", "played_ms": 0}] * 5)


@pytest.mark.parametrize("seconds", [0, True, "5", 3601])
async def test_a_time_for_tools_that_is_no_such_time_is_refused(stack, wires, seconds):
    wire = await wires(OmniWire).dial(stack.url)
    await wire.send({"type": "session.update", "session": {"extra_body": {"tool_result_timeout_s": seconds}}})
    assert await wire.ending() == ("invalid_tool_result_timeout", 4400)
