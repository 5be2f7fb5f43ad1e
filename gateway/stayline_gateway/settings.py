"""A gateway's flags, and the check that they do not expose it without a key."""

import ipaddress
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stayline.domain.errors import StartupError


@dataclass(frozen=True)
class RecordSettings:
    call_ttl: float = 86_400
    archive: str | None = None
    record: bool = False
    archive_retention_days: float | None = None
    # In MiB, for each shard.
    max_archive_backlog: int = 256
    webhook_url: str | None = field(default=None, repr=False)
    webhook_secret: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True)
class PhoneSettings:
    public_url: str | None = None
    twilio_auth_token: Sequence[str] = field(default=(), repr=False)
    telnyx_public_key: Sequence[str] = ()
    asterisk_password: Sequence[str] = field(default=(), repr=False)
    ring_timeout: float = 30
    # For calls that go out. The numbers are as `dial_pattern` gives them.
    allow_dial: Sequence[str] = ()
    max_dial_rate: int = 30
    dial_timeout: int = 45
    twilio_account_sid: str | None = None
    twilio_api_url: str = "https://api.twilio.com"
    telnyx_api_key: str | None = field(default=None, repr=False)
    telnyx_account_sid: str | None = None
    telnyx_application_sid: str | None = None
    telnyx_api_url: str = "https://api.telnyx.com"
    asterisk_api_url: str | None = None


@dataclass(frozen=True)
class GatewaySettings:
    redis_url: str = field(repr=False)
    host: str
    port: int
    api_key: Sequence[str] = field(repr=False)
    allow_keyless: bool
    allow_origin: Sequence[str]
    max_sessions_per_key: int
    max_request_rate: float
    max_event_rate: float
    max_audio_rate: float
    response_ttl: float
    max_gather_ms: int
    # How long `/readyz` fails before the drain begins, for the load balancer to notice.
    drain_delay: float
    # How long after that a phone or WebRTC call may wait for a quiet moment in which to move.
    drain_timeout: float = 0
    balancer_url: str | None = None
    # None for the same number as `port`.
    webrtc_port: int | None = None
    webrtc_address: Sequence[str] = ()
    webrtc_mapped_ports: str | None = None
    max_webrtc_calls: int = 0
    tenants: Path | None = None
    allow_host: Sequence[str] = ()
    trusted_proxies: Sequence[str] = ()
    default_model: str | None = None
    metrics_host: str = "127.0.0.1"
    gateway_metrics_port: int | None = None
    encryption_key: Sequence[str] = field(default=(), repr=False)
    agent: Sequence[str] = ()
    allow_tool_url: Sequence[str] = ()
    # The STAYLINE_SECRET_ variables, by the rest of their names.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def check_exposure(
    listener: socket.socket, *, has_keys: bool, allow_keyless: bool, public_url: str | None = None
) -> None:
    if public_url and not has_keys:
        raise StartupError("At --public-url, anyone could read and transfer your calls: set --api-key or --tenants.")
    if not (has_keys or allow_keyless or is_loopback(listener)):
        address = listener.getsockname()[0]
        raise StartupError(f"On {address}, anyone who reaches the port could call: set --api-key, or --allow-keyless.")
