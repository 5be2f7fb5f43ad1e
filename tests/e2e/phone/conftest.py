import asyncio

import pytest

from tests.support.calls import KEY_FLAGS, TENANT, Api, Sideband
from tests.support.clients.phones import PHONE_FLAGS, Twilio
from tests.support.processes import SCRIPTED, Deployment
from tests.support.waiting import eventually

AGENT = "+12025550142"
DIRECTORY = """
session:
  instructions: Be brief.
metadata: {line: main}
numbers:
  "+1 (202) 555-0142":
    session: {temperature: 0.7}
    greeting: Hello there.
    keypad: true
    hang_up: true
    transfers:
      desk: +1 202 555 0111
      night: {to: "sip:night@example.com", description: After ten.}
"""
SPEAKING = "tests.support.engines.Speaking"
# The same line with warm transfers, and the numbers that they ring.
DESK, GUARDED = "+12025550111", "+12025550112"
WARM_DIRECTORY = f"""
tenant: '{TENANT}'
numbers:
  "{AGENT}":
    ring: false
    transfers:
      desk: {{to: "{DESK}", warm: true, ring_timeout_s: 2}}
      guarded: {{to: "{GUARDED}", press_to_accept: true}}
      mute: {{to: "+12025550113", briefing: This is unspeakable.}}
      cold: "+12025550114"
"""


async def transfer(backend, target):
    await backend.ask(f'use phone__transfer {{"to":"{target}"}} sing 0')


async def failed_transfers(api, call_id):
    """The outcomes of a call's transfers, once one has failed and the call has a stream again."""

    async def look():
        events = (record := await api.record(call_id))["events"]
        return record["connected"] and [each["process"] for each in events if each["type"] == "transfer_failed"]

    return await eventually(look, "a transfer to fail")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """It answers at once."""
    with Deployment(folder := tmp_path_factory.mktemp("stack")) as deployment:
        (folder / "phone.yaml").write_text(f"tenant: '{TENANT}'{DIRECTORY}")
        flags = (*KEY_FLAGS, *PHONE_FLAGS, "--phone-file", folder / "phone.yaml")
        flags += ("--archive", folder / "archive", "--record")
        yield deployment.start(gateways=2, engine=SCRIPTED, worker_flags=("--max-sessions", 100), gateway_flags=flags)


@pytest.fixture
def api(stack):
    return Api(stack.gateways[1])


@pytest.fixture
async def dial():
    """Starts a call, which is hung up when the test is over."""
    calls = []

    def start(gateways, carrier=Twilio, **form):
        calls.append(carrier(gateways, **form).dial())
        return calls[-1]

    yield start
    for call in calls:
        await call.hang_up()
        call.ending.cancel()
    await asyncio.gather(*(call.ending for call in calls), return_exceptions=True)


@pytest.fixture
def join(wires):
    return lambda gateway, call_id, **query: wires(Sideband).join(gateway.url, call_id, **query)
