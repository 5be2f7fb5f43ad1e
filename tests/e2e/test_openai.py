"""The rest of OpenAI's protocol, in GA and in beta, and the inputs that go wrong on other servers."""

import base64
import signal

import orjson
import pytest

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.domain.limits import MAX_RETAINED_SPEECH_MS
from tests.support.clients.wire import (
    AUDIO_DELTA,
    MANUAL,
    TRANSCRIBED,
    BetaWire,
    Wire,
    append,
    audio_of,
    of_type,
    text_of,
    tool_output,
    types_of,
    user_text,
)
from tests.support.engines import recital
from tests.support.sounds import noise, silence, tone, tone_quality
from tests.support.waiting import eventually

CREATE, CANCEL = {"type": "response.create"}, {"type": "response.cancel"}
COMMIT = {"type": "input_audio_buffer.commit"}


def truncate(item_id, audio_end_ms):
    return {"type": "conversation.item.truncate", "item_id": item_id, "content_index": 0, "audio_end_ms": audio_end_ms}


async def retrieve(wire, item_id):
    await wire.send({"type": "conversation.item.retrieve", "item_id": item_id})
    return (await wire.until("conversation.item.retrieved"))["item"]


async def retrieved_audio(wire, item_id):
    return base64.b64decode((await retrieve(wire, item_id))["content"][-1].get("audio", ""))


async def answer(wire, what, **overrides):
    await wire.ask(what, **overrides)
    return (await wire.until("response.done"))["response"]


async def settings_seen(wire, **overrides):
    return orjson.loads(text_of({"response": await answer(wire, "settings", **overrides)}))


