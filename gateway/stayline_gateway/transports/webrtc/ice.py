"""ICE-lite (RFC 8445) for one client: it finds us, and we send only to where it has proved the call's password."""

import asyncio
import secrets
import time
from collections.abc import Callable

from aioice import stun

from stayline_gateway.transports.webrtc.addresses import Address
from stayline_gateway.transports.webrtc.sdp import Credentials

# A client has one for each of its networks and relays.
_MAX_ADDRESSES = 16
_MAX_OPEN_PROBES = 64
_CHALLENGE_EVERY_S = 0.1


class IceLite:
    def __init__(self, remote: Credentials, send_to: Callable[[bytes, Address], None]) -> None:
        self.local = Credentials(secrets.token_hex(8), secrets.token_hex(16))
        self._remote, self._send_to = remote, send_to
        self.addresses: set[Address] = set()
        self.selected: Address | None = None
        self.found = asyncio.Event()
        self._probes: dict[bytes, tuple[Address, Callable[[], None]]] = {}
        self._challenged_at = 0.0
        self._has_sent = False
        self._tie_breaker = secrets.randbits(64)

    def answer_check(self, request: stun.Message, address: Address) -> bool:
        """Return whether it has proved the password. One that has not gets no reply at all."""
        key = self.local.password.encode()
        if len(self.addresses | {address}) > _MAX_ADDRESSES or not request.check_message_integrity(key):
            return False
        self.addresses.add(address)
        self.selected = self.selected or address
        self.found.set()
        seen_as = {"XOR-MAPPED-ADDRESS": address[:2]}
        response = stun.Message(stun.Method.BINDING, stun.Class.RESPONSE, request.transaction_id, seen_as)
        response.add_message_integrity(key)
        self._send_to(bytes(response), address)
        return True

    def send(self, datagram: bytes) -> None:
        if self.selected:
            self._has_sent = True
            self._send_to(datagram, self.selected)

    def follow(self, address: Address) -> None:
        """The client's media now comes from there. A source can be forged, so ours follows only once it answers."""
        if not self._has_sent:
            # A client with several networks may begin DTLS on another than that of its first check, and an answer
            # that went the other way would be repeated only after a second.
            self.selected = address
        elif (now := time.monotonic()) - self._challenged_at > _CHALLENGE_EVERY_S:
            self._challenged_at = now
            self._probe(address, lambda: setattr(self, "selected", address))

    def probe(self, on_answer: Callable[[], None]) -> None:
        """A consent check (RFC 7675). An answer shows that what was sent before it could reach the client."""
        if self.selected:
            self._probe(self.selected, on_answer)

    def _probe(self, address: Address, on_answer: Callable[[], None]) -> None:
        request = stun.Message(stun.Method.BINDING, stun.Class.REQUEST)
        request.attributes["USERNAME"] = f"{self._remote.ufrag}:{self.local.ufrag}"
        request.attributes |= {"PRIORITY": 1_862_270_975, "ICE-CONTROLLED": self._tie_breaker}
        request.add_message_integrity(self._remote.password.encode())
        self._probes[request.transaction_id] = (address, on_answer)
        if len(self._probes) > _MAX_OPEN_PROBES:
            del self._probes[next(iter(self._probes))]
        self._send_to(bytes(request), address)

    def receive_answer(self, datagram: bytes, address: Address) -> None:
        """The 96 random bits of the transaction id are the proof that the probe has arrived."""
        asked, on_answer = self._probes.pop(datagram[8:20], (None, None))
        if asked == address and on_answer:
            on_answer()
