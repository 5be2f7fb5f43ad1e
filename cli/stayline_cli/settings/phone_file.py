"""Reads the file of `--phone-file`: who answers, for all numbers and for each."""

import dataclasses
from pathlib import Path
from typing import Any

from stayline.dialects.realtime.agent import AGENT_FIELDS
from stayline.dialects.realtime.settings import Settings
from stayline.domain.errors import Refusal
from stayline.domain.validation import Json, Metadata
from stayline_cli.settings.yaml_file import YamlFile
from stayline_gateway.transports.phone.agents import Agent, Directory, Manner, canonical

# The protocol ignores a field that it does not know. In a file, that is a mistake.
_SESSION_FIELDS = {"type", "model", *Settings.__struct_fields__, *AGENT_FIELDS}


class _Entry(Manner, frozen=True):
    api: str | None = None
    session: Json | None = None
    metadata: dict[str, str | int | float] | None = None
    tenant: str | int | None = None
    ring: bool | None = None


class _File(_Entry, frozen=True):
    numbers: dict[str, Any] | None = None


def read_directory(path: Path | None) -> Directory:
    if path is None:
        return Directory()
    file = YamlFile(path)
    given, numbers = file.convert(file.value, _File), dict[str, Agent]()
    default = _amended(file, "", Agent(), given)
    for number, entry in (given.numbers or {}).items():
        if canonical(number) in numbers:
            file.fail(f".numbers.{number}", f"The number {number} is there twice")
        at = f".numbers.{number}"
        numbers[canonical(number)] = _amended(file, at, default, file.convert(entry or {}, _Entry, at))
    return Directory(default, numbers)


def _amended(file: YamlFile, at: str, agent: Agent, entry: _Entry) -> Agent:
    if entry.api is not None:
        if (api := entry.api.lower()) not in ("realtime", "live"):
            file.fail(f"{at}.api", "The API is `realtime` or `live`")
        agent = agent.speaking("live" if api == "live" else "realtime")
    for name in () if agent.live else (entry.session or {}).keys() - _SESSION_FIELDS:
        file.fail(f"{at}.session.{name}", f"A session has no setting `{name}`")
    if isinstance(entry.greeting, str) and entry.greeting.lower() in ("yes", "no", "on", "off"):
        file.fail(f"{at}.greeting", "A greeting is the words to say, or true or false")
    manner = Manner(*(getattr(entry, name) for name in Manner.__struct_fields__))
    metadata = file.convert({name: str(value) for name, value in (entry.metadata or {}).items()}, Metadata, at)
    try:
        agent = agent.amended(entry.session or {}, manner, metadata)
    except Refusal as refusal:
        param = str(refusal.problem.param).removeprefix("session.")
        file.fail(
            f"{at}.{param}" if param.startswith("transfers.") else f"{at}.session.{param}", refusal.problem.message
        )
    tenant = agent.tenant if entry.tenant is None else str(entry.tenant).lower()
    return dataclasses.replace(agent, tenant=tenant, rings=agent.rings if entry.ring is None else entry.ring)
