"""Receives one client's video, and decodes a picture of it only when one is asked for.

To decode a whole stream would take a tenth of a core. So the receiver keeps only the last key frame and the few frames
since, undecoded, and otherwise asks the sender for a new key frame. A *sparse* stream, such as that of a screen on
which nothing moves, may not answer for a long time. So it is asked ahead, and its last frame counts as the present
view.
"""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from aiortc import rtp
from aiortc.rtcrtpreceiver import StreamStatistics

from stayline.domain.items import Image
from stayline.domain.limits import FRAME_WAIT_S, MAX_VIDEO_FRAME_BYTES
from stayline.runtime.tasks import pause
from stayline_gateway import metrics
from stayline_gateway.auth.rates import TokenBucket
from stayline_gateway.transports.webrtc.rtp import reception_report
from stayline_gateway.transports.webrtc.video.assembler import FrameAssembler
from stayline_gateway.transports.webrtc.video.bitrate import MIN_BITS_PER_S, BitrateControl
from stayline_gateway.transports.webrtc.video.offer import VideoOffer
from stayline_gateway.transports.webrtc.video.orientation import orientation_in
from stayline_gateway.transports.webrtc.video.payloads import DEPACKETIZERS, Depacketizer, EncodedFrame
from stayline_gateway.transports.webrtc.video.pictures import PictureDecoder

_CLOCK_RATE = 90_000
# Nothing but silence says that a camera was switched off. Browsers repeat a still picture each second, and a stream
# that is sparser than that may be silent for longer, by its last interval between frames.
_OFF_AFTER_S, _LATE_FACTOR, _MAX_SILENCE_S = 1.3, 1.5, 30.0
_SPARSE_INTERVAL_S = 0.4
# How many frames are kept from a key frame on. To decode more costs more than to ask for another.
_MAX_KEPT, _MAX_KEPT_IF_SPARSE = 4, 16
# Chromium ignores a request for a key frame within 0.3 s of the last.
_ASK_AGAIN_S, _ASK_AHEAD_EVERY_S = 0.35, 5.0
# For so long after a change of SSRC, a packet with the old one is only late.
_LATE_PACKETS_S = 1.0
_DECODING = ThreadPoolExecutor(2, "video")
_MAX_SHARE_OF_A_CORE = 0.1


class _Stream:
    """The packets of one SSRC."""

    def __init__(self, first: rtp.RtpPacket, depacketizer: Depacketizer, now: float) -> None:
        self.ssrc, self.statistics = first.ssrc, StreamStatistics(_CLOCK_RATE)
        self.assembler = FrameAssembler(depacketizer, first.sequence_number)
        # A key frame and all the frames since, or nothing.
        self.frames: list[EncodedFrame] = []
        self.began_at = self.frame_at = now
        # Between its last two frames. Until it has had two, it counts as sparse.
        self.interval_s, self._has_had_frame = _MAX_SILENCE_S, False

    @property
    def is_sparse(self) -> bool:
        return self.interval_s > _SPARSE_INTERVAL_S

    @property
    def allowed_silence_s(self) -> float:
        return min(self.interval_s * _LATE_FACTOR, _MAX_SILENCE_S)

    def take(self, frame: EncodedFrame | None, now: float) -> None:
        if self._has_had_frame:
            self.interval_s = now - self.frame_at
        self.frame_at, self._has_had_frame = now, True
        has_room = len(self.frames) < (_MAX_KEPT_IF_SPARSE if self.is_sparse else _MAX_KEPT)
        has_room &= sum(len(each.data) for each in self.frames) < MAX_VIDEO_FRAME_BYTES
        if frame and frame.is_key:
            self.frames = [frame]
        elif frame and self.frames and has_room:
            self.frames.append(frame)
        else:
            self.frames = []


