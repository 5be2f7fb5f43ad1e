"""However sessions end, nothing of them is left."""

import asyncio
from collections import Counter

from tests.faults.scenes import mid_call
from tests.support import census
from tests.support.engines import DETECTOR_POISON
from tests.support.processes import SCRIPTED
from tests.support.waiting import eventually


async def end_calls_in_every_way(deployment, wires):
    hung_up, dropped, replaced, cancelled = await asyncio.gather(*(mid_call(wires(), deployment.url) for _ in range(4)))
    (successor := wires()).token = replaced.token
    await successor.resume(deployment.url)
    await cancelled.send({"type": "response.cancel"})
    await cancelled.until("response.done")
    hanging, failed = await wires().open(deployment.url), await wires().open(deployment.url)
    await hanging.ask("hang")
    await failed.speak(DETECTOR_POISON)
    await failed.ending()
    await (await wires().dial(deployment.url, resume_token="nonsense")).ending()
    (await wires().dial(deployment.url)).drop()
    await hung_up.hang_up()
    await replaced.ending()
    for wire in (dropped, successor, cancelled, hanging):
        wire.drop()
    await eventually(lambda: not deployment.redis.client.keys("*sess_*"), "every key of the sessions to expire")


async def test_no_key_task_or_buffer(deployment, wires):
    deployment.expects_traceback = True
    deployment.shorten(LOST_TAIL_S=1).patch += f"\n{census.PATCH}"
    deployment.start(
        engine=SCRIPTED, worker_flags=("--detach-grace", 0.2, "--resume-window", 0.5), gateway_flags=("--call-ttl", 1)
    )
    processes = (*deployment.gateways, *deployment.workers)
    before = [census.take(process) for process in processes]
    await end_calls_in_every_way(deployment, wires)

    # A process keeps the readers that it has needed: one, and a second for two sockets on one session.
    readers = {"Reader", "Tail", "Channel", "Link", "tasks"}
    for process, held in zip(processes, before, strict=True):
        excesses = []

        def is_clean(process=process, held=held, excesses=excesses):
            # The link for plain reads and the tenant's rate limit are made when they are first needed.
            grown = census.take(process) - held - Counter(Link=1, TokenBucket=1)
            excesses.append({name: n for name, n in grown.items() if name not in readers or n > grown["Reader"]})
            return not excesses[-1]

        try:
            await eventually(is_clean, patience_s=10)
        finally:
            assert excesses[-1] == {}  # Another census could meet a poll of Redis in flight.
    assert not deployment.redis.client.keys("*:owned:*") + deployment.redis.client.keys("*:pool:*")
