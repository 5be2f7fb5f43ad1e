"""Counts, on SIGUSR1, what a gateway or a worker is holding."""

import asyncio
import collections
import gc
import signal
import sys

import orjson

from tests.support.waiting import until

PATCH = "from tests.support import census; census.install()"


def install():
    signal.signal(signal.SIGUSR1, _report)


def _report(*_):
    gc.collect()
    kinds = map(type, gc.get_objects())
    held = collections.Counter(kind.__name__ for kind in kinds if str(kind.__module__).startswith("stayline"))
    held["tasks"] = len(asyncio.all_tasks())
    sys.stderr.write(f"census {orjson.dumps(held).decode()}\n")


def take(process):
    def reports():
        return [line.removeprefix("census ") for line in process.log.splitlines() if line.startswith("census ")]

    count = len(reports())
    process.signal(signal.SIGUSR1)
    until(lambda: len(reports()) > count, "the census")
    return collections.Counter(orjson.loads(reports()[-1]))
