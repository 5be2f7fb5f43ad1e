"""Reads sound files. They come from outside, so no header is believed and the result has a limit."""

import io
from collections.abc import Iterator

import numpy as np
import soundfile
import soxr

from stayline import audio
from stayline.audio.formats import MAX_RATE, MIN_RATE

_BLOCK_SAMPLES = 1 << 17
_UNCOMPRESSED = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")


def read(data: bytes, max_s: int, to_hz: int | None = None, *, compressed: bool = True) -> tuple[bytes, int]:
    """Return a file's sound as mono 16-bit PCM, and its rate: `to_hz`, or else the file's own.

    Raise `ValueError` with the cause. The content decides the format.
    """
    try:
        with soundfile.SoundFile(_Bytes(_with_length(data))) as file:
            if not (compressed or file.subtype.startswith(_UNCOMPRESSED)):
                raise ValueError(f"its encoding is {file.subtype}")
            if not MIN_RATE <= (rate := file.samplerate) <= MAX_RATE:
                raise ValueError(f"its rate is {rate} Hz, and must be from {MIN_RATE} to {MAX_RATE}")
            blocks = _blocks(file, max_s)
            if to_hz and to_hz != rate:
                blocks = _resampled(blocks, rate, to_hz)
            return b"".join(map(audio.to_pcm, blocks)), to_hz or rate
    except soundfile.LibsndfileError as error:
        raise ValueError(f"it is not a sound file ({error.error_string.rstrip('.')})") from None


def read_wav(data: bytes, max_s: int) -> tuple[bytes, int]:
    """Read the audio of a client event. Compression is refused: a small event could unpack to minutes of sound."""
    if not data.startswith(b"RIFF"):
        raise ValueError("it has no RIFF header")
    return read(data, max_s, compressed=False)


def _blocks(file: soundfile.SoundFile, max_s: int) -> Iterator[audio.Samples]:
    """A file that was recorded into a pipe or damaged has a wrong length in its header, so samples are counted."""
    left = max_s * file.samplerate
    while len(block := file.read(_BLOCK_SAMPLES // file.channels, dtype="float32", always_2d=True)):
        if (left := left - len(block)) < 0:
            raise ValueError(f"it lasts over {max_s} s")
        yield audio.finite(block).mean(axis=1)


def _resampled(blocks: Iterator[audio.Samples], from_hz: int, to_hz: int) -> Iterator[audio.Samples]:
    stream = soxr.ResampleStream(from_hz, to_hz, 1)
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def _with_length(data: bytes) -> bytes:
    """Some recorders leave a WAV's length at 0, which libsndfile believes. Mark it unknown, as others do."""
    if data.startswith(b"RIFF") and (at := data.find(b"data\0\0\0\0", 0, 4096)) > 0:
        return data[: at + 4] + b"\xff" * 4 + data[at + 8 :]
    return data


class _Bytes(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """A damaged header can make libsndfile seek anywhere, and an exception cannot pass through its C code."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return super().seek(0, io.SEEK_END)
