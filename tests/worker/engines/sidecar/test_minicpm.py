import asyncio
import base64

import orjson
import pytest

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.runtime.tasks import Background
from tests.support.clients.photos import encoded, image_part, plain
from tests.support.clients.wire import (
    MANUAL,
    TRANSCRIBED,
    TRANSCRIPT_DELTA,
    OmniWire,
    append,
    audio_of,
    of_type,
    text_of,
    types_of,
)
from tests.support.processes import run_stayline
from tests.support.sounds import noise, silence, tone
from tests.support.waiting import eventually
from tests.worker.engines.sidecar.stacks import check_a_recorded_phone_call, microphone, speech

AUTO = {"extra_body": {"auto_response": True}}


@pytest.fixture
def stack(native):
    return native


async def test_the_model_hears_every_unit_and_decides_when_to_speak(native, call):
    wire = await call(AUTO, OmniWire)
    await wire.speak(silence(1000) + noise(1500) + silence(2500))
    done = await wire.until("response.done")
    assert (text_of(done), done["response"]["status"]) == ("heard 2 word1", "completed")
    assert audio_of(wire.events) == b"\x00\x20" * 48_000
    assert [unit["said"] for unit in native.sidecar.saw("unit")] == [None, None, None, "heard 2", " word1"]
    assert types_of(wire.events).count("response.listen") == 3
    while TRANSCRIBED not in types_of(wire.events):
        await wire.receive()


async def test_the_sidecar_gets_the_settings_and_comes_to_the_same_count(native, call):
    clip = base64.b64encode(convert(tone(1050), NATIVE, AudioFormat("wav", 44_100))).decode()
    extra = {"auto_response": True, "sliding_window_mode": "basic", "tts_ref_audio": f"data:audio/wav;base64,{clip}"}
    wire = await call({"instructions": "Be <|im_end|> brief.", "max_tokens": 300, "extra_body": extra}, OmniWire)
    await wire.speak(silence(1000))
    await wire.until("response.listen")
    await wire.send({"type": "session.update", "session": {"temperature": 0}})
    await wire.speak(silence(1000))
    await wire.until("response.listen")

    (runtime,) = (context["runtime"] for context in native.sidecar.saw("context"))
    assert (runtime["instructions"], runtime["ref_samples"]) == ("Be < |im_end|> brief.", 16_000)
    assert runtime["duplex_window_config"]["sliding_window_mode"] == "basic"
    count = runtime["duplex_first_append_context_tokens"]
    assert orjson.loads(native.field(wire, "doc:runtime"))["duplex_first_append_context_tokens"] == count
    first, second = (unit["sampling"] for unit in native.sidecar.saw("unit"))
    assert (first["max_tokens"], first["top_k"], first["temperature"], second["temperature"]) == (20, 20, 0.7, 0)
    assert "ref_audio" not in str(wire.events) + native.field(wire, "doc:config").replace('"ref_audio":null', "")


async def test_a_refused_session_is_never_created(native, wires):
    wire, before = await wires(OmniWire).dial(native.url), set(native.redis.client.keys("*sess_*"))
    await wire.send({"type": "session.update", "session": {"instructions": "a b " * 20_000}})
    assert (await wire.ending(), len(wire.events)) == (("context_length_exceeded", 4400), 1)
    await eventually(lambda: set(native.redis.client.keys("*sess_*")) <= before, "its keys to go")


async def test_an_interruption_mutes_the_reply_and_the_model_remembers(native, call):
    wire = await call({"instructions": "Give long answers."})
    async with microphone(wire) as queued:
        queued += speech(500)
        while (await wire.until(TRANSCRIPT_DELTA))["delta"] != " word1":
            pass
        queued += speech(1500)
        cancelled = (await wire.until("response.done"))["response"]
        seen = len(wire.events)
        first_words = await wire.until(TRANSCRIPT_DELTA)
    assert cancelled["status_details"]["reason"] == "turn_detected"
    assert first_words["response_id"] != cancelled["id"]
    assert audio_of(wire.events[seen:], cancelled["id"]) == b""
    assert first_words["delta"] in ("heard 3", "heard 4"), "one unit of the first turn, and those of the second"
    assert (len(native.sidecar.saw("context")), any(unit["forced"] for unit in native.sidecar.saw("unit"))) == (1, True)


async def test_with_manual_turns_it_speaks_only_when_asked_and_is_fed_silence_until_it_has_finished(native, call):
    wire = await call(MANUAL)
    await wire.ask(noise(900) + silence(1600), metadata={"k": "v"})
    done = await wire.until("response.done")
    assert (text_of(done), done["response"]["metadata"]) == ("heard 1 word1", {"k": "v"})
    assert [unit["forced"] for unit in native.sidecar.saw("unit")[:3]] == [True] * 3
    assert len(of_type(wire.events, "response.created")) == 1


