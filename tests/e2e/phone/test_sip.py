"""SIP calls through a real Asterisk, with the configuration and the dial plan that we ship."""

import asyncio
import secrets

import orjson
import pytest

from stayline_cli.chaos import tones
from tests.e2e.phone.conftest import failed_transfers
from tests.e2e.phone.test_ringing import flags_for
from tests.support.calls import CALLS, Api, receiver
from tests.support.clients.phones import OUR_NUMBER, PHONE_FLAGS, incoming
from tests.support.clients.sip import TRUNK_HOST, Asterisk, SipPhone
from tests.support.processes import SCRIPTED, Deployment, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.sip


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(folder := tmp_path_factory.mktemp("stack")) as deployment, receiver() as deployment.hooks:
        flags = flags_for(deployment.hooks)
        deployment.start(gateways=2, engine=SCRIPTED, worker_flags=("--max-sessions", 100), gateway_flags=flags)
        deployment.trunk = {"host": TRUNK_HOST, "port": (port := free_port()), "password": ""}
        deployment.pbx = deployment.add(Asterisk(folder, deployment.gateways[0], SIP_TRUNK_HOST=f"{TRUNK_HOST}:{port}"))
        deployment.pbx.ready()
        yield deployment


@pytest.fixture
async def phone(stack):
    async with SipPhone(stack.pbx) as phone:
        yield phone


async def ring(stack, phone, *headers):
    phone.ring(headers=(f"X-Test: {(mark := secrets.token_hex(8))}", *headers))
    return await incoming(stack.hooks, mark)


async def answered(stack, api, phone):
    await api.json("POST", f"{CALLS}/{(call_id := await ring(stack, phone))}/accept", json={})
    assert await phone.outcome() == 200
    return call_id


async def test_a_softphone_talks_interrupts_presses_keys_and_hangs_up(stack, api, phone, join):
    backend, handset = await join(stack.gateways[1], call_id := await answered(stack, api, phone)), phone.handset
    await backend.ask("sing 9")
    await handset.until_word(6)
    handset.say(tones.say(range(20, 26)))
    cut = await backend.until("conversation.item.truncated")
    await handset.until_word(25)
    played_ms = 20 * sum(count for word, count in handset.ear.frames.items() if word < 20)
    assert played_ms - 300 <= cut["audio_end_ms"] <= played_ms + 100 < 4000
    assert handset.ear.skipped(range(20, 25)) == []

    phone.press("1*#")
    assert [(await backend.until("input_audio_buffer.dtmf_event_received"))["event"] for _ in "1*#"] == [*"1*#"]
    phone.hang_up()
    about = (await api.ended(call_id))["phone"]
    assert [about[name] for name in ("carrier", "from", "to", "ended_by")] == [
        "asterisk",
        "phone",
        OUR_NUMBER,
        "caller",
    ]


async def test_headers_arrive_as_text_and_without_the_password(stack, api, phone):
    odd = "${SHELL(id)} $[1/0] a,b;c&d=e):1 %01 \\ ( é"
    call_id = await ring(stack, phone, f"X-Odd: {odd}", "X-Twice: 1", "X-Twice: 2", f"X-Long: {'x' * 2900}")
    (body,) = [body for _, body in stack.hooks.posts if call_id.encode() in body]
    headers = [(header["name"], header["value"]) for header in orjson.loads(body)["data"]["sip_headers"]]
    assert [header for header in headers if header[0] in ("X-Odd", "X-Twice")] == [
        ("X-Odd", odd),
        ("X-Twice", "1"),
        ("X-Twice", "2"),
    ]
    assert ("Call-ID" in dict(headers), b"Digest" in body) == (True, False)
    phone.cancel()
    assert await phone.outcome() == 487
    await eventually(lambda: stack.redis.client.hget(f"sl:{{0}}:{call_id}:line", "status") == b"ended")
    assert await api.refusal("POST", f"{CALLS}/{call_id}/accept", json={}) == (409, "call_not_ringing")


@pytest.mark.parametrize(("body", "status"), [({}, 603), ({"status_code": 486}, 486), ({"status_code": 404}, 404)])
async def test_a_rejection_has_its_status(stack, api, phone, body, status):
    await api.json("POST", f"{CALLS}/{await ring(stack, phone)}/reject", json=body)
    assert await phone.outcome() == status
    assert 180 in [message.status for message in phone.messages]


@pytest.mark.parametrize("target", ["sip:desk@example.com", "tel:+12025550111"])
async def test_a_transfer_is_a_refer(stack, api, phone, target):
    call_id = await answered(stack, api, phone)
    await api.json("POST", f"{CALLS}/{call_id}/refer", json={"target_uri": target})
    assert (await phone.request("REFER"))["Refer-To"].strip("<>") == target
    await phone.request("BYE")
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == ("transferred", target)


