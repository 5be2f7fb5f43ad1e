"""Runs `compose.yaml` without Docker. An image is an environment, and a container is a process with its own address."""

import asyncio
import itertools
import os
import random
import signal
import subprocess
import sys

import httpx2
import pytest

from scripts.bootstrap import find_program
from stayline.runtime.tasks import Background
from stayline_cli.chaos.callers import EchoCaller
from stayline_cli.chaos.checker import Tally
from tests.deploy.images import build
from tests.support.processes import REDIS_SERVER, Process, free_port
from tests.support.servers.dns import Dns
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all of 127.0.0.0/8 on loopback")


class Project:
    def __init__(self, deployment, services):
        self._deployment, self._services = deployment, services
        self._addresses = (f"127.{os.getpid() % 200 + 20}.0.{number}" for number in itertools.count(2))
        self.images = {name: build(name, deployment.folder / name) for name in ("gateway", "worker")}
        self.containers = {name: [] for name in services}

    def addresses_of(self, name):
        return [container.address for container in self.containers.get(name, ()) if container.alive]

    def start(self, name, *more, **variables):
        """Start a container, and wait until its own health check passes."""
        service, address = self._services[name], next(self._addresses)
        for key, value in service.get("environment", {}).items():
            if value is None:  # Compose passes such a variable on only if it is set.
                continue
            variables[key] = value.replace("0.0.0.0", address).replace(
                "//redis:", f"//{self.addresses_of('redis')[0]}:"
            )
        program, *arguments = service["command"]
        if name == "redis":
            program, more = (
                REDIS_SERVER,
                ("--bind", address, "--protected-mode", "no", "--dir", self._deployment.folder),
            )
        elif name == "balancer":
            (mount,) = service["volumes"]
            (program,), arguments = (
                find_program(program),
                [a.replace(mount["target"], mount["source"]) for a in arguments],
            )
        else:
            program = self.images[name] / program
        log = self._deployment.folder / f"{name}-{address}.log"
        container = self._deployment.add(Process([program, *arguments, *more], log, PYTHONPATH="", **variables))
        container.address = address
        self.containers[name].append(container)
        if name in self.images:
            _, _, *check = (word.replace("127.0.0.1", address) for word in service["healthcheck"]["test"])
            container.wait_until(
                lambda: subprocess.run([self.images[name] / "python", *check], capture_output=True).returncode == 0,
                name,
            )
        return container

    def replace(self, name, container):
        self.start(name)
        container.signal(signal.SIGTERM)
        assert container.popen.wait(60) == 0


def metrics_of(gateway):
    return httpx2.get(f"http://{gateway.address}:9100/metrics", trust_env=False).text


async def test_every_gateway_and_worker_is_replaced_behind_the_balancer_and_no_call_loses_a_sample(deployment, compose):
    services = compose(STAYLINE_ENGINE="echo")
    project, port, tally = Project(deployment, services), free_port(), Tally()
    with_torch = [name for name, image in project.images.items() if any(image.parent.glob("lib/*/site-packages/torch"))]
    assert with_torch == ["worker"]

    with Dns(project.addresses_of) as dns:
        redis = project.start("redis")
        redis.wait_until(lambda: "Ready to accept" in redis.log, "Redis")
        old = [
            (name, project.start(name)) for name in ["gateway"] * services["gateway"]["deploy"]["replicas"] + ["worker"]
        ]
        project.start("balancer", DNS_SERVER="{}:{}".format(*dns.server_address), LISTEN=f"127.0.0.1:{port}")
        url = f"http://127.0.0.1:{port}"
        async with httpx2.AsyncClient(base_url=url, trust_env=False) as client, Background() as background:
            await eventually(lambda: project.containers["balancer"][0].log.count("is UP/READY") >= 2, "both gateways")
            assert "Start talking" in (await client.get("/")).text
            assert [(await client.get(path)).status_code for path in ("/metrics", "/%6detrics")] == [404, 404]
            callers = [EchoCaller([url], tally, random.Random(seed)) for seed in range(4)]
            tasks = [background.spawn(caller.run()) for caller in callers]
            await eventually(lambda: all(caller.heard_at for caller in callers))
            assert all("stayline_gateway_calls 0.0" not in metrics_of(container) for _, container in old[:2])

            for name, container in old:
                replacing = asyncio.ensure_future(asyncio.to_thread(project.replace, name, container))
                while not replacing.done():
                    assert (await client.post("/v1/responses", json={"input": "Hi"})).json()["status"] == "completed"
                    await asyncio.wait([replacing], timeout=0.1)
                await replacing
            for caller in callers:
                caller.finish()
            await asyncio.gather(*tasks)
    assert tally.clean, tally
    assert all(caller.call.resumes and caller.call.resume_token not in deployment.logs for caller in callers)
