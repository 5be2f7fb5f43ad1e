"""The Calls page: what it explains, and what it keeps as it refreshes."""

import asyncio

import pytest
from playwright.async_api import expect

from stayline_gateway.records.history import history_of
from stayline_gateway.records.turns import describe_turns
from tests.gateway.console.conftest import alert
from tests.gateway.records.calls import HELD_EVENTS, HELD_ITEMS, contents_of
from tests.support.calls import KEY, Api, bearer
from tests.support.clients.browser import console


@pytest.fixture(scope="module")
def gateway(stack):
    """Its keys are tenants of their own, so their lists have only these tests' calls."""
    gateway = stack.gateway("--api-key", KEY, "--api-key", "sk-many").ready()
    yield gateway
    gateway.kill()


async def give_key(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def test_a_live_call_is_followed_and_explained_and_goes_with_its_key(gateway, browser, wire):
    await wire.open(gateway.url, headers=bearer())
    for text in ("refuse", *(f"line {number}" for number in range(6))):
        await wire.ask(text)
        await wire.until("response.done")
    phone = {"viewport": {"width": 320, "height": 568}, "path": f"/calls#{wire.session_id}"}
    async with console(browser, gateway, **phone) as page:
        await give_key(page, KEY)
        await expect(page.locator("#about")).to_contain_text("There is no recording")
        await expect(page.locator("#lines .failure")).to_contain_text("The reply failed")
        await wire.ask("the newest")
        await expect(page.locator("#lines .assistant p", has_text="the newest")).to_be_in_viewport(ratio=0.99)
        await expect(page.get_by_role("button", name="Hang up")).to_be_in_viewport()

        await give_key(page, "sk-many")
        await expect(alert(page)).to_contain_text("no such call")
        assert await page.locator("#lines li, #list li").count() == 0
        await give_key(page, KEY)
        await expect(page.locator("#lines .failure")).to_be_attached()
        await give_key(page, "wrong")
        await expect(alert(page)).to_contain_text("refuses that API key")
        assert await page.locator("#lines li, #list li").count() == 0


async def test_a_wait_that_a_holding_phrase_has_ended_is_explained(stack, browser, wire):
    await wire.open(stack.url)
    record = await Api(stack.gateways[0]).record(wire.session_id)
    record["turns"] = describe_turns(history_of(contents_of(HELD_EVENTS, HELD_ITEMS)))
    async with console(browser, stack.gateways[0], path="/calls") as page:
        await page.route(f"**/{wire.session_id}", lambda route: route.fulfill(json=record))
        await page.locator(f'a[href="#{wire.session_id}"]').click()
        await expect(page.locator("#lines .turn")).to_contain_text("The stages go on to the answer, after 5.0 s.")


async def test_older_rows_are_refreshed_and_the_focus_and_the_filters_stay(gateway, browser, wires):
    api = Api(gateway, "sk-many")

    async def call():
        secret = await api.secret(metadata={"team": "a"})
        return (await wires().open(gateway.url, headers=bearer(secret))).session_id

    oldest = await call()
    await asyncio.gather(*[api.hang_up(await call()) for _ in range(21)])
    async with console(browser, gateway, path="/calls") as page:
        await page.get_by_label("Metadata").fill("team=a")
        await give_key(page, "sk-many")
        await page.get_by_role("button", name="Older calls").click()
        row = page.locator(f'a[href="#{oldest}"]')
        await expect(row).to_contain_text("live")
        await row.focus()
        await call()
        await api.hang_up(oldest)
        await expect(page.locator("#list li")).to_have_count(23)
        await expect(row).to_contain_text("hangup")
        await expect(row).to_be_focused()
        await page.reload()
        await expect(page.get_by_label("Metadata")).to_have_value("team=a")
