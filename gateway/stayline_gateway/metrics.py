"""A gateway's Prometheus metrics."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest

from stayline.store.overview import PoolView

_REGISTRY = CollectorRegistry()
ProcessCollector(registry=_REGISTRY)

CALLS = Gauge("stayline_gateway_calls", "Calls whose socket is on this gateway.", registry=_REGISTRY)
OPENED = Counter("stayline_gateway_calls_opened", "New calls.", ["dialect"], registry=_REGISTRY)
RESUMES = Counter("stayline_gateway_resumes", "Calls that were resumed here.", registry=_REGISTRY)
STALE = Counter("stayline_gateway_stale_dropped", "Events that an interruption overtook.", registry=_REGISTRY)
ERRORS = Counter(
    "stayline_gateway_errors", "Refused requests, and sockets that ended in error.", ["code"], registry=_REGISTRY
)

_REDIS_UP = Gauge("stayline_redis_up", "Whether every shard has answered this scrape.", registry=_REGISTRY)
_POOL = {
    name: Gauge(f"stayline_pool_{name}", f"{meaning}, over all workers.", ["model", "kind"], registry=_REGISTRY)
    for name, meaning in {
        "slots": "How many can run at once",
        "running": "How many are running",
        "waiting": "How many need a worker",
        "pressure": "Those running and waiting, as a share of the slots",
    }.items()
}


def exposition(pools: Sequence[PoolView] | None) -> bytes:
    """`pools` is None if Redis has not answered."""
    _REDIS_UP.set(pools is not None)
    for gauge in _POOL.values():
        gauge.clear()
    for pool in pools or ():
        values = {"slots": pool.slots, "running": pool.running, "waiting": len(pool.waiting), "pressure": pool.pressure}
        for name, value in values.items():
            _POOL[name].labels(pool.model, pool.kind).set(value)
    return generate_latest(_REGISTRY)
