"""Where torch's models run, at what precision, and on how many threads."""

import inspect

import torch
import transformers

from stayline_worker.models.runtime.onnx_runtime import CORES


def prepare() -> None:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    torch.set_num_threads(min(max(CORES - 1, 1), 8))  # One core is left for speech and the event loop.


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def dtype() -> torch.dtype:
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Without instructions of its own, bfloat16 is emulated and much slower than float32.
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def wants_int8(precision: str | None) -> bool:
    return precision != "full" and device().type == "cpu"


def cache_argument(model: torch.nn.Module) -> str:
    """transformers renamed this argument within the range of versions that we support."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
