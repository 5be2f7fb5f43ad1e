"""A scripted machine with NVIDIA's cards: its `nvidia-smi`, torch's view of it, and onnxruntime-gpu.

The errors are in the words of the real programs. Processes that a test starts find the same machine, through a
`sitecustomize` module. Only the calls that choose a device are scripted: no model can run on these cards.
"""

import os
import sys
import warnings
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import SimpleNamespace

GIB = 1 << 30
CUDA = "CUDAExecutionProvider"
# By CUDA's version: the oldest driver, and the cards that torch's wheel has kernels for.
_TORCH_BUILDS = {"13.2": (580, 7.5, 12.9), "12.6": (525, 5.0, 9.0)}
_CUDA_OPTIONS = {"device_id", "cudnn_conv_algo_search", "cudnn_conv_use_max_workspace"}
_NO_KERNEL = (
    "[ONNXRuntimeError] : 1 : FAIL : Non-zero status code returned while running Add node. Status Message: "
    "CUDA error cudaErrorNoKernelImageForDevice:no kernel image is available for execution on the device"
)
_NVIDIA_SMI = """#!{python} -IS
import sys
machine = {machine!r}
fields = sys.argv[1].removeprefix("--query-gpu=").split(",")
assert sys.argv[1].startswith("--query-gpu=") and sys.argv[2:] == ["--format=csv,noheader"], sys.argv
if machine["smi_failure"]:
    print(machine["smi_failure"])
    sys.exit(18)
for name in fields:
    if name not in ("driver_version", "name", "compute_cap") or (name == "compute_cap" and machine["driver"] < "510"):
        print(f'Field "{{name}}" is not a valid field to query.\\n')
        sys.exit(2)
for card in machine["cards"]:
    known = dict(driver_version=machine["driver"], name=card["name"], compute_cap=card["capability"])
    print(*(known[name] for name in fields), sep=", ")
"""
# Only the processes that try a card should have to import the runtimes.
_SITECUSTOMIZE = """import sys
if any(word == "gpu" or ".gpu." in word for word in sys.orig_argv):
    from {module} import Machine
    Machine(**{machine!r}).patch(setattr)
"""


def card(name, capability, free_gib=23, failure=""):
    return {"name": f"NVIDIA {name}", "capability": capability, "free_gib": free_gib, "failure": failure}


RTX_4090, T4, GTX_1080 = card("GeForce RTX 4090", 8.9), card("T4", 7.5, 14), card("GeForce GTX 1080", 6.1, 7.5)
K80, RTX_5090, B200 = card("K80", 3.7, 11), card("GeForce RTX 5090", 12.0, 31), card("B200", 10.0, 178)


