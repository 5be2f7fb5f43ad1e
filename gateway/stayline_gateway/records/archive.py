"""The archive: a folder or an S3 bucket, with a folder for each call at TENANT/DAY/HOUR/ID, by its start in UTC."""

import asyncio
import contextlib
import re
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from stayline.domain.errors import CallError, Problem, StartupError
from stayline.domain.limits import MIB
from stayline.domain.validation import shorten
from stayline.store.redis.keys import order_of, shard_of, time_of

# A call is archived once it has its summary, which is written last.
RECORD, RECORDING, SUMMARY = "record.json", "recording.wav", "summary.json"
# The sound of a call whose recording is not made yet.
PARTS = "parts"
# The smallest part of an upload that S3 takes.
_PART_BYTES = 5 * MIB
_DELETED_AT_ONCE = 32
# For all but a write, which has the library's own limit. It is less than a request to the API gets.
_ANSWER_WAIT_S = 8.0
_UNAVAILABLE = Problem("archive_unavailable", "The archive does not answer.", "server_error")


class ArchiveError(CallError):
    """A client is not told the cause, which names the bucket."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(_UNAVAILABLE)
        self.cause = shorten(" ".join(str(cause).partition("Debug source")[0].split()), 400) or "it does not answer"


def open_archive(url: str) -> "Archive":
    """A bucket may be down at the start. A folder that cannot be written is a mistake."""
    if not re.match(r"\w+://", url) or url.lower().startswith("file://"):
        folder = Path(unquote(url[len("file://") :]) if url.lower().startswith("file://") else url).expanduser()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise StartupError(f"Cannot write to the archive at {folder}: {error.strerror}.") from None
        return Archive(LocalStore(folder.resolve(), automatic_cleanup=True), folder.resolve())
    parts = urlsplit(url)
    if parts.scheme != "s3" or not re.fullmatch(r"[\w.-]+", parts.netloc) or parts.query:
        raise StartupError("--archive is a folder, or s3://BUCKET/PREFIX. The AWS_ variables say where and as whom.")
    options: dict[str, Any] = {
        # Plain HTTP is only used if AWS_ENDPOINT_URL asks for it.
        "client_options": {"allow_http": True, "connect_timeout": timedelta(seconds=3)},
        "retry_config": {"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
    }
    try:
        return Archive(S3Store(parts.netloc, prefix=parts.path.strip("/") or None, **options))
    except (BaseError, ValueError) as error:
        raise StartupError(f"Cannot use that bucket: {ArchiveError(error).cause}") from None


def folder_of(tenant: str, call_id: str) -> str:
    return f"{tenant}/{_hour_of(order_of(call_id))}/{call_id}"


def _hour_of(order: str) -> str:
    return f"{datetime.fromtimestamp(time_of(order), UTC):%Y-%m-%d/%H}"


@contextlib.asynccontextmanager
async def _attempt(wait_s: float | None = _ANSWER_WAIT_S) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(wait_s):
            yield
    except (BaseError, OSError) as error:
        raise ArchiveError(error) from None


class Archive:
    """Its methods raise `ArchiveError`. An object appears whole or not at all."""

    def __init__(self, store: LocalStore | S3Store, root: Path | None = None) -> None:
        self._store, self._root = store, root

    async def write(self, path: str, data: bytes) -> None:
        async with _attempt(None):
            await self._store.put_async(path, data, use_multipart=False)

    async def write_stream(self, path: str, size: int, pieces: AsyncIterator[bytes]) -> None:
        if size <= _PART_BYTES:
            return await self.write(path, b"".join([piece async for piece in pieces]))
        async with _attempt(None):
            await self._store.put_async(path, pieces, chunk_size=_PART_BYTES, max_concurrency=2)
        return None

    async def read(self, path: str) -> bytes | None:
        async with _attempt():
            with contextlib.suppress(FileNotFoundError):
                return bytes(await (await self._store.get_async(path)).bytes_async())
        return None

    async def size_of(self, path: str) -> int | None:
        async with _attempt():
            with contextlib.suppress(FileNotFoundError):
                return (await self._store.head_async(path))["size"]
        return None

    async def read_stream(self, path: str, first: int, end: int) -> AsyncIterator[bytes]:
        """A request for each piece, so that a slow reader meets no timeout of the bucket's."""
        for start in range(first, end, MIB):
            async with _attempt():
                piece = await self._store.get_range_async(path, start=start, end=min(start + MIB, end))
            yield bytes(piece)

    async def paths(self, folder: str) -> list[str]:
        async with _attempt():
            return sorted(each["path"] for each in await self._store.list(folder).collect_async())

    async def _delete(self, path: str) -> None:
        async with _attempt():
            with contextlib.suppress(FileNotFoundError):
                await self._store.delete_async(path)

    async def clear_parts(self, folder: str) -> None:
        """Also remove what a killed writer has left of a file, which no listing shows."""
        parts = await self.paths(f"{folder}/{PARTS}")
        for start in range(0, len(parts), _DELETED_AT_ONCE):
            await asyncio.gather(*map(self._delete, parts[start : start + _DELETED_AT_ONCE]))
        if self._root:
            async with _attempt():
                await asyncio.to_thread(_sweep, self._root / folder)

    async def remove(self, folder: str) -> bool:
        """Remove all of a call, and return whether there was anything. See `Archiver.clean_up` for the order."""
        had_any = bool(await self.paths(folder))
        for name in (RECORD, RECORDING, SUMMARY):
            await self._delete(f"{folder}/{name}")
        await self.clear_parts(folder)
        return had_any

    async def _folders(self, within: str, pattern: str) -> list[str]:
        """Only those that look like ours: the archive may share its place."""
        async with _attempt():
            found = (await self._store.list_with_delimiter_async(within or None))["common_prefixes"]
        return sorted(folder for folder in found if re.fullmatch(pattern, folder.rpartition("/")[2]))

    async def tenants(self) -> list[str]:
        return await self._folders("", "[0-9a-f]{16}|open")

    async def ids(self, tenant: str, before: str, *, newest_first: bool = True) -> AsyncGenerator[str, None]:
        """The calls whose `order_of` is below `before`. It holds one hour's ids at a time."""
        step, last = -1 if newest_first else 1, f"{tenant}/{_hour_of(before)}"
        for day in (await self._folders(tenant, r"\d{4}-\d\d-\d\d"))[::step]:
            for hour in (await self._folders(day, r"\d\d"))[::step] if day <= last else ():
                names = [each.rpartition("/")[2] for each in await self._folders(hour, ".*")] if hour <= last else []
                for call_id in sorted((name for name in names if shard_of(name) is not None), key=order_of)[::step]:
                    if order_of(call_id) < before:
                        yield call_id


def _sweep(folder: Path) -> None:
    shutil.rmtree(folder / PARTS, ignore_errors=True)
    for partial in folder.glob("*#*"):
        partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()
