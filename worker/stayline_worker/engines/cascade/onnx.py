"""ONNX Runtime's sessions, and the count of cores that they share with torch."""

import os
from pathlib import Path

import onnxruntime

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def onnx_session(path: Path, *, threads: int, cuda: bool = False) -> onnxruntime.InferenceSession:
    """Left to itself it would start a thread per core, and starve torch and the event loop."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    providers = ["CPUExecutionProvider"]
    if cuda and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, "CUDAExecutionProvider")
    return onnxruntime.InferenceSession(str(path), options, providers=providers)
