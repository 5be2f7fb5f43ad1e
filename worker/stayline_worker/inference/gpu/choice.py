"""Chooses the device of a local model, by `--device` and by what the machine's cards turn out to run."""

from functools import cache

from stayline.runtime.placement import Placement
from stayline_worker.engine import EngineOptions, StartupError
from stayline_worker.inference import onnx_runtime
from stayline_worker.inference.gpu import nvidia, onnx_trial

FOR_SHERPA = Placement("cpu", "sherpa-onnx's wheel runs its models only on the CPU")
_AS_TOLD = Placement("cpu", "--device is cpu")
_NO_DRIVER = Placement("cpu", "this machine has no NVIDIA driver")


def for_torch(options: EngineOptions) -> Placement:
    """Raises `StartupError` if `--device` asks for a GPU that torch cannot use."""
    return _for_torch(options.device, options.worker_number)


def for_onnx(options: EngineOptions) -> Placement:
    """The card of the worker's other models, if ONNX Runtime can use it too."""
    if options.device == "auto" and not (nvidia.driver() or onnx_runtime.has_cuda()):
        return _NO_DRIVER  # A worker whose only local model is its voice need not import torch.
    placement = for_torch(options)
    if placement.gpu is not None and (problem := onnx_trial.problem_with(placement.gpu)):
        return Placement("cpu", problem, is_fallback=True)
    return placement


@cache
def _for_torch(device: str, worker_number: int) -> Placement:
    if device == "cpu":
        return _AS_TOLD
    from stayline_worker.inference.gpu import torch_cards  # Imported late, since it imports torch.

    count, named = torch_cards.count(), device.partition(":")[2]
    # The workers of a machine take its cards in turn, and pass over one that does not work.
    indexes = [int(named)] if named else [(worker_number + step) % count for step in range(count)]
    problems = [] if count else [torch_cards.why_none()]
    for index in indexes if count else ():
        problem = torch_cards.problem_with(index) if index < count else f"the last GPU is cuda:{count - 1}"
        if not problem:
            passed_over = f", since on cuda:{indexes[0]} {problems[0]}" if problems else ""
            return Placement(f"cuda:{index}", torch_cards.card(index).name + passed_over)
        problems.append(problem)
    if device != "auto":
        which = f"the GPU {device}" if named else "a GPU"
        raise StartupError(f"Cannot use {which}: {problems[0]}. To do without it, set --device cpu.")
    return Placement("cpu", problems[0], is_fallback=True) if count or nvidia.driver() else _NO_DRIVER
