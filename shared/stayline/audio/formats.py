"""The audio formats that clients use, and conversion between them and Stayline's own."""

import functools
import io
import struct
from typing import Literal

import numpy as np
import numpy.typing as npt
import soundfile
from msgspec import Struct

from stayline import audio
from stayline.audio.resampler import Pcm, resample

# "wav" is for output only: 16-bit PCM with a header on each piece.
Encoding = Literal["pcm16", "f32", "ulaw", "alaw", "wav"]
G711 = ("ulaw", "alaw")
G711_RATE = 8000
MIN_RATE, MAX_RATE = 8000, 192_000

_WIDTHS = {"pcm16": 2, "f32": 4, "ulaw": 1, "alaw": 1, "wav": 2}

# Samples to resample at once. The resampler needs a few hundred bytes of memory for each.
_BLOCK = 16_384


def check_rate(rate: int) -> int:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise ValueError(f"its rate is {rate} Hz, and must be from {MIN_RATE} to {MAX_RATE}")
    return rate


class AudioFormat(Struct, frozen=True, array_like=True):
    """Always mono."""

    encoding: Encoding = "pcm16"
    rate: int = audio.SAMPLE_RATE

    def samples_in(self, data: bytes) -> int:
        """How many of Stayline's own samples `data` amounts to."""
        return len(data) // _WIDTHS[self.encoding] * audio.SAMPLE_RATE // self.rate

    def bytes_for(self, samples: int) -> int:
        """The inverse of `samples_in`."""
        return samples * self.rate // audio.SAMPLE_RATE * _WIDTHS[self.encoding]


NATIVE = AudioFormat()


class Conversion(Struct, frozen=True, array_like=True):
    """A stream's conversion so far. The result does not depend on how the stream is cut into pieces.

    It is a value that can be stored, so that another worker can take over without an audible click.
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
        if source == target and not (self.carry or len(data) % _WIDTHS[source.encoding]):
            return self, data
        data = self.carry + data
        whole = len(data) - len(data) % _WIDTHS[source.encoding]
        data, carry = data[:whole], data[whole:]
        history, phase = self.history, self.phase
        if data and source != target:
            samples = _decode(data, source)
            if source.rate != target.rate:
                blocks = []
                for at in range(0, len(samples), _BLOCK):
                    block, history, phase = resample(samples[at:][:_BLOCK], source.rate, target.rate, history, phase)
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


def _decode(data: bytes, source: AudioFormat) -> Pcm:
    if source.encoding in G711:
        return _g711(source.encoding)[0][np.frombuffer(data, np.uint8)]
    if source.encoding == "f32":
        data = audio.to_pcm(audio.finite(np.frombuffer(data, "<f4")))
    return np.frombuffer(data, "<i2")


def _encode(samples: Pcm, target: AudioFormat) -> bytes:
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
def _g711(law: str) -> tuple[Pcm, npt.NDArray[np.uint8]]:
    """libsndfile's codec as two tables: the sample for each code, and the code for each sample."""
    raw = {"samplerate": G711_RATE, "format": "RAW", "subtype": law.upper()}
    samples, _ = soundfile.read(io.BytesIO(bytes(range(256))), dtype="int16", channels=1, **raw)
    every_sample = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    soundfile.write(codes := io.BytesIO(), np.maximum(every_sample, -32767), **raw)
    return samples, np.frombuffer(codes.getvalue(), np.uint8)
