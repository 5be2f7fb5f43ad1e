"""A Compose project on a real engine, from a copy of the repository's files and with a `.env` of its own.

Run this module to build the images ahead of the tests, which then need no network.
"""

import asyncio
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.processes import ROOT, free_port

# For a command that starts containers on a busy machine. A first build has no limit but the test's own.
COMMAND_WAIT_S = 150
# The override files of a public server. Asterisk's image can be built only where Debian unstable can be had.
PUBLIC_SERVER = ("public",) if os.environ.get("STAYLINE_TEST_WITHOUT_SIP") else ("public", "sip")


class Project:
    def __init__(self, folder, *variants, has_models=False):
        """Without `has_models`, workers run `echo` from the gateway's image, which is a tenth of the size of theirs."""
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        shutil.copy(ROOT / "compose.yaml", folder)
        shutil.copytree(ROOT / "deploy", folder / "deploy")
        (folder / "examples").mkdir()
        shutil.copy(ROOT / "examples/phone.yaml", folder / "examples")
        files = ["compose.yaml", *(f"deploy/compose.{variant}.yaml" for variant in variants), "test.yaml"]
        self.arguments = ["--ansi=never", f"--project-name=stayline-test-{secrets.token_hex(4)}"]
        self.arguments += [f"--file={file}" for file in files]
        # The lines of `.env`, and the last override file. Both are written before each command.
        self.settings = {"PORT": self.port, "WEBRTC_PORTS": free_range(32)}
        self.services = {name: {"build": {"network": "host", "context": str(ROOT)}} for name in ("gateway", "worker")}
        if not has_models:
            self.settings["STAYLINE_ENGINE"] = "echo"
            self.services["worker"]["build"]["target"] = "gateway"
        if "public" in variants:
            self.services["tls"] = {"build": {"network": "host"}}
            self.settings |= {"PUBLIC_HOST": "voice.test", "HTTPS_PORT": free_port(), "HTTP_PORT": free_port()}
            self.settings["STAYLINE_API_KEY"] = secrets.token_hex(24)
        if "sip" in variants:
            self.services["asterisk"] = {"build": {"network": "host"}}
            self.settings["STAYLINE_ASTERISK_PASSWORD"] = secrets.token_hex(24)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._run("docker", "compose", *self.arguments, "logs", "--tail", "60")
        self._run("docker", "compose", *self.arguments, "down", "--volumes", "--rmi", "local", "--timeout", "0")

    def _run(self, *command, typed="", wait_s=COMMAND_WAIT_S):
        (self.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        (self.folder / "test.yaml").write_text(yaml.safe_dump({"services": self.services}))
        # A variable of the developer's would come before the same one in `.env`.
        variables = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "PATH", "HOME"))}
        words = [str(word) for word in command]
        done = subprocess.run(
            words, cwd=self.folder, env=variables, input=typed, capture_output=True, text=True, timeout=wait_s
        )
        print("+", *words, f"\n{done.stdout}{done.stderr}")
        return done

    async def attempt(self, *command, **options):
        """Run a command in the project's folder, while the test's calls go on."""
        return await asyncio.to_thread(self._run, *command, **options)

    async def run(self, *command, **options):
        done = await self.attempt(*command, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def compose(self, *arguments, **options):
        return await self.run("docker", "compose", *self.arguments, *arguments, **options)

    async def build(self):
        await self.compose("build", "--quiet", wait_s=None)

    async def up(self, *arguments):
        await self.compose("up", "--detach", "--wait", *arguments)

    async def containers(self, *services):
        return (await self.compose("ps", "--all", "--quiet", *services)).split()

    def exit_codes(self, containers):
        """A task for the status with which each of these running containers ends, even if it is then removed."""
        waits = [self.run("docker", "wait", container) for container in containers]
        return asyncio.ensure_future(_numbers(waits))


async def _numbers(outputs):
    return [int(output) for output in await asyncio.gather(*outputs)]


def free_range(count):
    ports = [free_port() for _ in range(count)]
    while ports[-1] - ports[-count] >= count:
        ports.append(free_port())
    return f"{ports[-count]}-{ports[-1]}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Project(Path(folder), *PUBLIC_SERVER) as project:
        asyncio.run(project.build())
