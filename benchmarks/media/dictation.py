"""Whether a gateway's drain loses any of a phone number that a real caller dictates, by phone or WebRTC.

Run it as `.venv/bin/python -m benchmarks.media.dictation FOLDER`, where the folder has `dictation/phone-*.flac`. The
drain begins within each number. Each 20 ms of the caller's voice is then looked for in the call's recording.
"""

import argparse
import asyncio
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from stayline import audio
from tests.support.clients.lines import WAYS, call, recording_flags
from tests.support.processes import SCRIPTED, Deployment
from tests.support.servers.balancer import Balancer, balanced
from tests.support.waiting import eventually

# A frame is voiced if it is within 20 dB of the clip's loudest, and lost if it is recorded 26 dB too soft.
_VOICED, _LOST = 0.1, 0.05
# On loopback a caller is back within one frame. So each gateway answers a carrier or an offer 0.3 s late.
_DISTANCE = """
import asyncio
from stayline_gateway.transports.phone.router import CallRouter
from stayline_gateway.transports.webrtc.routes import WebRtcApi

def delayed(method):
    async def call(*args, **options):
        await asyncio.sleep(0.3)
        return await method(*args, **options)
    return call

CallRouter.next_step, WebRtcApi.answer_offer = delayed(CallRouter.next_step), delayed(WebRtcApi.answer_offer)
"""


def levels(pcm: bytes) -> np.ndarray:
    """Of what a phone line carries, in each frame."""
    narrow = audio.resample(audio.to_float(pcm), audio.SAMPLE_RATE, 8000)
    return narrow[: len(narrow) // 160 * 160].reshape(-1, 160).std(axis=1)


def lost_frames(said: bytes, recorded: bytes) -> tuple[int, int]:
    """How many voiced frames the recording lacks, and how many there are."""
    ours, theirs = levels(said), levels(recorded)
    found = theirs[np.correlate(theirs, ours).argmax() :][: len(ours)]
    is_voiced = ours > _VOICED * ours.max()
    return int((is_voiced & (found < _LOST * ours)).sum()), int(is_voiced.sum())


async def drain(way: str, clip: Path, share: float, deployment: Deployment, balancer: Balancer) -> list[float]:
    """`share` says how far into the clip the drain begins."""
    samples, rate = soundfile.read(clip, dtype="float32")
    pcm = audio.to_pcm(audio.resample(samples, rate, audio.SAMPLE_RATE))
    async with call(way, deployment, balancer) as line:
        gateway, ends_at = await line.gateway(), time.monotonic() + len(samples) / rate
        line.say(pcm)
        await asyncio.sleep(share * len(samples) / rate)
        gateway.signal(signal.SIGTERM)
        began = time.monotonic()
        await eventually(lambda: not gateway.alive)
        drain_s = time.monotonic() - began
        await asyncio.sleep(ends_at - time.monotonic())
        await line.until_stored(25)
        record, caller, _ = await line.recorded()
    gateway.start()
    gateway.ready()
    await eventually(lambda: balancer.phone_gateways() == len(deployment.gateways))
    at_ms = {event["type"]: event["at_ms"] for event in record["events"]}
    return [
        *lost_frames(pcm, caller),
        record["recording"]["complete"],
        drain_s,
        at_ms["resume"] - at_ms["disconnected"],
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--clips", type=int, default=6)
    parser.add_argument("--drain-timeout", default="20", help="0 shows a drain that does not wait.")
    arguments = parser.parse_args()
    clips = sorted(arguments.folder.glob("dictation/phone-*.flac"))
    with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder), shows_logs=False) as deployment:
        deployment.start(gateways=0, engine=SCRIPTED)
        deployment.patch = _DISTANCE
        flags = (*recording_flags(deployment), "--drain-delay", 0, "--drain-timeout", arguments.drain_timeout)
        with balanced(deployment, *flags) as balancer:
            for way in arguments.ways:
                own = clips[WAYS.index(way) :: len(WAYS)][: arguments.clips]
                runs = zip(own, np.linspace(0.1, 0.7, len(own)), strict=True)
                rows = np.array([asyncio.run(drain(way, *run, deployment, balancer)) for run in runs])
                lost, voiced, complete = rows[:, :3].sum(axis=0)
                drain_s, gap_ms = np.median(rows[:, 3:], axis=0)
                print(
                    f"{way}: {lost:.0f} of {voiced:.0f} voiced frames lost, {complete:.0f} of {len(own)} recordings "
                    f"complete. Medians: {drain_s:.1f} s to exit, {gap_ms:.0f} ms to the resume",
                    flush=True,
                )
