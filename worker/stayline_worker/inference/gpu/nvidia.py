"""This machine's NVIDIA driver and cards, as `nvidia-smi` tells them, and the builds of torch that fit them.

`scripts/install.py` imports this before anything is installed, so it needs only the standard library.
"""

import platform
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_DEVICE_FILE = Path("/dev/nvidiactl")
_WAIT_S = 30
# The exit status of nvidia-smi for a field that it does not know.
_INVALID_ARGUMENT = 2


@dataclass(frozen=True)
class Card:
    name: str
    # The compute capability, such as 7.5. None if the driver is too old to tell.
    capability: float | None


@dataclass(frozen=True)
class Driver:
    # Empty if nvidia-smi does not tell, for the reason in `problem`.
    version: str = ""
    cards: tuple[Card, ...] = ()
    problem: str = ""


@dataclass(frozen=True)
class Build:
    """The wheels of torch and ONNX Runtime for one major version of CUDA."""

    cuda: int
    # uv's name for PyTorch's index of them. PyPI's own have none.
    torch_backend: str
    min_driver: int
    min_capability: float
    max_capability: float = float("inf")
    # The releases that it needs in the place of those in constraints.txt.
    pins: tuple[str, ...] = ()

    def lacks(self, driver: Driver, card: Card) -> str:
        """What this build needs that the machine does not have. Empty if it fits."""
        if card.capability and card.capability < self.min_capability:
            return f"compute capability {self.min_capability} or more, and the {card.name} has {card.capability}"
        if card.capability and card.capability > self.max_capability:
            return f"compute capability {self.max_capability} or less, and the {card.name} has {card.capability}"
        if int(driver.version.partition(".")[0]) < self.min_driver:
            return f"NVIDIA's driver {self.min_driver} or newer, and this machine has {driver.version}"
        return ""


CUDA_13 = Build(13, "", min_driver=580, min_capability=7.5)
# These are the last releases with wheels for CUDA 12, and only for x86-64.
CUDA_12 = Build(12, "cu126", 525, 5.0, max_capability=9.0, pins=("torch==2.14.*", "onnxruntime-gpu==1.26.*"))
BUILDS = (CUDA_13, CUDA_12)


def build_for(driver: Driver) -> Build | None:
    """The newest build that fits one of the cards."""
    offered = BUILDS if platform.machine() == "x86_64" else (CUDA_13,)
    return next((build for build in offered if any(not build.lacks(driver, card) for card in driver.cards)), None)


@cache
def driver() -> Driver | None:
    """None on a machine without NVIDIA's driver."""
    if (program := shutil.which("nvidia-smi")) is None:
        return Driver(problem="nvidia-smi is not on PATH") if _DEVICE_FILE.exists() else None
    try:
        answer = _query(program, "driver_version,name,compute_cap")
        if answer.returncode == _INVALID_ARGUMENT:  # An old driver has no `compute_cap`.
            answer = _query(program, "driver_version,name")
    except (OSError, subprocess.TimeoutExpired) as error:
        return Driver(problem=f"nvidia-smi does not answer ({type(error).__name__})")
    # One card that has failed is a line of prose among the others' rows.
    rows = [line.split(", ") for line in answer.stdout.splitlines() if line[:1].isdigit() and ", " in line]
    if not rows:
        said = (answer.stdout.strip() or answer.stderr.strip()).partition("\n")[0].partition(". ")[0].rstrip(".")
        return Driver(problem=f"nvidia-smi says: {said or 'nothing'}")
    return Driver(rows[0][0], tuple(Card(row[1], _number(row[-1])) for row in rows))


def _query(program: str, fields: str) -> subprocess.CompletedProcess[str]:
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_WAIT_S, check=False)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
