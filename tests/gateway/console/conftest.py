import pytest
from playwright.async_api import expect

from tests.support.clients.browser import chromium
from tests.support.processes import Deployment

# A microphone that hums when the test says so, and a note of what is played and sent.
SPY = """
navigator.mediaDevices.getUserMedia = async () => {
  const context = new AudioContext(), sink = context.createMediaStreamDestination();
  const tone = new OscillatorNode(context), gain = new GainNode(context, { gain: 0 });
  tone.connect(gain).connect(sink);
  tone.start();
  window.hum = (level) => (gain.gain.value = level);
  return sink.stream;
};
Object.assign(window, { played: [], stopped: 0, cuts: [] });
const { start, stop } = AudioBufferSourceNode.prototype, { send } = WebSocket.prototype;
AudioBufferSourceNode.prototype.start = function (at) {
  played.push([at * 24000, this.buffer.length]);
  start.call(this, at);
};
AudioBufferSourceNode.prototype.stop = function () { stopped++; stop.call(this); };
WebSocket.prototype.send = function (text) {
  if (text.includes("truncate")) cuts.push(JSON.parse(text));
  send.call(this, text);
};
"""


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        yield deployment.start(gateways=2, engine="tests.support.engines.Voiced", worker_flags=("--max-sessions", 100))


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


def alert(page):
    return page.get_by_role("alert", include_hidden=True)


async def start(page):
    await page.get_by_role("button", name="Start talking").click()
    await expect(page.get_by_role("status")).to_have_text("Connected")
