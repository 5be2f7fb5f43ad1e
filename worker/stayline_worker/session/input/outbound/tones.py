"""Finds steady single tones in the input, such as a voicemail's beep. A key's sound has two tones, and is not found."""

from typing import NamedTuple

import numpy as np

from stayline import audio
from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE, SAMPLES_PER_MS

_FRAME_MS = 20
_FRAME = _FRAME_MS * SAMPLES_PER_MS
_WINDOW = np.hanning(_FRAME)
# Padding the frame gives a bin each 12.5 Hz. The window spreads a tone over 100 Hz to either side.
_FFT_SIZE = 4 * _FRAME
_BIN_HZ, _LOBE_BINS = SAMPLE_RATE / _FFT_SIZE, 6
_LOWEST_HZ, _HIGHEST_HZ = 380, 2600
# A tone's frame is at least this loud (-45 dBFS), and has this share of its energy in one place.
_MIN_LEVEL, _PURITY = 0.0056, 0.9
# A hummed or whistled note can be as pure, but wavers by more than this in pitch or in level.
_MAX_DRIFT_HZ, _MAX_LEVEL_RATIO = 13, 1.25
_MIN_MS = 120


class Tone(NamedTuple):
    hz: float
    duration_ms: int
    # The position in the input at which it was last heard.
    end: int
    has_ended: bool = False


class ToneDetector:
    """Nothing here is stored, so a tone that a takeover falls into may be missed."""

    def __init__(self) -> None:
        self._rest = b""
        self._tone: Tone | None = None
        self._level = 0.0

    def feed(self, pcm: bytes, end: int) -> Tone | None:
        """`end` is the position after `pcm`. Return the last tone that has ended in it, or else one that goes on."""
        data, size, ended = self._rest + pcm, _FRAME * SAMPLE_BYTES, None
        whole = len(data) // size * size
        self._rest = data[whole:]
        for offset in range(0, whole, size):
            position = end - (len(data) - offset - size) // SAMPLE_BYTES
            ended = self._step(data[offset : offset + size], position) or ended
        return ended or (self._tone if self._tone and self._tone.duration_ms >= _MIN_MS else None)

    def _step(self, frame: bytes, position: int) -> Tone | None:
        last, level = self._tone, audio.rms(frame)
        hz = _pure_frequency(frame) if level >= _MIN_LEVEL else None
        if last and last.duration_ms == _FRAME_MS:  # A tone may fill only a part of its first frame.
            self._level = level
        is_level = self._level / _MAX_LEVEL_RATIO <= level <= self._level * _MAX_LEVEL_RATIO
        if last and hz and abs(hz - last.hz) <= _MAX_DRIFT_HZ and (is_level or last.duration_ms >= _MIN_MS):
            self._tone = Tone(last.hz, last.duration_ms + _FRAME_MS, position)
            return None
        self._tone, self._level = Tone(hz, _FRAME_MS, position) if hz else None, level
        return last._replace(has_ended=True) if last and last.duration_ms >= _MIN_MS else None


def _pure_frequency(frame: bytes) -> float | None:
    power = np.abs(np.fft.rfft(audio.to_float(frame) * _WINDOW, _FFT_SIZE)) ** 2
    peak = int(power.argmax())
    is_pure = power[max(peak - _LOBE_BINS, 0) : peak + _LOBE_BINS + 1].sum() >= _PURITY * power.sum()
    return peak * _BIN_HZ if is_pure and _LOWEST_HZ <= peak * _BIN_HZ <= _HIGHEST_HZ else None
