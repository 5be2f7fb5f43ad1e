"""A phone line that returns an echo of what it is played, for a simulated caller or in virtual time."""

import random
from collections import deque
from dataclasses import dataclass

import av
import numpy as np

from stayline import audio
from stayline.audio.formats import G711_RATE, AudioFormat, convert
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, FRAME_S, SILENCE, ULAW
from stayline_gateway.transports.phone.echo.canceller import EchoCanceller

LINEAR = AudioFormat("pcm16", G711_RATE)
_SINC_HALF = 16


def to_ulaw(samples):
    return convert(audio.to_pcm(np.asarray(samples, np.float32)), LINEAR, ULAW)


def from_ulaw(ulaw):
    return audio.to_float(convert(bytes(ulaw), ULAW, LINEAR))


def at_level(samples, dbfs):
    return samples * np.float32(10 ** (dbfs / 20) / samples.std())


def dbfs(samples):
    return float(10 * np.log10(np.mean(np.square(samples)) + 1e-12))


def hybrid(seed=0):
    """The response of a two-wire line's hybrid: the telephone's band, spread over some 5 ms."""
    taps = np.random.default_rng(seed).standard_normal(64) * np.exp(-np.arange(64) / 6)
    band = np.sinc(0.85 * (at := np.arange(-24, 25))) * 0.85 - np.sinc(0.06 * at) * 0.06
    return (taps := np.convolve(taps, band * np.hanning(49))) / np.linalg.norm(taps)


def room(seed=0):
    """The response of a speakerphone: the direct sound, and reflections 10 dB below it that last 0.3 s."""
    tail = np.random.default_rng(seed).standard_normal(2400) * 10 ** (-3 * np.arange(2400) / 2400)
    tail *= 0.3 / np.linalg.norm(tail)
    tail[0] = 0.95
    return tail


@dataclass(frozen=True)
class Echo:
    db: float = -12
    delay_s: float = 0.4
    noise_dbfs: float = -60
    # The filter on the echo's way, such as `hybrid()`.
    response: tuple = (1.0,)
    # How much faster the phone's clock runs than the carrier's.
    drift_ppm: float = 0
    # Whether the echo passes a speech codec like a mobile phone's, which keeps little of its waveform.
    is_mobile: bool = False


class EchoLine:
    """Wraps a handset's `exchange`, and adds the echo and the noise to what that returns.

    With a fake carrier: `call.handset.exchange = EchoLine(Echo(-6, 1.0), call.handset.exchange).exchange`.
    """

    def __init__(self, echo, exchange, seed=0):
        self.echo, self._exchange, self._random = echo, exchange, np.random.default_rng(seed)
        self._played, self._drift = np.zeros(3 * G711_RATE, np.float32), 0.0
        self._codec = _MobileCodec() if echo.is_mobile else None

    def exchange(self, played):
        echo, sound = self.echo, from_ulaw(played)
        self._played = np.concatenate([self._played[FRAME_BYTES:], sound])
        self._drift += FRAME_BYTES * echo.drift_ppm / 1e6
        whole, fraction = divmod(max(echo.delay_s * G711_RATE - self._drift, _SINC_HALF), 1)
        at = np.arange(-_SINC_HALF, _SINC_HALF + 1) - fraction
        taps = np.convolve(echo.response, np.sinc(at) * np.cos(np.pi * at / (2 * _SINC_HALF + 2)) ** 2)
        end = len(self._played) - int(whole) + _SINC_HALF
        back = np.convolve(self._played[end - FRAME_BYTES - len(taps) + 1 : end], taps, "valid") * 10 ** (echo.db / 20)
        noise = self._random.normal(0, 10 ** (echo.noise_dbfs / 20), FRAME_BYTES)
        back = self._codec.pass_through(back) if self._codec else back
        return to_ulaw(from_ulaw(self._exchange(played)) + back + noise)


