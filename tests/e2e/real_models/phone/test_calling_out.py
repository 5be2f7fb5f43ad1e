"""The refill line calls out through a real Asterisk, while its gateways and workers are killed."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from stayline.audio.formats import NATIVE, convert
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, SILENCE, ULAW
from tests.e2e.phone.test_survival import holder
from tests.support.calls import KEY, KEY_FLAGS, WEBHOOK_SECRET, Api, words_of
from tests.support.clients.echo_line import Echo, EchoLine, hybrid
from tests.support.clients.phones import OUR_NUMBER, PHONE_FLAGS, Handset
from tests.support.clients.sip import TRUNK_HOST, Asterisk, Trunk
from tests.support.processes import ROOT, free_port, run_stayline
from tests.support.recordings import dictated, word_error
from tests.support.servers.balancer import balanced
from tests.support.sounds import silence
from tests.support.waiting import eventually

pytestmark = [pytest.mark.models, pytest.mark.sip]

REFILL, PATIENT, PHARMACIST = ROOT / "examples/refill_line", "+14155550100", "+12025550111"
MESSAGE = "This is the Elm Street pharmacy. Please call us back. Thank you."
GREETING = "This is the Elm Street pharmacy, about your prescription. This call is recorded. How can I help?"


class SipHandset(Handset):
    """RTP comes and goes apart. So what has come is played as each frame is sent, on a line that may have an echo."""

    def __init__(self, echo=None):
        super().__init__()
        self._queued, self.heard, own = bytearray(), bytearray(), super().next_frame
        self._exchange = EchoLine(echo, lambda _: own()).exchange if echo else lambda _: own()

    def play(self, ulaw):
        self._queued += ulaw
        self.played += ulaw

    def next_frame(self):
        frame, self._queued[:FRAME_BYTES] = bytes(self._queued[:FRAME_BYTES]).ljust(FRAME_BYTES, SILENCE), b""
        self.heard += frame
        return self._exchange(frame)

    async def until_played(self, seconds):
        await eventually(lambda: len(self.played) >= 8000 * seconds, f"{seconds} s of speech", 60)


async def test_it_leaves_a_voicemail_and_then_reaches_a_person_and_hands_them_over(deployment, voice, cascade, say):
    async def words_in(ulaw):
        return await cascade.transcribe(convert(bytes(ulaw), ULAW, NATIVE), "en")

    async def dial():
        command = ("calls", "dial", PATIENT, "--from", OUR_NUMBER, "--agent", "refills", "--api-key", KEY)
        shown = await asyncio.to_thread(run_stayline, *command, "--url", balancer.http)
        return re.search(r"\w+_\w{16,}", shown.stdout)[0]

    async def has_greeted():
        spoken = [item for item in (await api.record(call_id))["items"] if item.get("role") == "assistant"]
        has_fallen_silent = patient.handset.heard.endswith(SILENCE * 8000)
        return spoken and words_of(spoken[0]) == GREETING and has_fallen_silent

    deployment.start(
        gateways=0, workers=2, engine="cascade", worker_flags=("--tts-voice", f"{voice},en_US-john-medium")
    )
    flags = (*KEY_FLAGS, *PHONE_FLAGS, "--webhook-secret", WEBHOOK_SECRET, "--allow-dial", PATIENT)
    flags += ("--agent", REFILL / "refills.yaml", "--agent", REFILL / "billing.yaml")
    flags += ("--asterisk-api-url", f"http://127.0.0.1:{(api_port := free_port())}")
    with balanced(deployment, *flags, gateways=3) as balancer:
        api, port = Api(balancer), free_port()
        pbx = deployment.add(Asterisk(deployment.folder, balancer, api_port, SIP_TRUNK_HOST=f"{TRUNK_HOST}:{port}"))
        async with Trunk(await asyncio.to_thread(pbx.ready), port) as trunk:
            (machine := await trunk.phone(PATIENT)).handset = SipHandset()
            machine.handset.say(silence(500) + dictated("en", ["vm-nobodyavail", "vm-intro", "beep"]))
            beep_ends_at, call_id = len(machine.handset.unsaid), await dial()
            await machine.handset.until_played(1)
            (await holder(deployment)).kill()
            await eventually(lambda: machine.got("BYE"), "the hang-up", 60)
            record = await api.ended(call_id)
            assert (record["end_reason"], record["phone"]["answered_by"]) == ("voicemail_left", "voicemail")
            assert machine.handset.heard[:beep_ends_at].strip(SILENCE) == b""
            assert word_error(MESSAGE, await words_in(machine.handset.played)) <= 0.25

            (patient := await trunk.phone(PATIENT)).handset = SipHandset(Echo(-10, 0.5, response=hybrid()))
            (pharmacist := await trunk.phone(PHARMACIST, "180 Ringing")).handset = SipHandset()
            patient.handset.say(silence(700) + dictated("en", ["hello"]))
            call_id = await dial()
            await patient.handset.until_played(2.5)
            (await holder(deployment)).kill()
            await eventually(has_greeted, "the greeting", 60)
            patient.handset.say(say("I would like to speak to a pharmacist about my insulin."))
            await eventually(lambda: pharmacist.got("INVITE"), "the pharmacist's phone", 90)
            deployment.owner_of(SimpleNamespace(session_id=call_id)).kill()
            pharmacist.pick_up()
            record = await api.ended(call_id)

            assert record["end_reason"] == "agent_transferred"
            assert (record["phone"]["answered_by"], record["phone"]["transferred_to"]) == (
                "person",
                f"tel:{PHARMACIST}",
            )
            assert {"resume", "takeover"} <= {event["type"] for event in record["events"]}
            turns = [words_of(item) for item in record["items"] if item.get("role") == "user"]
            assert word_error("Hello. I would like to speak to a pharmacist about my insulin.", " ".join(turns)) <= 0.2
            assert len(turns) == 2
            briefing = await words_in(pharmacist.handset.played)
            assert "4155550100" in re.sub(r"\D", "", briefing)
            assert re.search("pharmacist|insulin", briefing)

            patient.handset.played.clear()
            pharmacist.handset.say(say("Good morning, this is the pharmacist."))
            await eventually(lambda: not pharmacist.handset.unsaid)
            await patient.handset.until_played(len(patient.handset.played) / 8000 + 0.5)
            assert "this is the pharmacist" in (await words_in(patient.handset.played)).lower()
