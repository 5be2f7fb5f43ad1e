"""Tries ONNX Runtime on a card, in a process of its own: it tells why it cannot only on its standard error.

Its wheel has kernels for other cards than torch's has, and needs libraries that torch does not.
"""

import re
import subprocess
import sys
from functools import cache

import numpy as np
from onnx import TensorProto, helper

from stayline_worker.inference import onnx_runtime

_WAIT_S = 120
_NOT_INSTALLED = "ONNX Runtime is a build for the CPU; `make -B install` puts onnxruntime-gpu[cuda,cudnn] in its place"
# What is of use to an operator in ONNX Runtime's errors, which begin with places in its source.
_CAUSE = re.compile(r"\S+: cannot open shared object file|CU[A-Z]+ (?:failure|error) [^;\n]*")


@cache
def problem_with(index: int) -> str:
    """Why ONNX Runtime cannot use the card. Empty if it can."""
    if not onnx_runtime.has_cuda():
        return _NOT_INSTALLED
    command = [sys.executable, "-P", "-m", __name__, str(index)]
    try:
        trial = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_WAIT_S, check=False)
    except subprocess.TimeoutExpired:
        return f"onnxruntime-gpu has not answered in {_WAIT_S} s"
    if trial.returncode == 0:
        return ""
    known, lines = _CAUSE.search(trial.stderr), trial.stderr.strip().splitlines()
    if trial.returncode < 0 and not known:
        return f"onnxruntime-gpu ends with signal {-trial.returncode}"
    return f"onnxruntime-gpu fails with {known[0].strip() if known else ''.join(lines[-1:])}"


def _try_on(index: int) -> None:
    """As a voice does, this uses cuDNN, cuBLAS and a kernel of ONNX Runtime's own."""
    shape = [1, 1, 2, 2]
    nodes = [
        helper.make_node("Conv", ["x", "x"], ["sum"]),
        helper.make_node("MatMul", ["x", "x"], ["product"]),
        helper.make_node("Add", ["sum", "product"], ["y"]),
    ]
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in "xy")
    graph = helper.make_graph(nodes, "trial", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnx_runtime.onnx_session(model.SerializeToString(), threads=1, gpu=index)
    (result,) = session.run(None, {"x": np.ones(shape, np.float32)})
    if not np.allclose(result, 6):
        sys.exit("a wrong result")


if __name__ == "__main__":
    _try_on(int(sys.argv[1]))
