"""Sound files, to and from the server's format."""

import io
from pathlib import Path

import numpy as np
import soundfile

from stayline import audio
from stayline.errors import StartupError

_BLOCK_FRAMES = 1 << 16


def read(path: Path) -> bytes:
    """Read a file of any rate, depth and number of channels. Its content decides its format, not its name."""
    try:
        with soundfile.SoundFile(io.BytesIO(_with_length(path.read_bytes()))) as file:
            # Block by block: a file that was recorded into a pipe has no true length in its header.
            blocks = []
            while len(block := file.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
                blocks.append(block.mean(axis=1))
            rate = file.samplerate
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise StartupError(f"Cannot read {path} as WAV, FLAC, MP3 or Ogg: {cause}.") from None
    if not blocks:
        raise StartupError(f"{path} holds no sound.")
    return audio.to_pcm(audio.resample(np.nan_to_num(np.concatenate(blocks)), rate, audio.SAMPLE_RATE))


def _with_length(data: bytes) -> bytes:
    """Some recorders leave a WAV's length at 0, which libsndfile believes. Mark it unknown, as others do."""
    if data.startswith(b"RIFF") and (at := data.find(b"data\0\0\0\0", 0, 4096)) > 0:
        return data[: at + 4] + b"\xff" * 4 + data[at + 8 :]
    return data


def create(path: Path) -> soundfile.SoundFile:
    """Open a file for the server's audio, in the format that its name asks for, or else as WAV."""
    kind = path.suffix.lstrip(".").upper()
    try:
        path.touch()
        return soundfile.SoundFile(
            path, "w", audio.SAMPLE_RATE, channels=1, format=kind if kind in ("FLAC", "MP3", "OGG") else "WAV"
        )
    except OSError as error:
        raise StartupError(f"Cannot write {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise StartupError(f"Cannot write {path}: {error.error_string.rstrip('.')}.") from None
