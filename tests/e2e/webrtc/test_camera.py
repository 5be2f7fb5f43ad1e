"""A camera or a shared screen, from aiortc and from Chromium, with an engine that names the colour of what it sees."""

import asyncio
import base64
import io
import re
import signal

import av
import pytest
from aiortc import RTCRtpSender, VideoStreamTrack
from PIL import Image
from playwright.async_api import expect

from stayline_cli.chaos import tones
from tests.support.calls import Api
from tests.support.clients import photos
from tests.support.clients.browser import CAMERA, DEVICES, chromium, console, lines, module, speak, type_in, until
from tests.support.clients.live import LiveRtc
from tests.support.clients.webrtc import LossyPath, RtcWire
from tests.support.processes import SCRIPTED, WEBRTC, Deployment
from tests.support.waiting import eventually

SEEING = "tests.support.engines.Seeing"
# It types a message, and returns the picture of the frame that the message was given, or "".
LOOK = """async () => {
  const next = (type) => new Promise((resolve) => {
    call.addEventListener("event", ({ detail }) => detail.type === type && resolve(detail));
  });
  const [added, done] = [next("conversation.item.added"), next("response.done")];
  ask("What is this?");
  await done;
  call.send({ type: "conversation.item.retrieve", item_id: (await added).item.id });
  return (await next("conversation.item.retrieved")).item.content[1]?.image_url ?? "";
}"""
TURN_ON = "async () => (call.video = await navigator.mediaDevices.getUserMedia({ video: true }))"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(folder := tmp_path_factory.mktemp("stack")) as deployment:
        flags = (*WEBRTC, "--allow-origin", "*", "--archive", folder / "archive", "--record")
        deployment.start(engine=SEEING, worker_flags=("--max-sessions", 100), gateway_flags=flags)
        yield deployment


@pytest.fixture
async def browser():
    async with chromium("--auto-accept-this-tab-capture") as browser:
        yield browser


class ColourTrack(VideoStreamTrack):
    """Below its first rows it has a fine pattern, so that a key frame has many packets."""

    def __init__(self):
        super().__init__()
        self.colour, self._pattern = "red", Image.effect_noise((320, 200), 60)

    async def recv(self):
        pts, time_base = await self.next_timestamp()
        (picture := Image.new("RGB", (320, 240), photos.COLOURS[self.colour])).paste(self._pattern, (0, 40))
        frame = av.VideoFrame.from_image(picture)
        frame.pts, frame.time_base = pts, time_base
        return frame


class CameraWire(RtcWire):
    codec = "VP8"

    def add_tracks(self):
        self.camera = ColourTrack()
        transceiver = self.peer.connection.addTransceiver(self.camera, "sendonly")
        codecs = RTCRtpSender.getCapabilities("video").codecs
        transceiver.setCodecPreferences([each for each in codecs if each.name == self.codec])

    async def frames_of_turn(self):
        """The sizes of the frames of the next turn."""
        while (item := (await self.until("conversation.item.added"))["item"])["role"] != "user":
            pass
        return [(part["width"], part["height"]) for part in item["content"] if part.get("source") == "video"]

    async def answer_text(self):
        return (await self.until("response.done"))["response"]["output"][0]["content"][0]["transcript"]

    async def until_it_sees(self, colour):
        self.camera.colour = colour

        async def sees():
            await self.ask("What is this?")
            return await self.answer_text() == f"I see {colour} 320x240."

        await eventually(sees, colour)


class LiveCameraWire(LiveRtc, CameraWire):
    pass


async def metric(gateway, name):
    return float(re.search(rf"^stayline_gateway_{name}_total (\S+)", await Api(gateway).metrics(), re.M)[1])


async def look(page):
    return base64.b64decode((await page.evaluate(LOOK)).partition(",")[2])


async def until_it_sees(page, colour, size=None):
    """A frame that was on its way when the view changed may still be the old one. `colour` is None for no frame."""

    async def sees():
        jpeg = await look(page)
        seen = (photos.colour_of(jpeg), Image.open(io.BytesIO(jpeg)).size) if jpeg else (None, None)
        print("It sees", seen)
        return seen[0] == colour and size in (None, seen[1])

    await eventually(sees, f"a view that is {colour}")


async def camera_call(browser, gateway, **options):
    page = await module(browser, gateway, **options)
    await page.add_script_tag(content=CAMERA)
    await page.evaluate("show('red', 640, 360)")
    await until(page, "call.state === 'open'")
    return page


