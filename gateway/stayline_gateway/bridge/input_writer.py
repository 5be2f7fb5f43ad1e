"""Appends one connection's commands to the session's input stream in Redis. Each write renews the attachment."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

import msgspec

from stayline.domain import commands
from stayline.domain.errors import CallError, Problem
from stayline.domain.limits import KIB, MAX_UNREAD_BYTES, REDIS_OUTAGE_WAIT_S, WORKER_WAIT_S
from stayline.runtime.tasks import Background, pause
from stayline.store.calls.attachment import (
    DOUBTFUL_HOLD_MS,
    HOLD_MS,
    RENEW_EVERY_S,
    Attachment,
    Counters,
    Receipt,
    weight,
)
from stayline.store.calls.log import Position
from stayline.store.gathering import Gatherer
from stayline_gateway.store_errors import store_silent

# How often to ask whether the worker has caught up, while reading from the client is paused.
_POLL_S = 0.02
# A write that has had no answer for this long is held up by Redis.
_STALL_S = 0.5
# Confirmed input is kept in case a failover loses it: about two seconds of audio, far more than a replica's usual lag.
_RECENT_BYTES = 128 * KIB
# Beside that, there is room for a few images, each of which would otherwise push all of the audio out.
_LARGE_BYTES, _RECENT_LARGE_BYTES = 16 * KIB, 512 * KIB


class InputWriter:
    def __init__(self, attachment: Attachment, counters: Counters, gatherer: Gatherer, sideband: str = "") -> None:
        """A sideband's commands are marked with its id, `sideband`."""
        self._sideband = sideband
        # If the connection is paced, the position that is stored with each write.
        self.played: Callable[[], Position | None] = lambda: None
        self._attachment, self._gatherer, self._hold_ms = attachment, gatherer, HOLD_MS
        # What Redis has confirmed, and what it will have once all that is pending is written.
        self.confirmed = self._accepted = counters
        self._pending: list[bytes] = []
        self._pending_bytes = 0
        self._recent = _RecentInput()
        self._unread_bytes = 0
        self._wake = asyncio.Event()
        self._room = asyncio.Event()
        self._started = self._sent_at = time.monotonic()
        self._wake.set()

    def put(self, batch: list[commands.Command], client_seq: int, audio_bytes: int) -> None:
        """Queue the commands of one client event. They are written in one step with the counters that include them."""
        for command in batch:
            marked = msgspec.structs.replace(command, sideband=self._sideband) if self._sideband else command
            self._pending.append(payload := commands.pack(marked))
            self._pending_bytes += weight(payload)
        self._accepted = Counters(self._accepted.input_seq + len(batch), client_seq, audio_bytes)
        if len(batch) == 1 and isinstance(batch[0], commands.AppendAudio) and not self._congested:
            self._gatherer.call_when_due(self._wake.set)
        # Some clients acknowledge every event. That yields no command, and is not worth a round trip to Redis.
        elif self._accepted != self.confirmed:
            self._wake.set()

    def doubt_client(self, is_doubtful: bool) -> None:
        """While it is in doubt whether the client is there, the worker does not take its silence for a pause."""
        if (hold_ms := DOUBTFUL_HOLD_MS if is_doubtful else HOLD_MS) != self._hold_ms:
            self._hold_ms = hold_ms
            self._wake.set()

    @property
    def doubts_client(self) -> bool:
        return self._hold_ms == DOUBTFUL_HOLD_MS

    @property
    def is_stalled(self) -> bool:
        return bool(self._pending) and time.monotonic() - self._sent_at > _STALL_S

    @property
    def _congested(self) -> bool:
        return self._pending_bytes + self._unread_bytes > MAX_UNREAD_BYTES

    async def wait_for_room(self) -> None:
        while self._congested:
            self._room.clear()
            await self._room.wait()

    async def run(self, on_receipt: Callable[[Receipt], None], on_loss: Callable[[], Awaitable[None]]) -> None:
        """`on_loss` is called when a failover has lost more input than can be written again."""
        async with Background() as background:
            background.spawn(self._keep_time())
            await self._keep_writing(on_receipt, on_loss)

    async def _keep_time(self) -> None:
        """Have the attachment renewed in time, and give up on a write that takes too long."""
        while True:
            await asyncio.sleep(max(self._sent_at + RENEW_EVERY_S - time.monotonic(), _POLL_S))
            if (waited_s := time.monotonic() - self._sent_at) > REDIS_OUTAGE_WAIT_S:
                raise store_silent(REDIS_OUTAGE_WAIT_S)
            if waited_s > RENEW_EVERY_S - _POLL_S:
                self._wake.set()

    async def _keep_writing(
        self, on_receipt: Callable[[Receipt], None], on_loss: Callable[[], Awaitable[None]]
    ) -> None:
        awaits_secret = False
        while True:
            # The caller's audio is blanked until a receipt says that the secret is complete.
            if self._congested or awaits_secret:
                await pause(self._wake, _POLL_S)
                await self._gatherer.until_due()  # Otherwise an overload would bring more writes.
            else:
                await self._wake.wait()
            self._wake.clear()
            self._sent_at = time.monotonic()
            receipt = await self._write(self._hold_ms)
            if not receipt.written and not self._rewind(receipt.input_seq):
                await on_loss()
            on_receipt(receipt)
            awaits_secret = receipt.awaits_secret
            if min(receipt.ownerless_ms / 1000, time.monotonic() - self._started) > WORKER_WAIT_S:
                message = f"No worker has taken up this session for {WORKER_WAIT_S:.0f} s. It can still be resumed."
                raise CallError(Problem("worker_unavailable", message, "server_error"))

    def _rewind(self, input_seq: int) -> bool:
        """A failover has taken Redis back to `input_seq`. Queue what it lost again; False if some is gone."""
        missing = self.confirmed.input_seq - input_seq
        again = [self._recent.pop() for _ in range(min(missing, len(self._recent)))][::-1]
        size = sum(map(weight, again))
        self._pending[:0] = again
        self._pending_bytes += size
        self.confirmed = msgspec.structs.replace(self.confirmed, input_seq=input_seq)
        self._accepted = msgspec.structs.replace(self._accepted, input_seq=input_seq + len(self._pending))
        self._wake.set()
        return len(again) == missing

    async def detach(self, *, hung_up: bool) -> None:
        """Write what is still pending, and give up the attachment."""
        if not (receipt := await self._write(0, hung_up=hung_up)).written:
            self._rewind(receipt.input_seq)
            await self._write(0, hung_up=hung_up)

    async def _write(self, hold_ms: int, *, hung_up: bool = False) -> Receipt:
        payloads, size, after = self._pending.copy(), self._pending_bytes, self._accepted
        receipt = await self._attachment.append(payloads, after, hold_ms=hold_ms, hung_up=hung_up, played=self.played())
        if receipt.written:
            del self._pending[: len(payloads)]
            self._pending_bytes -= size
            self._unread_bytes = receipt.unread_bytes
            self.confirmed = after
            self._room.set()
            self._recent.extend(payloads)
        return receipt


class _RecentInput:
    """The last payloads that Redis has confirmed."""

    def __init__(self) -> None:
        self._payloads: deque[bytes] = deque()
        self._bytes = self._large_bytes = 0

    def __len__(self) -> int:
        return len(self._payloads)

    def extend(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            self._payloads.append(payload)
            self._count(payload, 1)
        while self._bytes - min(self._large_bytes, _RECENT_LARGE_BYTES) > _RECENT_BYTES:
            self._count(self._payloads.popleft(), -1)

    def pop(self) -> bytes:
        self._count(payload := self._payloads.pop(), -1)
        return payload

    def _count(self, payload: bytes, sign: int) -> None:
        size = weight(payload)
        self._bytes += sign * size
        self._large_bytes += sign * size if size > _LARGE_BYTES else 0