class _MobileCodec:
    """Opus at the rate of AMR, which PyAV cannot encode."""

    def __init__(self):
        self._encoder, self._decoder = (av.CodecContext.create("libopus", mode) for mode in "wr")
        for codec in (self._encoder, self._decoder):
            codec.sample_rate, codec.layout, codec.format = G711_RATE, "mono", "s16"
        self._encoder.bit_rate, self._encoder.options = 12_200, {"application": "voip"}

    def pass_through(self, samples):
        frame = av.AudioFrame.from_ndarray(np.rint(samples * 32767).astype("<i2")[None], "s16", "mono")
        frame.sample_rate = G711_RATE
        [packet] = self._encoder.encode(frame)
        [decoded] = self._decoder.decode(av.Packet(bytes(packet)))
        return decoded.to_ndarray()[0, :: decoded.sample_rate // G711_RATE] / 32768


class VirtualCall:
    """A canceller, a carrier and an `EchoLine` in virtual time. Frames take up to `jitter_s` longer, either way."""

    def __init__(self, echo, *, jitter_s=0.0, has_timestamps=True, seed=0, canceller=EchoCanceller):
        self.line, self._random = EchoLine(echo, self._speak, seed), random.Random(seed)
        self._jitter_s, self._has_timestamps, self._new_canceller = jitter_s, has_timestamps, canceller
        self.canceller, self.frames = canceller(), 0
        # What the carrier has sent, and what has come out of the canceller.
        self.sent, self.voices = bytearray(), []
        self._unplayed, self._unsaid, self._plays_until = bytearray(), bytearray(), 0.0
        self._pieces, self._outbound, self._inbound, self._queue = deque(maxlen=15), deque(), deque(), deque()
        self._held_until = self._lost_until = 0.0

    @property
    def now(self):
        return self.frames * FRAME_S

    @property
    def heard(self):
        return from_ulaw(b"".join(voice.data for voice in self.voices))

    def play(self, samples):
        self._unplayed += to_ulaw(samples) + SILENCE * (-len(samples) % FRAME_BYTES)

    def say(self, samples):
        self._unsaid += to_ulaw(samples)

    def clear(self):
        self._unplayed.clear()
        self._plays_until = 0.0
        self._send(self._outbound, None)
        self.canceller.note_cleared(self.now)

    def hold_frames(self, seconds):
        self._held_until = self.now + seconds

    def lose_frames(self, seconds):
        self._lost_until = self.now + seconds

    def change_gateway(self, gap_s):
        """The carrier drops what it has queued, and the new gateway knows only the last pieces that were sent."""
        for _, voice in self._inbound:
            self.voices += self.canceller.receive(voice, self.now)
        self.voices += self.canceller.flush()
        self._unplayed[:0], self._plays_until = b"".join(self._queue), self.now + gap_s + 0.2
        for queue in (self._queue, self._outbound, self._inbound):
            queue.clear()
        rest, self._unplayed = self._unplayed, bytearray()
        self.lose_frames(gap_s)
        self.run(gap_s)
        self.canceller, self._unplayed, self._plays_until = self._new_canceller(), rest, 0.0
        self.canceller.note_played_before(b"".join(self._pieces), self.now)

    def run(self, seconds):
        for _ in range(round(seconds / FRAME_S)):
            self._run_gateway()
            self._run_carrier()
            self.frames += 1

    def _run_gateway(self):
        while self._inbound and max(self._inbound[0][0], self._held_until) <= self.now:
            self.voices += self.canceller.receive(self._inbound.popleft()[1], self.now)
        while self._unplayed and self._plays_until - 0.2 <= self.now:
            piece, self._unplayed = bytes(self._unplayed[:800]), self._unplayed[800:]
            self.canceller.note_played(piece, begins_at := max(self._plays_until, self.now))
            self._plays_until = begins_at + len(piece) / G711_RATE
            self._pieces.append(piece)
            self._send(self._outbound, piece)

    def _run_carrier(self):
        while self._outbound and self._outbound[0][0] <= self.now:
            if (piece := self._outbound.popleft()[1]) is None:
                self._queue.clear()
            else:
                self._queue += (piece[at : at + FRAME_BYTES] for at in range(0, len(piece), FRAME_BYTES))
        frame = self.line.exchange(self._queue.popleft() if self._queue else SILENCE * FRAME_BYTES)
        if self.now >= self._lost_until:
            self.sent += frame
            self._send(self._inbound, Voice(frame, ULAW, 20 * self.frames if self._has_timestamps else None))

    def _send(self, queue, message):
        queue.append((self.now + self._random.uniform(0, self._jitter_s), message))

    def _speak(self, _):
        said, self._unsaid[:FRAME_BYTES] = bytes(self._unsaid[:FRAME_BYTES]), b""
        return said.ljust(FRAME_BYTES, SILENCE)
