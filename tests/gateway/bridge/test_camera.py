import asyncio
import math

import pytest

from stayline import audio
from stayline.domain import commands
from stayline.domain.errors import Refusal
from stayline.domain.items import FramesWanted, MessageItem, Text
from stayline.domain.limits import BURST_S, MAX_UNREAD_BYTES, PUBLIC_NON_AUDIO_PER_S
from stayline.runtime.cipher import Cipher
from stayline.runtime.tasks import Background
from stayline.store.calls.attachment import Receipt
from stayline_gateway.auth import rates
from stayline_gateway.bridge.media import camera
from stayline_gateway.bridge.secret_input import SecretInput
from stayline_gateway.bridge.transport import Voice
from tests.support.clients.photos import prepared
from tests.support.sounds import noise, silence

FRAME = prepared("red", is_frame=True)
TYPED = commands.CreateItem(MessageItem("", "user", (Text("What is this?"),)))


def receipt(wanted, *, unread_bytes=0, awaits_secret=False):
    return Receipt(True, 0, 0, 0, unread_bytes, 0, "", awaits_secret, frames_wanted=wanted)


class Scene:
    """It is the camera's clock, its video, and its call."""

    def __init__(self):
        self.now, self.put = 100.0, []
        self.is_needed = self.is_on = True
        self.view, self.captures = FRAME, 0
        self.camera = camera.Camera(self, rates.InputRates(100, 4, PUBLIC_NON_AUDIO_PER_S), self.put.append)

    def monotonic(self):
        return self.now

    async def capture(self):
        self.captures += 1
        if isinstance(self.view, Refusal):
            raise self.view
        return self.view

    async def hear(self, pcm, wanted=FramesWanted.WITH_TURNS, **state):
        """Return the names of the commands that were put meanwhile."""
        before = len(self.put)
        for frame in audio.split(pcm, 20):
            self.now += 0.02
            self.camera.observe(receipt(wanted, **state))
            self.camera.hear(Voice(frame))
            await asyncio.sleep(0)
        return [type(command).__name__ for command in self.put[before:]]


@pytest.fixture
async def scene(monkeypatch):
    scene = Scene()
    for module in (camera, rates):
        monkeypatch.setattr(module, "time", scene)
    async with Background() as background:
        background.spawn(scene.camera.run())
        yield scene


async def test_silence_needs_no_frame_and_a_sound_gets_one_before_any_worker_has_heard_it(scene):
    assert await scene.hear(silence(5000)) == []
    assert await scene.hear(noise(40)) == ["ShowFrame"]


async def test_a_steady_noise_soon_needs_none(scene):
    await scene.hear(noise(10_000))
    assert await scene.hear(noise(10_000)) == []


async def test_a_frame_comes_each_second_while_it_is_wanted_and_the_next_turn_gets_its_own(scene):
    assert await scene.hear(silence(3000), FramesWanted.NOW) == ["ShowFrame"] * 4
    assert await scene.hear(silence(100) + noise(40)) == ["ShowFrame"]


@pytest.mark.parametrize(
    ("command", "count"),
    [
        (TYPED, 1),
        (commands.EndTurn(), 1),
        (commands.CreateResponse(), 0),
        (commands.CreateItem(MessageItem("", "system", (Text("Be brief."),))), 0),
        (commands.CreateItem(MessageItem("", "user", (prepared("blue"),))), 0),
    ],
)
async def test_what_makes_a_turn_has_a_frame_put_before_it(scene, command, count):
    await scene.camera.before([command])
    assert scene.put == [commands.ShowFrame(FRAME)] * count


async def test_the_last_frame_is_taken_back_when_the_camera_goes_off_or_black(scene):
    await scene.hear(noise(40))
    scene.is_on = False
    assert await scene.hear(noise(3000), FramesWanted.NOW) == ["ClearView"]
    scene.is_on = True
    await scene.camera.before([TYPED])
    scene.view = None
    await scene.camera.before([TYPED])
    assert scene.put[-2:] == [commands.ShowFrame(FRAME), commands.ClearView()]


async def test_a_model_that_cannot_see_gets_one_frame_until_one_that_can_takes_over(scene):
    assert await scene.hear(silence(3000) + noise(3000), FramesWanted.NEVER) == ["ShowFrame"]
    await scene.camera.before([TYPED])
    assert (scene.captures, scene.is_needed) == (1, False)
    assert await scene.hear(silence(100), FramesWanted.NOW) == ["ShowFrame"]


async def test_no_frame_is_taken_while_a_secret_is_keyed_and_a_clients_own_is_dropped(scene):
    await scene.hear(noise(3000), FramesWanted.NOW, awaits_secret=True)
    await scene.camera.before([TYPED])
    assert scene.captures == 0
    (secrets := SecretInput(Cipher())).observe(receipt(FramesWanted.NOW, awaits_secret=True))
    assert secrets.conceal(commands.ShowFrame(FRAME)) == commands.ClearView()


async def test_frames_leave_the_last_room_in_the_input_to_the_audio(scene):
    assert await scene.hear(noise(3000), FramesWanted.NOW, unread_bytes=MAX_UNREAD_BYTES - 100_000) == []


async def test_a_flood_of_turns_gets_frames_at_half_of_the_callers_rate(scene):
    for _ in range(1000):
        scene.now += 0.01
        await scene.camera.before([TYPED])
    assert math.isclose(scene.captures, (BURST_S + 10) * PUBLIC_NON_AUDIO_PER_S / 2, abs_tol=1)


async def test_video_that_cannot_be_decoded_is_refused_once(scene):
    scene.view = Refusal("invalid_value", "The video is damaged.")
    assert await scene.hear(silence(3000), FramesWanted.NOW) == ["Invalid"]
