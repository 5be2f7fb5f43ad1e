"""A lockstep model that calls tools while it streams, and whose sidecar has a single place."""

import asyncio
import importlib

import pytest

from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline.runtime.tasks import Background
from stayline_worker.engines.sidecar.discovery import discover
from tests.support.clients.wire import MANUAL, of_type, tool_output
from tests.support.sounds import noise, silence
from tests.support.waiting import eventually
from tests.worker.engines.sidecar.stacks import (
    BOOK,
    BOOKING,
    check_a_recorded_phone_call,
    microphone,
    next_words,
    speech,
    stack_for,
)

CALLED = "response.function_call_arguments.done"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with stack_for("nemotron-voicechat", tmp_path_factory.mktemp("nemotron"), has_voice=True) as stack:
        yield stack


def outputs_told(stack):
    return [output for unit in stack.sidecar.saw("unit") for output in unit["tool_outputs"]]


async def hear_out(stack, wire):
    """Read a short response, and wait until it has been played: the microphone sends in real time."""
    words, frames = await next_words(wire), len(stack.sidecar.saw("unit"))
    await eventually(lambda: len(stack.sidecar.saw("unit")) > frames + 12, "a second to pass")
    return words


async def test_a_tool_call_is_read_back_across_a_takeover_and_made_once_after_the_yes(stack, call):
    wire = await call(BOOKING)
    stack.hears("A table for four people, please.", "Yes.")
    async with microphone(wire) as queued:
        queued += speech(300)
        assert "4" in await hear_out(stack, wire)
        stack.owner_of(wire).kill()
        assert of_type(wire.events, CALLED) == []
        queued += speech(300)
        made = await wire.until(CALLED)
        await wire.until("response.done")
        await wire.send(tool_output(made["call_id"], "booked"), {"type": "response.create"})
        assert await next_words(wire) == "told booked"
    assert (len(of_type(wire.events, CALLED)), outputs_told(stack)) == (1, ["booked"])
    assert (len(stack.sidecar.saw("context")), len(stack.sidecar.saw("resumed"))) == (1, 1)


async def test_a_call_that_does_not_fit_its_tool_is_answered_and_never_shown(stack, call):
    wire = await call(BOOKING | {"instructions": 'call:{"name": "drop_tables", "arguments": {}}'})
    async with microphone(wire) as queued:
        queued += speech(300)
        assert await next_words(wire) == "told There is no tool 'drop_tables'."
    assert of_type(wire.events, CALLED) == []


async def test_the_output_for_a_call_that_the_sidecar_has_lost_is_in_the_new_context(stack, call):
    wire = await call(BOOKING | {"tools": [BOOK | {"confirm": "never"}]})
    async with microphone(wire) as queued:
        queued += speech(300)
        made = await wire.until(CALLED)
        stack.sidecar.kill()
        await asyncio.to_thread(stack.sidecar.start)
        await wire.send(tool_output(made["call_id"], "booked"))
        await eventually(lambda: any("Tool: booked" in str(each) for each in stack.sidecar.saw("context")))
    assert "called the tool book_table with" in stack.sidecar.saw("context")[-1]["runtime"]["instructions"]


async def test_the_sidecar_fills_in_no_silence_and_a_worker_can_start_while_it_is_full(stack, call):
    wire = await call()
    await wire.speak(silence(400) + noise(200))
    await eventually(lambda: len(stack.sidecar.saw("unit")) == 7)
    assert (await discover(stack.sidecar.url)).name == "nemotron-voicechat"
    await wire.speak(noise(200) + silence(1600))
    assert await next_words(wire) == "heard 1 word1"
    assert [unit["loud"] for unit in stack.sidecar.saw("unit")][4:10] == [False, *[True] * 5]


async def test_a_committed_turn_is_heard_in_one_piece(stack, call):
    wire = await call(MANUAL)
    await wire.ask(noise(400))
    assert await next_words(wire) == "heard 1 word1"
    assert not any(unit["loud"] for unit in stack.sidecar.saw("unit")[6:])


async def test_a_sixth_tool_is_refused(call):
    wire, tools = await call(), [BOOK | {"name": f"tool_{index}"} for index in range(6)]
    await wire.send({"type": "session.update", "session": {"type": "realtime", "tools": tools}})
    assert "takes 5 tools" in (await wire.until("error"))["error"]["message"]


async def test_vllm_omnis_preset_for_it_holds_a_call_whose_tool_times_out(stack, call, duplex):
    preset = importlib.import_module("vllm_omni.clients.nemotron_voicechat")
    tools, timeout = [BOOK | {"confirm": "never"}], {"tool_result_timeout_s": 0.2}
    config = preset.create_duplex_session_config(instructions=BOOKING["instructions"], tools=tools, extra_body=timeout)
    stack.sidecar.forget()
    spoken = convert(noise(400) + silence(20_000), NATIVE, AudioFormat("f32", 16_000))
    model = "nvidia/NVIDIA-NemotronLabs-VoiceChat-11B"
    async with duplex.DuplexClient(stack.url, model=model, config=config) as client, Background() as background:
        background.spawn(client.stream_pcm(spoken, chunk_ms=80))
        assert (await client.wait_for("error", timeout_s=30)).code == "tool_result_timeout"
        await eventually(lambda: outputs_told(stack))
    assert "no result in time" in outputs_told(stack)[0]


@pytest.mark.usefixtures("call")
async def test_it_holds_a_phone_call_which_is_recorded(stack):
    await check_a_recorded_phone_call(stack)
