"""Runs any model that transformers can, on any device."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch

from stayline.domain.validation import Json
from stayline_worker.inference import torch_runtime
from stayline_worker.inference.onnx_runtime import THREADS
from stayline_worker.llm.local.network.past import Past
from stayline_worker.llm.local.network.stepwise import make_pausable

_ENCODED = "mm_encoder_outputs"


class Eager:
    def __init__(self, model: Any) -> None:
        self._model = model
        self.vocabulary: int = model.get_output_embeddings().out_features
        self._cache_argument = torch_runtime.cache_argument(model)
        parameters = inspect.signature(model.forward).parameters
        self._takes_positions, self._takes_encoded_images = "position_ids" in parameters, _ENCODED in parameters

    def new_past(self) -> Past:
        return Past(self._model.config)

    def size_of(self, past: Past) -> int:
        return past.nbytes

    def token_bytes(self) -> int:
        """What each token adds to a `past`."""
        self.forward(past := self.new_past(), [0])
        held = (getattr(layer, name, None) for layer in past.cache.layers for name in ("keys", "values"))
        return max(sum(each[..., :1, :].nbytes for each in held if each is not None), 1)

    def copy_of(self, past: Past) -> Past:
        return copy.deepcopy(past)

    def mark(self, past: Past) -> None:
        past.mark()

    def rewind(self, past: Past, length: int) -> int:
        """Keep up to `length` tokens, and return how many those are. After a 0, `past` is of no more use."""
        return past.rewind(length)

    @property
    def image_token(self) -> int:
        return int(self._model.config.image_token_id)

    def encode_in_steps(self) -> None:
        make_pausable(self._model.get_encoder(modality="image"))

    @torch.inference_mode()
    def encode_image(self, inputs: Json) -> Json:
        """A processor's `inputs` for one image, with the encoder's output in place of the pixels where that can be."""
        model = self._model
        inputs = {name: each.to(model.device) if torch.is_tensor(each) else each for name, each in inputs.items()}
        if not self._takes_encoded_images:
            return inputs
        encode = model.base_model.get_image_features
        wanted = {name: inputs[name] for name in inspect.signature(encode).parameters if name in inputs}
        # Like a step of an int8 graph, and unlike one of a token, this is enough work for all the cores.
        usual_threads = torch.get_num_threads()
        torch.set_num_threads(THREADS)
        try:
            output = encode(**wanted, return_dict=True)
        finally:
            torch.set_num_threads(usual_threads)
        others = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        return others | {_ENCODED: {"image": output}}

    @torch.inference_mode()
    def forward(self, past: Past, tokens: Sequence[int], image: Json | None = None) -> torch.Tensor:
        """Add `tokens` to `past`, and return the logits for the next token. An image's tokens are read all at once."""
        ids = torch.tensor([tokens], device=self._model.device)
        # The types of tokens go into the attention mask, which spans the past too.
        inputs = {
            name: torch.nn.functional.pad(value, (past.length, 0)) if name.endswith("token_type_ids") else value
            for name, value in (image or {}).items()
        }
        # Qwen's models would otherwise shift the positions by the last image that they saw, in any request.
        if self._takes_positions:
            inputs["position_ids"] = self._positions(past, ids, image)
        inputs[self._cache_argument] = past.cache
        output = self._model(ids, use_cache=True, logits_to_keep=1, **inputs)
        past.length += len(tokens)
        logits: torch.Tensor = output.logits[0, -1].float().cpu()
        return logits

    def _positions(self, past: Past, ids: torch.Tensor, image: Json | None) -> torch.Tensor:
        start, count = past.length - sum(past.positions_saved.values()), ids.shape[1]
        if not (image and (in_three_axes := getattr(self._model.base_model, "get_rope_index", None))):
            return torch.arange(start, start + count, device=ids.device)[None]
        wanted = {name: image[name] for name in inspect.signature(in_three_axes).parameters if name in image}
        positions: torch.Tensor = in_three_axes(ids, **wanted)[0]
        past.positions_saved[past.length + count] = count - int(positions.max()) - 1
        return positions + start

    def forward_each(self, pasts: Sequence[Past], tokens: Sequence[Sequence[int]]) -> Sequence[torch.Tensor]:
        return [self.forward(past, row) for past, row in zip(pasts, tokens, strict=True)]
