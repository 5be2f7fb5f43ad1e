"""The widget in Chromium, on a page of another origin."""

import asyncio
import contextlib

import pytest
from playwright.async_api import expect

from tests.e2e.public.conftest import PIN
from tests.support.calls import CALLS
from tests.support.clients.browser import DEVICES, lines, roles, site, type_in, until_word

# A page that is hard on what it embeds.
PAGE = """<!doctype html><meta name="viewport" content="width=device-width">
<style>html {{ font-size: 62.5% }} * {{ color: red !important; letter-spacing: 4px }} button {{ display: none }}</style>
<script>keys = []; addEventListener("keydown", ({{ key }}) => keys.push(key))</script>
<script src="{gateway}/widget.js" data-agent="{agent}" data-transport="{transport}"></script>
<h1>Elm Street Pharmacy</h1><a href="other.html">Opening hours</a>"""
# Notes what the page before has stored.
SPY = "window.stored = JSON.stringify(sessionStorage);"


@pytest.fixture
def origin(tmp_path):
    with site(tmp_path) as origin:
        yield origin


@pytest.fixture
def widget(stack, browser, origin, tmp_path, name):
    @contextlib.asynccontextmanager
    async def open_page(gateway=None, *, transport="auto", microphone=True, script=";", **settings):
        html = PAGE.format(gateway=(gateway or stack.gateways[0]).http, agent=name, transport=transport)
        for file in ("index.html", "other.html"):
            (tmp_path / file).write_text(html)
        context = await browser.new_context(permissions=["microphone"] if microphone else [], **settings)
        page, faults = await context.new_page(), []
        page.on("pageerror", faults.append)
        await page.add_init_script(script)
        await page.goto(origin)
        await button(page, "Talk to us").click()
        try:
            yield page
        finally:
            print(await page.locator("#widget").inner_text())
            await context.close()
        assert faults == []

    return open_page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


