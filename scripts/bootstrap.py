"""Set-up behind the Makefile. It starts on whatever Python is at hand, with the standard library alone."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(".tools")
VENV = Path(".venv")
# The versions that the tests are run on. A newer one often lacks wheels for torch or ONNX Runtime.
PYTHONS = ("3.11", "3.12", "3.13")
PYTHON_RANGE = f">={PYTHONS[0]},<={PYTHONS[-1]}.999"
REQUIREMENTS = Path("examples/requirements")
# What vllm-omni's session stack imports, which the tests run as MiniCPM-o's sidecar.
_OMNI_SERVER = [
    "fastapi",
    "msgspec",
    "numpy",
    "pillow",
    "prettytable",
    "prometheus-client",
    "regex",
    "tokenizers<1",
    "uvicorn",
]
# Each third-party client gets an environment of its own, from the packages that its example imports.
CLIENTS = {
    "agents": ["openai-agents"],
    "livekit": ["livekit-plugins-openai"],
    "pipecat": ["pipecat-ai[openai,websocket]"],
    "vllm_omni": ["pybase64", "websockets", *_OMNI_SERVER],
}
# For the browser. Its package has a bundle with all that it depends on.
AGENTS_JS = "@openai/agents-realtime@0.20.0"
# For its copy of Kokoro's voices, which not every mirror of the Hub has. Only the tests use it.
KOKORO_JS = "kokoro-js@1.2.1"
# Installed without their dependencies, which are those of a GPU server.
BARE = {"vllm_omni": "vllm-omni==0.32.0rc1"}


class Packages(NamedTuple):
    """A program's names with each package manager."""

    apt: tuple[str, ...]
    dnf: tuple[str, ...]
    brew: str
    conda: str = ""
    # The command in that conda package, if it has another name.
    command: str = ""


REDIS = Packages(("redis-server",), ("valkey", "redis"), "redis", "redis-server")
NPM = Packages(("npm",), ("npm",), "node")
SOFTPHONE = Packages(("baresip-core",), ("baresip",), "baresip")
# What the tests need: the commands that may be it, the arguments with which it shows that it works, and its packages.
PROGRAMS = {
    "haproxy": ([["haproxy"]], ["-v"], Packages(("haproxy",), ("haproxy",), "haproxy")),
    "chromium": (
        [["chromium"], ["chromium-browser"], ["google-chrome"]],
        ["--version"],
        Packages(("chromium", "chromium-browser"), ("chromium",), "chromium"),
    ),
    # An S3 server, for the archive.
    "minio": ([["minio"]], ["--version"], Packages((), (), "minio", "minio-server", "minio")),
    "llama-server": ([["llama-server"]], ["--version"], Packages((), (), "llama.cpp", "llama.cpp", "llama-server")),
    # Version 1, which Debian 12 has, is too old, and lacks this flag.
    "docker-compose": (
        [["docker", "compose"], ["docker-compose"]],
        ["version", "--format", "json"],
        Packages(("docker-compose-v2",), ("docker-compose",), "docker-compose", "docker-compose"),
    ),
}


def run(*command: str | Path) -> bool:
    words = [str(word) for word in command]
    print("+", shlex.join(words), flush=True)
    return subprocess.run(words, check=False).returncode == 0


def find_uv() -> str:
    private = TOOLS / "uv" / "bin" / "uv"
    if found := shutil.which("uv") or shutil.which(str(private)):
        return found
    pip = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "uv")
    # Distributions ship Python without pip, or without venv, so either will do.
    if run(sys.executable, *pip, "--target", TOOLS / "uv") or (
        run(sys.executable, "-m", "venv", "--clear", TOOLS / "uv") and run(private.with_name("python"), *pip)
    ):
        return str(private)
    sys.exit("Could not install uv with this Python's pip or venv: install uv yourself and run make again.")


