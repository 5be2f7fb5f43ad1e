"""The addresses that an answer names, and the search for the one port of a range that leads to this gateway.

Docker gives each replica some port of a published range, and does not tell it which. A client finds the right one by
trying them all, but that takes it seconds. So the gateway sends a probe to each, and sees which comes back to it.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import Sequence

from stayline_gateway.transports.webrtc.addresses import Address, guess, is_loopback

log = logging.getLogger(__name__)

# The machine that runs the container, which may not be able to reach itself at its public address.
_DOCKER_HOST = "host.docker.internal"
# A port may be published only a moment after its container has started.
_PROBE_WAITS_S = (0.5, 1, 2, 4, 8)


class Candidates:
    def __init__(self, udp: socket.socket, announced: Sequence[Address]) -> None:
        self._udp, self._announced = udp, announced
        ports = {port for _, port in announced}
        has_range = len({ip for ip, _ in announced}) < len(set(announced))
        # Each probe is random, so nobody else can steer the gateway to another port. No protocol of ours begins so.
        self._probes = {b"\xff" + secrets.token_bytes(16): port for port in ports} if has_range else {}
        self._mapped_port: int | None = None

    def for_request(self, asked_host: str, local_host: str) -> list[Address]:
        """The hosts are the one that the client's HTTP request has named, and the one that it has reached."""
        if not self._announced:
            return guess(self._udp, asked_host, local_host)
        if self._mapped_port:
            with_range = {ip for ip, port in self._announced if port == self._mapped_port}
            return [(ip, port) for ip, port in self._announced if port == self._mapped_port or ip not in with_range]
        if all(is_loopback(ip) for ip, _ in self._announced):
            # No probe from a container reaches the loopback ports of a Linux machine, and nor does Firefox. But a
            # client on that machine reaches the container's own address.
            own = [(ip, port) for ip, port in guess(self._udp, "", local_host) if not is_loopback(ip)]
            return [*own, *self._announced]
        return list(self._announced)

    async def find_mapped_port(self) -> None:
        if not self._probes:
            return
        hosts = {ip for ip, _ in self._announced}
        with contextlib.suppress(OSError):
            found = await asyncio.get_running_loop().getaddrinfo(_DOCKER_HOST, 0, family=self._udp.family)
            hosts.add(str(found[0][4][0]))
        # A container's loopback is not that of its clients.
        hosts = {host for host in hosts if not is_loopback(host)}
        for wait_s in _PROBE_WAITS_S:
            for host in hosts:
                self._send_probes(host)
            await asyncio.sleep(wait_s)
            if self._mapped_port:
                return
        log.info("No probe has shown which UDP port leads here, so answers name all %d", len(self._probes))

    def _send_probes(self, host: str) -> None:
        with socket.socket(self._udp.family, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            for probe, port in self._probes.items():
                with contextlib.suppress(OSError):
                    sender.sendto(probe, (host, port))

    def receive_datagram(self, datagram: bytes) -> None:
        """Take one that belongs to no call, and so may be a probe."""
        if not self._mapped_port and (port := self._probes.get(datagram)):
            self._mapped_port = port
            log.info("Clients reach this gateway's UDP port as %d", port)