class TestWhatGoesWrongElsewhere:
    async def test_chunks_of_an_odd_length_give_the_same_samples(self, stack, wire):
        await wire.open(stack.url, MANUAL)
        await wire.send(*(append(noise(500)[start : start + 4801]) for start in range(0, 24_000, 4801)))
        await answer(wire, b"")
        assert audio_of(wire.events) == noise(500)

    async def test_a_commit_of_40_ms_is_refused_and_they_stay(self, stack, wire):
        await wire.open(stack.url, MANUAL)
        await wire.send(append(noise(40)), COMMIT | {"event_id": "mine"})
        error = (await wire.receive())["error"]
        assert (error["code"], error["event_id"]) == ("input_audio_buffer_commit_empty", "mine")
        await answer(wire, noise(60, seed=1))
        assert audio_of(wire.events) == noise(40) + noise(60, seed=1)

    @pytest.mark.parametrize(("asked_ms", "acknowledged_ms", "kept"), [(9000, 2000, " word0 word1"), (0, 0, "")])
    async def test_a_truncation_past_the_end_or_at_zero(self, stack, wire, asked_ms, acknowledged_ms, kept):
        await wire.open(stack.url, MANUAL)
        await wire.send(truncate((await answer(wire, "recite 2"))["output"][0]["id"], asked_ms))
        assert (await wire.until("conversation.item.truncated"))["audio_end_ms"] == acknowledged_ms
        assert text_of({"response": await answer(wire, "history")}) == f"recite 2|{kept}"

    async def test_a_cancel_just_after_the_end(self, stack, wire):
        await answer(await wire.open(stack.url), "recite 2")
        await wire.send(CANCEL)
        error = (await wire.receive())["error"]
        assert (error["code"], error["message"][:19]) == ("response_cancel_not_active", "Cancellation failed")

    async def test_a_cancel_and_a_create_back_to_back(self, stack, wire):
        await wire.open(stack.url)
        await wire.ask("hang")
        await wire.send(CANCEL, CREATE)
        await wire.stored()
        created, (done,) = of_type(wire.events, "response.created"), of_type(wire.events, "response.done")
        assert (len(created), done["response"]["id"]) == (2, created[0]["response"]["id"])
        assert (done["response"]["status"], done["response"]["usage"]["total_tokens"]) == ("cancelled", 0)

    async def test_two_tool_outputs_each_followed_by_a_create(self, stack, wire):
        first, second = (await answer(await wire.open(stack.url), "call a b"))["output"]
        # This engine answers at once. A real one would still be at work when the second output comes.
        before = int(stack.field(wire, "input_seq"))
        (owner := stack.owner_of(wire)).signal(signal.SIGSTOP)
        try:
            # The worker's last read is still waiting, and takes the first write alone. Its next takes all the others.
            await wire.send({"type": "input_audio_buffer.clear"})
            await eventually(lambda: int(stack.field(wire, "input_seq")) > before)
            await wire.send(tool_output(first["call_id"], "A"), CREATE, tool_output(second["call_id"], "B"))
            await eventually(lambda: int(stack.field(wire, "input_seq")) >= before + 4)
            await wire.send(CREATE)
            await eventually(lambda: int(stack.field(wire, "input_seq")) >= before + 5)
        finally:
            owner.signal(signal.SIGCONT)
        assert (await wire.until("error"))["error"]["code"] == "conversation_already_has_active_response"
        assert text_of(await wire.until("response.done")) == "A|B"

    async def test_a_tool_output_sent_again_after_a_resume(self, stack, wire):
        (call,) = (await answer(await wire.open(stack.url), "call a"))["output"]
        await wire.send(tool_output(call["call_id"], "A"))
        await wire.stored()
        await wire.resume(stack.gateways[1].url)
        await wire.send(tool_output(call["call_id"], "A"), CREATE)
        assert text_of(await wire.until("response.done")) == "A"

    @pytest.mark.parametrize("law", ["ulaw", "alaw"])
    @pytest.mark.parametrize("kind", [Wire, BetaWire])
    async def test_g711_stays_after_an_update_of_something_else(self, stack, wires, kind, law):
        wire, telephone, named = wires(kind), AudioFormat(law, 8000), {"type": f"audio/pcm{law[0]}"}
        settings = {"audio": {"input": {"format": named, "turn_detection": None}, "output": {"format": named}}}
        if kind is BetaWire:
            settings = {
                "input_audio_format": f"g711_{law}",
                "output_audio_format": f"g711_{law}",
                "turn_detection": None,
            }
        chosen = (await wire.open(stack.url, settings)).events[-1]["session"]
        assert (await wire.update({"instructions": "new"}))["session"] == chosen | {"instructions": "new"}
        await answer(wire, convert(tone(1000), NATIVE, telephone))
        level, noise_db = tone_quality(convert(audio_of(wire.events), telephone, NATIVE))
        assert (len(audio_of(wire.events)), level, noise_db < -30) == (8000, pytest.approx(0.5, rel=0.05), True)
        assert (
            len(await retrieved_audio(wire, of_type(wire.events, "input_audio_buffer.committed")[0]["item_id"])) == 8000
        )

    async def test_an_update_in_mid_reply_that_repeats_the_voice(self, stack, wire):
        await wire.open(stack.url, {"audio": {"output": {"voice": "marin"}}})
        await wire.ask("recite 60")
        await wire.until(AUDIO_DELTA)
        await wire.update(
            {"instructions": "new", "audio": {"output": {"voice": "marin", "format": {"type": "audio/pcmu"}}}}
        )
        await wire.until_audio(5000)
        assert audio_of(wire.events)[: 5000 * 48] == b"".join(phrase.audio for phrase in recital(5))
        await wire.send(CANCEL)
        await wire.until("response.done")
        seen = await settings_seen(wire)
        assert (seen["instructions"], seen["voice"], seen["output_encoding"]) == ("new", "marin", "ulaw")

    async def test_fields_that_we_do_not_know_are_ignored_in_every_event(self, stack, wire):
        odd = {"unheard_of": {"x": [1]}}
        detection = {"type": "semantic_vad", "create_response": False, **odd}
        part = {"type": "input_text", "text": "recite 2", **odd}
        await wire.open(stack.url)
        await wire.send(
            {
                "type": "session.update",
                "session": {"audio": {"input": {"turn_detection": detection, **odd}}, **odd},
                **odd,
            },
            append(silence(200), **odd),
            COMMIT | odd,
            {"type": "input_audio_buffer.clear", **odd},
            user_text("", id="mine", content=[part], **odd) | odd,
            {"type": "conversation.item.retrieve", "item_id": "mine", **odd},
            CREATE | odd | {"response": {"tools": [{"name": "f", **odd}], **odd}},
        )
        item_id = (await wire.until("response.done"))["response"]["output"][0]["id"]
        await wire.send(truncate(item_id, 5) | odd, {"type": "conversation.item.delete", "item_id": item_id, **odd})
        await wire.send({"type": "output_audio_buffer.clear", **odd}, user_text("hang"), CREATE, CANCEL | odd)
        assert (await wire.until("response.done"))["response"]["status"] == "cancelled"

    async def test_own_ids_root_and_metadata(self, stack, wire):
        await wire.open(stack.url)
        await wire.send(user_text("second", id="b"), user_text("first", id="a") | {"previous_item_id": "root"})
        response = await answer(wire, "history", metadata={"k": "v"})
        added = [(e["item"]["id"], e["previous_item_id"]) for e in of_type(wire.events, "conversation.item.added")[:2]]
        assert (added, text_of({"response": response})) == ([("b", None), ("a", None)], "first|second")
        assert response["metadata"] == of_type(wire.events, "response.created")[0]["response"]["metadata"] == {"k": "v"}


