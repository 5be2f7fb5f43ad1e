"""The archive: a folder or an S3 bucket, with a folder for each call at TENANT/DAY/HOUR/ID, by its start in UTC."""

import asyncio
import bisect
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from stayline.domain.errors import CallError, Problem, StartupError
from stayline.domain.limits import MIB
from stayline.domain.validation import shorten
from stayline.store.redis.keys import SESSION, order_of, time_of
from stayline_gateway.auth.tenant import NAME

# A call is archived once it has its summary, which is written last.
RECORD, RECORDING, SUMMARY = "record.json", "recording.wav", "summary.json"
# The sound of a call whose recording is not made yet.
PARTS = "parts"
IMAGES = "images"
DAY, _CALL_ID = r"\d{4}-\d\d-\d\d", SESSION + "_[0-9a-f]{24}"
# The smallest part of an upload that S3 takes.
_PART_BYTES = 5 * MIB
_DELETED_AT_ONCE = 32
# Less than a request to the API gets. A write has the library's own limit instead.
_ANSWER_WAIT_S = 8.0
_UNAVAILABLE = Problem("archive_unavailable", "The archive does not answer.", "server_error")


class ArchiveError(CallError):
    """A client is not told the cause, which names the bucket."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(_UNAVAILABLE)
        self.cause = shorten(" ".join(str(cause).partition("Debug source")[0].split()), 400) or "it does not answer"


def cause_of(error: Exception) -> object:
    """What a log may say of an error."""
    return error.cause if isinstance(error, ArchiveError) else error


def open_bucket(url: str) -> "Archive":
    parts = urlsplit(url)
    if parts.scheme != "s3" or not re.fullmatch(r"[\w.-]+", parts.netloc) or parts.query:
        raise StartupError("--archive is a folder, or s3://BUCKET/PREFIX. The AWS_ variables say where and as whom.")
    options: dict[str, Any] = {
        # Plain HTTP is only used if AWS_ENDPOINT_URL asks for it.
        "client_options": {"allow_http": True, "connect_timeout": timedelta(seconds=3)},
        "retry_config": {"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        # Otherwise even one object is deleted with `DeleteObjects`, which some stores lack.
        "disable_bulk_delete": True,
    }
    try:
        return Archive(S3Store(parts.netloc, prefix=parts.path.strip("/") or None, **options))
    except (BaseError, ValueError) as error:
        raise StartupError(f"Cannot use that bucket: {ArchiveError(error).cause}") from None


def folder_of(tenant: str, call_id: str) -> str:
    return f"{tenant}/{_hour_of(order_of(call_id))}/{call_id}"


def image_file(image_id: str) -> str:
    """Its path within its call's folder."""
    return f"{IMAGES}/{image_id}.jpg"


def _hour_of(order: str) -> str:
    return f"{datetime.fromtimestamp(time_of(order), UTC):%Y-%m-%d/%H}"


@contextlib.asynccontextmanager
async def attempt(wait_s: float | None = _ANSWER_WAIT_S, *, missing_ok: bool = False) -> AsyncIterator[None]:
    """Turn any failure of the storage into an `ArchiveError`."""
    try:
        async with asyncio.timeout(wait_s):
            yield
    except (BaseError, OSError) as error:
        if not (missing_ok and isinstance(error, FileNotFoundError)):
            raise ArchiveError(error) from None


class Archive:
    """Every method may raise `ArchiveError`. An object appears whole or not at all."""

    def __init__(self, store: LocalStore | S3Store) -> None:
        self._store = store

    async def write(self, path: str, data: bytes) -> None:
        async with attempt(None):
            await self._store.put_async(path, data, use_multipart=False)

    async def write_stream(self, path: str, size: int, pieces: AsyncIterator[bytes]) -> None:
        if size <= _PART_BYTES:
            await self.write(path, b"".join([piece async for piece in pieces]))
        else:
            async with attempt(None):
                await self._store.put_async(path, pieces, chunk_size=_PART_BYTES, max_concurrency=2)

    async def read(self, path: str) -> bytes | None:
        async with attempt(missing_ok=True):
            return bytes(await (await self._store.get_async(path)).bytes_async())
        return None

    async def read_each(self, paths: Sequence[str]) -> list[bytes | None]:
        return await asyncio.gather(*map(self.read, paths))

    async def size_of(self, path: str) -> int | None:
        async with attempt(missing_ok=True):
            return (await self._store.head_async(path))["size"]
        return None

    async def read_stream(self, path: str, first: int, end: int) -> AsyncIterator[bytes]:
        """A request for each piece, so that a slow reader meets no timeout of the bucket's."""
        for start in range(first, end, MIB):
            async with attempt():
                piece = await self._store.get_range_async(path, start=start, end=min(start + MIB, end))
            yield bytes(piece)

    async def paths(self, folder: str) -> list[str]:
        async with attempt():
            return sorted(each["path"] for each in await self._store.list(folder).collect_async())

    async def _delete(self, path: str) -> None:
        async with attempt(missing_ok=True):
            await self._store.delete_async(path)

    async def _delete_each(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), _DELETED_AT_ONCE):
            await asyncio.gather(*map(self._delete, paths[start : start + _DELETED_AT_ONCE]))

    async def clear_parts(self, folder: str) -> None:
        await self._delete_each(await self.paths(f"{folder}/{PARTS}"))

    async def image_ids(self, folder: str) -> set[str]:
        return {PurePosixPath(path).stem for path in await self.paths(f"{folder}/{IMAGES}")}

    async def remove_images(self, folder: str, image_ids: Iterable[str]) -> None:
        await self._delete_each([f"{folder}/{image_file(image_id)}" for image_id in image_ids])

    async def remove(self, folder: str) -> bool:
        """Remove all of a call, and return whether there was anything. See `Archiver.clean_up` for the order."""
        had_any = bool(await self.paths(folder))
        await self._delete(f"{folder}/{RECORD}")
        await self.remove_images(folder, await self.image_ids(folder))
        for name in (RECORDING, SUMMARY):
            await self._delete(f"{folder}/{name}")
        await self.clear_parts(folder)
        return had_any

    async def _names_in(self, folder: str) -> list[str]:
        """The names of the folders in `folder`."""
        async with attempt():
            found = (await self._store.list_with_delimiter_async(folder or None))["common_prefixes"]
        return [path.rpartition("/")[2] for path in found]

    async def tenants(self) -> list[str]:
        """The archive may share its place, so a name may be that of a foreign folder, which has no calls."""
        return sorted(name for name in await self._names_in("") if re.fullmatch(NAME, name))

    async def ids(
        self, tenant: str, before: str, *, newest_first: bool = True, listed: dict[str, list[str]] | None = None
    ) -> AsyncGenerator[str, None]:
        """The calls whose `order_of` is below `before`.

        `listed` keeps each folder's listing for the next time. Without `listed`, only one hour's ids are held at a
        time.
        """

        async def names(folder: str, pattern: str, key: Callable[[str], str] = str) -> list[str]:
            kept = {} if listed is None else listed
            if folder not in kept:
                kept[folder] = sorted(filter(re.compile(pattern).fullmatch, await self._names_in(folder)), key=key)
            return kept[folder]

        step, last = -1 if newest_first else 1, _hour_of(before)
        for day in (await names(tenant, DAY))[::step]:
            for hour in (await names(f"{tenant}/{day}", r"\d\d"))[::step] if day <= last else ():
                ids = await names(f"{tenant}/{day}/{hour}", _CALL_ID, order_of) if f"{day}/{hour}" <= last else []
                for index in range(bisect.bisect_left(ids, before, key=order_of))[::step]:
                    yield ids[index]
