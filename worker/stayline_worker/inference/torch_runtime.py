"""Where torch's models run, at what precision, and on how many threads."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers

from stayline_worker.engine import EngineOptions
from stayline_worker.inference.gpu import choice
from stayline_worker.inference.onnx_runtime import CORES


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    # No model is rebuilt in int8, and Whisper gets its whole window.
    is_exact: bool = False

    @classmethod
    def of(cls, options: EngineOptions) -> Self:
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        torch.set_num_threads(min(max(CORES - 1, 1), 8))  # One core is left for speech and the event loop.
        # On Hopper torch prefers cuDNN's attention, which makes a new plan for each shape.
        torch.backends.cuda.enable_cudnn_sdp(False)
        device = torch.device(choice.for_torch(options).device)
        return cls(device, _dtype_on(device), options.precision == "full")

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def in_int8(self) -> bool:
        return not (self.is_exact or self.on_gpu)


def _dtype_on(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Without instructions of its own, bfloat16 is emulated and much slower than float32.
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def cache_argument(model: torch.nn.Module) -> str:
    """transformers renamed this argument within the range of versions that we support."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def pretrained(kind: Any, folder: Path, **settings: Any) -> Any:
    """`kind.from_pretrained`, which by itself would fill in random numbers for weights that the checkpoint lacks."""
    model, report = kind.from_pretrained(folder, output_loading_info=True, **settings)
    if missing := sorted(name for name in report["missing_keys"] if name.endswith("weight")):
        raise ValueError(f"it lacks weights such as {missing[0]}, as a model does that was trained for another task")
    return model
