"""The audio formats that clients use, and conversion between them and Stayline's own."""

import functools
import io
import math
import struct
from typing import Literal

import numpy as np
import numpy.typing as npt
import soundfile
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from stayline import audio

# "wav" is for output only: 16-bit PCM with a header on each piece.
Encoding = Literal["pcm16", "f32", "ulaw", "alaw", "wav"]
G711 = ("ulaw", "alaw")
G711_RATE = 8000
MIN_RATE, MAX_RATE = 8000, 192_000

_WIDTHS = {"pcm16": 2, "f32": 4, "ulaw": 1, "alaw": 1, "wav": 2}

# The resampler's filter: its reach to each side in periods of the lower rate, which is also its delay, and the share
# of that rate's band that it passes. It is in fixed point, so that every machine computes the same samples.
_REACH = 16
_PASSBAND = 0.95
_MAX_PHASES = 256
_FRACTION_BITS = 14
# It takes a few hundred bytes for each sample that it works on at once.
_BLOCK = 16_384

_Pcm = npt.NDArray[np.int16]


class AudioFormat(Struct, frozen=True, array_like=True):
    """Always mono."""

    encoding: Encoding = "pcm16"
    rate: int = audio.SAMPLE_RATE

    def samples_in(self, data: bytes) -> int:
        """How many of Stayline's own samples `data` amounts to."""
        return len(data) // _WIDTHS[self.encoding] * audio.SAMPLE_RATE // self.rate


NATIVE = AudioFormat()


class Conversion(Struct, frozen=True, array_like=True):
    """A stream's conversion so far. The result does not depend on how the stream is cut into pieces.

    It is a value that can be stored, so that a successor goes on without a click. No resampling library offers that.
    """

    source: AudioFormat = NATIVE
    target: AudioFormat = NATIVE
    # The bytes of a sample that is not whole yet.
    carry: bytes = b""
    # The last samples, which the filter still needs, and how far into the next one the next output falls.
    history: bytes = b""
    phase: int = 0

    def feed(self, data: bytes) -> tuple["Conversion", bytes]:
        """Return the conversion after `data`, and what `data` became."""
        source, target = self.source, self.target
        data = self.carry + data
        whole = len(data) - len(data) % _WIDTHS[source.encoding]
        data, carry = data[:whole], data[whole:]
        history, phase = self.history, self.phase
        if data and source != target:
            samples = _decode(data, source)
            if source.rate != target.rate:
                blocks = []
                for at in range(0, len(samples), _BLOCK):
                    block, history, phase = _resample(
                        samples[at : at + _BLOCK], source.rate, target.rate, history, phase
                    )
                    blocks.append(block)
                samples = np.concatenate(blocks)
            data = _encode(samples, target)
        return Conversion(source, target, carry, history, phase), data


def convert(clip: bytes, source: AudioFormat, target: AudioFormat) -> bytes:
    """Convert a whole clip. For a long one this is much faster than a `Conversion`."""
    samples = _decode(clip[: len(clip) - len(clip) % _WIDTHS[source.encoding]], source)
    if source.rate != target.rate:
        resampled = audio.resample(audio.to_float(samples.tobytes()), source.rate, target.rate)
        samples = np.frombuffer(audio.to_pcm(resampled), "<i2")
    return _encode(samples, target)


def _decode(data: bytes, source: AudioFormat) -> _Pcm:
    if source.encoding in G711:
        return _g711(source.encoding)[0][np.frombuffer(data, np.uint8)]
    if source.encoding == "f32":
        data = audio.to_pcm(audio.finite(np.frombuffer(data, "<f4")))
    return np.frombuffer(data, "<i2")


def _encode(samples: _Pcm, target: AudioFormat) -> bytes:
    if target.encoding in G711:
        return _g711(target.encoding)[1][samples.view(np.uint16)].tobytes()
    pcm = samples.tobytes()
    if target.encoding == "f32":
        return audio.to_float(pcm).astype("<f4").tobytes()
    if target.encoding == "wav":
        layout = (b"fmt ", 16, 1, 1, target.rate, 2 * target.rate, 2, 16)
        return struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", 36 + len(pcm), b"WAVE", *layout, b"data", len(pcm)) + pcm
    return pcm


@functools.cache
def _g711(law: str) -> tuple[_Pcm, npt.NDArray[np.uint8]]:
    """libsndfile's codec as two tables: the sample for each code, and the code for each sample."""
    raw = {"samplerate": G711_RATE, "format": "RAW", "subtype": law.upper()}
    samples, _ = soundfile.read(io.BytesIO(bytes(range(256))), dtype="int16", channels=1, **raw)
    every_sample = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    soundfile.write(codes := io.BytesIO(), np.maximum(every_sample, -32767), **raw)
    return samples, np.frombuffer(codes.getvalue(), np.uint8)


def _resample(samples: _Pcm, from_hz: int, to_hz: int, history: bytes, phase: int) -> tuple[_Pcm, bytes, int]:
    """Positions count in steps of which `up` make an input sample and `down` an output sample."""
    common = math.gcd(from_hz, to_hz)
    up, down = to_hz // common, from_hz // common
    kernels = _kernels(up, down)
    phases, taps = kernels.shape
    known = np.concatenate([np.frombuffer(history or bytes(2 * (taps - 1)), "<i2"), samples])
    positions = np.arange(phase, len(samples) * up, down)
    windows = sliding_window_view(known.astype(np.int32), taps)[positions // up]
    sums = np.einsum("ij,ij->i", windows, kernels[positions % up * phases // up])
    output = np.clip((sums + (1 << _FRACTION_BITS - 1)) >> _FRACTION_BITS, -32768, 32767).astype("<i2")
    return output, known[1 - taps :].tobytes(), phase + len(positions) * down - len(samples) * up


@functools.lru_cache(32)
def _kernels(up: int, down: int) -> npt.NDArray[np.int32]:
    """A sinc under a Blackman window, once for each place between two input samples where an output can fall."""
    stretch = max(down / up, 1)
    reach, phases = math.ceil(_REACH * stretch), min(up, _MAX_PHASES)
    distance = np.arange(1 - reach, reach + 1) - np.arange(phases)[:, None] / phases
    angle = np.pi * distance / reach
    kernels = np.sinc(distance * _PASSBAND / stretch) * (0.42 + 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle))
    scaled: npt.NDArray[np.float64] = kernels / kernels.sum(axis=1, keepdims=True) * (1 << _FRACTION_BITS)
    return np.rint(scaled).astype(np.int32)
