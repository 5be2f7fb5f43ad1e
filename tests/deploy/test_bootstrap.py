"""Which Python `make install` takes."""

import re
import subprocess
import sys

import pytest

from scripts import bootstrap
from tests.support.processes import ROOT


@pytest.fixture
def pythons(tmp_path):
    """A folder of programs that pose as Pythons, from too old to too new. Each runs this one."""
    for version in ("3.10", "3.13", "3.14", "3.15"):
        program = tmp_path / f"python{version}"
        posing = f's/version": "3\\.{sys.version_info.minor}/version": "{version}/g'
        program.write_text(f"#!/bin/sh\n{sys._base_executable} \"$@\" | /bin/sed '{posing}'\n")
        program.chmod(0o755)
    return tmp_path


def test_the_newest_python_is_passed_over_for_one_that_we_test(pythons):
    command = [bootstrap.find_uv(), "python", "list", "--only-installed", "--no-cache", bootstrap.PYTHON_RANGE]
    variables = {"PATH": f"{pythons}", "UV_NO_MANAGED_PYTHON": "1"}
    listed = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout
    assert re.findall(r"cpython-(3\.\d+)", listed) == ["3.13"]


def test_the_docs_name_those_versions():
    named = f"{', '.join(bootstrap.PYTHONS[:-1])} or {bootstrap.PYTHONS[-1]}"
    assert all(named in (ROOT / page).read_text() for page in ("README.md", "docs/running.md"))
