"""The Dockerfile's images, as virtual environments."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.bootstrap import find_uv
from tests.support.processes import ROOT, environment


def build(target, folder, torch_backend="cpu"):
    """Follow the Dockerfile's steps in an empty environment, with only the files that `.dockerignore` lets in."""
    work, venv, uv = folder / "src", folder / "venv", Path(find_uv()).absolute()
    work.mkdir(parents=True)
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, venv], check=True)
    path = os.pathsep.join([str(venv / "bin"), str(uv.parent), os.environ["PATH"]])
    variables = environment(
        VIRTUAL_ENV=str(venv), UV_LINK_MODE="symlink", TORCH_BACKEND=torch_backend, PYTHONPATH="", PATH=path
    )
    let_in = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    stages = {stage.split()[2]: stage for stage in (ROOT / "Dockerfile").read_text().split("\nFROM ")[1:]}
    for verb, rest in re.findall(r"^(COPY|RUN(?= uv| python)) (.*)", stages["base"] + stages[target], re.M):
        if verb == "RUN":
            subprocess.run(["sh", "-c", f"{rest} --quiet"], cwd=work, env=variables, check=True)
            continue
        *names, place = rest.split()
        (work / place).mkdir(parents=True, exist_ok=True)
        for name in let_in if names == ["."] else names:
            assert name.partition("/")[0] in let_in
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, work / place / name, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / name, work / place)
    checked = subprocess.run([uv, "pip", "check"], cwd=work, env=variables, capture_output=True, text=True, check=False)
    unmet = re.findall(r"The package `(.*?)` requires `([\w-]+)", checked.stderr)
    assert unmet == ([] if torch_backend == "cpu" else [("piper-tts", "onnxruntime")])
    assert unmet or checked.returncode == 0, checked.stderr
    shutil.rmtree(work)
    return venv / "bin"
