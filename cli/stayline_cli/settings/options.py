"""The flags that commands share. Each flag is also STAYLINE_<NAME> in the environment."""

import contextlib
import ipaddress
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from stayline.domain.limits import MODEL_NAME
from stayline.page_origins import canonical_origin
from stayline.runtime.urls import http_base
from stayline_cli.settings.environment import DEFAULT_PORT, PREFIX, may_send
from stayline_cli.settings.presets import PRESETS

F = TypeVar("F", bound=Callable[..., Any])
_MIN_ENCRYPTION_KEY_CHARS = 32


def variable(flag: str) -> str:
    return PREFIX + flag.lstrip("-").replace("-", "_").upper()


def as_environment(values: Mapping[str, object]) -> dict[str, str]:
    """Settings for a child process. Unlike arguments, they are not on show to other users."""
    return {variable(name): _as_text(value) for name, value in values.items() if value is not None}


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    return " ".join(value) if isinstance(value, tuple) else str(value)


class _Option(click.Option):
    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        """Strip spaces, expand `~`, and refuse `nan`, which click's ranges let through."""
        if isinstance(value, list | tuple):
            value = [part.strip() if isinstance(part, str) else part for part in value]
        value = super().type_cast_value(ctx, value.strip() if isinstance(value, str) else value)
        if isinstance(value, float) and math.isnan(value):
            raise click.BadParameter("nan is not a number", ctx, self)
        return value.expanduser() if isinstance(value, Path) and value.parts[:1] == ("~",) else value


class _Paths(click.types.StringParamType):
    """A path may have spaces, so the environment has several as PATH has them."""

    envvar_list_splitter = os.pathsep

    def split_envvar_value(self, rv: str) -> list[str]:
        return [path for path in super().split_envvar_value(rv) if path]


def option(flag: str, help: str, *name: str, **details: Any) -> Callable[[F], F]:
    return click.option(
        flag, *name, cls=_Option, envvar=variable(flag), show_envvar=True, show_default=True, help=help, **details
    )


def variables_of(command: click.Command) -> set[str]:
    """The environment variables of a command and of its subcommands."""
    below = command.commands.values() if isinstance(command, click.Group) else ()
    return {str(parameter.envvar) for parameter in command.params if parameter.envvar}.union(*map(variables_of, below))


def pass_access_on(context: click.Context, access: Mapping[str, Any]) -> None:
    """`--url` and `--api-key` may come before a group's subcommand, as well as after it."""
    assert isinstance(context.command, click.Group)
    defaults = {"url": access["url"], "api_key": [access["api_key"]] if access["api_key"] else []}
    context.default_map = dict.fromkeys(context.command.commands, defaults)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for add in reversed(options):
            command = add(command)
        return command

    return decorate


def _keys(context: click.Context, parameter: click.Parameter, keys: tuple[str, ...]) -> tuple[str, ...]:
    # An unset shell variable must not turn into a server without a key. And a key has to fit into a header.
    if not all(re.fullmatch("[!-~]+", key) for key in keys):
        raise click.BadParameter("a key cannot be empty, or have a space or anything but ASCII in it")
    return keys


def _encryption_keys(context: click.Context, parameter: click.Parameter, keys: tuple[str, ...]) -> tuple[str, ...]:
    if any(len(key) < _MIN_ENCRYPTION_KEY_CHARS for key in keys):
        raise click.BadParameter(f"it needs {_MIN_ENCRYPTION_KEY_CHARS} characters or more: try `openssl rand -hex 32`")
    return _keys(context, parameter, keys)


def _keys_for_url(context: click.Context, parameter: click.Parameter, keys: tuple[str, ...]) -> tuple[str, ...]:
    return _keys(context, parameter, keys) if keys and may_send(context, parameter, "url") else ()


def _first_key(context: click.Context, parameter: click.Parameter, keys: tuple[str, ...]) -> str | None:
    """A client shares STAYLINE_API_KEY with the gateway, for which it may list several keys."""
    return next(iter(_keys_for_url(context, parameter, keys)), None)


def _key(context: click.Context, parameter: click.Parameter, key: str | None) -> str | None:
    if key and may_send(context, parameter, str(parameter.name).removesuffix("api_key") + "url"):
        return _keys(context, parameter, (key,))[0]
    return None


def _url(slot: str, help: str) -> Callable[[Any], Any]:
    """A server's URL is read first, since the check of its key needs it."""
    return option(f"--{slot}-url", help, is_eager=True)


def _api_key(slot: str) -> Callable[[Any], Any]:
    return option(
        f"--{slot}-api-key", f"The key of the server at --{slot}-url, or of a hosted provider.", callback=_key
    )


