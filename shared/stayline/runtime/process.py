"""How each of Stayline's processes runs, and reports a failure to start."""

import contextlib
import gc
import os
import resource
import sys
from collections.abc import Awaitable, Coroutine
from typing import Any

from stayline.domain.errors import StartupError
from stayline.runtime import logs

# The second is the most that some versions of macOS allow.
_OPEN_FILES = (65_536, 10_240)


def run(role: str, main: Coroutine[Any, Any, None], log_level: str | None = None) -> None:
    import uvloop  # uvloop imports asyncio, which `--help` should not wait for.

    if log_level:
        os.environ["STAYLINE_LOG_LEVEL"] = log_level
    logs.configure(role)
    _allow_more_open_files()
    # Frames make many short-lived objects and hardly any cycles. A full collection with torch loaded stalls audio.
    gc.set_threshold(20_000, 20, 100)
    try:
        uvloop.run(main)
    except StartupError as error:
        print(error, file=sys.stderr)
        sys.exit(os.EX_CONFIG)
    except KeyboardInterrupt:
        sys.exit(130)


async def then_exit(serving: Awaitable[None]) -> None:
    """End the process as soon as a server has stopped, without waiting for its threads.

    Closing the event loop would wait for each pending DNS lookup, such as those for a Redis whose container is gone.
    And a model may still be in mid-step, where torch aborts if the interpreter shuts down under it.
    """
    await serving
    sys.stdout.flush()
    os._exit(0)


def _allow_more_open_files() -> None:
    """Each connection is an open file. Containers and systemd allow 1,024 until a process asks for more."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        with contextlib.suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft != resource.RLIM_INFINITY and soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