@pytest.mark.parametrize("transport", ["webrtc", "websocket"])
async def test_a_call_outlives_its_gateway_a_reload_and_a_link(stack, api, name, origin, widget, transport):
    await api.push(name, greeting="Hello.", public={"origins": [origin]})
    gateway = await asyncio.to_thread(lambda: stack.gateway(*stack.flags).ready())
    async with widget(gateway, transport=transport, script=DEVICES) as page:
        await expect(button(page, "Start call")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(lines(page, "assistant")).to_have_text("Hello.")
        await button(page, "Mute").click()
        gateway.kill()
        await expect(page.get_by_role("status")).to_contain_text("Resuming")
        await type_in(page, "sing 1")
        gateway.start()
        await expect(lines(page, "assistant").last).to_have_text("word0")
        if transport == "webrtc":
            await until_word(page, 3)
        await page.reload()
        await expect(button(page, "Mute")).to_have_attribute("aria-pressed", "true")
        await button(page, "Hide").click()
        await page.get_by_role("link", name="Opening hours").click()
        await page.wait_for_url("**/other.html")
        await button(page, "Back to your call").click()
        await type_in(page, "history")
        await expect(lines(page, "assistant").last).to_contain_text("Hello.|sing 1|")
        assert await page.evaluate("keys") == []
        await button(page, "End call").click()
        await expect(page.get_by_role("status")).to_have_text("Call ended")
    (call,) = [each for each in (await api.json("GET", CALLS))["data"] if (each["agent"] or {}).get("name") == name]
    assert (await api.ended(call["id"]))["end_reason"] == "caller_hung_up"
    gateway.kill()


async def test_a_draft_outlives_a_reload_and_a_visitor_who_leaves_the_site_ends_the_call(api, name, origin, widget):
    await api.push(name, greeting="Hello.", public={"origins": [origin]})
    async with widget(script=DEVICES) as page:
        await page.get_by_label("Message").fill("half a thou")
        await page.reload()
        await button(page, "Talk to us").click()
        await expect(page.get_by_label("Message")).to_have_value("half a thou")
        await button(page, "Start call").click()
        await expect(lines(page, "assistant")).to_have_text("Hello.")
        (call_id,) = await api.ids(agent=name)
        await page.goto(origin.replace("127.0.0.1", "localhost"))
        assert (await api.ended(call_id))["end_reason"] == "caller_hung_up"


async def test_a_pin_is_keyed_in_through_a_reload_and_never_shown_or_kept(stack, api, name, origin, widget, tools):
    await api.push(name, tools=tools, holding_phrase=None, public={"origins": [origin]})
    async with widget(transport="websocket", script=SPY) as page:
        logged = []
        page.on("console", lambda message: logged.append(message.text))
        await type_in(page, "call verify")
        keypad = page.get_by_role("group", name="Keypad: PIN")
        await expect(keypad).to_be_focused()
        await expect(page.get_by_label("Message")).to_be_hidden()
        await page.keyboard.press("Enter")
        # This key is not confirmed as the page goes, and so would be in its ticket.
        await page.evaluate("void (WebSocket.prototype.send = () => {})")
        await page.keyboard.type("5")
        await page.reload()
        await expect(keypad.locator("output")).to_have_text("•")
        await page.keyboard.press("Backspace")
        await page.keyboard.type(PIN[:2])
        for key in PIN[2:]:
            await button(keypad, key).click()
        await expect(keypad.locator("output")).to_have_text("••••")
        await page.keyboard.press("Enter")
        await expect(lines(page, "assistant").last).to_contain_text("p1")
        await expect(keypad).to_be_hidden()
        await expect(page.get_by_label("Message")).to_be_visible()
        assert stack.backend.requests[-1]["arguments"]["pin"] == PIN
        assert set(await roles(page)) == {"user", "assistant"}
        assert PIN not in await page.locator("#widget").inner_html()
        assert await page.evaluate("keys") == []
        assert "call verify" in (stored := await page.evaluate("stored"))
        assert "dtmf" not in stored
        assert logged == []


async def test_a_message_that_begins_a_call_waits_for_a_greeting_that_cannot_be_stopped(api, name, origin, widget):
    await api.push(name, greeting={"say": "This is recorded.", "interruptible": False}, public={"origins": [origin]})
    async with widget() as page:
        await type_in(page, markup := "<img src=x onerror=alert(1)>")
        await expect(lines(page, "assistant")).to_have_text(["This is recorded.", markup])
        assert "notice" not in await roles(page)
        await button(page, "Use microphone").click()
        await expect(button(page, "Mute")).to_be_visible()


@pytest.mark.parametrize("transport", ["auto", "websocket"])
async def test_it_says_why_a_call_is_refused_or_ended(api, name, origin, widget, transport):
    async with widget(transport=transport) as page:

        async def expect_refusal(text):
            await type_in(page, "hello")
            await expect(page.get_by_role("alert")).to_contain_text(text)
            await expect(page.get_by_label("Message")).to_have_value("hello")

        await expect_refusal("not open to the public")
        await api.push(name, public={"origins": ["https://example.com"]})
        await expect_refusal("This page may not use")
        await api.push(name, public={"origins": [origin], "max_length_s": 2, "per_address": {"calls_an_hour": 1}})
        await type_in(page, "hello")
        await expect(page.get_by_role("alert")).to_have_text("The call has reached its limit of 2 seconds.")
        await expect_refusal("try again in 60 minutes")


async def test_a_proxys_answer_for_a_server_that_is_starting_is_told_in_a_sentence(widget):
    async with widget(transport="webrtc", script=DEVICES) as page:
        answer = {"status": 500, "body": "Internal Server Error", "headers": {"access-control-allow-origin": "*"}}
        await page.route("**/v1/realtime/calls*", lambda route: route.fulfill(**answer))
        await button(page, "Start call").click()
        await expect(page.get_by_role("alert")).to_contain_text("The assistant cannot be reached.")


@pytest.mark.parametrize(("width", "height"), [(320, 568), (667, 375)])
async def test_on_a_phone_without_a_microphone_all_is_in_view(api, name, origin, widget, tools, width, height):
    await api.push(name, tools=tools, public={"origins": [origin]})
    async with widget(microphone=False, viewport={"width": width, "height": height}, is_mobile=True) as page:
        await button(page, "Start call").click()
        await expect(page.get_by_role("alert")).to_contain_text("The microphone is blocked")
        await type_in(page, "call verify")
        for control in ("1", "# Done", "End call", "Hide"):
            await expect(button(page, control)).to_be_in_viewport(ratio=0.99)
        style = await lines(page, "user").evaluate(
            "p => { const s = getComputedStyle(p); return [s.fontSize, s.color] }"
        )
        assert style == ["16px", "rgb(255, 255, 255)"]
