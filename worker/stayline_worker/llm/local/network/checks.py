"""Finds what keeps a checkpoint from serving as a chat model. Each check raises `ValueError` with the reason."""

import json
import math
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from transformers.models.auto import modeling_auto

from stayline_worker.inference import machine
from stayline_worker.inference.torch_runtime import Runtime

_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ForImageTextToText")
_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")


def check_kind(folder: Path) -> None:
    """Needs no weights."""
    config = _json_in(folder / "config.json")
    kind, classes = config.get("model_type"), config.get("architectures") or ()
    if kind not in transformers.CONFIG_MAPPING:
        version = transformers.__version__
        raise ValueError(f"transformers {version} lacks its architecture {kind!r}, and a model's own code is never run")
    writes = {
        *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }
    is_other_head = classes and not any(name.endswith(_WRITERS) for name in classes)
    if kind not in writes or is_other_head or config.get("is_encoder_decoder"):
        raise ValueError(f"it is no chat model, but a {next(iter(classes), kind)}")
    if "quantization" in config:
        raise ValueError("it is quantized for MLX, which transformers does not read")
    has_template = any((folder / name).is_file() for name in _TEMPLATE_FILES)
    if not (has_template or _json_in(folder / "tokenizer_config.json").get("chat_template")):
        raise ValueError("it has no chat template, so it is a base model and not its instruction-tuned variant")


def check_memory(folder: Path, runtime: Runtime) -> None:
    """Only the weights are counted, so no model that would fit is refused."""
    parameters = 0
    for file in folder.glob("model*.safetensors"):
        with safe_open(file, "pt") as weights:
            parameters += sum(math.prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118
    needed = parameters * (1 if runtime.in_int8 or quantization_of(folder) else runtime.dtype.itemsize)
    free = torch.cuda.mem_get_info(runtime.device)[0] if runtime.on_gpu else machine.free_memory_bytes()
    if needed > free:
        where = "the GPU's memory" if runtime.on_gpu else "memory"
        raise ValueError(f"its weights need {needed / 1e9:.1f} GB of {where}, and only {free / 1e9:.1f} GB are free")


def has_image_encoder(folder: Path) -> bool:
    return "vision_config" in _json_in(folder / "config.json")


def quantization_of(folder: Path) -> str:
    """The method, such as "awq". Empty if the weights are not quantized."""
    settings = _json_in(folder / "config.json").get("quantization_config")
    return str(settings.get("quant_method", "an unknown method")) if settings else ""


def _json_in(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (TypeError, ValueError):
        raise ValueError(f"its {file.name} is damaged") from None