@dataclass
class Machine:
    cards: list[dict] = field(default_factory=lambda: [RTX_4090])
    driver: str = "580.65.06"
    smi_failure: str = ""
    # That of torch's build, or None for the CPU's.
    cuda: str | None = "13.2"
    has_onnx_gpu: bool = True
    # Those of CUDA's libraries that are not installed.
    missing_library: str = ""

    def install(self, folder, monkeypatch):
        """For this process, and for those that it starts."""
        self.install_nvidia_smi(folder, monkeypatch)
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(module=__name__, machine=asdict(self)))
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(Path(__file__).parents[3])]))
        self.patch(monkeypatch.setattr)

    def install_nvidia_smi(self, folder, monkeypatch):
        program = folder / "nvidia-smi"
        program.write_text(_NVIDIA_SMI.format(python=sys.executable, machine=asdict(self)))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def patch(self, set_attribute):
        self._patch_onnx_runtime(set_attribute)
        if "onnx_trial" not in " ".join(sys.orig_argv[1:4]):
            self._patch_torch(set_attribute)

    def _patch_torch(self, set_attribute):
        import torch

        min_driver, oldest, newest = _TORCH_BUILDS.get(self.cuda, (0, 0, 0))
        real_ones = torch.ones

        def init():
            if not self.cuda:
                raise AssertionError("Torch not compiled with CUDA enabled")
            if int(self.driver.partition(".")[0]) < min_driver:
                raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update")
            if self.smi_failure:
                raise RuntimeError("Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions")
            if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
                raise RuntimeError("No CUDA GPUs are available")

        def is_available():
            try:
                init()
            except (AssertionError, RuntimeError) as error:
                warnings.warn(f"CUDA initialization: {error}", stacklevel=1)
                return False
            return True

        def found(index):
            init()
            assert 0 <= index < len(self.cards), "Invalid device id"
            return self.cards[index]

        def properties(index):
            major, minor = map(int, str(found(index)["capability"]).split("."))
            return SimpleNamespace(name=found(index)["name"], major=major, minor=minor)

        def ones(*size, device=None, **more):
            if str(device).startswith("cuda:"):
                used, device = found(int(device.removeprefix("cuda:"))), "cpu"
                if not oldest <= used["capability"] <= newest:
                    warnings.warn(f"Found GPU0 {used['name']} which is of compute capability (CC) …", stacklevel=1)
                    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debu")
                if used["failure"]:
                    raise RuntimeError(f"CUDA error: {used['failure']}\nFor debugging consider passing")
            return real_ones(*size, device=device, **more)

        set_attribute(torch, "__version__", f"2.16.0+{'cu' + self.cuda.replace('.', '') if self.cuda else 'cpu'}")
        set_attribute(torch.version, "cuda", self.cuda)
        set_attribute(torch, "ones", ones)
        set_attribute(torch.cuda, "init", init)
        set_attribute(torch.cuda, "is_available", is_available)
        # As the real one, this asks NVML, and so also counts the cards of a driver that is too old.
        set_attribute(torch.cuda, "device_count", lambda: len(self.cards) if self.cuda else 0)
        set_attribute(torch.cuda, "get_device_properties", properties)
        set_attribute(torch.cuda, "mem_get_info", lambda index: (int(found(index)["free_gib"] * GIB), 200 * GIB))

    def _patch_onnx_runtime(self, set_attribute):
        import onnxruntime

        machine, preloaded = self, []

        class Session(onnxruntime.InferenceSession):
            """Runs on the CPU, and says where the real one would."""

            def __init__(self, model, options=None, providers=(), enable_fallback=True):
                super().__init__(model, options, ["CPUExecutionProvider"])
                wanted = next((each[1] for each in providers if each[0] == CUDA), None)
                self._card, self._falls_back = wanted and machine.cards[wanted["device_id"]], enable_fallback
                assert not wanted or wanted.keys() <= _CUDA_OPTIONS
                if wanted and (missing := machine.missing_library or ("" if preloaded else "libcurand.so.10")):
                    self._card = None
                    failed = "FAIL : Failed to load library libonnxruntime_providers_cuda.so with error"
                    print(f"{failed}: {missing}: cannot open shared object file: No such file", file=sys.stderr)

            def get_providers(self):
                return [CUDA] * bool(self._card) + super().get_providers()

            def run(self, *arguments):
                if self._card and self._card["capability"] == 10.0:  # The wheel has no kernels for this generation.
                    if not self._falls_back:
                        raise RuntimeError(_NO_KERNEL)
                    self._card = None
                return super().run(*arguments)

        if self.has_onnx_gpu:
            set_attribute(onnxruntime, "InferenceSession", Session)
            set_attribute(onnxruntime, "preload_dlls", lambda: preloaded.append(True))
        set_attribute(
            onnxruntime, "get_available_providers", lambda: [CUDA] * self.has_onnx_gpu + ["CPUExecutionProvider"]
        )


@contextmanager
def looking_anew():
    """A process looks at its machine only once, and must not remember a scripted one after its test."""
    from stayline_worker.inference.gpu import choice, nvidia, onnx_trial

    def forget():
        for remembered in (nvidia.driver, choice._for_torch, onnx_trial.problem_with):
            remembered.cache_clear()

    forget()
    try:
        yield
    finally:
        forget()
