"""Real Chromium, on the console or on another page."""

import base64
import contextlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.async_api import async_playwright, expect

from scripts.bootstrap import find_program
from stayline import audio
from stayline_cli.chaos.tones import Ear
from tests.support.processes import ROOT, free_port
from tests.support.waiting import eventually

expect.set_options(timeout=60_000)
DEVICES = Path(__file__).with_name("devices.js").read_text()
CAMERA = Path(__file__).with_name("camera.js").read_text()
# It makes `call` and `events`. It connects to the gateway that `gateway` names, as through a load balancer.
MODULE = """async (options) => {
  const { Call } = await import("/console/stayline.js"), { fetch } = window;
  const routed = (url) => `${url}`.replace(location.host, new URL(window.gateway ?? location).host);
  window.fetch = (url, init) => fetch(routed(url), init);
  window.WebSocket = class extends WebSocket { constructor(url, protocols) { super(routed(url), protocols); } };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
  Object.assign(window, { call: new Call({ microphone, ...options }), events: [] });
  call.addEventListener("event", ({ detail }) => events.push(detail));
  window.ask = (text) => {
    call.send({ type: "conversation.item.create", item: { role: "user", content: [{ type: "input_text", text }] } });
    call.send({ type: "response.create" });
  };
}"""


@contextlib.asynccontextmanager
async def chromium(*flags):
    async with async_playwright() as playwright:
        arguments = ["--use-fake-device-for-media-stream", "--disable-background-networking", *flags]
        browser = await playwright.chromium.launch(executable_path=find_program("chromium")[0], args=arguments)
        try:
            yield browser
        finally:
            await browser.close()


@contextlib.asynccontextmanager
async def console(browser, gateway, *, microphone=True, script="", path="", **settings):
    """A page that fails its test if it throws, or asks for anything that is not the gateway's."""
    settings["bypass_csp"] = DEVICES in script  # The console's policy would refuse the recorder's worker.
    context = await browser.new_context(permissions=["microphone"] if microphone else [], **settings)
    page, faults = await context.new_page(), []
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda request: request.url.removeprefix("blob:").startswith(gateway.http) or faults.append(request.url),
    )
    await page.add_init_script(script or ";")
    await page.goto(gateway.http + path)
    try:
        yield page
    finally:
        print(await page.locator("body").inner_text())
        await context.close()
    assert faults == []


@contextlib.contextmanager
def site(folder):
    """Serves a folder's files from an origin of its own, which is yielded."""
    with ThreadingHTTPServer(("127.0.0.1", free_port()), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


async def module(browser, gateway, **options):
    page = await browser.new_page()
    await page.add_init_script(DEVICES)
    await page.goto(f"{gateway.http}/healthz")
    await page.evaluate(MODULE, options)
    return page


async def until(page, expression):
    return await eventually(lambda: page.evaluate(expression), expression)


async def type_in(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


def lines(page, role):
    return page.locator(f"#transcript .{role} p")


async def roles(page):
    """Of the transcript's lines, in their order."""
    return await page.locator("#transcript li").evaluate_all("lines => lines.map((line) => line.classList[0])")


async def speak(page, pcm):
    """Into the microphone of a page that has `DEVICES`. It returns as the speech begins."""
    await page.evaluate("(pcm) => speak(pcm)", base64.b64encode(pcm).decode())


async def played(page):
    """All that such a page has played of its peer connections."""
    return base64.b64decode(await page.evaluate("played()"))


async def heard(page):
    (ear := Ear()).hear(await played(page))
    return ear


async def until_word(page, word):
    async def has_come():
        return (await heard(page)).latest >= word

    await eventually(has_come, f"word {word}")


async def until_silence(page):
    began = len(await played(page))

    async def is_silent():
        return len(pcm := await played(page)) > began + 24_000 and audio.rms(pcm[-24_000:]) < 0.001

    await eventually(is_silent, "silence")


@contextlib.asynccontextmanager
async def agents_example(browser, url, secret):
    """examples/agents_in_browser, from an origin of its own, in a call."""
    with site(ROOT) as origin:
        page, faults = await (await browser.new_context(permissions=["microphone"])).new_page(), []
        try:
            page.on("pageerror", faults.append)
            await page.add_init_script(DEVICES)
            await page.goto(f"{origin}/examples/agents_in_browser/")
            await page.get_by_label("Server").fill(url)
            await page.get_by_label("Client secret").fill(secret)
            await page.get_by_role("button", name="Call").click()
            await expect(page.get_by_role("status")).to_have_text("connected")
            yield page
        finally:
            print(await page.locator("body").inner_text())
    assert faults == []
