import numpy as np
import pytest
import soundfile

from stayline import audio
from stayline.domain.errors import StartupError
from stayline_cli.talk import sound_files


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)


@pytest.mark.parametrize(
    ("name", "kind", "subtype", "rate", "channels"),
    [
        ("a.wav", "WAV", "PCM_U8", 8000, 1),
        ("a.WAV", "WAV", "PCM_16", 44100, 2),
        ("a.wav", "WAVEX", "PCM_24", 96000, 6),
        ("a.wav", "WAV", "FLOAT", 24000, 1),
        ("a.wav", "WAV", "ULAW", 8000, 1),
        ("a.flac", "FLAC", "PCM_24", 48000, 2),
        ("a.mp3", "MP3", "MPEG_LAYER_III", 44100, 2),
        ("a.ogg", "OGG", "VORBIS", 22050, 1),
        ("a.opus", "OGG", "OPUS", 48000, 1),
        ("misnamed.raw", "FLAC", "PCM_16", 16000, 1),
    ],
)
def test_any_file_becomes_the_same_sound(tmp_path, name, kind, subtype, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype, format=kind)
    samples = audio.to_float(sound_files.read(tmp_path / name))
    assert len(samples) == audio.SAMPLE_RATE
    assert np.sqrt(np.mean((samples - tone(audio.SAMPLE_RATE)) ** 2)) < 0.03


@pytest.mark.parametrize("length", [b"\xff\xff\xff\xff", b"\0\0\0\0"])
def test_a_wav_that_was_recorded_into_a_pipe_is_read_whole(tmp_path, length):
    path = tmp_path / "piped.wav"
    soundfile.write(path, tone(24000), 24000, "PCM_16")
    whole = path.read_bytes()
    path.write_bytes(whole[:4] + length + whole[8:40] + length + whole[44:])
    assert sound_files.read(path) == whole[44:]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "as WAV, FLAC, MP3 or Ogg"), (b"text" * 99, "as WAV")]
)
def test_what_is_no_sound_file_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(StartupError, match=cause):
        sound_files.read(tmp_path / "a.wav")
