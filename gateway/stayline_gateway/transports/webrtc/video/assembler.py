"""Puts one video stream's packets in order, says which to ask for again, and yields whole frames. It reads no clock."""

from collections.abc import Iterator
from typing import NamedTuple

from aiortc.rtp import RtpPacket

from stayline.domain.limits import MAX_VIDEO_FRAME_BYTES
from stayline_gateway.transports.webrtc.jitter_buffer import signed
from stayline_gateway.transports.webrtc.video.payloads import Depacketizer, EncodedFrame

# How long packets wait for one before them, and how often that one is asked for meanwhile.
REPAIR_WAIT_S, _NACK_EVERY_S = 0.6, 0.1
# SRTP takes no packet that is further behind than this.
_MAX_SPAN = 1024
_MAX_NACKED = 128


class _HeldPacket(NamedTuple):
    packet: RtpPacket
    arrived_at: float
    orientation: int | None


class FrameAssembler:
    """Its methods yield each frame that is complete, and None in the place of whatever is lost for good."""

    def __init__(self, depacketizer: Depacketizer, first_number: int) -> None:
        self._depacketizer, self._next = depacketizer, first_number
        # By sequence number, counted on past 16 bits.
        self._held: dict[int, _HeldPacket] = {}
        self._nacked_at = 0.0
        # The frame that has begun.
        self._payloads: list[bytes] = []
        self._bytes = self._timestamp = 0
        self._follows_loss = True
        # A sender need state it only with a key frame, and when it changes.
        self._orientation = 0

    @property
    def is_between_frames(self) -> bool:
        return not (self._held or self._payloads)

    def add(self, packet: RtpPacket, now: float, orientation: int | None = None) -> Iterator[EncodedFrame | None]:
        if abs(ahead := signed(packet.sequence_number - self._next, 16)) > _MAX_SPAN:
            self._held, self._next, ahead = {}, packet.sequence_number, 0
            yield self._lose()
        if ahead >= 0:
            self._held.setdefault(self._next + ahead, _HeldPacket(packet, now, orientation))
        yield from self.release(now)

    def release(self, now: float) -> Iterator[EncodedFrame | None]:
        while self._held:
            if self._next not in self._held:
                if now - next(iter(self._held.values())).arrived_at < REPAIR_WAIT_S:
                    return
                self._next = min(self._held)
                yield self._lose()
            (packet, _, orientation), self._next = self._held.pop(self._next), self._next + 1
            if packet.payload:  # Otherwise it is padding, with which a sender probes the link.
                yield from self._append(packet, orientation)

    def to_ask_for(self, now: float) -> list[int]:
        """The sequence numbers for a NACK, if one is due."""
        if not self._held or now - self._nacked_at < _NACK_EVERY_S:
            return []
        self._nacked_at = now
        missing = [number & 0xFFFF for number in range(self._next, max(self._held)) if number not in self._held]
        return sorted(missing[:_MAX_NACKED])

    def _append(self, packet: RtpPacket, orientation: int | None) -> Iterator[EncodedFrame | None]:
        if self._payloads and packet.timestamp != self._timestamp:  # The sender has set no marker.
            yield self._finish()
        if orientation is not None:
            self._orientation = orientation
        self._payloads.append(packet.payload)
        self._bytes, self._timestamp = self._bytes + len(packet.payload), packet.timestamp
        if self._bytes > MAX_VIDEO_FRAME_BYTES or len(self._payloads) > MAX_VIDEO_FRAME_BYTES // 256:
            yield self._lose()
        elif packet.marker:
            yield self._finish()

    def _finish(self) -> EncodedFrame | None:
        payloads, follows_loss = self._payloads, self._follows_loss
        self._payloads, self._bytes, self._follows_loss = [], 0, False
        try:
            return self._depacketizer.join(payloads, follows_loss=follows_loss)._replace(orientation=self._orientation)
        except ValueError:
            return None

    def _lose(self) -> EncodedFrame | None:
        self._payloads, self._bytes, self._follows_loss = [], 0, True
        return None
