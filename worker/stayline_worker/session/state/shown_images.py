"""Which of a conversation's images a model is shown, so that a prompt does not grow with each that has been sent."""

from collections.abc import Sequence

from stayline.domain.items import Image, Item, MessageItem
from stayline.domain.limits import FRAME_SHOWN_TURNS, MAX_IMAGES, SHOWN_UPLOADS
from stayline_worker.session.state.held_images import HeldImages


def choose(context: Sequence[Item], held: HeldImages) -> dict[int, tuple[Image, ...]]:
    """The images to show, with their bytes, by their message's place in `context`."""
    chosen: dict[int, tuple[Image, ...]] = {}
    for place, image in [*_uploads(context)[::-1], *_frame(context)][-MAX_IMAGES:]:
        if image in held:
            chosen[place] = (*chosen.get(place, ()), held.filled(image))
    return chosen


def _uploads(context: Sequence[Item]) -> list[tuple[int, Image]]:
    """Newest first: all that were last sent together, with no reply between, and a few earlier ones."""
    found: list[tuple[int, Image]] = []
    limit = MAX_IMAGES
    for place, item in _messages_newest_first(context):
        found += [(place, image) for image in reversed(item.images) if not image.is_frame]
        if found and item.role == "assistant":
            limit = min(limit, max(len(found), SHOWN_UPLOADS))
    return found[:limit]


def _frame(context: Sequence[Item]) -> list[tuple[int, Image]]:
    """The latest frame. While the view is the same, it stays with the first turn that had it, so that caches hold."""
    turns = [(place, item) for place, item in _messages_newest_first(context) if item.role == "user"]
    frames = [(age, place, image) for age, (place, item) in enumerate(turns) for image in item.images if image.is_frame]
    if not frames or frames[0][0] >= FRAME_SHOWN_TURNS:
        return []
    _, first_place, latest = frames[0]
    for _, place, image in frames:
        if image != latest:
            break
        first_place = place
    return [(first_place, latest)]


def _messages_newest_first(context: Sequence[Item]) -> list[tuple[int, MessageItem]]:
    return [(place, item) for place, item in enumerate(context) if isinstance(item, MessageItem)][::-1]
