"""Runs the Lua operations of one shard, as many as are waiting in each round trip."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from redis.exceptions import NoScriptError, ResponseError

from stayline.domain import errors
from stayline.store.redis.connection import FAILURES, Connection, retry_delays
from stayline.store.redis.keys import FORMAT

T = TypeVar("T")
KeyMap = Mapping[str, str | list[str]]

_LUA = files("stayline.store") / "lua"
# Redis knows a script by its hash, so processes of different releases each run their own on one Redis.
SCRIPT = f"local FORMAT = {FORMAT}\n" + "".join(
    (_LUA / f"{name}.lua").read_text()
    for name in ("prelude", "attachment", "ownership", "pool", "jobs", "tenants", "overview", "dispatch")
)

# Redis serves no other client during a script, so a batch is cut at about these sizes.
_MAX_BATCH_OPERATIONS = 256
_MAX_BATCH_BYTES = 4 << 20

# A round trip costs as much as several operations, so under load a batch is sent at most this often.
_GATHER_S = 0.005

_REFUSALS = {
    b"gone": errors.SessionGoneError,
    b"fenced": errors.FencedError,
    b"moved": errors.MovedError,
    b"full": errors.StoreFullError,
    b"newer": errors.NewerFormatError,
}
# A Redis that is refusing writes fails each operation at its first write, so the batch can be sent again.
_NO_WRITES = (b"READONLY", b"MISCONF", b"NOREPLICAS", b"MASTERDOWN")


class Blob:
    """Marks bytes among an operation's arguments. They travel beside the JSON, and Lua gets them with `blob()`."""

    # Not a dataclass, which msgspec would encode itself rather than pass to our hook.
    def __init__(self, data: bytes) -> None:
        self.data = data


class OperationReply(msgspec.Struct):
    """The two tables that a Lua operation returns."""

    json: bytes
    data: Mapping[str, Any]

    def result(self, shape: type[T]) -> T:
        return msgspec.json.decode(self.json, type=shape)

    def texts(self, name: str) -> list[str]:
        return [member.decode() for member in self.data[name]]


class _Operation(msgspec.Struct):
    """One entry of the JSON list that dispatch.lua reads."""

    name: str
    keys: KeyMap
    args: Mapping[str, object]


class _Batch:
    def __init__(self) -> None:
        self.pending: list[tuple[_Operation, asyncio.Future[OperationReply]]] = []
        self.blob_bytes = 0
        self._encoded: list[bytes] = []
        self._keys: list[str] = []
        self._blobs: list[bytes] = []

    def add(self, operation: _Operation, future: asyncio.Future[OperationReply]) -> None:
        self.pending.append((operation, future))
        self._encoded.append(msgspec.json.encode(operation, enc_hook=self._add_blob))
        for value in operation.keys.values():
            self._keys += (value,) if isinstance(value, str) else value

    def _add_blob(self, blob: Blob) -> int:
        """Return its position in ARGV, which Lua counts from 1 and which begins with the operations."""
        self._blobs.append(blob.data)
        self.blob_bytes += len(blob.data)
        return len(self._blobs) + 1

    def eval_arguments(self) -> tuple[object, ...]:
        keys = set(self._keys)
        return len(keys), *keys, b"[%s]" % b",".join(self._encoded), *self._blobs


class Batcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sha = hashlib.sha1(SCRIPT.encode()).hexdigest()
        self._waiting: deque[tuple[_Operation, asyncio.Future[OperationReply]]] = deque()
        self._has_work = asyncio.Event()
        self._delays, self._max_operations = retry_delays(), _MAX_BATCH_OPERATIONS
        self.failures = 0

    def execute(self, name: str, keys: KeyMap, /, **args: object) -> asyncio.Future[OperationReply]:
        """Queue the Lua function `ops.<name>(keys, args)`. It is tried until Redis answers, so bound the wait.

        Cancelling is safe, but the operation may have run all the same.
        """
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((_Operation(name, keys, args), future))
        self._has_work.set()
        return future

    async def run(self) -> None:
        while True:
            if not self._waiting:
                self._has_work.clear()
                await self._has_work.wait()
            # In a call of its own, so that no batch's audio is held while there is nothing to do.
            await self._run_batch()

    async def _run_batch(self) -> None:
        if not (batch := self._pop_batch()).pending:
            return
        began = time.monotonic()
        try:
            replies = await self._send(batch)
        except FAILURES as error:
            self.failures += 1
            self._max_operations = 1  # A batch that timed out because of its size would time out again.
            unanswered = (*batch.pending, *self._waiting)
            self._waiting = deque((operation, future) for operation, future in unanswered if not future.done())
            await self._connection.recover(error, self._delays)
            return
        self._connection.recovered()
        self._delays, self._max_operations = retry_delays(), min(2 * self._max_operations, _MAX_BATCH_OPERATIONS)
        for (operation, future), reply in zip(batch.pending, replies, strict=True):
            if not future.done():
                _resolve(future, operation.name, *reply)
        is_busy = len(batch.pending) > 1 or bool(self._waiting)
        if is_busy and len(self._waiting) < self._max_operations:
            await asyncio.sleep(began + _GATHER_S - time.monotonic())

    def _pop_batch(self) -> _Batch:
        batch = _Batch()
        while self._waiting and len(batch.pending) < self._max_operations and batch.blob_bytes < _MAX_BATCH_BYTES:
            operation, future = self._waiting.popleft()
            if not future.done():
                batch.add(operation, future)
        return batch

    async def _send(self, batch: _Batch) -> list[list[Any]]:
        try:
            replies: list[list[Any]] = await self._connection.redis.evalsha(self._sha, *batch.eval_arguments())
        except NoScriptError:
            # redis-py's `Script` would load it on every primary of a cluster, and so fail while any one is down.
            replies = await self._connection.redis.eval(SCRIPT, *batch.eval_arguments())
        for status, detail, *_ in replies:
            if status == b"error" and detail.startswith(_NO_WRITES):
                raise ResponseError(detail.decode())
        return replies


def _resolve(future: asyncio.Future[OperationReply], name: str, status: bytes, detail: bytes, *data: Any) -> None:
    if status == b"ok":
        future.set_result(OperationReply(detail, as_dict(data) if data else {}))
    elif status == b"error":
        kind = errors.StoreFullError if detail.startswith(b"OOM") else errors.StoreError
        future.set_exception(kind(f"{name}: {detail.decode(errors='replace')}"))
    else:
        future.set_exception(_REFUSALS[status](f"{name}: {status.decode()}"))


def as_dict(flat: Sequence[Any]) -> dict[str, Any]:
    """Redis sends a mapping as the list: name, value, name, value, ..."""
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
