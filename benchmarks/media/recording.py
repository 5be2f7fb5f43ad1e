"""How far each voice is from its place in the recording of a phone or WebRTC call, after each kind of fault.

Run it as `.venv/bin/python -m benchmarks.media.recording`. Both sides speak in tones for 10 s, behind the balancer of
`compose.yaml`. Each word's place is compared with the time at which the caller said or heard it.
"""

import argparse
import asyncio
import signal
import tempfile
import time
from pathlib import Path

from stayline.audio import BYTES_PER_MS
from stayline_cli.chaos import tones
from tests.support.calls import Sideband
from tests.support.clients.lines import WAYS, Line, call, recording_flags, word_ends_ms
from tests.support.processes import SCRIPTED, Deployment
from tests.support.servers.balancer import Balancer, balanced

# The caller begins at another word than the assistant, so that neither is taken for the other's echo.
CALLER, WORDS = range(20, 70), 50
FAULTS = (
    "none",
    "carrier holds",
    "gateway pauses",
    "gateway freezes",
    "gateway dies",
    "worker freezes",
    "redis pauses",
)
_FROZEN_S = {"gateway pauses": 1.2, "gateway freezes": 4, "worker freezes": 3, "redis pauses": 2.5}


async def cause(fault: str, deployment: Deployment, line: Line) -> None:
    victims = {"gateway": await line.gateway(), "worker": deployment.owner_of(line), "redis": deployment.redis}
    if fault == "carrier holds":
        for _ in range(3):
            line.carrier.holds = True
            await asyncio.sleep(2.5)
            line.carrier.holds = False
            await asyncio.sleep(0.2)
    elif fault == "gateway dies":
        victims["gateway"].kill()
    elif fault in _FROZEN_S:
        (victim := victims[fault.split()[0]]).signal(signal.SIGSTOP)
        await asyncio.sleep(_FROZEN_S[fault])
        victim.signal(signal.SIGCONT)


async def measure(way: str, fault: str, deployment: Deployment, balancer: Balancer) -> str:
    async with call(way, deployment, balancer) as line:
        backend = await Sideband().join(balancer.url, line.session_id)
        await backend.send({"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}})
        await backend.ask(f"sing {WORDS // 5}")
        await backend.until("response.created")
        await backend.hang_up()
        line.say(tones.say(CALLER))
        began = time.monotonic()
        await asyncio.sleep(1.5)
        await cause(fault, deployment, line)
        await asyncio.sleep(began + 15 - time.monotonic())
        record, caller, assistant = await line.recorded()
    said, played = word_ends_ms(caller), word_ends_ms(assistant)
    origin_ms = said[CALLER[0]] - tones.WORD_MS
    # A word that a gap has cut short ends early, so only those count whose next word is there.
    own = [said[n] - origin_ms - (n + 1 - CALLER[0]) * tones.WORD_MS for n in said if n + 1 in said]
    other = [played[n] - origin_ms - (at - began) * 1000 for n, at in line.ear.ends.items() if n in played]
    figures = (max(own, key=abs), max(other, key=abs), len(caller) / BYTES_PER_MS - record["duration_ms"])
    missing = f"{WORDS - len(said):9}{WORDS - len(played):6}"
    return f"{''.join(f'{each:10.0f}' for each in figures)}{missing}  {record['recording']['complete']}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    arguments = parser.parse_args()
    print(f"{'worst error in ms':26}{'caller':>10}{'assistant':>10}{'length':>10}{'words missing':>15}  complete")
    for way in arguments.ways:
        for fault in (each for each in arguments.faults if way == "twilio" or each != "carrier holds"):
            with tempfile.TemporaryDirectory() as folder, Deployment(Path(folder), shows_logs=False) as deployment:
                deployment.start(gateways=0, workers=2, engine=SCRIPTED)
                with balanced(deployment, *recording_flags(deployment)) as balancer:
                    print(f"{way:8}{fault:18}{asyncio.run(measure(way, fault, deployment, balancer))}", flush=True)
