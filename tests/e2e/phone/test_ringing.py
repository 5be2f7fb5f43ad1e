"""With a webhook, a call rings until the application has its say. That is written as OpenAI's SIP guide has it."""

import asyncio

import openai
import orjson
import pytest

from tests.e2e.phone.conftest import AGENT
from tests.support.calls import CALLS, KEY, KEY_FLAGS, OTHER_KEY, TENANT, WEBHOOK_SECRET, Api, receiver
from tests.support.clients.phones import PHONE_FLAGS, Telnyx, Twilio, incoming
from tests.support.clients.wire import text_of
from tests.support.processes import SCRIPTED, Deployment
from tests.support.waiting import eventually


def flags_for(server, *more):
    return (*KEY_FLAGS, *PHONE_FLAGS, "--webhook-url", server.url, "--webhook-secret", WEBHOOK_SECRET, *more)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(folder := tmp_path_factory.mktemp("stack")) as deployment, receiver() as deployment.hooks:
        (file := folder / "phone.yaml").write_text(
            f"tenant: '{TENANT}'\nsession: {{temperature: 0.7}}\nnumbers: {{'{AGENT}': {{ring: false}}}}"
        )
        flags = flags_for(deployment.hooks, "--phone-file", file)
        yield deployment.start(gateways=2, engine=SCRIPTED, worker_flags=("--max-sessions", 100), gateway_flags=flags)


@pytest.fixture
async def sdk(stack):
    base = stack.gateways[1].http
    async with openai.AsyncOpenAI(api_key=KEY, base_url=f"{base}/v1", websocket_base_url=f"ws{base[4:]}/v1") as client:
        yield client


async def test_the_sdk_accepts_greets_and_transfers_a_call(stack, sdk, dial):
    call = dial(stack.gateways, **{"SipHeader_X-Account": "é 7"})
    await incoming(stack.hooks, call.form["CallSid"])
    headers, body = stack.hooks.posts[-1]
    event = sdk.webhooks.unwrap(body, headers, secret=WEBHOOK_SECRET)
    assert (event.type, call.form["CallStatus"]) == ("realtime.call.incoming", "ringing")
    given = {header.name: header.value for header in event.data.sip_headers}
    assert (given["From"], given["X-Account"]) == ("+12025550100", "é 7")

    await sdk.realtime.calls.accept(event.data.call_id, type="realtime", model="gpt-realtime", instructions="Be kind.")
    async with sdk.realtime.connect(call_id=event.data.call_id) as connection:
        text = {"type": "input_text", "text": "sing 1"}
        await connection.conversation.item.create(item={"type": "message", "role": "user", "content": [text]})
        await connection.response.create()
        assert (await connection.recv()).session.instructions == "Be kind."
        while (await connection.recv()).type != "output_audio_buffer.stopped":
            pass
    assert (await call.answered(), call.handset.ear.skipped(range(5))) == (event.data.call_id, [])
    await sdk.realtime.calls.refer(event.data.call_id, target_uri="tel:+12025550111")
    assert (await call.last_verb()).findtext("Number") == "+12025550111"
    ended = await eventually(lambda: [b for _, b in stack.hooks.posts if b"call.ended" in b and b"transferred" in b])
    assert orjson.loads(ended[0])["data"]["phone"]["transferred_to"] == "tel:+12025550111"


@pytest.mark.parametrize(("how", "reason"), [({}, "rejected"), ({"status_code": 486}, "busy"), (None, "rejected")])
@pytest.mark.parametrize("carrier", [Twilio, Telnyx])
async def test_a_call_that_is_rejected_or_hung_up_is_never_answered(stack, api, sdk, dial, carrier, how, reason):
    call_id = await incoming(stack.hooks, (call := dial(stack.gateways, carrier)).form["CallSid"])
    await (sdk.realtime.calls.hangup(call_id) if how is None else sdk.realtime.calls.reject(call_id, **how))
    verb = await call.last_verb()
    assert (verb.tag, verb.get("reason"), call.is_billed) == ("Reject", reason, False)
    assert await api.refusal("POST", f"{CALLS}/{call_id}/accept", json={}) == (409, "call_not_ringing")


