"""Carries one socket's commands to the session's input, and keeps the attachment alive."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from stayline import commands
from stayline.limits import MAX_UNREAD_BYTES, WORKER_WAIT_S
from stayline.store.attachment import RENEW_EVERY_S, Attachment, Counters, Receipt, weight
from stayline.tasks import pause
from stayline_gateway import endings

# How often to ask whether the worker has caught up, while the socket is not being read.
_POLL_S = 0.02


class Uplink:
    def __init__(self, attachment: Attachment, counters: Counters) -> None:
        self._attachment = attachment
        # What Redis has confirmed, and what it will have once all that is held here is written.
        self.confirmed = self._accepted = counters
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._unread_bytes = 0
        self._work = asyncio.Event()
        self._room = asyncio.Event()
        self._started = time.monotonic()
        self.put([commands.Presence(attached=True)], counters.client_seq, counters.audio_bytes)

    def put(self, batch: list[commands.Command], client_seq: int, audio_bytes: int) -> None:
        """Hold the commands of one client event. They are written together, with the counts they lead to."""
        payloads = [commands.pack(command) for command in batch]
        self._held += payloads
        self._held_bytes += sum(map(weight, payloads))
        self._accepted = Counters(self._accepted.input_seq + len(payloads), client_seq, audio_bytes)
        self._work.set()

    @property
    def _congested(self) -> bool:
        return self._held_bytes + self._unread_bytes > MAX_UNREAD_BYTES

    async def wait_for_room(self) -> None:
        while self._congested:
            self._room.clear()
            await self._room.wait()

    async def run(self, on_receipt: Callable[[Receipt], None], on_loss: Callable[[], Awaitable[None]]) -> None:
        while True:
            await pause(self._work, _POLL_S if self._congested else RENEW_EVERY_S)
            async with endings.store_deadline():
                receipt = await self._write(self.confirmed.input_seq)
            if not receipt.written:
                await on_loss()
                async with endings.store_deadline():
                    receipt = await self._write(receipt.input_seq)
            on_receipt(receipt)
            if min(receipt.ownerless_ms / 1000, time.monotonic() - self._started) > WORKER_WAIT_S:
                raise endings.no_worker()

    async def leave(self, *, hung_up: bool) -> None:
        """Write what is still held, and give up the attachment."""
        self.put([commands.Presence(attached=False)], self._accepted.client_seq, self._accepted.audio_bytes)
        await self._write(self.confirmed.input_seq, leaving=True, hung_up=hung_up)

    async def _write(self, expected: int, *, leaving: bool = False, hung_up: bool = False) -> Receipt:
        payloads, after = self._held.copy(), self._accepted
        receipt = await self._attachment.append(payloads, after, expected=expected, leaving=leaving, hung_up=hung_up)
        if receipt.written:
            del self._held[: len(payloads)]
            self._held_bytes -= sum(map(weight, payloads))
            self._unread_bytes = receipt.unread_bytes
            self.confirmed = after
            self._room.set()
        return receipt
