"""The chat server that we run ourselves: vLLM for `up --vllm` and `--preset gpu`, and llama.cpp's for a GGUF file."""

import asyncio
import contextlib
import logging
import os
import re
import secrets
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stayline.domain.errors import StartupError
from stayline.runtime.placement import Placement
from stayline.runtime.sockets import free_ports
from stayline.runtime.tasks import Background
from stayline_cli.settings.presets import GPU_VLLM_ARGUMENTS, PRESETS
from stayline_cli.up.children import Child
from stayline_cli.up.readiness import answers
from stayline_worker.inference import machine
from stayline_worker.inference.gpu import nvidia
from stayline_worker.inference.naming import model_name
from stayline_worker.llm import gguf

log = logging.getLogger(__name__)

_HOST = "127.0.0.1"
# The operator's own arguments come after ours, and so override them. Recognition needs some of the GPU too.
_VLLM_DEFAULTS = ("--gpu-memory-utilization", "0.7", "--enable-auto-tool-choice", "--tool-call-parser", "hermes")
_LLAMA_DEFAULTS = (
    *("--jinja", "--reasoning", "off"),
    # A greedy reply comes out the same when it is written again after a takeover.
    *("--temp", "0"),
    # In MiB, for the prompts of calls that have lost their slot to another.
    *("--cache-ram", "1024"),
    *("--no-webui", "--no-slots", "--offline", "--log-verbosity", "2"),
)
# Each slot's context is allocated at the start.
_LLAMA_CONTEXT_TOKENS, _MAX_LLAMA_SLOTS = 4096, 32
# A line of `--list-devices`. A library for the CPU, such as BLAS, is listed too, with no memory.
_LLAMA_DEVICE = re.compile(r"^ +\w+: (.+) \((\d+) MiB, \d+ MiB free\)$", re.MULTILINE)
_IN_VLLM = Placement("elsewhere", "vLLM runs it on the first GPU, and does not start without one")
_FLAG_NEEDS_VLLM = "--vllm needs Stayline's 'vllm' extra, or vLLM's `vllm` command on PATH."
_PRESET_NEEDS_VLLM = (
    "--preset gpu runs its chat model in vLLM: install Stayline's 'vllm' extra, set --llm-url to a vLLM that is"
    " running, or under Compose add deploy/compose.gpu.yaml."
)
_GGUF_NEEDS_LLAMA = (
    "A GGUF file runs in llama.cpp, whose `llama-server` is not on PATH. Install it with `brew install llama.cpp` or"
    " `conda install -c conda-forge llama.cpp`. Under Compose, run it as a service and set STAYLINE_LLM_URL."
)


@dataclass(frozen=True)
class OwnChatServer:
    name: str
    child: Child
    port: int
    # What may help if it cannot start.
    advice: str
    # Says where it runs the model. That may block for a moment.
    placement: Callable[[], Placement]

    async def start(self) -> None:
        """Return once it serves. There is no timeout: vLLM may download and compile for many minutes."""
        log.info("Starting %s", self.name)
        (await asyncio.to_thread(self.placement)).log("chat")
        self.child.start()
        while self.child.status is None:
            if await answers(_HOST, self.port, "/health"):
                return
            await asyncio.sleep(0.25)
        ended = f"{self.name} ended with status {self.child.status} before it was ready"
        raise StartupError(f"{ended}: its reason is above. {self.advice}")


@dataclass(frozen=True)
class _ServerCommand:
    name: str
    words: Sequence[str]
    key_variable: str
    advice: str
    placement: Callable[[], Placement]


