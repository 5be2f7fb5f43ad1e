"""The public surface: what the code has and the user docs show.

`python -m tests.compatibility.surface` adds what is new to the record. With `--anew` it also drops what has gone, and
prints that: each such line breaks a promise, unless the docs of no release have shown it.
"""

import base64
import contextlib
import dataclasses
import importlib
import inspect
import re
import sys
from collections import defaultdict
from pathlib import Path

import click

from stayline.domain.errors import CloseCode
from stayline_cli.main import main
from stayline_gateway import metrics as gateway_metrics
from stayline_gateway.app import Gateway
from stayline_gateway.settings import GatewaySettings, PhoneSettings
from stayline_worker import metrics as worker_metrics
from tests.compatibility import wire_shapes
from tests.support.processes import ROOT

RECORD = Path(__file__).with_name("surface.txt")
MODULES = ("stayline.client", "stayline_worker.engine", "stayline_worker.pcm", "stayline_worker.text")
MODULES += ("stayline_worker.stt", "stayline_worker.llm", "stayline_worker.tts")
# Stayline makes these classes and hands them out, or a plugin subclasses them. Only the members that are named here are
# public.
HANDED_OUT = {
    "Call": "send send_audio flush session resume_token last_seq resumes url __aiter__",
    "CallError": "code",
    "AudioStream": "read duration_s with_flushes __aiter__",
    "ChatRequest": "conversation offered must_call parallel_calls sampling max_tokens",
    "STT": "options download start transcribe knows makes_drafts streams",
    "LLM": "options download start generate name offer",
    "TTS": "options download start synthesize sample_rate_hz default_voices language",
    "Reservation": "operation_id payload active byte_count commit rollback",
    "Config": "model requested_model capabilities instructions modality voice speed temperature max_output_tokens"
    " tools tool_choice parallel_tool_calls auto_response streaming ref_audio extra_body",
}
# Where the docs show each command's flags: a page, or its section under a heading.
_WORKER = ("running.md#`stayline worker`", "engines.md")
FLAGS_SHOWN_IN = {
    "up": ("running.md#`stayline up`", "running.md#`stayline gateway`", *_WORKER),
    "gateway": ("running.md#`stayline gateway`",),
    "worker": _WORKER,
    "check-engine": _WORKER,
    "download": ("running.md#`stayline download`",),
    "gpu": ("running.md#`stayline gpu`",),
    "talk": ("running.md#`stayline talk",),
    "test": ("testing.md", "phone.md"),
    "calls": ("calls.md#Looking at calls", "testing.md#From a call"),
    "agents": ("agents.md#Pushing and releasing",),
    "status": ("operations.md#Looking at it",),
    "sessions": ("operations.md#Looking at it",),
    "bench latency": ("performance.md#Measuring a server",),
    "bench load": ("performance.md#Measuring a server",),
    "bench chaos": ("reliability.md#The chaos bench",),
}
_NOT_FOR_USERS = ("architecture.md",)


def signature(function):
    """The required parameters are one fact, so that another of them is a break too."""
    required = []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        name = name if parameter.kind is parameter.KEYWORD_ONLY else f"{place}:{name}"
        if parameter.default is parameter.empty:
            required.append(name)
        else:
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            yield f"{name}={parameter.default!r}" if is_plain else f"{name}=..."
    yield f"{'async' * inspect.iscoroutinefunction(function)}({','.join(required)})"


def _members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("stayline")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if kind.__name__ in HANDED_OUT:
        set_up = re.findall(r"self\.(\w+) =", "".join(map(inspect.getsource, ours)))
        return names.union(set_up) & set(HANDED_OUT[kind.__name__].split())
    return {name for name in names if not name.startswith("_")}


def python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"python {module.__name__}.{name}"
            if not callable(value):
                yield path, map(str, value) if isinstance(value, frozenset) else [repr(value)]
            elif name not in HANDED_OUT and not getattr(value, "_is_protocol", False):
                with contextlib.suppress(ValueError):  # An exception that takes what any other does.
                    yield path, list(signature(value))
            if inspect.isclass(value):
                yield (
                    path,
                    ["class", *(f"is:{base.__name__}" for base in value.__mro__ if base.__name__ == "ValueError")],
                )
                for member in _members(value):
                    method = getattr(value, member, None)
                    yield (
                        (f"{path}.{member}", signature(method)) if inspect.isroutine(method) else (path, [f".{member}"])
                    )


