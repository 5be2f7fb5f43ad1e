"""Transfers through Twilio and Telnyx: the two are joined, or the agent has the caller back."""

import asyncio

import httpx2
import pytest

from tests.e2e.phone.conftest import AGENT, DESK, SPEAKING, WARM_DIRECTORY, failed_transfers, transfer
from tests.support.calls import CALLS, KEY_FLAGS, Api
from tests.support.clients.phones import PHONE_FLAGS, WITHHELD, Target, Telnyx, Twilio
from tests.support.engines import BRIEFING
from tests.support.processes import Deployment
from tests.support.waiting import eventually


def start(deployment, **counts):
    (file := deployment.folder / "phone.yaml").write_text(WARM_DIRECTORY)
    flags = (*KEY_FLAGS, *PHONE_FLAGS, "--phone-file", file)
    return deployment.start(engine=SPEAKING, worker_flags=("--max-sessions", 100), gateway_flags=flags, **counts)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("stack")) as deployment:
        yield start(deployment, gateways=2)


@pytest.fixture
def ask_for(stack, dial, join):
    """Makes a call whose agent then transfers it."""

    async def ask(name, target=None, carrier=Twilio, **form):
        call = dial(stack.gateways, carrier, to=AGENT, **form)
        call.target = target or Target()
        await transfer(await join(stack.gateways[1], call_id := await call.answered()), name)
        return call, call_id

    return ask


@pytest.mark.parametrize(("carrier", "name"), [(Twilio, "desk"), (Telnyx, "guarded")])
async def test_the_target_is_briefed_and_only_then_is_the_call_transferred(stack, api, ask_for, carrier, name):
    call, call_id = await ask_for(name, target := Target(may_decide=asyncio.Event()), carrier)
    await eventually(lambda: target.handset.played)
    assert target.handset.ear.skipped(BRIEFING) == []
    assert (await api.record(call_id))["status"] == "live"
    async with httpx2.AsyncClient(trust_env=False) as client:
        url = call._reach(target.briefing_url)
        assert (await client.get(url.replace(".wav", "0.wav"))).status_code == 404
        target.may_decide.set()
        verb = await call.last_verb()
        assert (await client.get(url)).status_code == 404

    call.form["CallStatus"] = "completed"
    await call._fetch(verb.get("action"), call.form | {"DialCallStatus": "completed"})
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == ("agent_transferred", f"tel:{verb[0].text}")


async def test_the_caller_is_back_with_the_agent_after_each_kind_of_failure(api, ask_for):
    cases = [
        ("desk", Target("busy"), Twilio, "busy"),
        ("desk", Target("no-answer"), Telnyx, "no_answer"),
        ("cold", Target("failed"), Twilio, "failed"),
        ("cold", Target("busy"), Telnyx, "busy"),
        ("desk", Target(key=None), Twilio, "no_answer"),
        ("desk", Target(key=None), Telnyx, "no_answer"),
        ("guarded", Target(key=""), Telnyx, "no_answer"),
        ("guarded", Target(key="2"), Twilio, "no_answer"),
        ("mute", Target(), Twilio, "failed"),
    ]

    async def play(name, target, carrier):
        call, call_id = await ask_for(name, target, carrier)
        outcomes = await failed_transfers(api, call_id)
        await call.hang_up()
        record = await api.ended(call_id)
        return outcomes, len(target.dials), record["end_reason"], record["phone"]["transferred_to"]

    results = await asyncio.gather(*(play(*case[:3]) for case in cases))
    assert results == [([case[3]], 1, "caller_hung_up", None) for case in cases]


async def test_a_refer_that_fails_can_be_made_again_and_leaves_a_hang_up_its_own_reason(stack, api, dial):
    call = dial(stack.gateways, to=AGENT)
    call.target, call_id = Target("busy"), await call.answered()
    for count in (1, 2):
        await api.json("POST", f"{CALLS}/{call_id}/refer", json={"target_uri": DESK})

        async def has_failed(count=count):
            return await failed_transfers(api, call_id) == ["busy"] * count

        await eventually(has_failed)
    await api.hang_up(call_id, after_speech=True)
    assert (await call.last_verb()).tag == "Hangup"
    assert (await api.ended(call_id))["end_reason"] == "hangup"


@pytest.mark.parametrize("caller", [WITHHELD, "sip:ana@example.com"])
async def test_the_target_is_shown_our_number_whoever_calls(stack, api, dial, caller):
    call_id = await (call := dial(stack.gateways, to=AGENT, From=caller)).answered()
    await api.json("POST", f"{CALLS}/{call_id}/refer", json={"target_uri": DESK})
    assert (await call.last_verb()).get("callerId") == AGENT
    assert (await api.ended(call_id))["end_reason"] == "transferred"


@pytest.mark.parametrize("end_reason", ["caller_hung_up", "hangup"])
async def test_a_call_that_ends_while_its_target_rings_is_not_transferred(api, ask_for, end_reason):
    call, call_id = await ask_for("cold", target := Target(may_answer=asyncio.Event()))
    (dial,) = await eventually(lambda: target.dials)
    if end_reason == "hangup":
        await api.hang_up(call_id)
    else:
        await call._fetch(dial.get("action"), call.form | {"CallStatus": "completed", "DialCallStatus": "canceled"})
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == (end_reason, None)
    target.may_answer.set()
    assert (await call.last_verb()).tag == "Hangup"


async def test_a_response_that_was_lost_is_given_again_and_a_fallback_request_is_a_report(api, ask_for):
    call, call_id = await ask_for("desk", target := Target(may_answer=asyncio.Event()))
    (dial,) = await eventually(lambda: target.dials)
    (again,) = await call._fetch(call._voice_url, call.form)
    assert (again.tag, again.attrib) == ("Dial", dial.attrib)
    failed = {"ErrorUrl": dial.get("action"), "ErrorCode": "11200"}
    assert [verb.tag for verb in await call._fetch(call._voice_url, call.form | failed)] == ["Connect", "Redirect"]
    target.may_answer.set()
    assert await failed_transfers(api, call_id) == ["failed"]


async def test_a_gateway_and_a_worker_may_die_at_each_step(deployment, dial, join):
    start(deployment, gateways=3, workers=3)
    call = dial(deployment.gateways, to=AGENT)
    call.target = target = Target(may_answer=asyncio.Event(), may_decide=asyncio.Event())
    await transfer(backend := await join(deployment.gateways[2], call_id := await call.answered()), "guarded")
    for index, (has_come, goes_on) in enumerate(
        [(lambda: target.dials, target.may_answer), (lambda: target.handset.played, target.may_decide)]
    ):
        await eventually(has_come)
        deployment.gateways[index].kill()
        (await eventually(lambda: (owner := deployment.owner_of(backend)).alive and owner)).kill()
        goes_on.set()
    assert (await call.last_verb()).tag == "Dial"
    assert (await Api(deployment.gateways[2]).ended(call_id))["end_reason"] == "agent_transferred"
    assert (len(target.dials), target.handset.ear.skipped(BRIEFING)) == (1, [])
