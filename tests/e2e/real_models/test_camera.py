"""Chromium shows its camera a picture and asks aloud what it is. SmolVLM answers."""

import asyncio
import re

import pytest
from PIL import Image, ImageDraw
from playwright.async_api import expect

from tests.support.clients import photos
from tests.support.clients.browser import CAMERA, DEVICES, chromium, console, lines, speak, until_silence
from tests.support.processes import WEBRTC

pytestmark = pytest.mark.models

SIZE = (640, 480)


async def show(page, shape, colour):
    getattr(ImageDraw.Draw(picture := Image.new("RGB", SIZE, "white")), shape)((170, 90, 470, 390), colour)
    await page.evaluate("(given) => show(...given)", [photos.encoded(photos.file_of(picture, "PNG")), *SIZE])


async def test_it_says_what_it_is_shown_also_when_the_worker_is_killed_before_the_question(deployment, say, voice):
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
        await expect(lines(page, "assistant")).to_have_text(re.compile(r"\bred\b.*\bcircle\b", re.I))
        await until_silence(page)

        await show(page, "rectangle", "blue")
        owner = await page.locator("#worker").inner_text()
        next(worker for worker in deployment.workers if worker.id == owner).kill()
        await speak(page, question)
        await expect(lines(page, "assistant").nth(1)).to_have_text(
            re.compile(r"\bblue\b.*\b(square|rectangle)\b", re.I)
        )
        await expect(page.locator("#worker")).not_to_have_text(owner)
        await expect(page.locator("#transcript .user img")).to_have_count(2)
