"""Sound files, to and from the server's format."""

from pathlib import Path

import soundfile

from stayline import audio
from stayline.audio import sound
from stayline.domain.errors import StartupError

_MAX_S = 3600


def read(path: Path) -> bytes:
    """Read a file of any rate, depth and number of channels. Its content decides its format, not its name."""
    try:
        pcm, _ = sound.read(path.read_bytes(), _MAX_S, audio.SAMPLE_RATE)
    except OSError as error:
        raise StartupError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise StartupError(f"Cannot read {path}: {error}.") from None
    if not pcm:
        raise StartupError(f"{path} holds no sound.")
    return pcm


def create(path: Path) -> soundfile.SoundFile:
    """Open a file for the server's audio, in the format that its name asks for, or else as WAV."""
    kind = suffix if (suffix := path.suffix.lstrip(".").upper()) in ("FLAC", "MP3", "OGG") else "WAV"
    try:
        path.touch()
        return soundfile.SoundFile(path, "w", audio.SAMPLE_RATE, channels=1, format=kind)
    except OSError as error:
        raise StartupError(f"Cannot write {path}: {error.strerror}.") from None
    except soundfile.LibsndfileError as error:
        raise StartupError(f"Cannot write {path}: {error.error_string.rstrip('.')}.") from None
