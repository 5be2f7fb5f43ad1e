"""Who answers an outbound call, as the default models tell it by ear on a noisy line.

Run it as `.venv/bin/python -m benchmarks.media.answering FOLDER`, with a folder of real callers that has `dictation`
and `orders`. The exchange's prompts are Asterisk's own, in a real voice. Piper says the rest, in model-written words.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from benchmarks.common import speech
from benchmarks.common.servers import ours
from stayline.audio.formats import NATIVE, convert
from stayline_cli.caller import sound_files
from stayline_cli.caller.phone import NoisyLine
from stayline_cli.tables import table
from stayline_gateway.transports.phone.carrier import ULAW
from tests.support.calls import TENANT, Api
from tests.support.clients.phones import PHONE_FLAGS, Twilio
from tests.support.recordings import dictated
from tests.support.sounds import tone

GREETING, MESSAGE = "This is the pharmacy.", "Please call the pharmacy back."
PHONE_FILE = f"tenant: '{TENANT}'\noutbound_greeting: {GREETING}\nvoicemail: {MESSAGE}\n"
INSTRUCTIONS = "You are calling a doctor's surgery about a prescription."
# A bar is a pause of 0.6 s.
PEOPLE = (
    "Hello?",
    "Hello, who is calling?",
    "Good afternoon, Oak Road surgery, how can I help?",
    "Yeah, hang on a second, | let me turn this down.",
    "Reception.",
    "Hi, she is not in at the moment, can I take a message?",
)
GREETINGS = (
    "Hi, it's me. | I'm probably out in the garden, | so tell me what you want and I will ring you later.",
    "Sorry, we are not home right now. | Leave your name and number and we'll call you back.",
    "Hello. | Nobody can come to the phone. | Please speak after the beep.",
    "Thank you for calling. | Our office is closed until Monday morning.",
    "Hey. | Not here. | You know the drill.",
)
PROMPTS = (["vm-intro"], ["vm-theperson", "digits/4", "digits/1", "vm-isunavail", "vm-intro"], ["vm-nobodyavail"])
MENUS = (
    ("Welcome to the surgery. | For appointments, press one. | For prescriptions, press two.", "2"),
    ("For prescriptions, press three. | For test results, press four. | To speak to reception, press zero.", "3"),
    ("Please listen carefully. | Press one for opening hours, | press five for prescriptions.", "5"),
)
_AT_ONCE, _WAIT_S = 3, 12


class Scene(NamedTuple):
    group: str
    sound: bytes
    answered_by: str
    # The first thing that the agent should say or press.
    first: str


def scenes(callers: Path) -> list[Scene]:
    def spoken(text: str, voice: int) -> bytes:
        return speech.silence(0.6).join(speech.say(part, voice) for part in text.split("|"))

    real = [*sorted(callers.glob("dictation/yes*"))[:4], *sorted(callers.glob("orders/order*"))[:4]]
    found = [Scene("people, real", sound_files.trimmed(sound_files.read(each)), "person", GREETING) for each in real]
    found += [Scene("people, Piper", spoken(text, index), "person", GREETING) for index, text in enumerate(PEOPLE)]
    for index, text in enumerate(GREETINGS):
        beep = speech.silence(0.3 + 0.3 * index) + tone(200 + 150 * index, hz=850 + 150 * index)
        found.append(Scene("voicemail, Piper", spoken(text, index) + beep, "voicemail", MESSAGE))
    for language, names in [*(("en", each) for each in PROMPTS), ("es", PROMPTS[0]), ("fr", PROMPTS[0])]:
        found.append(Scene("voicemail, real", dictated(language, [*names, "beep"]), "voicemail", MESSAGE))
    return found + [Scene("menus, Piper", spoken(text, index), "menu", key) for index, (text, key) in enumerate(MENUS)]


async def play(gateway: SimpleNamespace, scene: Scene) -> tuple[bool, bool, float]:
    """Whether the verdict and the first deed were right, and how long after the other side's last sound that came."""
    api, call = Api(gateway), Twilio([gateway], Direction="outbound-api", CallStatus="in-progress")
    call.handset = line = NoisyLine()
    line.unsaid += convert(speech.silence(0.5) + scene.sound, NATIVE, ULAW)
    call_id = await call.dial().answered()
    ended_at = time.monotonic() + len(line.unsaid) / 8000
    while not (acted := line.unsaid == b"" and "media" in call.received) and time.monotonic() < ended_at + _WAIT_S:
        if call.streams > 1:
            break
        await asyncio.sleep(0.02)
    delay_s = time.monotonic() - ended_at
    await asyncio.sleep(3 * acted)
    record = await api.record(call_id)
    await call.hang_up()
    deeds = [each.get("said") or each.get("arguments") or "" for each in record["items"] if each.get("role") != "user"]
    is_right = (record["phone"]["answered_by"] == scene.answered_by, bool(deeds) and scene.first in deeds[0])
    if not all(is_right):
        heard = [each["content"][0]["transcript"] for each in record["items"] if each.get("role") == "user"]
        print(f"{scene.group}: {heard} -> {record['phone']['answered_by']}, {deeds}")
    return *is_right, delay_s


async def main(callers: Path) -> None:
    played, room = scenes(callers), asyncio.Semaphore(_AT_ONCE)
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        print(f"{PHONE_FILE}session: {{instructions: {INSTRUCTIONS}}}", file=file, flush=True)
        async with ours(*PHONE_FLAGS, "--phone-file", file.name) as url:

            async def in_turn(scene: Scene) -> tuple[bool, bool, float]:
                async with room:
                    return await play(SimpleNamespace(alive=True, http=f"http{url[2:]}"), scene)

            results = await asyncio.gather(*map(in_turn, played))
    rows = []
    for group in dict.fromkeys(scene.group for scene in played):
        verdicts, deeds, delays = zip(
            *(r for s, r in zip(played, results, strict=True) if s.group == group), strict=True
        )
        rows.append([group, len(delays), sum(verdicts), sum(deeds), f"{statistics.median(delays):.1f}"])
    print(table(["who answers", "calls", "right verdict", "right first deed", "median s to it"], *rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    asyncio.run(main(parser.parse_args().folder))