async def test_a_function_call_has_openais_events_in_openais_order(stack, wire):
    tool = {"type": "function", "name": "a", "description": "d", "parameters": {"type": "object"}}
    await wire.open(stack.url, {"tools": [tool], "tool_choice": {"type": "function", "name": "a"}})
    assert wire.events[-1]["session"]["tools"] == [tool]
    (call,) = (await answer(wire, "call a"))["output"]
    assert types_of(wire.events[-7:]) == [
        "response.output_item.added",
        "conversation.item.added",
        "response.function_call_arguments.delta",
        "response.function_call_arguments.done",
        "response.output_item.done",
        "conversation.item.done",
        "response.done",
    ]
    assert wire.events[-5]["delta"] == wire.events[-4]["arguments"] == call["arguments"] == '{"asked":"call a"}'


async def test_overrides_hold_for_one_response_and_usage_is_the_engines(stack, wire):
    await wire.open(stack.url, {"instructions": "session", "audio": {"output": {"speed": 1.25}}})
    overrides = {"instructions": "once", "max_output_tokens": 9, "tools": [{"name": "f"}], "tool_choice": "required"}
    assert overrides.items() <= (await settings_seen(wire, **overrides)).items()
    seen = await settings_seen(wire)
    assert (seen["instructions"], seen["tools"], seen["speed"]) == ("session", [], 1.25)
    usage = wire.events[-1]["response"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]) == (3, 4, 7)


async def test_a_response_out_of_band_runs_during_another_and_stays_out_of_the_conversation(stack, wire):
    await wire.open(stack.url)
    await wire.send(user_text("hang", id="asked"), CREATE)
    context = [{"type": "item_reference", "id": "asked"}, user_text("history")["item"]]
    await wire.send(CREATE | {"response": {"conversation": "none", "input": context, "output_modalities": ["text"]}})
    done = await wire.until("response.done")
    assert (text_of(done), done["response"]["conversation_id"]) == ("hang", None)
    assert len(of_type(wire.events, "conversation.item.added")) == 1
    await wire.send(CANCEL)
    assert (await wire.until("response.done"))["response"]["conversation_id"].startswith("conv_")


