"""Images through the cascade: to a chat server, to a delegate's job, and to a real vision model."""

import asyncio
import contextlib

import pytest
from openai import AsyncOpenAI
from PIL import Image, ImageDraw

from tests.support.clients.photos import encoded, file_of, image_part, plain
from tests.support.clients.wire import MANUAL, append, of_type, text_of, user_text
from tests.support.processes import Deployment
from tests.support.recordings import words
from tests.support.servers.backend import Backend
from tests.support.servers.chat_servers import LmStudio
from tests.support.sounds import silence
from tests.worker.llm.test_images import colours

TEXT = MANUAL | {"output_modalities": ["text"], "max_output_tokens": 20}
RESPOND = {"type": "response.create"}
DELEGATING = {"delegation": {"type": "responses", "when": "always", "acknowledgement_delay_ms": 20_000}}


def served_by(backend):
    """Typed turns need no speech models."""
    urls = [word for slot in ("llm", "asr", "tts") for word in (f"--{slot}-url", backend.url)]
    return (*urls, "--turn-model", "none")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Backend() as backend, Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        deployment.llm = LmStudio(backend)
        yield deployment.start(engine="cascade", worker_flags=served_by(backend))


@pytest.fixture
def stack(running):
    running.llm.backend.reset()
    running.llm.max_images = LmStudio.max_images
    return running


def upload(colour):
    return {"type": "conversation.item.create", "item": {"role": "user", "content": [image_part(plain(colour))]}}


def frame(colour):
    return append(silence(20), video_frames=[encoded(plain(colour))])


async def answer(wire, *events):
    """The next reply that has words. Errors before it stay among the wire's events."""
    await wire.send(*events, RESPOND)
    while (event := await wire.receive())["type"] != "response.done" or not text_of(event):
        assert event.get("response", {}).get("status") != "failed", event
    return text_of(event)


@pytest.mark.parametrize("settings", [{}, DELEGATING], ids=["the call's model", "a delegate"])
async def test_the_server_gets_an_upload_without_words_and_of_the_frames_only_the_newest(stack, wire, settings):
    await wire.open(stack.url, TEXT | settings)
    assert await answer(wire, upload("red")) == "Hello there."
    await answer(wire, frame("green"), user_text("And this?"))
    await answer(wire, frame("blue"), user_text("And now?"))
    assert [colours(body) for body in stack.llm.backend.requests] == [["red"], ["red", "green"], ["red", "blue"]]
    assert of_type(wire.events, "error") == []


@pytest.mark.parametrize("settings", [{}, DELEGATING], ids=["the call's model", "a delegate"])
async def test_a_server_that_refuses_frames_answers_every_turn(stack, wire, settings, monkeypatch):
    stack.llm.max_images = 0
    # In words that the worker does not know, so that it remembers nothing for the next test.
    monkeypatch.setattr(stack.llm, "image_error", lambda: stack.llm.template_error("Text only, please."))
    await wire.open(stack.url, TEXT | settings)
    for colour in ("red", "green", "blue"):
        assert await answer(wire, frame(colour), user_text("Hello.")) == "Hello there."
    errors = [event["error"] for event in of_type(wire.events, "error")]
    assert [each["code"] for each in errors] == ([] if settings else ["invalid_input_modality"])
    assert all("Text only, please." in each["message"] for each in errors)


def drawn(shape, colour):
    picture = Image.new("RGB", (640, 480), "white")
    getattr(ImageDraw.Draw(picture), shape)((195, 115, 445, 365), fill=colour)
    return image_part(file_of(picture))


@pytest.mark.models
async def test_a_vision_model_answers_for_each_picture_also_after_a_takeover_and_a_resume(deployment, wire):
    async def ask(question, *pictures):
        content = [*pictures, {"type": "input_text", "text": question}]
        await sdk.conversation.item.create(item={"type": "message", "role": "user", "content": content})
        await sdk.response.create()
        while (event := await sdk.recv()).type != "response.done":
            assert event.type != "error", event
        return words(event.response.output[0].content[0].text)

    async with contextlib.AsyncExitStack() as stack:
        LmStudio(backend := stack.enter_context(Backend()))
        flags = (*served_by(backend), "--vision-model", "HuggingFaceTB/SmolVLM-256M-Instruct")
        await asyncio.to_thread(deployment.start, workers=2, engine="cascade", worker_flags=flags)
        url = deployment.url.removesuffix("/realtime")
        client = await stack.enter_async_context(AsyncOpenAI(api_key="any", websocket_base_url=url))
        sdk = await stack.enter_async_context(client.realtime.connect(model="gpt-realtime"))
        wire.adopt((await sdk.recv()).to_dict())
        await sdk.session.update(session={"type": "realtime", **TEXT})

        assert {"red", "circle"} <= set(await ask("What is this?", drawn("ellipse", "red")))
        assert await ask("When do you open on Sundays?") == ["hello", "there"]
        assert [colours(body) for body in backend.requests] == [[]]
        deployment.owner_of(wire).kill()
        assert "red" in await ask("What colour is the shape?")

        await wire.resume(deployment.url)
        second = {"role": "user", "content": [drawn("rectangle", "blue")]}
        asked = ({"type": "conversation.item.create", "item": second}, user_text("What colour is this new shape?"))
        await wire.send(*asked, RESPOND)
        while not any("new shape" in str(event) for event in wire.events):
            await wire.receive()
        assert "blue" in words(text_of(await wire.until("response.done")))
