"""The gateway's one UDP socket, and the addresses at which clients are told to reach it."""

import contextlib
import ipaddress
import logging
import re
import socket
from collections.abc import Sequence

from stayline.domain.errors import StartupError

log = logging.getLogger(__name__)

Address = tuple[str, int]

# A client checks its candidates one after another, some 50 ms apart.
MAX_CANDIDATES = 32
_SETTING = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<host>[^:]+))(?::(?P<first>[0-9]{1,5})(?:-(?P<last>[0-9]{1,5}))?)?")
_RECEIVE_BUFFER_BYTES = 1 << 20


def bind(host: str, port: int | None, default_port: int) -> socket.socket:
    """A port that was asked for must be free. In place of the default, any other will do."""
    family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM)[0]
    udp = socket.socket(family, socket.SOCK_DGRAM)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
    try:
        udp.bind((address[0], port or default_port))
    except OSError as error:
        if port:
            udp.close()
            raise StartupError(f"Cannot use UDP port {port} on {host}: {error.strerror}. See --webrtc-port.") from None
        udp.bind((address[0], 0))
        log.warning("UDP port %d is taken, so WebRTC uses %d", default_port, udp.getsockname()[1])
    return udp


def resolve(settings: Sequence[str], udp: socket.socket) -> list[Address]:
    """Each setting is HOST, HOST:PORT or HOST:FIRST-LAST."""
    found: list[Address] = []
    for setting in settings:
        if not (parts := _SETTING.fullmatch(f"[{setting}]" if _is_ip(setting) else setting)):
            raise StartupError(f"--webrtc-address must be HOST, HOST:PORT or HOST:FIRST-LAST, not {setting!r}.")
        first = int(parts["first"] or udp.getsockname()[1])
        if not 0 < first <= (last := int(parts["last"] or first)) < 1 << 16:
            raise StartupError(f"--webrtc-address {setting!r} has no valid port or range of ports.")
        host = parts["v6"] or parts["host"]
        try:
            ip = host if _is_ip(host) else str(socket.getaddrinfo(host, 0, udp.family)[0][4][0])
        except (OSError, UnicodeError):
            raise StartupError(f"--webrtc-address names {host!r}, which has no address.") from None
        found += [(ip, port) for port in range(first, last + 1)]
    if len(found) > MAX_CANDIDATES:
        raise StartupError(f"--webrtc-address names {len(found)} ports; the limit is {MAX_CANDIDATES}.")
    return found


def guess(udp: socket.socket, asked_host: str, local_host: str) -> list[Address]:
    """Without a setting: the socket's own address, or else those by which the client's HTTP request has come."""
    bound, port = udp.getsockname()[:2]
    if not ipaddress.ip_address(bound).is_unspecified:
        return [(bound, port)]
    return [(host, port) for host in dict.fromkeys((asked_host, local_host)) if _is_ip(host)]


def _is_ip(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return "%" not in text and bool(ipaddress.ip_address(text))
    return False