class VideoReceiver:
    """The bridge's `Video`."""

    def __init__(self, offer: VideoOffer, own_ssrc: int, send_rtcp: Callable[[bytes], None]) -> None:
        self.payload_type, self._own_ssrc, self._send_rtcp = offer.codec.payloadType, own_ssrc, send_rtcp
        self._depacketizer = DEPACKETIZERS[offer.codec.mimeType.lower()]
        self._orientation_id = offer.orientation_id
        self._pictures = PictureDecoder(self._depacketizer.decoder)
        self.bitrate, self.is_needed = BitrateControl(), True
        self._stream: _Stream | None = None
        self._old_ssrc: int | None = None
        # A track that the offer has named counts as on from the start, since a typed turn can overtake its packets.
        self._packet_at = time.monotonic() + _OFF_AFTER_S if offer.has_track else -math.inf
        self._asked_at = -math.inf
        self._has_frame = asyncio.Event()
        self._cpu, self._rests_until = TokenBucket(_MAX_SHARE_OF_A_CORE), 0.0

    # For the bridge

    @property
    def is_on(self) -> bool:
        allowed_s = max(self._stream.allowed_silence_s if self._stream else 0, _OFF_AFTER_S)
        return time.monotonic() - self._packet_at < allowed_s

    async def capture(self) -> Image | None:
        if time.monotonic() < self._rests_until or not (frames := await self._present_frames()):
            return None
        metrics.VIDEO_FRAMES_DECODED.inc(len(frames))
        return await asyncio.get_running_loop().run_in_executor(_DECODING, self._decode, frames)

    async def _present_frames(self) -> list[EncodedFrame]:
        began = now = time.monotonic()
        while self.is_on and now < began + FRAME_WAIT_S:
            if stream := self._stream:
                is_still = stream.is_sparse and stream.assembler.is_between_frames
                if stream.frames and (
                    stream.frame_at > began or (is_still and now - stream.frame_at < stream.allowed_silence_s)
                ):
                    return stream.frames.copy()
                self._ask_for_key_frame(stream, now, _ASK_AGAIN_S)
            await pause(self._has_frame, _ASK_AGAIN_S / 4)
            now = time.monotonic()
        return []

    def _decode(self, frames: list[EncodedFrame]) -> Image | None:
        began = time.thread_time()
        try:
            return self._pictures.decode(frames)
        finally:
            self._rests_until = time.monotonic() + self._cpu.consume(time.thread_time() - began)

    # For the connection's media

    def receive(self, data: bytes, now: float) -> None:
        try:
            packet = rtp.RtpPacket.parse(data)
            orientation = orientation_in(data, self._orientation_id)
        except ValueError:
            return
        stream = self._stream
        if not stream or packet.ssrc != stream.ssrc:
            if stream and packet.ssrc == self._old_ssrc and now - stream.began_at < _LATE_PACKETS_S:
                return
            self._old_ssrc, self._asked_at = stream.ssrc if stream else None, -math.inf
            stream = self._stream = _Stream(packet, self._depacketizer(), now)
        if packet.payload:
            self._packet_at = now
        stream.statistics.add(packet)
        self._take(stream, stream.assembler.add(packet, now, orientation), now)

    def tick(self, now: float) -> None:
        if not (stream := self._stream):
            return
        self._take(stream, stream.assembler.release(now), now)
        if not self.is_needed:
            return
        if lost := stream.assembler.to_ask_for(now):
            self._send(rtp.RtcpRtpfbPacket(rtp.RTCP_RTPFB_NACK, self._own_ssrc, stream.ssrc, lost))
        if stream.is_sparse and now - stream.began_at > _SPARSE_INTERVAL_S and self.is_on:
            self._ask_for_key_frame(stream, now, _ASK_AHEAD_EVERY_S)

    def report(self) -> None:
        """Tell the sender what has come, and how much it may send."""
        bits_per_s = self.bitrate.end_interval()
        if (stream := self._stream) and self.is_on:
            limit = rtp.pack_remb_fci(bits_per_s if self.is_needed else MIN_BITS_PER_S, [stream.ssrc])
            received = reception_report(stream.ssrc, stream.statistics)
            self._send(rtp.RtcpPsfbPacket(rtp.RTCP_PSFB_APP, self._own_ssrc, 0, limit), received)

    def _take(self, stream: _Stream, frames: Iterable[EncodedFrame | None], now: float) -> None:
        for frame in frames:
            stream.take(frame, now)
            self._has_frame.set()

    def _ask_for_key_frame(self, stream: _Stream, now: float, unless_asked_within_s: float) -> None:
        if now - self._asked_at >= unless_asked_within_s:
            self._asked_at = now
            self._send(rtp.RtcpPsfbPacket(rtp.RTCP_PSFB_PLI, self._own_ssrc, stream.ssrc))

    def _send(self, feedback: rtp.RtcpPsfbPacket | rtp.RtcpRtpfbPacket, *received: rtp.RtcpReceiverInfo) -> None:
        """A compound RTCP packet has to begin with a report."""
        self._send_rtcp(bytes(rtp.RtcpRrPacket(self._own_ssrc, list(received))) + bytes(feedback))
