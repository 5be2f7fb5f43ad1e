"""Child processes that are restarted when they die, and that never outlive their parent."""

import asyncio
import contextlib
import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_POLL_S = 0.02
_STOP_WAIT_S = 8.0
# A child that dies again sooner than this waits ever longer for its next start.
_STABLE_S = 10.0
_MAX_DELAY_S = 10.0


class Child:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        *,
        sweep: bool = False,
        umask: int = -1,
    ) -> None:
        """With `sweep`, the processes that the child started are killed before it is restarted."""
        self.name = name
        self._sweep, self._umask = sweep, umask
        self._command = command
        self._environment = os.environ | dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    @property
    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._process.poll() if self._process else None

    def start(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            umask=self._umask,
            # Ctrl-C must reach the parent alone, which stops its children in order.
            start_new_session=True,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )

    def signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def signal_group(self, number: int) -> None:
        """Signal the child together with the processes that it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    async def wait(self) -> int:
        while (status := self.status) is None:  # noqa: ASYNC110 (Popen has nothing to await)
            await asyncio.sleep(_POLL_S)
        return status

    async def keep_running(self) -> None:
        delay_s = 0.0
        while True:
            started = time.monotonic()
            status = await self.wait()
            delay_s = 0.0 if time.monotonic() - started > _STABLE_S else min(delay_s * 2 or 0.1, _MAX_DELAY_S)
            log.warning("The %s ended with status %d; starting it again", self.name, status)
            if self._sweep:
                self.signal_group(signal.SIGKILL)
            await asyncio.sleep(delay_s)
            self.start()

    async def stop(self) -> None:
        if self._process is None:
            return
        self.signal(signal.SIGTERM)
        self.signal_group(signal.SIGCONT)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), _STOP_WAIT_S)
        self.signal_group(signal.SIGKILL)
        await self.wait()


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def stayline(*arguments: str) -> list[str]:
    """The command line of one of our own commands. It inherits the `.env` file's settings, so it reads none."""
    return [sys.executable, "-P", "-m", "stayline_cli", f"--env-file={os.devnull}", *arguments]
