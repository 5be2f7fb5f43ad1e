"""A chat model as transformers has it, with its attention in pages."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AttentionInterface

from stayline_worker.models.batched.graphs import Replayed
from stayline_worker.models.batched.pages import Pages, Past, Places, padded

_ATTENTION = "stayline_pages"


class BatchedChat:
    def __init__(self, model: Any) -> None:
        """It takes the model over. Each layer must attend to all that came before, and keep no other state."""
        config, head = model.config, model.get_output_embeddings()
        model.set_attn_implementation(_ATTENTION)
        self._model = model
        self.vocabulary: int = head.out_features
        self._replayed = Replayed(self._step, model.device)
        head_size = model.model.layers[0].self_attn.head_dim
        shape = (config.num_hidden_layers, config.num_key_value_heads, head_size)
        self._pages = pages = Pages(*shape, head.weight, self._replayed.forget)
        self.new_past, self.size_of, self.copy_of = pages.new_past, pages.size_of, pages.copy_of

    def rewind(self, past: Past, length: int) -> bool:
        past.length = length
        return True

    def forward(self, past: Past, tokens: Sequence[int]) -> torch.Tensor:
        return self.forward_each([past], [tokens])[0]

    def forward_each(self, pasts: Sequence[Past], tokens: Sequence[Sequence[int]]) -> Sequence[torch.Tensor]:
        """The logits come to the host in one copy, since sampling on a GPU would wait for it twice in each row."""
        places = self._pages.extend(pasts, [len(row) for row in tokens])
        return self._replayed(padded(tokens), *places)[: len(pasts)].cpu().unbind()

    def _step(self, tokens: torch.Tensor, *places: torch.Tensor) -> torch.Tensor:
        paged = (self._pages, Places(*places))
        output = self._model(tokens, position_ids=paged[1].positions, use_cache=False, logits_to_keep=1, paged=paged)
        logits: torch.Tensor = output.logits[:, 0].float()
        return logits


def _attend(
    module: Any,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    attention_mask: None,
    *,
    paged: tuple[Pages, Places],
    scaling: float,
    **_: object,
) -> tuple[torch.Tensor, None]:
    pages, places = paged
    pages.write(module.layer_idx, places.slots, keys, values)
    return pages.attend(module.layer_idx, places.table, places.positions, queries, scaling), None


AttentionInterface.register(_ATTENTION, _attend)