async def test_wrong_settings_leave_it_ringing_and_a_second_accept_changes_nothing(stack, api, dial, join):
    call_id = await incoming(stack.hooks, (call := dial(stack.gateways)).form["CallSid"])
    accept, theirs = f"{CALLS}/{call_id}/accept", Api(stack.gateways[0], OTHER_KEY)
    for wrong in ({"instructions": 5}, {"phone": {"greting": "Hi"}}, {"phone": {"transfers": {"a": "b c"}}}):
        assert (await api.refusal("POST", accept, json=wrong))[0] == 400
    for verb in ("accept", "reject", "hangup"):
        assert await theirs.refusal("POST", f"{CALLS}/{call_id}/{verb}", json={}) == (404, "call_not_found")
    assert (await Api(stack.gateways[0], await api.secret()).refusal("POST", accept, json={}))[0] == 401
    refer = {"target_uri": "tel:1"}
    assert await api.refusal("POST", f"{CALLS}/{call_id}/refer", json=refer) == (409, "call_not_answered")

    await api.json("POST", accept, json={"instructions": "First.", "metadata": {"a": "b"}, "phone": {"hang_up": True}})
    await api.json("POST", accept, json={"instructions": "Second."})
    assert await api.refusal("POST", f"{CALLS}/{call_id}/reject", json={}) == (409, "call_not_ringing")
    await (backend := await join(stack.gateways[0], await call.answered())).ask("settings")
    config = orjson.loads(text_of(await backend.until("response.done")))
    assert (config["instructions"], config["temperature"], len(config["tools"])) == ("First.", 0.7, 1)
    assert (await api.record(call_id))["metadata"] == {"a": "b"}


async def test_a_number_can_be_answered_without_ringing(stack, dial):
    call_id = await dial(stack.gateways, to=AGENT).answered()
    assert not any(call_id.encode() in body for _, body in stack.hooks.posts)


async def test_a_call_rings_out_as_busy_and_a_failed_post_is_made_again(deployment, dial):
    with receiver(lambda *_: 200 if len(server.posts) > 1 else 503) as server:
        deployment.start(gateway_flags=flags_for(server, "--ring-timeout", 5))
        verb = await (call := dial(deployment.gateways)).last_verb()
        call_id = await incoming(server, call.form["CallSid"])
    assert (verb.tag, verb.get("reason"), call.is_billed) == ("Reject", "busy", False)
    assert (len(server.posts), len({headers["webhook-id"] for headers, _ in server.posts})) == (2, 1)
    refusal = await Api(deployment.gateways[0]).refusal("POST", f"{CALLS}/{call_id}/accept", json={})
    assert refusal == (409, "call_not_ringing")


async def test_a_call_whose_carrier_has_stopped_asking_cannot_be_accepted_after_its_time(deployment, dial):
    with receiver() as server:
        api = Api(deployment.start(gateway_flags=flags_for(server, "--ring-timeout", 4)).gateways[0])
        call_id = await incoming(server, (call := dial(deployment.gateways)).form["CallSid"])
    call.ending.cancel()
    until_ms = int(deployment.redis.client.hget(f"sl:{{0}}:{call_id}:line", "rings_until"))
    await eventually(lambda: deployment.redis.client.time()[0] * 1000 > until_ms)
    assert await api.refusal("POST", f"{CALLS}/{call_id}/accept", json={}) == (409, "call_not_ringing")
    assert await api.ids() == []


async def test_an_application_may_accept_before_it_answers_the_webhook(deployment, dial):
    def accept(headers, body):
        path = f"{CALLS}/{orjson.loads(body)['data']['call_id']}/accept"
        return asyncio.run(Api(deployment.gateways[0]).request("POST", path, json={})).status_code

    with receiver(accept) as server:
        await dial(deployment.start(gateway_flags=flags_for(server)).gateways).answered()
        assert len(server.posts) == 1
