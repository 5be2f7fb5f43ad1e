"""What a camera costs a call's turns, from the last sample of speech to the first audio of the reply.

Run it as `.venv/bin/python -m benchmarks.chat.camera [FLAG...]`, where the flags are those of `stayline up` that give
it a model which sees. Calls with and without a camera take turns, and the camera shows something new each second.
"""

import argparse
import asyncio
import base64
import contextlib
import itertools
import statistics
from collections.abc import AsyncIterator, Sequence

from PIL import Image, ImageDraw

from benchmarks.chat.camera_turns import TURNS
from benchmarks.common import speech
from benchmarks.common.servers import ours
from stayline import images
from stayline.chat_messages import data_url
from stayline_cli.bench.caller import BenchTarget, TimingCaller, call
from stayline_cli.bench.figures import samples_of
from stayline_cli.bench.latency import take_turn

TURNS_PER_CALL, MAX_TOKENS = 3, 10
VISION = ("--vision-model", "HuggingFaceTB/SmolVLM-256M-Instruct", "--tool-model", "none")
_moments = itertools.count()


def new_view() -> str:
    picture, left = Image.new("RGB", (640, 480), "white"), 7 * next(_moments) % 389
    ImageDraw.Draw(picture).ellipse((left, 115, left + 250, 365), fill="red")
    return data_url(images.encode(picture))


@contextlib.asynccontextmanager
async def calling(url: str, *, has_camera: bool) -> AsyncIterator[TimingCaller]:
    async def film() -> None:
        while True:
            sound = base64.b64encode(speech.silence(0.001)).decode()
            await caller.send(caller.APPEND, audio=sound, video_frames=[new_view()])
            await asyncio.sleep(1)

    async with call(BenchTarget(url, instructions=speech.INSTRUCTIONS, max_tokens=MAX_TOKENS)) as caller:
        if has_camera:
            caller.background.spawn(film())
        await asyncio.sleep(0.5)
        yield caller


async def delays_ms(caller: TimingCaller, said: Sequence[str]) -> list[float]:
    delays = samples_of([await take_turn(caller, speech.say(text)) for text in said])["first_audio"]
    assert len(delays) == len(said), "a turn was not answered"
    return delays


async def other_turns(url: str, count: int) -> None:
    said, times = TURNS["en"]["other"][:count], {False: list[float](), True: list[float]()}
    for number, start in enumerate(range(0, len(said), TURNS_PER_CALL)):
        for has_camera in (False, True)[:: 1 if number % 2 else -1]:
            async with calling(url, has_camera=has_camera) as caller:
                times[has_camera] += await delays_ms(caller, said[start:][:TURNS_PER_CALL])
    ratios = [filmed / plain for plain, filmed in zip(*times.values(), strict=True)]
    plain, filmed = map(statistics.median, times.values())
    print(f"Turns about other things: {plain:.0f} ms without a camera, {filmed:.0f} ms with one")
    print(f"  median ratio {statistics.median(ratios):.2f}; each: {' '.join(f'{each:.2f}' for each in ratios)}")


async def turns_about_pictures(url: str) -> None:
    async with calling(url, has_camera=True) as caller:
        delays = await delays_ms(caller, ["What is this?", "What colour is the shape?", "What do you see?"])
        print(f"A question about a new frame: {statistics.median(delays):.0f} ms")
    async with calling(url, has_camera=False) as caller:
        upload = {"type": "message", "role": "user", "content": [{"type": "input_image", "image_url": new_view()}]}
        await caller.send("conversation.item.create", item=upload)
        first, later = await delays_ms(caller, ["Could you tell me what is in this picture?", "What colour is it?"])
        print(f"A question that begins just after an upload: {first:.0f} ms, and its follow-up: {later:.0f} ms")


async def beside_a_call_that_looks(url: str) -> None:
    """The other call has a new picture encoded all the time."""

    async def keep_sending(other: TimingCaller) -> None:
        while True:
            content = [{"type": "input_image", "image_url": new_view()}]
            await other.send("conversation.item.create", item={"type": "message", "role": "user", "content": content})
            await asyncio.sleep(1.5)

    said = TURNS["en"]["other"][:TURNS_PER_CALL]
    async with calling(url, has_camera=False) as caller:
        alone = await delays_ms(caller, said)
    async with calling(url, has_camera=False) as other, calling(url, has_camera=False) as caller:
        other.background.spawn(keep_sending(other))
        beside = await delays_ms(caller, said)
    ratio = statistics.median(busy / idle for idle, busy in zip(alone, beside, strict=True))
    print(f"A turn beside a call whose pictures are being read: median ratio {ratio:.2f}")


async def main(flags: Sequence[str], turns: int) -> None:
    async with ours(*flags or VISION) as url:
        await other_turns(url, turns)
        await turns_about_pictures(url)
        await beside_a_call_that_looks(url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=12)
    arguments, flags = parser.parse_known_args()
    asyncio.run(main(flags, arguments.turns))
