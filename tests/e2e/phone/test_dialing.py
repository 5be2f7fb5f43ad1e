"""Calls that go out through Twilio and Telnyx."""

import asyncio
import itertools

import orjson
import pytest

from tests.e2e.phone.conftest import AGENT, SPEAKING
from tests.support.calls import CALLS, KEY, OTHER_KEY, WEBHOOK_SECRET, Api, receiver, words_of
from tests.support.clients.phones import AUTH_TOKEN, PHONE_FLAGS
from tests.support.processes import Deployment, run_stayline
from tests.support.servers.carrier_api import TELNYX_API_KEY, CarrierApis
from tests.support.waiting import eventually

DIAL, READER_KEY, SLOW_KEY = "/v1/phone/calls", "sk-reader", "sk-slow"
THEIR_NUMBER, SLOW_NUMBER = "+442079460001", "+12025550143"
CARRIERS = pytest.mark.parametrize("carrier", ["twilio", "telnyx"])
REMINDER = {
    "instructions": "Remind {{name}}.",
    "outbound_greeting": "Hello {{name}}.",
    "voicemail": "Call us back, {{name}}.",
}
_numbers = (f"+1415555{index:04}" for index in itertools.count(100))


def flags_for(folder, apis, hooks):
    hook = {"url": hooks.url, "secret": [WEBHOOK_SECRET]}
    keys = [KEY, {"key": READER_KEY, "role": "read"}]
    tenants = {
        "acme": {"keys": keys, "numbers": [AGENT], "allow_dial": ["+1*"], "max_dial_rate": 1000, "webhook": hook},
        "beta": {"keys": [OTHER_KEY], "numbers": [THEIR_NUMBER]},
        "slow": {"keys": [SLOW_KEY], "numbers": [SLOW_NUMBER], "allow_dial": ["+1 415*"], "max_dial_rate": 2},
    }
    (folder / "tenants.yaml").write_bytes(orjson.dumps(tenants))
    (folder / "phone.yaml").write_text("greeting: Hello there.")
    files = ("--tenants", folder / "tenants.yaml", "--phone-file", folder / "phone.yaml")
    return (*PHONE_FLAGS, *apis.flags, *files, "--allow-dial", "+44*", "--dial-timeout", 5, "--max-request-rate", 9999)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with Deployment(folder) as stack, CarrierApis() as stack.apis, receiver() as stack.hooks:
        stack.flags = flags_for(folder, stack.apis, stack.hooks)
        stack.start(gateways=2, engine=SPEAKING, worker_flags=("--max-sessions", 100), gateway_flags=stack.flags)
        asyncio.run(Api(stack.gateways[0]).json("PUT", "/v1/agents/reminder", json=REMINDER))
        yield stack


@pytest.fixture
def order(stack):
    """The body of a request for a call to a number that no other test dials."""
    yield {"to": next(_numbers), "from": AGENT, "carrier": "twilio"}
    stack.apis.on_order = lambda call: None
    stack.apis.may_answer.set()


@pytest.fixture
def pick_up(stack, dial):
    return lambda placed: dial(stack.gateways, placed.leg)


async def place(stack, api, order, **options):
    call_id = (await api.json("POST", DIAL, json=order, **options))["id"]
    return call_id, stack.apis.to(order["to"])[-1]


def let_ring(stack, call_id, seconds):
    """As if the call had been placed so much earlier."""
    stack.redis.client.hincrby(f"sl:{{0}}:{call_id}:line", "rings_until", -1000 * seconds)


async def ended_hook(stack, call_id):
    found = await eventually(lambda: [body for _, body in stack.hooks.posts if call_id.encode() in body])
    return orjson.loads(found[0])


