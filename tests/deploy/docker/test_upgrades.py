"""The two ways to apply a change under live calls: a plain `docker compose up`, and deploy/upgrade.sh."""

import asyncio

import httpx2
import pytest

from stayline_cli.chaos import tones
from tests.deploy.docker.callers import call_by_first_candidate, candidates_in, live_calls
from tests.deploy.docker.project import Project
from tests.support.clients.webrtc import SDP, RtcWire, an_offer


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("project")) as project:
        # A process that waited for its drain's end would be killed, and so end with status 137.
        project.settings["STAYLINE_DRAIN_TIMEOUT"] = 3600
        asyncio.run(project.build())
        asyncio.run(project.up("--scale", "worker=2"))
        yield project


@pytest.fixture
async def client(project):
    async with httpx2.AsyncClient(base_url=project.url, trust_env=False, timeout=30) as client:
        yield client


async def upgrade(project, client):
    """Return the script's outcome. At no moment of it may a request be refused."""
    upgrading = asyncio.ensure_future(project.attempt("deploy/upgrade.sh", *project.arguments))
    try:
        while not upgrading.done():
            answer = await client.post("/v1/responses", json={"input": "Hi"})
            assert answer.status_code == 200, answer.text
            assert answer.json()["status"] == "completed"
            await asyncio.wait([upgrading], timeout=0.1)
    finally:
        await upgrading
    return upgrading.result()


async def test_the_upgrade_script_replaces_gateways_and_workers_without_a_pause(project, client, monkeypatch):
    old, kept = await project.containers("gateway", "worker"), await project.containers("redis", "balancer")
    stopped = project.exit_codes(old)
    for name in ("gateway", "worker"):
        project.services[name]["build"]["labels"] = {"release": "next"}
    monkeypatch.setitem(project.settings, "REDIS_MAXMEMORY", "1gb")
    async with live_calls(project):
        done = await upgrade(project, client)
    assert done.returncode == 0
    assert await stopped == [0] * 4
    new = await project.containers("gateway", "worker")
    assert await project.run("docker", "inspect", "--format", "{{.Config.Labels.release}}", *new) == "next\n" * 4
    assert await project.containers("redis", "balancer") == kept
    assert "The settings of redis have changed too" in done.stdout
    assert "balancer" not in done.stdout


async def test_an_upgrade_that_cannot_start_says_why_and_the_old_containers_serve_on(project, client, monkeypatch):
    old = await project.containers()
    monkeypatch.setitem(project.settings, "STAYLINE_MAX_SESSIONS", "many")
    done = await upgrade(project, client)
    assert done.returncode != 0
    assert "'many' is not a valid integer" in done.stderr
    assert await project.containers() == old


async def test_a_plain_up_waits_for_no_peer_and_applies_the_change(project, client, wires):
    await call_by_first_candidate(talker := wires(RtcWire), client)
    talker.peer.microphone.unsaid += tones.say(range(1000))  # This call never has a quiet moment.
    stopped = project.exit_codes(await project.containers("gateway", "worker"))
    project.settings |= {"STAYLINE_MAX_SESSIONS": 9, "STAYLINE_WEBRTC_ADDRESS": "203.0.113.7"}
    async with live_calls(project):
        await project.up("--scale", "worker=2")
    assert await stopped == [0] * 4
    answer = await client.post("/v1/realtime/calls", content=await an_offer(), headers=SDP)
    assert {ip for ip, _ in candidates_in(answer.text)} == {"203.0.113.7"}


async def test_a_plain_up_that_replaces_redis_too_waits_for_neither(project):
    stopped = project.exit_codes(await project.containers("gateway", "worker"))
    project.settings |= {"STAYLINE_MAX_SESSIONS": 10, "REDIS_MAXMEMORY": "3gb"}
    async with live_calls(project):
        await project.up("--scale", "worker=2")
    assert await stopped == [0] * 4
