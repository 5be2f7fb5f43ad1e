"""The items of a conversation, and the form in which they are stored."""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

Role = Literal["system", "user", "assistant"]
ItemStatus = Literal["in_progress", "completed", "incomplete"]


class Text(Struct, frozen=True, tag="text"):
    text: str


class Audio(Struct, frozen=True, tag="audio", omit_defaults=True):
    """The words of some speech. The samples themselves are not kept."""

    transcript: str | None = None
    # Where each phrase ends, as (samples, characters). Only an assistant's speech has marks.
    marks: tuple[tuple[int, int], ...] = ()
    # How much was played before an interruption; None if there was none.
    heard_samples: int | None = None

    @property
    def text(self) -> str:
        """The words that were heard. Within a phrase they are taken to be evenly spread."""
        transcript = self.transcript or ""
        if self.heard_samples is None:
            return transcript
        start_sample = start_char = 0
        for end_sample, end_char in self.marks:
            if self.heard_samples < end_sample:
                share = (self.heard_samples - start_sample) / (end_sample - start_sample)
                cut = start_char + int(share * (end_char - start_char))
                return transcript[: _word_boundary(transcript, start_char, cut)].rstrip()
            start_sample, start_char = end_sample, end_char
        return transcript if self.heard_samples else ""


def _word_boundary(text: str, lowest: int, position: int) -> int:
    while position > lowest and not text[position].isspace():
        position -= 1
    return position


class Item(Struct, frozen=True, tag="message"):
    id: str
    role: Role
    content: tuple[Text | Audio, ...]
    status: ItemStatus = "completed"

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)


class _Link(Struct, frozen=True):
    """Items are stored as a linked list, so that an insertion rewrites two of them and no more."""

    item: Item
    previous_id: str | None


def pack_item(item: Item, previous_id: str | None) -> bytes:
    return msgspec.json.encode(_Link(item, previous_id))


def unpack_items(stored: Iterable[bytes]) -> list[Item]:
    """Put stored items back in the order of the conversation."""
    links = (msgspec.json.decode(data, type=_Link) for data in stored)
    following = {link.previous_id: link.item for link in links}
    items: list[Item] = []
    while following:
        items.append(following.pop(items[-1].id if items else None))
    return items
