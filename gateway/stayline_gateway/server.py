"""A gateway process: its listening socket, uvicorn's settings, and the order in which it stops."""

import asyncio
import contextlib
import errno
import logging
import signal
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import uvicorn

from stayline.errors import StartupError
from stayline.limits import MAX_FRAME_BYTES, PING_EVERY_S, PONG_WAIT_S, SEND_WAIT_S
from stayline.store.shards import open_store
from stayline.tasks import Background, pause
from stayline_gateway.app import Gateway
from stayline_gateway.responses.routes import FINISH_WAIT_S

log = logging.getLogger(__name__)

_CLOSE_WAIT_S = FINISH_WAIT_S + 2


@dataclass(frozen=True)
class GatewaySettings:
    redis_url: str = field(repr=False)
    host: str
    port: int
    api_keys: Sequence[str] = field(repr=False)
    # How long `/readyz` fails before sockets are closed, for the load balancer to notice.
    drain_delay_s: float
    response_ttl_s: float


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(f"Port {port} on {host} is taken: stop what uses it, or pass another --port.") from None
        raise StartupError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # Without it, a closed socket with output that its client never takes would linger for good.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(2 * SEND_WAIT_S * 1000))
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `serve` handles them: uvicorn would close the sockets before their input is written.


async def serve(settings: GatewaySettings) -> None:
    """Serve until SIGTERM, which drains, or SIGINT, which drains without the delay."""
    with listen(settings.host, settings.port) as listener:
        async with open_store(settings.redis_url) as store, Background() as background:
            gateway = Gateway(store, settings.api_keys, settings.response_ttl_s)
            server = _Server(_uvicorn_config(gateway))
            stopping, hurry = asyncio.Event(), asyncio.Event()

            def stop(*events: asyncio.Event) -> None:
                for event in events:
                    event.set()

            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop, stopping)
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop, stopping, hurry)
            serving = background.spawn(server.serve([listener]))
            log.info("Gateway listens on %s:%d", *listener.getsockname()[:2])
            await stopping.wait()

            gateway.accepting = False
            await pause(hurry, settings.drain_delay_s)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(gateway.drain(), _CLOSE_WAIT_S)
            server.should_exit = True
            await serving


def _uvicorn_config(gateway: Gateway) -> uvicorn.Config:
    return uvicorn.Config(
        gateway.app,
        lifespan="off",
        ws="websockets-sansio",
        ws_max_size=MAX_FRAME_BYTES,
        ws_ping_interval=PING_EVERY_S,
        ws_ping_timeout=PONG_WAIT_S,
        # Base64 audio shrinks by a quarter at best, for much CPU and memory per socket.
        ws_per_message_deflate=False,
        # Below warnings uvicorn logs each URL, and a resume's URL holds its token.
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
