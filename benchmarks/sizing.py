"""What one call costs a gateway, a worker and Redis, apart from its models.

Run it as `.venv/bin/python benchmarks/sizing.py`. Each `echo` call speaks and listens without a pause, in 20 ms frames.
The baseline is the same processes without calls.
"""

import asyncio
import random
import time

import psutil
from redis import Redis

from stayline.runtime.tasks import Background
from stayline_cli.chaos.caller import EchoCaller
from stayline_cli.chaos.checker import Tally
from stayline_cli.chaos.testbed import Testbed, open_testbed

CALLS = 40
# The output log and the recording each take a minute to fill.
WARM_UP_S, MEASURE_S = 75, 20


def read(testbed: Testbed, redis: Redis) -> dict[str, float]:
    groups = {"gateway": testbed.gateways.values(), "worker": testbed.workers, "redis": [testbed.redis]}
    info = redis.info()
    found = {"redis MB": info["used_memory"] / 1e6}
    found["redis in, kB/s"], found["redis out, kB/s"] = (
        info[f"total_net_{way}_bytes"] / 1e3 for way in ("input", "output")
    )
    for name, children in groups.items():
        processes = [psutil.Process(child.pid) for child in children]
        found[f"{name} % of a core/s"] = 100 * sum(sum(process.cpu_times()[:2]) for process in processes)
        found[f"{name} process MB"] = sum(process.memory_info().rss for process in processes) / 1e6
    return found


async def measure(testbed: Testbed, redis: Redis) -> dict[str, float]:
    began, before = time.monotonic(), read(testbed, redis)
    await asyncio.sleep(MEASURE_S)
    after, seconds = read(testbed, redis), time.monotonic() - began
    return {name: (value - before[name]) / seconds if name.endswith("/s") else value for name, value in after.items()}


async def main() -> None:
    async with open_testbed(gateways=1, workers=2, slots=CALLS) as testbed, Background() as background:
        redis, tally = Redis.from_url(testbed.redis_url), Tally()
        idle = await measure(testbed, redis)
        for seed in range(CALLS):
            background.spawn(EchoCaller(list(testbed.urls), tally, random.Random(seed)).run())
            await asyncio.sleep(0.02)
        await asyncio.sleep(WARM_UP_S)
        busy = await measure(testbed, redis)
        assert tally.clean, tally
    print(f"{'':<24}{'idle':>10}{f'{CALLS} calls':>10}{'per call':>10}")
    for name in idle:
        label = name.replace("core/s", "core")
        print(f"{label:<24}{idle[name]:>10.1f}{busy[name]:>10.1f}{(busy[name] - idle[name]) / CALLS:>10.2f}")


if __name__ == "__main__":
    asyncio.run(main())
