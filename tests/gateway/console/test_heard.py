"""On a WebSocket, the model's history of a reply is what the page has played of it."""

import asyncio

import numpy as np
import pytest
from playwright.async_api import expect

from tests.gateway.console.conftest import SPY
from tests.support.clients.browser import console, lines, type_in, until
from tests.support.engines import recital

RATE = 24_000
# Notes each buffer's last samples, its length, and how much of it has been played, across reloads. It must see a page
# go before the console does.
RECORDER = """{
  const earlier = JSON.parse(sessionStorage.buffers ?? "[]"), buffers = new Map();
  const playedBy = (source, at) => Math.round((source.context.currentTime - at) * 24000);
  const { start, stop } = AudioBufferSourceNode.prototype;
  AudioBufferSourceNode.prototype.start = function (at) {
    buffers.set(this, { at, limit: this.buffer.length });
    start.call(this, at);
  };
  AudioBufferSourceNode.prototype.stop = function () {
    const buffer = buffers.get(this);
    buffer.limit = Math.min(buffer.limit, playedBy(this, buffer.at));
    stop.call(this);
  };
  window.buffersPlayed = () => [...earlier, ...[...buffers].map(([source, { at, limit }]) => ({
    tail: [...source.buffer.getChannelData(0).slice(-8)].map((sample) => sample * 32768),
    length: source.buffer.length,
    played: Math.min(limit, playedBy(source, at)),
  })).filter(({ played }) => played > 0)];
  window.secondsPlayed = () => buffersPlayed().reduce((sum, { played }) => sum + played, 0) / 24000;
  window.isSilent = () => [...buffers].every(([source, { at, limit }]) => playedBy(source, at) >= limit);
  addEventListener("pagehide", () => (sessionStorage.buffers = JSON.stringify(buffersPlayed())));
}"""
WORDS = 30
# The page and the recorder read the audio clock one after the other, and a loaded machine may pause between.
SLACK = RATE * 2 // 5


async def seconds_played(page):
    """How far the recital has been played. It fails if any of it was skipped or played twice."""
    speech, reached = b"".join(phrase.audio for phrase in recital(WORDS)), 0
    for buffer in await page.evaluate("buffersPlayed()"):
        tail = np.array(buffer["tail"], np.int16).tobytes()
        start = (speech.index(tail) + len(tail)) // 2 - buffer["length"]
        assert start == pytest.approx(reached, abs=SLACK)
        reached = start + buffer["played"]
    return reached / RATE


async def expect_history_to_be_what_was_played(page):
    """The last line that was typed is "history". Each word of the recital lasts a second."""
    await expect(lines(page, "assistant").last).to_contain_text(f"recite {WORDS}|")
    history = (await lines(page, "assistant").last.inner_text()).split("|")[1].split()
    played_s = await seconds_played(page)
    assert history == [f"word{number}" for number in range(len(history))]
    assert abs(len(history) - played_s) < 1 + SLACK / RATE


async def test_after_a_reload_the_speech_goes_on_where_it_was(stack, browser):
    async with console(browser, stack.gateways[0], script=SPY + RECORDER, path="?transport=websocket") as page:
        await type_in(page, f"recite {WORDS}")
        await until(page, "secondsPlayed() > 2.5")
        await page.reload()
        await page.reload()
        await page.get_by_label("Message").click()
        await until(page, "secondsPlayed() > 4")
        await expect(lines(page, "assistant")).to_contain_text("word0 word1 word2 word3 word4 word5")
        await type_in(page, "history")
        await expect_history_to_be_what_was_played(page)


@pytest.mark.parametrize("runs_dry", [False, True])
async def test_a_message_that_is_typed_during_an_outage_cuts_the_reply_where_it_stopped(stack, browser, runs_dry):
    gateway = await asyncio.to_thread(lambda: stack.gateway().ready())
    async with console(browser, gateway, script=SPY + RECORDER, path="?transport=websocket") as page:
        await type_in(page, f"recite {WORDS}")
        await until(page, "secondsPlayed() > 0.5")
        gateway.kill()
        await expect(page.get_by_role("status")).to_contain_text("Resuming")
        await until(page, "isSilent()" if runs_dry else "true")
        await type_in(page, "history")
        typed_at_s = await seconds_played(page)
        gateway.start()
        await expect_history_to_be_what_was_played(page)
        assert await seconds_played(page) == typed_at_s
    gateway.kill()


async def test_speech_that_the_server_refuses_to_cut_goes_on_to_its_end(stack, browser):
    refused = """{
      const { send } = WebSocket.prototype;
      const spoiled = (text) => text.replace(/"item_id":"|"type":"response.cancel/, "$&x");
      WebSocket.prototype.send = function (text) { send.call(this, spoiled(text)); };
    }"""
    async with console(browser, stack.gateways[0], script=SPY + RECORDER + refused) as page:
        await type_in(page, "recite 2")
        await until(page, "secondsPlayed() > 0")
        await type_in(page, "next")
        await expect(lines(page, "assistant").last).to_have_text("next")
        await until(page, "isSilent()")
        assert await seconds_played(page) == 2
