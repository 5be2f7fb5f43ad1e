"""The console in Chromium, with the real models."""

import asyncio
import re

import pytest
import soundfile
from PIL import Image, ImageDraw
from playwright.async_api import expect

from stayline import audio
from tests.support.clients import photos
from tests.support.clients.browser import CAMERA, DEVICES, chromium, console, lines, speak, type_in, until_silence
from tests.support.processes import WEBRTC
from tests.support.sounds import silence

pytestmark = pytest.mark.models

_SIZE = (640, 480)


async def test_a_spoken_question_is_answered_through_the_death_of_the_gateway(stack, say, tmp_path):
    clip, gateway = tmp_path / "question.wav", stack.gateways[1]
    pcm = silence(1500) + say("What is the capital of France?") + silence(1000)
    soundfile.write(clip, audio.to_float(pcm), audio.SAMPLE_RATE)
    async with (
        chromium(f"--use-file-for-fake-audio-capture={clip}%noloop") as browser,
        console(browser, gateway) as page,
    ):
        await page.get_by_role("button", name="Start talking").click()
        await expect(lines(page, "user")).to_have_count(1)  # The caller is in mid-sentence.
        gateway.kill()
        await expect(page.get_by_role("status")).to_contain_text("Resuming")
        gateway.start()
        await asyncio.to_thread(gateway.ready)

        await expect(lines(page, "user")).to_have_text(re.compile("what is the capital of France", re.I))
        await expect(lines(page, "assistant")).to_contain_text("Paris")
        await expect(page.locator("#gateway")).to_contain_text(f"/{gateway.popen.pid}")
        await type_in(page, "And of Italy?")
        await expect(lines(page, "assistant").last).to_contain_text("Rome")


async def show(page, shape, colour):
    getattr(ImageDraw.Draw(picture := Image.new("RGB", _SIZE, "white")), shape)((170, 90, 470, 390), colour)
    await page.evaluate("(given) => show(...given)", [photos.encoded(photos.file_of(picture, "PNG")), *_SIZE])


async def test_smolvlm_says_what_the_camera_shows_also_when_the_worker_is_killed_before_the_question(
    deployment, say, voice
):
    flags = ("--llm-model", "HuggingFaceTB/SmolVLM-256M-Instruct", "--turn-model", "none", "--tts-voice", voice)
    await asyncio.to_thread(deployment.start, workers=2, engine="cascade", worker_flags=flags, gateway_flags=WEBRTC)
    question = say("What is this?")
    async with chromium() as browser, console(browser, deployment.gateways[0], script=DEVICES + CAMERA) as page:
        await show(page, "ellipse", "red")
        await page.get_by_role("button", name="Camera").click()
        await page.get_by_role("button", name="Start talking").click()
        await expect(page.locator("#transport")).to_have_text("WebRTC")
        await expect(page.get_by_role("button", name="Mute")).to_be_enabled()
        await speak(page, question)
        await expect(lines(page, "assistant")).to_have_text(re.compile(r"\bcircle\b", re.I))
        await until_silence(page)

        await show(page, "rectangle", "blue")
        owner = await page.locator("#worker").inner_text()
        next(worker for worker in deployment.workers if worker.id == owner).kill()
        await speak(page, question)
        await expect(lines(page, "assistant").nth(1)).to_have_text(re.compile(r"\b(blue|square|rectangle)\b", re.I))
        await expect(page.locator("#worker")).not_to_have_text(owner)
        await expect(page.locator("#transcript .user img")).to_have_count(2)
