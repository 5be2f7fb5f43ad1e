"""Picks the preset for `--preset auto`: the largest that this machine can serve in time. Everything here blocks."""

import contextlib
import hashlib
import logging
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from stayline_cli.settings.presets import PRESETS
from stayline_cli.up.chat_server import find_program
from stayline_worker.inference import machine
from stayline_worker.inference.gpu import nvidia

log = logging.getLogger(__name__)

_GIB = 1 << 30
# The chat model's part of a caller's wait. With recognition and speech, an answer then begins in about a second.
_MAX_FIRST_PHRASE_MS = 600
# The threads of one model.
_MAX_THREADS = 8
_PROBE_WAIT_S = 120


class _Needs(NamedTuple):
    """Of each worker. Memory is in GiB, and a little under the nominal size of a machine or a card that has it."""

    billion_parameters: float
    cores: int
    memory: int
    gpu_memory: int


_NEEDS = {"large": _Needs(3.1, 8, 14, 11), "medium": _Needs(1.7, 4, 7, 7)}
_VLLM_GPU_GIB = 21


def with_preset_chosen(flags: dict[str, Any], workers: int = 1) -> dict[str, Any]:
    """The flags with a preset in the place of `auto`."""
    if flags["preset"] != "auto":
        return flags
    if flags.get("engine", "cascade") != "cascade":
        return flags | {"preset": "small"}
    preset, reason = _choose(flags, workers)
    log.info("Using the preset %r: %s. --preset picks another", preset, reason)
    chosen = {"preset": preset}
    # Clients and calls under way know a worker by this name, which therefore must not depend on its machine.
    if "model_name" in flags and not (flags["model_name"] or _names_chat(flags)):
        chosen["model_name"] = "cascade"
    return flags | chosen


def _names_chat(flags: dict[str, Any]) -> bool:
    return bool(flags["llm_model"] or flags["llm_url"] or flags.get("vllm"))


def _choose(flags: dict[str, Any], workers: int) -> tuple[str, str]:
    if _names_chat(flags) and (flags["asr_model"] or flags["asr_url"]):
        return "small", "flags name the recognizer and the chat model"
    if _names_chat(flags) and not flags["llm_url"]:
        return "small", "it leaves most of this machine to the chat model that you named"
    gpus = _free_gpu_bytes(flags.get("device", "auto"))
    passed_over = ""
    # vLLM takes the first card.
    if gpus and gpus[0] >= _VLLM_GPU_GIB * _GIB and not flags["llm_url"]:
        if find_program("vllm") and not _missing_model("gpu", flags):
            return "gpu", f"the GPU has {gpus[0] / _GIB:.0f} GiB free, and vLLM is installed"
        passed_over = "'gpu' needs vLLM and its model"
    gpus = [free for free in gpus if free]
    for preset, needs in _NEEDS.items():
        fits, finding = _on_gpu(needs, gpus, workers) if gpus else _on_cpu(needs, flags, workers)
        if fits and not (missing := _missing_model(preset, flags)):
            return preset, f"{finding}, and {passed_over}" if passed_over else finding
        passed_over = f"{preset!r} needs {missing}, which cannot be fetched" if fits else f"{preset!r} {finding}"
    return "small", passed_over


def _on_gpu(needs: _Needs, gpus: list[int], workers: int) -> tuple[bool, str]:
    each = min(gpus) / -(-workers // len(gpus)) / _GIB
    if each < needs.gpu_memory:
        return False, f"needs {needs.gpu_memory} GiB of a GPU for each worker, which has {each:.1f}"
    return True, f"each worker has {each:.0f} GiB of a GPU"


def _on_cpu(needs: _Needs, flags: dict[str, Any], workers: int) -> tuple[bool, str]:
    cores, memory = machine.cores() / workers, machine.memory_bytes() / workers / _GIB
    if cores < needs.cores:
        return False, f"needs {needs.cores} cores for each worker, which has {cores:.3g}"
    if memory < needs.memory:
        return False, f"needs {needs.memory} GiB of memory for each worker, which has {memory:.1f}"
    if flags.get("precision") == "full":
        return False, "is too slow with --precision full"
    if (ms_for_a_billion := _first_phrase_ms()) is None:
        return False, "may be too slow, since this CPU could not be timed"
    sharing = max(min(machine.cores(), _MAX_THREADS) / cores, 1)
    ms = ms_for_a_billion * needs.billion_parameters * sharing
    if ms > _MAX_FIRST_PHRASE_MS:
        return False, f"would take {ms:.0f} ms for a reply's first phrase, and may take {_MAX_FIRST_PHRASE_MS}"
    return True, f"a reply's first phrase takes about {ms:.0f} ms on {cores:.3g} cores"


def _missing_model(preset: str, flags: dict[str, Any]) -> str | None:
    """A machine that is offline, or behind a mirror, keeps to the models that it can have."""
    try:
        from stayline_worker.inference import files
    except ImportError:
        return "the 'worker' extra"
    used = (model for slot, model in PRESETS[preset].items() if not (flags[f"{slot}_model"] or flags[f"{slot}_url"]))
    return next((model for model in used if not files.can_have(model)), None)


def _free_gpu_bytes(device: str) -> list[int]:
    """Of each card, in CUDA's order. One that torch cannot use, or that `device` rules out, has none."""
    if device == "cpu" or nvidia.driver() is None:
        return []
    free, named = _numbers_from("-m", "stayline_worker.inference.gpu.torch_cards"), device.partition(":")[2]
    return [int(count) if not named or index == int(named) else 0 for index, count in enumerate(free)]


def _first_phrase_ms() -> float | None:
    """Measured once for each kind of CPU and count of cores, so that a machine's choice stays the same."""
    model = None
    with contextlib.suppress(OSError):
        model = re.search(r"model name.*", Path("/proc/cpuinfo").read_text())
    kind = hashlib.sha256(f"{model[0] if model else platform.machine()} {machine.cores()}".encode()).hexdigest()[:12]
    file = platformdirs.user_data_path("stayline") / f"cpu-speed-{kind}"
    with contextlib.suppress(OSError, ValueError):
        return float(file.read_text())
    log.info("Timing this CPU. The result is kept in %s", file)
    if not (measured := _numbers_from("-m", "stayline_worker.inference.int8.speed")):
        return None
    with contextlib.suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (partial := file.with_suffix(f".{os.getpid()}")).write_text(str(measured[0]))
        partial.replace(file)
    return measured[0]


def _numbers_from(*arguments: str) -> list[float]:
    """What a Python process prints, or nothing if it fails. Its libraries and its hold on a GPU end with it."""
    with contextlib.suppress(subprocess.SubprocessError, ValueError):
        done = subprocess.run(
            [sys.executable, "-P", *arguments], capture_output=True, check=True, timeout=_PROBE_WAIT_S
        )
        return [float(word) for word in done.stdout.split()]
    return []
