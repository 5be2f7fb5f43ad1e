"""A chat model's weights, in the fastest form that this machine can run. Everything here blocks."""

import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from transformers import AutoModelForCausalLM, DynamicCache, DynamicLayer

from stayline_worker.models.int8 import llama
from stayline_worker.models.runtime import torch_runtime

log = logging.getLogger(__name__)

# How closely the logits of a rebuilt model must correlate with the original's. Rounding leaves over 0.99.
_LEAST_LIKENESS = 0.97


class Network(Protocol):
    """A `past` is the keys and values of what it has read of one sequence."""

    vocabulary: int

    def new_past(self) -> Any: ...

    def size_of(self, past: Any) -> int: ...

    def rewind(self, past: Any, length: int) -> bool:
        """Forget all after the first `length` tokens, if that can be done."""

    def read(self, past: Any, tokens: Sequence[int]) -> torch.Tensor:
        """Return the logits for the token after these."""

    def read_each(self, pasts: Sequence[Any], tokens: Sequence[int]) -> Sequence[torch.Tensor]:
        """The same for one token of each of several sequences."""


class Eager:
    """Any model that transformers can run, on any device."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.vocabulary: int = model.get_output_embeddings().out_features
        # transformers renamed it within the range of versions that we support.
        self._cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def new_past(self) -> DynamicCache:
        return DynamicCache(config=self._model.config)

    def size_of(self, past: DynamicCache) -> int:
        held = (value for layer in past.layers for value in vars(layer).values())
        return sum(value.nbytes for value in held if isinstance(value, torch.Tensor))

    def rewind(self, past: DynamicCache, length: int) -> bool:
        # A sliding window or a recurrent layer has let go of what it would need.
        if keeps_all := all(type(layer) is DynamicLayer for layer in past.layers):
            past.crop(length - past.get_seq_length())
        return keeps_all

    def read(self, past: DynamicCache, tokens: Sequence[int]) -> torch.Tensor:
        given = torch.tensor([tokens], device=self._model.device)
        output = self._model(given, use_cache=True, logits_to_keep=1, **{self._cache_argument: past})
        logits: torch.Tensor = output.logits[0, -1].float()
        return logits

    def read_each(self, pasts: Sequence[DynamicCache], tokens: Sequence[int]) -> Sequence[torch.Tensor]:
        return [self.read(past, [token]) for past, token in zip(pasts, tokens, strict=True)]


def load(folder: Path, precision: str | None) -> tuple[Network, Any, Any]:
    """Return it with its configuration and its settings for generation."""
    # As it is stored, a checkpoint is only mapped into memory.
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    if not (network := _in_int8(model) if torch_runtime.wants_int8(precision) else None):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch_runtime.dtype())
    return network or Eager(model.to(torch_runtime.device())), model.config, model.generation_config


@torch.inference_mode()
def _in_int8(model: Any) -> Network | None:
    """A model can depart from its family in ways that we do not know of, so the two are compared."""
    if not llama.is_supported(model.config):
        log.info("There is no int8 path for %r models; this one runs in torch", model.config.model_type)
        return None
    try:
        networks: tuple[Network, Network] = (llama.Llama(model), Eager(model))
        logits = torch.stack([network.read(network.new_past(), range(100, 108)) for network in networks])
        if not (likeness := float(torch.corrcoef(logits)[0, 1])) >= _LEAST_LIKENESS:
            raise ValueError(f"its output correlates with the original's at only {likeness:.2f}")
    except Exception as error:
        log.warning("The chat model runs in torch, because its int8 form failed: %s", error)
        return None
    return networks[0]
