"""`stayline sessions`: lists, shows, follows and closes live calls."""

import asyncio
import contextlib
import math
import sys
from typing import Any

import msgspec
import orjson

from stayline.domain.end_reasons import TERMINATED
from stayline.domain.errors import NewerFormatError, SessionGoneError
from stayline.domain.items import FunctionCall, Item, MessageItem, ServerItem, unpack_items
from stayline.domain.validation import printable
from stayline.hang_up import hang_up
from stayline.store import overview
from stayline.store.calls.attachment import Identity
from stayline.store.calls.log import PAGE_ENTRIES, OutputLog
from stayline_cli.admin.connecting import deployment
from stayline_cli.tables import duration, table

_POLL_S = 0.1
# The fields that hold words, in any dialect.
_WORDS = ("transcript", "text", "arguments")


def _described(session_id: str, session: Identity) -> dict[str, Any]:
    state = "closed" if session.closed else "attached" if session.attached else "detached"
    return {
        "id": session_id,
        "model": session.model,
        "dialect": session.dialect,
        "tenant": session.tenant,
        "worker": session.owner if session.fence else None,
        "state": state,
        "age": duration(session.age_ms),
        "resumes": session.attachments - 1,
    }


async def list_sessions(redis_url: str | None, as_json: bool) -> None:
    """List the calls that have a worker or wait for one. A parked call is in no pool, and so is not listed."""
    async with deployment(redis_url) as store:
        pools = [pool for pool in await overview.pools(store) if pool.kind == "calls"]
        ids = [name for pool in pools for held in (pool.waiting, *(m.running for m in pool.members)) for name in held]
        found = await asyncio.gather(*(overview.inspect(store, name) for name in ids), return_exceptions=True)
    if newer := sum(isinstance(session, NewerFormatError) for session in found):
        print(f"Left out, because they are stored in a newer format: {newer}.", file=sys.stderr)
    live = [(name, session) for name, session in zip(ids, found, strict=True) if isinstance(session, Identity)]
    live.sort(key=lambda pair: -pair[1].age_ms)
    if as_json:
        print(orjson.dumps([_described(name, each) | {"age_s": each.age_ms / 1000} for name, each in live]).decode())
    elif rows := [_described(*pair) for pair in live]:
        print(table([name.upper() for name in rows[0]], *(list(row.values()) for row in rows)))
    else:
        print("No call is under way.")


async def show(redis_url: str | None, session_id: str) -> None:
    async with deployment(redis_url) as store:
        session = await overview.inspect(store, session_id)
        description = await OutputLog(overview.shard_holding(store, session_id), session_id).describe(with_items=True)
    counts = {
        "interruptions": session.epoch,
        "recent crashes": session.recent_crashes,
        "inputs": session.input_seq,
        "unread bytes": session.input_bytes - session.read_bytes,
        "events": session.output_seq,
    }
    print(table(*(_described(session_id, session) | counts).items()))
    for item in unpack_items(description.items):
        print(printable(_line(item)))


def _line(item: Item) -> str:
    if isinstance(item, MessageItem):
        return f"{item.role}: {' '.join(part.text for part in item.words)}"
    if isinstance(item, ServerItem):
        return f"mcp: {msgspec.json.encode(item).decode()}"
    return f"call: {item.name}({item.arguments})" if isinstance(item, FunctionCall) else f"output: {item.output}"


async def follow(redis_url: str | None, session_id: str) -> None:
    """Print a call's events from now on, without their audio. Reading does not touch the call."""
    async with deployment(redis_url, None) as store:
        cursor = (await overview.inspect(store, session_id)).output_seq
        log = OutputLog(overview.shard_holding(store, session_id), session_id)
        print(f"Following {session_id} from event {cursor}.", flush=True)
        with contextlib.suppress(SessionGoneError):
            while True:
                state, page = await log.page(cursor)
                for output in page:
                    cursor = output.seq
                    if line := _event_line(orjson.loads(output.data)):
                        print(cursor, printable(line), flush=True)
                if len(page) < PAGE_ENTRIES:
                    if state.closed:
                        return
                    await asyncio.sleep(_POLL_S)


def _event_line(event: dict[str, Any]) -> str:
    kind, words = event["type"], next((event[name] for name in _WORDS if event.get(name)), "")
    if kind.endswith(".delta") and not words:
        return ""
    error = event.get("error")
    return f"{kind} {error['message'] if isinstance(error, dict) else error or words}".rstrip()


async def close(redis_url: str | None, session_id: str) -> None:
    async with deployment(redis_url) as store:
        if (await overview.inspect(store, session_id)).closed:
            raise SessionGoneError("the call has ended")
        await hang_up(store, None, session_id, TERMINATED, wait_s=math.inf)
    print(f"Closed {session_id}.")