@CARRIERS
async def test_an_agent_calls_a_person_who_is_greeted_by_name(stack, api, order, pick_up, carrier):
    order |= {"carrier": carrier, "agent": "reminder", "variables": {"name": "Ana"}, "metadata": {"order": "7"}}
    call_id, placed = await place(stack, api, order)
    assert await placed.tell(stack.gateways, "initiated") == []
    ringing = await api.record(call_id)
    assert (ringing["phone"]["dial_status"], ringing["connected"], ringing["items"]) == ("ringing", False, [])

    leg = pick_up(placed)
    assert await leg.answered() == call_id
    await placed.detect(stack.gateways[::-1], "human")

    async def said():
        return [words_of(item) for item in (await api.record(call_id))["items"]] == ["Hello Ana."]

    await eventually(said)
    await leg.hang_up()
    hook = await ended_hook(stack, call_id)
    assert (hook["type"], hook["data"]["metadata"]) == ("realtime.call.ended", {"order": "7"})
    assert hook["data"]["phone"] == {
        "carrier": carrier,
        "carrier_call_id": placed.sid,
        "direction": "outbound",
        "from": AGENT,
        "to": order["to"],
        "dial_status": "answered",
        "answered_by": "person",
        "ended_by": "caller",
        "transferred_to": None,
    }
    assert [secret for secret in (AUTH_TOKEN, TELNYX_API_KEY, order["to"]) if secret in stack.logs] == []


@pytest.mark.parametrize(
    ("word", "end_reason", "answered_by", "said"),
    [
        ("machine_end_beep", "voicemail_left", "voicemail", ["Call us back, Bo."]),
        ("fax", "machine_answered", "fax", []),
    ],
)
async def test_the_carriers_word_on_a_machine_is_heeded(
    stack, api, order, pick_up, word, end_reason, answered_by, said
):
    call_id, placed = await place(stack, api, order | {"agent": "reminder", "variables": {"name": "Bo"}})
    await (leg := pick_up(placed)).answered()
    await placed.detect(stack.gateways, word)
    assert (await leg.last_verb()).tag == "Hangup"
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["answered_by"]) == (end_reason, answered_by)
    assert [words_of(item) for item in record["items"]] == said


@CARRIERS
async def test_keys_are_pressed_once_between_two_streams(stack, api, order, pick_up, join, carrier):
    call_id, placed = await place(stack, api, order | {"carrier": carrier})
    await (leg := pick_up(placed)).answered()
    await placed.detect(stack.gateways, "human")
    await (await join(stack.gateways[1], call_id)).ask('use phone__press_keys {"keys":"12#"} sing 0')
    await eventually(lambda: leg.streams == 2)
    await eventually(lambda: stack.redis.client.hget(f"sl:{{0}}:{call_id}", "doc:carrier_action") == b"null")
    await api.hang_up(call_id)
    assert (await leg.last_verb()).tag == "Hangup"
    assert (leg.keys_sent, leg.streams) == ("12#", 2)


@CARRIERS
@pytest.mark.parametrize(
    ("status", "end_reason", "dial_status"),
    [
        ("busy", "busy", "busy"),
        ("no-answer", "no_answer", "no_answer"),
        ("failed", "dial_failed", "failed"),
        ("completed", "caller_hung_up", "answered"),
    ],
)
async def test_a_call_that_never_streams_has_a_record_and_a_webhook(
    stack, api, order, carrier, status, end_reason, dial_status
):
    call_id, placed = await place(
        stack, api, order | {"carrier": carrier, "agent": "reminder", "variables": {"name": ""}}
    )
    await placed.tell(stack.gateways, status)
    data = (await ended_hook(stack, call_id))["data"]
    assert (data["end_reason"], data["phone"]["dial_status"]) == (end_reason, dial_status)
    assert data["outcome_status"] == "skipped"


async def test_a_hang_up_stops_the_ringing_and_an_answer_that_crosses_it_is_hung_up(stack, api, order, pick_up):
    call_id, placed = await place(stack, api, order)
    assert await api.refusal("POST", f"{CALLS}/{call_id}/reject", json={}) == (409, "call_not_ringing")
    await api.hang_up(call_id)
    await eventually(lambda: placed.status == "canceled")
    assert (await pick_up(placed).last_verb()).tag == "Hangup"
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["dial_status"]) == ("hangup", "canceled")


async def test_the_carrier_is_asked_if_its_callback_is_lost(stack, api, order):
    call_id, placed = await place(stack, api, order)
    placed.status = "busy"
    let_ring(stack, call_id, 7)
    assert (await api.ended(call_id))["end_reason"] == "busy"


