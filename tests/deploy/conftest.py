import os
import shutil
import subprocess

import orjson
import pytest

from scripts.bootstrap import find_program
from tests.support.processes import ROOT


@pytest.fixture
def compose(tmp_path):
    """Runs `docker-compose config` on a copy of the files, so that the developer's own `.env` has no part in it."""
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")

    def config(*overrides, **variables):
        files = [
            word for name in ("compose.yaml", *(f"deploy/compose.{o}.yaml" for o in overrides)) for word in ("-f", name)
        ]
        command = [*find_program("docker-compose"), *files, "config", "--format", "json"]
        others = {name: value for name, value in os.environ.items() if not name.startswith("STAYLINE_")}
        result = subprocess.run(command, cwd=tmp_path, env=others | variables, capture_output=True, text=True)
        if result.returncode:
            raise ValueError(result.stderr)
        return orjson.loads(result.stdout)["services"]

    return config
