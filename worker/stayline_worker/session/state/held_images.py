"""The bytes of the images that a session still holds. Items and documents name an image only by its id."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from stayline.domain.items import Image, Item, MessageItem, Reference
from stayline.domain.limits import MAX_HELD_FRAMES, MAX_IMAGES
from stayline_worker.session.state.conversation import Conversation
from stayline_worker.session.state.snapshot import Documents

T = TypeVar("T", bound=Item | Reference)


class HeldImages:
    def __init__(self) -> None:
        self._held: dict[str, bytes] = {}
        self._stored: set[str] = set()
        self._for_record: dict[str, bytes | None] = {}

    def restore(self, stored: Mapping[str, bytes]) -> None:
        self._held, self._stored = dict(stored), set(stored)

    def __contains__(self, image: Image) -> bool:
        return image.id in self._held

    def hold(self, image: Image) -> Image:
        """Keep the image's bytes, and return it without them."""
        self._held[image.id] = image.data
        return replace(image, data=b"")

    def hold_in(self, item: T) -> T:
        if not (isinstance(item, MessageItem) and item.images):
            return item
        return replace(item, content=tuple(self.hold(p) if isinstance(p, Image) else p for p in item.content))

    def filled(self, image: Image) -> Image:
        """The image with its bytes, if they are still held."""
        return replace(image, data=self._held.get(image.id, b""))

    def record(self, images: Iterable[Image]) -> None:
        self._for_record |= {image.id: self._held[image.id] for image in images}

    def erase_from_record(self, deleted: Item, conversation: Conversation) -> None:
        """An image that another item has too stays."""
        if erased := {image.id for image in images_in([deleted])}:
            self._for_record |= dict.fromkeys(sorted(erased - {image.id for image in images_in(conversation)}))

    def take_for_record(self) -> dict[str, bytes | None]:
        """The images for the record to keep, and None for each that it must erase."""
        taken, self._for_record = self._for_record, {}
        return taken

    def take_changes(
        self, conversation: Conversation, documents: Documents, *, may_drop: bool
    ) -> dict[str, bytes | None]:
        """The images to store, and None for each to delete. `may_drop` says that items or documents have changed."""
        if not (self._held and may_drop) and self._held.keys() == self._stored:
            return {}
        needed = {image.id for image in _needed(conversation, documents)}
        self._held = {image_id: data for image_id, data in self._held.items() if image_id in needed}
        changed, self._stored = sorted(self._stored ^ self._held.keys()), set(self._held)
        return {image_id: self._held.get(image_id) for image_id in changed}


def images_in(items: Iterable[Item | Reference]) -> Iterator[Image]:
    return (image for item in items if isinstance(item, MessageItem) for image in item.images)


def _needed(conversation: Conversation, documents: Documents) -> Iterator[Image]:
    newest_first = list(images_in(conversation))[::-1]
    yield from islice((image for image in newest_first if not image.is_frame), MAX_IMAGES)
    yield from islice((image for image in newest_first if image.is_frame), MAX_HELD_FRAMES)
    yield from (placed.image for placed in (documents.view, *documents.unfed_images) if placed)
    for settings in documents.responses.values():
        yield from images_in(settings.context or ())
