"""The speech that a caller has been sent, or has been told of, but has not heard.

The log runs seconds ahead of the ear. So where a connection is paced, or the one before it was, a resume goes on from
two places: events from the client's cursor, and speech from the position played.
"""

from collections.abc import AsyncIterator

import msgspec
from msgspec import Struct

from stayline.dialects.wire import speech_of
from stayline.domain.items import item_id_of
from stayline.store.calls.log import PAGE_ENTRIES, EntryKind, LogEntry, OutputLog, Position
from stayline_gateway.store_errors import store_deadline


class _Clip(Struct):
    item_id: str
    samples: int


class _Playback(Struct):
    clips: list[_Clip]
    played: int


class _State(Struct):
    epoch: int
    playback: _Playback


class _Snapshot(Struct):
    """The part of a worker's snapshot that has its playback clock."""

    state: _State


async def entries_between(log: OutputLog, position: Position, cursor: int) -> AsyncIterator[LogEntry]:
    after = position.seq - 1
    while after < cursor:
        async with store_deadline():
            _, page = await log.page(after)
        for entry in page:
            if entry.seq <= cursor:
                yield entry
        after = page[-1].seq if len(page) == PAGE_ENTRIES else cursor


async def estimate_played(log: OutputLog) -> Position:
    """For a client that has played the audio itself: count back from the log's end what the worker's clock has left."""
    snapshot, page = await log.page_back(None)
    state = msgspec.json.decode(snapshot, type=_Snapshot).state
    left = sum(clip.samples for clip in state.playback.clips) - state.playback.played
    position = Position(page[0].seq + 1) if page else Position()
    ends = {clip.item_id: clip.samples for clip in state.playback.clips}
    while page:
        for entry in page:
            if not (entry.audio and entry.kind is EntryKind.PERISHABLE):
                continue
            response_id, audio_format = speech_of(entry.data)
            if (item_id := item_id_of(response_id)) not in ends:
                return position
            samples = audio_format.samples_in(entry.audio)
            taken, left = min(samples, left), left - samples
            ends[item_id] -= taken
            position = Position(entry.seq, samples - taken, response_id, ends[item_id], state.epoch)
            if left <= 0:
                return position
        _, page = await log.page_back(page[-1].seq) if left > 0 and page[-1].seq else (b"", [])
    return position
