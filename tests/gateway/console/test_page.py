"""The console and its connection module in Chromium, against a scripted engine."""

import asyncio
import itertools
import re

import pytest
from playwright.async_api import expect

from tests.gateway.console.conftest import SPY, alert, start
from tests.support.clients.browser import console, lines, type_in
from tests.support.waiting import eventually


async def test_playback_is_gapless_and_speech_stops_it_and_says_how_much_was_heard(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await type_in(page, "recite 60")
        await expect(lines(page, "assistant")).to_contain_text("word5")
        await eventually(lambda: page.locator("#spoken").evaluate("meter => meter.value > 0.3"), "the meter")
        played = await page.evaluate("hum(0.3), played")
        assert all(round(a + length) == round(b) for (a, length), (b, _) in itertools.pairwise(played))

        await expect(page.locator("#transcript .assistant small")).to_have_text(
            re.compile(r"answered in .* s · interrupted")
        )
        assert await page.evaluate("stopped") > 0
        await eventually(lambda: page.evaluate("spoken.value === 0 && heard.value > 0.5"), "the meters")
        (cut,) = await page.evaluate("cuts")
        assert 1000 < cut["audio_end_ms"] < sum(length for _, length in await page.evaluate("played")) / 24 - 1000

        await page.get_by_role("button", name="Mute").click()
        await expect(lines(page, "assistant")).to_have_count(2)


async def test_a_drop_and_a_reload_lose_and_repeat_nothing(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await type_in(page, "recite 8")
        await expect(page.locator("#worker")).to_have_text(stack.workers[0].id)
        await expect(page.locator("#gateway")).to_contain_text(f"/{stack.gateways[0].popen.pid}")
        await page.get_by_role("button", name="Drop my connection").click()
        await expect(page.get_by_role("status")).to_contain_text("Resuming")
        await expect(page.locator("#resumes")).to_have_text("1")
        await page.reload()
        await expect(page.locator("#resumes")).to_have_text("2")
        await expect(lines(page, "assistant")).to_have_text(" ".join(f"word{number}" for number in range(8)))
        await type_in(page, "history")
        await expect(lines(page, "assistant").last).to_contain_text("recite 8|")

        await page.get_by_role("button", name="End call").click()
        await page.reload()
        await expect(page.get_by_role("status")).to_have_text("No call")


async def test_on_a_phone_by_keyboard_with_a_key_and_without_a_microphone(stack, browser):
    gateway = stack.gateway("--api-key", "a/key=").ready()
    phone = {"viewport": {"width": 360, "height": 720}, "color_scheme": "dark"}
    async with console(browser, gateway, microphone=False, **phone) as page:
        await expect(page.get_by_role("alert")).to_have_text("This server needs an API key.")
        await page.get_by_label("API key").fill("a/key=")
        await page.get_by_label("Instructions").fill("Be brief.")
        await expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
        await page.get_by_role("button", name="Start talking").press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("The microphone is blocked")
        await expect(page.get_by_role("status")).to_have_text("Connected")

        markup = "<img src=x onerror=alert(1)>" + "w" * 200
        for text in (markup, "settings"):
            await type_in(page, text)
            await expect(lines(page, "assistant").last).to_contain_text(markup if text == markup else "Be brief.")
        assert await page.evaluate("[transcript.querySelector('img'), document.documentElement.scrollWidth]") == [
            None,
            360,
        ]


async def test_the_module_delivers_each_event_once_to_a_page_of_an_allowed_origin_only(stack, browser):
    home, other = stack.gateways
    friend = await asyncio.to_thread(lambda: stack.gateway("--allow-origin", f"{home.http}/").ready())
    page = await browser.new_page()
    await page.goto(f"{home.http}/healthz")
    program = """async (url) => {
      const { Call } = await import(`${url}/console/stayline.js`);
      const call = new Call({ url }), added = [];
      const say = (text) => call.send({
        type: "conversation.item.create", item: { role: "user", content: [{ type: "input_text", text }] },
      });
      for (let number = 0; number < 50; number++) say(`${number}`);
      return new Promise((resolve) => {
        call.addEventListener("state", () => {
          if (call.state === "closed") resolve([added, call.resumes, call.error?.code]);
        });
        call.addEventListener("event", ({ detail }) => {
          if (detail.type !== "conversation.item.added") return;
          const count = added.push(detail.item.content[0].text);
          if (count <= 50) say(`${49 + count}`);
          if (count === 100) call.hangUp();
          else if (count % 10 === 0) call.drop(count === 50 ? 100 : 0);
        });
      });
    }"""
    assert await page.evaluate(program, friend.http) == [[str(number) for number in range(100)], 9, None]
    assert await page.evaluate(program, other.http) == [[], 0, "connection_lost"]


async def test_voice_turn_taking_and_instructions_apply_as_they_are_edited(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await expect(page.get_by_label("Voice").locator("option")).to_have_text(["Default", "ava", "john"])
        await page.get_by_label("Voice").select_option("john")
        await start(page)
        await page.get_by_label("Turn-taking").select_option("Answer when I sound finished")
        await page.get_by_label("Instructions").press_sequentially("Be a pirate.")
        await expect(page.locator("#applied")).to_have_text("Applied to this call.")
        await expect(page.get_by_label("Instructions")).to_be_focused()
        await page.evaluate("message.value = 'settings', composer.requestSubmit()")
        for setting in ("Be a pirate.", '"voice":"john"', "semantic_vad"):
            await expect(lines(page, "assistant")).to_contain_text(setting)
        await page.reload()
        await expect(page.get_by_label("Voice").locator("option")).to_have_count(3)
        await expect(page.get_by_label("Voice")).to_have_value("john")


async def test_what_is_typed_while_the_call_starts_or_the_network_is_away_is_sent_once(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await expect(page.get_by_label("Model")).to_have_value("scripted")
        await page.context.set_offline(True)
        await type_in(page, "one")
        await expect(alert(page)).to_have_text("The server cannot be reached.")
        await expect(page.locator("#transcript small")).to_have_text("You · sending…")
        held = asyncio.Queue()
        await page.route("**/client_secrets", held.put_nowait)
        await page.context.set_offline(False)
        starting = await held.get()
        await type_in(page, "two")
        await starting.continue_()
        await expect(lines(page, "assistant")).to_have_text("two")
        await expect(alert(page)).to_be_empty()

        await page.get_by_role("button", name="Drop my connection").click()
        await type_in(page, "three")
        await page.reload()
        await expect(lines(page, "assistant")).to_have_text(["two", "three"])
        await type_in(page, "history")
        await expect(lines(page, "assistant").last).to_have_text("one|two|two|three|three")
        await expect(page.locator("#transcript .user small")).to_have_text(["You"] * 4)


@pytest.mark.parametrize(("width", "height"), [(320, 568), (390, 844), (667, 375)])
async def test_on_a_phone_the_newest_line_and_the_banner_are_in_view(stack, browser, width, height):
    phone = {"viewport": {"width": width, "height": height}, "is_mobile": True}
    async with console(browser, stack.gateways[0], microphone=False, **phone) as page:
        for number in range(6):
            await type_in(page, f"line {number}")
            await expect(lines(page, "assistant").last).to_have_text(f"line {number}")
        await page.locator("#transcript").evaluate("list => list.scrollTo(0, 0)")
        await type_in(page, "refuse")
        await expect(lines(page, "notice")).to_be_in_viewport(ratio=0.9)
        for always in (alert(page), page.get_by_label("Message"), page.get_by_role("button", name="End call")):
            await expect(always).to_be_in_viewport(ratio=0.99)
        await page.get_by_text("Settings", exact=True).click()
        await expect(page.locator("#settings")).to_be_in_viewport(ratio=0.5)
        await (drop := page.get_by_role("button", name="Drop my connection")).scroll_into_view_if_needed()
        await expect(drop).to_be_in_viewport(ratio=0.99)


async def test_reloads_in_a_row_keep_the_call_even_while_the_microphone_opens(stack, browser):
    unanswered = "navigator.mediaDevices.getUserMedia = () => new Promise(() => {});"
    async with console(browser, stack.gateways[0], script=unanswered) as page:
        await start(page)
        await expect(alert(page)).to_contain_text("Waiting for the microphone")
        await type_in(page, "one")
        await expect(lines(page, "assistant")).to_have_text("one")
        for moment in ("commit", "load", "domcontentloaded", "load", "load"):
            # The page does it. Chromium refuses DevTools' own reload while it swaps one document for the next.
            async with page.expect_navigation(wait_until=moment):
                await page.evaluate("void setTimeout(() => location.reload())")
        await type_in(page, "history")
        await expect(lines(page, "assistant")).to_have_text(["one", "one|one"])


@pytest.mark.parametrize("as_taps", [False, True])
async def test_a_double_click_on_end_ends_the_call(stack, browser, as_taps):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await start(page)
        button = page.locator("#talk")
        await expect(button).to_be_enabled()
        await (button.evaluate("button => (button.click(), button.click())") if as_taps else button.dblclick())
        await expect(button).to_be_enabled()
        assert await page.get_by_role("status").inner_text() == "No call"


async def test_a_banner_goes_with_its_cause(deployment, browser):
    deployment.start(workers=0)
    async with console(browser, deployment.gateways[0], microphone=False) as page:
        await expect(alert(page)).to_contain_text("No worker is ready")
        deployment.worker()
        await expect(alert(page)).to_be_empty()
        await start(page)
        await expect(alert(page)).to_contain_text("The microphone is blocked")
        await page.context.grant_permissions(["microphone"])
        await expect(page.get_by_role("button", name="Mute")).to_be_enabled()
        await expect(alert(page)).to_be_empty()


async def test_a_key_that_was_pasted_with_more_than_itself_is_named(stack, browser):
    gateway = await asyncio.to_thread(lambda: stack.gateway("--api-key", "sk-1").ready())
    async with console(browser, gateway) as page:
        for pasted, said in {"“sk-1”": "has the character “", "sk-\u200b1": "invisible", '"sk-1"': "refuses"}.items():
            await page.get_by_label("API key").fill(pasted)
            await expect(alert(page)).to_contain_text(said)
            await expect(alert(page)).to_contain_text("API key")


async def test_a_reload_keeps_the_form_without_a_call_and_tries_a_failed_microphone_again(stack, browser):
    busy_once = """if (!sessionStorage.hasFailed) navigator.mediaDevices.getUserMedia = async () => {
      sessionStorage.hasFailed = true;
      throw new DOMException("", "NotReadableError");
    };"""
    async with console(browser, stack.gateways[0], script=SPY + busy_once) as page:
        await page.get_by_label("Voice").select_option("john")
        await page.get_by_label("Instructions").fill("Be brief.")
        await page.route("**/client_secrets", lambda route: route.abort())
        await type_in(page, "settings")
        await page.get_by_label("Message").fill("half a thou")
        await page.reload()
        await expect(page.get_by_label("Message")).to_have_value("half a thou")
        await page.unroute("**/client_secrets")
        for setting in ("Be brief.", '"voice":"john"'):
            await expect(lines(page, "assistant")).to_contain_text(setting)

        await expect(alert(page)).to_contain_text("The microphone cannot be read")
        await page.reload()
        await expect(page.get_by_role("button", name="Mute")).to_be_enabled()


async def test_a_text_that_is_too_long_and_a_voice_that_has_gone_are_named(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await start(page)
        await type_in(page, text := "語" * 90_000)
        await expect(alert(page)).to_have_text("That text is too long to send: it has 271 kB, and may have 128 kB.")
        assert await page.get_by_label("Message").input_value() == text
        await page.get_by_label("Message").fill("")

        await page.get_by_label("Voice").select_option("john")
        await expect(page.locator("#applied")).to_have_text("Applied to this call.")
        models = {"data": [{"id": "scripted", "voices": ["ava"]}]}
        await page.route("**/v1/models", lambda route: route.fulfill(json=models))
        await page.get_by_label("Instructions").fill("Be brief.")
        await expect(alert(page)).to_contain_text("no longer has the voice “john”")
        await type_in(page, "settings")
        await expect(lines(page, "assistant")).to_contain_text('"voice":"default"')


async def test_a_model_that_hangs_is_named_for_as_long_as_it_does(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY) as page:
        await type_in(page, "hang")
        await expect(alert(page)).to_contain_text("The model is slow to answer")
        await type_in(page, "again")
        await expect(lines(page, "assistant")).to_have_text("again")
        await expect(alert(page)).to_be_empty()