@pytest.mark.parametrize("codec", ["VP8", "H264"])
async def test_a_typed_a_very_short_and_a_committed_turn_each_get_a_frame_and_no_more_is_decoded(stack, wires, codec):
    (wire := wires(CameraWire)).codec, decoded = codec, await metric(stack.gateways[0], "video_frames_decoded")
    await wire.open(stack.url)
    await wire.ask("What is this?")
    assert await wire.answer_text() == "I see red 320x240."

    wire.camera.colour = "blue"
    wire.say(tones.say(range(1)))
    assert await wire.answer_text() == "I see blue 320x240."

    await wire.update({"audio": {"input": {"turn_detection": None}}})
    await wire.ask(bytes(48_000))
    assert await wire.frames_of_turn() == [(320, 240)]
    assert await metric(stack.gateways[0], "video_frames_decoded") - decoded < 20  # Of thirty each second.


async def test_a_turn_that_is_spoken_while_no_worker_listens_has_its_frame(stack, wires):
    wire = await wires(CameraWire).open(stack.url)
    stack.workers[0].signal_all(signal.SIGSTOP)
    try:
        wire.say(tones.say(range(1)) + bytes(48_000))
        await wire.said()
    finally:
        stack.workers[0].signal_all(signal.SIGCONT)
    assert await wire.frames_of_turn() == [(320, 240)]


async def test_a_live_call_has_a_camera_too(stack, wires):
    wire = await wires(LiveCameraWire).start(stack.gateways[0])
    wire.say(tones.say(range(5)))
    await wire.until_said("I see red 320x240.")


async def test_frames_come_whole_through_loss_and_reordering(stack, wires):
    async with LossyPath() as path:
        (wire := wires(CameraWire)).path = path
        await wire.open(stack.url)
        path.loss, path.jitter_s = 0.08, 0.02
        for colour in ("green", "blue"):
            await wire.until_it_sees(colour)
        path.loss = 0


async def test_a_model_that_cannot_see_says_so_once_and_nothing_more_is_decoded(deployment, wires):
    deployment.start(engine=SCRIPTED, gateway_flags=WEBRTC)
    wire = await wires(CameraWire).open(deployment.url)
    assert (await wire.until("error"))["error"]["code"] == "invalid_input_modality"
    decoded = await metric(deployment.gateways[0], "video_frames_decoded")
    await wire.ask("Hello.")
    assert await wire.answer_text() == "Hello."
    assert await metric(deployment.gateways[0], "video_frames_decoded") == decoded


@pytest.mark.parametrize("transport", ["webrtc", "websocket"])
async def test_the_modules_video_comes_late_changes_and_goes(stack, browser, transport):
    page = await camera_call(browser, stack.gateways[0], transport=transport)
    assert await look(page) == b""
    await page.evaluate(TURN_ON)
    await until_it_sees(page, "red", (640, 360))
    assert await look(page) == await look(page)
    await page.evaluate("show('blue', 360, 640)")
    await until_it_sees(page, "blue", (360, 640))
    await page.evaluate("call.video.getTracks()[0].enabled = false")
    await until_it_sees(page, None)
    await page.evaluate(TURN_ON)
    await until_it_sees(page, "blue")
    await page.evaluate("call.video = null")
    await until_it_sees(page, None)


async def test_a_phone_that_is_turned_is_seen_the_right_way_up(stack, browser):
    """Its sensor gives the picture on its side, with an angle."""
    page = await camera_call(browser, stack.gateways[0], transport="webrtc")
    await page.evaluate("""() => {
      const sensor = new OffscreenCanvas(640, 360), context = sensor.getContext("2d");
      Object.assign(context, { fillStyle: "red" }).fillRect(0, 0, 640, 180);
      Object.assign(context, { fillStyle: "blue" }).fillRect(0, 180, 640, 180);
      const track = new MediaStreamTrackGenerator({ kind: "video" }), writer = track.writable.getWriter();
      const frame = () => new VideoFrame(sensor, { timestamp: performance.now() * 1000, rotation: 90 });
      setInterval(() => writer.write(frame()), 100);
      call.video = new MediaStream([track]);
    }""")
    await until_it_sees(page, "blue", (360, 640))


async def test_a_real_shared_screen_on_which_nothing_moves_is_seen_and_so_is_a_change(stack, browser):
    page = await module(browser, stack.gateways[0], transport="webrtc")
    await page.evaluate("""async () => {
      document.body.replaceChildren();
      document.documentElement.style.background = "red";
      call.video = await navigator.mediaDevices.getDisplayMedia({ preferCurrentTab: true });
    }""")
    await until_it_sees(page, "red")
    await asyncio.sleep(3)  # The stillness itself, for longer than a camera takes to count as off.
    assert photos.colour_of(await look(page)) == "red"
    await page.evaluate("document.documentElement.style.background = 'blue'")
    await until_it_sees(page, "blue")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM])
