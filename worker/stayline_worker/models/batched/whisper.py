"""Whisper, with a window of any length up to its 30 s."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import gelu, pad, scaled_dot_product_attention

from stayline_worker.models.batched.graphs import Replayed
from stayline_worker.models.batched.pages import Pages, Past, padded


class Window(NamedTuple):
    """What the decoder attends to: the audio, and its own tokens."""

    heard: Past
    written: Past


class BatchedWhisper:
    def __init__(self, model: Any) -> None:
        config = model.config
        self._model, self._heads = model, config.decoder_attention_heads
        self._encode, self._decode = Replayed(self._encoder, model.device), Replayed(self._decoder, model.device)
        shape = (config.decoder_layers, self._heads, config.d_model // self._heads)
        self._pages = Pages(*shape, model.proj_out.weight, self._forget_graphs)

    def _forget_graphs(self) -> None:
        self._encode.forget()
        self._decode.forget()

    def encode_each(self, spectrograms: Sequence[torch.Tensor]) -> list[Window]:
        windows = [Window(self._pages.new_past(), self._pages.new_past()) for _ in spectrograms]
        # The convolutions halve the frames.
        counts = [each.shape[1] // 2 for each in spectrograms]
        slots = self._pages.extend([window.heard for window in windows], counts).slots
        frames = min(slots.shape[1], self._model.config.max_source_positions)
        features = torch.zeros(len(slots), len(spectrograms[0]), 2 * frames)
        for row, (each, count) in enumerate(zip(spectrograms, counts, strict=True)):
            features[row, :, : 2 * count] = each
            slots[row] = slots[row].roll(count)  # Here the padding comes last.
        self._encode(features, slots[:, :frames].contiguous(), _last_of(windows, len(slots)))
        return windows

    def decode_each(
        self, windows: Sequence[Window], tokens: Sequence[Sequence[int]], *, after_each: bool
    ) -> list[torch.Tensor]:
        """Read new tokens. Return the logits that follow each of them, or only the last."""
        places = self._pages.extend([window.written for window in windows], [len(row) for row in tokens])
        heard = self._pages.table([window.heard for window in windows])
        logits = self._decode(padded(tokens), *places, heard, _last_of(windows, len(heard)), after_each=after_each)
        return [own[-len(row) :] for own, row in zip(logits, tokens, strict=False)]

    def take_back(self, window: Window, tokens: int) -> None:
        window.written.length -= tokens

    def _encoder(self, features: torch.Tensor, slots: torch.Tensor, last: torch.Tensor) -> torch.Tensor:
        encoder = self._model.model.encoder
        x = gelu(encoder.conv2(gelu(encoder.conv1(features.to(self._model.dtype))))).transpose(1, 2)
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        seen = (torch.arange(x.shape[1], device=x.device) <= last)[:, None, None]
        for layer in encoder.layers:
            queries, keys, values = self._qkv(layer.self_attn, layer.self_attn_layer_norm(x))
            attended = scaled_dot_product_attention(queries, keys, values, seen).transpose(1, 2)
            x = _feed_forward(layer, x + layer.self_attn.out_proj(attended.flatten(2)))
        x = encoder.layer_norm(x)
        for index, layer in enumerate(self._model.model.decoder.layers):
            cross = layer.encoder_attn
            self._pages.write(index, slots, self._by_head(cross.k_proj(x)), self._by_head(cross.v_proj(x)))
        return last

    def _decoder(self, tokens: torch.Tensor, *places: torch.Tensor, after_each: bool) -> torch.Tensor:
        positions, slots, written, heard, last_heard = places
        decoder, pages = self._model.model.decoder, self._pages
        x = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[positions]
        for index, layer in enumerate(decoder.layers):
            queries, keys, values = self._qkv(layer.self_attn, layer.self_attn_layer_norm(x))
            pages.write(index, slots, keys, values)
            x = x + layer.self_attn.out_proj(pages.attend(index, written, positions, queries).flatten(2))
            queries = self._by_head(layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(x)))
            attended = pages.attend(index, heard, last_heard.expand_as(positions), queries)
            x = _feed_forward(layer, x + layer.encoder_attn.out_proj(attended.flatten(2)))
        logits: torch.Tensor = self._model.proj_out(decoder.layer_norm(x if after_each else x[:, -1:]))
        return logits

    def _qkv(self, attention: Any, x: torch.Tensor) -> list[torch.Tensor]:
        return [self._by_head(linear(x)) for linear in (attention.q_proj, attention.k_proj, attention.v_proj)]

    def _by_head(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(*x.shape[:2], self._heads, -1).transpose(1, 2)


def _last_of(windows: Sequence[Window], rows: int) -> torch.Tensor:
    """The position of each one's last frame."""
    return pad(torch.tensor([window.heard.length - 1 for window in windows]), (0, rows - len(windows)))[:, None]


def _feed_forward(layer: Any, x: torch.Tensor) -> torch.Tensor:
    added: torch.Tensor = layer.fc2(gelu(layer.fc1(layer.final_layer_norm(x))))
    return x + added
