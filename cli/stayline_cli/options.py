"""The flags that commands share. Each flag is also STAYLINE_<NAME> in the environment."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def variable(flag: str) -> str:
    return "STAYLINE_" + flag.lstrip("-").replace("-", "_").upper()


def as_environment(values: Mapping[str, object]) -> dict[str, str]:
    """Settings for a child process. Unlike arguments, they are not on show to other users."""
    return {
        variable(name): " ".join(value) if isinstance(value, tuple) else str(value) for name, value in values.items()
    }


def option(flag: str, help: str, *name: str, **details: Any) -> Callable[[F], F]:
    return click.option(flag, *name, envvar=variable(flag), show_envvar=True, show_default=True, help=help, **details)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for add in reversed(options):
            command = add(command)
        return command

    return decorate


def _keys(context: click.Context, parameter: click.Parameter, keys: tuple[str, ...]) -> tuple[str, ...]:
    # An unset shell variable must not turn into a server without a key.
    if any(key.split() != [key] for key in keys):
        raise click.BadParameter("a key cannot be empty or contain a space")
    return keys


_SECONDS = click.FloatRange(0, 86_400)

log_level = option(
    "--log-level",
    "How much to log.",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
)
redis_url = option("--redis-url", "The Redis that holds the calls.", default="redis://127.0.0.1:6379")

gateway: Callable[[Any], Any] = together(
    option("--host", "The address to listen on.", default="127.0.0.1"),
    option("--port", "The port to listen on.", type=click.IntRange(1, 65535), default=8000),
    option("--api-key", "A key that clients must present. Repeat it for several.", multiple=True, callback=_keys),
)

models: Callable[[Any], Any] = together(
    option("--asr-model", "A Whisper checkpoint: a Hub name or a folder.", default="openai/whisper-base"),
    option("--llm-model", "A chat model: a Hub name or a folder.", default="HuggingFaceTB/SmolLM2-360M-Instruct"),
    option(
        "--tool-model",
        "The chat model for responses with tools, if the first cannot call them. Or 'none'.",
        default="ibm-granite/granite-4.0-350m",
    ),
    option(
        "--tts-voice",
        "Piper voices, by name or .onnx file, with commas between. The first is the default.",
        default="en_US-ljspeech-medium,en_US-john-medium",
    ),
)

worker: Callable[[Any], Any] = together(
    option("--engine", "cascade, echo, or the dotted path of an engine class.", default="cascade"),
    option("--max-sessions", "The most calls that one worker takes.", type=click.IntRange(1), default=8),
    models,
    option("--detach-grace", "Seconds that a call runs on after its socket drops.", type=_SECONDS, default=30.0),
    option("--resume-window", "Seconds that it can be resumed after that.", type=_SECONDS, default=300.0),
)

drain_timeout = option(
    "--drain-timeout", "Seconds to serve on after SIGTERM while no peer has room.", type=_SECONDS, default=60.0
)
drain_delay = option(
    "--drain-delay",
    "Seconds that /readyz fails after SIGTERM before sockets close.",
    type=_SECONDS,
    default=2.0,
)
