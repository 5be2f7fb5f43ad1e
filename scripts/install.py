"""For `make install` and the Dockerfile: installs packages with the builds of torch and ONNX Runtime that fit.

Usage: install.py UV BACKEND ARGUMENT…

It installs into the environment of the Python that runs it, and the arguments are those of `uv pip install`. BACKEND is
`auto` for this machine, one of uv's `--torch-backend` such as `cpu` or `cu126`, or empty for PyPI's own wheels.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "worker"))  # Stayline is not installed yet.
from stayline_worker.inference.gpu import nvidia

# The packages that differ between the builds. Those of two builds would overwrite each other's files.
_OF_A_BUILD = re.compile(r"(torch|torchaudio|triton|nvidia-[\w-]+|cuda-[\w-]+|onnxruntime(-gpu)?)(==|$)")
# torch brings cuDNN and most of CUDA, but not cuRAND, without which ONNX Runtime stays on the CPU.
_ONNX_FOR_GPU = "onnxruntime-gpu[cuda,cudnn]"


class Installer:
    def __init__(self, uv: str, packages: Sequence[str], installed: dict[str, str]) -> None:
        """`installed` has the version of each package that the environment has already."""
        self._uv, self._packages, self._installed = uv, packages, installed

    def for_cpu(self) -> bool:
        self._remove_other_build(None)
        if sys.platform == "linux":
            if self.from_index("cpu"):
                return True
            print("PyTorch's CPU wheels are out of reach; taking the default ones, which are larger.", flush=True)
        return self._install(None, *self._packages)

    def from_index(self, torch_backend: str) -> bool:
        """ONNX Runtime stays the build for the CPU."""
        return self._install(None, "--torch-backend", torch_backend, *self._packages)

    def for_gpu(self, build: nvidia.Build) -> bool:
        self._remove_other_build(build)
        backend = ("--torch-backend", build.torch_backend) if build.torch_backend else ()
        if not self._install(build, *backend, *self._packages):
            return False
        # Piper requires `onnxruntime`, which has the same files as `onnxruntime-gpu`. So one is swapped for the other.
        return self._pip("uninstall", "onnxruntime", "onnxruntime-gpu") and self._install(build, _ONNX_FOR_GPU)

    def _remove_other_build(self, wanted: nvidia.Build | None) -> None:
        """uv would take the torch of any build for the one that is asked for."""
        label = self._installed.get("torch", "").partition("+")[2]
        if wanted:
            is_other = label != wanted.torch_backend
        else:
            is_other = "onnxruntime-gpu" in self._installed or label not in ("", "cpu")
        if is_other and (names := sorted(filter(_OF_A_BUILD.match, self._installed))):
            self._pip("uninstall", *names)
            self._installed = {}

    def _install(self, build: nvidia.Build | None, *arguments: str) -> bool:
        pins: Iterable[str] = Path("constraints.txt").read_text().splitlines()
        if build and build.pins:
            pins = [*(pin for pin in pins if not _OF_A_BUILD.match(pin)), *build.pins]
        with tempfile.NamedTemporaryFile("w", prefix="constraints-", suffix=".txt") as file:
            print(*pins, sep="\n", file=file, flush=True)
            return self._pip("install", "--constraint", file.name, *arguments)

    def _pip(self, action: str, *arguments: str) -> bool:
        command = [self._uv, "pip", action, "--python", sys.executable, *arguments]
        print("+", shlex.join(command), flush=True)
        return subprocess.run(command, check=False).returncode == 0


def install(installer: Installer, backend: str) -> bool:
    if backend == "cpu":
        return installer.for_cpu()
    if backend != "auto":
        named = next((build for build in nvidia.BUILDS if build.torch_backend == backend), None)
        return installer.for_gpu(named) if named else installer.from_index(backend)
    if build := _build_for_this_machine():
        if installer.for_gpu(build):
            return True
        print(f"The build for CUDA {build.cuda} could not be installed; taking that for the CPU.", flush=True)
    return installer.for_cpu()


def _build_for_this_machine() -> nvidia.Build | None:
    if sys.platform != "linux" or (driver := nvidia.driver()) is None:
        return None
    if not driver.cards:  # Such as after an update of the driver, until the next boot.
        print(f"Taking the build for CUDA 13, though the GPU is not known: {driver.problem}.", flush=True)
        return nvidia.CUDA_13
    build = nvidia.build_for(driver)
    if build != nvidia.CUDA_13:
        lacking = nvidia.CUDA_13.lacks(driver, driver.cards[0])
        taken = f"CUDA {build.cuda}" if build else "the CPU"
        print(f"Taking the build for {taken}: that for CUDA 13 needs {lacking}.", flush=True)
    return build


if __name__ == "__main__":
    uv, backend, *packages = sys.argv[1:]
    versions = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    sys.exit(0 if install(Installer(uv, packages, versions), backend) else 1)
