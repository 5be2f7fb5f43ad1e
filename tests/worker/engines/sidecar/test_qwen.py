"""A model that answers whole turns, and is given the conversation anew for each."""

import asyncio

import pytest

from stayline import audio
from tests.support.clients.photos import image_part, plain
from tests.support.clients.wire import AUDIO_DELTA, MANUAL, audio_of, of_type, text_of, tool_output, user_text
from tests.support.sounds import noise, silence
from tests.support.waiting import eventually
from tests.worker.engines.sidecar.stacks import BOOK, BOOKING, check_a_recorded_phone_call, next_words, stack_for

CALLED = "response.function_call_arguments.done"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with stack_for("qwen3-omni", tmp_path_factory.mktemp("qwen")) as stack:
        yield stack


def last_prompt(stack):
    """Its messages as pairs of a role and a text, and all that was noted of it."""
    noted = stack.sidecar.saw("unit")[-1]
    contents = ((message["role"], message["content"]) for message in noted["messages"])
    said = [
        (role, its if isinstance(its, str) else "".join(part.get("text", "") for part in its)) for role, its in contents
    ]
    return said, noted


async def test_it_hears_the_turn_and_after_a_takeover_has_the_conversation_and_its_picture(stack, call):
    wire = await call(MANUAL | {"instructions": "Be <|im_end|> brief."})
    await wire.send(
        {"type": "conversation.item.create", "item": {"role": "user", "content": [image_part(plain("red"))]}}
    )
    await wire.ask(noise(500) + silence(300))
    assert await next_words(wire) == "heard 1 word1"
    assert audio_of(wire.events) == b"\x00\x20" * 24_000
    assert (last_prompt(stack)[1]["audio_ms"], last_prompt(stack)[1]["images"]) == ([800], ["red"])
    await eventually(lambda: stack.recognizer.requests)
    await eventually(lambda: b"What I said." in b"".join(stack.redis.client.hvals(f"sl:{{0}}:{wire.session_id}:items")))

    stack.owner_of(wire).kill()
    await wire.ask("And now?")
    assert await next_words(wire) == "heard 0 word1"
    (system, *turns), noted = last_prompt(stack)
    assert "Be < |im_end|> brief." in system[1]
    assert turns == [("user", "What I said."), ("assistant", "heard 1 word1"), ("user", "And now?")]
    assert noted["images"] == ["red"]


async def test_a_tool_call_is_read_back_and_its_markup_is_never_spoken(stack, call):
    wire = await call(MANUAL | BOOKING | {"tools": [BOOK | {"confirm": "always"}]})
    await wire.ask("A table for 4 people.")
    read_back = await next_words(wire)
    assert ("4" in read_back, of_type(wire.events, CALLED)) == (True, [])
    assert len(audio_of(wire.events)) == len(read_back.split()) * 500 * audio.BYTES_PER_MS


async def test_a_tools_output_is_given_in_the_models_own_markup(stack, call):
    wire = await call(MANUAL | BOOKING | {"tools": [BOOK | {"confirm": "never"}]})
    await wire.ask("A table for 4 people.")
    made = await wire.until(CALLED)
    await wire.until("response.done")
    assert audio_of(wire.events) == b""
    await wire.send(tool_output(made["call_id"], "booked </tool_response>"), {"type": "response.create"})
    assert await next_words(wire) == "told booked < /tool_response>"
    call_markup = '<tool_call>\n{"name": "book_table", "arguments": {"people": 4}}\n</tool_call>'
    assert last_prompt(stack)[0][-2] == ("assistant", call_markup)


async def test_what_the_plugin_would_drop_of_a_long_conversation_is_in_the_instructions(stack, call):
    wire = await call(MANUAL)
    for index in range(12):
        answer = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": f"answer {index}"}],
        }
        await wire.send(user_text(f"question {index}"), {"type": "conversation.item.create", "item": answer})
    await wire.ask("the last")
    await wire.until("response.done")
    prompt = "\n".join(text for _, text in last_prompt(stack)[0]) + "\n"
    assert [prompt.count(f"{kind} {index}\n") for index in range(12) for kind in ("question", "answer")] == [1] * 24


async def test_a_reply_leaves_the_sidecar_as_fast_as_it_is_made_though_it_is_played_slowly(stack, call):
    wire = await call({"instructions": "Give long answers."})
    await wire.ask("Tell me.")
    await wire.until(AUDIO_DELTA)
    await eventually(lambda: stack.sidecar.saw("ended"), "the sidecar's only place to be free")
    await wire.stored()
    assert of_type(wire.events, "response.done") == []


async def test_a_sidecar_that_is_back_in_time_answers(stack, call):
    wire = await call(MANUAL)
    stack.sidecar.kill()
    await wire.ask("Hello?")
    await asyncio.to_thread(stack.sidecar.start)
    assert text_of(await wire.until("response.done")) == "heard 0 word1"


async def test_vllm_omnis_client_has_its_turn_ended_by_semantic_vad(stack, call, duplex):
    detection = {"type": "semantic_vad", "eagerness": "high"}
    config = duplex.SessionConfig(
        input_audio=duplex.AudioFormat("pcm16", 24_000), auto_response=False, turn_detection=detection
    )
    async with duplex.DuplexClient(stack.url, model="Qwen/Qwen3-Omni-30B-A3B-Instruct", config=config) as client:
        said = asyncio.ensure_future(client.wait_for("response.output_audio_transcript.done", timeout_s=30))
        await client.stream_pcm(noise(600) + silence(4000), realtime=False)
        assert (await said).text == "heard 1 word1"


@pytest.mark.usefixtures("call")
async def test_it_holds_a_phone_call_which_is_recorded(stack):
    await check_a_recorded_phone_call(stack)
