"""The keys and values of the tokens that a chat model has read. Losing them costs time and changes no reply."""

import itertools
import time
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from stayline_worker.llm.local.images import PromptImage
from stayline_worker.llm.local.network.eager import Eager
from stayline_worker.llm.local.network.loading import Network

_TTL_S = 300


class PromptCache:
    """Each use passes all of the tokens, and the cache works out which are new. So it can never be out of date."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._clear()

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def nbytes(self) -> int:
        return self._network.size_of(self._past)

    def _clear(self) -> None:
        self._past: Any = self._network.new_past()
        self._tokens: list[int] = []
        self._last_read = 0

    def align(self, tokens: list[int]) -> list[int]:
        """Keep only what `tokens` begins with. Return those that are still to be read, which include the last.

        A model with recurrent layers goes back further, to where one of its last reads began or ended.
        """
        known = min(len(self._tokens), len(tokens) - 1)
        if self._tokens[:known] != tokens[:known]:
            known = next(index for index in range(known) if self._tokens[index] != tokens[index])
        if known < len(self._tokens) and not (known := self._network.rewind(self._past, known)):
            self._clear()
        del self._tokens[known:]
        return tokens[len(self._tokens) :]

    def feed(self, tokens: list[int], max_new: int, *images: PromptImage) -> torch.Tensor | None:
        """Read up to `max_new` more of `tokens`. Once all are read, return the logits for the next.

        Where one of the `images` comes next, take a step of encoding it, or if that is done, read just that image.
        """
        unread = self.align(tokens)
        image = next((each for each in images if each.key == unread[0]), None)
        if image and not image.is_encoded:
            image.encode()
            return None
        new = unread[: len(image.tokens)] if image else [*itertools.takewhile(lambda each: each >= 0, unread[:max_new])]
        self._mark_before(new)
        logits = self._read(new, image)
        return logits if len(self._tokens) == len(tokens) else None

    def begin_with(self, shared: "PromptCache", tokens: list[int], max_new: int) -> bool:
        """`shared` is for just these tokens. Read more of them into it, or once it has all, copy it and return True."""
        if new := tokens[len(shared) :][:max_new]:
            shared._read(new)
            return False
        self._past, self._tokens = self._network.copy_of(shared._past), list(tokens)
        return True

    def _mark_before(self, new: list[int]) -> None:
        """Mark both ends of each piece of a prompt, but not each token of a reply."""
        if max(len(new), self._last_read) > 1:
            self._network.mark(self._past)
        self._last_read = len(new)

    def _read(self, new: list[int], image: PromptImage | None = None) -> torch.Tensor:
        try:
            if image:
                assert isinstance(self._network, Eager)
                logits = self._network.forward(self._past, image.tokens, image.inputs)
            else:
                logits = self._network.forward(self._past, new)
        except Exception:
            self._clear()
            raise
        self._tokens += new
        return logits

    @staticmethod
    def feed_each(caches: Sequence["PromptCache"], tokens: Sequence[list[int]]) -> Sequence[torch.Tensor]:
        """Read more tokens into each of several caches of one network, as a batch."""
        for cache, new in zip(caches, tokens, strict=True):
            cache._mark_before(new)
        try:
            logits = caches[0]._network.forward_each([cache._past for cache in caches], tokens)
        except Exception:
            for cache in caches:
                cache._clear()
            raise
        for cache, new in zip(caches, tokens, strict=True):
            cache._tokens += new
        return logits


class PromptCaches:
    """One for each call, and one for each agent's instructions and tools, from which its calls begin.

    What a caller says is never shared, or another could tell it from the latency. An agent's cache is found only by
    all of its tokens, so that nobody can guess those one at a time.
    """

    def __init__(self, network: Network, max_bytes: int) -> None:
        """`max_bytes` is for all together. The least recently used cache goes first."""
        self._network, self._max_bytes = network, max_bytes
        # Each with the time of its last use, oldest first.
        self._kept: dict[Hashable, tuple[PromptCache, float]] = {}

    def of_agent(self, tenant: str, tokens: list[int]) -> PromptCache:
        return self.of((tenant, *tokens))

    def of(self, key: Hashable) -> PromptCache:
        """An empty key gets a new cache, which is not kept."""
        cache = self._kept.pop(key)[0] if key in self._kept else PromptCache(self._network)
        now, total_bytes = time.monotonic(), cache.nbytes + sum(other.nbytes for other, _ in self._kept.values())
        for other_id, (other, used_at) in list(self._kept.items()):
            if total_bytes <= self._max_bytes and now - used_at < _TTL_S:
                break
            total_bytes -= other.nbytes
            del self._kept[other_id]
        if key:
            self._kept[key] = (cache, now)
        return cache