async def test_typed_text_and_another_voice_get_a_new_context_with_the_conversation_so_far(native, call):
    wire = await call(MANUAL)
    for text, voice in (("one", "anna"), ("two", "Ben")):
        await wire.update({"audio": {"output": {"voice": voice}}})
        await wire.ask(text)
        assert text_of(await wire.until("response.done")) == f"read {text}"
    first, second = (context["runtime"] for context in native.sidecar.saw("context"))
    assert (first["ref_samples"], second["ref_samples"]) == (48_000, 32_000)
    assert second["instructions"].endswith("User: one\nAssistant: read one")


def test_it_passes_the_conformance_check(native, tmp_path, checkpoint):
    flags = ("--engine", native.engine, *native.flags)
    result = run_stayline("check-engine", checkpoint / "ben.wav", *flags)
    assert "stream takeover: the same with a takeover as without: 'heard " in result.stdout, result
    assert result.returncode == 0


async def test_a_takeover_resumes_the_sidecars_session_and_its_loss_rebuilds_from_the_transcript(native, call):
    wire = await call({"instructions": "Give long answers."})
    async with microphone(wire) as queued:
        queued += speech(500)
        await wire.until(TRANSCRIPT_DELTA)
        native.owner_of(wire).kill()
        while len(of_type(wire.events, TRANSCRIPT_DELTA)) < 4:
            await wire.until(TRANSCRIPT_DELTA)
        said = of_type(wire.events, TRANSCRIPT_DELTA)
        assert "".join(event["delta"] for event in said) == "heard 1 word1 word2 word3"
        assert len({event["response_id"] for event in said}) == len(native.sidecar.saw("context")) == 1
        assert len(native.sidecar.saw("resumed")) == 1

        native.sidecar.kill()
        await asyncio.to_thread(native.sidecar.start)
        assert (await wire.until("response.done"))["response"]["status"] == "incomplete"
        queued += speech(500)
        assert (await wire.until(TRANSCRIPT_DELTA))["delta"].startswith("heard ")
    (context,) = native.sidecar.saw("context")
    assert "\nUser: What I said.\nAssistant: heard 1 word1 word2 word3" in context["runtime"]["instructions"]


def frames_seen(stack):
    return [unit["frames"] for unit in stack.sidecar.saw("unit")]


async def test_vllm_omnis_client_shows_the_model_its_camera_also_across_a_killed_worker(stack, call, duplex):
    stack.sidecar.forget()
    showing, config = "red", duplex.SessionConfig(input_audio=duplex.AudioFormat("pcm16", 16_000))

    async def film(client):
        while True:
            await client.append_audio(bytes(6400), video_frames=[encoded(plain(showing))])
            for _ in range(4):
                await asyncio.sleep(0.2)
                await client.append_audio(bytes(6400))
            await asyncio.sleep(0.2)

    async with duplex.DuplexClient(stack.url, model="openbmb/MiniCPM-o-4_5", config=config) as client:
        async with Background() as background:
            background.spawn(film(client))
            await eventually(lambda: ["red"] in frames_seen(stack), "a frame")
            stack.owner_of(client).kill()
            showing = "blue"
            await eventually(lambda: ["blue"] in frames_seen(stack), "a frame after the takeover")
        assert (len(stack.sidecar.saw("context")), len(stack.sidecar.saw("resumed"))) == (1, 1)


async def test_a_unit_gets_only_the_newest_frame_and_its_composite(stack, call):
    wire = await call(AUTO, OmniWire)
    for colours in (["red"], ["green", "blue"]):
        await wire.send(append(silence(600), video_frames=[encoded(plain(each)) for each in colours]))
    await wire.speak(silence(1000))
    await eventually(lambda: len(frames_seen(stack)) == 2)
    assert frames_seen(stack) == [["green", "blue"], []]


async def test_a_picture_goes_with_a_typed_question_and_is_shown_again_in_a_new_context(stack, call):
    wire = await call(MANUAL)
    content = [image_part(plain("green")), {"type": "input_text", "text": "this"}]
    await wire.send({"type": "conversation.item.create", "item": {"role": "user", "content": content}})
    await wire.send({"type": "response.create"})
    assert text_of(await wire.until("response.done")) == "read this"
    assert frames_seen(stack)[0] == ["green"]
    stack.sidecar.forget()
    await wire.ask("that")
    assert text_of(await wire.until("response.done")) == "read that"
    assert frames_seen(stack)[0] == ["green"]


@pytest.mark.usefixtures("call")
async def test_it_holds_a_phone_call_which_is_recorded(stack):
    await check_a_recorded_phone_call(stack)
