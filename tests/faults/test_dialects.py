"""What the dialects add, across a takeover and a resume; and the two third-party clients that can resume."""

import asyncio
import base64

import openai

from stayline.audio.formats import NATIVE, AudioFormat, Conversion
from tests.support.clients.wire import (
    AUDIO_DELTA,
    MANUAL,
    OmniWire,
    append,
    audio_of,
    of_type,
    text_of,
    tool_output,
    types_of,
)
from tests.support.conformance import check_conformance
from tests.support.processes import SCRIPTED
from tests.support.sounds import noise

CALL_DONE = "response.function_call_arguments.done"


async def test_calls_are_neither_lost_nor_issued_twice(deployment, wire, tmp_path):
    deployment.start(gateways=2, workers=3, engine=SCRIPTED)
    await wire.open(deployment.url)
    await wire.ask(f"stall {tmp_path / 'go'}")
    await wire.until(AUDIO_DELTA)
    deployment.owner_of(wire).kill()  # Between the first call and the second.
    deployment.gateways[0].kill()
    (tmp_path / "go").touch()
    await wire.resume(deployment.gateways[1].url)
    done = await wire.until("response.done")
    calls = of_type(wire.events, CALL_DONE)
    assert ([call["name"] for call in calls], text_of(done)) == (["first", "second"], "One moment.")

    await wire.send(tool_output(calls[0]["call_id"], "A"))
    await wire.stored()
    deployment.owner_of(wire).kill()  # With one call answered and one open.
    await wire.send(*(tool_output(call["call_id"], output) for call, output in zip(calls, "AB", strict=True)))
    await wire.send({"type": "response.create"})
    assert (text_of(await wire.until("response.done")), of_type(wire.events, CALL_DONE)) == ("A|B", calls)


async def test_a_telephone_call_has_the_same_bytes_as_without_a_takeover_and_keeps_its_recording(deployment, wire):
    deployment.start(workers=2)
    named, telephone = {"type": "audio/pcma"}, AudioFormat("alaw", 8000)
    await wire.open(
        deployment.url, {"audio": {"input": {"format": named, "turn_detection": None}, "output": {"format": named}}}
    )
    spoken = Conversion(NATIVE, telephone).feed(noise(2500))[1]
    await wire.ask(spoken)
    await wire.until(AUDIO_DELTA)
    deployment.owner_of(wire).kill()
    item_id = (await wire.until("response.done"))["response"]["output"][0]["id"]
    assert audio_of(wire.events) == Conversion(NATIVE, telephone).feed(Conversion(telephone).feed(spoken)[1])[1]
    await wire.send({"type": "conversation.item.retrieve", "item_id": item_id})
    assert len(base64.b64decode((await wire.receive())["item"]["content"][0]["audio"])) == len(spoken)


async def test_in_auto_mode_no_frame_is_lost_or_repeated(deployment, wires):
    deployment.start(workers=2)
    wire = await wires(OmniWire).open(deployment.url, {"extra_body": {"auto_response": True}})
    frames = [noise(20, seed) for seed in range(400)]
    await wire.send(*map(append, frames[:200]))
    await wire.until(AUDIO_DELTA)
    deployment.owner_of(wire).kill()
    await wire.send(*map(append, frames[200:]), {"type": "input_audio_buffer.commit"})
    await wire.until("response.done")
    assert (audio_of(wire.events), len(of_type(wire.events, "response.created"))) == (b"".join(frames), 1)


def replace_gateway(deployment):
    """These clients know one URL, as behind a load balancer. So the new process takes the old one's port."""
    gateway = deployment.gateways[0]
    gateway.kill()
    gateway.start()
    gateway.ready()


async def test_the_openai_sdk_resumes_through_its_hook(deployment):
    deployment.start()
    cursor, seen = {"last_seq": 0}, []
    async with (
        openai.AsyncOpenAI(base_url=f"{deployment.gateways[0].http}/v1", api_key="any") as client,
        client.realtime.connect(on_reconnecting=lambda _: {"extra_query": cursor}) as call,
    ):
        await call.session.update(session={"type": "realtime", **MANUAL})
        await call.input_audio_buffer.append(audio=base64.b64encode(noise(3000)).decode())
        await call.input_audio_buffer.commit()
        await call.response.create()
        async for event in call:
            check_conformance(event := event.to_dict())
            cursor.setdefault("resume_token", event.get("resume_token"))
            cursor["last_seq"] = event.get("server_event_seq", cursor["last_seq"])
            if event["type"] == AUDIO_DELTA and not audio_of(seen):
                replace_gateway(deployment)
            seen.append(event)
            if event["type"] in ("response.done", "error"):
                break
    assert (types_of(seen).count("session.resumed"), audio_of(seen)) == (1, noise(3000))


async def test_vllm_omnis_client_resumes_by_itself(deployment, duplex):
    deployment.start()
    config = duplex.SessionConfig(input_audio=duplex.AudioFormat("pcm16", 24_000), auto_response=False)
    async with duplex.DuplexClient(deployment.url, model="any", config=config) as client:
        resumed = asyncio.ensure_future(client.wait_for("connection.resumed", timeout_s=60))
        await client.stream_pcm(noise(3000), realtime=False)
        await client.commit(create_response=True)
        response, heard = await anext(responses := client.responses()), b""
        async for chunk in response.audio():
            if not heard:
                replace_gateway(deployment)
            heard += chunk
        await resumed
        assert (response.decision, heard) == ("speak", noise(3000))

        await client.ack_playback(response.played_ms, response_id=response.response_id)
        await client.stream_pcm(noise(3000, seed=1), realtime=False)
        await client.commit(create_response=True)
        second = await anext(responses)
        await client.cancel_response(second.response_id)
        await second.wait(30)
        assert second.done_event.raw["response"]["status"] == "cancelled"
        await responses.aclose()
