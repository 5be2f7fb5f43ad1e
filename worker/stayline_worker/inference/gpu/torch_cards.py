"""The cards as torch sees them: by CUDA's numbers, and without those that CUDA_VISIBLE_DEVICES hides.

As a program, this prints each card's free bytes, or 0 for one that torch cannot use.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from stayline_worker.inference.gpu import nvidia


@contextmanager
def _quietly() -> Iterator[None]:
    """torch warns at length of a card or a driver that it cannot use. We say that once, in a sentence."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def version() -> str:
    return str(torch.__version__)


def count() -> int:
    with _quietly():
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def card(index: int) -> nvidia.Card:
    with _quietly():
        found = torch.cuda.get_device_properties(index)
    return nvidia.Card(found.name, float(f"{found.major}.{found.minor}"))


def free_bytes(index: int) -> int:
    return torch.cuda.mem_get_info(index)[0]


def problem_with(index: int) -> str:
    """Why torch cannot use one of the cards that it counts. Empty if it can."""
    try:
        with _quietly():  # A card that this build has no kernels for is found out only by running one.
            torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        return ("no kernel image" in str(error) and _misfit(card(index))) or _first_sentence(error)
    return ""


def why_none() -> str:
    """Why torch counts no card."""
    driver = nvidia.driver()
    if driver is None:
        return "this machine has no NVIDIA driver"
    if misfit := driver.cards and _misfit(*driver.cards):
        return misfit
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and torch.version.cuda:
        return f"torch finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}"
    try:
        with _quietly():
            torch.cuda.init()  # type: ignore[no-untyped-call]
    except (RuntimeError, AssertionError) as error:
        return "; ".join(filter(None, (_first_sentence(error), driver.problem)))
    return "torch finds no GPU"


def _misfit(*cards: nvidia.Card) -> str:
    """Why the installed build of torch fits none of these cards, and what would help. Empty if it should fit one."""
    if not (driver := nvidia.driver()) or not driver.version:
        return ""
    fitting = nvidia.build_for(nvidia.Driver(driver.version, cards))
    cure = f"; `make -B install` takes the build for CUDA {fitting.cuda}, which fits" if fitting else ""
    if not torch.version.cuda:
        lacking = "" if fitting else f", since that for a GPU needs {nvidia.CUDA_13.lacks(driver, cards[0])}"
        return f"torch {version()} is a build for the CPU{lacking}{cure}"
    installed = next((build for build in nvidia.BUILDS if torch.version.cuda.startswith(f"{build.cuda}.")), None)
    if installed and all(installed.lacks(driver, each) for each in cards):
        # With a newer card beside this one, `make install` keeps to the newer card's build.
        is_cured = fitting == nvidia.build_for(driver)
        return f"torch {version()} needs {installed.lacks(driver, cards[0])}{cure if is_cured else ''}"
    return ""


def _first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")


if __name__ == "__main__":
    print(*(0 if problem_with(index) else free_bytes(index) for index in range(count())))