def server_at(slot: str, help: str) -> Callable[[Any], Any]:
    return together(_url(slot, help), _api_key(slot))


def _key_and_fallback(slot: str) -> Callable[[Any], Any]:
    return together(
        _api_key(slot),
        server_at(f"{slot}-fallback", f"The server to turn to while the one at --{slot}-url fails."),
        option(f"--{slot}-fallback-model", "The model at that server."),
    )


def _hosts(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    hosts = tuple(host for text in given for host in text.lower().replace(",", " ").split())
    if not all(re.fullmatch(r"[\w.-]+", host) for host in hosts):
        raise click.BadParameter("a host's name looks like voice.example.com, without a scheme or a port")
    return hosts


def _slots(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    slots = tuple(slot for text in given for slot in text.lower().replace(",", " ").split())
    if not set(slots) <= {"asr", "llm", "tts"}:
        raise click.BadParameter("it lists asr, llm or tts, with commas between")
    return slots


def _time_zone(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    from stayline.dialects.realtime.agent import is_time_zone  # Importing the dialects would slow `--help`.

    if not is_time_zone(name):
        raise click.BadParameter("a time zone's name looks like Europe/Berlin")
    return name


def _json_object(context: click.Context, parameter: click.Parameter, text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise click.BadParameter("it must be a JSON object")


def _name(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(MODEL_NAME, name):
        raise click.BadParameter("a name has up to 200 letters, digits and . : / @ + - _")
    if name and name.startswith("agent/"):
        raise click.BadParameter("a name that begins with agent/ is a stored agent's, which each client has to name")
    return name


def _origins(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(canonical_origin(origin) for text in given for origin in text.replace(",", " ").split())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _proxies(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    proxies = tuple(each for text in given for each in text.replace(",", " ").split())
    try:
        networks = [ipaddress.ip_network(each) for each in proxies if not re.fullmatch("[0-9]", each)]
    except ValueError:
        raise click.BadParameter(
            "it is a number of proxies up to 9, an address, or a network like 10.0.0.0/8"
        ) from None
    if any(network.prefixlen == 0 for network in networks):
        raise click.BadParameter("trusting every address would let a caller choose its own: give the number of proxies")
    if len(proxies) - len(networks) > 1:
        raise click.BadParameter("give the number of proxies once")
    return proxies


def _public_url(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    parts = re.fullmatch(r"(?i)(https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?)((?:/[\w.~-]+)*)/?", url or "")
    if url and not (parts and int(parts[2] or 0) < 1 << 16):
        raise click.BadParameter("it looks like https://voice.example.com")
    return parts[1].lower() + parts[3].removesuffix("/v1") if parts else None


def _api_url(context: click.Context, parameter: click.Parameter, url: str | None) -> str | None:
    """A carrier's documents give it with the first part of its routes, which the gateway adds itself."""
    try:
        parts = http_base(url) if url else None
    except ValueError:
        parts = None
    if url and (parts is None or parts.query or "@" in parts.netloc):
        raise click.BadParameter("it looks like https://api.example.com, without a login")
    return re.sub("/(2010-04-01|v2|ari)$", "", parts.geturl()) if parts else None


def _one_key(context: click.Context, parameter: click.Parameter, key: str | None) -> str | None:
    return _keys(context, parameter, (key,))[0] if key else None


def _dialable(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    """A variable is split at its spaces, which may lie within a number. So only a comma or a `+` parts two here."""
    if not given:
        return ()
    from stayline_gateway.auth.dialing import dial_pattern  # Importing the gateway would slow `--help`.

    is_from_variable = context.get_parameter_source(parameter.name or "") is ParameterSource.ENVIRONMENT
    written = re.split(r",|\s(?=\(?\+)", (" " if is_from_variable else ",").join(given))
    try:
        return tuple(dial_pattern(each) for each in written if each.strip())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _export(context: click.Context, parameter: click.Parameter, value: str) -> None:
    os.environ[variable(parameter.name or "")] = value


def _one_of(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


DEFAULT_REDIS = "redis://127.0.0.1:6379"
_SECONDS = click.FloatRange(0, 86_400)
_POSITIVE = click.FloatRange(0, 10**9, min_open=True)
_PORT = click.IntRange(1, 65535)
# For a setting that is read from the environment, and so is no argument of the command.
_EXPORTED: dict[str, Any] = {"callback": _export, "expose_value": False}

env_file = option(
    "--env-file", "A file of STAYLINE_ settings, for those that are not set otherwise.  [default: .env]", type=Path
)
logging: Callable[[Any], Any] = together(
    option("--log-level", "How much to log.", type=_one_of("debug", "info", "warning", "error"), default="info"),
    option("--log-format", "Lines of text, or of JSON.", type=_one_of("text", "json"), default="text", **_EXPORTED),
)
redis_url = option("--redis-url", "The Redis that holds the calls.", default=DEFAULT_REDIS)
any_redis = option("--redis-url", "The Redis that holds the calls.  [default: that of `stayline up`, or the local one]")

access: Callable[[Any], Any] = together(
    option("--url", "The server.", default="ws://127.0.0.1:8000", is_eager=True),
    option("--api-key", "The server's key, if it has one.", multiple=True, callback=_first_key),
)
address: Callable[[Any], Any] = together(access, option("--model", "The model to ask for."))
server: Callable[[Any], Any] = together(
    address, option("--instructions", "What to tell the model before the conversation.")
)

gateway: Callable[[Any], Any] = together(
    option("--host", "The address to listen on.", default="127.0.0.1"),
    option("--port", "The port to listen on.", type=_PORT, default=DEFAULT_PORT),
    option("--api-key", "A key that clients must present. Repeat it for several.", multiple=True, callback=_keys),
    option("--tenants", "A YAML file of tenants with their keys. It is read again when it changes.", type=Path),
    option("--allow-keyless", "Listen beyond loopback even without an API key.", is_flag=True),
    option("--allow-origin", "Lets pages of this origin in. Repeat it for several.", multiple=True, callback=_origins),
    option("--allow-host", "A name by which a gateway without keys may be reached.", multiple=True, callback=_hosts),
    option(
        "--trusted-proxies",
        "How many proxies each request passes, or their networks. Their X-Forwarded-For names a public caller.",
        multiple=True,
        metavar="COUNT|NETWORK",
        callback=_proxies,
    ),
    option("--default-model", "The model for a client that names none, or one of OpenAI's.", callback=_name),
    option(
        "--agent",
        "Serve the agent in this file, or those in this folder. Repeat it for several.",
        multiple=True,
        type=_Paths(),
        metavar="[TENANT=]FILE",
    ),
    option(
        "--allow-tool-url",
        "Lets the HTTP tools of pushed agents use URLs under this. Repeat it for several.",
        multiple=True,
        metavar="PREFIX",
    ),
    option("--gateway-metrics-port", "A port of its own for the gateway's /metrics, on --metrics-host.", type=_PORT),
    option(
        "--max-sessions-per-key", "A tenant's calls at once, over all gateways.", type=click.IntRange(1), default=1000
    ),
    option("--max-request-rate", "New calls and HTTP requests a second, for each tenant.", type=_POSITIVE, default=100),
    option("--max-event-rate", "Events a second, for each socket.", type=_POSITIVE, default=500),
    option("--max-audio-rate", "How many times faster than real time a socket may send.", type=_POSITIVE, default=32),
    option("--response-ttl", "Seconds that a response is stored.", type=click.FloatRange(1, 10**8), default=86_400),
    option(
        "--max-gather-ms",
        "How long audio may wait on a busy gateway, to save CPU.",
        type=click.IntRange(0, 200),
        default=100,
    ),
    option("--webrtc-port", "The UDP port for WebRTC.  [default: that of --port]", type=_PORT),
    option(
        "--webrtc-address",
        "Where clients reach that port, if not where they reach --port. Repeat it for several.",
        multiple=True,
        metavar="HOST[:PORT[-PORT]]",
    ),
    option(
        "--webrtc-mapped-ports",
        "For a --webrtc-address without a port: the ports, of which one is mapped to this gateway.",
        metavar="PORT[-PORT]",
    ),
    option(
        "--max-webrtc-calls", "WebRTC calls on one gateway. 0 turns WebRTC off.", type=click.IntRange(0), default=40
    ),
)

# The fields of `RecordSettings`.
records: Callable[[Any], Any] = together(
    option(
        "--call-ttl",
        "Seconds that an ended call's record stays in Redis, without an archive.",
        type=click.FloatRange(0, 10**8),
        default=86_400,
    ),
    option("--archive", "Keep ended calls in this folder, or in s3://BUCKET/PREFIX.", metavar="URL"),
    option("--record", "Also keep each call's audio and images there.", is_flag=True),
    option("--archive-retention-days", "Delete archived calls at this age.  [default: never]", type=_POSITIVE),
    option(
        "--max-archive-backlog",
        "MiB of audio and images that may wait for the archive, in each shard.",
        type=click.IntRange(1, 10**6),
        default=256,
    ),
    option("--webhook-url", "Where to post when a phone call rings, and when a call has ended."),
    option(
        "--webhook-secret",
        "What signs those posts, and the requests of HTTP tools. Repeat it to sign with several.",
        multiple=True,
        callback=_keys,
    ),
)

twilio_auth_token = option(
    "--twilio-auth-token", "What Twilio signs its requests with.", multiple=True, callback=_keys_for_url
)
public_url = option("--public-url", "The URL at which carriers reach the gateways.", callback=_public_url)

# The fields of `PhoneSettings`, and the file.
phone: Callable[[Any], Any] = together(
    public_url,
    twilio_auth_token,
    option("--telnyx-public-key", "What checks Telnyx's requests.", multiple=True, callback=_keys),
    option("--asterisk-password", "What an Asterisk logs in with.", multiple=True, callback=_keys),
    option("--phone-file", "A YAML file that says who answers each number.", type=Path),
    option("--ring-timeout", "Seconds that a call rings for /accept.", type=click.FloatRange(1, 120), default=30),
    option(
        "--allow-dial",
        "A number that may be dialled, or a prefix such as +1415*. Repeat it for several.",
        multiple=True,
        metavar="NUMBER",
        callback=_dialable,
    ),
    option("--max-dial-rate", "Calls that a tenant may place in a minute.", type=click.IntRange(1, 6000), default=30),
    option("--dial-timeout", "Seconds that a call which we place rings.", type=click.IntRange(5, 120), default=45),
    option("--twilio-account-sid", "The account that places calls, with the first --twilio-auth-token."),
    option("--twilio-api-url", "Twilio's API.", default="https://api.twilio.com", callback=_api_url),
    option("--telnyx-api-key", "What places calls with Telnyx.", callback=_one_key),
    option("--telnyx-account-sid", "The account for that."),
    option("--telnyx-application-sid", "The TeXML application for that."),
    option("--telnyx-api-url", "Telnyx's API.", default="https://api.telnyx.com", callback=_api_url),
    option("--asterisk-api-url", "Asterisk's HTTP server, to place calls with ARI.", callback=_api_url),
)


def _device(ctx: click.Context, parameter: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", value.lower()):
        raise click.BadParameter(f"{value!r} is not auto, cpu, cuda or cuda:N")
    return value.lower()


# The flags that say which models are local, and so which files `stayline download` fetches.
local_models: Callable[[Any], Any] = together(
    option(
        "--preset",
        "Which local models. With 'auto', the largest that this machine can serve in time.",
        type=_one_of("auto", *PRESETS),
        default="auto",
    ),
    option("--asr-model", "The recognizer: a Hub name, a folder, a plugin, or its name at --asr-url."),
    _url("asr", "An OpenAI-compatible server for recognition, in place of a local model. ws:// streams to it."),
    option("--llm-model", "The chat model: a Hub name, a folder, a GGUF file, a plugin, or its name at --llm-url."),
    _url("llm", "An OpenAI-compatible server for chat, in place of a local model."),
    option("--vision-model", "A local model for the turns and responses about an image, beside any chat model."),
    option("--tool-model", "A local model that answers in the chat model's place where there are tools. Or 'none'."),
    option("--tts-voice", "Voices, the default first: Piper's, Kokoro's, sherpa-onnx's, a plugin's or --tts-url's."),
    _url("tts", "An OpenAI-compatible server for speech, in place of Piper."),
    option("--turn-model", "The Smart Turn model for semantic_vad: a file, OWNER/REPO/FILE on the Hub, or 'none'."),
)

# The fields of `EngineOptions`. Each engine has its own defaults for them: see docs/engines.md.
models: Callable[[Any], Any] = together(
    local_models,
    *map(_key_and_fallback, ("asr", "llm", "tts")),
    option("--language", "The callers' language, for sessions that name none.  [default: the voice's]"),
    option("--time-zone", "Tell the model the date and time there, in sessions without a clock.", callback=_time_zone),
    option("--llm-context", "The chat model's context in tokens, if not its own.", type=click.IntRange(256)),
    option("--llm-extra-body", "Further keys of a client's extra_body to send --llm-url, with commas between."),
    option("--llm-features", "What --llm-url can do for the Responses API, with commas between."),
    option(
        "--llm-thinking",
        "Whether the chat model's template has 'opened' a <think> tag, or its thoughts are always 'tagged' in full.",
        type=_one_of("auto", "opened", "tagged"),
        default="auto",
    ),
    option("--tts-model", "The model at --tts-url."),
    option("--tts-fallback-voice", "The voices at --tts-fallback-url, if they are not those of --tts-voice."),
    *(
        option(
            f"--{slot}-options", "A hosted provider's further settings, as JSON.", default="{}", callback=_json_object
        )
        for slot in ("asr", "asr-fallback", "tts", "tts-fallback")
    ),
    option("--device", "For local models: auto, cpu, cuda, or one GPU as cuda:N.", default="auto", callback=_device),
    option(
        "--worker-number",
        "Of this worker on its machine. It picks the GPU, where --device names none.",
        type=click.IntRange(0),
        default=0,
    ),
    option(
        "--precision",
        "Of local models. With 'full', none is in int8, and Whisper has its whole window.",
        type=_one_of("int8", "full"),
        default="int8",
    ),
    option("--head-start", "Begin the reply at a pause, before the turn has ended.", type=click.BOOL, default=True),
    option(
        "--free-servers",
        "Those of asr, llm and tts whose servers charge nothing. They get a head start, and short phrases.",
        multiple=True,
        metavar="SLOT,…",
        callback=_slots,
    ),
    option("--sidecar-url", "For sidecar and minicpm-o: the vllm-omni server."),
    option("--ref-voice", "For minicpm-o: sound files of voices, each as NAME=FILE, with commas between."),
    option("--ref-audio-hosts", "For minicpm-o: the hosts from which a client's ref_audio may be fetched."),
    option("--engine-options", "A plugin's own settings, as a JSON object.", default="{}", callback=_json_object),
)

engine = option(
    "--engine", "cascade, echo, omni, sidecar, minicpm-o, an installed plugin, or a dotted path.", default="cascade"
)
vllm = option(
    "--vllm", "Also run vLLM with this model, as the chat model. It needs a GPU and the 'vllm' extra.", metavar="MODEL"
)
sharing_workers = option("--workers", "How many workers share this machine.", type=click.IntRange(1, 64), default=1)

worker: Callable[[Any], Any] = together(
    engine,
    option("--model-name", "The name under which clients ask for this model.  [default: the engine's]", callback=_name),
    option("--max-sessions", "The most calls that one worker takes.", type=click.IntRange(1), default=8),
    option(
        "--admission",
        "With 'measured', it takes fewer if its local models have no time for more.",
        type=_one_of("measured", "fixed"),
        default="measured",
    ),
    option("--max-responses", "The most Responses jobs that one worker runs.", type=click.IntRange(0), default=4),
    option("--max-audio-requests", "The most transcriptions and speeches at once.", type=click.IntRange(0), default=8),
    option("--tool-servers", "A JSON file of the MCP servers that calls and responses may use.", type=Path),
    models,
    option("--vllm-args", "More arguments for `vllm serve`, as a shell would split them."),
    option("--llama-args", "The same for `llama-server`, which runs a GGUF file."),
    option("--detach-grace", "Seconds that a call runs on after its socket drops.", type=_SECONDS, default=30.0),
    option("--resume-window", "Seconds that it can be resumed after that.", type=_SECONDS, default=300.0),
    option("--max-session-length", "Seconds that a call may last.", type=_POSITIVE, default=14_400),
    option("--max-idle", "Seconds that a call may go without an event either way.", type=_POSITIVE, default=600),
    option("--metrics-port", "For its /metrics and health checks. Further workers of `up` take the next.", type=_PORT),
)
encryption_key = option(
    "--encryption-key",
    "Encrypts agents' secrets in Redis. Give every gateway and worker the same.  [default: one in your data folder]",
    multiple=True,
    callback=_encryption_keys,
)
metrics_host = option("--metrics-host", "The address of the ports for /metrics.", default="127.0.0.1")

drain_timeout = option(
    "--drain-timeout", "Seconds to serve on after SIGTERM while no peer has room.", type=_SECONDS, default=60.0
)
drain_alone = option(
    "--drain-alone",
    "Serve on after SIGTERM even as the last worker. Turn it off if its successor starts only once it has ended.",
    type=click.BOOL,
    default=True,
)
balancer_url = option(
    "--balancer-url",
    "The load balancer. While that has no other gateway, a drain waits for no quiet moment.",
    callback=_public_url,
)
gateway_drain_timeout = option(
    "--drain-timeout", "Seconds that a phone or WebRTC call may wait for a quiet moment.", type=_SECONDS, default=20.0
)
drain_delay = option(
    "--drain-delay", "Seconds that /readyz fails after SIGTERM before sockets close.", type=_SECONDS, default=2.0
)
