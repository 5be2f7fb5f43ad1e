"""Images from a client to an engine, over real processes."""

import asyncio
import base64

import numpy as np
import pytest
from openai import AsyncOpenAI
from PIL import Image

from stayline.domain.limits import BURST_S, IMAGES_PER_S, MAX_IMAGES
from tests.e2e.images.conftest import SEEING
from tests.support.clients.photos import colour_of, encoded, file_of, image_part, plain
from tests.support.clients.wire import TRANSCRIPT_DELTA, OmniWire, append, of_type
from tests.support.sounds import noise, silence

RESPOND = {"type": "response.create"}


def message(*content, **fields):
    return {"type": "conversation.item.create", "item": {"role": "user", "content": list(content)}, **fields}


async def answer(wire, *events):
    seen = len(wire.events)
    await wire.send(*events)
    await wire.until("response.done")
    return "".join(event["delta"] for event in of_type(wire.events[seen:], TRANSCRIPT_DELTA))


async def test_openais_sdk_sends_a_picture(stack):
    client = AsyncOpenAI(api_key="any", websocket_base_url=stack.url.removesuffix("/realtime"))
    async with client, client.realtime.connect(model="scripted") as connection:
        content = [{"type": "input_text", "text": "What is this?"}, image_part(plain("green", (4032, 3024), "PNG"))]
        await connection.conversation.item.create(item={"type": "message", "role": "user", "content": content})
        await connection.response.create()
        while (event := await connection.recv()).type != "response.done":
            assert event.type != "error", event
        assert event.response.output[0].content[0].transcript == "I see green 1536x1152."


async def test_a_picture_outlives_the_worker_and_the_gateway_and_not_the_call(deployment, wire):
    await asyncio.to_thread(deployment.start, gateways=2, workers=2, engine=SEEING)
    await wire.open(deployment.url)
    await wire.send(message(image_part(plain("red"))))
    added = (await wire.until("conversation.item.added"))["item"]
    assert "image_url" not in added["content"][0]
    deployment.owner_of(wire).kill()
    deployment.gateways[0].kill()
    await wire.resume(deployment.gateways[1].url)
    assert await answer(wire, RESPOND) == "I see red 64x48."

    await wire.send({"type": "conversation.item.retrieve", "item_id": added["id"]})
    (part,) = (await wire.until("conversation.item.retrieved"))["item"]["content"]
    assert colour_of(base64.b64decode(part["image_url"].removeprefix("data:image/jpeg;base64,"))) == "red"
    held = f"sl:{{0}}:{wire.session_id}:images"
    assert deployment.redis.client.hkeys(held) == [part["image_id"].encode()]
    await wire.send({"type": "session.close"})
    await wire.ending()
    assert not deployment.redis.client.exists(held)


async def test_a_frame_outlives_a_worker_that_dies_in_the_middle_of_the_turn(deployment, wire):
    await asyncio.to_thread(deployment.start, workers=2, engine=SEEING)
    await wire.open(deployment.url)
    await wire.send(append(noise(300)), append(noise(300), video_frames=[encoded(plain("blue"))]))
    await wire.stored()
    deployment.owner_of(wire).kill()
    assert await answer(wire, append(noise(300)), append(silence(700))) == "I see blue 64x48."


async def test_a_duplex_clients_bad_frame_costs_it_no_audio(stack, wires):
    wire = await wires(OmniWire).open(stack.url)
    await wire.send(append(noise(300), video_frames=[encoded(plain("red", (640, 480))[:2000])]))
    assert (await wire.until("error"))["error"]["code"] == "invalid_video_frames"
    await wire.send({"type": "input.commit"})
    assert await answer(wire) == "I see nothing."
    frames = [encoded(plain("green", kind="PNG")), encoded(plain("black"))]
    assert await answer(wire, append(noise(300), video_frames=frames), {"type": "input.commit"}) == "I see green 64x48."


async def test_a_response_has_a_picture_of_its_own(stack, wire):
    await wire.open(stack.url)
    own = {"conversation": "none", "input": [message(image_part(plain("blue", (900, 600)), detail="low"))["item"]]}
    assert await answer(wire, RESPOND | {"response": own}) == "I see blue 512x341."


async def test_large_photos_do_not_slow_the_socket_or_grow_its_events(stack, wire):
    photo = file_of(Image.fromarray(np.random.default_rng(0).integers(0, 256, (2000, 3000, 3), np.uint8)), quality=95)
    await wire.open(stack.url)
    assert (await answer(wire, *[message(image_part(photo))] * 5, RESPOND)).count("x") == 5
    assert of_type(wire.events, "error") == []
    assert max(len(str(event)) for event in of_type(wire.events, "conversation.item.done")) < 1000


@pytest.mark.parametrize(
    ("event", "code", "param"),
    [
        (message(image_part(plain("red", (640, 480))[:2000])), "invalid_value", "item.content[0].image_url"),
        (message(image_part(b"Only words.")), "invalid_value", "item.content[0].image_url"),
        (message(*[image_part(plain("red"))] * (MAX_IMAGES + 1)), "invalid_value", "item.content"),
        (message(image_part(plain("red"), detail="sharp")), "invalid_value", "item.content[0].detail"),
        (message({"type": "input_image"}), "missing_required_parameter", "item.content[0].image_url"),
    ],
    ids=["cut off", "no image", "too many", "detail", "no picture"],
)
async def test_a_refusal_names_its_cause_and_the_call_goes_on(stack, wire, event, code, param):
    await wire.open(stack.url)
    await wire.send(event | {"event_id": "mine"})
    error = (await wire.until("error"))["error"]
    assert (error["code"], error["param"], error["event_id"]) == (code, param, "mine")
    assert await answer(wire, message(image_part(plain("white"))), RESPOND) == "I see white 64x48."


async def test_pictures_past_the_rate_are_refused(stack, wire):
    await wire.open(stack.url)
    await wire.send(*[message(*[image_part(plain("red"))] * MAX_IMAGES)] * 20)
    assert (await wire.until("error"))["error"]["code"] == "rate_limit_exceeded"
    assert len(of_type(wire.events, "conversation.item.added")) >= IMAGES_PER_S * BURST_S // MAX_IMAGES
