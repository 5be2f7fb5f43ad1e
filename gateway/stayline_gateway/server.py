"""A gateway process: its listening socket, uvicorn's settings, and the order in which it stops."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import signal
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import uvicorn
from fastapi import FastAPI

from stayline.domain.errors import Problem
from stayline.domain.limits import MAX_FRAME_BYTES, PING_EVERY_S, PONG_WAIT_S
from stayline.runtime.sockets import listen
from stayline.runtime.tasks import Background, pause
from stayline.store.redis.shards import open_store
from stayline_gateway.app import Gateway
from stayline_gateway.drain import Drain
from stayline_gateway.http.job_reader import FINISH_WAIT_S
from stayline_gateway.settings import GatewaySettings, PhoneSettings, RecordSettings, check_exposure, is_loopback
from stayline_gateway.transports.phone.agents import Directory
from stayline_gateway.transports.webrtc import addresses
from stayline_gateway.transports.webrtc.routes import NOT_INSTALLED, TURNED_OFF
from stayline_gateway.transports.websocket.transport import PingingProtocol

if TYPE_CHECKING:
    from stayline_gateway.transports.webrtc.port import MediaPort

log = logging.getLogger(__name__)

# How long connections have for their last writes, once they may wait no longer.
_CLOSE_WAIT_S = 3


class _GatewayServer(uvicorn.Server):
    # `serve` handles the signals: uvicorn would close the sockets before their input is written.
    capture_signals = contextlib.nullcontext  # type: ignore[assignment]


async def serve(settings: GatewaySettings, records: RecordSettings, phone: PhoneSettings, directory: Directory) -> None:
    """Serve until SIGTERM, and drain after `drain_delay`; or until SIGINT, and drain without any wait."""
    with listen(settings.host, settings.port) as listener:
        has_keys = bool(settings.api_key or settings.tenants)
        check_exposure(listener, has_keys=has_keys, allow_keyless=settings.allow_keyless, public_url=phone.public_url)
        os.umask(0o077)  # The only files that a gateway makes are the archive's.
        media_port = _media_port(settings, listener.getsockname()[1])
        async with media_port as media, open_store(settings.redis_url) as store, Background() as background:
            is_private = is_loopback(listener) and not phone.public_url
            gateway = Gateway(store, settings, records, media, phone, directory, serves_metrics=is_private)
            await gateway.start()
            background.spawn(gateway.run_background_work())
            if port := settings.gateway_metrics_port:
                own_listener = listen(settings.metrics_host, port, "--gateway-metrics-port")
                background.spawn(_GatewayServer(_uvicorn_config(gateway.monitoring)).serve([own_listener]))
            server = _GatewayServer(_uvicorn_config(gateway.app))
            interrupted = asyncio.Event()

            def interrupt() -> None:
                interrupted.set()
                gateway.drain.overdue.set()
                gateway.stopping.set()

            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, gateway.stopping.set)
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
            serving = background.spawn(server.serve([listener]))
            log.info("Gateway listens on %s:%d", *listener.getsockname()[:2])
            await gateway.stopping.wait()
            await pause(interrupted, settings.drain_delay)
            if settings.balancer_url:
                background.spawn(gateway.drain.hurry_if_last(settings.balancer_url))
            asyncio.get_running_loop().call_later(settings.drain_timeout, gateway.drain.overdue.set)
            ends = [background.spawn(gateway.drain.run()), background.spawn(_until_out_of_time(gateway.drain))]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            server.should_exit = True
            await serving


async def _until_out_of_time(drain: Drain) -> None:
    """Return when a drain has had its time for jobs, for quiet moments, and then for the last writes."""
    await asyncio.sleep(FINISH_WAIT_S)
    await drain.overdue.wait()
    await asyncio.sleep(_CLOSE_WAIT_S)


def _media_port(settings: GatewaySettings, tcp_port: int) -> "AbstractAsyncContextManager[MediaPort | Problem]":
    if not settings.max_webrtc_calls:
        return contextlib.nullcontext(TURNED_OFF)
    if not importlib.util.find_spec("aiortc"):
        return contextlib.nullcontext(NOT_INSTALLED)
    from stayline_gateway.transports.webrtc.port import MediaPort

    udp = addresses.bind(settings.host, settings.webrtc_port, tcp_port)
    log.info("WebRTC is on UDP port %d", udp.getsockname()[1])
    announced = addresses.resolve(settings.webrtc_address, udp, settings.webrtc_mapped_ports)
    return MediaPort(udp, announced, settings.max_webrtc_calls).serving()


def _uvicorn_config(app: FastAPI) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        lifespan="off",
        ws=PingingProtocol,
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
        # uvicorn would believe any X-Forwarded-For from this machine. `TrustedProxies` reads that header.
        proxy_headers=False,
        # Longer than a load balancer's idle timeout, so that it never reuses a connection just as we close it.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
