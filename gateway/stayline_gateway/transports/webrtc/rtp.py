"""One call's two RTP streams of audio and their RTCP reports (RFC 3550), before encryption."""

import contextlib
import secrets
import struct
import time

from aiortc import clock
from aiortc.rtcrtpreceiver import StreamStatistics
from aiortc.rtp import RtcpPacket, RtcpReceiverInfo, RtcpSenderInfo, RtcpSrPacket, RtpPacket

from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline_gateway import metrics
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.webrtc import opus
from stayline_gateway.transports.webrtc.jitter_buffer import JitterBuffer

FRAME_MS = 20
FRAME_SAMPLES = FRAME_MS * SAMPLES_PER_MS
_FRAME_TICKS = opus.CLOCK_RATE * FRAME_MS // 1000
# After speech, the encoder still holds its last milliseconds, and owes FEC for the frame that has them.
_TRAILING_FRAMES = 2
_HEADER = struct.Struct("!BBHII")


class Sender:
    def __init__(self, payload_type: int) -> None:
        self.ssrc, self._payload_type = secrets.randbits(31) + 1, payload_type
        self._encoder, self._frames_to_encode = opus.OpusEncoder(), 0
        self._first_number, self._timestamp = secrets.randbits(15), secrets.randbits(31)
        self._packets = self._octets = self._counted = self._reported_lost = 0

    def packet(self, pcm: bytes, frames_elapsed: int) -> bytes:
        """A frame that begins with `pcm`. Silence is sent too: a client may take no packets for a dead gateway."""
        if pcm and not self._frames_to_encode:
            self._encoder.reset()
        self._frames_to_encode = 1 + _TRAILING_FRAMES if pcm else max(self._frames_to_encode - 1, 0)
        payload = opus.SILENCE
        if self._frames_to_encode:
            payload = self._encoder.encode(pcm.ljust(FRAME_SAMPLES * SAMPLE_BYTES, b"\0"))
        number = (self._first_number + self._packets) & 0xFFFF
        self._timestamp = (self._timestamp + frames_elapsed * _FRAME_TICKS) & 0xFFFFFFFF
        self._packets, self._octets = self._packets + 1, self._octets + len(payload)
        return _HEADER.pack(0x80, self._payload_type, number, self._timestamp, self.ssrc) + payload

    def report(self, received: list[RtcpReceiverInfo]) -> bytes:
        metrics.RTP_PACKETS.labels("out").inc(self._packets - self._counted)
        self._counted = self._packets
        sent = RtcpSenderInfo(clock.current_ntp_time(), self._timestamp, self._packets, self._octets & 0xFFFFFFFF)
        return bytes(RtcpSrPacket(self.ssrc, sent, received))

    def note_report(self, report: RtcpReceiverInfo) -> None:
        if report.ssrc == self.ssrc:
            lost = min(max(report.packets_lost, self._reported_lost), self._packets)
            metrics.RTP_LOST.labels("out").inc(lost - self._reported_lost)
            metrics.RTP_JITTER.labels("out").observe(report.jitter / opus.CLOCK_RATE)
            self._reported_lost = lost


class Receiver:
    def __init__(self, payload_type: int) -> None:
        self._payload_type, self._ssrc = payload_type, -1
        self.buffer, self._statistics = JitterBuffer(), StreamStatistics(opus.CLOCK_RATE)
        self._counted = (0, 0)
        # Of the client's last report: the middle of its NTP time, and when it came.
        self._last_report: tuple[int, float] | None = None

    def receive(self, data: bytes, now: float) -> list[Voice]:
        try:
            packet = RtpPacket.parse(data)
        except ValueError:
            return []
        if packet.payload_type != self._payload_type:
            return []
        if packet.ssrc != self._ssrc:
            self._ssrc, self._counted = packet.ssrc, (0, 0)
            self.buffer, self._statistics = JitterBuffer(), StreamStatistics(opus.CLOCK_RATE)
        self._statistics.add(packet)
        return self.buffer.add(packet.sequence_number, packet.timestamp, packet.payload, now)

    def receive_rtcp(self, data: bytes, sender: Sender) -> None:
        with contextlib.suppress(ValueError):
            for packet in RtcpPacket.parse(data):
                if isinstance(packet, RtcpSrPacket) and packet.ssrc == self._ssrc:
                    self._last_report = (packet.sender_info.ntp_timestamp >> 16 & 0xFFFFFFFF, time.monotonic())
                for report in getattr(packet, "reports", ()):
                    sender.note_report(report)

    def report(self) -> list[RtcpReceiverInfo]:
        """Return the reception report, and bring the metrics up to date."""
        statistics = self._statistics
        if statistics.max_seq is None:
            return []
        (expected, lost), self._counted = self._counted, (statistics.packets_expected, self.buffer.lost)
        metrics.RTP_PACKETS.labels("in").inc(max(statistics.packets_expected - expected, 0))
        metrics.RTP_LOST.labels("in").inc(self.buffer.lost - lost)
        metrics.RTP_JITTER.labels("in").observe(statistics.jitter / opus.CLOCK_RATE)
        return [reception_report(self._ssrc, statistics, self._last_report)]


def reception_report(
    ssrc: int, statistics: StreamStatistics, last_report: tuple[int, float] | None = None
) -> RtcpReceiverInfo:
    stamp, came_at = last_report or (0, time.monotonic())
    highest, delay = statistics.cycles + (statistics.max_seq or 0), int((time.monotonic() - came_at) * 65536)
    losses = (min(statistics.fraction_lost, 255), statistics.packets_lost)
    words = (value & 0xFFFFFFFF for value in (highest, statistics.jitter, stamp, delay))
    return RtcpReceiverInfo(ssrc, *losses, *words)
