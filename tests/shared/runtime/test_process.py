import resource
import subprocess
import sys

import pytest

_OPENING = """
import os, resource, sys
from stayline.runtime.process import run

async def main():
    print(len([os.open(os.devnull, os.O_RDONLY) for _ in range(1500)]))

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, int(sys.argv[1])))
run("test", main())
"""


@pytest.mark.parametrize("hard_limit", [2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]])
def test_a_process_that_starts_with_1024_files_may_open_more(hard_limit):
    done = subprocess.run([sys.executable, "-c", _OPENING, str(hard_limit)], capture_output=True, text=True)
    assert done.stdout == "1500\n", done.stderr