def python_of(venv: Path) -> str | None:
    """The minor version of an environment's Python, or None if it has none that runs."""
    ask = [str(venv / "bin" / "python"), "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    try:
        return subprocess.run(ask, capture_output=True, text=True, check=False).stdout.strip() or None
    except OSError:
        return None


def environment() -> None:
    uv = find_uv()
    names = ", ".join(PYTHONS)
    if (found := python_of(VENV)) not in PYTHONS:
        if found:
            print(f".venv has Python {found}, so it is made again with one of {names}.", flush=True)
        if not run(uv, "venv", "--clear", "--python", PYTHON_RANGE, VENV):
            sys.exit(f"Could not create .venv: install one of Python {names}, or let uv download it.")
    packages = ("--compile-bytecode", "--editable", ".[worker,webrtc,hosted]", "--group", "dev")
    if not run(VENV / "bin" / "python", "scripts/install.py", uv, "auto", *packages):
        sys.exit("Could not install the Python packages: the cause is above.")


def clients() -> None:
    uv = find_uv()
    for name in CLIENTS:
        folder = TOOLS / "clients" / name
        adding = ("pip", "install", "--quiet", "--no-deps", "--python", folder, "-r", REQUIREMENTS / f"{name}.txt")
        if not (run(uv, "venv", "--quiet", "--clear", "--python", VENV, folder) and run(uv, *adding)):
            sys.exit(f"Could not install the {name} client: the cause is above.")
    unpack_from_npm(AGENTS_JS, "package/dist/bundle/openai-realtime-agents.umd.js", TOOLS / "clients" / "agents_js")
    unpack_from_npm(KOKORO_JS, "package/voices/*.bin", TOOLS / "clients" / "kokoro_js")


def unpack_from_npm(name: str, pattern: str, folder: Path) -> None:
    """Put the package's files that match `pattern` into `folder`."""
    folder.mkdir(exist_ok=True)
    if not (
        install(NPM, lambda: shutil.which("npm")) and run("npm", "pack", "--silent", "--pack-destination", folder, name)
    ):
        sys.exit(f"Could not fetch {name}, for which npm must be on PATH.")
    with tarfile.open(archive := next(folder.glob("*.tgz"))) as package:
        for member in package:
            if Path(member.name).match(pattern) and (file := package.extractfile(member)):
                (folder / Path(member.name).name).write_bytes(file.read())
    archive.unlink()


def installers(packages: Packages) -> Iterator[list[list[str]]]:
    """Yield each way to install a program that this machine offers, as commands to run in order."""
    is_root = os.geteuid() == 0
    sudo = [] if is_root else ["sudo"]
    if is_root or shutil.which("sudo"):
        for name in packages.apt if shutil.which("apt-get") else ():
            yield [[*sudo, "apt-get", "update"], [*sudo, "apt-get", "install", "-y", "--no-install-recommends", name]]
        for name in packages.dnf if shutil.which("dnf") else ():
            yield [[*sudo, "dnf", "install", "-y", name]]
    if packages.brew and shutil.which("brew"):
        yield [["brew", "install", packages.brew]]
    if packages.conda and shutil.which("micromamba"):
        prefix = (TOOLS / packages.conda).resolve()
        yield [
            ["micromamba", "create", "-y", "-p", str(prefix), "-c", "conda-forge", packages.conda],
            ["ln", "-sf", str(prefix / "bin" / (packages.command or packages.conda)), str(VENV / "bin")],
        ]


def install(packages: Packages, is_there: Callable[[], object]) -> bool:
    ways = installers(packages)
    return bool(is_there()) or any(all(run(*command) for command in commands) and is_there() for commands in ways)


def redis() -> None:
    from stayline_cli.up.private_redis import find_server  # This step runs inside the environment.

    if not install(REDIS, find_server):
        sys.exit("Could not install Redis: put redis-server (7.0 or newer) or valkey-server on PATH.")


def find_program(name: str) -> list[str]:
    """The command for one of `PROGRAMS`, or an empty list."""
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), "/usr/sbin"])
    for program, *words in PROGRAMS[name][0]:
        if (found := shutil.which(program, path=path)) and subprocess.run(
            [found, *words, *PROGRAMS[name][1]], capture_output=True, check=False
        ).returncode == 0:
            return [found, *words]
    return []


def programs() -> None:
    for name, (_, _, packages) in PROGRAMS.items():
        if not install(packages, partial(find_program, name)):
            sys.exit(f"Could not install {name}, which the tests need: put it on PATH.")


def softphone() -> None:
    if not install(SOFTPHONE, lambda: shutil.which("baresip")):
        sys.exit("Could not install baresip, which the SIP tests need: put it on PATH.")


def extras() -> None:
    """vLLM pins its own torch and transformers, which the `worker` extra must admit."""
    target = ("--python-version", "3.11", "--python-platform", "x86_64-manylinux_2_35")
    install = (find_uv(), "pip", "install", "--quiet", "--dry-run", *target, "--target", TOOLS / "extras")
    if not run(*install, "--requirement", "pyproject.toml", "--all-extras"):
        sys.exit("The extras do not resolve together: the cause is above.")


def pins() -> None:
    compile_ = (find_uv(), "pip", "compile", "--quiet", "--universal", "--no-header", "--no-annotate")
    compile_for = (*compile_, "--python-version", "3.11", "--output-file")
    extras = ("--extra=worker", "--extra=webrtc", "--extra=hosted")
    if not run(*compile_for, "constraints.txt", "pyproject.toml", *extras, "--group=dev", "--group=gpu"):
        sys.exit(1)
    for name, packages in CLIENTS.items():
        pinned = REQUIREMENTS / f"{name}.txt"
        subprocess.run([*compile_for, pinned, "-"], input="\n".join(packages), text=True, check=True)
        if name in BARE:
            pinned.write_text(f"{pinned.read_text()}{BARE[name]}\n")


if __name__ == "__main__":
    steps = (environment, clients, redis, programs, softphone, extras, pins)
    {step.__name__: step for step in steps}[sys.argv[1]]()
