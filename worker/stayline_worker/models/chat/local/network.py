"""A chat model's weights, in the fastest form that this machine can run. Everything here blocks."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, DynamicCache, DynamicLayer

from stayline_worker.models.int8 import llama
from stayline_worker.models.runtime import torch_runtime

log = logging.getLogger(__name__)

# How closely the logits of a rebuilt model must correlate with the original's. Quantization alone leaves over 0.99.
_MIN_CORRELATION = 0.97


class Eager:
    """Any model that transformers can run, on any device. A `past` is the keys and values of one sequence so far."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.vocabulary: int = model.get_output_embeddings().out_features
        self._cache_argument = torch_runtime.cache_argument(model)

    def new_past(self) -> DynamicCache:
        return DynamicCache(config=self._model.config)

    def size_of(self, past: DynamicCache) -> int:
        held = (value for layer in past.layers for value in vars(layer).values())
        return sum(value.nbytes for value in held if isinstance(value, torch.Tensor))

    def copy_of(self, past: DynamicCache) -> DynamicCache:
        return copy.deepcopy(past)

    def rewind(self, past: DynamicCache, length: int) -> bool:
        """Keep only the first `length` tokens. Return False if a sliding window or a recurrent layer prevents it."""
        if keeps_all := all(type(layer) is DynamicLayer for layer in past.layers):
            past.crop(length - past.get_seq_length())
        return keeps_all

    def forward(self, past: DynamicCache, tokens: Sequence[int], **images: torch.Tensor) -> torch.Tensor:
        """Add `tokens` to `past`, and return the logits for the next token."""
        input_ids = torch.tensor([tokens], device=self._model.device)
        images = {name: value.to(self._model.device) for name, value in images.items()}
        output = self._model(input_ids, use_cache=True, logits_to_keep=1, **{self._cache_argument: past}, **images)
        logits: torch.Tensor = output.logits[0, -1].float()
        return logits

    def forward_each(self, pasts: Sequence[DynamicCache], tokens: Sequence[int]) -> Sequence[torch.Tensor]:
        return [self.forward(past, [token]) for past, token in zip(pasts, tokens, strict=True)]


# `Llama` has the methods of `Eager`, with a `past` of its own kind.
Network = llama.Llama | Eager


def load(folder: Path, precision: str | None, *, takes_images: bool) -> tuple[Network, Any, Any]:
    """Return the network, its `config` and its `generation_config`."""
    if takes_images:
        seeing: Any = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch_runtime.dtype())
        return Eager(seeing.to(torch_runtime.device())), seeing.config.get_text_config(), seeing.generation_config
    # In its stored dtype a checkpoint is only memory-mapped, so loading it here to try int8 costs little.
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    if not (network := _in_int8(model) if torch_runtime.wants_int8(precision) else None):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch_runtime.dtype())
    return network or Eager(model.to(torch_runtime.device())), model.config, model.generation_config


@torch.inference_mode()
def _in_int8(model: Any) -> Network | None:
    """A model may differ from its family in ways that we do not know, so check the int8 form against the original."""
    if not llama.is_supported(model.config):
        log.info("There is no int8 path for %r models; this one runs in torch", model.config.model_type)
        return None
    try:
        int8, eager, tokens = llama.Llama(model), Eager(model), range(100, 108)
        logits = torch.stack([int8.forward(int8.new_past(), tokens), eager.forward(eager.new_past(), tokens)])
        if not (correlation := float(torch.corrcoef(logits)[0, 1])) >= _MIN_CORRELATION:
            raise ValueError(f"its output correlates with the original's at only {correlation:.2f}")
    except Exception as error:
        log.warning("The chat model runs in torch, because its int8 form failed: %s", error)
        return None
    return int8