def plan_chat_server(settings: dict[str, Any], workers: int = 1) -> tuple[OwnChatServer | None, dict[str, Any]]:
    """The server that the settings ask for, if any, and the settings with which workers then use it.

    Blocks while a GGUF file is fetched.
    """
    settings = dict(settings)
    model, vllm_args, llama_args = (settings.pop(name, None) for name in ("vllm", "vllm_args", "llama_args"))
    is_ours_to_run = settings["engine"] == "cascade" and not settings["llm_url"]
    if model and settings["llm_url"]:
        raise StartupError("--vllm starts a chat server of its own, so it cannot go with --llm-url.")
    if model:
        command = _vllm(model, _split(vllm_args, "--vllm-args"), _FLAG_NEEDS_VLLM)
    elif is_ours_to_run and gguf.is_named(settings["llm_model"]):
        is_on_disk = Path(model := settings["llm_model"]).expanduser().is_file()
        settings["llm_model"] = model_name(Path(model).name if is_on_disk else model)
        command = _llama_cpp(model, _split(llama_args, "--llama-args"), settings, workers)
    elif is_ours_to_run and settings["preset"] == "gpu" and not settings["llm_model"]:
        arguments = [*GPU_VLLM_ARGUMENTS, *_split(vllm_args, "--vllm-args")]
        command = _vllm(PRESETS["gpu"]["llm"], arguments, _PRESET_NEEDS_VLLM)
    else:
        return None, settings
    (port,) = free_ports(_HOST, 1)
    # The key keeps other users of this machine off the routes under /v1. vLLM asks for none at /invocations.
    key = secrets.token_urlsafe(24)
    words = [*command.words, "--host", _HOST, "--port", str(port)]
    # vLLM's engine is a process of its own, which would keep the GPU's memory after the server's death.
    child = Child(f"{command.name} server", words, {command.key_variable: key}, sweep=True)
    server = OwnChatServer(command.name, child, port, command.advice, command.placement)
    return server, settings | {"llm_url": f"http://{_HOST}:{port}/v1", "llm_api_key": key}


def _vllm(model: str, arguments: Sequence[str], if_missing: str) -> _ServerCommand:
    if (program := find_program("vllm")) is None:
        raise StartupError(if_missing)
    advice = "If it lacks memory, use a smaller model, or set --max-model-len in --vllm-args."
    words = [program, "serve", model, *_VLLM_DEFAULTS, *arguments]
    return _ServerCommand("vLLM", words, "VLLM_API_KEY", advice, lambda: _IN_VLLM)


def _llama_cpp(model: str, arguments: Sequence[str], settings: dict[str, Any], workers: int) -> _ServerCommand:
    if (program := find_program("llama-server")) is None:
        raise StartupError(_GGUF_NEEDS_LLAMA)
    file = gguf.fetch(model, needs_template=not {"--chat-template", "--chat-template-file"} & set(arguments))
    # A job holds a slot throughout, and a call only while its reply is written.
    slots = settings.get("max_responses", 0) + -(-settings.get("max_sessions", 2) // 2)
    slots = min(slots * workers, _MAX_LLAMA_SLOTS)
    sized = {
        "--model": file,
        "--alias": settings["llm_model"],
        "--parallel": slots,
        "--ctx-size": slots * (settings["llm_context"] or _LLAMA_CONTEXT_TOKENS),
        # llama.cpp knows of no container's quota. One core is left for recognition and speech.
        "--threads": min(max(machine.cores() - 1, 1), 8),
    }
    words = [program, *(str(word) for pair in sized.items() for word in pair), *_LLAMA_DEFAULTS, *arguments]
    advice = "An unknown architecture or argument needs a newer llama.cpp, and a lack of memory a smaller file."
    placement = partial(_placement_in_llama_cpp, program, settings.get("device", "auto"))
    return _ServerCommand("llama.cpp", words, "LLAMA_API_KEY", advice, placement)


def _placement_in_llama_cpp(program: str, device: str) -> Placement:
    """llama.cpp takes every GPU that its build can use, and otherwise the CPU without a word."""
    try:
        listed = subprocess.run([program, "--list-devices"], capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return Placement("elsewhere", "llama.cpp runs it, and does not list its devices")
    if gpus := [name for name, mib in _LLAMA_DEVICE.findall(listed.stdout) if int(mib)]:
        return Placement("gpu", f"llama.cpp finds {', '.join(gpus)}")
    means_gpu = device.startswith("cuda") or (device == "auto" and nvidia.driver() is not None)
    return Placement("cpu", "this build of llama.cpp finds no GPU", is_fallback=means_gpu)


def _split(arguments: str | None, flag: str) -> list[str]:
    try:
        return shlex.split(arguments or "")
    except ValueError as error:
        raise StartupError(f"Cannot split {flag}: {error}.") from None


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join((sysconfig.get_path("scripts"), *os.get_exec_path())))


@contextlib.asynccontextmanager
async def own_chat_server(settings: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
    """For a worker without `up`: keep running any server that the settings ask for, and yield those that then hold."""
    server, settings = plan_chat_server(settings)
    async with contextlib.AsyncExitStack() as cleanup:
        if server:
            cleanup.push_async_callback(server.child.stop)
            await server.start()
            (await cleanup.enter_async_context(Background())).spawn(server.child.keep_running())
        yield settings
