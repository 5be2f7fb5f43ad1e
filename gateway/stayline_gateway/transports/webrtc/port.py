"""The gateway's one UDP port, and the one clock that sends every call's next frame."""

import asyncio
import contextlib
import datetime
import logging
import socket
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Self

from aioice import stun
from aiortc import RTCCertificate

from stayline.domain.errors import CallError, Problem
from stayline.runtime.tasks import Background
from stayline_gateway import metrics
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.store_errors import INTERNAL_ERROR
from stayline_gateway.transports.webrtc.addresses import Address, is_loopback
from stayline_gateway.transports.webrtc.candidates import Candidates
from stayline_gateway.transports.webrtc.rtp import FRAME_MS
from stayline_gateway.transports.webrtc.sdp import read_offer, write_answer
from stayline_gateway.transports.webrtc.transport import WebRtcTransport

log = logging.getLogger(__name__)

_FRAME_S = FRAME_MS / 1000
# Frames that are late by less are sent in a burst, which a client's jitter buffer absorbs.
_MAX_LATE_FRAMES = 10
_BINDING_REQUEST, _SHORTEST_DATAGRAM = b"\x00\x01", 12
# An address stays with a call for this long after its last answer, so that a forged source cannot take it away.
_ADDRESS_HOLD_S = 1.0
_MAX_UNSENT_BYTES = 1 << 20
_LOOPBACK_ONLY = Problem(
    "webrtc_unsupported",
    "Firefox makes no WebRTC connection to a loopback address, and this gateway has no other. Use a WebSocket or"
    " another browser, or serve on another address: see --host and --webrtc-address.",
    "server_error",
)


class MediaPort(asyncio.DatagramProtocol):
    def __init__(self, udp: socket.socket, announced: Sequence[Address], max_calls: int) -> None:
        self._udp, self._candidates, self._max_calls = udp, Candidates(udp, announced), max_calls
        self._by_ufrag: dict[str, WebRtcTransport] = {}
        self._by_address: dict[Address, WebRtcTransport] = {}
        self._certificate = RTCCertificate.generateCertificate()
        self._has_calls = asyncio.Event()
        self._socket: Any  # A datagram transport, whose type lacks `get_write_buffer_size`.

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        self._socket, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, sock=self._udp)
        with contextlib.closing(self._socket):
            async with Background() as background:
                background.spawn(self._keep_time())
                background.spawn(self._candidates.find_mapped_port())
                yield self

    def accept(
        self, sdp: str, hosts: tuple[str, str], has_given_up: Callable[[], Awaitable[bool]], request: ConnectRequest
    ) -> tuple[WebRtcTransport, str]:
        """Return a transport and its answer. `hosts` are the one that the request named and the one it reached."""
        if len(self._by_ufrag) >= self._max_calls:
            message = f"This gateway holds its {self._max_calls} WebRTC calls: try again, for another gateway."
            raise CallError(Problem("gateway_full", message, "server_error"))
        offer, candidates = read_offer(sdp), self._candidates.for_request(*hosts)
        if not offer.reaches_loopback and all(is_loopback(ip) for ip, _ in candidates):
            raise CallError(_LOOPBACK_ONLY)
        if self._certificate.expires - datetime.datetime.now(datetime.UTC) < datetime.timedelta(days=1):
            self._certificate = RTCCertificate.generateCertificate()
        call = WebRtcTransport(offer, self._certificate, self._send, has_given_up, request)
        fingerprint = next(each.value for each in self._certificate.getFingerprints() if each.algorithm == "sha-256")
        answer = write_answer(offer, call.ice.local, fingerprint, call.media.sender.ssrc, candidates)
        self._by_ufrag[call.ice.local.ufrag] = call
        self._has_calls.set()
        metrics.RTC_CALLS.inc()
        return call, answer

    def release(self, call: WebRtcTransport) -> None:
        del self._by_ufrag[call.ice.local.ufrag]
        for address in call.ice.addresses:
            if self._by_address.get(address) is call:
                del self._by_address[address]
        metrics.RTC_CALLS.dec()

    def datagram_received(self, data: bytes, addr: Any) -> None:
        if data.startswith(_BINDING_REQUEST):
            self._receive_check(data, addr)
        elif len(data) >= _SHORTEST_DATAGRAM and (call := self._by_address.get(addr)):
            _guarded(call, call.receive_datagram, data, addr)
        else:
            self._candidates.receive_datagram(data)

    def _receive_check(self, data: bytes, address: Address) -> None:
        try:
            request = stun.parse_message(data)
        except (ValueError, struct.error):
            return
        call = self._by_ufrag.get(request.attributes.get("USERNAME", "").partition(":")[0])
        holder = self._by_address.get(address, call)
        if holder and holder is not call and time.monotonic() - holder.media.answered_at < _ADDRESS_HOLD_S:
            return
        if call and call.ice.answer_check(request, address):
            self._by_address[address] = call

    def _send(self, datagram: bytes, address: Address) -> None:
        if not self._socket.is_closing() and self._socket.get_write_buffer_size() < _MAX_UNSENT_BYTES:
            self._socket.sendto(datagram, address)

    async def _keep_time(self) -> None:
        while await self._has_calls.wait():
            due_at = time.monotonic()
            while self._by_ufrag:
                late = int(((now := time.monotonic()) - due_at) / _FRAME_S)
                frames = 1 + late if late > _MAX_LATE_FRAMES else 1
                for call in self._by_ufrag.values():
                    _guarded(call, call.tick, now, frames)
                due_at += frames * _FRAME_S
                await asyncio.sleep(due_at - time.monotonic())
            self._has_calls.clear()


def _guarded(call: WebRtcTransport, step: Callable[..., None], *args: object) -> None:
    """All calls share the port's tasks, so one call's failure must not end them."""
    try:
        step(*args)
    except Exception:
        if not call.has_failed:
            log.exception("A WebRTC connection failed")
        call.fail(CallError(INTERNAL_ERROR))
