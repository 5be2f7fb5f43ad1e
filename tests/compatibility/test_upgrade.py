"""A rolling upgrade from 0.1.0 under live calls. That release is built from git, and runs on today's libraries."""

import asyncio
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.faults.callers import calling
from tests.faults.scenes import assert_goes_on, mid_call
from tests.support.processes import ROOT
from tests.support.responses import client_of
from tests.support.topologies import Cluster, Sentinels
from tests.support.waiting import eventually

pytestmark = pytest.mark.store

RELEASE = "7bd76bb"
# A client of 0.1.0 says half a turn and leaves, or with a token comes back and has it echoed.
OLD_CLIENT = """
import asyncio, base64, sys
from stayline.client import connect
async def main(url, token=None, last_seq=0):
    async with connect(url, resume_token=token, last_seq=int(last_seq)) as call:
        await call.send({"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}})
        await call.send_audio(b"cd" * 2400 if token else b"ab" * 2400)
        await call.flush()
        if not token:
            return print(call.resume_token, call.last_seq)
        await call.send({"type": "input_audio_buffer.commit"})
        await call.send({"type": "response.create"})
        async for event in call:
            if event["type"] == "response.output_audio.delta":
                print(base64.b64decode(event["delta"]).decode(), end="")
            elif event["type"] == "response.done":
                return
asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The variables with which a process is 0.1.0's."""
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "archive", "--output", folder / "source.tar", RELEASE], cwd=ROOT, check=True)
    subprocess.run(["tar", "--extract", "--file", "source.tar"], cwd=folder, check=True)
    variables = {"PYTHONPATH": ":".join(str(folder / name) for name in ("shared", "gateway", "worker", "cli"))}
    script = "from stayline.store.keys import FORMAT; assert FORMAT == 1"
    subprocess.run([sys.executable, "-P", "-c", script], env=variables, check=True)
    return variables


def single(deployment):
    return [deployment.start_redis()]


def sentinel(deployment):
    return [Sentinels(deployment).primary]


def cluster(deployment):
    return Cluster(deployment, replicas=False).primaries


def keys_on(primaries, pattern):
    return [(primary.client, key) for primary in primaries for key in primary.client.keys(pattern)]


def formats(primaries, session_ids):
    return {int(client.hget(key, "format")) for name in session_ids for client, key in keys_on(primaries, f"*:{name}")}


async def stop(process, number=signal.SIGTERM):
    process.signal(number)
    await eventually(lambda: not process.alive)


@pytest.mark.parametrize(
    ("order", "number", "build"),
    [
        ("GGWW", signal.SIGTERM, single),
        ("WWGG", signal.SIGTERM, cluster),
        ("WGWG", signal.SIGKILL, sentinel),
        ("GWWG", signal.SIGKILL, single),
    ],
    ids=[
        "gateways first",
        "workers first, on a cluster",
        "by turns, killing, under Sentinel",
        "a gateway last, killing",
    ],
)
async def test_a_rolling_upgrade_loses_no_sample(deployment, old, order, number, build):
    primaries = build(deployment)
    gateways = [deployment.gateway("--drain-delay", 0, **old) for _ in range(2)]
    workers = [deployment.worker("--max-sessions", 20, **old) for _ in range(2)]
    urls = [gateway.ready().url for gateway in gateways]
    for worker in workers:
        worker.ready()
    async with calling(urls, 3) as callers:
        for kind in order:
            if kind == "G":
                await stop(gateway := gateways.pop(0), number)
                await asyncio.to_thread(deployment.gateway(port=gateway.port).ready)
            else:
                await asyncio.to_thread(deployment.worker("--max-sessions", 20).ready)
                await stop(workers.pop(0), number)
            await callers.add(2)
            if workers:
                assert formats(primaries, callers.session_ids) == {1}

        for client, key in keys_on(primaries, "*:gateways1"):
            client.delete(key)  # As after a minute.
        await callers.add(1)
        assert formats(primaries, callers.session_ids[-1:]) == {2}


async def test_with_the_format_held_back_a_roll_back_loses_nothing(deployment, old, wires):
    deployment.start_redis()
    gateway, worker = deployment.gateway("--store-format", 1, "--drain-delay", 0).ready(), deployment.worker().ready()
    with client_of(gateway) as client:
        stored, secret = client.responses.create(model="echo", input="Hi"), client.realtime.client_secrets.create()
    wire = await mid_call(wires(), gateway.url)
    await stop(gateway)
    await stop(worker, signal.SIGINT)

    gateway, _ = deployment.gateway(**old).ready(), deployment.worker(**old).ready()
    await wire.resume(gateway.url)
    await assert_goes_on(wire)
    with client_of(gateway) as client:
        assert client.responses.create(model="echo", input="So", previous_response_id=stored.id).output_text == "So"
    await wires().open(gateway.url, headers={"Authorization": f"Bearer {secret.value}"})


async def test_new_calls_stay_in_format_1_while_an_old_gateway_has_calls(deployment, old, wires):
    deployment.start()
    older = deployment.gateway(**old).ready()
    await (await wires().open(older.url)).stored()
    wire = await mid_call(wires(), deployment.url)
    await wire.resume(older.url)
    await assert_goes_on(wire)


async def test_a_call_that_uses_what_0_1_0_lacks_rises_to_format_2_and_is_left_to_new_processes(deployment, old, wire):
    deployment.start(gateways=0)
    gateway, older = deployment.gateway("--store-format", 1).ready(), deployment.gateway(**old).ready()
    await mid_call(wire, gateway.url)
    assert deployment.field(wire, "format") == "1"
    await wire.update({"apology": "Sorry."})
    assert deployment.field(wire, "format") == "2"
    await wire.dial(older.url, resume_token=wire.token, last_seq=wire.last_seq)
    assert await wire.ending() == ("newer_format", 1013)
    wire.events.pop()

    older_worker = deployment.worker(**old).ready()
    deployment.workers[0].kill()
    await eventually(lambda: "stored in a newer format" in older_worker.log)
    deployment.worker()
    await wire.resume(gateway.url)
    await assert_goes_on(wire)


async def test_a_client_of_0_1_0_resumes_a_call_that_0_1_0_has_parked(deployment, old):
    def run_old_client(*arguments):
        return subprocess.check_output([sys.executable, "-P", "-c", OLD_CLIENT, *arguments], env=old, text=True)

    deployment.start_redis()
    processes = deployment.gateway(**old).ready(), deployment.worker(**old).ready()
    token, last_seq = run_old_client(processes[0].url).split()
    await eventually(lambda: deployment.field(SimpleNamespace(session_id=token.partition(".")[0]), "fence") == "")
    for process in processes:
        process.kill()
    assert run_old_client(deployment.start().url, token, last_seq) == "ab" * 2400 + "cd" * 2400
