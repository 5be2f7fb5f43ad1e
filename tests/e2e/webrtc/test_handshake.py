"""Offers, good and bad, and who is sent UDP."""

import asyncio
import os
import re
import socket

import openai
import orjson
import pytest
from aioice import stun

from stayline.domain.limits import MAX_OFFER_BYTES
from tests.support.calls import KEY, OTHER_KEY, Api, Sideband, bearer
from tests.support.clients.webrtc import SDP, RtcWire, an_offer, calls_url, post
from tests.support.clients.wire import text_of, tool_output, types_of, user_text
from tests.support.conformance import check_conformance
from tests.support.processes import SCRIPTED, WEBRTC, Deployment, free_port, run_stayline
from tests.support.waiting import eventually


async def refusal(url, body, headers=SDP, key=KEY, **options):
    answer = await post(calls_url(url), headers | bearer(key), content=body, **options)
    error = answer.json()["error"]
    return answer.status_code, error["code"], error["message"]


async def test_the_answer_names_the_call_and_its_token(caller):
    assert caller.answer.headers["location"] == f"/v1/realtime/calls/{caller.session_id}"
    assert caller.answer.headers["stayline-resume-token"] == caller.token
    assert {"a=ice-lite", "a=msid:stayline voice"} <= set(caller.answer.text.splitlines())
    assert "useinbandfec=1" in caller.answer.text


async def test_firefox_is_told_at_once_that_it_cannot_reach_a_gateway_on_loopback(stack):
    offer = re.sub("a=candidate.*\n", "", await an_offer()).replace("o=-", "o=mozilla...THIS_IS_SDPARTA-99.0")
    status, code, message = await refusal(stack.gateways[0].url, offer)
    assert (status, code) == (501, "webrtc_unsupported")
    assert "Firefox makes no WebRTC connection to a loopback address" in message


async def test_the_sdk_creates_a_call_whose_tools_its_sideband_answers(stack, rtc):
    tools = [{"type": "function", "name": "book", "parameters": {"type": "object"}}]
    async with openai.AsyncOpenAI(
        base_url=f"{stack.gateways[0].http}/v1",
        websocket_base_url=stack.gateways[1].url[: -len("/realtime")],
        api_key=KEY,
    ) as client:
        session = {"type": "realtime", "instructions": "Be brief.", "tools": tools}
        answer = await client.realtime.calls.create(sdp=await rtc.offer(), session=session)
        await rtc.take_answer(answer.text)
        assert (await rtc.until("session.created"))["session"]["instructions"] == "Be brief."

        async with client.realtime.connect(call_id=answer.response.headers["location"].rpartition("/")[2]) as sideband:
            assert (await sideband.recv()).type == "session.created"
            await rtc.ask("call book")
            while (event := await sideband.recv()).type != "response.done":
                pass
            await sideband.send(tool_output(event.response.output[0].call_id, "Booked."))
            await sideband.response.create()
            await rtc.until("response.done")
            assert text_of(await rtc.until("response.done")) == "Booked."


async def test_a_form_as_a_browser_makes_it(stack, rtc):
    parts = {"sdp": (None, await rtc.offer()), "session": (None, '{"type": "realtime", "instructions": "Hello."}')}
    await rtc.take_answer((await post(calls_url(stack.url), bearer(), files=parts)).text)
    assert (await rtc.receive())["session"]["instructions"] == "Hello."


async def test_the_beta_route_selects_its_dialect(stack, api, rtc):
    secret = (await api.json("POST", "/v1/realtime/sessions", json={"instructions": "Old."}))["client_secret"]["value"]
    rtc.check = lambda event: event["type"].startswith("output_audio_buffer") or check_conformance(event, beta=True)
    await rtc.open(stack.url, headers=bearer(secret), route=lambda url: url.replace("ws:", "http:"), model="gpt-4o")
    await rtc.ask("sing 1")
    await rtc.until("output_audio_buffer.stopped")
    await rtc.until_word(4)
    assert rtc.events[0]["session"]["instructions"] == "Old."
    assert "response.audio_transcript.delta" in types_of(rtc.events)
    assert "response.audio.delta" not in types_of(rtc.events)