# Once


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "visit-7"}])
async def test_repeats_on_any_gateway_and_in_any_spelling_place_one_call(stack, order, headers):
    digits = order["to"][2:]
    spellings = (order["to"], f"({digits[:3]}) {digits[3:6]}-{digits[6:]}", f"tel:001{digits}", f"1.{digits} ")
    requests = (
        Api(gateway).json("POST", DIAL, json=order | {"to": to}, headers=headers)
        for gateway in stack.gateways
        for to in spellings
    )
    assert len({call["id"] for call in await asyncio.gather(*requests)}) == 1
    assert len(stack.apis.to(order["to"])) == 1


async def test_a_key_outlasts_its_call_and_is_for_one_request_of_one_tenant(stack, api, order):
    key = {"Idempotency-Key": "visit-8"}
    call_id, placed = await place(stack, api, order, headers=key)
    await placed.tell(stack.gateways, "busy")
    await api.ended(call_id)
    again = await api.json("POST", DIAL, json=order, headers=key)
    assert (again["id"], again["end_reason"]) == (call_id, "busy")
    other = order | {"metadata": {"a": "b"}}
    assert await api.refusal("POST", DIAL, json=other, headers=key) == (409, "idempotency_conflict")
    await api.json("DELETE", f"{CALLS}/{call_id}")
    assert await api.refusal("POST", DIAL, json=order, headers=key) == (409, "call_ended")
    assert len(stack.apis.to(order["to"])) == 1


async def test_without_a_key_a_number_can_be_dialled_again_once_its_call_has_ended(stack, api, order):
    first, placed = await place(stack, api, order)
    await placed.tell(stack.gateways, "no-answer")
    second, _ = await place(stack, api, order)
    assert (first != second, len(stack.apis.to(order["to"]))) == (True, 2)


@pytest.mark.parametrize("answer", [(None, None), (502, {})], ids=["cut off", "502"])
async def test_a_call_whose_answer_is_lost_is_not_placed_again_and_goes_on(stack, api, order, pick_up, answer):
    stack.apis.on_order = lambda call: answer
    call_id, placed = await place(stack, api, order)
    assert await place(stack, api, order) == (call_id, placed)
    assert await pick_up(placed).answered() == call_id
    assert (await api.record(call_id))["phone"]["carrier_call_id"] == placed.sid


async def test_a_gateway_that_dies_while_it_asks_the_carrier_leaves_one_call(stack, api, order, pick_up):
    doomed, key = await asyncio.to_thread(stack.gateway(*stack.flags).ready), {"Idempotency-Key": "visit-9"}
    stack.apis.may_answer.clear()
    asking = asyncio.ensure_future(Api(doomed).request("POST", DIAL, json=order, headers=key))
    await eventually(lambda: stack.apis.to(order["to"]))
    doomed.kill()
    await asyncio.gather(asking, return_exceptions=True)
    stack.apis.may_answer.set()
    call_id, placed = await place(stack, api, order, headers=key)
    assert await pick_up(placed).answered() == call_id
    assert len(stack.apis.to(order["to"])) == 1


async def test_a_call_of_which_nothing_is_ever_heard_ends_as_failed(stack, api, order):
    stack.apis.on_order = lambda call: (None, None)
    call_id, _ = await place(stack, api, order)
    let_ring(stack, call_id, 35)
    assert (await api.ended(call_id))["end_reason"] == "dial_failed"


async def test_a_call_that_its_carrier_rings_for_too_long_is_hung_up(stack, api, order):
    call_id, placed = await place(stack, api, order)
    let_ring(stack, call_id, 35)
    assert (await api.ended(call_id))["end_reason"] == "no_answer"
    assert placed.status == "canceled"


async def test_a_carriers_refusal_is_passed_on_and_recorded(stack, api, order):
    stack.apis.on_order = lambda call: (422, {"errors": [{"detail": "Unverified origination number."}]})
    order["carrier"] = "telnyx"
    for _ in range(2):
        answer = await api.request("POST", DIAL, json=order, headers={"Idempotency-Key": "visit-10"})
        error = answer.json()["error"]
        assert (answer.status_code, error["code"]) == (424, "dial_failed")
        assert "Telnyx has answered 422: Unverified origination number." in error["message"]
    assert len(stack.apis.to(order["to"])) == 1
    assert (await api.ended(error["message"].split()[-1].rstrip(".")))["phone"]["dial_status"] == "failed"


# Who may dial what


