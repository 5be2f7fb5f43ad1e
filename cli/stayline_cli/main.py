"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import dataclasses
import io
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import click

from stayline.runtime.process import run, then_exit
from stayline_cli.agents.commands import agents
from stayline_cli.bench.commands import bench
from stayline_cli.calls.commands import calls
from stayline_cli.scenarios.command import test
from stayline_cli.settings import environment, options
from stayline_cli.settings.options import option
from stayline_cli.settings.presets import with_preset


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="stayline")
@options.env_file
def main(env_file: Path | None) -> None:
    """Live voice conversations with a model, where the call outlives every process that serves it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Callers' words and agents' files are in any script.
    environment.load(env_file, options.variables_of(main))


def _forget(variables: set[str]) -> None:
    """Keep the settings of other commands, and so their secrets, from any plugin or child process."""
    environment.take_secrets()
    for name in variables:
        os.environ.pop(name, None)


async def _with_engine(
    flags: dict[str, Any], use: Callable[..., Awaitable[None]], own_flags: Collection[str] = ()
) -> None:
    """Call `use` with the engine's name, its options and the `own_flags`, while any chat server of our own runs."""
    from stayline_cli.up.chat_server import own_chat_server
    from stayline_cli.up.preset_choice import with_preset_chosen
    from stayline_worker.engine import EngineOptions

    async with own_chat_server(with_preset_chosen(flags)) as flags:
        own = {name: flags.pop(name) for name in own_flags}
        await use(flags.pop("engine"), EngineOptions(**with_preset(flags)), **own)


@main.command()
@options.gateway
@options.records
@options.phone
@option("--workers", "How many workers to run.", type=click.IntRange(1, 64), default=1)
@option("--redis-url", "A Redis to use instead of a private one.")
@option("--data-dir", "Where the private Redis keeps its files.  [default: your data folder]", type=Path)
@option("--redis-memory", "MiB that the private Redis may use.", type=click.IntRange(16), default=2048)
@options.vllm
@options.worker
@options.encryption_key
@options.metrics_host
@options.logging
def up(workers: int, redis_url: str | None, data_dir: Path | None, redis_memory: int, **settings: Any) -> None:
    """Run Redis, a gateway and workers, and restart any that dies."""
    from stayline_cli.up.stack import run_stack

    own = {"gateway": options.variables_of(gateway), "worker": options.variables_of(worker)}
    secrets = environment.take_secrets()
    _forget(options.variables_of(main) - {"STAYLINE_LOG_FORMAT"})
    run("up", run_stack(workers, redis_url, data_dir, redis_memory, settings, own, secrets), settings["log_level"])


@main.command()
@options.redis_url
@options.gateway
@options.records
@options.phone
@options.encryption_key
@options.metrics_host
@options.drain_delay
@options.gateway_drain_timeout
@options.balancer_url
@options.logging
def gateway(log_level: str, phone_file: Path | None, **settings: Any) -> None:
    """Run a gateway, which serves the sockets."""
    from stayline_cli.settings.phone_file import read_directory
    from stayline_gateway.server import serve
    from stayline_gateway.settings import GatewaySettings, PhoneSettings, RecordSettings

    records, phone = (
        {field.name: settings.pop(field.name) for field in dataclasses.fields(kind)}
        for kind in (RecordSettings, PhoneSettings)
    )

    async def start() -> None:
        directory = read_directory(phone_file)
        await serve(
            GatewaySettings(**settings, secrets=environment.take_secrets()),
            RecordSettings(**records),
            PhoneSettings(**phone),
            directory,
        )

    run("gateway", then_exit(start()), log_level)


@main.command()
@options.redis_url
@options.worker
@options.encryption_key
@options.metrics_host
@options.drain_timeout
@options.drain_alone
@options.logging
def worker(log_level: str, **flags: Any) -> None:
    """Run a worker, which serves the conversations."""
    # Until the worker is ready it has no calls to hand back, and a download must not delay Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _forget(options.variables_of(main) - options.variables_of(worker))
    from stayline_worker.calls.lifetimes import Lifetimes
    from stayline_worker.process.server import WorkerSettings, serve

    lifetimes = Lifetimes(*map(flags.pop, ("detach_grace", "resume_window", "max_session_length", "max_idle")))
    own_flags = [field.name for field in dataclasses.fields(WorkerSettings) if field.name in flags]

    async def start(engine: str, engine_options: Any, **own: Any) -> None:
        await serve(engine, engine_options, WorkerSettings(lifetimes=lifetimes, **own))

    run("worker", then_exit(_with_engine(flags, start, own_flags)), log_level)


@main.command()
@options.local_models
@options.sharing_workers
def download(workers: int, **models: Any) -> None:
    """Fetch the default engine's models ahead of their first use."""
    from stayline_cli.up.preset_choice import with_preset_chosen
    from stayline_worker.engine import EngineOptions
    from stayline_worker.plugins import loader

    async def fetch() -> None:
        loader.download(EngineOptions(**with_preset(with_preset_chosen(models, workers))))

    run("download", fetch())


@main.command()
@options.engine
@options.models
@options.vllm
@options.sharing_workers
def gpu(workers: int, **flags: Any) -> None:
    """Show what the GPUs can do, and where each model would run and why. Exits 1 if one falls back to the CPU."""
    from stayline_cli.admin.gpu import report

    run("gpu", report(flags, workers))


@main.command("check-engine")
@click.argument("file", type=Path, required=False)
@options.engine
@options.models
def check_engine(file: Path | None, **flags: Any) -> None:
    """Check that an engine, or a plugin that a model's flag names, keeps the contract. FILE is a spoken question."""
    from stayline_cli.admin.check_engine import report

    run("check-engine", _with_engine(flags, partial(report, file=file)), "warning")


@main.command()
@click.argument("file", type=Path, required=False)
@options.server
@option("--out", "Write the answer's speech to this sound file.", type=Path)
def talk(file: Path | None, out: Path | None, **server: Any) -> None:
    """Speak FILE, a sound file of any usual kind, to a server, or without one the microphone."""
    from stayline_cli.talk.conversation import talk

    run("talk", talk(file, out, **server))


@main.command()
@options.any_redis
def status(redis_url: str | None) -> None:
    """Show the workers, their load and Redis's health. Exits 1 if something is wrong, and says what."""
    from stayline_cli.admin.status import status

    run("status", status(redis_url), "error")


@main.command()
@click.argument("action", type=click.Choice(["list", "show", "follow", "close"]), default="list")
@click.argument("session_id", required=False)
@options.any_redis
@click.option("--json", "as_json", is_flag=True, help="Write the list as JSON.")
def sessions(action: str, session_id: str | None, redis_url: str | None, as_json: bool) -> None:
    """List the live calls; or show one with its conversation, follow its events, or close it."""
    from stayline_cli.admin import sessions

    if (action == "list") != (session_id is None):
        raise click.UsageError("show, follow and close need a session's id, and list takes none.")
    if session_id is None:
        run("sessions", sessions.list_sessions(redis_url, as_json), "error")
    else:
        run("sessions", getattr(sessions, action)(redis_url, session_id), "error")


main.add_command(agents)
main.add_command(bench)
main.add_command(calls)
main.add_command(test)
