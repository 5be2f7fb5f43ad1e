"""Talking to a stored agent in the console."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.e2e.public.conftest import PIN
from tests.support.calls import KEY
from tests.support.clients.browser import DEVICES, console, lines, roles, type_in


async def pick(page, name):
    await page.get_by_label("API key").fill(KEY)
    await page.locator("#agent").select_option(name)


@pytest.mark.parametrize("transport", ["webrtc", "websocket"])
async def test_all_that_an_agent_does_is_shown_in_its_place_whatever_is_lost(
    stack, api, name, tools, browser, transport
):
    await api.push(f"{name}-billing", holding_phrase=None)
    await api.push(
        name, greeting="Hello.", tools=tools, holding_phrase=None, hand_off={f"{name}-billing": "For invoices."}
    )
    gateway = await asyncio.to_thread(lambda: stack.gateway(*stack.flags).ready())
    async with console(browser, gateway, script=DEVICES, path=f"/?transport={transport}") as page:
        await pick(page, name)
        await page.get_by_role("button", name="Start talking").click()
        await expect(lines(page, "assistant")).to_have_text("Hello.")
        await type_in(page, "call verify")
        await expect(page.get_by_role("group", name="Keypad: PIN")).to_be_focused()
        await expect(page.locator("#transcript .tool small")).to_have_text("Tool call · waiting")
        gateway.kill()
        await page.keyboard.type(f"{PIN}#")
        gateway.start()
        await expect(lines(page, "tool")).to_have_text(re.compile(r'^verify .*→ {"patient": ?"p1"}$', re.DOTALL))
        await expect(lines(page, "state")).to_have_text('patient = "p1"')
        await expect(lines(page, "assistant").last).to_contain_text("p1")

        # The key is not stored, so the sideband is away for this read-back.
        await page.reload()
        await expect(page.get_by_role("alert")).to_contain_text("give the API key")
        await type_in(page, "call order")
        await expect(lines(page, "assistant").last).to_contain_text("Is that right?")
        await type_in(page, "yes")
        await expect(lines(page, "assistant").last).to_contain_text("Ordered.")
        await page.get_by_label("API key").fill(KEY)
        await expect(lines(page, "readBack")).to_have_text('order {"asked":"call order"}')
        await type_in(page, f"call hand_off_to_{name}-billing")
        await expect(lines(page, "handOff")).to_have_text(f"To {name}-billing, version 1")
        await expect(page.locator("#callAgent")).to_have_text(f"{name}-billing, version 1")

        verified = "assistant user tool assistant state assistant"
        ordered = "user assistant readBack user tool assistant"
        assert " ".join(await roles(page)).startswith(f"{verified} {ordered} user handOff")
        assert PIN not in await page.locator("main").inner_text()
    gateway.kill()


async def test_a_version_and_variables_are_picked_and_nothing_that_would_be_ignored(stack, api, name, browser):
    await api.push(f"{name}-inner", instructions="For {{customer}}.")
    hand_off = {f"{name}-inner": "For accounts."}
    await api.push(name, instructions="Old, at {{branch}}.", variables={"branch": "Elm Street"}, hand_off=hand_off)
    await api.push(name, instructions="New.", public={"origins": ["*"]})
    async with console(browser, gateway := stack.gateways[0], script=DEVICES) as page:
        await pick(page, name)
        tag = f'<script src="{gateway.http}/widget.js" data-agent="{name}" async></script>'
        await expect(page.get_by_label("Tag for your page")).to_have_value(tag)
        for ignored in ("#model", "#voice", "#turns", "#instructions"):
            await expect(page.locator(ignored)).to_be_hidden()

        await page.locator("#version").select_option("1")
        await expect(page.get_by_label("branch")).to_have_attribute("placeholder", "Elm Street")
        await type_in(page, "settings")
        await expect(page.get_by_role("alert")).to_contain_text("needs the variable 'customer'")
        await page.get_by_label("customer").fill("Ann")
        await page.get_by_label("branch").fill("Oak Road")
        await page.get_by_role("button", name="Send").click()
        await expect(lines(page, "assistant")).to_contain_text("Old, at Oak Road.")
        await type_in(page, "refuse")
        await expect(lines(page, "failure")).to_have_text("Not now.")
        await page.reload()
        await expect(page.get_by_label("branch")).to_have_value("Oak Road")
        for kept in (page.locator("#agent"), page.locator("#version"), page.get_by_label("branch")):
            await expect(kept).to_be_disabled()

        await page.get_by_role("button", name="End call").click()
        await page.get_by_label("API key").fill(KEY)
        await page.locator("#agent").select_option("")
        await expect(page.get_by_label("Instructions")).to_be_editable()
