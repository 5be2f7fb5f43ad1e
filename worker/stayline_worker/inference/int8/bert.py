"""BERT, as it embeds a sentence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from stayline_worker.inference.int8.graph import Floats, Graph, floats


class SentenceEmbedder:
    def __init__(self, model: Any, depths: Sequence[int]) -> None:
        """`depths` are the layers whose outputs are wanted. 0 stands for the embeddings of the tokens."""
        self._embeddings = model.embeddings
        # A sentence is too little work to share among threads.
        self._session = _graph(model, depths).session(threads=1)

    @torch.inference_mode()
    def embed(self, tokens: Sequence[int]) -> Floats:
        """A row for each of the depths, with the mean over the tokens. Blocks."""
        embedded = floats(self._embeddings(torch.tensor([tokens])))
        return np.concatenate(self._session.run(None, {"embedded": embedded}))


def _graph(model: Any, depths: Sequence[int]) -> Graph:
    graph = Graph()
    outputs = [graph.input("embedded")]
    for layer in model.encoder.layer:
        x, own, after = outputs[-1], layer.attention.self, layer.attention.output
        qkv = graph.ops("Split", graph.linear(x, own.query, own.key, own.value), results=3, axis=-1, num_outputs=3)
        attended = graph.op(".MultiHeadAttention", *qkv, num_heads=own.num_attention_heads)
        x = graph.norm(graph.op("Add", x, graph.linear(attended, after.dense)), after.LayerNorm)
        wide = graph.op("Gelu", graph.linear(x, layer.intermediate.dense))
        outputs.append(graph.norm(graph.op("Add", x, graph.linear(wide, layer.output.dense)), layer.output.LayerNorm))
    for depth in depths:
        graph.output(f"mean{depth}", graph.op("ReduceMean", outputs[depth], graph.constant([1]), keepdims=0))
    return graph
