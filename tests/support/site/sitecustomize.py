"""Python runs this in every process that the tests start, which lets a test change one without a product flag."""

import os
import signal
from pathlib import Path

# The process that a test started measures its coverage, and its children do not.
if data_file := os.environ.pop("TEST_COVERAGE_FILE", None):
    import coverage

    config_file = Path(__file__).parents[3] / "pyproject.toml"
    measured = coverage.Coverage(data_file, auto_data=True, config_file=config_file)
    measured.set_option("run:disable_warnings", ["module-not-imported", "no-data-collected"])
    measured.start()
    # A server is killed when its test ends, so it is first asked to save.
    signal.signal(signal.SIGUSR2, lambda *_: (measured.save(), os._exit(0)))

exec(os.environ.get("TEST_PATCH", ""))
