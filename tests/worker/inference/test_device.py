"""Which device a worker's models get, on scripted machines: no test needs a card."""

import pytest
import torch

from stayline.runtime.placement import Placement
from stayline_worker.engine import EngineOptions, StartupError
from stayline_worker.inference.gpu import choice, nvidia
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.stt.local import LocalSTT
from stayline_worker.tts.local.model import LocalTTS
from tests.support.hardware.gpus import B200, GTX_1080, K80, RTX_4090, RTX_5090, T4, Machine, card, looking_anew
from tests.support.processes import ROOT

AUTO, CUDA = EngineOptions(), EngineOptions(device="cuda")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    with looking_anew():
        yield lambda *cards, **more: Machine(list(cards), **more).install(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("name", "indexes"), [("auto", [0, 1, 0]), ("cuda", [0, 1, 0]), ("cuda:0", [0] * 3), ("cpu", [None] * 3)]
)
def test_workers_take_the_gpus_in_turn_unless_one_is_named(machine, name, indexes):
    machine(RTX_4090, T4)
    assert [choice.for_torch(EngineOptions(device=name, worker_number=n)).gpu for n in range(3)] == indexes


def test_a_card_that_does_not_work_is_passed_over_unless_it_is_named(machine):
    machine(GTX_1080, RTX_4090)
    too_old = "torch 2.16.0+cu132 needs compute capability 7.5 or more, and the NVIDIA GeForce GTX 1080 has 6.1"
    assert choice.for_torch(CUDA) == Placement("cuda:1", f"NVIDIA GeForce RTX 4090, since on cuda:0 {too_old}")
    for name, cause in [("cuda:0", too_old), ("cuda:2", "the last GPU is cuda:1")]:
        with pytest.raises(StartupError) as refusal:
            choice.for_torch(EngineOptions(device=name))
        assert str(refusal.value) == f"Cannot use the GPU {name}: {cause}. To do without it, set --device cpu."


@pytest.mark.parametrize(
    ("used", "setting", "ending"),
    [
        (GTX_1080, {}, "GTX 1080 has 6.1; `make -B install` takes the build for CUDA 12, which fits"),
        (
            T4,
            {"driver": "550.54.15"},
            "this machine has 550.54.15; `make -B install` takes the build for CUDA 12, which fits",
        ),
        (RTX_5090, {"driver": "575.57.08"}, "needs NVIDIA's driver 580 or newer, and this machine has 575.57.08"),
        (RTX_5090, {"cuda": "12.6"}, "RTX 5090 has 12.0; `make -B install` takes the build for CUDA 13, which fits"),
        (K80, {"driver": "470.256.02"}, "needs NVIDIA's driver 580 or newer, and this machine has 470.256.02"),
        (
            K80,
            {"driver": "470.256.02", "cuda": None},
            "CPU, since that for a GPU needs NVIDIA's driver 580 or newer, and this machine has 470.256.02",
        ),
        (T4, {"cuda": None}, "is a build for the CPU; `make -B install` takes the build for CUDA 13, which fits"),
        (card("T4", 7.5, failure="out of memory"), {}, "CUDA error: out of memory"),
        (
            T4,
            {"smi_failure": "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.95"},
            "cudaGetDeviceCount(); nvidia-smi says: Failed to initialize NVML: Driver/library version mismatch",
        ),
    ],
)
def test_a_gpu_that_torch_cannot_use_leaves_auto_on_the_cpu_and_fails_cuda(machine, monkeypatch, used, setting, ending):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    machine(used, **setting)
    placement = choice.for_torch(AUTO)
    assert (placement.device, placement.is_fallback) == ("cpu", True)
    assert placement.reason.endswith(ending)
    assert choice.for_onnx(AUTO) == placement
    for choose in (choice.for_torch, choice.for_onnx):
        with pytest.raises(StartupError) as refusal:
            choose(CUDA)
        assert str(refusal.value) == f"Cannot use a GPU: {placement.reason}. To do without it, set --device cpu."


def test_cards_that_the_operator_has_hidden_are_named_as_the_cause(machine, monkeypatch):
    machine(T4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choice.for_torch(AUTO).reason == "torch finds no GPU with CUDA_VISIBLE_DEVICES=''"


def test_the_cpu_is_no_fallback_on_a_machine_without_a_gpu(machine, monkeypatch, tmp_path):
    machine(cuda=None, has_onnx_gpu=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(nvidia, "_DEVICE_FILE", tmp_path / "nvidiactl")
    assert choice.for_torch(AUTO) == choice.for_onnx(AUTO) == Placement("cpu", "this machine has no NVIDIA driver")


@pytest.mark.parametrize(
    ("used", "setting", "cause"),
    [
        (T4, {"has_onnx_gpu": False}, "ONNX Runtime is a build for the CPU"),
        (T4, {"missing_library": "libcublas.so.13"}, "fails with libcublas.so.13: cannot open shared object file"),
        (B200, {}, "fails with CUDA error cudaErrorNoKernelImageForDevice"),
    ],
)
def test_speech_says_why_it_stays_on_the_cpu_beside_models_on_the_gpu(machine, used, setting, cause):
    machine(used, **setting)
    placement = choice.for_onnx(CUDA)
    assert (choice.for_torch(CUDA).device, placement.device, placement.is_fallback) == ("cuda:0", "cpu", True)
    assert cause in placement.reason


@pytest.mark.models
async def test_a_voice_is_loaded_on_its_workers_card(machine):
    machine(B200, T4)
    voice = LocalTTS(EngineOptions(worker_number=1, tts_voice="en_US-john-medium"), Scheduler("speech"))
    await voice.start()
    assert (voice.placement(), voice.device) == (Placement("cuda:1", "NVIDIA T4"), "gpu")
    assert voice._default._session.get_providers()[0] == "CUDAExecutionProvider"


def test_a_recognizer_of_sherpa_onnx_is_on_the_cpu_whatever_the_machine(machine, tmp_path):
    machine(T4)
    for name in ("tokens.txt", "model.onnx"):
        (tmp_path / name).touch()
    recognizer = LocalSTT(EngineOptions(device="cuda", asr_model=str(tmp_path)), Scheduler("recognition"))
    assert recognizer.placement() == choice.FOR_SHERPA


@pytest.mark.parametrize(("build", "cuda"), [(nvidia.CUDA_13, "13.2"), (nvidia.CUDA_12, "12.6")])
def test_the_cards_of_each_build_are_those_that_torch_lists(build, cuda):
    listed = torch.cuda.PYTORCH_RELEASES_CODE_CC[cuda]["x86_64"]
    assert build.min_capability == min(listed) / 10
    assert build.max_capability >= max(listed) / 10


def test_the_pinned_torch_is_for_the_newest_build():
    (pin,) = (line for line in (ROOT / "constraints.txt").read_text().splitlines() if line.startswith("cuda-toolkit=="))
    assert pin.startswith(f"cuda-toolkit=={nvidia.BUILDS[0].cuda}.")
