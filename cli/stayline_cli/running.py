"""Runs a command's coroutine. asyncio is imported only then, so that `--help` answers at once."""

from collections.abc import Coroutine
from typing import Any


def run(role: str, main: Coroutine[Any, Any, None], log_level: str | None = None) -> None:
    from stayline.runtime import process

    process.run(role, main, log_level)
