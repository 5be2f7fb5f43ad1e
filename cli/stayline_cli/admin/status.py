"""`stayline status`: the workers, their load and Redis's health, and what is wrong with them."""

import sys
from collections import Counter
from collections.abc import Iterator

from stayline.domain.limits import MIB
from stayline.store import jobs, overview
from stayline.store.calls import attachment, exports
from stayline.store.calls.records import EXPORT_KINDS
from stayline.store.overview import PoolView
from stayline_cli.admin.connecting import deployment
from stayline_cli.tables import table

RedisInfo = dict[str, str]


async def status(redis_url: str | None) -> None:
    async with deployment(redis_url) as store:
        pools, reports = await overview.pools(store), await overview.redis_reports(store)
        backlog = await exports.backlog(store)
    print(table(("REDIS", "VERSION", "MEMORY", "APPEND-ONLY FILE", "REPLICAS"), *map(_redis_row, reports)))
    if workers := list(_worker_rows(pools)):
        print(f"\n{table(('WORKER', 'HOST', 'MODEL', 'CALLS', 'RESPONSES', 'STATE'), *workers)}")
    if placements := list(_placement_rows(pools)):
        print(f"\n{table(('WORKERS', 'SLOT', 'DEVICE', 'WHY'), *placements)}")
    problems = [*(problem for report in reports for problem in _redis_problems(report)), *_pool_problems(pools)]
    problems += _export_problems(backlog)
    print("", *problems or ["All is well."], sep="\n")
    if problems:
        sys.exit(1)


def _name(report: RedisInfo) -> str:
    return f"{report['run_id'][:8]}" + (f" (port {report['tcp_port']})" if report["tcp_port"] != "0" else "")


def _redis_row(report: RedisInfo) -> tuple[str, ...]:
    used, limit = int(report["used_memory"]) // MIB, int(report["maxmemory"]) // MIB
    version = f"Valkey {report['valkey_version']}" if "valkey_version" in report else report["redis_version"]
    persisted = "on" if report["aof_enabled"] == "1" else "off"
    memory = f"{used} of {limit} MiB" if limit else f"{used} MiB"
    return _name(report), version, memory, persisted, report["connected_slaves"]


def _worker_rows(pools: list[PoolView]) -> Iterator[tuple[str, ...]]:
    jobs_running = {m.id: len(m.running) for pool in pools if pool.kind == "responses" for m in pool.members}
    for pool in pools:
        for member in pool.members if pool.kind == "calls" else ():
            info = member.info
            loads = f"{len(member.running)} of {info.sessions}", f"{jobs_running.get(member.id, 0)} of {info.responses}"
            yield member.id, info.host, pool.model, *loads, "draining" if info.draining else "serving"


def _placement_rows(pools: list[PoolView]) -> Iterator[tuple[str, ...]]:
    """Workers of one host that run a slot in the same place share a row."""
    workers = (member.info for pool in pools if pool.kind == "calls" for member in pool.members)
    counts = Counter((info.host, slot, each) for info in workers for slot, each in info.placements.items())
    for (host, slot, placement), count in counts.items():
        yield f"{count} on {host}", slot, placement.device, placement.reason


def _redis_problems(report: RedisInfo) -> Iterator[str]:
    name, limit = f"Redis {_name(report)}", int(report["maxmemory"])
    share = int(report["used_memory"]) / limit if limit else 0.0
    if share > jobs.JOB_MEMORY_SHARE:
        refused = "calls and responses" if share > attachment.CALL_MEMORY_SHARE else "responses"
        yield f"{name} is {share:.0%} full, so new {refused} are refused: raise its maxmemory, or lower --response-ttl."
    if report["aof_enabled"] != "1" and report["connected_slaves"] == "0":
        yield f"{name} has no append-only file and no replica, so its restart ends every call: set appendonly yes."
    if report.get("aof_last_write_status", "ok") != "ok":
        yield f"{name} cannot write its append-only file, and so takes no writes: look at its disk."


def _pool_problems(pools: list[PoolView]) -> Iterator[str]:
    if not any(pool.slots for pool in pools):
        yield "No worker is serving: start one with `stayline worker`, or see whether it is still loading its models."
    for pool in pools:
        waiting, kind = len(pool.waiting), "audio requests" if pool.kind == "audio" else pool.kind
        if waiting and not pool.slots:
            yield f"The model {pool.model!r} has no worker, and {kind} are waiting for one: {waiting}."
        elif pool.slots and kind == "calls" and pool.pressure >= 1:
            yield f"Every slot of {pool.model!r} is taken, so new calls are refused and none can move: add a worker."
        elif pool.slots and waiting > pool.slots:
            flag = "--max-audio-requests" if pool.kind == "audio" else "--max-responses"
            yield f"{waiting} {kind} are waiting for {pool.model!r}: add a worker, or raise {flag}."


def _export_problems(backlog: exports.Backlog) -> Iterator[str]:
    for kind, count in zip(EXPORT_KINDS, backlog.failing, strict=True):
        if count:
            waiting = f", and {backlog.sound_bytes // MIB} MiB of their audio and images wait in Redis" * (
                kind == "archive"
            )
            yield f"The {kind} fails for {count} calls{waiting}: a gateway's log says why."
