"""Runs the operations of one shard, as many as are waiting in each round trip."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from redis.exceptions import NoScriptError, ResponseError

from stayline.domain.errors import (
    FencedError,
    MovedError,
    NewerFormatError,
    SessionGoneError,
    StoreError,
    StoreFullError,
)
from stayline.store.redis.connection import FAILURES, Connection, retry_delays
from stayline.store.redis.keys import FORMAT

T = TypeVar("T")
KeyMap = Mapping[str, str | list[str]]

_LUA = files("stayline.store") / "lua"
SCRIPT = f"local FORMAT = {FORMAT}\n" + "".join(
    (_LUA / f"{name}.lua").read_text()
    for name in ("prelude", "attachment", "ownership", "pool", "jobs", "tenants", "overview", "dispatch")
)

# Redis serves nobody else during a script, so a batch is cut at about these sizes.
_MAX_BATCH_CALLS = 256
_MAX_BATCH_BYTES = 4 << 20

# A round trip costs as much as several operations. When they overlap, they are gathered for this long.
_TICK_S = 0.005

_REFUSALS = {
    b"gone": SessionGoneError,
    b"fenced": FencedError,
    b"moved": MovedError,
    b"full": StoreFullError,
    b"newer": NewerFormatError,
}
# A Redis that takes no writes just now fails each operation at its first write, which leaves it undone.
_NO_WRITES = (b"READONLY", b"MISCONF", b"NOREPLICAS", b"MASTERDOWN")


@dataclass(frozen=True)
class Reply:
    _result: bytes
    data: Any

    def result(self, shape: type[T]) -> T:
        return msgspec.json.decode(self._result, type=shape)


@dataclass(frozen=True)
class _Call:
    name: str
    keys: KeyMap
    arguments: Mapping[str, object]
    blobs: Sequence[bytes]
    reply: asyncio.Future[Reply]


class Batcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sha = hashlib.sha1(SCRIPT.encode()).hexdigest()
        self._waiting: deque[_Call] = deque()
        self._work = asyncio.Event()
        self.failures = 0

    def call(
        self, name: str, keys: KeyMap, blobs: Sequence[bytes] = (), /, **arguments: object
    ) -> asyncio.Future[Reply]:
        """Queue an operation. It is tried until Redis answers, so bound the wait.

        Cancelling is safe, but the operation may have run all the same.
        """
        call = _Call(name, keys, arguments, blobs, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        self._work.set()
        return call.reply

    async def run(self) -> None:
        delays, most = retry_delays(), _MAX_BATCH_CALLS
        while True:
            if not (batch := self._take(most)):
                self._work.clear()
                await self._work.wait()
                continue
            began = time.monotonic()
            try:
                replies = await self._send(batch)
            except FAILURES as error:
                self.failures += 1
                most = 1  # If the batch or its reply was too large to pass in time, it would be so again.
                self._waiting = deque(call for call in (*batch, *self._waiting) if not call.reply.done())
                await self._connection.recover(error, delays)
                continue
            self._connection.recovered()
            delays, most = retry_delays(), min(2 * most, _MAX_BATCH_CALLS)
            for call, reply in zip(batch, replies, strict=True):
                if not call.reply.done():
                    _settle(call, *reply)
            is_busy = len(batch) > 1 or bool(self._waiting)
            if is_busy and len(self._waiting) < most:
                await asyncio.sleep(began + _TICK_S - time.monotonic())

    def _take(self, most: int) -> list[_Call]:
        batch: list[_Call] = []
        size = 0
        while self._waiting and len(batch) < most and size < _MAX_BATCH_BYTES:
            if not (call := self._waiting.popleft()).reply.done():
                batch.append(call)
                size += sum(map(len, call.blobs))
        return batch

    async def _send(self, batch: list[_Call]) -> list[tuple[bytes, bytes, Any]]:
        keys: set[str] = set()
        for call in batch:
            for value in call.keys.values():
                keys.update([value] if isinstance(value, str) else value)
        plan = msgspec.json.encode([(call.name, call.keys, call.arguments, len(call.blobs)) for call in batch])
        arguments = (len(keys), *keys, plan, *(blob for call in batch for blob in call.blobs))
        try:
            replies = await self._connection.redis.evalsha(self._sha, *arguments)
        except NoScriptError:
            replies = await self._connection.redis.eval(SCRIPT, *arguments)
        for status, detail, _ in replies:
            if status == b"error" and detail.startswith(_NO_WRITES):
                raise ResponseError(detail.decode())
        return list(replies)


def _settle(call: _Call, status: bytes, detail: bytes, data: Any) -> None:
    if status == b"ok":
        call.reply.set_result(Reply(detail, data))
    elif status == b"error":
        kind = StoreFullError if detail.startswith(b"OOM") else StoreError
        call.reply.set_exception(kind(f"{call.name}: {detail.decode(errors='replace')}"))
    else:
        call.reply.set_exception(_REFUSALS[status](f"{call.name}: {status.decode()}"))
