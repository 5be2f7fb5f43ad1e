"""Calls that a real Asterisk places for us, and warm transfers through it."""

import asyncio

import pytest

from stayline_cli.chaos import tones
from tests.e2e.phone.conftest import AGENT, DESK, GUARDED, SPEAKING, WARM_DIRECTORY, failed_transfers, transfer
from tests.support.calls import KEY_FLAGS
from tests.support.clients.phones import PHONE_FLAGS
from tests.support.clients.sip import TRUNK_HOST, Asterisk, SipPhone, Trunk
from tests.support.engines import BRIEFING
from tests.support.processes import Deployment, free_port, http
from tests.support.waiting import eventually

pytestmark = pytest.mark.sip

PATIENT = "+14155550100"
NUMBERS = {"desk": DESK, "guarded": GUARDED, "mute": "+12025550113"}
ORDER = {"to": PATIENT, "from": AGENT}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(folder := tmp_path_factory.mktemp("stack")) as deployment:
        deployment.night_port = free_port()
        night = f'      night: {{to: "sip:night@127.0.0.1:{deployment.night_port}", warm: true}}\n'
        (folder / "phone.yaml").write_text(WARM_DIRECTORY + night)
        deployment.api_url, deployment.trunk_port = f"http://127.0.0.1:{(api_port := free_port())}", free_port()
        flags = (*KEY_FLAGS, *PHONE_FLAGS, "--phone-file", folder / "phone.yaml", "--dial-timeout", 5)
        flags += ("--asterisk-api-url", deployment.api_url, "--allow-dial", PATIENT, "--max-dial-rate", 1000)
        deployment.start(gateways=2, engine=SPEAKING, gateway_flags=flags)
        variables = {"SIP_TRUNK_HOST": f"{TRUNK_HOST}:{deployment.trunk_port}", "BRIEFINGS_KEPT_S": "2"}
        deployment.pbx = deployment.add(Asterisk(folder, deployment.gateways[0], api_port, **variables))
        deployment.pbx.ready()
        yield deployment


@pytest.fixture
async def trunk(stack):
    async with Trunk(stack.pbx, stack.trunk_port) as trunk:
        yield trunk


@pytest.fixture
async def place(api):
    """Places a call, which has ended before the next test dials the same number."""
    placed = []

    async def dial():
        placed.append((await api.json("POST", "/v1/phone/calls", json=ORDER))["id"])
        return placed[-1]

    yield dial
    for call_id in placed:
        await api.hang_up(call_id)


@pytest.fixture
async def talking(stack, trunk, place, join):
    """A patient who has answered our call, and the call's sideband."""
    patient, call_id = await trunk.phone(PATIENT), await place()
    await eventually(lambda: stack.redis.client.hget(f"sl:{{0}}:{call_id}", "attachments") == b"2")
    return patient, await join(stack.gateways[1], call_id)


@pytest.fixture
async def calling(stack, api, trunk, join):
    """The same for a patient who has called us."""
    patient = await trunk.phone(PATIENT)
    assert await patient.ring(AGENT).outcome() == 200
    return patient, await join(stack.gateways[1], (await api.ids())[0])


async def test_a_call_goes_out_once_with_our_number_and_its_keys_are_heard(api, trunk, place, talking):
    patient, backend = talking
    assert await place() == backend.session_id
    assert f"<sip:{AGENT}@" in patient.got("INVITE")["From"]
    await backend.ask('use phone__press_keys {"keys":"1*#"} sing 0')
    await eventually(lambda: patient.keys_heard == "1*#")
    await backend.ask("sing 1")
    await patient.handset.until_word(4)
    patient.hang_up()
    record = await api.ended(backend.session_id)
    assert (record["end_reason"], record["phone"]["dial_status"]) == ("caller_hung_up", "answered")
    assert (patient.keys_heard, len(trunk.invitations)) == ("1*#", 1)


