"""What goes on in a project while a test changes its containers."""

import asyncio
import contextlib
import random
import re
import time

from stayline.runtime.tasks import Background
from stayline_cli.chaos.callers import EchoCaller
from stayline_cli.chaos.checker import Tally
from tests.support.clients.webrtc import SDP
from tests.support.clients.wire import text_of
from tests.support.waiting import eventually

_CANDIDATE = re.compile(r"a=candidate:.* (\S+) (\d+) typ host\r\n")


@contextlib.asynccontextmanager
async def live_calls(project, count=4):
    """Calls that speak and listen throughout the block, and must get back every sample, once and in order."""
    tally = Tally()
    callers = [EchoCaller([project.url], tally, random.Random(seed), frame_ms=100) for seed in range(count)]
    async with Background() as background:
        tasks = [background.spawn(caller.run()) for caller in callers]
        await all_hear(callers)
        yield callers
        await all_hear(callers)
        for caller in callers:
            caller.finish()
        await asyncio.gather(*tasks)
    assert tally.clean, tally


async def all_hear(callers):
    since = time.monotonic()
    await eventually(lambda: all(caller.heard_at > since for caller in callers), "audio on every call", 60)


def candidates_in(sdp):
    return list(dict.fromkeys((ip, int(port)) for ip, port in _CANDIDATE.findall(sdp)))


async def call_by_first_candidate(rtc, client):
    """Hold a WebRTC call at the first address of its answer alone, as a browser tries that first. Return them all."""
    answer = await client.post("/v1/realtime/calls", content=await rtc.offer(), headers=SDP)
    assert answer.status_code == 201, answer.text
    first = _CANDIDATE.search(answer.text)[0]
    await rtc.peer.take_answer(_CANDIDATE.sub(lambda _: first, answer.text))
    await rtc.until("session.created")
    await rtc.ask("Hello over UDP")
    assert text_of(await rtc.until("response.done")) == "Hello over UDP"
    return candidates_in(answer.text)