async def test_the_camera_goes_on_at_another_gateway(stack, browser, fault):
    doomed = await asyncio.to_thread(stack.gateway(*WEBRTC, "--drain-delay", 0).ready)
    page = await camera_call(browser, doomed, transport="webrtc")
    await page.evaluate(TURN_ON)
    await until_it_sees(page, "red")
    await page.evaluate("(url) => { window.gateway = url; show('blue'); }", stack.gateways[0].http)
    doomed.signal(fault)
    await until(page, "call.resumes === 1")
    assert photos.colour_of(await look(page)) == "blue"
    doomed.kill()


async def test_the_console_shows_what_the_model_saw_and_so_does_the_record(stack, browser, tmp_path):
    (file := tmp_path / "green.png").write_bytes(photos.plain("green", (2000, 1000), "PNG"))
    async with console(browser, stack.gateways[0], script=DEVICES + CAMERA) as page:
        await page.evaluate("show('red', 640, 360)")
        await page.get_by_role("button", name="Camera").press("Enter")
        await expect(page.get_by_label("What you are showing")).to_be_visible()
        await type_in(page, "What is this?")
        await expect(lines(page, "assistant")).to_have_text("I see red 640x360.")
        await page.evaluate("show('blue', 640, 360)")
        await page.get_by_role("button", name="Screen").click()
        await expect(page.get_by_role("button", name="Camera")).to_have_attribute("aria-pressed", "false")
        await speak(page, tones.say(range(10)))
        await expect(lines(page, "assistant").last).to_have_text("I see blue 640x360.")
        await page.locator("#file").set_input_files(file)
        await expect(page.get_by_role("button", name="Remove the picture")).to_be_visible()
        await page.keyboard.press("Enter")
        await expect(lines(page, "assistant").last).to_contain_text("green 1536x768")

        widths = "[...document.querySelectorAll('figure img')].map((img) => img.naturalWidth).join() === '640,640,1536'"
        await until(page, widths)
        await page.reload()
        await until(page, widths)
        await expect(page.get_by_role("alert")).to_contain_text("Press Screen to share it again")
        await page.get_by_role("button", name="End call").click()

    path = f"/calls#{(await Api(stack.gateways[0]).ids())[0]}"
    async with console(browser, stack.gateways[0], path=path) as page:
        await expect(page.locator("figcaption")).to_have_text(["What the model saw"] * 2 + ["Attached picture"])
        await until(page, widths)


async def test_over_a_socket_the_message_that_starts_the_call_has_a_frame(stack, browser):
    async with console(browser, stack.gateways[0], script=CAMERA, path="/?transport=websocket") as page:
        await page.evaluate("show('red', 640, 360)")
        await page.get_by_role("button", name="Camera").click()
        await type_in(page, "What is this?")
        await expect(lines(page, "assistant")).to_have_text("I see red 640x360.")


async def test_the_console_says_why_there_is_no_picture(deployment, browser, tmp_path):
    deployment.start(engine=SCRIPTED, gateway_flags=WEBRTC)
    (file := tmp_path / "notes.png").write_text("No picture.")
    async with console(browser, deployment.gateways[0]) as page:
        await page.get_by_role("button", name="Camera").click()
        await expect(page.get_by_role("alert")).to_contain_text("The camera is blocked")
        await page.locator("#file").set_input_files(file)
        await expect(page.get_by_role("alert")).to_contain_text("cannot read notes.png")
        await page.context.grant_permissions(["camera"])
        await type_in(page, "Hello.")
        for _ in range(2):
            await page.get_by_role("button", name="Camera").click()
            await expect(page.get_by_role("alert")).to_contain_text("model cannot see")
            await expect(page.get_by_label("What you are showing")).to_be_hidden()


async def test_a_source_that_was_drawn_once_ends_on_a_black_frame(stack, browser):
    """Such a source may be silent for half a minute and still be on, so its silence does not say that it is off."""
    page = await camera_call(browser, stack.gateways[0], transport="webrtc")
    await page.evaluate("""async () => {
      const { replaceTrack } = RTCRtpSender.prototype;
      RTCRtpSender.prototype.replaceTrack = function (track) {
        return replaceTrack.call((window.sender = this), track);
      };
      const canvas = document.createElement("canvas"), context = canvas.getContext("2d");
      await new Promise((resolve) => setTimeout(resolve, 500, (call.video = canvas.captureStream())));
      context.fillStyle = "blue";
      context.fillRect(0, 0, canvas.width, canvas.height);
    }""")
    await until_it_sees(page, "blue")
    await page.evaluate("call.video = null")
    await until(page, "sender.track?.canvas?.getContext('2d').getImageData(0, 0, 1, 1).data.join() === '0,0,0,255'")
    await until_it_sees(page, None)
