"""One stream's echo canceller.

WebRTC's AEC3 removes the echo, given our speech at the delay that `search` has found. But AEC3 also removes much of a
caller who speaks over that echo. So while the caller speaks, only the linear estimate of `path` is subtracted.
A line without echo is passed on byte for byte, and so is any line while we are silent.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
import pywebrtc_audio

from stayline import audio
from stayline.audio import Samples
from stayline.audio.formats import G711_RATE, AudioFormat, convert
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.phone.carrier import ULAW
from stayline_gateway.transports.phone.echo.delay import LONG_WINDOW
from stayline_gateway.transports.phone.echo.levels import Levels
from stayline_gateway.transports.phone.echo.path import FRAME, EchoPath, power
from stayline_gateway.transports.phone.echo.reference import MAX_DELAY, ReferenceSignal
from stayline_gateway.transports.phone.echo.search import better_path

_LINEAR = AudioFormat("pcm16", G711_RATE)
# AEC3 would first double our rate. Told that the samples have that rate already, it does half the work.
_AEC3_RATE = 2 * G711_RATE
# A sound that the known echo does not explain waits for this many frames, in which it may prove to be a new echo.
_HELD_FRAMES = 4
# The delay is in doubt for so many frames after our speech has begun, and a sound may then wait longer. It does so if
# the stream goes on from another, in mid-echo, or if so many frames of the caller's have passed and begun their turn.
_DOUBT_FRAMES, _MAX_HELD_FRAMES, _TURN_FRAMES = 80, 12, 10
# Once the caller has been heard, the quiet parts of their words pass too.
_HANGOVER_FRAMES = 15
# After this many searches in a row have found only the caller, the next so many are left out, unless the sound has
# become so many times as strong.
_FAILED_SEARCHES, _SKIPPED_SEARCHES, _STRONGER = 2, 2, 4.0
# Frames of which a new path leaves less than this share were only echo, unless the caller is in mid-turn.
_ONLY_ECHO = 0.2
# The share of an echo's power that a room may keep from one frame to the next.
_REVERBERATION = 0.7
# A line on which no echo was found of this many samples of ours has none.
_PLAYED_TO_TELL = 5 * G711_RATE
# The carrier plays on for a moment after we have told it to stop.
_CLEAR_S = 0.06


@dataclass
class _Frame:
    voice: Voice
    end: int
    heard: Samples
    # What subtraction leaves of `heard`, and its power.
    residual: Samples
    left: float
    # The power of the echo, and of that with what may linger of the frames before.
    echo: float = 0.0
    lingering_echo: float = 0.0


class EchoCanceller:
    def __init__(self) -> None:
        self._reference, self._levels = ReferenceSignal(), Levels()
        self._path: EchoPath | None = None
        self._aec3: pywebrtc_audio.EchoCanceller | None = None
        # Less than a frame of the caller's audio, and the position at which that ends.
        self._partial, self._end = Voice(b"", ULAW), 0
        # The latest frames, of which the last `_held` have not been passed on.
        self._recent, self._held = deque[_Frame](maxlen=LONG_WINDOW // FRAME), 0
        self._played = 0
        # Frames that are left of the hangover and of the doubt, and those that the caller has been speaking for.
        self._hangover = self._doubt = self._spoken = 0
        self._is_resuming = False
        # How often in a row the held frames were the caller's, and their power at the last search.
        self._caller_blocks, self._searched_power = 0, 0.0

    @property
    def may_have_echo(self) -> bool:
        return self._path is not None or self._played < _PLAYED_TO_TELL

    def note_played(self, ulaw: bytes, at: float) -> None:
        if self.may_have_echo and not self._reference.follows_on(at):
            self._doubt = _DOUBT_FRAMES
        self._played += len(ulaw)
        self._reference.add(_decoded(ulaw), at)

    def note_played_before(self, ulaw: bytes, now: float) -> None:
        """`ulaw` is the end of what the call's last stream has played."""
        self.note_played(ulaw, now - len(ulaw) / G711_RATE)
        self._is_resuming = True

    def note_cleared(self, now: float) -> None:
        self._reference.cut(now + _CLEAR_S)

    def receive(self, voice: Voice, now: float) -> list[Voice]:
        """Return the audio that is ready, in order. Some frames may wait for what follows."""
        return [each for placed in self._reference.place(voice, now) for each in self._receive_at(*placed)]

    def flush(self) -> list[Voice]:
        """Return all that waits."""
        return [each for placed in self._reference.place_late() for each in self._receive_at(*placed)] + self._break()

    def _receive_at(self, start: int, voice: Voice) -> list[Voice]:
        is_past_echo = start > self._reference.end + MAX_DELAY
        ready = self._break() if start != self._end or is_past_echo else []
        self._end = start + len(voice.data)
        if is_past_echo:
            return [*ready, voice]
        if self._partial.data:
            voice = Voice(self._partial.data + voice.data, ULAW, self._partial.timestamp_ms)
        whole, start = len(voice.data) - len(voice.data) % FRAME, self._end - len(voice.data)
        for at in range(0, whole, FRAME):
            ready += self._receive_frame(_part(voice, at, at + FRAME), start + at + FRAME)
        self._partial = _part(voice, whole, len(voice.data))
        return ready

    def _break(self) -> list[Voice]:
        """Return what is held, since no audio follows on from it."""
        ready = self._release(may_wait=False) if self._held else []
        if self._partial.data:
            ready.append(self._partial)
            self._partial = Voice(b"", ULAW)
        self._recent.clear()
        self._caller_blocks = 0
        return ready

    def _receive_frame(self, voice: Voice, end: int) -> list[Voice]:
        heard = _decoded(voice.data)
        frame = _Frame(voice, end, heard, heard, power(heard))
        self._subtract(frame, self._recent[-1].lingering_echo if self._recent else 0.0)
        self._recent.append(frame)
        if self._held or self._levels.is_other_sound(frame.left, frame.lingering_echo):
            self._held += 1
            may_wait = self._doubt > 0 and (self._is_resuming or self._spoken >= _TURN_FRAMES)
            return [] if self._held % _HELD_FRAMES else self._release(may_wait=may_wait)
        self._caller_blocks = 0
        return [self._cleaned(frame)]

    def _subtract(self, frame: _Frame, lingering_echo: float) -> None:
        if self._path is None:
            return
        echo = self._path.estimate(frame.heard, frame.end)
        frame.echo, frame.residual = power(echo), frame.heard - echo
        frame.left, frame.lingering_echo = power(frame.residual), max(frame.echo, _REVERBERATION * lingering_echo)
        # An echo that was expected and has not come must not be added.
        if frame.left > 2 * (heard := power(frame.heard)):
            frame.residual, frame.left = frame.heard, heard

    def _release(self, *, may_wait: bool) -> list[Voice]:
        """The held frames are an echo by a new path, or else the caller's."""
        held = list(self._recent)[-self._held :]
        is_caller = self._has_other_sound(held)
        if is_caller and (may_wait or self._is_search_due(held)) and (path := self._search_in(held)):
            self._take_path(path, held)
            is_only_echo = self._spoken < _TURN_FRAMES and _left_of(held) < _ONLY_ECHO * power(_heard_in(held))
            is_caller = not is_only_echo and self._has_other_sound(held)
            if is_only_echo:
                self._hangover = 0
        self._held = min(len(held), _MAX_HELD_FRAMES - _HELD_FRAMES) if is_caller and may_wait else 0
        released = held[: len(held) - self._held]
        self._caller_blocks = self._caller_blocks + 1 if is_caller else 0
        if is_caller and released:
            self._hangover = len(released) + _HANGOVER_FRAMES
        return [self._cleaned(frame) for frame in released]

    def _take_path(self, path: EchoPath, held: list[_Frame]) -> None:
        self._path, lingering_echo = path, 0.0
        for frame in held:
            self._subtract(frame, lingering_echo)
            lingering_echo = frame.lingering_echo

    def _has_other_sound(self, frames: list[_Frame]) -> bool:
        return self._levels.is_other_sound(_left_of(frames), sum(each.lingering_echo for each in frames) / len(frames))

    def _is_search_due(self, held: list[_Frame]) -> bool:
        is_skipped = self._caller_blocks >= _FAILED_SEARCHES and self._caller_blocks % (_SKIPPED_SEARCHES + 1) != 1
        if is_skipped and _left_of(held) < _STRONGER * self._searched_power:
            return False
        self._searched_power = _left_of(held)
        return True

    def _search_in(self, held: list[_Frame]) -> EchoPath | None:
        heard = _heard_in(list(self._recent))
        return better_path(self._reference, self._path, heard, held[-1].end, len(held) * FRAME, _left_of(held))

    def _cleaned(self, frame: _Frame) -> Voice:
        self._levels.note(frame.left, frame.echo if frame.echo == frame.lingering_echo else 0.0)
        is_in_speech, self._hangover = self._hangover > 0, max(self._hangover - 1, 0)
        self._spoken = self._spoken + self._has_other_sound([frame]) if is_in_speech else 0
        self._doubt = max(self._doubt - 1, 0)
        self._is_resuming = self._is_resuming and self._doubt > 0
        if self._path is None or not self._levels.is_audible(frame.lingering_echo):
            return frame.voice
        if is_in_speech and self._levels.may_be_other_sound(frame.left, frame.lingering_echo):
            samples = frame.residual
        else:
            samples = self._suppressed(frame, self._path)
        return Voice(convert(audio.to_pcm(samples), _LINEAR, ULAW), ULAW, frame.voice.timestamp_ms)

    def _suppressed(self, frame: _Frame, path: EchoPath) -> Samples:
        """AEC3 lets echo through just after a change of path, and a detector hears even a trace above the noise."""
        self._aec3 = self._aec3 or pywebrtc_audio.EchoCanceller(_AEC3_RATE)
        samples = min(self._aec3.process(frame.heard, path.cause(frame.end)), frame.residual, key=power)
        return samples * np.float32(min(self._levels.noise / (power(samples) + 1e-12), 1) ** 0.5)


def _heard_in(frames: list[_Frame]) -> Samples:
    return np.concatenate([frame.heard for frame in frames])


def _left_of(frames: list[_Frame]) -> float:
    return sum(frame.left for frame in frames) / len(frames)


def _decoded(ulaw: bytes) -> Samples:
    return audio.to_float(convert(ulaw, ULAW, _LINEAR))


def _part(voice: Voice, start: int, end: int) -> Voice:
    timestamp_ms = None if voice.timestamp_ms is None else voice.timestamp_ms + start * 1000 // G711_RATE
    return Voice(voice.data[start:end], ULAW, timestamp_ms)
