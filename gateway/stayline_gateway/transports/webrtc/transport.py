"""One peer connection as a `Transport`: events on its data channel, and audio and video on RTP."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable

from aiortc import RTCCertificate, RTCDataChannel

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline.domain.errors import CallError, Problem
from stayline.domain.limits import KIB, MIB, RTC_CONNECT_WAIT_S, RTC_SILENCE_WAIT_S, VIDEO_BITS_PER_S
from stayline.runtime.tasks import cancel
from stayline_gateway.auth.rates import TokenBucket
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.transport import Departure, Disconnected, Ending, Message, Unreadable, Voice
from stayline_gateway.transports.webrtc.addresses import Address
from stayline_gateway.transports.webrtc.events import EventChannel
from stayline_gateway.transports.webrtc.ice import IceLite
from stayline_gateway.transports.webrtc.media import MediaStreams
from stayline_gateway.transports.webrtc.sdp import SdpOffer
from stayline_gateway.transports.webrtc.secure import SecureLink

log = logging.getLogger(__name__)

# RTP cannot be told to wait. This holds a minute of it, which is longer than a call waits for Redis.
_MAX_INBOX_BYTES, _MESSAGE_OVERHEAD = 4 * MIB, KIB // 4
_OVERFLOW = Problem("rate_limit_exceeded", "This connection sends far faster than real time.", "rate_limit_error")
_MAX_DATAGRAMS_PER_S, _MAX_VOICE_BYTES_PER_S = 500, 2 * SAMPLE_RATE * SAMPLE_BYTES
# Video has a budget of its own, so that it never costs a datagram of audio. A short packet counts as a longer one.
_MAX_VIDEO_BYTES_PER_S, _MIN_VIDEO_PACKET_BYTES = 3 * VIDEO_BITS_PER_S // 8, 600
# How long the last events have to reach a client that is still there.
_LAST_EVENTS_WAIT_S, _LAST_EVENTS_POLL_S = 1.0, 0.01
_CLOSE_SESSION = '{"type":"session.close"}'


class WebRtcTransport:
    def __init__(
        self,
        offer: SdpOffer,
        certificate: RTCCertificate,
        send_to: Callable[[bytes, Address], None],
        has_given_up: Callable[[], Awaitable[bool]],
        request: ConnectRequest,
    ) -> None:
        """`has_given_up` says whether the client has stopped waiting for the answer to its offer."""
        self.ice = IceLite(offer.ice, send_to)
        self._link = SecureLink(certificate, offer, self.ice.send)
        self.media = MediaStreams(offer, self.ice, self._link, self._receive_voice)
        self._events = EventChannel(offer.max_message_bytes) if offer.data else None
        self._has_given_up = has_given_up
        self._is_new_call, self._resumes_itself = request.resume_token is None, request.wants_input_acks
        # The first event says whether the call was opened or resumed, or else why not.
        self.first_event: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._connecting: asyncio.Task[None] | None = None
        self._inbox: deque[Message | Voice] = deque()
        self._inbox_bytes = 0
        self._arrived = asyncio.Event()
        self._failure: Exception | None = None
        self._datagrams, self._voice = TokenBucket(_MAX_DATAGRAMS_PER_S), TokenBucket(_MAX_VOICE_BYTES_PER_S)
        self._video_bytes = TokenBucket(_MAX_VIDEO_BYTES_PER_S)

    # For the bridge

    async def receive(self) -> Message | Voice:
        while not self._inbox:
            if self._failure:
                raise self._failure
            self._arrived.clear()
            await self._arrived.wait()
        self._inbox_bytes -= len(message := self._inbox.popleft()) + _MESSAGE_OVERHEAD
        return message

    async def send(self, event: bytes) -> None:
        if not self.first_event.done():
            self.first_event.set_result(event)
            self.media.answered_at = time.monotonic()
            self._connecting = asyncio.create_task(self._connect())
        if self._events:
            await self._events.send(event)

    async def check_connected(self) -> None:
        if await self._has_given_up():
            raise Disconnected("it did not wait for the answer")

    async def ping(self) -> None:
        await self.media.ping()

    async def close(self, reason: Ending | Problem) -> None:
        self.media.playout.pause()
        # After a drain the next gateway sends the last events, and the caller is not heard until it does.
        may_wait = not isinstance(self._failure, Disconnected) and reason is not Ending.GATEWAY_DRAINING
        give_up_at = time.monotonic() + (_LAST_EVENTS_WAIT_S if may_wait else 0)
        while self._owes_events and time.monotonic() < give_up_at:  # noqa: ASYNC110 (SCTP has no event for this)
            await asyncio.sleep(_LAST_EVENTS_POLL_S)
        await cancel([self._connecting] if self._connecting else [])
        await self._link.close()

    # For the port

    def receive_datagram(self, datagram: bytes, address: Address) -> None:
        """From an address that has proved the password. The first byte tells the protocols apart (RFC 7983)."""
        if not self._is_within_budget(datagram):
            return
        if datagram[0] < 4:
            self.ice.receive_answer(datagram, address)
            return
        if 20 <= datagram[0] < 64:
            self._link.receive_dtls(datagram)
        elif not (self._link.is_open and 128 <= datagram[0] < 192 and self.media.receive(datagram)):
            return
        if address != self.ice.selected:
            self.ice.follow(address)

    def tick(self, now: float, frames_elapsed: int) -> None:
        if self._link.is_open:
            self.media.tick(now, frames_elapsed)
            if now - self.media.answered_at > RTC_SILENCE_WAIT_S:
                self.fail(Disconnected("it has fallen silent"))

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def fail(self, failure: Exception) -> None:
        """The bridge learns of it after all that came before."""
        self._failure = self._failure or failure
        self._arrived.set()

    def _is_within_budget(self, datagram: bytes) -> bool:
        if self.media.is_video(datagram):
            return self._video_bytes.try_consume(max(len(datagram), _MIN_VIDEO_PACKET_BYTES))
        return self._datagrams.try_consume(1)

    async def _connect(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RTC_CONNECT_WAIT_S):
                await self.ice.found.wait()
                if await self._link.open(self._adopt, self._note_closed):
                    self.media.answered_at = time.monotonic()
                    return
        log.info("A WebRTC client %s", "failed DTLS" if self.ice.selected else "never reached us: see --webrtc-address")
        if self._is_new_call:
            self._put(_CLOSE_SESSION)
        self.fail(Disconnected("it never connected", Departure.HUNG_UP if self._is_new_call else Departure.DROPPED))

    def _adopt(self, channel: RTCDataChannel) -> None:
        """OpenAI's clients call it `oai-events`, but any name will do."""
        if self._events and not self._events.channel:
            channel.on("message", self._receive_message)
            channel.on("close", self._note_closed)
            self._events.open(channel)

    @property
    def _owes_events(self) -> bool:
        is_opening = self._events is not None and not self._events.channel and self.ice.selected is not None
        return is_opening or (self._link.is_open and self._link.has_unacknowledged)

    def _note_closed(self) -> None:
        """WebRTC has no close codes. A client that resumes also closes to redial, and hangs up by its channel alone."""
        is_channel_alone = self._events is not None and self._events.is_closed and self._link.has_association
        has_hung_up = is_channel_alone or not self._resumes_itself
        self.fail(Disconnected("it closed the connection", Departure.HUNG_UP if has_hung_up else Departure.DROPPED))

    def _receive_message(self, message: str | bytes) -> None:
        advice = "Binary messages are not accepted: send each event as JSON text."
        self._put(message if isinstance(message, str) else Unreadable(message, "binary_frame", advice))

    def _receive_voice(self, voice: Voice) -> None:
        if self._voice.try_consume(len(voice)):
            self._put(voice)
        else:
            self.fail(CallError(_OVERFLOW))

    def _put(self, message: Message | Voice) -> None:
        if self._inbox_bytes > _MAX_INBOX_BYTES:
            self.fail(CallError(_OVERFLOW))
        if not self._failure:
            self._inbox.append(message)
            self._inbox_bytes += len(message) + _MESSAGE_OVERHEAD
            self._arrived.set()
