"""Which builds of torch and ONNX Runtime `make install` and the worker's image get."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import install
from scripts.bootstrap import find_uv
from stayline_worker.inference.gpu import nvidia
from tests.support.hardware.gpus import GTX_1080, K80, RTX_4090, RTX_5090, T4, Machine, looking_anew
from tests.support.processes import ROOT, environment

SWAP = ["uninstall onnxruntime onnxruntime-gpu", "install onnxruntime-gpu[cuda,cudnn]"]
FOR_CUDA_13, FOR_CUDA_12 = ["install ours", *SWAP], ["install --torch-backend cu126 ours", *SWAP]
FOR_CPU = ["install --torch-backend cpu ours"]


class NotingInstaller(install.Installer):
    def __init__(self, installed=(), unreachable=()):
        super().__init__("uv", ["ours"], dict(installed))
        self.steps, self.pins, self._unreachable = [], [], set(unreachable)

    def _pip(self, action, *arguments):
        if action == "install":
            _, file, *arguments = arguments
            self.pins.append(Path(file).read_text().splitlines())
        self.steps.append(" ".join([action, *arguments]))
        return self._unreachable.isdisjoint(arguments)


@pytest.fixture
def installing(tmp_path, monkeypatch):
    def installing(machine, **settings):
        machine.install_nvidia_smi(tmp_path, monkeypatch)
        installer = NotingInstaller(**settings)
        assert install.install(installer, "auto")
        return installer

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    with looking_anew():
        yield installing


@pytest.mark.parametrize(
    ("machine", "steps", "said"),
    [
        (Machine([T4]), FOR_CUDA_13, ""),
        (Machine([GTX_1080, RTX_4090]), FOR_CUDA_13, ""),
        (Machine([GTX_1080]), FOR_CUDA_12, "for CUDA 12: that for CUDA 13 needs compute capability 7.5 or more"),
        (Machine([T4], "535.183.01"), FOR_CUDA_12, "needs NVIDIA's driver 580 or newer, and this machine has 535"),
        (Machine([RTX_5090], "575.57.08"), FOR_CPU, "for the CPU: that for CUDA 13 needs NVIDIA's driver 580"),
        (Machine([K80], "470.256.02"), FOR_CPU, "this machine has 470.256.02"),
        (Machine(smi_failure="Failed to initialize NVML: Unknown Error"), FOR_CUDA_13, "Unknown Error"),
    ],
)
def test_a_machine_gets_the_newest_build_that_fits_it_and_is_told_why(installing, capsys, machine, steps, said):
    assert installing(machine).steps == steps
    assert said in capsys.readouterr().out


def test_the_build_for_cuda_12_has_its_own_pins_and_all_the_others(installing):
    pins = installing(Machine([GTX_1080])).pins[0]
    assert [pin for pin in pins if pin.startswith(("torch", "onnxruntime", "nvidia"))] == list(nvidia.CUDA_12.pins)
    assert any(pin.startswith("onnx==") for pin in pins)


def test_where_only_pypi_is_in_reach_an_old_card_still_gets_an_environment(installing):
    assert installing(Machine([GTX_1080]), unreachable=["cu126", "cpu"]).steps == [
        FOR_CUDA_12[0],
        *FOR_CPU,
        "install ours",
    ]


@pytest.mark.parametrize(
    ("machine", "installed", "removed"),
    [
        (Machine([T4]), {"torch": "2.16.0+cpu", "onnx": "1"}, "torch"),
        (Machine([T4]), {"torch": "2.14.1+cu126", "nvidia-cudnn-cu12": "9"}, "nvidia-cudnn-cu12 torch"),
        (Machine([K80], "470.1"), {"torch": "2.16.0", "onnxruntime-gpu": "1"}, "onnxruntime-gpu torch"),
        (Machine([T4]), {"torch": "2.16.0", "onnxruntime": "1"}, None),
        (Machine([K80], "470.1"), {"torch": "2.16.0", "onnxruntime": "1"}, None),
    ],
)
def test_the_packages_of_another_build_are_removed_first(installing, machine, installed, removed):
    first = installing(machine, installed=installed).steps[0]
    assert first == f"uninstall {removed}" if removed else first.startswith("install")


def test_the_build_for_a_gpu_has_all_the_libraries_of_onnxruntime_gpu_but_the_drivers(tmp_path):
    """With the real wheels. The provider for CUDA is loaded as far as it can be on this machine."""
    uv, python = Path(find_uv()).absolute(), tmp_path / "venv/bin/python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path / "venv"], check=True)
    command = [python, "scripts/install.py", uv, "", "--quiet", ".[worker,hosted]"]
    subprocess.run(command, cwd=ROOT, env=environment(UV_LINK_MODE="symlink", PYTHONPATH=""), check=True)
    unmet = subprocess.run([uv, "pip", "check", "--python", python], capture_output=True, text=True, check=False).stderr
    assert re.findall(r"The package `(.*?)` requires `([\w-]+)", unmet) == [("piper-tts", "onnxruntime")]
    asking = "from stayline_worker.inference.gpu import onnx_trial; print(onnx_trial.problem_with(0))"
    done = subprocess.run(
        [python, "-c", asking], env=environment(PYTHONPATH=""), capture_output=True, text=True, check=True
    )
    if nvidia.driver() is None:
        assert done.stdout == "onnxruntime-gpu fails with libcuda.so.1: cannot open shared object file\n"
    else:
        assert "cannot open" not in done.stdout
    libraries = next(tmp_path.glob("venv/lib/*/site-packages/nvidia"))
    assert {"libcurand.so.10", "libcudnn.so.9"} <= {file.name for file in libraries.glob("*/lib/*")}
