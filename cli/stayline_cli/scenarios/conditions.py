"""The conditions under which a scenario can be played, and what each does to the caller's audio."""

from dataclasses import dataclass

import numpy as np

from stayline import audio
from stayline.audio.formats import G711_RATE, NATIVE, AudioFormat, convert

# The level of the caller's speech, and how far below it the noise is.
_SPEECH_RMS, _NOISE_DB = 0.08, 15
_NOISE_S = 10
_TELEPHONE_BAND_HZ = (300, 3400)


@dataclass(frozen=True)
class Condition:
    is_spoken: bool = True
    format: AudioFormat = NATIVE
    is_noisy: bool = False
    drops: bool = False

    def line(self, pcm: bytes) -> bytes:
        """A caller's line at a usual level, as the microphone of this condition would give it."""
        samples = audio.to_float(pcm)
        samples *= _SPEECH_RMS / (float(np.sqrt(np.mean(np.square(samples[samples != 0])))) if samples.any() else 1)
        if self.format != NATIVE:
            spectrum, hz = np.fft.rfft(samples), np.fft.rfftfreq(len(samples), 1 / audio.SAMPLE_RATE)
            spectrum[(hz < _TELEPHONE_BAND_HZ[0]) | (hz > _TELEPHONE_BAND_HZ[1])] = 0
            samples = np.fft.irfft(spectrum, len(samples)).astype(np.float32)
        return convert(audio.to_pcm(samples), NATIVE, self.format)

    def silence(self, duration_ms: int) -> bytes:
        return convert(bytes(duration_ms * audio.BYTES_PER_MS), NATIVE, self.format)

    def background(self) -> audio.Samples:
        """Pink noise to play in a loop, which is always the same."""
        spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_NOISE_S * audio.SAMPLE_RATE))
        hz = np.fft.rfftfreq(_NOISE_S * audio.SAMPLE_RATE, 1 / audio.SAMPLE_RATE)
        noise = np.fft.irfft(np.where(hz < 50, 0, spectrum / np.sqrt(np.maximum(hz, 1))))
        return np.asarray(noise / noise.std() * _SPEECH_RMS * 10 ** (-_NOISE_DB / 20), np.float32)


CONDITIONS = {
    "typed": Condition(is_spoken=False),
    "spoken": Condition(),
    "telephone": Condition(format=AudioFormat("ulaw", G711_RATE)),
    # Through the phone leg. Its line adds the noise and the echo.
    "phone": Condition(format=AudioFormat("ulaw", G711_RATE)),
    "noise": Condition(is_noisy=True),
    "dropped": Condition(drops=True),
}