@pytest.mark.parametrize(
    ("status", "end_reason"),
    [
        ("486 Busy Here", "busy"),
        ("603 Decline", "busy"),
        ("480 Temporarily Unavailable", "no_answer"),
        ("180 Ringing", "no_answer"),
        ("403 Forbidden", "dial_failed"),
        ("404 Not Found", "dial_failed"),
    ],
)
async def test_the_record_says_why_a_call_was_not_answered(api, trunk, place, status, end_reason):
    await trunk.phone(PATIENT, status)
    assert (await api.ended(await place()))["end_reason"] == end_reason


async def test_a_hang_up_cancels_a_call_that_rings(api, trunk, place):
    patient, call_id = await trunk.phone(PATIENT, "180 Ringing"), await place()
    await patient.request("INVITE")
    await api.hang_up(call_id)
    await patient.request("CANCEL")
    assert (await api.ended(call_id))["phone"]["dial_status"] == "canceled"


def test_ari_takes_nobody_without_the_password(stack):
    assert http(f"{stack.api_url}/ari/channels")[0] == 401


@pytest.mark.parametrize(("name", "number"), [("desk", DESK), ("guarded", GUARDED)])
async def test_the_caller_hears_ringing_while_the_target_is_briefed_and_then_they_talk(
    stack, api, trunk, calling, name, number
):
    (patient, backend), colleague = calling, await trunk.phone(number)
    await transfer(backend, name)
    await colleague.handset.until_word(BRIEFING[-1])
    assert f"<sip:{AGENT}@" in colleague.got("INVITE")["From"]
    assert len(patient.handset.played.strip(b"\xff\x7f")) > 4000
    assert patient.handset.ear.frames == {}
    assert list(stack.pbx.folder.rglob("*.wav")) != []
    if name == "guarded":
        assert (await api.record(backend.session_id))["status"] == "live"
        colleague.press("1")
    record = await api.ended(backend.session_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == ("agent_transferred", f"tel:{number}")

    colleague.handset.say(tones.say(range(3)))
    patient.handset.say(tones.say(range(5, 8)))
    await asyncio.gather(patient.handset.until_word(2), colleague.handset.until_word(7))
    colleague.hang_up()
    await patient.request("BYE")
    await eventually(lambda: not list(stack.pbx.folder.rglob("*.wav")), "the briefing to be deleted")


@pytest.mark.parametrize(
    ("name", "answers", "then", "outcome"),
    [
        ("desk", "486 Busy Here", None, "busy"),
        ("desk", "180 Ringing", None, "no_answer"),
        ("desk", "404 Not Found", None, "failed"),
        ("desk", "200 OK", "hangs up", "no_answer"),
        ("guarded", "200 OK", "presses 2", "no_answer"),
        ("mute", "200 OK", None, "failed"),
    ],
)
async def test_the_agent_has_the_caller_back_if_the_target_does_not_take_the_call(
    api, trunk, calling, name, answers, then, outcome
):
    (patient, backend), colleague = calling, await trunk.phone(NUMBERS[name], answers)
    await transfer(backend, name)
    if then:
        await colleague.handset.until_word(0)
        colleague.hang_up() if then == "hangs up" else colleague.press("2")
    assert await failed_transfers(api, backend.session_id) == [outcome]
    patient.hang_up()
    record = await api.ended(backend.session_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == ("caller_hung_up", None)


async def test_a_caller_who_hangs_up_during_the_briefing_was_not_transferred(api, trunk, calling):
    (patient, backend), colleague = calling, await trunk.phone(DESK)
    await transfer(backend, "desk")
    await colleague.handset.until_word(0)
    patient.hang_up()
    record = await api.ended(backend.session_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == ("caller_hung_up", None)
    await colleague.request("BYE")


async def test_a_sip_address_is_rung_directly(stack, api, trunk, calling):
    _, backend = calling
    async with SipPhone(stack.pbx, port=stack.night_port) as colleague:
        await transfer(backend, "night")
        assert (await api.ended(backend.session_id))["end_reason"] == "agent_transferred"
        assert colleague.handset.ear.skipped(BRIEFING) == []
    assert trunk.invitations == {}
