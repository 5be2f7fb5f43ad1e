import numpy as np
import pytest

from stayline import audio
from stayline.audio.formats import NATIVE, AudioFormat, convert
from stayline_worker.session.input.outbound.tones import ToneDetector
from tests.support.recordings import dictated, recordings
from tests.support.sounds import noise, silence, tone

ULAW = AudioFormat("ulaw", 8000)


def tones_in(pcm, piece=1234):
    pcm, detector = convert(convert(pcm + silence(100), NATIVE, ULAW), ULAW, NATIVE), ToneDetector()
    found = (detector.feed(pcm[at : at + piece], min(at + piece, len(pcm)) // 2) for at in range(0, len(pcm), piece))
    return [each for each in found if each and each.has_ended]


def mixed(*parts, gain=1.0):
    return audio.to_pcm(gain * np.sum([audio.to_float(each) for each in parts], axis=0))


@pytest.mark.parametrize("hz", [440, 850, 1000, 1400, 2000])
@pytest.mark.parametrize(("duration_ms", "gain"), [(170, 1), (1000, 0.05)])
def test_a_beep_is_found_on_a_noisy_line(hz, duration_ms, gain):
    (found,) = tones_in(silence(507) + mixed(tone(duration_ms, hz=hz), noise(duration_ms, level=0.1), gain=gain))
    assert found.hz == pytest.approx(hz, abs=15)
    assert found.end // audio.SAMPLES_PER_MS == pytest.approx(507 + duration_ms, abs=30)


def test_a_real_voicemails_beep_is_the_only_tone_in_its_greeting():
    (found,) = tones_in(dictated("en", ["vm-nobodyavail", "vm-intro", "beep"]))
    assert found.hz == 700


def test_a_key_is_no_beep():
    assert tones_in(mixed(tone(400, hz=770), tone(400, hz=1336), gain=0.5)) == []


@pytest.mark.parametrize("language", ["en", "fr"])
def test_real_speech_has_none(language):
    prompts = [each.pcm for name, each in recordings(language).items() if name.startswith(("digits/", "letters/"))]
    assert len(prompts) > 100
    assert tones_in(b"".join(prompts)) == []
