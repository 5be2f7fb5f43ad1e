import io
import itertools

import msgspec
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from stayline import audio
from stayline.audio.formats import NATIVE, AudioFormat, Conversion, convert
from stayline.audio.wav import read_wav
from tests.support.sounds import noise, tone, tone_quality

RATES = [8000, 8001, 16_000, 22_050, 44_100, 48_000, 192_000]


def converted(data, source, target=NATIVE):
    return Conversion(source, target).feed(data)[1]


@given(
    st.sampled_from(["pcm16", "f32", "ulaw", "alaw"]),
    st.sampled_from([*RATES, 24_000]),
    st.lists(st.integers(0, 4800), max_size=8),
)
def test_the_samples_depend_neither_on_the_cuts_nor_on_a_takeover_at_each(encoding, rate, cuts):
    source, data = AudioFormat(encoding, rate), noise(100)
    conversion, pieces, edges = Conversion(source), [], [0, *sorted(cuts), len(data)]
    for start, end in itertools.pairwise(edges):
        conversion, piece = conversion.feed(data[start:end])
        conversion = msgspec.json.decode(msgspec.json.encode(conversion), type=Conversion)
        pieces.append(piece)
    assert b"".join(pieces) == converted(data, source)


@pytest.mark.parametrize("rate", RATES)
def test_a_second_stays_a_second_and_a_tone_stays_pure(rate):
    other = AudioFormat("pcm16", rate)
    inward, outward = converted(tone(1000, rate), other), converted(tone(1000), NATIVE, other)
    assert (len(inward), len(outward)) == (48_000, 2 * rate)
    for level, noise_db in (tone_quality(inward), tone_quality(outward, rate)):
        assert level == pytest.approx(0.5, rel=0.01)
        assert noise_db < -60


def test_what_the_lower_rate_cannot_carry_does_not_fold_back():
    folded = converted(tone(1000, hz=5000), NATIVE, AudioFormat("pcm16", 8000))
    assert np.abs(audio.to_float(folded)[100:]).max() < 0.5 / 1000


def test_full_scale_clips_rather_than_wraps():
    square = np.repeat(np.array([32767, -32768] * 10, "<i2"), 100).tobytes()
    samples = np.frombuffer(converted(square, AudioFormat("pcm16", 8000)), "<i2")
    assert samples[60:340].min() > 25_000


# The codes and values at the ends of each law's scale, from ITU-T G.711.
@pytest.mark.parametrize(
    ("law", "codes", "samples"),
    [("ulaw", b"\xff\x80\x00", [0, 32124, -32124]), ("alaw", b"\xd5\x55\xaa\x2a", [8, -8, 32256, -32256])],
)
def test_g711_has_the_standards_values_and_every_code_survives(law, codes, samples):
    coded, plain = AudioFormat(law, 8000), AudioFormat("pcm16", 8000)
    assert list(np.frombuffer(converted(codes, coded, plain), "<i2")) == samples
    assert converted(np.array([32767, -32768], "<i2").tobytes(), plain, coded) == codes[-2:]
    decoded = converted(bytes(range(256)), coded, plain)
    assert converted(converted(decoded, plain, coded), coded, plain) == decoded


def test_floats_out_of_range_become_sound():
    wild = np.array([np.nan, np.inf, -np.inf, 3e38, 0.5], "<f4").tobytes()
    assert list(np.frombuffer(converted(wild, AudioFormat("f32")), "<i2")) == [0, 32767, -32768, 32767, 16384]


def test_each_piece_of_wav_output_is_a_file():
    samples, rate = soundfile.read(io.BytesIO(converted(noise(100), NATIVE, AudioFormat("wav"))), dtype="int16")
    assert (samples.tobytes(), rate) == (noise(100), 24_000)


def test_a_whole_clip_converts_in_one_go():
    assert tone_quality(convert(tone(1000), NATIVE, AudioFormat("pcm16", 8000)), 8000)[1] < -60


def wav(samples, **options):
    soundfile.write(file := io.BytesIO(), samples, 16_000, **{"format": "WAV"} | options)
    return file.getvalue()


def test_a_wav_file_is_mixed_down():
    assert read_wav(wav(np.array([[0.5, 0.0]] * 3), subtype="FLOAT"), 300) == (b"\x00\x20" * 3, 16_000)


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b"RIFF....WAVEjunk", "data"),
        (wav(np.zeros(9), format="FLAC"), "no RIFF header"),
        (wav(np.zeros(9), subtype="IMA_ADPCM"), "IMA_ADPCM"),
    ],
    ids=range(3),
)
def test_anything_else_is_refused_with_the_cause(data, why):
    with pytest.raises(ValueError, match=why):
        read_wav(data, 300)
