"""The tasks that carry a call over one connection, the caller's or a sideband's, once it is attached."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine, Sequence
from typing import Any

from stayline.domain import commands
from stayline.domain.errors import FencedError, StoreError
from stayline.runtime.tasks import Background
from stayline.store.calls.attachment import Receipt
from stayline_gateway.auth.rates import LARGE_MESSAGE_BYTES, InputThrottle
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.handshake import AttachedCall
from stayline_gateway.bridge.image_input import ImageInput, has_sent_images
from stayline_gateway.bridge.input_decoder import InputDecoder
from stayline_gateway.bridge.input_writer import InputWriter
from stayline_gateway.bridge.output.filters import Filter
from stayline_gateway.bridge.output.relay import OutputRelay
from stayline_gateway.bridge.output.sinks import Sink
from stayline_gateway.bridge.output.summaries import Summaries
from stayline_gateway.bridge.secret_input import SecretInput
from stayline_gateway.bridge.transport import Departure, Disconnected, KeyPress, Message, Transport, Voice, notify
from stayline_gateway.store_errors import store_deadline

_ACK_EVERY_S = 0.5
_BASE64_GROWTH = 4 / 3
# How long a connection that is ending waits for Redis to take its last write.
_LAST_WRITE_WAIT_S = 2.0
# After a send has failed, how long to go on reading what the client sent before it left.
_LAST_INPUT_WAIT_S = 5.0


class Connection:
    """Input goes from the transport through `InputDecoder` to `InputWriter`. `OutputRelay` sends the output."""

    def __init__(
        self,
        transport: Transport,
        context: GatewayContext,
        call: AttachedCall,
        filters: Sequence[Filter],
        sink: Sink,
        sideband: str = "",
    ) -> None:
        self._transport, self._context, self._call = transport, context, call
        self._relay = OutputRelay(call.log, call.attachment.generation, call.cursor, filters, sink)
        self._worker = ""
        self._secrets = SecretInput(context.cipher) if call.attachment.encrypts_keys else None
        encoder = call.dialect.encoder(call.attachment.session_id)
        self._summaries = Summaries(call.log, encoder, None if sideband else call.attachment)
        self._writer = InputWriter(call.attachment, call.counters, context.gatherer, sideband)
        self._has_sent = False
        self._decoder = InputDecoder(call.dialect, call.counters, lambda: self._relay.cursor)
        self._images = ImageInput()
        # The decoder's counters as of the last message that was queued. It is ahead while images are being decoded.
        self._client_seq, self._audio_bytes = call.counters.client_seq, call.counters.audio_bytes

    async def carry(self, *others: Coroutine[Any, Any, None], input_acks: bool) -> None:
        """Return when the gateway drains. Every other end is an exception."""
        departure, replaced = Departure.DROPPED, False
        try:
            async with Background() as background:
                background.spawn(self._read_input())
                background.spawn(self._writer.run(on_receipt=self._observe, on_loss=self._report_input_loss))
                background.spawn(self._relay_output())
                for other in others:
                    background.spawn(other)
                if input_acks:
                    background.spawn(self._acknowledge_input())
                await self._until_drained()
        except Disconnected as disconnect:
            departure = disconnect.how
            raise
        except FencedError:
            replaced = True
            raise
        finally:
            with contextlib.suppress(TimeoutError, StoreError):
                await asyncio.wait_for(self._leave(departure, replaced=replaced), _LAST_WRITE_WAIT_S)

    async def _until_drained(self) -> None:
        await self._context.drain.started.wait()

    async def _leave(self, departure: Departure, *, replaced: bool) -> None:
        if not replaced:
            await self._writer.detach(hung_up=departure >= Departure.HUNG_UP)

    async def _read_input(self) -> None:
        if self._call.first_message is not None:
            await self._queue(self._decoder.feed(self._call.first_message, self._call.first_commands))
        throttle = InputThrottle(self._context.rates, lambda problem: self._put([commands.Invalid(problem)]))
        while True:
            await self._writer.wait_for_room()
            await throttle.pause_after(*await self._accept(await self._transport.receive()))

    async def _accept(self, message: Message | Voice | KeyPress) -> tuple[int, float, bool]:
        """Decode a message and queue its commands. Return its size, the seconds that this took, and if it is audio."""
        # CPU time is the fairer measure, but reading it is a system call, which only a large message is worth.
        clock = time.thread_time if len(message) > LARGE_MESSAGE_BYTES else time.monotonic
        began, self._has_sent = clock(), True
        batch = self._decode(message)
        spent_s, is_audio = clock() - began, not batch or isinstance(batch[-1], commands.AppendAudio)
        # The throttle is not told of the share of a message that is images, since those have rates of their own.
        image_share = await self._queue(batch) * _BASE64_GROWTH / max(len(message), 1)
        return int(len(message) * (1 - image_share)), spent_s * (1 - image_share), is_audio

    async def _queue(self, batch: list[commands.Command]) -> int:
        """Queue the commands of a client's message. Return the bytes of the images that were admitted with it."""
        image_bytes = 0
        if any(map(has_sent_images, batch)):
            batch, image_bytes = await self._images.prepare(batch)
        await self._before_queueing(batch)
        self._client_seq, self._audio_bytes = self._decoder.client_seq, self._decoder.audio_bytes
        self._put(batch)
        return image_bytes

    async def _before_queueing(self, batch: list[commands.Command]) -> None:
        """A subclass may put commands before those of a client's message. All later input waits for it."""

    def _decode(self, message: Message | Voice | KeyPress) -> list[commands.Command]:
        assert isinstance(message, Message)  # Only a caller has a voice and a keypad.
        return self._decoder.feed(message)

    def _put(self, batch: list[commands.Command]) -> None:
        if self._secrets:
            batch = list(map(self._secrets.conceal, batch))
        self._writer.put(batch, self._client_seq, self._audio_bytes)

    def _observe(self, receipt: Receipt) -> None:
        self._worker = receipt.owner
        if self._secrets:
            self._secrets.observe(receipt)
        self._relay.observe(receipt.generation, receipt.epoch)

    async def _relay_output(self) -> None:
        try:
            await self._relay.run(on_loss=self._report_output_loss)
        except Disconnected:
            # `_read_input` normally ends the connection before this, and it can tell a hang-up from a drop.
            await asyncio.sleep(_LAST_INPUT_WAIT_S)
            raise

    async def _acknowledge_input(self) -> None:
        """Tell the client which of its events Redis has, so that it can forget them. This is also a heartbeat."""
        with contextlib.suppress(Disconnected):
            while True:
                await asyncio.sleep(_ACK_EVERY_S)
                ack = {"type": "session.input_ack", "last_received_client_event_seq": self._writer.confirmed.client_seq}
                await notify(self._transport, ack | {"gateway": self._context.name, "worker": self._worker})

    async def _report_input_loss(self) -> None:
        async with store_deadline():
            summary = await self._summaries.after_lost_input()
        await notify(self._transport, {"type": "session.updated", **summary})

    async def _report_output_loss(self, cursor: int) -> int:
        async with store_deadline():
            summary, cursor = await self._summaries.since(cursor)
        await notify(self._transport, {"type": "session.updated", **summary})
        return cursor
