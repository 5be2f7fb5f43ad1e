"""Takes calls to the archive.

While a call lasts, its sound moves from Redis into parts. At its end the parts become the recording, and the record
follows once it has its outcome. Each step can be repeated, sound leaves Redis only once its part is stored, and the
parts are removed only once the recording is there. Its images move in the same way, each into a file of its own.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from functools import partial

import msgspec
import orjson

from stayline.domain.errors import SessionGoneError
from stayline.domain.limits import MIB
from stayline.domain.record_events import Sound, unpack_sound
from stayline.store.calls.exports import ExportClaim, ExportTask
from stayline_gateway.records.archive import PARTS, RECORD, RECORDING, SUMMARY, Archive, folder_of, image_file
from stayline_gateway.records.describe import describe, kept_images_in, summarize
from stayline_gateway.records.exporters.base import UNTIL_THE_END_S, Exporter, ExportError, polling_wait_s
from stayline_gateway.records.history import history_of
from stayline_gateway.records.recording import MAX_BYTES, Recording

_MOVE_EVERY_S = 10.0
_PART_BYTES = 2 * MIB
# A part is a list of entries of the stream, each with its id as two numbers.
_Entry = tuple[tuple[int, int], bytes]
_decode_part = msgspec.msgpack.Decoder(list[_Entry]).decode


class Archiver(Exporter):
    KIND = "archive"
    _AT_ONCE, _MAX_BACKOFF_S = 8, 10.0
    # The archiver tries for as long as the record exists.
    _GIVE_UP_S = math.inf

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    async def export(self, task: ExportTask, claim: ExportClaim) -> float | None:
        header, folder = claim.header, folder_of(claim.header.tenant, task.record.id)
        if header.max_backlog:
            await self._move_sound(task, folder)
            await self._move_images(task, folder)
        if not header.ended:
            if header.has_erased_images:
                stored = await self._archive.image_ids(folder)
                await self._archive.remove_images(folder, stored - (await task.record.image_ids()).kept)
            return _MOVE_EVERY_S if header.max_backlog else UNTIL_THE_END_S
        if await self._archive.size_of(f"{folder}/{SUMMARY}") is None:
            lacks_sound = bool(header.lacks_sound)
            if header.max_backlog and not header.has_recording:
                lacks_sound |= await self._write_recording(task, folder) >= MAX_BYTES
                if header.awaits_outcome:
                    await self._remove_unkept_images(task, folder)
                    await self._archive.clear_parts(folder)
                    await task.note_recording(lacks_sound=lacks_sound)
            if header.awaits_outcome:
                return polling_wait_s(header.since_end_s)
            if header.max_backlog:
                await self._remove_unkept_images(task, folder)
            await self._write_record(task, folder, lacks_sound=lacks_sound)
        await self._archive.clear_parts(folder)
        return None

    async def clean_up(self, task: ExportTask, tenant: str | None) -> None:
        """Take back a write that landed after the call was archived or deleted, since a bucket checks no fence.

        A deletion removes the record first and the summary last. So if both are there, either no deletion has begun or
        one has yet to remove the summary, and only parts and images that the record does not keep can be left over.
        """
        with contextlib.suppress(SessionGoneError):
            if not (await task.record.header()).archived:
                return
        for owner in [tenant] if tenant else await self._archive.tenants():
            folder = folder_of(owner, task.record.id)
            record = await self._archive.read(f"{folder}/{RECORD}")
            if record and await self._archive.size_of(f"{folder}/{SUMMARY}"):
                stored = await self._archive.image_ids(folder)
                await self._archive.remove_images(folder, stored - kept_images_in(orjson.loads(record)))
                await self._archive.clear_parts(folder)
            else:
                await self._archive.remove(folder)

    async def _move_sound(self, task: ExportTask, folder: str) -> None:
        entries: list[_Entry] = []
        size = 0
        async for entry_id, data in task.record.entries("sound"):
            generation, _, number = entry_id.partition("-")
            entries.append(((int(generation), int(number)), data))
            if (size := size + len(data)) >= _PART_BYTES:
                await self._write_part(task, folder, entries)
                entries, size = [], 0
        if entries:
            await self._write_part(task, folder, entries)

    async def _write_part(self, task: ExportTask, folder: str, entries: list[_Entry]) -> None:
        """A part is named for the entries in it, so a late or repeated write may overlap others but replaces none."""
        first, last = entries[0][0], entries[-1][0]
        name = "-".join(f"{number:010}" for number in (*first, *last))
        await task.renew()
        await self._archive.write(f"{folder}/{PARTS}/{name}", msgspec.msgpack.encode(entries))
        await task.advance("{}-{}".format(*last), freed_bytes=sum(len(data) for _, data in entries))

    async def _move_images(self, task: ExportTask, folder: str) -> None:
        for image_id in (await task.record.image_ids()).waiting:
            if jpeg := await task.record.image(image_id):
                await task.renew()
                await self._archive.write(f"{folder}/{image_file(image_id)}", jpeg)
                await task.note_archived_image(image_id)

    async def _remove_unkept_images(self, task: ExportTask, folder: str) -> None:
        """Only the whole of an ended call tells which of its turns have a card's number."""
        if stored := await self._archive.image_ids(folder):
            history = await asyncio.to_thread(history_of, await task.record.contents())
            await self._archive.remove_images(folder, stored - history.kept_images)

    async def _write_recording(self, task: ExportTask, folder: str) -> int:
        """Return its size. A recording that is there is kept, since its parts may have gone."""
        if size := await self._archive.size_of(f"{folder}/{RECORDING}"):
            return size
        contents, parts = await task.record.contents(), await self._archive.paths(f"{folder}/{PARTS}")
        history = await asyncio.to_thread(history_of, contents)
        last = sorted(parts, key=lambda path: path.rsplit("-", 2)[1:])[-1:]
        ends = [sound async for sound in self._sounds(last) if not sound.pcm]
        recording = Recording(history, partial(self._sounds, parts), ends)
        await task.renew()
        await self._archive.write_stream(f"{folder}/{RECORDING}", recording.size, recording.wav())
        return recording.size

    async def _write_record(self, task: ExportTask, folder: str, *, lacks_sound: bool) -> None:
        contents, call_id = await task.record.contents(), task.record.id
        header = msgspec.structs.replace(contents.header, archived=1, lacks_sound=lacks_sound)
        record = await asyncio.to_thread(describe, call_id, msgspec.structs.replace(contents, header=header))
        for name, document in ((RECORD, record), (SUMMARY, summarize(call_id, header))):
            await task.renew()
            await self._archive.write(f"{folder}/{name}", orjson.dumps(document))

    async def _sounds(self, parts: list[str]) -> AsyncIterator[Sound]:
        reached = (-1, -1)
        for path in parts:
            if (part := await self._archive.read(path)) is None:
                raise ExportError("a part of its sound has gone")
            for entry_id, data in _decode_part(part):
                if entry_id > reached:
                    reached = entry_id
                    for sound in unpack_sound(data):
                        yield sound
