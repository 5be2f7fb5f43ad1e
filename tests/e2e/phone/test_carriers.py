"""Calls through Twilio and Telnyx, which are answered at once."""

import asyncio
import re
import time
from xml.etree import ElementTree

import httpx2
import orjson
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from stayline_cli.chaos import tones
from tests.e2e.phone.conftest import AGENT
from tests.support.calls import CALLS, KEY, KEY_FLAGS, OTHER_KEY, OTHER_TENANT, TENANT, Api, words_of
from tests.support.clients.phones import (
    ASTERISK_PASSWORD,
    AUTH_TOKEN,
    OUR_NUMBER,
    PHONE_FLAGS,
    PUBLIC_URL,
    Telnyx,
    Twilio,
)
from tests.support.clients.wire import of_type, text_of
from tests.support.waiting import eventually

CARRIERS = pytest.mark.parametrize("carrier", [Twilio, Telnyx])


async def post(call, headers=None, url=None, **changes):
    """A carrier's question, signed as it was before `changes`."""
    url = url or PUBLIC_URL + call.PATH
    headers = call._signature(url, call.form) if headers is None else headers
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=15) as client:
        return await client.post(call._reach(PUBLIC_URL + call.PATH), data=call.form | changes, headers=headers)


def verbs(answer):
    return [verb.tag for verb in ElementTree.fromstring(answer.content)]


def ticket_in(answer):
    return ElementTree.fromstring(answer.content).find(".//Parameter").get("value")


async def stream_ending(gateway, *frames):
    async with connect(f"ws{gateway.http[4:]}/v1/phone/twilio/stream", proxy=None) as socket:
        for frame in frames:
            await socket.send(frame if isinstance(frame, str | bytes) else orjson.dumps(frame).decode())
        with pytest.raises(ConnectionClosed) as closed:
            await asyncio.wait_for(socket.recv(), 30)
    return closed.value.rcvd.reason


def why_it_does_not_start(stack, *flags):
    gateway = stack.gateway(*flags)
    assert gateway.popen.wait(60) > 0
    assert "Traceback" not in gateway.log
    return gateway.log


def start(ticket, **fields):
    return {"event": "start", "start": {"streamSid": "MZ1", "customParameters": {"ticket": ticket}, **fields}}


@CARRIERS
async def test_a_caller_is_heard_and_answered_and_the_record_says_who_called_and_who_hung_up(stack, api, dial, carrier):
    call = dial(stack.gateways, carrier)
    call_id = await call.answered()
    call.handset.say(tones.say(range(8)))
    await call.handset.until_word(7)
    await call.handset.until_silence()
    assert (call.handset.ear.skipped(range(8)), call.handset.ear.repeated(range(8))) == ([], [])
    await call.hang_up()

    record = await api.ended(call_id)
    assert (record["end_reason"], record["metadata"]) == ("caller_hung_up", {"line": "main"})
    assert record["phone"] == {
        "carrier": carrier.__name__.lower(),
        "carrier_call_id": call.form["CallSid"],
        "direction": "inbound",
        "from": "+12025550100",
        "to": OUR_NUMBER,
        "ended_by": "caller",
        "transferred_to": None,
    }
    assert "resume" not in [event["type"] for event in record["events"]]
    for channel in await api.channels(call_id):
        (ear := tones.Ear()).hear(channel)
        assert ear.skipped(range(8)) == []
    assert await Api(stack.gateways[0], OTHER_KEY).refusal("GET", f"{CALLS}/{call_id}") == (404, "call_not_found")


@CARRIERS
async def test_an_interruption_clears_the_queue_and_keeps_only_what_the_marks_say_was_heard(stack, dial, join, carrier):
    call = dial(stack.gateways, carrier)
    backend = await join(stack.gateways[1], await call.answered())
    await backend.ask("sing 9")
    await call.handset.until_word(6)
    call.handset.say(tones.say(range(20, 30)))
    cut = await backend.until("conversation.item.truncated")
    await call.handset.until_silence()
    played_ms = sum(call.handset.ear.frames.values()) * 20
    assert "clear" in call.received
    assert played_ms - 300 <= cut["audio_end_ms"] <= played_ms + 100 < 4000


