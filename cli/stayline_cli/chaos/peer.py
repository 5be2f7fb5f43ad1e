"""A WebRTC client on loopback, made of aiortc's own peer connection. It needs the `webrtc` extra."""

import asyncio
import contextlib
import fractions
import time
from collections.abc import Callable

import aioice.ice
import av
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.mediastreams import MediaStreamError

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline_gateway.transports.webrtc import opus
from stayline_gateway.transports.webrtc.rtp import FRAME_MS, FRAME_SAMPLES

_FRAME_BYTES = FRAME_SAMPLES * SAMPLE_BYTES

# Left to itself, aioice binds every address of the machine but this one.
aioice.ice.get_host_addresses = lambda use_ipv4, use_ipv6: ["127.0.0.1"]


class Microphone(MediaStreamTrack):
    """Says in real time what is put into `unsaid`, and else is silent."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.unsaid = bytearray()
        self._encoder, self._frames, self._began = opus.Encoder(), 0, 0.0

    async def recv(self) -> av.Packet:  # type: ignore[type-arg]
        self._began = self._began or time.monotonic()
        self._frames += 1
        await asyncio.sleep(self._began + self._frames * FRAME_MS / 1000 - time.monotonic())
        pcm, self.unsaid[:_FRAME_BYTES] = bytes(self.unsaid[:_FRAME_BYTES]), b""
        packet = av.Packet(self._encoder.encode(pcm.ljust(_FRAME_BYTES, b"\0")) if pcm else opus.SILENCE)
        packet.pts, packet.time_base = self._frames * FRAME_SAMPLES, fractions.Fraction(1, SAMPLE_RATE)
        return packet


class Peer:
    """One connection. `hear` gets each frame that a loudspeaker would, at Stayline's own rate."""

    def __init__(self, hear: Callable[[bytes], None]) -> None:
        self.connection = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        self.connection.addTrack(microphone := Microphone())
        self.microphone, self.channel = microphone, self.connection.createDataChannel("oai-events")
        self._hear, self._hearing = hear, list[asyncio.Task[None]]()
        # None follows the last.
        self.messages: asyncio.Queue[str | None] = asyncio.Queue()
        self.channel.on("message", self.messages.put_nowait)
        self.channel.on("close", lambda: self.messages.put_nowait(None))
        self.connection.on("track", lambda track: self._hearing.append(asyncio.create_task(self._listen(track))))

    async def offer(self) -> str:
        await self.connection.setLocalDescription(await self.connection.createOffer())
        return self.connection.localDescription.sdp

    async def take_answer(self, sdp: str) -> None:
        await self.connection.setRemoteDescription(RTCSessionDescription(sdp, "answer"))

    async def close(self, *, silently: bool = False) -> None:
        """With `silently`, the gateway is not told, as when a phone loses its network."""
        self._hear = lambda _: None
        if silently and self.connection.sctp:
            await self.connection.sctp.transport.transport.stop()
        await self.connection.close()
        for task in self._hearing:
            task.cancel()

    async def _listen(self, track: MediaStreamTrack) -> None:
        with contextlib.suppress(MediaStreamError):
            while isinstance(frame := await track.recv(), av.AudioFrame):
                # It is stereo at 48 kHz, with nothing above 12 kHz.
                self._hear(frame.to_ndarray()[0, :: 2 * frame.sample_rate // SAMPLE_RATE].tobytes())
