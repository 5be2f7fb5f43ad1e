"""The wheel, installed without extras into an empty environment and used far from the checkout."""

import os
import subprocess
import sys
import zipfile

import pytest
import soundfile

from scripts.bootstrap import find_uv
from stayline import audio
from tests.support.processes import ROOT, Process, environment, free_port
from tests.support.sounds import noise

_PACKAGES = ("shared", "gateway", "worker", "cli")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The wheel is built from the source distribution, so that is checked too."""
    folder, uv = tmp_path_factory.mktemp("wheel"), os.path.abspath(find_uv())  # noqa: PTH100
    subprocess.run([uv, "build", "--quiet", "--out-dir", folder], cwd=ROOT, check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    install = ["pip", "install", "--quiet", "--python", folder / "venv", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([uv, *install, *folder.glob("*.whl")], check=True)
    soundfile.write(folder / "in.wav", audio.to_float(noise(300)), audio.SAMPLE_RATE)
    return folder


def run(folder, program, *arguments):
    command = [folder / "venv/bin" / program, *map(str, arguments)]
    variables = environment(PYTHONPATH="", XDG_DATA_HOME=str(folder))
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=120)


def test_it_has_every_file_of_the_packages_and_no_other(folder):
    with zipfile.ZipFile(*folder.glob("*.whl")) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = ((ROOT / part, file) for part in _PACKAGES for file in (ROOT / part).glob("*/**/*"))
    assert packed == {str(f.relative_to(top)) for top, f in files if f.is_file() and "__pycache__" not in f.parts}
    assert {"stayline/py.typed", "stayline/store/lua/prelude.lua", "stayline_gateway/console/index.html"} <= packed


def test_it_holds_a_call_without_torch(folder, deployment):
    assert "No module named 'torch'" in run(folder, "python", "-c", "import torch").stderr
    port = free_port()
    command = [folder / "venv/bin/stayline", "up", "--engine", "echo", "--port", port, "--data-dir", folder / "data"]
    up = deployment.add(Process(command, folder / "log", PYTHONPATH=""))
    up.wait_until(lambda: "Stayline is ready" in up.log, "the line that says so")
    assert run(folder, "stayline", "talk", "in.wav", "--url", f"127.0.0.1:{port}", "--out", "out.WAV").returncode == 0
    assert soundfile.read(folder / "out.WAV", dtype="int16")[0].tobytes() == noise(300)


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (("up", "--port", free_port()), "worker"),
        (("download",), "worker"),
        (("check-engine",), "worker"),
        (("gpu",), "worker"),
        (("bench", "latency", "in.wav", "--plot", "out.png"), "plot"),
    ],
    ids=lambda value: value[0],
)
def test_a_command_says_which_extra_it_needs(folder, arguments, extra):
    result = run(folder, "stayline", *arguments)
    assert (result.returncode, "Traceback" in result.stderr) == (78, False), result.stderr
    assert f"needs Stayline's '{extra}' extra" in result.stderr.splitlines()[-1]


def test_help_loads_nothing_slow(folder):
    imported = run(folder, "python", "-X", "importtime", "-m", "stayline_cli", "up", "--help").stderr.split()
    assert "click" in imported
    assert {"numpy", "redis", "fastapi", "asyncio"}.isdisjoint(imported)
