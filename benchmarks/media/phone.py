"""SIP calls through a real Asterisk and the balancer of `compose.yaml`: their first audio, and their gaps at faults.

Run it as `.venv/bin/python -m benchmarks.media.phone`, after `.venv/bin/python scripts/asterisk.py`. The engine answers
at once, in tones, and all is timed by the RTP packets that the caller gets.
"""

import argparse
import asyncio
import contextlib
import itertools
import signal
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from stayline.runtime.tasks import Background
from stayline_cli.caller.microphone import Pace
from stayline_cli.chaos import tones
from tests.support.calls import Api, Sideband, bearer
from tests.support.clients.phones import PHONE_FLAGS, Handset
from tests.support.clients.sip import Asterisk, SipPhone
from tests.support.clients.wire import AUDIO_DELTA, Wire, append
from tests.support.processes import SCRIPTED, Deployment, Process
from tests.support.servers.balancer import Balancer, balanced
from tests.support.waiting import eventually

Found = dict[str, list[float]]
# Or the echo would begin with silence.
AGENT = "session: {audio: {input: {turn_detection: {type: server_vad, prefix_padding_ms: 0}}}}"
SETTINGS = {
    "audio": {
        "input": {"format": {"type": "audio/pcmu"}, "turn_detection": {"type": "server_vad", "prefix_padding_ms": 0}}
    }
}
SIGNALS = {"kill": signal.SIGKILL, "drain": signal.SIGTERM, "freeze": signal.SIGSTOP}
FAULTS = [*itertools.product(("gateway", "worker"), SIGNALS), ("redis", "kill")]


async def speak(handset: Handset, turn: int) -> float:
    """Return when the last frame was sent. Each turn meets the detector's frames at another phase."""
    await asyncio.sleep(1.5 + turn % 8 * 0.02)
    handset.say(tones.say(range(3)))
    while handset.unsaid:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    return time.monotonic()


async def first_audio(pbx: Asterisk, balancer: Balancer, turns: int, found: Found) -> None:
    async def stream() -> None:
        pace = Pace()
        while True:
            await wire.send(append(microphone.next_frame()))
            await pace.next_frame()

    wire, microphone = await Wire().open(balancer.url, SETTINGS, headers=bearer()), Handset()
    async with SipPhone(pbx) as phone, Background() as background:
        background.spawn(stream())
        await phone.ring().outcome()
        for turn in range(turns):
            ended = await speak(phone.handset, turn)
            await eventually(lambda ended=ended: phone.handset.word_times and phone.handset.word_times[-1] > ended)
            found["first audio: SIP"].append(next(at for at in phone.handset.word_times if at > ended) - ended)
            ended = await speak(microphone, turn)
            await wire.until(AUDIO_DELTA)
            found["first audio: WebSocket"].append(time.monotonic() - ended)
            await wire.until("response.done")
    await wire.send({"type": "session.close"})


async def busiest(deployment: Deployment, kind: str, holders: dict[str, bytes]) -> Process:
    if kind == "worker":
        return max(deployment.workers, key=lambda worker: [*holders.values()].count(worker.id.encode()))
    texts = {gateway: await Api(gateway).metrics() for gateway in deployment.gateways}
    calls = {each: float(text.partition("\nstayline_gateway_calls ")[2].split()[0]) for each, text in texts.items()}
    return max(calls, key=calls.get) if kind == "gateway" else deployment.redis


async def cause(
    deployment: Deployment, balancer: Balancer, phones: dict[str, SipPhone], fault: tuple[str, str]
) -> list[float]:
    """Return the longest gap of each call that the fault has hit."""

    def holders() -> dict[str, bytes]:
        field = {"gateway": "attachment", "worker": "owner", "redis": "tenant"}[kind]
        return {call_id: deployment.redis.client.hget(f"sl:{{0}}:{call_id}", field) for call_id in phones}

    def all_hear(since: float) -> bool:
        return all(phone.got("BYE") or phone.handset.word_times[-1] > since for phone in phones.values())

    kind, how = fault
    victim = await busiest(deployment, kind, holders())
    before, began = holders(), time.monotonic()
    victim.signal(SIGNALS[how])
    if how == "freeze":
        await asyncio.sleep(6)
        victim.signal(signal.SIGCONT)
    else:
        await eventually(lambda: not victim.alive)
        await asyncio.sleep(0 if kind == "redis" else 1)
        await asyncio.to_thread(victim.start)
    if kind != "redis":
        await asyncio.sleep(1)
        await asyncio.to_thread(victim.ready)
    await eventually(lambda: balancer.phone_gateways() == len(deployment.gateways))
    await asyncio.sleep(1)
    ended = time.monotonic()
    await eventually(lambda: all_hear(ended), patience_s=90)
    hit = [call_id for call_id, holder in holders().items() if kind == "redis" or holder != before[call_id]]
    return [longest_gap(phones[call_id].handset, began) for call_id in hit]


def longest_gap(handset: Handset, since: float) -> float:
    return float(np.diff([at for at in handset.word_times if at > since - 0.3]).max(initial=0))


async def faults(
    deployment: Deployment, pbx: Asterisk, balancer: Balancer, calls: int, count: int, found: Found
) -> str:
    phones = {}
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(calls):
            await (phone := await stack.enter_async_context(SipPhone(pbx))).ring().outcome()
            phones[call_id := (await Api(balancer).ids())[0]] = phone
            await (backend := await Sideband().join(balancer.url, call_id)).ask("sing 5000")
            await phone.handset.until_word(0)
            await backend.hang_up()
        began = time.monotonic()
        await asyncio.sleep(5)
        found["gap: no fault"] = [longest_gap(phone.handset, began) for phone in phones.values()]
        for fault in itertools.islice(itertools.cycle(FAULTS), count):
            found["gap: {}, {}".format(*fault)] += await cause(deployment, balancer, phones, fault)
        ears = [phone.handset.ear for phone in phones.values()]
        skipped = sum(len(ear.skipped(range(ear.latest))) for ear in ears)
        repeated = sum(len(ear.repeated(range(ear.latest))) for ear in ears)
        dropped = sum(bool(phone.got("BYE")) for phone in phones.values())
    words = sum(ear.latest for ear in ears)
    return f"{calls} calls, {count} faults, {dropped} dropped. Of {words} words, {skipped} skipped, {repeated} repeated"


async def main(deployment: Deployment, balancer: Balancer, arguments: argparse.Namespace) -> None:
    pbx, found = deployment.add(Asterisk(deployment.folder, balancer)).ready(), defaultdict(list)
    await first_audio(pbx, balancer, arguments.turns, found)
    verdict = await faults(deployment, pbx, balancer, arguments.calls, arguments.faults, found)
    print(f"{'ms':24}{'count':>8}{'median':>8}{'p99':>8}")
    for name, seconds in found.items():
        median, p99 = np.percentile(seconds or [np.nan], [50, 99]) * 1000
        print(f"{name:24}{len(seconds):8}{median:8.0f}{p99:8.0f}")
    print(verdict)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=32)
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--logs", action="store_true", help="Print every process's log at the end.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder), shows_logs=arguments.logs) as deployment:
        (file := Path(folder, "phone.yaml")).write_text(AGENT)
        deployment.start(gateways=0, workers=2, engine=SCRIPTED, worker_flags=("--max-sessions", 100))
        with balanced(deployment, *PHONE_FLAGS, "--phone-file", file, "--drain-delay", 1) as balancer:
            asyncio.run(main(deployment, balancer, arguments))
