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
from stayline.runtime.tasks import Background
from stayline.store.redis.channel import Channel
from stayline.store.redis.keys import FORMAT, Keys
from stayline.store.redis.link import FAILURES, Link

T = TypeVar("T")
KeyMap = Mapping[str, str | list[str]]

_LUA = files("stayline.store") / "lua"
# Redis knows a script by its hash, so processes of different releases each run their own on one Redis.
_FILES = (
    *("prelude", "records", "exports", "outcomes", "attachment", "sidebands", "ownership"),
    *("pool", "jobs", "tenants", "agents", "phone_calls", "dials", "memory", "overview", "dispatch"),
)
SCRIPT = f"local FORMAT = {FORMAT}\n" + "".join((_LUA / f"{name}.lua").read_text() for name in _FILES)

# Redis serves no other client during a script, so a batch is cut at about these sizes. So is all that is in flight.
_MAX_OPERATIONS = 256
_MAX_BYTES = 4 << 20

_REFUSALS = {
    b"gone": errors.SessionGoneError,
    b"fenced": errors.FencedError,
    b"moved": errors.MovedError,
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


class _Operation(msgspec.Struct, array_like=True):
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
        """Return its position in ARGV, which Lua counts from 1 and which begins with two other arguments."""
        self._blobs.append(blob.data)
        self.blob_bytes += len(blob.data)
        return len(self._blobs) + 2

    def eval_arguments(self, run_id: str) -> tuple[object, ...]:
        keys = set(self._keys)
        return len(keys), *keys, b"[%s]" % b",".join(self._encoded), run_id, *self._blobs


class Batcher:
    """Operations that are queued in one turn of the event loop share a batch. No batch waits for the one before it."""

    def __init__(self, channel: Channel, keys: Keys) -> None:
        self._channel, self._keys = channel, keys
        self._sha = hashlib.sha1(SCRIPT.encode()).hexdigest()
        self._waiting: deque[tuple[_Operation, asyncio.Future[OperationReply]]] = deque()
        self._has_work = asyncio.Event()
        channel.health.on_down = self._has_work.set
        # How many operations may be in flight, how many are, and the bytes of their blobs.
        self._window, self._in_flight, self._bytes_in_flight = _MAX_OPERATIONS, 0, 0
        self.failures = 0
        self.round_trips_s = deque[float](maxlen=4)

    def execute(self, name: str, keys: KeyMap, /, **args: object) -> asyncio.Future[OperationReply]:
        """Queue the Lua function `ops.<name>(keys, args)`. It is tried until Redis answers, so bound the wait.

        Cancelling is safe, but the operation may have run all the same.
        """
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((_Operation(name, keys, args), future))
        self._has_work.set()
        return future

    async def run(self) -> None:
        async with Background() as background:
            while True:
                self._has_work.clear()
                link = await self._channel.link()
                if self._channel.health.is_down and not (self._in_flight or self._waiting):
                    ignore(self.ping())  # Nothing new is sent to a shard that is down, so only this finds it up.
                self._start_batch(link, background)
                await self._has_work.wait()

    def ping(self) -> asyncio.Future[OperationReply]:
        return self.execute("ping", {"key": self._keys.models()})

    def _start_batch(self, link: Link, background: Background) -> None:
        batch = _Batch()
        while (
            self._waiting and self._in_flight < self._window and self._bytes_in_flight + batch.blob_bytes < _MAX_BYTES
        ):
            operation, future = self._waiting.popleft()
            if not future.done():
                batch.add(operation, future)
                self._in_flight += 1
        if batch.pending:
            self._bytes_in_flight += batch.blob_bytes
            background.spawn(self._run_batch(link, batch))

    async def _run_batch(self, link: Link, batch: _Batch) -> None:
        began = time.monotonic()
        try:
            replies = await self._send(link, batch)
        except FAILURES as error:
            await self._channel.note_failure(link, error)
            self.failures += 1
            self._window = 1  # What timed out because of its size would time out again.
            unanswered = (*batch.pending, *self._waiting)
            self._waiting = deque((operation, future) for operation, future in unanswered if not future.done())
            self._has_work.set()
        else:
            self._channel.note_answer(link)
            self.round_trips_s.append(time.monotonic() - began)
            self._window = min(self._window + len(replies), _MAX_OPERATIONS)
            for (operation, future), reply in zip(batch.pending, replies, strict=True):
                if not future.done():
                    _resolve(future, operation.name, *reply)
            if self._waiting:
                self._has_work.set()
        finally:
            self._in_flight -= len(batch.pending)
            self._bytes_in_flight -= batch.blob_bytes

    async def _send(self, link: Link, batch: _Batch) -> list[list[Any]]:
        arguments = batch.eval_arguments(link.info["run_id"])
        try:
            replies: list[list[Any]] = await link.request("EVALSHA", self._sha, *arguments)
        except NoScriptError:
            replies = await link.request("EVAL", SCRIPT, *arguments)
        for status, detail, *_ in replies:
            if status == b"error" and detail.startswith(_NO_WRITES):
                raise ResponseError(detail.decode())
        return replies


def ignore(reply: asyncio.Future[OperationReply]) -> None:
    """For an operation that nobody waits for, and whose failure does no harm."""
    reply.add_done_callback(lambda future: future.cancelled() or future.exception())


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
