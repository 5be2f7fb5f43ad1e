"""A gateway's Prometheus metrics."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from stayline.store.calls.exports import Backlog
from stayline.store.calls.records import EXPORT_KINDS
from stayline.store.overview import PoolView

_REGISTRY = CollectorRegistry()
ProcessCollector(registry=_REGISTRY)

CALLS = Gauge("stayline_gateway_calls", "Calls whose socket is on this gateway.", registry=_REGISTRY)
SIDEBANDS = Gauge("stayline_gateway_sidebands", "Sidebands whose socket is on this gateway.", registry=_REGISTRY)
EXPORT_FAILURES = Counter(
    "stayline_gateway_chore_failures", "Failed attempts to archive, notify or trace.", ["kind"], registry=_REGISTRY
)
OPENED = Counter("stayline_gateway_calls_opened", "New calls.", ["dialect"], registry=_REGISTRY)
RESUMES = Counter("stayline_gateway_resumes", "Calls that were resumed here.", registry=_REGISTRY)
STALE = Counter("stayline_gateway_stale_dropped", "Events that an interruption overtook.", registry=_REGISTRY)
ERRORS = Counter(
    "stayline_gateway_errors", "Refused requests, and sockets that ended in error.", ["code"], registry=_REGISTRY
)
PHONE_CALLS = Counter(
    "stayline_gateway_phone_calls", "Phone calls, by how their ringing ended.", ["outcome"], registry=_REGISTRY
)
DIALS = Counter("stayline_gateway_dials", "Calls placed, by how their ringing ended.", ["outcome"], registry=_REGISTRY)
TRANSFERS = Counter("stayline_gateway_transfers", "Transfers, by how they ended.", ["outcome"], registry=_REGISTRY)

RTC_CALLS = Gauge("stayline_gateway_webrtc_calls", "WebRTC connections on this gateway.", registry=_REGISTRY)
RTP_PACKETS = Counter(
    "stayline_gateway_rtp_packets", "RTP packets, lost ones included.", ["direction"], registry=_REGISTRY
)
RTP_LOST = Counter(
    "stayline_gateway_rtp_packets_lost", "RTP packets that never came, or too late.", ["direction"], registry=_REGISTRY
)
RTP_JITTER = Histogram(
    "stayline_gateway_rtp_jitter_seconds",
    "Interarrival jitter, with each RTCP report.",
    ["direction"],
    buckets=(0.005, 0.01, 0.02, 0.04, 0.08, 0.16),
    registry=_REGISTRY,
)
VIDEO_FRAMES_DECODED = Counter(
    "stayline_gateway_video_frames_decoded", "Frames of WebRTC video that were decoded.", registry=_REGISTRY
)
VIDEO_FRAMES_SHOWN = Counter(
    "stayline_gateway_video_frames_shown", "Frames of WebRTC video that went to a call.", registry=_REGISTRY
)

TENANTS_FILE_VALID = Gauge(
    "stayline_gateway_tenants_file_valid", "0 while a change to --tenants is refused.", registry=_REGISTRY
)
ARCHIVE_WRITABLE = Gauge(
    "stayline_gateway_archive_writable", "0 while the archive's folder cannot be written.", registry=_REGISTRY
)
TENANTS_FILE_VALID.set(1)
ARCHIVE_WRITABLE.set(1)

_REDIS_UP = Gauge("stayline_redis_up", "Whether every shard has answered this scrape.", registry=_REGISTRY)
_FAILING = Gauge(
    "stayline_chores_failing", "Calls for which the latest attempt has failed.", ["kind"], registry=_REGISTRY
)
_BACKLOG = Gauge(
    "stayline_archive_backlog_bytes", "Sound and images in Redis that wait for the archive.", registry=_REGISTRY
)
_POOL = {
    name: Gauge(f"stayline_pool_{name}", f"{meaning}, over all workers.", ["model", "kind"], registry=_REGISTRY)
    for name, meaning in {
        "slots": "How many can run at once",
        "running": "How many are running",
        "waiting": "How many need a worker",
        "pressure": "Those running and waiting, as a share of the slots",
    }.items()
}


def exposition(pools: Sequence[PoolView] | None, backlog: Backlog | None = None) -> bytes:
    """`pools` is None if Redis has not answered."""
    _REDIS_UP.set(pools is not None)
    if backlog:
        _BACKLOG.set(backlog.sound_bytes)
        for kind, count in zip(EXPORT_KINDS, backlog.failing, strict=True):
            _FAILING.labels(kind).set(count)
    for gauge in _POOL.values():
        gauge.clear()
    for pool in pools or ():
        values = {"slots": pool.slots, "running": pool.running, "waiting": len(pool.waiting), "pressure": pool.pressure}
        for name, value in values.items():
            _POOL[name].labels(pool.model, pool.kind).set(value)
    return generate_latest(_REGISTRY)
