"""ONNX Runtime's sessions, and the count of cores that they share with torch."""

from pathlib import Path

import onnxruntime

from stayline_worker.inference import machine

CORES = machine.cores()
# The threads for one model. A small model gains nothing from more.
THREADS = min(CORES, 8)
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# By default cuDNN would time all its convolutions for each new length of input, and take as much memory for them as it
# likes, of the little that vLLM leaves.
_CUDNN = {"cudnn_conv_algo_search": "HEURISTIC", "cudnn_conv_use_max_workspace": "0"}


def session_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # The session's threads would otherwise spin on after each step, on the cores that the next model needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Within a step they spin only briefly. Two models that run at once otherwise take half as long again.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "20")
    return options


def has_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def onnx_session(model: Path | bytes, *, threads: int, gpu: int | None = None) -> onnxruntime.InferenceSession:
    if gpu is None:
        return onnxruntime.InferenceSession(model, session_options(threads), providers=[_CPU])
    onnxruntime.preload_dlls()  # CUDA's libraries are in Python packages, where the system's loader does not look.
    providers = [(_CUDA, {"device_id": gpu, **_CUDNN}), _CPU]
    # By default a session moves to the CPU for good at its first failure on the GPU, even in the middle of a call.
    session = onnxruntime.InferenceSession(model, session_options(threads), providers, enable_fallback=False)
    if _CUDA not in session.get_providers():
        raise RuntimeError(f"ONNX Runtime cannot use the GPU cuda:{gpu}")
    return session