async def test_a_locked_secret_holds_against_the_form_and_the_channel(stack, api, rtc, wires):
    secret = await api.secret({"type": "realtime", "instructions": "The vault's code."}, locked=True, max_uses=1)
    parts = {"sdp": (None, await rtc.offer()), "session": (None, '{"type": "realtime", "instructions": "Mine."}')}
    await rtc.take_answer((await post(calls_url(stack.url), bearer(secret), files=parts)).text)
    rtc.adopt(await rtc.receive())
    await rtc.update({"instructions": "Mine again."})
    sideband = await wires(Sideband).join(stack.url, rtc.session_id)
    assert sideband.events[0]["session"]["instructions"] == "The vault's code."
    assert b"vault" not in orjson.dumps(rtc.events)
    assert (await refusal(stack.url, await an_offer(), key=secret))[0] == 401


async def test_a_page_of_any_origin_can_read_the_location(stack, api):
    origin = {"Origin": "https://shop.example"}
    asked = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,x-openai-agents-sdk",
    }
    preflight = await api.request("OPTIONS", "/v1/realtime/calls", origin | asked)
    assert "x-openai-agents-sdk" in preflight.headers["access-control-allow-headers"]
    answer = await api.request("POST", "/v1/realtime/calls", origin | SDP, content=await an_offer())
    assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (201, "*")
    assert "Location" in answer.headers["access-control-expose-headers"]


@pytest.mark.parametrize("flags", [(), ("--allow-origin", "https://shop.example")])
async def test_a_gateway_that_keeps_pages_out_keeps_their_offers_out(deployment, flags):
    api, offer = Api(deployment.start(gateway_flags=(*WEBRTC, *flags)).gateways[0]), await an_offer()
    answer = await api.request("POST", "/v1/realtime/calls", {"Origin": "https://evil.example"} | SDP, content=offer)
    assert answer.status_code == 403
    if flags:
        answer = await api.request("POST", "/v1/realtime/calls", {"Origin": flags[1]} | SDP, content=offer)
        assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (201, flags[1])
        assert "Location" in answer.headers["access-control-expose-headers"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda offer: "", "Send an SDP offer"),
        (lambda offer: '{"sdp": "v=0"}', "it is not SDP"),
        (lambda offer: offer.replace("m=audio", "m=video"), "no audio"),
        (lambda offer: offer.replace("opus/", "speex/"), "lacks Opus"),
        (lambda offer: re.sub("m=audio.*", "m=audio", offer), "malformed"),
        (lambda offer: re.sub("a=fingerprint.*\n", "", offer), "a=fingerprint"),
        (lambda offer: re.sub("a=ice-pwd.*\n", "", offer), "a=ice-pwd"),
        (lambda offer: re.sub("a=group.*\n", "", offer), "BUNDLE"),
        (lambda offer: offer + "a=x\r\n" * 1000, "the limit is 1000"),
    ],
)
async def test_a_bad_offer_is_told_why_and_opens_no_call(stack, api, spoil, cause):
    before = await api.ids()
    status, code, message = await refusal(stack.url, spoil(await an_offer()))
    assert (status, code) == (400, "invalid_offer")
    assert cause in message
    assert await api.ids() == before


async def test_other_refusals(stack, caller):
    offer, url = await an_offer(), stack.url
    assert (await refusal(url, offer + " " * MAX_OFFER_BYTES))[:2] == (413, "request_too_large")
    assert "application/sdp" in (await refusal(url, offer, {"Content-Type": "text/plain"}))[2]
    assert (await refusal(url, offer, key="sk-wrong"))[:2] == (401, "invalid_api_key")
    assert (await refusal(url, offer, params={"resume_token": caller.token + "x"}))[:2] == (401, "invalid_resume_token")
    assert (await refusal(url, offer, key=OTHER_KEY, params={"resume_token": caller.token}))[0] == 401
    assert (await refusal(url, offer, params={"resume_token": caller.token, "last_seq": 99}))[0] == 409
    for session, param in (("[]", "session"), ('{"type": "realtime", "instructions": 1}', "session.instructions")):
        answer = await post(calls_url(url), bearer(), files={"sdp": (None, offer), "session": (None, session)})
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, param)
    await caller.stored()


