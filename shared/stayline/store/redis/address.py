"""Redis URLs.

redis://[user:password@]host[:port][/db]
unix:///path/to/socket
redis+sentinel://[user:password@]host[:port][,host[:port]...]/service[/db]
redis+cluster://[user:password@]host[:port][,host[:port]...]

`rediss` in place of `redis` turns TLS on. redis-py's own parser knows neither Sentinel nor a list of hosts.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, NoReturn
from urllib.parse import parse_qsl, unquote

from redis.asyncio import Redis

from stayline.domain.errors import StartupError
from stayline.store.redis.keys import MAX_SHARDS

_URL = re.compile(
    r"(?P<scheme>unix|rediss?)(?:\+(?P<topology>sentinel|cluster))?://"
    r"(?:(?P<username>[^:@/]*)(?::(?P<password>[^?]*))?@)?(?P<hosts>[^/?@]*)(?P<path>/[^?]*)?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
# The options of redis-py that we honour, with what each spelling of a value means.
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NEEDS = {f"{prefix}{need}": need for prefix in ("", "cert_") for need in ("required", "optional", "none")}
_TLS_CHOICES: dict[str, Mapping[str, object]] = {"ssl_check_hostname": _TRUTH, "ssl_cert_reqs": _NEEDS}
_CLUSTER_SHARDS = 8


@dataclass(frozen=True)
class Address:
    topology: str
    hosts: list[tuple[str, int]]
    # The socket of a `unix` URL, or the service of a Sentinel one.
    name: str
    db: int
    shards: int
    tls: dict[str, Any]
    username: str | None
    password: str | None = field(repr=False)
    sentinel_password: str | None = field(repr=False)

    def __str__(self) -> str:
        """Where Redis is, fit for a log."""
        return ",".join(f"{host}:{port}" for host, port in self.hosts) or self.name


def parse(url: str) -> Address:
    parts = _URL.fullmatch(url.strip())
    if not parts:
        _refuse("it must start with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://")
    options = dict(parse_qsl(parts["query"] or "", keep_blank_values=True))
    path = unquote(parts["path"] or "")
    if not (parts[0] + path).isprintable():
        _refuse("it has a character that cannot be printed")
    topology = "unix" if parts["scheme"] == "unix" else parts["topology"] or "single"

    if topology == "unix":
        hosts, name, db = [], path, "0"
        if parts["hosts"]:
            _refuse("a socket's path comes after three slashes")
    else:
        hosts = [_host(text, 26379 if topology == "sentinel" else 6379) for text in parts["hosts"].split(",")]
        name, _, db = path.strip("/").partition("/") if topology == "sentinel" else ("", "", path.strip("/"))
    if topology in ("unix", "sentinel") and not name:
        _refuse("it must end with the socket's path" if topology == "unix" else "it must name the service")
    if topology == "single" and len(hosts) > 1:
        _refuse("several hosts need redis+sentinel:// or redis+cluster://")

    default_shards = _CLUSTER_SHARDS if topology == "cluster" else 1
    address = Address(
        topology=topology,
        hosts=hosts,
        name=name,
        db=_number("the database", options.pop("db", db or "0"), 0, 0 if topology == "cluster" else 9999),
        shards=_number("shards", options.pop("shards", str(default_shards)), 1, MAX_SHARDS),
        tls=_tls(options) if parts["scheme"] == "rediss" else {},
        username=unquote(parts["username"] or "") or None,
        password=unquote(parts["password"] or "") or None,
        sentinel_password=options.pop("sentinel_password", None),
    )
    if options:
        # A '?' in a password makes a query of the rest of it, so only the names that redis-py has are repeated.
        named = repr(min(theirs)) if (theirs := options.keys() & signature(Redis).parameters) else "an option"
        known = ", ".join((*_TLS_FILES, *_TLS_CHOICES))
        _refuse(f"{named} is not taken: its options are db, shards, sentinel_password and, with rediss://, {known}")
    return address


def _refuse(reason: str) -> NoReturn:
    # The URL may hold a password, so no part of it is quoted.
    raise StartupError(f"The Redis URL is not valid: {reason}.")


def _host(text: str, default_port: int) -> tuple[str, int]:
    if not (match := _HOST.fullmatch(text)):
        _refuse("a host must be written as name or name:port")
    try:
        (match["name"] or match["ipv6"]).encode("idna")
    except UnicodeError:
        _refuse("a host's name has an empty or overlong part")
    return match["ipv6"] or match["name"], _number("a port", match["port"] or str(default_port), 1, 65535)


def _number(what: str, text: str, lowest: int, highest: int) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and lowest <= int(text) <= highest):
        _refuse(f"{what} must be a number from {lowest} to {highest}")
    return int(text)


def _tls(options: dict[str, str]) -> dict[str, Any]:
    files = {name: options.pop(name) for name in _TLS_FILES if name in options}
    for name, path in files.items():
        if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises for a name that is too long)
            _refuse(f"{name} names no file")
    chosen = {}
    for name in _TLS_CHOICES.keys() & options.keys():
        if (value := options.pop(name).lower()) not in _TLS_CHOICES[name]:
            _refuse(f"{name} must be one of {', '.join(_TLS_CHOICES[name])}")
        chosen[name] = _TLS_CHOICES[name][value]
    if chosen.get("ssl_cert_reqs") == "none" and chosen.setdefault("ssl_check_hostname", False):
        _refuse("ssl_check_hostname needs a certificate, which ssl_cert_reqs=none does without")
    return {"ssl": True, **files, **chosen}
