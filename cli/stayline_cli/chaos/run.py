"""Starts the calls, causes the faults one after another, and reports."""

import asyncio
import contextlib
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import orjson

from stayline.domain.errors import StartupError
from stayline.runtime.tasks import Background
from stayline_cli.chaos import report
from stayline_cli.chaos.caller import EchoCaller
from stayline_cli.chaos.checker import Tally
from stayline_cli.chaos.faults import FAULTS, Fault
from stayline_cli.chaos.testbed import Testbed, open_testbed
from stayline_cli.up.children import Child

# Audio that was already on its way when a fault struck says nothing about recovery.
_IN_FLIGHT_S = 0.3
_BASELINE_S = 3.0
# A call that has heard nothing for this long is lost.
_LOST_AFTER_S = 20.0


@dataclass(frozen=True)
class Plan:
    calls: int
    faults: int
    gateways: int
    workers: int
    seed: int
    only: Sequence[str]


async def run_chaos(plan: Plan, json_file: Path | None) -> None:
    if unknown := set(plan.only) - FAULTS.keys():
        raise StartupError(f"There is no fault {unknown.pop()!r}: choose from {', '.join(FAULTS)}.")
    async with open_testbed(gateways=plan.gateways, workers=plan.workers, calls=plan.calls) as testbed:
        bench = _Bench(plan, testbed)
        await bench.run()
    measured = report.results(plan.calls, bench.tally, bench.gaps)
    print(report.as_text(measured))
    if json_file:
        await asyncio.to_thread(json_file.write_bytes, orjson.dumps(measured, option=orjson.OPT_INDENT_2))
    if not measured["clean"]:
        sys.exit(1)


def schedule(plan: Plan) -> Iterator[tuple[str, float]]:
    """Each fault's kind and the pause before it. Every kind comes once in each shuffled round."""
    rng, round_ = random.Random(plan.seed), list[str]()
    for _ in range(plan.faults):
        round_ = round_ or rng.sample(plan.only or list(FAULTS), len(plan.only or FAULTS))
        yield round_.pop(), rng.uniform(0, 0.5)


class _Bench:
    def __init__(self, plan: Plan, testbed: Testbed) -> None:
        self._plan = plan
        self._testbed = testbed
        self._rng = random.Random(plan.seed)
        self._tasks: dict[EchoCaller, asyncio.Task[None]] = {}
        self._struck_at: dict[EchoCaller, float] = {}
        self.tally = Tally()
        self.gaps = {name: report.Gaps() for name in (report.BASELINE, *FAULTS)}

    @property
    def _callers(self) -> list[EchoCaller]:
        return [caller for caller in self._tasks if not caller.over]

    async def run(self) -> None:
        urls = list(self._testbed.urls)
        async with Background() as background:
            for _ in range(self._plan.calls):
                caller = EchoCaller(self._rng.sample(urls, len(urls)), self.tally, self._rng)
                self._tasks[caller] = background.spawn(caller.run())
                await asyncio.sleep(0.02)
            await self._until_all(lambda caller: caller.heard_at > 0)
            with self._measuring(report.BASELINE, self._callers):
                await asyncio.sleep(_BASELINE_S)

            for number, (name, pause_s) in enumerate(schedule(self._plan), 1):
                await asyncio.sleep(pause_s)
                if not self._callers:
                    break
                print(f"{number}/{self._plan.faults} {name}", file=sys.stderr)
                await self._cause(name, FAULTS[name])

            for caller in self._callers:
                caller.finish()
            await self._until_all(lambda caller: caller.over)

    async def _cause(self, name: str, fault: Fault) -> None:
        victim, hit = await self._choose_victim(fault)
        with self._measuring(name, hit):
            (victim.signal_group if fault.whole_machine else victim.signal)(fault.signal)
            self.gaps[name].faults += 1
            if fault.signal != signal.SIGSTOP:
                status = await victim.wait()
                if fault.signal == signal.SIGTERM and status != 0:
                    self.tally.complaints.append(f"{name} ended with status {status}")
            # A gateway or a worker is replaced only afterwards: the calls must get by with its peers.
            if victim is self._testbed.redis:
                victim.start()
            struck = time.monotonic()
            await self._until_all(lambda caller: caller.heard_at > struck + _IN_FLIGHT_S)
        if fault.strikes:
            self._struck_at |= dict.fromkeys(hit, time.monotonic())
        victim.signal(signal.SIGCONT)
        await self._testbed.restart_and_wait()

    async def _choose_victim(self, fault: Fault) -> tuple[Child, list[EchoCaller]]:
        """Pick a process that has calls. For a crash, wait until its calls' earlier strikes have been cleared."""
        testbed = self._testbed
        while True:
            served: dict[Child | None, list[EchoCaller]] = {}
            for caller in self._callers:
                match fault.target:
                    case "worker":
                        child = await testbed.worker_of(caller.call.session["id"])
                    case "gateway":
                        child = testbed.urls[caller.call.url]
                    case "redis":
                        child = testbed.redis
                served.setdefault(child, []).append(caller)
            # Strikes are cleared by the first commit after the time is up.
            recently = time.monotonic() - 0
            choices = [
                (child, callers)
                for child, callers in served.items()
                if child and not (fault.strikes and any(self._struck_at.get(c, 0) > recently for c in callers))
            ]
            if choices or not served:
                return self._rng.choice(choices or [(testbed.redis, [])])
            await asyncio.sleep(0.25)

    @contextlib.contextmanager
    def _measuring(self, name: str, callers: list[EchoCaller]) -> Iterator[None]:
        for caller in callers:
            caller.longest_wait_s = 0.0
        yield
        self.gaps[name].waits_s += [caller.longest_wait_s for caller in callers if not caller.over]

    async def _until_all(self, condition: Callable[[EchoCaller], bool]) -> None:
        """Wait for every call to meet `condition`, and give up those that do not."""
        deadline = time.monotonic() + _LOST_AFTER_S
        while behind := [caller for caller in self._callers if not condition(caller)]:
            if time.monotonic() > deadline:
                for caller in behind:
                    self._tasks[caller].cancel()
            await asyncio.sleep(0.02)
