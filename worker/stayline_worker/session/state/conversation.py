"""The items of a conversation in order, and which of them have changed since the last commit."""

from collections.abc import Iterable, Iterator

from stayline.domain.errors import Refusal
from stayline.domain.items import FunctionCall, FunctionOutput, Item, chars_of, pack_item
from stayline.domain.limits import MAX_CONVERSATION_CHARS, MAX_ITEMS


class Conversation:
    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._items = {item.id: item for item in items}
        self._order = list(self._items)
        self._chars = sum(map(chars_of, self._items.values()))
        self._changed: set[str] = set()
        self._awaits_output: bool | None = None

    def __iter__(self) -> Iterator[Item]:
        return (self._items[item_id] for item_id in self._order)

    def __reversed__(self) -> Iterator[Item]:
        return (self._items[item_id] for item_id in reversed(self._order))

    def __len__(self) -> int:
        return len(self._order)

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._items

    @property
    def last_id(self) -> str | None:
        return self._order[-1] if self._order else None

    @property
    def overfull(self) -> bool:
        return len(self._order) > MAX_ITEMS or self._chars > MAX_CONVERSATION_CHARS

    @property
    def awaits_output(self) -> bool:
        """Whether the model has made a tool call that has no output yet. It is asked at every frame, so it is kept."""
        if self._awaits_output is None:
            made = {item.call_id for item in self if isinstance(item, FunctionCall) and item.response_id}
            self._awaits_output = bool(made - {item.call_id for item in self if isinstance(item, FunctionOutput)})
        return self._awaits_output

    def find(self, item_id: str) -> Item | None:
        return self._items.get(item_id)

    def get(self, item_id: str, param: str = "item_id", code: str = "item_not_found") -> Item:
        if item_id not in self._items:
            raise Refusal(code, f"The conversation has no item '{item_id}'.", param)
        return self._items[item_id]

    def previous_id(self, item_id: str) -> str | None:
        index = self._order.index(item_id)
        return self._order[index - 1] if index else None

    def through(self, item_id: str | None) -> list[Item]:
        """The items up to and including one; none for None."""
        return [self._items[earlier] for earlier in self._order[: self._after(item_id)]]

    def insert(self, item: Item, previous_id: str | None) -> None:
        index = self._after(previous_id)
        self._order.insert(index, item.id)
        self._items[item.id] = item
        self._chars, self._awaits_output = self._chars + chars_of(item), None
        self._changed.update(self._order[index : index + 2])

    def replace(self, item: Item) -> None:
        self._chars += chars_of(item) - chars_of(self._items[item.id])
        self._items[item.id] = item
        self._changed.add(item.id)

    def remove(self, item_id: str) -> None:
        index = self._order.index(item_id)
        self._changed.update(self._order[index : index + 2])
        del self._order[index]
        self._chars, self._awaits_output = self._chars - chars_of(self._items.pop(item_id)), None

    def take_changes(self) -> dict[str, bytes | None]:
        """The changed items in their stored form, with None for a deleted one."""
        changed, self._changed = sorted(self._changed), set()
        return {
            item_id: pack_item(self._items[item_id], self.previous_id(item_id)) if item_id in self else None
            for item_id in changed
        }

    def _after(self, item_id: str | None) -> int:
        return 0 if item_id is None else self._order.index(item_id) + 1
