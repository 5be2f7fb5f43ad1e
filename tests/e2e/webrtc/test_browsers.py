"""The console, its module and the Agents SDK over WebRTC, in Chromium."""

import asyncio
import re
import signal

import pytest
from playwright.async_api import expect

from stayline_cli.chaos import tones
from tests.support.calls import KEY_FLAGS, Api, Sideband
from tests.support.clients.browser import (
    DEVICES,
    agents_example,
    chromium,
    console,
    heard,
    lines,
    module,
    speak,
    type_in,
    until,
    until_silence,
    until_word,
)
from tests.support.processes import SCRIPTED, WEBRTC, Deployment, free_port
from tests.support.waiting import eventually

WORDS = range(25)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        flags = (*WEBRTC, "--allow-origin", "*")
        yield deployment.start(engine=SCRIPTED, worker_flags=("--max-sessions", 100), gateway_flags=flags)


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


async def test_the_console_talks_over_webrtc_and_says_so(stack, browser):
    async with console(browser, stack.gateways[0], script=DEVICES) as page:
        await type_in(page, "sing 30")
        await expect(page.locator("#transport")).to_have_text("WebRTC")
        await expect(page.locator("#dropHint")).to_contain_text("What you say meanwhile is lost")
        await until(page, "spoken.value > 0.3")
        await until_word(page, 3)
        await speak(page, tones.say(range(25, 28)))
        await expect(page.locator("#transcript .assistant small").first).to_contain_text("interrupted")
        await until_word(page, 27)
        assert not set((await heard(page)).frames) & set(range(15, 25))

        await type_in(page, "sing 3")
        await expect(lines(page, "assistant").last).to_contain_text("word2")
        await type_in(page, "Enough.")
        await expect(page.locator("#transcript .assistant small", has_text="interrupted").nth(1)).to_be_visible()
        assert await page.locator("#transcript .notice").count() == 0


async def test_the_consoles_own_policy_refuses_nothing_that_webrtc_needs(stack, browser):
    """A page with `DEVICES` is exempt from that policy."""
    script = "window.refused = []; addEventListener('securitypolicyviolation', (e) => refused.push(e.blockedURI));"
    async with console(browser, stack.gateways[0], microphone=False, script=script) as page:
        await type_in(page, "sing 30")
        await expect(page.locator("#transport")).to_have_text("WebRTC")
        await until(page, "spoken.value > 0.3")
        assert await page.evaluate("refused") == []


async def test_the_console_hears_a_reply_whole_through_a_drop_and_goes_on_after_a_reload(stack, browser):
    async with console(browser, stack.gateways[0], script=DEVICES) as page:
        await type_in(page, "sing 5")
        await until_word(page, 4)
        await page.get_by_role("button", name="Drop my connection").click()
        await until_word(page, 24)
        await until_silence(page)
        assert (await heard(page)).skipped(WORDS) == []
        await page.reload()
        await expect(page.locator("#resumes")).to_have_text("2")
        await expect(page.locator("#transport")).to_have_text("WebRTC")
        await type_in(page, "sing 1")
        await until_word(page, 4)

        await page.get_by_role("button", name="End call").click()
        api = Api(stack.gateways[0])
        assert (await api.ended((await api.ids())[0]))["end_reason"] == "caller_hung_up"


async def test_the_console_marks_a_turn_that_a_drop_has_cut_into(stack, browser):
    async with console(browser, stack.gateways[0], script=DEVICES) as page:
        await type_in(page, "Hello.")
        await expect(lines(page, "assistant")).to_have_text("Hello.")
        await speak(page, tones.say(range(20)))
        await expect(lines(page, "user")).to_have_count(2)
        await page.get_by_role("button", name="Drop my connection").click()
        await expect(page.locator("#transcript .user small").last).to_contain_text("partly lost")


