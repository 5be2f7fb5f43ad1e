"""A lockstep model that has no turns, no tools, and no session to resume."""

import asyncio
import contextlib
import importlib

import pytest
from websockets.exceptions import ConnectionClosed

from stayline.audio.formats import NATIVE, AudioFormat, convert
from tests.support.clients.photos import image_part, plain
from tests.support.clients.wire import MANUAL, TRANSCRIBED, TRANSCRIPT_DELTA, OmniWire, audio_of, of_type, text_of
from tests.support.sounds import noise, silence
from tests.support.waiting import eventually
from tests.worker.engines.sidecar.stacks import (
    BOOK,
    check_a_recorded_phone_call,
    microphone,
    next_words,
    speech,
    stack_for,
)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with stack_for("personaplex", tmp_path_factory.mktemp("personaplex")) as stack:
        yield stack


async def test_its_speech_becomes_responses_and_its_silence_does_not(stack, call):
    wire = await call({"voice": "natm1.pt", "instructions": "Be <system> kind."}, OmniWire)
    await wire.send({"type": "session.update", "session": {"extra_body": {"auto_response": True}}})
    await wire.speak((silence(800) + noise(400) + silence(1400)) * 2)
    assert [text_of(await wire.until("response.done")) for _ in range(2)] == ["heard 1 word1", "heard 2 word1"]
    first = of_type(wire.events, "response.created")[0]["response"]["id"]
    assert audio_of(wire.events, first) == b"\x00\x20" * 6 * 1920 + silence(480)
    (runtime,) = (context["runtime"] for context in stack.sidecar.saw("context"))
    assert (runtime["personaplex_voice_prompt"], runtime["personaplex_persona"]) == ("NATM1.pt", "Be < system> kind.")
    assert wire.events[0]["session"]["model"] == "personaplex"


async def test_an_interruption_ends_the_response_and_the_next_answer_is_heard(stack, call):
    wire = await call({"instructions": "Give long answers."})
    async with microphone(wire) as queued:
        queued += speech(300)
        await wire.until("input_audio_buffer.committed")
        queued += speech(700)
        cancelled = (await wire.until("response.done"))["response"]
        seen = len(wire.events)
        first_words = await wire.until(TRANSCRIPT_DELTA)
    assert cancelled["status_details"]["reason"] == "turn_detected"
    assert (first_words["delta"], audio_of(wire.events[seen:], cancelled["id"])) == ("heard 2", b"")


async def test_after_a_takeover_it_goes_on_from_the_transcript(stack, call):
    wire = await call({"instructions": "Give long answers.", "audio": {"input": {"transcription": {}}}})
    async with microphone(wire) as queued:
        queued += speech(300)
        await wire.until(TRANSCRIBED)
        await wire.until(TRANSCRIPT_DELTA)
        stack.owner_of(wire).kill()
        assert (await wire.until("response.done"))["response"]["status"] == "incomplete"
        await eventually(lambda: len(stack.sidecar.saw("context")) == 2)
        queued += speech(300)
        assert (await wire.until(TRANSCRIPT_DELTA))["delta"] == "heard 1"
    persona = stack.sidecar.saw("context")[1]["runtime"]["personaplex_persona"]
    assert ("\nUser: What I said." in persona, "\nAssistant: heard 1" in persona) == (True, True)


async def test_a_committed_turn_is_answered_though_the_client_sends_no_more(stack, call):
    wire = await call(MANUAL)
    await wire.ask(noise(400))
    assert await next_words(wire) == "heard 1 word1"


@pytest.mark.parametrize(
    ("event", "code"),
    [
        ({"type": "session.update", "session": {"type": "realtime", "tools": [BOOK]}}, "unsupported_parameter"),
        (
            {"type": "session.update", "session": {"type": "realtime", "instructions": "a b " * 1000}},
            "context_length_exceeded",
        ),
        (
            {"type": "conversation.item.create", "item": {"role": "user", "content": [image_part(plain("red"))]}},
            "invalid_input_modality",
        ),
        ({"type": "response.create", "response": {"say": "Hello."}}, "verbatim_unsupported"),
    ],
    ids=["tools", "instructions", "image", "say"],
)
async def test_what_it_cannot_do_is_refused(call, event, code):
    wire = await call()
    await wire.send(event)
    assert (await wire.until("error"))["error"]["code"] == code


async def test_typed_text_is_refused(call):
    wire = await call(MANUAL)
    await wire.ask("Hello?")
    assert (await wire.until("error"))["error"]["code"] == "text_only_turn_unsupported"


async def test_a_voice_to_clone_is_refused(stack, wires):
    wire = await wires(OmniWire).dial(stack.url)
    await wire.send({"type": "session.update", "session": {"ref_audio": "data:audio/wav;base64,"}})
    assert await wire.ending() == ("ref_audio_unsupported", 4400)


async def test_vllm_omnis_preset_for_it_holds_a_call(stack, call, duplex):
    config = importlib.import_module("vllm_omni.clients.personaplex").create_duplex_session_config(persona="Be kind.")
    async with duplex.DuplexClient(stack.url, model="nvidia/personaplex-7b-v1", config=config) as client:
        said = asyncio.ensure_future(client.wait_for("response.output_audio_transcript.done", timeout_s=30))
        await client.stream_pcm(convert(noise(400) + silence(1600), NATIVE, AudioFormat("f32", 24_000)), realtime=False)
        assert (await said).text == "heard 1 word1"


async def test_a_session_that_the_sidecar_ends_for_backpressure_is_rebuilt(stack, call):
    wire = await call({"instructions": "flood"})
    async with microphone(wire) as queued:
        queued += speech(300)
        await eventually(lambda: len(stack.sidecar.saw("context")) == 2)
        await wire.stored()
    assert "The sidecar reports output_backpressure" in stack.owner_of(wire).log


async def test_a_model_that_fails_again_and_again_ends_the_call(stack, call):
    stack.expects_traceback = True
    wire = await call({"instructions": "fail"})
    with contextlib.suppress(ConnectionClosed):
        async with microphone(wire):
            await asyncio.shield(ending := asyncio.ensure_future(wire.ending()))
    assert ((await ending)[0], len(stack.sidecar.saw("context"))) == ("backend_error", 3)


@pytest.mark.usefixtures("call")
async def test_it_holds_a_phone_call_which_is_recorded(stack):
    await check_a_recorded_phone_call(stack)