@pytest.mark.parametrize(("status", "outcome"), [("486 Busy Here", "busy"), ("503 Service Unavailable", "failed")])
async def test_after_a_refer_that_fails_the_call_goes_on(stack, api, phone, status, outcome):
    call_id, phone.refer_ends = await answered(stack, api, phone), status
    await api.json("POST", f"{CALLS}/{call_id}/refer", json={"target_uri": "tel:+12025550111"})
    assert await failed_transfers(api, call_id) == [outcome]
    phone.hang_up()
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["transferred_to"]) == ("caller_hung_up", None)


async def test_a_refer_of_which_nothing_is_heard_is_given_up(deployment):
    deployment.shorten(TRANSFER_RING_S=1).start(gateway_flags=PHONE_FLAGS)
    api, pbx = Api(deployment.gateways[0]), deployment.add(Asterisk(deployment.folder, deployment.gateways[0]))
    async with SipPhone(await asyncio.to_thread(pbx.ready)) as phone:
        phone.refer_ends = None
        assert await phone.ring().outcome() == 200
        (call_id,) = await api.ids()
        await api.json("POST", f"{CALLS}/{call_id}/refer", json={"target_uri": "tel:+12025550111"})
        assert await failed_transfers(api, call_id) == ["no_answer"]


async def test_a_caller_cannot_transfer_itself(stack, api, phone):
    await answered(stack, api, phone)
    phone._request("REFER", None, "Refer-To: <sip:0019005550100@127.0.0.1>")
    assert await eventually(lambda: [each.status for each in phone.messages if "REFER" in each["CSeq"]]) == [603]


async def test_a_hang_up_after_speech_is_a_bye_after_the_last_word(stack, api, phone, join):
    await (await join(stack.gateways[1], call_id := await answered(stack, api, phone))).ask("sing 2")
    await phone.handset.until_word(0)
    await api.hang_up(call_id, after_speech=True)
    await phone.request("BYE")
    assert phone.handset.ear.skipped(range(10)) == []


@pytest.mark.parametrize(
    "who", [{"password": "wrong"}, {"password": ""}, {"user": "trunk"}, {"user": "anonymous"}, {"user": "outgoing"}]
)
async def test_a_stranger_cannot_call(stack, who):
    before = len(stack.hooks.posts)
    async with SipPhone(stack.pbx, **who) as phone:
        assert await phone.ring().outcome() == 401
    assert not any(b"call.incoming" in body for _, body in stack.hooks.posts[before:])


async def test_a_trunk_calls_in_and_is_called_but_no_caller_reaches_it(stack, api, phone, join):
    async with SipPhone(stack.pbx, **stack.trunk, user="+12025550100") as trunk:
        assert (await api.record(await answered(stack, api, trunk)))["phone"]["from"] == "+12025550100"
    async with SipPhone(stack.pbx, **stack.trunk) as trunk:
        phone.ring("0019005550100")
        await incoming(stack.hooks, "0019005550100")
        phone.cancel()
        assert (await phone.outcome(), trunk.got("INVITE")) == (487, None)

        order = "channel originate PJSIP/+12025550177@trunk extension +12025550177@stayline-outbound"
        await asyncio.to_thread(stack.pbx.tell, order)
        await api.json("POST", f"{CALLS}/{(call_id := await incoming(stack.hooks, '+12025550177'))}/accept", json={})
        await eventually(lambda: stack.redis.client.hget(f"sl:{{0}}:{call_id}", "attachments") == b"2")
        await (await join(stack.gateways[1], call_id)).ask("sing 1")
        await trunk.handset.until_word(4)
        about = (await api.record(call_id))["phone"]
        assert (about["direction"], about["to"]) == ("outbound", "+12025550177")


async def test_a_caller_hears_busy_if_the_password_is_wrong_or_no_worker_or_gateway_is_there(deployment):
    gateway = deployment.start(workers=0, gateway_flags=PHONE_FLAGS).gateways[0]
    wrong = deployment.add(Asterisk(deployment.folder, gateway, STAYLINE_ASTERISK_PASSWORD="wrong"))
    right = deployment.add(Asterisk(deployment.folder, gateway))

    async def outcome(pbx):
        async with SipPhone(await asyncio.to_thread(pbx.ready)) as phone:
            return await phone.ring().outcome()

    assert (await outcome(wrong), await outcome(right)) == (486, 486)
    assert "invalid_api_key" in wrong.log
    gateway.kill()
    assert await outcome(right) == 486
