"""How each of Stayline's processes logs, runs and reports a failure to start."""

import logging
import os
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop

from stayline.errors import StartupError

# The status of a process that has said in one sentence why it cannot run (EX_CONFIG).
EXPLAINED = 78


def run(role: str, main: Coroutine[Any, Any, None], log_level: str | None = None) -> None:
    # Libraries stay at warnings whatever the level: below that they log URLs and frames, which hold secrets.
    logging.basicConfig(format=f"%(asctime)s {role} %(levelname)s %(message)s", level=logging.WARNING)
    if log_level:
        os.environ["STAYLINE_LOG_LEVEL"] = log_level  # For the processes that this one starts.
    for package in ("stayline", "stayline_gateway", "stayline_worker", "stayline_cli"):
        logging.getLogger(package).setLevel(os.environ.get("STAYLINE_LOG_LEVEL", "info").upper())
    try:
        uvloop.run(main)
    except StartupError as error:
        print(error, file=sys.stderr)
        sys.exit(EXPLAINED)
    except KeyboardInterrupt:
        sys.exit(130)
