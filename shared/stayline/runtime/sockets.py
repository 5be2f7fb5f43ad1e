"""Sockets to listen on."""

import contextlib
import errno
import socket

from stayline.domain.errors import StartupError
from stayline.domain.limits import SEND_WAIT_S


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except UnicodeError:
        raise StartupError(f"Cannot listen on {host!r}: that is neither an address nor a host's name.") from None
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(f"Port {port} on {host} is taken: stop what uses it, or pass another {flag}.") from None
        raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Without this, a closed socket with output that its client never takes would linger for good.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2 * SEND_WAIT_S * 1000))
    return listener


def free_ports(host: str, count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server((host, 0))).getsockname()[1] for _ in range(count)]
