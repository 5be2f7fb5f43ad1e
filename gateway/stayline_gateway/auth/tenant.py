"""A tenant: whoever owns some calls and responses, and what is set up for it."""

import base64
import binascii
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from stayline.agents.names import AgentId
from stayline.agents.urls import ToolUrl
from stayline.runtime.urls import http_base
from stayline_gateway.auth.credentials import digest

Role = Literal["full", "read"]

# A name goes into Redis keys, the archive's paths and logs.
NAME = r"[a-z0-9][a-z0-9_.-]{0,62}"
# On a gateway without keys, all clients are this one tenant.
KEYLESS = "open"
_SECRET_PREFIX = "whsec_"


def id_of(key: str) -> str:
    """A key's id is no secret. It is also the name of the tenant that a bare `--api-key` is."""
    return digest(key)[:16]


@dataclass(frozen=True, repr=False)
class Webhook:
    url: str
    signing_keys: tuple[bytes, ...]

    @classmethod
    def of(cls, url: str, secrets: Sequence[str]) -> Self:
        """Raise `ValueError`, with a message that quotes neither."""
        is_http = False
        with contextlib.suppress(ValueError):
            is_http = url.lower().startswith("http") and bool(http_base(url))
        if not is_http:
            raise ValueError("a webhook's URL looks like https://example.com/webhook")
        return cls(url, signing_keys_of(secrets))


def signing_keys_of(secrets: Sequence[str]) -> tuple[bytes, ...]:
    return tuple(map(_signing_key, secrets))


def fault_of_secret(name: str, value: str) -> str | None:
    """Why a tool's header could not have this secret. The value is not quoted."""
    if not re.fullmatch(r"\w{1,64}", name, re.ASCII):
        return "A secret's name has up to 64 letters, digits and _"
    if not re.fullmatch("[!-~]([ -~]{0,8190}[!-~])?", value):
        return "A secret goes into a header, so it is one line of ASCII, with from 1 to 8192 characters"
    return None


def _signing_key(secret: str) -> bytes:
    """As the `openai` SDK reads a secret: base64 after the prefix, and otherwise the text itself."""
    if not secret.startswith(_SECRET_PREFIX):
        return secret.encode()
    with contextlib.suppress(binascii.Error):
        if key := base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True):
            return key
    raise ValueError(f"after its {_SECRET_PREFIX}, a webhook's secret must be base64")


@dataclass(frozen=True)
class Tenant:
    name: str
    # The role of each of its keys, by the key's `digest`.
    keys: Mapping[str, Role] = field(default_factory=dict)
    # The ids of the keys that it has or has had. What those stored as bare keys is this tenant's now.
    key_ids: tuple[str, ...] = ()
    webhook: Webhook | None = None
    # The labels of the operator's tool servers that it may use. None for all.
    tool_servers: tuple[str, ...] | None = None
    # The phone numbers that it answers, each `canonical`.
    numbers: frozenset[str] = frozenset()
    # The part of each model's slots that is kept free for it, from 0 to 1. None for the default.
    share: float | None = None
    max_calls: int | None = None
    # What goes before an agent's name to make its public id. The name of a bare key's tenant is the key's hash, which
    # is not for a page's source. So the first bare key has no prefix, and the others have no public ids.
    public_prefix: str | None = None
    # For its agents' HTTP tools: the allowed prefixes of URLs, the secrets by their names in upper case, and the keys
    # that sign requests.
    tool_urls: tuple[ToolUrl, ...] = ()
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    signing_keys: tuple[bytes, ...] = field(default=(), repr=False)
    # The agent that answers each of its `numbers`, for those that name one.
    number_agents: Mapping[str, AgentId] = field(default_factory=dict)
    # The numbers that it may dial, each as `dial_pattern` gives it, and how many calls a minute if not the default.
    allow_dial: tuple[str, ...] = ()
    max_dial_rate: int | None = None
    # Whether this tenant gets the gateway's own secrets, agent files and --allow-dial, as a bare key's or the only one
    # at the start.
    is_operators: bool = False

    @property
    def ids(self) -> tuple[str, ...]:
        """Every name under which something of its own may be stored. What is new goes under the first."""
        return (self.name, *self.key_ids)

    @property
    def makes_calls(self) -> bool:
        return "full" in self.keys.values() or bool(self.numbers)