@pytest.mark.parametrize(
    ("changes", "status", "code", "param"),
    [
        ({"to": THEIR_NUMBER}, 403, "number_not_allowed", "to"),
        ({"to": "011 44 20 7946 0001"}, 403, "number_not_allowed", "to"),
        ({"to": "+1 900 555 0100"}, 403, "number_not_allowed", "to"),
        ({"from": SLOW_NUMBER}, 403, "number_not_allowed", "from"),
        ({"from": "+12025550177"}, 403, "number_not_allowed", "from"),
        ({"to": "911"}, 400, "invalid_value", "to"),
        ({"to": "+14155550100,,9"}, 400, "invalid_value", "to"),
        ({"to": "sip:+14155550100@example.com"}, 400, "invalid_value", "to"),
        ({"to": None}, 400, "invalid_type", "to"),
        ({"carrier": None}, 400, "missing_required_parameter", "carrier"),
        ({"carrier": "asterisk"}, 400, "invalid_value", "carrier"),
        ({"agent": "nobody"}, 404, "model_not_found", "model"),
        ({"agent": "reminder"}, 400, "missing_required_parameter", "variables.name"),
        ({"is_outbound": False}, 400, "unknown_parameter", "is_outbound"),
    ],
)
async def test_a_wrong_request_rings_nobody_and_leaves_its_key_free(stack, api, order, changes, status, code, param):
    before, key = len(stack.apis.calls), {"Idempotency-Key": order["to"]}
    answer = await api.request("POST", DIAL, json=order | changes, headers=key)
    assert (answer.status_code, answer.json()["error"]["code"], answer.json()["error"]["param"]) == (
        status,
        code,
        param,
    )
    assert len(stack.apis.calls) == before
    call_id, _ = await place(stack, api, order, headers=key)
    await api.hang_up(call_id)


async def test_only_a_full_key_of_a_tenant_with_a_list_can_dial(stack, api, order):
    gateway = stack.gateways[0]
    assert await Api(gateway, READER_KEY).refusal("POST", DIAL, json=order) == (403, "insufficient_permissions")
    for key in (await api.secret(), "wrong"):
        assert await Api(gateway, key).refusal("POST", DIAL, json=order) == (401, "invalid_api_key")
    # --allow-dial is not for a tenant among several.
    theirs = order | {"from": THEIR_NUMBER, "to": "020 7946 0002"}
    assert await Api(gateway, OTHER_KEY).refusal("POST", DIAL, json=theirs) == (403, "number_not_allowed")
    assert stack.apis.to(order["to"]) == []


async def test_a_tenants_rate_holds_over_all_gateways_and_counts_neither_repeats_nor_refusals(stack):
    apis = [Api(gateway, SLOW_KEY) for gateway in stack.gateways]
    first, second, third = ({"to": next(_numbers), "carrier": "twilio"} for _ in range(3))
    assert (await apis[0].refusal("POST", DIAL, json=first | {"agent": "nobody"}))[0] == 404
    for api, order in ((apis[0], first), (apis[1], first), (apis[1], second)):
        assert (await api.json("POST", DIAL, json=order))["phone"]["from"] == SLOW_NUMBER
    assert await apis[0].refusal("POST", DIAL, json=third) == (429, "rate_limit_exceeded")
    assert stack.apis.to(third["to"]) == []


async def test_nobody_is_rung_without_a_worker(deployment, order):
    with CarrierApis() as apis:
        flags = (*PHONE_FLAGS, *apis.flags, "--allow-dial", order["to"])
        api = Api(deployment.shorten(ADMISSION_WAIT_S=0.5).start(workers=0, gateway_flags=flags).gateways[0])
        assert await api.refusal("POST", DIAL, json=order) == (429, "resource_exhausted")
        assert (apis.calls, await api.ids()) == ([], [])


async def test_the_command_places_a_call(stack, api, order):
    words = ("calls", "dial", "+1", "415", order["to"][5:], "--carrier", "Twilio", "--url", stack.gateways[0].http)
    words += ("--api-key", KEY, "--agent", "reminder", "--variable", "name=Ana María", "--metadata", "order=7")
    done = await asyncio.to_thread(run_stayline, *words)
    record = await api.record(done.stdout.strip())
    assert (record["phone"]["to"], record["metadata"]) == (order["to"], {"order": "7"})
    assert record["session"]["instructions"] == "Remind Ana María."
