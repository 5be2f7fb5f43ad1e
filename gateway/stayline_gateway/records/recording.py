"""Makes a call's stereo WAV from the sound that its worker stored, a second at a time."""

import itertools
import struct
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE, SAMPLES_PER_MS
from stayline.audio.resampler import Pcm
from stayline.domain.items import KEYPAD_PREFIX, MessageItem
from stayline.domain.record_events import Played, Sound
from stayline_gateway.records.history import History, heard_samples

_FRAME_BYTES = 2 * SAMPLE_BYTES
_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")
# A WAV states its length in 32 bits, which is over 12 hours.
MAX_FRAMES = (2**32 - _HEADER.size) // _FRAME_BYTES
MAX_BYTES = _HEADER.size + MAX_FRAMES * _FRAME_BYTES

# How long after a sound its echo may come back.
_ECHO = 500 * SAMPLES_PER_MS

Sounds = Callable[[], AsyncIterator[Sound]]


class Cut(NamedTuple):
    """The samples of an item from `first` up to `end` are played at `position`."""

    first: int
    end: int
    position: int

    @property
    def end_position(self) -> int:
        return self.position + self.end - self.first


def cuts_of(history: History) -> dict[str, list[Cut]]:
    """Where in the recording the assistant's items are heard, by their ids."""
    cuts: dict[str, list[Cut]] = {}
    played_until = spoken_until = 0
    for entry in history.entries:
        if (speech := history.speech.get(entry.item.id)) and speech.position is not None:
            _, spoken_until = history.timeline.span(speech.position, speech.duration_ms * SAMPLES_PER_MS)
        if not isinstance(item := entry.item, MessageItem):
            continue
        # A client may have played an item before the clock got to it, and more of the last one than the clock did.
        unclocked = Played(entry.at_ms, item.id, 0, max(entry.at_ms * SAMPLES_PER_MS, spoken_until))
        plays, heard = history.plays[item.id] or [unclocked], heard_samples(item)
        for play, end in zip(plays, [*(play.offset for play in plays[1:]), heard], strict=True):
            if (end := min(end, heard)) > play.offset:
                cuts.setdefault(item.id, []).append(cut := Cut(play.offset, end, max(play.position, played_until)))
                played_until = cut.end_position
    return cuts


def silences_of(history: History, cuts: dict[str, list[Cut]]) -> list[tuple[int, int]]:
    """The stretches of the recording that must not be heard. Each holds for both channels, since lines have echo."""
    silences: list[tuple[int, int]] = []
    earlier_ms = 0
    for entry in history.entries:
        item, speech = entry.item, history.speech.get(entry.item.id)
        if entry.is_secret and speech and speech.position is not None:
            silences.append(history.timeline.span(speech.position, speech.duration_ms * SAMPLES_PER_MS))
        elif entry.is_secret and isinstance(item, MessageItem) and item.text.startswith(KEYPAD_PREFIX):
            # The keys' tones may be on the line, at any time since the item before.
            silences.append((earlier_ms * SAMPLES_PER_MS, entry.at_ms * SAMPLES_PER_MS + _ECHO))
        elif entry.is_secret:
            silences += [(cut.position, cut.end_position + _ECHO) for cut in cuts.get(item.id, ())]
        earlier_ms = entry.at_ms
    return silences


def pauses_of(history: History) -> list[tuple[int, int]]:
    """The stretches in which the assistant's channel is silent. The worker has left out the caller's audio."""
    pairs = itertools.zip_longest(history.pauses, history.pauses[1:])
    return [(pause.position, end.position if end else MAX_FRAMES) for pause, end in pairs if pause.is_paused]


def _silence(block: Pcm, start: int, stretches: NDArray[np.int64]) -> None:
    firsts, ends = (stretches - start).T
    for index in np.flatnonzero((firsts < len(block)) & (ends > 0)):
        block[max(firsts[index], 0) : ends[index]] = 0


class Recording:
    def __init__(self, history: History, sounds: Sounds, last_sounds: Sequence[Sound]) -> None:
        """`sounds` is read once for each channel, so that neither has to hold the other's."""
        self._sounds, self._cuts, self._timeline = sounds, cuts_of(history), history.timeline
        self._silences = np.array(silences_of(history, self._cuts), np.int64).reshape(-1, 2)
        self._pauses = np.array(pauses_of(history), np.int64).reshape(-1, 2)
        played = (cut.end_position for cuts in self._cuts.values() for cut in cuts)
        self.frames = max([0, *played, *(self._timeline.place(sound.start) for sound in last_sounds if not sound.pcm)])

    @property
    def size(self) -> int:
        return _HEADER.size + min(self.frames, MAX_FRAMES) * _FRAME_BYTES

    async def wav(self) -> AsyncIterator[bytes]:
        layout = (b"fmt ", 16, 1, 2, SAMPLE_RATE, SAMPLE_RATE * _FRAME_BYTES, _FRAME_BYTES, 16)
        yield _HEADER.pack(b"RIFF", self.size - 8, b"WAVE", *layout, b"data", self.size - _HEADER.size)
        left, right, frames = _Channel(self._caller()), _Channel(self._assistant()), min(self.frames, MAX_FRAMES)
        for start in range(0, frames, SAMPLE_RATE):
            block = np.zeros((min(SAMPLE_RATE, frames - start), 2), "<i2")
            await left.fill(block[:, 0], start)
            await right.fill(block[:, 1], start)
            _silence(block, start, self._silences)
            _silence(block[:, 1], start, self._pauses)
            yield block.tobytes()

    async def _caller(self) -> AsyncIterator[Sound]:
        async for sound in self._sounds():
            if sound.pcm and not sound.item_id:
                yield Sound(self._timeline.place(sound.start), sound.pcm)

    async def _assistant(self) -> AsyncIterator[Sound]:
        async for sound in self._sounds():
            for cut in self._cuts.get(sound.item_id, ()):
                first, end = max(cut.first - sound.start, 0), max(cut.end - sound.start, 0)
                if pcm := sound.pcm[first * SAMPLE_BYTES : end * SAMPLE_BYTES]:
                    yield Sound(cut.position + sound.start + first - cut.first, pcm)


class _Channel:
    """Lays sounds out by their positions. A sound that a failover has repeated overwrites its first copy."""

    def __init__(self, sounds: AsyncIterator[Sound]) -> None:
        self._sounds, self._pending = sounds, Sound(0, b"")

    async def fill(self, block: Pcm, start: int) -> None:
        while True:
            samples, at = np.frombuffer(self._pending.pcm, "<i2"), self._pending.start - start
            piece = samples[max(-at, 0) : max(len(block) - at, 0)]
            block[max(at, 0) :][: len(piece)] = piece
            if at + len(samples) > len(block) or (following := await anext(self._sounds, None)) is None:
                return
            self._pending = following
