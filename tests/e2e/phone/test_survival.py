"""A phone call outlives each process, behind the balancer of `compose.yaml`."""

import asyncio
import contextlib
import signal

import pytest

from stayline_cli.chaos import tones
from tests.support.calls import CALLS, KEY_FLAGS, WEBHOOK_SECRET, Api, receiver
from tests.support.clients.phones import PHONE_FLAGS, Telnyx, Twilio, incoming
from tests.support.clients.sip import Asterisk, SipPhone
from tests.support.processes import SCRIPTED
from tests.support.servers.balancer import balanced
from tests.support.waiting import eventually

SIP = pytest.param(SipPhone, marks=pytest.mark.sip)


@pytest.fixture
def ring(deployment, dial):
    """Makes a call by either way, and yields its `Handset`."""

    @contextlib.asynccontextmanager
    async def call(way, balancer):
        if way is SipPhone:
            pbx = await asyncio.to_thread(deployment.add(Asterisk(deployment.folder, balancer)).ready)
            async with SipPhone(pbx) as phone:
                yield phone.ring().handset
                assert not phone.got("BYE")
        else:
            yield (phone := dial([balancer], way)).handset
            assert not phone.ending.done()

    return call


async def holder(deployment):
    for gateway in deployment.gateways:
        if gateway.alive and "stayline_gateway_calls 1.0" in await Api(gateway).metrics():
            return gateway
    return None


@pytest.mark.parametrize("way", [Telnyx, SIP])
async def test_a_reply_goes_on_from_what_was_heard_through_each_kind_of_fault(deployment, ring, join, way):
    deployment.start_redis("--appendonly", "yes")
    deployment.start(gateways=0, workers=2, engine=SCRIPTED)
    with balanced(
        deployment, *KEY_FLAGS, *PHONE_FLAGS, "--drain-delay", 0, "--drain-timeout", 0, gateways=4
    ) as balancer:
        async with ring(way, balancer) as handset:
            api = Api(balancer)
            await eventually(lambda: holder(deployment), "a stream")
            backend = await join(balancer, (await api.ids())[0])
            await backend.ask("sing 14")
            await backend.until("response.created")
            await backend.hang_up()
            for index, fault in enumerate((signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP)):
                await handset.until_word(5 + 10 * index)
                (gateway := await holder(deployment)).signal(fault)
                deployment.gateways.remove(gateway)
            await handset.until_word(35)
            deployment.owner_of(backend).kill()
            await handset.until_word(55)
            deployment.redis.kill()
            await asyncio.to_thread(deployment.redis.start)
            await handset.until_word(69)
            await handset.until_silence()
            assert handset.ear.skipped(range(70)) == []
            assert len(handset.ear.repeated(range(70))) <= 6

            handset.say(tones.say(range(70, 74)))
            await handset.until_word(73)
            events = [event["type"] for event in (await api.record(backend.session_id))["events"]]
            assert (events.count("resume") >= 3, "takeover" in events) == (True, True)


@pytest.mark.parametrize("way", [Twilio, SIP])
async def test_a_call_rings_on_when_its_gateway_is_killed(deployment, ring, way):
    deployment.start(gateways=0)
    with receiver() as server:
        flags = (*KEY_FLAGS, *PHONE_FLAGS, "--webhook-url", server.url, "--webhook-secret", WEBHOOK_SECRET)
        with balanced(deployment, *flags) as balancer:
            async with ring(way, balancer) as handset:
                call_id = await incoming(server, "")
                next(gateway for gateway in deployment.gateways if "A phone call rings" in gateway.log).kill()
                await Api(balancer).json("POST", f"{CALLS}/{call_id}/accept", json={})
                await eventually(lambda: holder(deployment), "a stream")
                handset.say(tones.say(range(5)))
                await handset.until_word(4)
