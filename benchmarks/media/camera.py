"""What a camera adds to a call's CPU in the gateway.

Run it as `.venv/bin/python -m benchmarks.media.camera`. Chromium's camera shows a 720p picture with fine detail and a
sensor's noise, which moves in every frame, so that the sender uses its whole bitrate and no view is like the last. Two
gateways run side by side, each with one call, and only one call has the camera. Both callers say the same: a turn of
2 s in every 8 s, or one turn without end, which takes a frame each second as a streaming model does.
"""

import argparse
import asyncio
import re
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import psutil
from PIL import Image
from playwright.async_api import Browser

from stayline_cli.chaos import tones
from stayline_cli.tables import table
from tests.support.calls import Api
from tests.support.clients.browser import DEVICES, MODULE, chromium, speak, until
from tests.support.processes import WEBRTC, Deployment, Gateway

WIDTH, HEIGHT, FRAMES, TURN_EVERY_S = 1280, 720, 29, 8
# `DEVICES` replaces the function with which Chromium's own camera is opened.
KEEP_CAMERA = "window.openCamera = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);"
# A client that is not our module sends all 30 frames a second, in the codec that it prefers.
STOCK = """{
  const { addTransceiver } = RTCPeerConnection.prototype;
  RTCPeerConnection.prototype.addTransceiver = function (track, { sendEncodings, ...options } = {}) {
    const transceiver = addTransceiver.call(this, track, options);
    const { codecs } = RTCRtpReceiver.getCapabilities("video");
    if (sendEncodings) transceiver.setCodecPreferences(codecs.filter(({ mimeType }) => mimeType === "video/%s"));
    return transceiver;
  };
}"""
CLIENTS = {"our module, VP8": "", "30 frames a second, VP8": STOCK % "VP8", "30 frames a second, H.264": STOCK % "H264"}


def write_film(path: Path) -> None:
    chance, size = np.random.default_rng(0), (WIDTH + 4 * FRAMES, HEIGHT)
    scene = np.zeros((size[1], size[0], 3))
    for grain, share in ((200, 0.55), (40, 0.25), (8, 0.12), (3, 0.08)):
        coarse = chance.integers(0, 255, (size[1] // grain, size[0] // grain, 3), np.uint8)
        scene += share * np.asarray(Image.fromarray(coarse).resize(size))
    with av.open(str(path), "w") as film:
        stream = film.add_stream("wrapped_avframe", 30, width=WIDTH, height=HEIGHT)
        for left in range(0, 4 * FRAMES, 4):
            view = scene[:, left : left + WIDTH] + chance.normal(0, 3, (HEIGHT, WIDTH, 1))
            film.mux(stream.encode(av.VideoFrame.from_ndarray(view.clip(0, 255).astype(np.uint8), "rgb24")))


async def counters(gateway: Gateway) -> np.ndarray:
    """Seconds of CPU, and the frames that were shown."""
    shown = re.search(r"^stayline_gateway_video_frames_shown_total (\S+)", await Api(gateway).metrics(), re.M)[1]
    return np.array([sum(psutil.Process(gateway.popen.pid).cpu_times()[:2]), float(shown)])


async def measure(browser: Browser, gateways: list[Gateway], client: str, words: int, turns: int) -> list[str]:
    context, pages = await browser.new_context(permissions=["camera"]), []
    await context.add_init_script(KEEP_CAMERA + client + DEVICES)
    for gateway in gateways:
        pages.append(page := await context.new_page())
        await page.goto(f"{gateway.http}/healthz")
        await page.evaluate(MODULE, {"transport": "webrtc"})
        await until(page, "call.state === 'open'")
    await page.evaluate(
        "async (video) => (call.video = await openCamera({ video }))", {"width": WIDTH, "height": HEIGHT}
    )
    await asyncio.sleep(3)
    before, began = [await counters(gateway) for gateway in gateways], time.monotonic()
    for turn in range(1, turns + 1):
        await asyncio.gather(*(speak(each, tones.say(range(10)) * (words // 10)) for each in pages))
        await asyncio.sleep(began + turn * TURN_EVERY_S - time.monotonic())
    after = [await counters(gateway) for gateway in gateways]
    (without, _), (with_camera, frames) = (np.array(after) - before) / (time.monotonic() - began)
    await page.evaluate("ask('What is this?')")
    frame = await until(page, "events.findLast(({ item }) => item?.content?.[1])?.item.content[1]")
    await context.close()
    shares = (f"{100 * share:.1f}" for share in (without, with_camera, with_camera - without))
    return [*shares, f"{frames:.2f}", f"{frame['width']}x{frame['height']}"]


async def main(deployment: Deployment, film: Path, turns: int) -> None:
    rows, speech = [], {"turns": 2000 // tones.WORD_MS, "each second": TURN_EVERY_S * 1000 // tones.WORD_MS}
    async with chromium(f"--use-file-for-fake-video-capture={film}") as browser:
        for name, client in CLIENTS.items():
            for frames, words in speech.items():
                rows.append([name, frames, *await measure(browser, deployment.gateways, client, words, turns)])
    print(table(["client", "frames for", "% of a core without", "with", "added", "frames a second", "size"], *rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder), shows_logs=False) as deployment:
        write_film(film := Path(folder) / "camera.y4m")
        deployment.start(gateways=2, engine="tests.support.engines.Seeing", gateway_flags=WEBRTC)
        asyncio.run(main(deployment, film, arguments.turns))
