"""`docker compose up`, and calls that go on while its containers are scaled, killed and repaired."""

import asyncio
import re
import shlex

import httpx2
import pytest

from tests.deploy.docker.callers import all_hear, call_by_first_candidate, live_calls
from tests.deploy.docker.project import Project
from tests.support.clients.webrtc import RtcWire
from tests.support.processes import ROOT
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("project")) as project:
        asyncio.run(project.build())
        asyncio.run(project.up())
        yield project


async def test_it_serves_the_console_and_webrtc_but_no_metrics(project, wires):
    async with httpx2.AsyncClient(base_url=project.url, trust_env=False, timeout=30) as client:
        assert "Start talking" in (await client.get("/")).text
        assert [(await client.get(path)).status_code for path in ("/metrics", "/%6detrics")] == [404, 404]
        await call_by_first_candidate(wires(RtcWire), client)
    assert "echo" in await project.compose("exec", "-T", "gateway", "stayline", "status")


async def test_calls_outlive_scaling_and_killed_containers(project):
    first = await project.containers("gateway", "worker")
    async with live_calls(project) as callers:
        await project.up("--scale", "gateway=3", "--scale", "worker=2")
        assert len(await project.containers("gateway", "worker")) == 5

        await project.run("docker", "kill", *first)
        await eventually(lambda: all(caller.call.resumes for caller in callers), "every call on the new gateway", 60)
        await all_hear(callers)
        await project.up("--scale", "gateway=3", "--scale", "worker=2")

        # Compose removes the containers with the highest numbers, and those now have all of the calls.
        stopped = project.exit_codes(set(await project.containers("gateway", "worker")) - set(first))
        await project.up("--scale", "gateway=2", "--scale", "worker=1")
        assert await stopped == [0, 0]
    logs = await project.compose("logs")
    assert [caller for caller in callers if caller.call.resume_token in logs] == []


async def test_the_documented_command_repairs_redis_and_a_call_resumes(project, wire):
    (command,) = re.findall(r"docker compose (run .*redis-check-aof.*)", (ROOT / "docs/deploy.md").read_text())
    url = f"ws://127.0.0.1:{project.port}/v1/realtime"
    await wire.open(url)
    await project.compose("stop", "redis")
    wire.drop()
    once = ("run", "--rm", "-T", "--no-deps")
    damage = "for file in /data/appendonlydir/*.incr.aof; do head -c 4096 /dev/zero >>$file; done"
    await project.compose(*once, "--entrypoint", "sh", "redis", "-c", damage)
    refusal = await project.attempt("docker", "compose", *project.arguments, *once, "redis")
    assert "Bad file format reading the append only file" in refusal.stdout

    await project.compose(*shlex.split(command), typed="y\n")
    await project.up("redis")
    async with httpx2.AsyncClient(base_url=project.url, trust_env=False, timeout=30) as client:

        async def is_ready():
            return (await client.get("/readyz")).is_success

        await eventually(is_ready)
    await wire.resume(url)
