"""Reads the file of `--tenants`. docs/security.md describes it."""

import re
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from stayline.agents.names import NAME_RULE, AgentId
from stayline.agents.urls import ToolUrl
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_TENANT_KEYS, MAX_TENANTS
from stayline.domain.validation import Id, Name
from stayline.files.typed import convert
from stayline.files.yaml_file import YamlFile
from stayline.values import phone_numbers
from stayline_gateway.auth.credentials import digest
from stayline_gateway.auth.dialing import MAX_DIAL_RATE, dial_pattern
from stayline_gateway.auth.tenant import NAME, Role, Tenant, Webhook, fault_of_secret, id_of, signing_keys_of


class _Key(Struct):
    key: str
    role: Role = "full"


class _Webhook(Struct, kw_only=True):
    # Without a URL, the secret only signs the requests of HTTP tools.
    url: str | None = None
    secret: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)]


class _TenantEntry(Struct):
    keys: Annotated[list[str | _Key], Meta(max_length=MAX_TENANT_KEYS)] = []
    webhook: _Webhook | None = None
    tool_servers: list[Name] | None = None
    # The numbers alone, or each with the agent that answers it.
    numbers: list[Name] | dict[str, Id | None] = []
    tool_urls: list[str] = []
    secrets: dict[str, str] = {}
    share: str | None = None
    max_calls: Annotated[int, Meta(ge=1)] | None = None
    allow_dial: list[Name] = []
    max_dial_rate: Annotated[int, Meta(ge=1, le=MAX_DIAL_RATE)] | None = None


def read_tenants(path: Path) -> list[Tenant]:
    """Raise `StartupError` with the line and the cause of the first mistake."""
    file = YamlFile(path, has_secrets=True)
    entries = convert(file, file.value, dict[str, Any])
    if not 0 < len(entries) <= MAX_TENANTS:
        file.fail("", f"There must be from 1 to {MAX_TENANTS} tenants")
    reader = _TenantReader(file)
    return [reader.tenant(name, entry) for name, entry in entries.items()]


class _TenantReader:
    def __init__(self, file: YamlFile) -> None:
        self._file = file
        # The tenant that has each name, key id and number so far.
        self._owners: dict[tuple[str, str], str] = {}
        self._percent_kept = 0.0

    def tenant(self, written_name: str, given: Any) -> Tenant:
        file, at, name = self._file, f".{written_name}", written_name.lower()
        if not re.fullmatch(NAME, name):
            file.fail(at, "A tenant's name has up to 63 of the letters a to z, digits, _ . and -")
        if not isinstance(given, dict):
            file.fail(at, "Each top-level name is a tenant, with its `keys` under it")
        entry = convert(file, given, _TenantEntry, at)
        self._claim("id", name, name, at, "This name")
        keys = {}
        for index, each in enumerate(_Key(each) if isinstance(each, str) else each for each in entry.keys):
            if not re.fullmatch("[!-~]+", each.key):
                file.fail(f"{at}.keys[{index}]", "A key is ASCII without spaces. Several go in a list, as in [a, b]")
            if id_of(each.key) != name:
                self._claim("id", id_of(each.key), name, f"{at}.keys[{index}]", "This key")
            keys[digest(each.key)] = each.role
        for index, number in enumerate(entry.numbers):
            place = f"{at}.numbers.{number}" if isinstance(entry.numbers, dict) else f"{at}.numbers[{index}]"
            if fault := phone_numbers.fault_of(number):
                file.fail(place, fault)
            self._claim("number", phone_numbers.canonical(number), name, place, "This number")
        webhook, signing_keys = self._webhook(entry.webhook, f"{at}.webhook") if entry.webhook else (None, ())
        return Tenant(
            name,
            keys,
            webhook=webhook,
            tool_servers=None if entry.tool_servers is None else tuple(entry.tool_servers),
            numbers=frozenset(map(phone_numbers.canonical, entry.numbers)),
            share=None if entry.share is None else self._share(entry.share, f"{at}.share"),
            max_calls=entry.max_calls,
            tool_urls=tuple(self._prefix(url, f"{at}.tool_urls[{index}]") for index, url in enumerate(entry.tool_urls)),
            secrets=self._secrets(entry.secrets, f"{at}.secrets"),
            signing_keys=signing_keys,
            number_agents=self._agents(entry.numbers, f"{at}.numbers") if isinstance(entry.numbers, dict) else {},
            allow_dial=tuple(self._dialable(each, f"{at}.allow_dial[{i}]") for i, each in enumerate(entry.allow_dial)),
            max_dial_rate=entry.max_dial_rate,
        )

    def _claim(self, kind: str, value: str, name: str, at: str, what: str) -> None:
        if owner := self._owners.get((kind, value)):
            self._file.fail(at, f"{what} is already that of the tenant `{owner}`")
        self._owners[kind, value] = name

    def _webhook(self, given: _Webhook, at: str) -> tuple[Webhook | None, tuple[bytes, ...]]:
        try:
            return None if given.url is None else Webhook.of(given.url, given.secret), signing_keys_of(given.secret)
        except ValueError as error:
            self._file.fail(at, f"This cannot be used: {error}")

    def _prefix(self, url: str, at: str) -> ToolUrl:
        try:
            return ToolUrl.prefix(url)
        except ValueError as error:
            self._file.fail(at, str(error))

    def _dialable(self, written: str, at: str) -> str:
        try:
            return dial_pattern(written)
        except ValueError as error:
            self._file.fail(at, str(error))

    def _secrets(self, given: dict[str, str], at: str) -> dict[str, str]:
        secrets: dict[str, str] = {}
        for name, value in given.items():
            if fault := "This name is there twice" if name.upper() in secrets else fault_of_secret(name, value.strip()):
                self._file.fail(f"{at}.{name}", fault)
            secrets[name.upper()] = value.strip()
        return secrets

    def _agents(self, given: dict[str, str | None], at: str) -> dict[str, AgentId]:
        agents: dict[str, AgentId] = {}
        for number, agent in given.items():
            try:
                agents |= {phone_numbers.canonical(number): AgentId.parse(agent)} if agent else {}
            except Refusal:
                self._file.fail(f"{at}.{number}", NAME_RULE)
        return agents

    def _share(self, written: str, at: str) -> float:
        if not (match := re.fullmatch(r"([0-9]{1,3}(?:[.,][0-9]{1,6})?)\s*%", written.strip())):
            self._file.fail(at, "A share looks like 25%")
        percent = float(match[1].replace(",", "."))
        self._percent_kept += percent
        if round(self._percent_kept, 6) > 100:
            self._file.fail(at, "With this one, the shares add up to over 100%")
        return percent / 100