def commands(command=main, path="command stayline"):
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    needed = [parameter.opts[0] for parameter in command.params if parameter.required]
    yield path, [f"({','.join(needed)})", *(f"{place}:{each.name}" for place, each in enumerate(arguments))]
    for flag in (parameter for parameter in command.params if isinstance(parameter, click.Option)):
        facts = ["switch" if flag.is_flag else "value", *map("choice:{}".format, getattr(flag.type, "choices", ()))]
        facts += ["repeats"] * flag.multiple + [flag.envvar] * bool(flag.envvar)
        facts += [f"={flag.default!r}"] * isinstance(flag.default, str | int | float)
        yield from ((f"{path} {spelling}", facts) for spelling in flag.opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def routes():
    settings = dict.fromkeys((field.name for field in dataclasses.fields(GatewaySettings)), 1)
    key = base64.b64encode(bytes(32)).decode()
    phone = PhoneSettings(
        public_url="https://example.com", twilio_auth_token=["t"], telnyx_public_key=[key], asterisk_password=["p" * 32]
    )
    settings |= dict.fromkeys(
        ("api_key", "allow_origin", "allow_tool_url", "encryption_key", "trusted_proxies"), ()
    ) | {
        "tenants": None,
        "secrets": {},
    }
    app = Gateway(None, GatewaySettings(**settings), phone=phone).app
    for route in app.routes:
        if not route.path.startswith("/console/") or route.path == "/console/stayline.js":
            yield f"route {route.path}", getattr(route, "methods", ["WS"])
    yield "close codes", [str(code.value) for code in CloseCode]


def metrics():
    for registry in (gateway_metrics._REGISTRY, worker_metrics.REGISTRY):
        for metric in registry._collector_to_names:
            if hasattr(metric, "_labelnames"):
                name = metric._name + "_total" * (metric._type == "counter")
                yield f"metric {name}", [metric._type, f"({','.join(metric._labelnames)})"]


def browser():
    source = (ROOT / "gateway/stayline_gateway/console/stayline.js").read_text()
    yield "browser exports", re.findall(r"^export \w+ (\w+)", source, re.MULTILINE)
    members = source.partition("export class Call")[2].partition("\n}\n")[0]
    yield "browser Call", re.findall(r"^  (?:get )?(\w+)(?:\(| =)", members, re.MULTILINE)
    yield "browser Call options", re.findall(r"(\w+) = ", re.search(r"constructor\(\{(.*)\}", members)[1])


def everything():
    facts = defaultdict(set)
    for source in (python, commands, routes, metrics, browser, wire_shapes.facts):
        for name, found in source():
            facts[name] |= {fact.replace(" ", "") for fact in found}
    return facts


def _text_of(place):
    page, _, heading = place.partition("#")
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"(?ms)^##+ {re.escape(heading)}.*?(?=^##|\Z)", text)[0] if heading else text


def _code_in(*places):
    """What those places of the docs set as code."""
    return " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", "\n".join(map(_text_of, places))))


def documented(facts):
    """Those of the facts that the user docs show. An event's type or field counts wherever it stands as code.

    docs/compatibility.md lists every Python name, and makes its members public too.
    """
    pages = [page.name for page in sorted((ROOT / "docs").glob("*.md")) if page.name not in _NOT_FOR_USERS]
    code = _code_in(*pages)
    words = set(re.findall(r"\w+", code))
    dotted = set(re.findall(r"[\w.]+", code))

    def has_type(kind):
        """A page may shorten a type to its ending, as in `.commit` or `speech_started`."""
        endings = (each.lstrip(".") for each in dotted if "." in each or "_" in each)
        return kind in dotted or any(kind.endswith(f".{each}") for each in endings)

    shown = {}
    for name, found in facts.items():
        match name.split():
            case ["command", "stayline", *command, flag] if flag.startswith("-"):
                places = next((FLAGS_SHOWN_IN[c] for c in FLAGS_SHOWN_IN if " ".join(command).startswith(c)), pages)
                found = found if flag in re.findall(r"--[\w-]+", _code_in(*places)) else None
            case ["client", "events", *_]:
                found = set(filter(has_type, found))
            case ["event", "of", _, kind]:
                found = {path for path in found if words.issuperset(path.split("."))} if has_type(kind) else None
            case ["browser", *_]:
                found = found & {*re.findall(r"\w+", _code_in("console.md", "webrtc.md")), "constructor"}
        if found:
            shown[name] = found
    return shown


def recorded():
    lines = (line.partition(" -> ") for line in RECORD.read_text().splitlines())
    return defaultdict(set, {name: set(facts.split()) for name, _, facts in lines})


def lacking(these, those):
    return {name: sorted(absent) for name, facts in these.items() if (absent := facts - those.get(name, set()))}


if __name__ == "__main__":
    old, new = recorded(), defaultdict(set, documented(everything()))
    if "--anew" in sys.argv:
        for name, gone in lacking(old, new).items():
            print("Dropped:", name, "->", *gone)
        old.clear()
    RECORD.write_text("".join(f"{name} -> {' '.join(sorted(old[name] | new[name]))}\n" for name in sorted(old | new)))
