"""Writes an ONNX graph node by node. A value is known by its name."""

import itertools
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime
import torch
from onnx import helper

from stayline_worker.models.runtime.onnx_runtime import THREADS, session_options

Floats = npt.NDArray[np.float32]

# Weights and activations are quantized in blocks of this size, each with its own scale. One scale for a whole
# input would not do: language models have a few activations that are a thousand times the rest.
_BLOCK = 64
_INT8_ARITHMETIC = 4  # As an `accuracy_level` of MatMulNBits.
_ROWS_AT_ONCE = 2048
_CONTRIB_DOMAIN = "com.microsoft"
_INLINE_BYTES = 1024


def floats(tensor: torch.Tensor) -> Floats:
    return tensor.detach().float().contiguous().numpy()


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: dict[str, npt.NDArray[Any]] = {}
        self._names = (f"v{number}" for number in itertools.count())

    def input(self, name: str, kind: int = onnx.TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, None))
        return name

    def output(self, name: str, value: str) -> None:
        """Rename `value`, which nothing may have read yet."""
        (node,) = (node for node in self._nodes if value in node.output)
        node.output[list(node.output).index(value)] = name
        self._outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def constant(self, value: torch.Tensor | npt.ArrayLike) -> str:
        name = next(self._names)
        self._constants[name] = floats(value) if isinstance(value, torch.Tensor) else np.asarray(value)
        return name

    def ops(self, kind: str, *inputs: str, results: int, **attributes: Any) -> list[str]:
        """A `kind` that begins with a dot is one of ONNX Runtime's own operators."""
        outputs = [next(self._names) for _ in range(results)]
        domain = _CONTRIB_DOMAIN if kind.startswith(".") else ""
        self._nodes.append(helper.make_node(kind.lstrip("."), inputs, outputs, domain=domain, **attributes))
        return outputs

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, *inputs, results=1, **attributes)[0]

    def last_position(self, x: str) -> str:
        return self.op("Gather", x, self.constant([-1]), axis=1)

    def linear(self, x: str, *layers: Any, scale: float = 1.0) -> str:
        """The outputs of one or more `torch.nn.Linear` side by side, times `scale`."""
        width = layers[0].in_features
        rows = (part for layer in layers for part in layer.weight.detach().split(_ROWS_AT_ONCE))
        weights, scales = map(np.concatenate, zip(*map(_quantized, rows), strict=True))
        inputs = (x, self.constant(weights), self.constant(scales.ravel() * np.float32(scale)))
        shape = {"K": width, "N": len(weights), "bits": 8, "block_size": _BLOCK}
        product = self.op(".MatMulNBits", *inputs, **shape, accuracy_level=_INT8_ARITHMETIC)
        if all(layer.bias is None for layer in layers):
            return product
        biases = [torch.zeros(layer.out_features) if layer.bias is None else layer.bias.float() for layer in layers]
        return self.op("Add", product, self.constant(torch.cat(biases) * scale))

    def session(self) -> onnxruntime.InferenceSession:
        """Large constants go beside the graph, which as a protocol buffer may not exceed 2 GiB."""
        large = {name: value for name, value in self._constants.items() if value.nbytes > _INLINE_BYTES}
        declared = [
            _placeholder(name, value) if name in large else onnx.numpy_helper.from_array(value, name)
            for name, value in self._constants.items()
        ]
        graph = helper.make_graph(self._nodes, "stayline", self._inputs, self._outputs, declared)
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=10)
        options = session_options(THREADS)
        options.enable_mem_pattern = False  # It keeps a plan for each shape that it has seen.
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(value) for value in large.values()]
        options.add_external_initializers(list(large), values)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _quantized(weight: torch.Tensor) -> tuple[npt.NDArray[np.uint8], Floats]:
    blocks = torch.nn.functional.pad(weight.float(), (0, -weight.shape[1] % _BLOCK)).view(len(weight), -1, _BLOCK)
    scales = (blocks.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-12)
    return (blocks / scales).round_().add_(128).to(torch.uint8).numpy(), scales.numpy()


def _placeholder(name: str, value: npt.NDArray[Any]) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, dims=value.shape, data_type=helper.np_dtype_to_tensor_dtype(value.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="memory")
    return tensor