async def test_a_repeated_webhook_makes_no_second_call(stack, api):
    call, before = Twilio(stack.gateways), await api.ids()
    other = Twilio(stack.gateways[::-1], **call.form)
    answers = await asyncio.gather(*(post(each) for each in (call, other) * 3))
    assert [verbs(answer) for answer in answers] == [["Connect", "Redirect"]] * 6
    assert len({ticket_in(answer) for answer in answers}) == len(set(await api.ids()) - set(before)) == 1


async def test_a_greeting_is_said_once_however_many_gateways_answer(stack, api, dial):
    twin = Twilio(stack.gateways[::-1], to=AGENT)
    await asyncio.gather(*(post(each) for each in (twin, Twilio(stack.gateways, **twin.form)) * 2))
    call_id = await dial(stack.gateways, **twin.form).answered()
    await api.hang_up(call_id, after_speech=True)
    assert [words_of(item) for item in (await api.ended(call_id))["items"]] == ["Hello there."]


async def test_a_number_has_its_own_settings_over_those_of_all(stack, dial, join):
    backend = await join(stack.gateways[0], await dial(stack.gateways, to="0012025550142").answered())
    await backend.send({"type": "response.cancel"}, {"type": "session.update", "session": {"type": "realtime"}})
    while (await backend.receive())["type"] != "session.updated":
        pass
    await backend.ask("settings")
    config = orjson.loads(text_of(await backend.until("response.done")))
    assert (config["instructions"], config["temperature"]) == ("Be brief.", 0.7)
    assert [tool["name"] for tool in config["tools"]] == ["phone__hang_up", "phone__transfer"]
    assert "555" not in str(config["tools"])


@CARRIERS
async def test_an_outbound_call_is_answered_as_the_number_that_it_is_from(stack, api, dial, carrier):
    form = {"Direction": "outbound-api", "CallStatus": "in-progress", "From": AGENT}
    call_id = await dial(stack.gateways, carrier, to="+12025550100", AnsweredBy="human", **form).answered()
    await until_greeted(api, call_id)
    await api.hang_up(call_id)
    record = await api.ended(call_id)
    about = [record["phone"][name] for name in ("direction", "from", "dial_status", "ended_by")]
    assert about == ["outbound", AGENT, "answered", "backend"]
    assert words_of(record["items"][0]) == "Hello there."


async def test_a_status_callback_ends_a_call_whose_stream_is_gone_and_opens_none(stack, api):
    call, before = Twilio(stack.gateways, CallStatus="completed"), await api.ids()
    assert (verbs(await post(call)), await api.ids()) == (["Hangup"], before)
    call.form["CallStatus"] = "ringing"
    call_id = ticket_in(await post(call)).partition(".")[0]
    call.form["CallStatus"] = "completed"
    await post(call)
    assert (await api.ended(call_id))["phone"]["ended_by"] == "caller"


@pytest.mark.parametrize(
    "form",
    [
        {"CallStatus": "initiated", "Direction": "outbound-api"},
        {"CallStatus": "ringing", "Direction": "outbound-api"},
        {"CallStatus": "ringing", "CallbackSource": "call-progress-events"},
        {"CallStatus": "in-progress", "CallbackSource": "call-progress-events"},
    ],
)
async def test_a_callback_about_a_calls_progress_opens_no_session(stack, api, form):
    before = await api.ids()
    assert verbs(await post(Twilio(stack.gateways, **form))) == []
    assert await api.ids() == before


@pytest.mark.parametrize("codec", ["G722", "OPUS"])
async def test_a_call_that_telnyx_streams_in_its_own_codec_is_heard(stack, dial, codec):
    call = dial(stack.gateways, type("Wideband", (Telnyx,), {"codec": codec}))
    await call.answered()
    call.handset.say(tones.say(range(4)))
    await call.handset.until_word(3)
    assert call.handset.ear.skipped(range(3)) == []
    assert call.streams == 1


async def test_an_error_frame_is_logged_as_text_and_the_stream_goes_on(stack, dial):
    await (call := dial(stack.gateways, Telnyx)).answered()
    await call.send("error", payload={"code": 100004, "title": "invalid_media", "detail": "Two\nlines"})
    await eventually(lambda: '"title":"invalid_media","detail":"Two\\nlines"' in stack.logs)
    assert (call.streams, call.socket is not None) == (1, True)


async def test_numbers_stay_text(stack, api, dial):
    odd = '"><Dial>\n+19005550123</Dial>é${SHELL(x)}'
    assert (await api.record(await dial(stack.gateways, From=odd).answered()))["phone"]["from"] == odd
    assert "9005550123" not in stack.logs


