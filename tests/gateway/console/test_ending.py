"""A call that its caller ends is ended on the server too, whatever state its connection is in."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.gateway.console.conftest import SPY, alert, start
from tests.support.calls import Api
from tests.support.clients.browser import console, type_in
from tests.support.processes import WEBRTC, free_port
from tests.support.waiting import eventually

HANGUP, TEXT = "/v1/realtime/hangup", {"content-type": "text/plain"}
# The page gets nothing from its sockets until `release()`.
HELD = """window.WebSocket = class extends WebSocket {
  set onmessage(handler) { super.onmessage = handler && ((message) => released.then(() => handler(message))); }
  get onmessage() { return super.onmessage; }
};
const released = new Promise((resolve) => (window.release = resolve));"""


@pytest.fixture
async def new_call(stack):
    """Waits for the test's one call, and returns its id."""
    api = Api(stack.gateways[0])
    before = set(await api.ids())

    async def look():
        return set(await api.ids()) - before

    async def only_one():
        (call_id,) = await eventually(look, "a call")
        return call_id

    return only_one


async def end_reason(stack, call_id):
    return (await Api(stack.gateways[0]).ended(call_id))["end_reason"]


async def test_end_call_while_the_network_is_away(stack, browser, new_call):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await start(page)
        await expect(page.locator("#talk")).to_be_enabled()
        await page.context.set_offline(True)
        await page.get_by_role("button", name="Drop my connection").click()
        async with page.expect_event("requestfailed", lambda request: request.url.endswith(HANGUP)):
            await page.get_by_role("button", name="End call").click()
        await expect(page.get_by_role("status")).to_have_text("No call")
        await page.context.set_offline(False)
        assert await end_reason(stack, await new_call()) == "caller_hung_up"


async def test_end_call_before_the_secret_or_the_first_event_has_come(stack, browser, new_call):
    async with console(browser, stack.gateways[0], script=SPY + HELD, path="?transport=websocket") as page:
        held = asyncio.Queue()
        await page.route("**/client_secrets", held.put_nowait, times=1)
        for name in ("Start talking", "End call"):
            await page.get_by_role("button", name=name).click()
        async with page.expect_response("**/client_secrets"):
            await (await held.get()).continue_()
        await page.get_by_role("button", name="Start talking").click()
        call_id = await new_call()
        await page.get_by_role("button", name="End call").click()
        await page.evaluate("release()")
        assert await end_reason(stack, call_id) == "caller_hung_up"
        await expect(page.get_by_role("status")).to_have_text("No call")


async def test_webrtc_without_udp_ends_its_call_and_gives_the_message_back(stack, browser, new_call):
    gateway = await asyncio.to_thread(stack.gateway(*WEBRTC, "--webrtc-address", f"127.0.0.1:{free_port()}").ready)
    async with console(browser, gateway, script=SPY, path="?transport=webrtc") as page:
        await type_in(page, "hello")
        await expect(alert(page)).to_contain_text("may block UDP")
        await expect(page.locator("#transcript small")).to_have_text("You · not sent")
        await expect(page.get_by_label("Message")).to_have_value("hello")
        assert await end_reason(stack, await new_call()) == "caller_hung_up"
    gateway.kill()


async def test_only_a_calls_own_token_ends_it(stack, wire):
    api = Api(stack.gateways[1])
    await wire.open(stack.url)
    for token in ("", "nonsense", f"{wire.session_id}.guessed", wire.session_id):
        assert (await api.request("POST", HANGUP, TEXT, content=token)).status_code == 401
    await wire.ask("Still here.")
    await wire.until("response.done")
    assert (await api.request("POST", HANGUP, TEXT, content=wire.token)).status_code == 204
    assert await wire.ending() == ("call_hung_up", 1000)
