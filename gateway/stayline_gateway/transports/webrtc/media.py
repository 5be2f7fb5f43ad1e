"""One client's audio, both ways, its video, and whether that client can still hear us."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from stayline_gateway.bridge.output.playout import Playout
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.webrtc.ice import IceLite
from stayline_gateway.transports.webrtc.rtp import FRAME_MS, FRAME_SAMPLES, Receiver, Sender
from stayline_gateway.transports.webrtc.sdp import SdpOffer, opus_type
from stayline_gateway.transports.webrtc.secure import SecureLink
from stayline_gateway.transports.webrtc.video.receiver import VideoReceiver

# RTP has no acknowledgements, so probes stand in for them. While one is overdue, they go out twice as often.
_PROBE_EVERY_S = 0.2
# With no answer for this long, the reply waits. Seven probes in a row must be lost for that to happen by chance.
_PAUSE_AFTER_S = 0.9
# What has reached a client may still be in its jitter buffer for so many frames.
_FRAMES_IN_CLIENT = 100 // FRAME_MS
_REPORT_EVERY_S = 1.0


class MediaStreams:
    def __init__(self, offer: SdpOffer, ice: IceLite, link: SecureLink, on_voice: Callable[[Voice], None]) -> None:
        self.playout, self.sender = Playout(), Sender(opus_type(offer.speaker))
        self._receiver, self._wants_audio = Receiver(opus_type(offer.microphone)), offer.wants_audio
        self._ice, self._link, self._on_voice = ice, link, on_voice
        self.video = VideoReceiver(offer.video, self.sender.ssrc, self._send_rtcp) if offer.video else None
        self._marks = deque([0], maxlen=_FRAMES_IN_CLIENT)
        self.answered_at = self._reported_at = time.monotonic()
        self._probed_at = 0.0
        self._answered = asyncio.Event()

    def is_video(self, datagram: bytes) -> bool:
        """By its RTP header, which is not encrypted. RTCP's packet types are no payload type that can be offered."""
        return self.video is not None and datagram[0] >> 6 == 2 and datagram[1] & 0x7F == self.video.payload_type

    def receive(self, datagram: bytes) -> bool:
        """Return whether it is the client's own SRTP or SRTCP."""
        is_rtcp = 192 <= datagram[1] <= 223
        if (packet := self._link.unprotect(datagram, is_rtcp=is_rtcp)) is None:
            return False
        if is_rtcp:
            self._receiver.receive_rtcp(packet, self.sender)
        elif self.video and self.is_video(packet):
            self.video.receive(packet, time.monotonic())
        else:
            for voice in self._receiver.receive(packet, time.monotonic()):
                self._on_voice(voice)
        return True

    def tick(self, now: float, frames_elapsed: int) -> None:
        silent_s = now - self.answered_at
        if silent_s > _PAUSE_AFTER_S:
            self.playout.pause()
        pcm = self.playout.take(FRAME_SAMPLES)
        self._marks.append(self.playout.mark)
        if self._wants_audio:
            self._ice.send(self._link.protect(self.sender.packet(pcm, frames_elapsed)))
        for voice in self._receiver.buffer.release(now):
            self._on_voice(voice)
        if self.video:
            self.video.tick(now)
        if now - self._probed_at >= _PROBE_EVERY_S / (2 if silent_s > _PROBE_EVERY_S else 1):
            self._probe(now)
        if now - self._reported_at >= _REPORT_EVERY_S:
            self._reported_at = now
            self._send_rtcp(self.sender.report(self._receiver.report()))
            if self.video:
                self.video.report()

    async def ping(self) -> None:
        self._answered.clear()
        if self._link.is_open:
            self._probe(time.monotonic())
        await self._answered.wait()

    def _send_rtcp(self, packet: bytes) -> None:
        if self._link.is_open:
            self._ice.send(self._link.protect(packet, is_rtcp=True))

    def _probe(self, now: float) -> None:
        self._probed_at = now
        self._ice.probe(partial(self._note_answer, self._marks[0], now))

    def _note_answer(self, mark: int, asked_at: float) -> None:
        """The first probe follows our last word of the handshake, so a client that answers it has the keys."""
        self.answered_at = time.monotonic()
        self._answered.set()
        if self.video:
            self.video.bitrate.note_round_trip(self.answered_at - asked_at)
        self.playout.confirm(mark)
        self.playout.resume()