async def test_keys_are_events_and_reach_only_a_model_that_is_to_hear_them(stack, api, dial, join):
    for number, told in ((OUR_NUMBER, []), (AGENT, ["(Pressed on the keypad: 12*)", "(Pressed on the keypad: 7)"])):
        call = dial(stack.gateways, to=number)
        backend = await join(stack.gateways[1], call_id := await call.answered())
        await call.press("12*#7")
        pressed = [await backend.until("input_audio_buffer.dtmf_event_received") for _ in range(5)]
        assert "".join(event["event"] for event in pressed) == "12*#7"
        assert abs(pressed[0]["received_at"] - time.time()) < 60

        async def has_told(call_id=call_id, told=told):
            return [words_of(item) for item in (await api.record(call_id))["items"] if item["role"] == "user"] == told

        await eventually(has_told)


@pytest.mark.parametrize(
    ("target", "noun", "text"),
    [("tel:+1-202-555-0111", "Number", "+12025550111"), ("sip:desk@example.com", "Sip", "sip:desk@example.com")],
)
async def test_any_gateway_transfers_a_call(stack, api, dial, target, noun, text):
    call_id = await (call := dial(stack.gateways)).answered()
    refer = f"{CALLS}/{call_id}/refer"
    for wrong in ("tel:1,2", "sip:a@b\r\nVia: x", "http://example.com", "sip:a@b?Subject=<x>", ""):
        assert (await api.refusal("POST", refer, json={"target_uri": wrong}))[0] == 400
    theirs = Api(stack.gateways[0], OTHER_KEY)
    assert await theirs.refusal("POST", refer, json={"target_uri": target}) == (404, "call_not_found")
    await api.json("POST", refer, json={"target_uri": target})
    verb = await call.last_verb()
    assert (verb.tag, verb[0].tag, verb[0].text) == ("Dial", noun, text)
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["transferred_to"].endswith(text)) == ("transferred", True)
    assert await api.refusal("POST", refer, json={"target_uri": target}) == (409, "call_not_answered")


async def test_a_hang_up_after_speech_lets_the_caller_hear_the_last_word(stack, api, dial, join):
    backend = await join(stack.gateways[1], call_id := await (call := dial(stack.gateways)).answered())
    await backend.ask("sing 4")
    await call.handset.until_word(0)
    await api.hang_up(call_id, after_speech=True)
    assert (await call.last_verb()).tag == "Hangup"
    assert call.handset.ear.skipped(range(20)) == []


@pytest.mark.parametrize(
    ("order", "verb", "end_reason"),
    [
        ("use phone__hang_up {}", "Hangup", "agent_hung_up"),
        ('use phone__transfer {"to":"desk"}', "Dial", "agent_transferred"),
    ],
)
async def test_the_model_ends_a_call_once_its_last_words_are_heard(stack, api, dial, join, order, verb, end_reason):
    backend = await join(stack.gateways[1], call_id := await (call := dial(stack.gateways, to=AGENT)).answered())
    await until_greeted(api, call_id)
    await backend.ask(f"{order} sing 2")
    assert (await call.last_verb()).tag == verb
    assert call.handset.ear.skipped(range(10)) == []
    record = await api.ended(call_id)
    assert (record["end_reason"], record["phone"]["ended_by"]) == (end_reason, "agent")
    assert record["phone"]["transferred_to"] == ("tel:+12025550111" if verb == "Dial" else None)


async def test_the_model_cannot_transfer_to_a_target_that_is_not_listed(stack, api, dial, join):
    backend = await join(stack.gateways[1], call_id := await dial(stack.gateways, to=AGENT).answered())
    await until_greeted(api, call_id)
    await backend.ask('use phone__transfer {"to":"tel:+19005550100"} sing 0')
    while "must be one of: desk, night" not in text_of(await backend.until("response.done")):
        pass
    assert of_type(backend.events, "response.mcp_call.failed")
    await api.hang_up(call_id)
    assert (await api.ended(call_id))["phone"]["transferred_to"] is None


async def until_greeted(api, call_id):
    async def has_greeted():
        return [item["status"] for item in (await api.record(call_id))["items"]] == ["completed"]

    await eventually(has_greeted)


# Refusals


