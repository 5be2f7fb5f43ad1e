"""An archive in a folder of this machine, which only its owner may read."""

import asyncio
import contextlib
import logging
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from obstore.store import LocalStore

from stayline_gateway import metrics
from stayline_gateway.records.archive import DAY, IMAGES, PARTS, Archive, attempt

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 5.0


class FolderArchive(Archive):
    """The folder may be missing or read-only at any time. New files get their mode from the gateway's umask."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def _store(self) -> LocalStore:  # type: ignore[override]
        self._root.mkdir(parents=True, exist_ok=True)
        return LocalStore(self._root, automatic_cleanup=True)

    async def watch(self) -> None:
        was_writable = None
        while True:
            try:
                await asyncio.to_thread(self._check, is_first=not was_writable)
                is_writable = True
            except OSError as error:
                is_writable = False
                if was_writable is not False:
                    log.error("Cannot write to the archive at %s: %s. Calls go on", self._root, error.strerror)
            metrics.ARCHIVE_WRITABLE.set(was_writable := is_writable)
            await asyncio.sleep(_CHECK_EVERY_S)

    def _check(self, *, is_first: bool) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self._root).close()
        if is_first:
            _close_to_others(self._root)

    async def read_each(self, paths: Sequence[str]) -> list[bytes | None]:
        async with attempt():
            return await asyncio.to_thread(lambda: [_read(f"{self._root}/{path}") for path in paths])

    async def clear_parts(self, folder: str) -> None:
        """Also remove the partial files of a killed writer, which no listing shows."""
        async with attempt():
            await asyncio.to_thread(_sweep, self._root / folder)

    async def _names_in(self, folder: str) -> list[str]:
        async with attempt():
            return await asyncio.to_thread(_subfolders, self._root / folder)


def _read(path: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:  # noqa: PTH123 (a Path costs as much again)
        return file.read()
    return None


def _subfolders(folder: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_dir()]
    return []


def _sweep(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder / PARTS)
    for partial in folder.rglob("*#*"):
        partial.unlink(missing_ok=True)
    for emptied in (folder / IMAGES, folder):
        with contextlib.suppress(OSError):
            emptied.rmdir()


def _close_to_others(root: Path) -> None:
    """Close the tenants' folders that exist already, and the root unless it also holds something foreign."""
    folders = [root / name for name in _subfolders(root)]
    ours = [each for each in folders if os.access(each, os.R_OK) and _holds_days(each)]
    for folder in [*ours, root] if len(ours) == len(list(root.iterdir())) else ours:
        with contextlib.suppress(PermissionError):
            folder.chmod(folder.stat().st_mode & ~(stat.S_IRWXG | stat.S_IRWXO))


def _holds_days(folder: Path) -> bool:
    return bool(names := _subfolders(folder)) and all(re.fullmatch(DAY, name) for name in names)
