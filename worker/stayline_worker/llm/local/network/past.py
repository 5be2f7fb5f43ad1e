"""What a model under transformers keeps of the tokens that it has read, in a form that can go back to fewer.

An attention layer keeps the keys and values of every token, even beyond a sliding window, so it can be cut anywhere.
A recurrent layer has one state for all tokens so far. It can only return to a copy of that, made at a `mark`.
"""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

# A copy of the recurrent layers has up to 50 MB in a model of 4 billion parameters.
_MAX_MARKS = 4
_GROWTH_TOKENS = 128


class _FullLayer(DynamicLayer):
    """Keys and values with room to grow. transformers' own layer copies them all for each token."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)  # type: ignore[no-untyped-call]
        self.cumulative_length = 0

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start, end = self.cumulative_length, self.cumulative_length + key_states.shape[-2]
        visible = slice(self.get_mask_sizes(end - start)[1], end)
        self.keys, self.values = _written(self.keys, start, key_states), _written(self.values, start, value_states)
        self.cumulative_length, self.is_initialized = end, True
        return self.keys[..., visible, :], self.values[..., visible, :]

    def get_seq_length(self) -> int:
        return self.cumulative_length


class _WindowLayer(_FullLayer, DynamicSlidingWindowLayer):  # type: ignore[no-untyped-call]
    """The model is shown only the window."""


def _written(room: torch.Tensor | None, start: int, new: torch.Tensor) -> torch.Tensor:
    end = start + new.shape[-2]
    if room is None or room.shape[-2] < end:
        old, room = room, new.new_empty(*new.shape[:-2], end + max(end // 4, _GROWTH_TOKENS), new.shape[-1])
        if old is not None:
            room[..., :start, :] = old[..., :start, :]
    room[..., start:end, :] = new
    return room


class Past:
    def __init__(self, config: Any) -> None:
        self.cache: Any = DynamicCache(config=config)
        self.length = 0
        # In Qwen's models an image has fewer positions than tokens: so many fewer, by the length at its end.
        self.positions_saved: dict[int, int] = {}
        self._marks: dict[int, dict[int, Any]] = {}
        for index, layer in enumerate(self.cache.layers):
            if type(layer) is DynamicSlidingWindowLayer:
                self.cache.layers[index] = _WindowLayer(sliding_window=layer.sliding_window)
            elif type(layer) is DynamicLayer:
                self.cache.layers[index] = _FullLayer()

    @property
    def nbytes(self) -> int:
        layers = [*self.cache.layers, *(layer for marked in self._marks.values() for layer in marked.values())]
        return sum(tensor.nbytes for layer in layers for tensor in _tensors_in(vars(layer)))

    def mark(self) -> None:
        """Make the present length one to which `rewind` can return."""
        if not (self.length and (recurrent := self._recurrent_layers())) or self.length in self._marks:
            return
        self._marks[self.length] = copy.deepcopy(recurrent)
        if len(self._marks) > _MAX_MARKS:
            # A prompt mostly changes near its end. So the mark goes whose loss costs least, for how far back it lies.
            earlier = itertools.pairwise([0, *self._marks][:-1])
            costs = {at: (at - before) / (self.length - at) for before, at in earlier}
            del self._marks[min(costs, key=costs.__getitem__)]

    def rewind(self, length: int) -> int:
        """Keep as many of the first `length` tokens as can be kept, and return their number."""
        if self._recurrent_layers():
            self._marks = {at: layers for at, layers in self._marks.items() if at <= length}
            if not (length := max(self._marks, default=0)):
                return 0
            for index, layer in copy.deepcopy(self._marks[length]).items():
                self.cache.layers[index] = layer
        for layer in self.cache.layers:
            if isinstance(layer, _FullLayer):
                layer.cumulative_length = min(layer.cumulative_length, length)
        self.length = length
        self.positions_saved = {end: saved for end, saved in self.positions_saved.items() if end <= length}
        return length

    def _recurrent_layers(self) -> dict[int, Any]:
        """A layer that only shares another's keys holds nothing."""
        others = {index: layer for index, layer in enumerate(self.cache.layers) if not isinstance(layer, _FullLayer)}
        return {index: layer for index, layer in others.items() if list(_tensors_in(vars(layer)))}


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, dict):
        for each in value.values():
            yield from _tensors_in(each)