@CARRIERS
async def test_an_unsigned_or_altered_request_is_refused_as_busy_and_opens_no_call(stack, api, carrier):
    call, before = carrier(stack.gateways), await api.ids()
    forged = [await post(call, {}), await post(call, To=AGENT), await post(call, {b"X-Twilio-Signature": b"\xe9"})]
    if carrier is Twilio:
        forged.append(await post(call, url=stack.gateways[0].http + call.PATH))
    else:
        forged.append(await post(call, call._signature("", call.form, age_s=400)))
    for answer in forged:
        assert (answer.status_code, ElementTree.fromstring(answer.content)[0].attrib) == (403, {"reason": "busy"})
        assert "invalid_signature" in answer.text
    assert await api.ids() == before
    assert [secret for secret in (AUTH_TOKEN, ASTERISK_PASSWORD) if secret in stack.logs] == []


async def test_a_signature_may_have_the_port(stack):
    assert (await post(Twilio(stack.gateways), url=f"{PUBLIC_URL}:443{Twilio.PATH}")).status_code == 200


@pytest.mark.parametrize(
    ("form", "status"), [({"CallSid": ""}, 400), ({"From": "1" * 2000}, 400), ({"Notes": "x" * 70_000}, 413)]
)
async def test_a_malformed_request_is_refused_as_busy(stack, form, status):
    answer = await post(Twilio(stack.gateways, **form))
    assert (answer.status_code, verbs(answer)) == (status, ["Reject"])


async def test_a_ticket_admits_one_stream_of_its_own_call(stack, dial):
    gateway, call = stack.gateways[0], Twilio(stack.gateways)
    ticket, other = ticket_in(await post(call)), ticket_in(await post(Twilio(stack.gateways)))
    mixed = f"{ticket.partition('.')[0]}.{other.partition('.')[2]}"
    for wrong in ("", "sess_0.x", "{0}*", mixed, ticket.partition(".")[0]):
        assert (await stream_ending(gateway, start(wrong))).startswith("invalid_ticket: ")
    await (call := dial(stack.gateways, **call.form)).answered()
    call.handset.say(tones.say(range(3)))
    await call.handset.until_word(0)
    assert (await stream_ending(gateway, start(ticket))).startswith("invalid_ticket: ")
    await call.handset.until_word(2)
    assert (call.streams, ticket.partition(".")[2] in stack.logs) == (1, False)


async def test_a_stream_with_a_wrong_signature_or_password_is_not_upgraded(stack):
    for name, headers, status in (("twilio", {"X-Twilio-Signature": "AAAA"}, 403), ("asterisk", {}, 401)):
        with pytest.raises(InvalidStatus) as refused:
            await connect(f"ws{stack.gateways[0].http[4:]}/v1/phone/{name}/stream", additional_headers=headers)
        assert refused.value.response.status_code == status


@pytest.mark.parametrize(
    "frame",
    [
        "{",
        b"\xff\x00",
        "[" * 5000,
        '{"event":"media"}',
        '{"event":"media","media":{"payload":"not base64!"}}',
        '{"event":"dtmf","dtmf":{"digit":"12"}}',
        '{"event":"start","start":{"streamSid":"MZ1","mediaFormat":{"encoding":"audio/l16"}}}',
        f'{{"event":"media","media":{{"payload":"{"A" * 70_000}"}}}}',
    ],
    ids=lambda frame: repr(frame[:24]),
)
async def test_a_malformed_frame_ends_its_stream_and_the_call_goes_on_with_the_next(stack, dial, frame):
    assert (await stream_ending(stack.gateways[0], frame)).startswith("invalid_frame: ")
    await (call := dial(stack.gateways)).answered()
    await (socket := call.socket).send(frame)
    await eventually(lambda: call.streams == 2)
    assert socket.close_reason.startswith("invalid_frame: ")
    call.handset.say(tones.say(range(3)))
    await call.handset.until_word(2)


async def test_a_full_server_is_busy_and_so_is_one_without_workers_or_redis(deployment, dial):
    deployment.shorten(ADMISSION_WAIT_S=0.5).start(workers=0, gateway_flags=PHONE_FLAGS)

    async def is_busy():
        verb = await dial(deployment.gateways).last_verb()
        return (verb.tag, verb.attrib) == ("Reject", {"reason": "busy"})

    assert await is_busy()
    await asyncio.to_thread(deployment.worker("--max-sessions", 1).ready)
    call_id = await dial(deployment.gateways).answered()
    assert await is_busy()
    assert await Api(deployment.gateways[0]).ids() == [call_id]
    metrics = await Api(deployment.gateways[0]).metrics()
    assert dict(re.findall(r'phone_calls_total\{outcome="(\w+)"\} (\d)', metrics)) == {"busy": "2", "answered": "1"}
    deployment.redis.kill()
    assert await is_busy()


