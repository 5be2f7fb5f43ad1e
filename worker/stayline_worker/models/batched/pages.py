"""The keys and values of many sequences, in pages of one tensor, so that any of them can take a step together."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from stayline_worker.models.batched.graphs import bucket

_PAGE_TOKENS = 32
_FIRST_PAGES, _MIN_TABLE_PAGES = 256, 4


class Past:
    """One sequence. To take tokens back, lower its `length`. Its pages are free again when it is dropped."""

    def __init__(self, free: list[int]) -> None:
        self.length = 0
        self.pages: list[int] = []
        weakref.finalize(self, free.extend, self.pages)


class Places(NamedTuple):
    """Where a step writes and reads, with a row for each sequence. Padding does both in page 0, which nobody owns."""

    # For each new token: its position in its sequence, and its slot among all pages. Padding comes first.
    positions: torch.Tensor
    slots: torch.Tensor
    # The sequence's pages.
    table: torch.Tensor


class Pages:
    def __init__(self, layers: int, heads: int, head_size: int, like: torch.Tensor, moved: Callable[[], None]) -> None:
        """`like` has the device and the dtype. `moved` is called when the pages have had to move to a larger tensor."""
        self._moved = moved
        with torch.inference_mode():
            self._data = like.new_zeros(layers, 2, _FIRST_PAGES, _PAGE_TOKENS, heads, head_size)
        self._free = list(range(1, _FIRST_PAGES))

    def new_past(self) -> Past:
        return Past(self._free)

    def size_of(self, past: Past) -> int:
        return len(past.pages) * self._data[:, :, 0].nbytes

    @torch.inference_mode()
    def copy_of(self, past: Past) -> Past:
        self._extend(copy := self.new_past(), past.length)
        self._data[:, :, copy.pages] = self._data[:, :, past.pages[: len(copy.pages)]]
        return copy

    @torch.inference_mode()
    def _extend(self, past: Past, tokens: int) -> None:
        while len(past.pages) * _PAGE_TOKENS < past.length + tokens:
            if not self._free:
                count = self._data.shape[2]
                self._data = torch.nn.functional.pad(self._data, (0, 0, 0, 0, 0, 0, 0, count // 2))
                self._free += range(count, self._data.shape[2])
                self._moved()
            past.pages.append(self._free.pop())
        past.length += tokens

    def extend(self, pasts: Sequence[Past], counts: Sequence[int]) -> Places:
        """Make room for so many more tokens in each."""
        positions, slots = np.zeros((2, bucket(len(pasts)), bucket(max(counts))), np.int64)
        for past, count in zip(pasts, counts, strict=True):
            self._extend(past, count)
        table = self.table(pasts)
        for row, (past, count) in enumerate(zip(pasts, counts, strict=True)):
            new = positions[row, -count:] = np.arange(past.length - count, past.length)
            slots[row, -count:] = table.numpy()[row, new // _PAGE_TOKENS] * _PAGE_TOKENS + new % _PAGE_TOKENS
        return Places(torch.from_numpy(positions), torch.from_numpy(slots), table)

    def table(self, pasts: Sequence[Past]) -> torch.Tensor:
        used = [past.pages[: -(-past.length // _PAGE_TOKENS)] for past in pasts]
        table = np.zeros((bucket(len(pasts)), bucket(max(map(len, used)), _MIN_TABLE_PAGES)), np.int64)
        for row, pages in enumerate(used):
            table[row, : len(pages)] = pages
        return torch.from_numpy(table)

    # Within a step. Queries, keys and values are by row, head and token.

    def write(self, layer: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
        for store, new in zip(self._data[layer], (keys, values), strict=True):
            store.flatten(0, 1).index_copy_(0, slots.flatten(), new.transpose(1, 2).flatten(0, 1).to(store.dtype))

    def attend(
        self, layer: int, table: torch.Tensor, last: torch.Tensor, queries: torch.Tensor, scale: float | None = None
    ) -> torch.Tensor:
        """`last` has the last position that each query may see. The result is by row, token and head."""
        keys, values = (store[table].flatten(1, 2).transpose(1, 2) for store in self._data[layer])
        rows, heads, tokens, size = queries.shape
        # Heads that share their keys go in as further tokens: no quick kernel takes both a mask and such groups.
        seen = torch.arange(keys.shape[2], device=keys.device) <= last.repeat(1, heads // keys.shape[1])[..., None]
        grouped = queries.reshape(rows, keys.shape[1], -1, size)
        attended = torch.nn.functional.scaled_dot_product_attention(grouped, keys, values, seen[:, None], scale=scale)
        return attended.reshape(rows, heads, tokens, size).transpose(1, 2).contiguous()


def padded(rows: Sequence[Sequence[int]]) -> torch.Tensor:
    """Tokens in the shape of the `Places` that are made for them."""
    tokens = np.zeros((bucket(len(rows)), bucket(max(map(len, rows)))), np.int64)
    for index, row in enumerate(rows):
        tokens[index, -len(row) :] = row
    return torch.from_numpy(tokens)
