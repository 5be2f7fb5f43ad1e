"""Masks the numbers of payment cards in all that a record has of a call's words."""

import json
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from stayline.domain.config import Config
from stayline.domain.items import Audio, Image, Item, MessageItem, Part, Text
from stayline.values.cards import Cards

# The fields of tool calls and their results that hold text, which may be JSON.
_FIELDS = ("arguments", "output", "error", "reason")


class Mask:
    """A mask is made from the whole conversation, since a number may have been given in pieces."""

    def __init__(self, conversation: Iterable[Item]) -> None:
        messages = [item for item in conversation if isinstance(item, MessageItem) and not item.is_filler]
        turns = ((item.role, " ".join(map(_all_words, item.words))) for item in messages)
        self._cards = Cards(turns, (_all_words(item.audio) for item in messages if item.role == "user" and item.audio))

    def item(self, item: Item) -> Item:
        if isinstance(item, MessageItem):
            return replace(item, content=tuple(map(self._part, item.content)))
        texts = {name: text for name in _FIELDS if (text := getattr(item, name, None))}
        return replace(item, **{name: self._json_or_text(text) for name, text in texts.items()})

    def config(self, config: Config) -> Config:
        return replace(config, instructions=self._cards.mask(config.instructions), state=self._value(config.state, ""))

    def _part(self, part: Part) -> Part:
        if isinstance(part, Image):
            return part
        if isinstance(part, Text):
            return Text(self._cards.mask(part.text))
        return replace(part, transcript=part.transcript and self._cards.mask(part.transcript))

    def _json_or_text(self, text: str) -> str:
        """JSON stays JSON, so a number in it becomes a string. `json` keeps integers of any size whole."""
        try:
            masked = self._value(value := json.loads(text), "")
        except (ValueError, RecursionError):
            return self._cards.mask(text)
        return text if masked == value else json.dumps(masked, ensure_ascii=False).encode(errors="replace").decode()

    def _value(self, value: Any, label: str) -> Any:
        if isinstance(value, dict):
            return {self._cards.mask(name): self._value(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self._value(each, label) for each in value]
        if isinstance(value, str | int) or (isinstance(value, float) and value.is_integer()):
            text = value if isinstance(value, str) else str(int(value))
            return value if (masked := self._cards.mask(text, label)) == text else masked
        return value


def masked_pairs(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Mask metadata or SIP headers. A name such as `card_id` is not taken as a hint about its value."""
    return [(name, Cards().mask(value)) for name, value in pairs]


def _all_words(part: Text | Audio) -> str:
    return part.text if isinstance(part, Text) else part.transcript or ""