async def test_a_call_whose_streams_never_come_is_given_up(deployment, dial):
    class Blocked(Twilio):
        async def _stream(self, stream):
            self.ticket = stream[0].get("value")
            await asyncio.sleep(0.1)

    deployment.shorten(FIRST_STREAM_WAIT_S=0.5).start(gateway_flags=PHONE_FLAGS)
    call = dial(deployment.gateways, Blocked)
    assert (await call.last_verb()).tag == "Hangup"
    record = await Api(deployment.gateways[0]).ended(call.ticket.partition(".")[0])
    assert (record["end_reason"], record["phone"]["ended_by"]) == ("stream_failed", "server")


async def test_without_credentials_there_are_no_phone_routes(deployment):
    api = Api(deployment.start(workers=0).gateways[0])
    for name in ("twilio", "telnyx", "asterisk"):
        assert (await api.request("POST", f"/v1/phone/{name}")).status_code == 404


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tenant: nobody", f"names the tenant 'nobody', which there is not. The tenants are {TENANT}, {OTHER_TENANT}."),
        ("greeting: Hi", "Phone calls need a `tenant`"),
        ("numbers: {'100': {}}", "The number 100 needs a `tenant`"),
    ],
)
def test_among_several_tenants_no_call_falls_to_the_first(stack, tmp_path, text, cause):
    (file := tmp_path / "phone.yaml").write_text(text)
    assert cause in why_it_does_not_start(stack, *KEY_FLAGS, *PHONE_FLAGS, "--phone-file", file)


async def test_each_number_is_its_tenants_and_one_of_nobodys_is_refused(deployment, dial, tmp_path):
    (phone := tmp_path / "phone.yaml").write_text(f"numbers: {{'{OUR_NUMBER}': {{tenant: '{TENANT}'}}}}")
    tenants = {"acme": {"keys": [KEY]}, "beta": {"keys": [OTHER_KEY], "numbers": ["+1 (202) 555-0142"]}}
    (file := tmp_path / "tenants.yaml").write_bytes(orjson.dumps(tenants))
    gateway = deployment.start(gateway_flags=(*PHONE_FLAGS, "--tenants", file, "--phone-file", phone)).gateways[0]
    calls = [await dial([gateway], to=number).answered() for number in (OUR_NUMBER, AGENT)]
    assert (await dial([gateway], to="+12025550177").last_verb()).tag == "Reject"
    assert [await Api(gateway).ids(), await Api(gateway, OTHER_KEY).ids()] == [calls[:1], calls[1:]]


async def test_a_silent_line_is_asked_once_and_hung_up(deployment, dial):
    deployment.shorten(SILENT_LINE_ASK_MS=1000, SILENT_LINE_GRACE_MS=2000).start(gateway_flags=PHONE_FLAGS)
    call = dial(deployment.gateways)
    record = await Api(deployment.gateways[0]).ended(await call.answered())
    assert (record["end_reason"], record["phone"]["ended_by"], len(record["responses"])) == (
        "caller_silent",
        "server",
        1,
    )
    assert (await call.last_verb()).tag == "Hangup"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--twilio-auth-token", "t"), "need a --public-url"),
        (("--allow-dial", "+1202"), "nor a prefix like +1415*"),
        (("--allow-dial", "+1202*"), "--allow-dial needs --twilio-account-sid"),
        (("--allow-dial", "+1202*", "--allow-keyless"), "anyone who reaches the port could dial"),
        (("--asterisk-api-url", "http://127.0.0.1:1"), "--asterisk-api-url needs --asterisk-password"),
        (("--public-url", "voice.example.com"), "it looks like https://"),
        (("--api-key", KEY, "--public-url", PUBLIC_URL, "--telnyx-public-key", "abc"), "public key, in base64"),
    ],
)
def test_a_gateway_does_not_start_with_half_a_setting(stack, flags, cause):
    assert cause in why_it_does_not_start(stack, *flags)
