"""Turns the caller's RTP packets into unbroken audio. It reads no clock.

Nothing here is played, so a packet that is in order never waits. Turns are timed in samples, so every hole is filled to
the length that the timestamps give it, up to a limit.
"""

from typing import NamedTuple

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE, SAMPLES_PER_MS
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.webrtc.opus import CLOCK_RATE, OpusDecoder

# How long a packet waits for those before it.
REORDER_WAIT_S = 0.08
_MAX_HELD = 64
# A longer hole is a microphone that was off, or a jump of the sender's clock.
MAX_HOLE_SAMPLES = 5 * SAMPLE_RATE
# So that a jump makes up no audio, a hole is filled for at most this much longer than its end took to come.
_HOLE_MARGIN_S = 1.0
_TICKS_PER_SAMPLE = CLOCK_RATE // SAMPLE_RATE
# A packet that is this far behind is not late: its sender has begun to count anew.
_MAX_MISORDER = 1000


class _Held(NamedTuple):
    timestamp: int
    payload: bytes
    arrived_at: float


class JitterBuffer:
    def __init__(self) -> None:
        self._decoder = OpusDecoder()
        # By sequence number, counted on past 16 bits.
        self._held: dict[int, _Held] = {}
        self._next: int | None = None
        # Where the audio so far ends: as RTP has it, and counted on past 32 bits. And when its last packet came.
        self._timestamp = self._ticks = 0
        self._arrived_at = 0.0
        # Packets are missing since that one.
        self._follows_loss = False
        # How many packets have been given up on.
        self.lost = 0

    def add(self, sequence_number: int, timestamp: int, payload: bytes, now: float) -> list[Voice]:
        """Return the audio that is ready."""
        if self._next is None or (ahead := signed(sequence_number - self._next, 16)) < -_MAX_MISORDER:
            self._held, self._next, ahead = {}, sequence_number, 0
            self._timestamp = self._ticks = timestamp
        if ahead >= 0:
            self._held.setdefault(self._next + ahead, _Held(timestamp, payload, now))
        return self.release(now)

    def release(self, now: float) -> list[Voice]:
        ready = []
        while self._held and self._next is not None:
            missing = (number := min(self._held)) - self._next
            waited_s = now - next(iter(self._held.values())).arrived_at
            if missing and waited_s < REORDER_WAIT_S and len(self._held) < _MAX_HELD:
                break
            self._next, self.lost = number + 1, self.lost + missing
            self._follows_loss |= missing > 0
            if voice := self._decode(self._held.pop(number)):
                ready.append(voice)
        return ready

    def _decode(self, packet: _Held) -> Voice | None:
        if not packet.payload:  # Padding, with which a sender probes the link.
            return None
        skipped_ticks = signed(packet.timestamp - self._timestamp, 32)
        hole = max(skipped_ticks, 0) // _TICKS_PER_SAMPLE
        waited_s = max(packet.arrived_at - self._arrived_at, 0)
        filled = min(hole, MAX_HOLE_SAMPLES, int((waited_s + _HOLE_MARGIN_S) * SAMPLE_RATE))
        lost, self._follows_loss = hole if self._follows_loss else 0, False
        concealed = self._decoder.conceal(filled, packet.payload) if lost else b""
        decoded = self._decoder.decode(packet.payload)
        ticks = len(decoded) // SAMPLE_BYTES * _TICKS_PER_SAMPLE
        begins_ms = ((self._ticks + skipped_ticks) // _TICKS_PER_SAMPLE - filled) // SAMPLES_PER_MS
        self._timestamp, self._arrived_at = packet.timestamp + ticks, packet.arrived_at
        self._ticks += skipped_ticks + ticks
        pcm = concealed.rjust(filled * SAMPLE_BYTES, b"\0") + decoded
        return Voice(pcm, timestamp_ms=begins_ms, lost_ms=lost // SAMPLES_PER_MS)


def signed(difference: int, bits: int) -> int:
    """The difference between two counters that wrap around."""
    half = 1 << bits - 1
    return (difference + half) % (2 * half) - half
