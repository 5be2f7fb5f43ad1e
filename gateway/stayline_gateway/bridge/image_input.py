"""Decodes the images of a client's commands, so that Redis and the workers get only small upright JPEGs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from msgspec.structs import replace

from stayline import images
from stayline.domain import commands
from stayline.domain.errors import Refusal, of_event
from stayline.domain.items import Image, Item, MessageItem, Reference
from stayline.domain.limits import IMAGE_BYTES_PER_S, IMAGE_PIXELS_PER_S, IMAGE_WAIT_S, IMAGES_PER_S, MIB
from stayline_gateway.auth.rates import TokenBucket

T = TypeVar("T", bound=Item | Reference)

# A gateway decodes one large image at a time, which bounds its memory. Small ones do not wait for those.
_SMALL_PIXELS = 4_000_000
_SMALL, _LARGE = ThreadPoolExecutor(1, "small images"), ThreadPoolExecutor(1, "large images")
_TOO_FAST = (
    f"A connection may send {IMAGES_PER_S} images a second, with {IMAGE_PIXELS_PER_S:,} pixels "
    f"and {IMAGE_BYTES_PER_S // MIB} MiB in all."
)


def has_sent_images(command: commands.Command) -> bool:
    match command:
        case commands.ShowFrame(image):
            return not image.id  # A frame from WebRTC has been decoded already.
        case commands.CreateItem(item):
            return _has_images(item)
        case commands.CreateResponse(context=tuple(context)):
            return any(map(_has_images, context))
    return False


def _has_images(item: Item | Reference) -> bool:
    return isinstance(item, MessageItem) and bool(item.images)


class ImageInput:
    """One connection's images. They have rates of their own, so that a large photo does not slow the audio after it."""

    def __init__(self) -> None:
        self._count, self._pixels = TokenBucket(IMAGES_PER_S), TokenBucket(IMAGE_PIXELS_PER_S)
        self._bytes = TokenBucket(IMAGE_BYTES_PER_S)
        self._admitted_bytes = 0

    async def prepare(self, batch: list[commands.Command]) -> tuple[list[commands.Command], int]:
        """Return the commands, with an error for each that is refused, and the bytes that these rates have covered."""
        self._admitted_bytes = 0
        prepared = [await self._command(each) if has_sent_images(each) else each for each in batch]
        return prepared, self._admitted_bytes

    async def _command(self, command: commands.Command) -> commands.Command:
        try:
            if isinstance(command, commands.CreateItem):
                return replace(command, item=await self._item(command.item, "item"))
            if isinstance(command, commands.CreateResponse):
                numbered = enumerate(command.context or ())
                context = [await self._item(item, f"response.input[{index}]") for index, item in numbered]
                return replace(command, context=tuple(context))
            assert isinstance(command, commands.ShowFrame)
            image = await self._image(command.image, "video_frames")
            stacked = command.stacked and await self._image(command.stacked, "video_frames")
            return replace(command, image=image, stacked=stacked)
        except Refusal as refusal:
            problem = of_event(refusal, command.event_id)
            is_bad_frame = isinstance(command, commands.ShowFrame) and problem.code == "invalid_value"
            return commands.Invalid(replace(problem, code="invalid_video_frames") if is_bad_frame else problem)

    async def _item(self, item: T, param: str) -> T:
        if not isinstance(item, MessageItem):
            return item
        content = [
            await self._image(part, f"{param}.content[{index}].image_url") if isinstance(part, Image) else part
            for index, part in enumerate(item.content)
        ]
        return replace(item, content=tuple(content))

    async def _image(self, sent: Image, param: str) -> Image:
        if not (self._count.try_consume(1) and self._bytes.try_consume(len(sent.data))):
            raise Refusal("rate_limit_exceeded", _TOO_FAST, param)
        self._admitted_bytes += len(sent.data)
        run = asyncio.get_running_loop().run_in_executor
        try:
            async with asyncio.timeout(IMAGE_WAIT_S):
                pixels = await run(_SMALL, images.check, sent.data, param)
                if not self._pixels.try_consume(pixels):
                    raise Refusal("rate_limit_exceeded", _TOO_FAST, param)
                return await run(_SMALL if pixels <= _SMALL_PIXELS else _LARGE, images.prepare, sent, param)
        except (TimeoutError, MemoryError):
            raise Refusal("server_busy", "The gateway has no room for this image now. Send it again.", param) from None
