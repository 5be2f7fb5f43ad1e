"""All that knows format 1, which 0.1.0 reads and writes. lua/format_1.lua decides which new calls get it.

The two formats share their keys, their hash and their documents. Format 1 lacks only what is undone here. A call can
rise from 1 to 2 at any commit, so its streams may have entries of both.
"""

from collections.abc import Mapping, Sequence

import msgspec

from stayline.domain.config import Config, ResponseConfig
from stayline.store.calls.log import LogEntry

_INPUT_FIELD = "c"


def input_entries(payloads: Sequence[bytes]) -> list[tuple[str, bytes, int]]:
    """Each input has an entry of its own: its field, its value, and how many inputs that is."""
    return [(_INPUT_FIELD, payload, 1) for payload in payloads]


def inputs_in(fields: Mapping[bytes, bytes]) -> list[bytes]:
    """Empty for a seal."""
    return [payload] if (payload := fields.get(_INPUT_FIELD.encode())) is not None else []


def log_entries(entries: Sequence[LogEntry]) -> list[LogEntry]:
    """Audio is inside each event's JSON, and so the recording has a copy of its own."""
    return [LogEntry(entry.seq, entry.epoch, entry.kind, entry.wire) for entry in entries]


def can_hold(documents: Mapping[str, bytes]) -> bool:
    """Whether a call with these documents could go on under 0.1.0, and lose nothing that its caller would notice."""
    responses = msgspec.json.decode(documents.get("responses", b"{}"), type=dict[str, ResponseConfig]).values()
    configs = [response.config for response in responses]
    if "config" in documents:
        configs.append(msgspec.json.decode(documents["config"], type=Config))
    if any(response.verbatim or not response.interruptible for response in responses):
        return False
    return not any(
        each.mcp_servers or each.clock or each.holding_phrase or each.apology or each.delegation for each in configs
    )
