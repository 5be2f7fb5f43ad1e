"""Tells a camera from photos, where a client sends each frame as a message of its own, as Pipecat and LiveKit do."""

from typing import Self

from msgspec import Struct

from stayline.domain.items import Image, Item, MessageItem
from stayline.domain.limits import MAX_IMAGES

# Those clients send a frame every 1 to 3.3 s. Photos that were picked together come faster, and others more slowly.
_MIN_GAP_MS, _MAX_GAP_MS = 500, 5000
_GAPS_OF_VIDEO = 3


class ImageRun(Struct, frozen=True, omit_defaults=True):
    """The latest messages that had one image and no words, for as long as they kept coming at one size."""

    size: tuple[int, int] = (0, 0)
    last_at_ms: int = 0
    # The messages, until there are enough of them to be sure.
    item_ids: tuple[str, ...] = ()
    paced_gaps: int = 0

    @property
    def is_video(self) -> bool:
        return self.paced_gaps >= _GAPS_OF_VIDEO

    def after(self, item_id: str, image: Image, now_ms: int) -> Self:
        size, gap_ms = (image.width, image.height), now_ms - self.last_at_ms
        if size != self.size or gap_ms > _MAX_GAP_MS:
            return type(self)(size, now_ms, (item_id,))
        paced_gaps = min(self.paced_gaps + (gap_ms >= _MIN_GAP_MS), _GAPS_OF_VIDEO)
        item_ids = (*self.item_ids, item_id)[-MAX_IMAGES:] if paced_gaps < _GAPS_OF_VIDEO else ()
        return type(self)(size, now_ms, item_ids, paced_gaps)


def lone_image(item: Item) -> Image | None:
    return item.images[0] if isinstance(item, MessageItem) and len(item.content) == len(item.images) == 1 else None
