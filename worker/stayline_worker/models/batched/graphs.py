"""Replays a step as a CUDA graph. Launching a small model's kernels one by one takes far longer than running them."""

from collections.abc import Callable, Hashable
from typing import Any

import torch


def bucket(count: int, least: int = 1) -> int:
    """The size to which `count` is padded, so that few shapes occur."""
    return max(1 << (count - 1).bit_length(), least)


class Replayed:
    """`step` must not read a tensor's values on the host, and running it twice must do no more than running it once."""

    def __init__(self, step: Callable[..., torch.Tensor], device: torch.device) -> None:
        self._step, self._device = step, device
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[torch.Tensor], torch.Tensor]] = {}
        self._memory: Any = None

    def forget(self) -> None:
        """For when a tensor that the step holds on to has been replaced."""
        self._graphs.clear()
        self._memory = None

    @torch.inference_mode()
    def __call__(self, *inputs: torch.Tensor, **constants: Hashable) -> torch.Tensor:
        if self._device.type != "cuda":
            return self._step(*(each.to(self._device) for each in inputs), **constants)
        key = (*(each.shape for each in inputs), *constants.items())
        with torch.cuda.device(self._device):
            if key not in self._graphs:
                own = [each.to(self._device, copy=True) for each in inputs]
                self._graphs[key] = self._capture(own, lambda: self._step(*own, **constants))
            graph, own, output = self._graphs[key]
            for place, each in zip(own, inputs, strict=True):
                place.copy_(each)
            graph.replay()
            return output.clone()  # The graphs share their memory.

    def _capture(
        self, inputs: list[torch.Tensor], step: Callable[[], torch.Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[torch.Tensor], torch.Tensor]:
        step()  # The libraries choose kernels and take their workspaces at a first run, which cannot be captured.
        graph = torch.cuda.CUDAGraph()
        # Other threads go on using the GPU meanwhile.
        with torch.cuda.graph(graph, pool=self._memory, capture_error_mode="thread_local"):
            output = step()
        self._memory = graph.pool()
        return graph, inputs, output
