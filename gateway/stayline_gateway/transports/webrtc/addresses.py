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

# A client may have to check them one after another, some 50 ms apart.
_MAX_PORTS = 32
_SETTING = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<host>[^:]+))(?::(?P<ports>[0-9-]+))?")
_PORTS = re.compile(r"(?P<first>[0-9]{1,5})(?:-(?P<last>[0-9]{1,5}))?")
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


def resolve(settings: Sequence[str], udp: socket.socket, mapped_ports: str | None = None) -> list[Address]:
    """Each setting is HOST, HOST:PORT or HOST:FIRST-LAST. A bare HOST has `mapped_ports`, or else the socket's port."""
    usual_ports = _ports(mapped_ports, "--webrtc-mapped-ports") if mapped_ports else [udp.getsockname()[1]]
    found: list[Address] = []
    for setting in settings:
        if not (parts := _SETTING.fullmatch(f"[{setting}]" if _is_ip(setting) else setting)):
            raise StartupError(f"--webrtc-address must be HOST, HOST:PORT or HOST:FIRST-LAST, not {setting!r}.")
        ports = _ports(parts["ports"], "--webrtc-address") if parts["ports"] else usual_ports
        ip = _ip_of(parts["v6"] or parts["host"], udp.family)
        found += [(ip, port) for port in ports]
    return found


def _ports(text: str, flag: str) -> Sequence[int]:
    parts = _PORTS.fullmatch(text)
    first, last = (int(parts["first"]), int(parts["last"] or parts["first"])) if parts else (0, 0)
    if not 0 < first <= last < 1 << 16:
        raise StartupError(f"{flag} has {text!r}, which is no valid port or range of ports.")
    if len(ports := range(first, last + 1)) > _MAX_PORTS:
        raise StartupError(f"{flag} names {len(ports)} ports; the limit is {_MAX_PORTS}.")
    return ports


def _ip_of(host: str, family: int) -> str:
    if _is_ip(host):
        return host
    try:
        ip = str(socket.getaddrinfo(host, 0, family)[0][4][0])
    except (OSError, UnicodeError):
        raise StartupError(f"--webrtc-address names {host!r}, which has no address.") from None
    # Many machines list their own public name as 127.0.1.1.
    if is_loopback(ip) and host.lower().rpartition(".")[2] != "localhost":
        raise StartupError(f"--webrtc-address names {host!r}, which is {ip} here: give this machine's public address.")
    return ip


def guess(udp: socket.socket, asked_host: str, local_host: str) -> list[Address]:
    """Without a setting: the socket's own address, or else those by which the client's HTTP request has come."""
    bound, port = udp.getsockname()[:2]
    if not ipaddress.ip_address(bound).is_unspecified:
        return [(bound, port)]
    return [(host, port) for host in dict.fromkeys((asked_host, local_host)) if _is_ip(host)]


def is_loopback(host: str) -> bool:
    return _is_ip(host) and ipaddress.ip_address(host).is_loopback


def _is_ip(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return "%" not in text and bool(ipaddress.ip_address(text))
    return False