async def test_udp_goes_only_to_an_address_that_has_proved_the_password(stack, caller):
    with socket.socket(type=socket.SOCK_DGRAM) as named:
        named.bind(("127.0.0.1", 0))
        named.setblocking(False)
        offer = re.sub(r"\d+(?= typ host)", str(named.getsockname()[1]), await an_offer())
        answer = (await post(calls_url(stack.url), SDP | bearer(), content=offer)).text
        ufrag, password = (re.search(f"a=ice-{name}:(\\w+)", answer)[1] for name in ("ufrag", "pwd"))

        def check(key):
            request = stun.Message(stun.Method.BINDING, stun.Class.REQUEST, attributes={"USERNAME": f"{ufrag}:x"})
            if key:
                request.add_message_integrity(key.encode())
            named.sendto(bytes(request), ("127.0.0.1", stack.gateways[0].port))
            return request.transaction_id

        for junk in (b"", b"\0\1", b"\0\1" + bytes(30), b"\x16" * 100, b"\x80" * 100):
            named.sendto(junk, ("127.0.0.1", stack.gateways[0].port))
        check(None), check("wrong")
        await caller.stored()
        proved = check(password)
        first = await asyncio.get_running_loop().sock_recv(named, 2000)
    assert stun.parse_message(first).transaction_id == proved


async def test_an_offer_that_never_connects_gives_its_room_back(deployment, rtc):
    deployment.shorten(RTC_CONNECT_WAIT_S=2).start(gateway_flags=("--max-webrtc-calls", 1))
    api, offer = Api(deployment.gateways[0]), await an_offer()
    abandoned = await post(calls_url(deployment.url), SDP, content=offer)
    assert (await refusal(deployment.url, offer))[:2] == (503, "gateway_full")
    await api.ended(abandoned.headers["location"].rpartition("/")[2])

    async def is_empty():
        return "stayline_gateway_webrtc_calls 0.0" in await api.metrics()

    await eventually(is_empty)
    await rtc.open(deployment.url)
    assert "never reached us" in deployment.logs


async def test_without_the_extra_the_route_says_what_to_install(deployment, wire):
    deployment.patch = "import sys; sys.modules['aiortc'] = sys.modules['aioice'] = None"
    deployment.start(gateway_flags=WEBRTC)
    status, _, message = await refusal(deployment.url, await an_offer())
    assert status == 501
    assert "pip install 'stayline[webrtc]'" in message
    await wire.open(deployment.url)


async def test_calls_share_one_port_and_are_told_the_public_address(tmp_path, wires):
    port = free_port()
    flags = (*WEBRTC, "--webrtc-port", port, "--webrtc-address", f"localhost:{port - 1}-{port}")
    with Deployment(tmp_path) as deployment:
        deployment.start(engine=SCRIPTED, gateway_flags=flags)
        callers = [await wires(RtcWire).open(deployment.url) for _ in range(2)]
        for number, caller in enumerate(callers):
            assert re.findall(r"(\S+ \d+) typ host", caller.answer.text)[:2] == [
                f"127.0.0.1 {port - 1}",
                f"127.0.0.1 {port}",
            ]
            await caller.send(user_text(f"I am {number}"), {"type": "response.create"})
        assert [text_of(await caller.until("response.done")) for caller in callers] == ["I am 0", "I am 1"]

        second = run_stayline(
            "gateway", "--port", free_port(), "--webrtc-port", port, "--redis-url", deployment.redis_url
        )
        assert second.returncode == os.EX_CONFIG
        assert f"Cannot use UDP port {port}" in second.stderr
