"""What a chat model has read, kept so that it reads nothing twice. Losing it costs time and changes no reply."""

import time
from collections.abc import Sequence

import torch

from stayline_worker.models.chat.local.network import Network

# For all calls together: about 13,000 tokens of the default model. The one that was used longest ago goes first.
_MOST_BYTES = 1 << 30
_KEPT_S = 300


class Memory:
    """It is shown the whole text each time, and works out what is new. So no use of it can mislead the next."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._forget()

    @property
    def nbytes(self) -> int:
        return self._network.size_of(self._past)

    def _forget(self) -> None:
        self._past = self._network.new_past()
        self._tokens: list[int] = []

    def unread(self, tokens: list[int]) -> list[int]:
        """Forget whatever `tokens` does not begin with. Return the rest of them, and at least the last."""
        known = min(len(self._tokens), len(tokens) - 1)
        if self._tokens[:known] != tokens[:known]:
            known = next(index for index in range(known) if self._tokens[index] != tokens[index])
        if known < len(self._tokens) and not self._network.rewind(self._past, known):
            self._forget()
        del self._tokens[known:]
        return tokens[len(self._tokens) :]

    def read(self, tokens: list[int], most: int) -> torch.Tensor | None:
        """Read up to `most` more of `tokens`. Once all are read, return the logits for the next."""
        new = self.unread(tokens)[:most]
        try:
            logits = self._network.read(self._past, new)
        except Exception:
            self._forget()
            raise
        self._tokens += new
        return logits if len(self._tokens) == len(tokens) else None

    @staticmethod
    def read_each(memories: Sequence["Memory"], tokens: Sequence[int]) -> Sequence[torch.Tensor]:
        """Have each of several memories of one network read its next token."""
        try:
            logits = memories[0]._network.read_each([memory._past for memory in memories], tokens)
        except Exception:
            for memory in memories:
                memory._forget()
            raise
        for memory, token in zip(memories, tokens, strict=True):
            memory._tokens.append(token)
        return logits


class Memories:
    """One for each call. None is shared, so that no caller can tell by the clock what another has said."""

    def __init__(self, network: Network) -> None:
        self._network = network
        # Each with the time of its last use, in that order.
        self._kept: dict[str, tuple[Memory, float]] = {}

    def of(self, conversation_id: str) -> Memory:
        memory = self._kept.pop(conversation_id)[0] if conversation_id in self._kept else Memory(self._network)
        now, held = time.monotonic(), memory.nbytes + sum(other.nbytes for other, _ in self._kept.values())
        for name, (other, used_at) in list(self._kept.items()):
            if held <= _MOST_BYTES and now - used_at < _KEPT_S:
                break
            held -= other.nbytes
            del self._kept[name]
        if conversation_id:
            self._kept[conversation_id] = (memory, now)
        return memory