async def test_where_udp_is_blocked_the_same_call_falls_back_to_a_socket(stack, browser):
    gateway = await asyncio.to_thread(stack.gateway(*WEBRTC, "--webrtc-address", f"127.0.0.1:{free_port()}").ready)
    before = await (api := Api(gateway)).ids()
    async with console(browser, gateway, script=DEVICES) as page:
        await type_in(page, "Hello.")
        await expect(page.locator("#transport")).to_have_text("WebSocket")
        await expect(lines(page, "assistant")).to_have_text("Hello.")
        await expect(page.locator("#resumes")).to_have_text("0")
        await speak(page, tones.say(range(3)))
        await expect(lines(page, "assistant")).to_have_count(2)
    assert len(await api.ids()) == len(before) + 1

    page = await module(browser, gateway, transport="auto")
    assert await until(page, "events[0]?.type") == "session.created"
    page = await module(browser, gateway, transport="webrtc")
    assert await until(page, "call.error?.code") == "udp_blocked"


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
async def test_the_module_finds_another_gateway_by_itself(stack, browser, fault):
    doomed = await asyncio.to_thread(stack.gateway(*WEBRTC, "--drain-delay", 0).ready)
    page = await module(browser, doomed, transport="webrtc")
    await page.evaluate("ask('sing 5')")
    await until_word(page, 5)
    await page.evaluate("(url) => (window.gateway = url)", stack.gateways[0].http)
    doomed.signal(fault)
    await until(page, "events.some(({ type }) => type === 'output_audio_buffer.stopped')")
    await until_silence(page)
    assert (await heard(page)).skipped(WORDS) == []
    numbers = await page.evaluate("events.map((event) => event.server_event_seq).filter(Boolean)")
    assert numbers == sorted(set(numbers))
    doomed.kill()


async def test_a_call_moves_between_transports_and_to_another_page(stack, browser):
    page = await module(browser, stack.gateways[0])
    await until(page, "call.state === 'open'")
    await page.evaluate("call.moveTo('webrtc'), ask('sing 5')")
    await until_word(page, 3)
    await page.evaluate("call.moveTo('websocket')")
    await until(page, "events.some(({ type }) => type === 'response.output_audio.delta')")
    await page.evaluate("call.moveTo('webrtc')")
    await until(page, "call.resumes === 3")

    other = await module(browser, stack.gateways[0], transport="webrtc", ticket=await page.evaluate("call.ticket"))
    assert await until(page, "call.error?.code") == "session_replaced"
    await until_word(other, 24)


async def test_the_module_tells_a_drop_from_a_hang_up(stack, browser):
    page = await module(browser, stack.gateways[0], transport="webrtc")
    key = f"sl:{{0}}:{await until(page, 'call.session?.id')}"
    await page.evaluate("call.drop(60_000)")
    await eventually(lambda: int(stack.redis.client.hget(key, "attached_until")) <= stack.redis.client.time()[0] * 1000)
    assert stack.redis.client.hget(key, "hung_up") in (None, b"0")
    await page.evaluate("call.moveTo('webrtc')")
    await until(page, "call.state === 'open'")
    await page.evaluate("call.hangUp()")
    await eventually(lambda: stack.redis.client.hget(key, "hung_up") == b"1")


async def test_a_refusal_or_a_hang_up_by_the_backend_closes_the_module_with_its_reason(stack, browser):
    page = await module(browser, stack.gateways[0], transport="auto", ticket={"token": "nonsense"})
    assert await until(page, "call.error?.code") == "invalid_resume_token"
    page = await module(browser, stack.gateways[0], transport="auto")
    await Api(stack.gateways[0]).hang_up(await until(page, "call.session?.id"))
    assert await until(page, "call.error?.code") == "call_hung_up"


async def test_an_agents_sdk_app_with_our_addition_outlives_its_gateway(deployment, browser, wires):
    deployment.start(gateways=2, engine=SCRIPTED, gateway_flags=(*WEBRTC, *KEY_FLAGS))
    doomed, api = deployment.gateways[0], Api(deployment.gateways[1])
    async with agents_example(browser, doomed.http, await api.secret()) as page:
        (call_id,) = await api.ids()
        backend = await wires(Sideband).join(deployment.gateways[1].url, call_id)
        await backend.ask("sing 5")
        await until_word(page, 5)
        doomed.kill()
        doomed.start()
        await backend.until("output_audio_buffer.stopped")
        await until_silence(page)
        assert (await heard(page)).skipped(WORDS) == []

        await backend.ask("call get_weather")
        await expect(page.get_by_text(re.compile("^Assistant: It is sunny"))).to_have_count(1)
        await api.hang_up(call_id)
        await expect(page.get_by_role("status")).to_have_text("disconnected")