class TestItemAudio:
    async def test_both_sides_are_retrieved_with_it_and_the_assistant_as_far_as_it_was_played(self, stack, wire):
        response = await answer(await wire.open(stack.url, MANUAL), noise(500))
        turn_id, reply_id = (
            of_type(wire.events, "input_audio_buffer.committed")[0]["item_id"],
            response["output"][0]["id"],
        )
        assert "audio" not in response["output"][0]["content"][0]
        assert await retrieved_audio(wire, turn_id) == await retrieved_audio(wire, reply_id) == noise(500)
        await wire.send(truncate(reply_id, 200))
        assert await retrieved_audio(wire, reply_id) == noise(500)[: 200 * 48]

    async def test_an_item_can_bring_its_own_and_leaves_the_buffer_alone(self, stack, wire):
        await wire.open(stack.url, MANUAL)
        part = {"type": "input_audio", "audio": base64.b64encode(noise(300, seed=1)).decode()}
        await wire.send(append(noise(100)), user_text("", id="mine", content=[part]), append(noise(100, seed=2)))
        assert (await wire.until(TRANSCRIBED))["item_id"] == "mine"
        await answer(wire, b"")
        assert audio_of(wire.events) == noise(300, seed=1) + noise(100) + noise(100, seed=2)
        assert await retrieved_audio(wire, "mine") == noise(300, seed=1)

    async def test_only_the_latest_minute_is_kept(self, stack, wire):
        await wire.open(stack.url, MANUAL)
        await wire.send(append(noise(200)), COMMIT, append(silence(MAX_RETAINED_SPEECH_MS - 100)), COMMIT)
        await wire.stored()
        old, new = (event["item_id"] for event in of_type(wire.events, "input_audio_buffer.committed"))
        assert (await retrieved_audio(wire, old), await retrieved_audio(wire, new)) == (
            b"",
            silence(MAX_RETAINED_SPEECH_MS - 100),
        )


async def test_a_caller_who_says_nothing_is_prompted(stack, wire):
    await wire.open(stack.url, {"audio": {"input": {"turn_detection": {"type": "server_vad", "idle_timeout_ms": 300}}}})
    timeout = await wire.until("input_audio_buffer.timeout_triggered")
    assert (await wire.receive())["item_id"] == timeout["item_id"]
    await wire.until("response.done")
    await wire.hang_up()


@pytest.mark.parametrize("kind", [Wire, BetaWire])
async def test_a_transcription_session(stack, wires, kind):
    wire = await wires(kind).open(stack.url, intent="transcription")
    assert wire.events[0]["session"]["object"] == "realtime.transcription_session"
    name, session = "session", {"type": "transcription", "audio": {"input": {"transcription": {"language": "de"}}}}
    if kind is BetaWire:
        name, session = "transcription_session", {"input_audio_transcription": {"language": "de"}}
    await wire.send({"type": f"{name}.update", "session": session})
    assert '"language":"de"' in orjson.dumps(await wire.until(f"{name}.updated")).decode()
    await wire.speak(noise(320) + silence(640))
    await wire.until(TRANSCRIBED)
    await wire.send(CREATE)
    assert (await wire.receive())["error"]["code"] == "unsupported_in_transcription_session"
    assert "response.created" not in types_of(wire.events)


async def test_a_beta_turn_has_betas_names(stack, wires):
    wire = await wires(BetaWire).open(stack.url, {"input_audio_transcription": None, "temperature": 0.8})
    await wire.speak(noise(320) + silence(640))
    response = (await wire.until("response.done"))["response"]
    assert list(dict.fromkeys(types_of(wire.events[4:]))) == [
        "input_audio_buffer.committed",
        "conversation.item.created",
        "response.created",
        "response.output_item.added",
        "response.content_part.added",
        "response.audio.delta",
        "response.audio.done",
        "response.audio_transcript.done",
        "response.content_part.done",
        "response.output_item.done",
        "response.done",
    ]
    assert (response["output"][0]["content"][0]["type"], response["temperature"]) == ("audio", 0.8)
    assert (await answer(wire, "hi", modalities=["text"]))["output"][0]["content"] == [{"type": "text", "text": "hi"}]


async def test_a_resume_keeps_the_sessions_dialect_whatever_the_socket_asks_for(stack, wires):
    beta, plain = await wires(BetaWire).open(stack.url), wires(BetaWire)
    await Wire.dial(plain, stack.url, resume_token=beta.token)
    assert (await plain.receive())["session"]["modalities"] == ["text", "audio"]
