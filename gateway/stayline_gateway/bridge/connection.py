"""The tasks that carry a call over one connection, once the handshake has attached it."""

import asyncio
import contextlib
import logging
import time

from stayline.domain import commands
from stayline.domain.errors import FencedError, StoreError
from stayline.runtime.tasks import Background
from stayline.store.calls.attachment import Receipt
from stayline_gateway import metrics
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.auth.rates import LARGE_MESSAGE_BYTES, InputThrottle
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.handshake import AttachedCall
from stayline_gateway.bridge.input_decoder import InputDecoder
from stayline_gateway.bridge.input_writer import InputWriter
from stayline_gateway.bridge.output_relay import OutputRelay
from stayline_gateway.bridge.session_summary import summary_after_lost_input, summary_since
from stayline_gateway.bridge.transport import Disconnected, Message, Transport, notify
from stayline_gateway.store_errors import store_deadline

log = logging.getLogger(__name__)

_ACK_EVERY_S = 0.5
# A client that has sent nothing for one such interval is pinged, and is in doubt if it does not answer within another.
# That is settled before a worker ends a turn for a muted microphone, which takes over a second.
_QUIET_S = 0.2
_PING_EVERY_INTERVALS = 5
# How long a connection that is ending waits for Redis to take its last write.
_LAST_WRITE_WAIT_S = 2.0
# After a send has failed, how long to go on reading what the client sent before it left.
_LAST_INPUT_WAIT_S = 5.0


class CallerConnection:
    """Input goes from the transport through `InputDecoder` to `InputWriter`. `OutputRelay` sends the output."""

    def __init__(self, transport: Transport, context: GatewayContext, call: AttachedCall) -> None:
        self._transport = transport
        self._context = context
        self._call = call
        self._worker = ""
        self._encoder = call.dialect.encoder(call.attachment.session_id)
        self._writer = InputWriter(call.attachment, call.counters, context.gatherer)
        self._relay = OutputRelay(transport, call.attachment, call.cursor, self._report_skipped, self._cancel_muted)
        self._has_sent = False
        self._decoder = InputDecoder(call.dialect, call.counters, lambda: self._relay.cursor)

    async def run(self, quota: CallQuota, *, input_acks: bool) -> None:
        """Return when the gateway drains. Every other end is an exception."""
        hung_up = replaced = False
        try:
            async with Background() as background:
                background.spawn(self._read_input())
                background.spawn(self._writer.run(on_receipt=self._observe, on_loss=self._report_input_loss))
                background.spawn(self._relay_output())
                background.spawn(self._watch_client())
                background.spawn(quota.keep_renewed())
                if input_acks:
                    background.spawn(self._acknowledge_input())
                with self._context.gatherer.counting_a_call():
                    await self._context.drain.started.wait()
        except Disconnected as disconnect:
            hung_up = disconnect.hung_up
            log.info("Call %s", "hung up" if hung_up else f"dropped: {disconnect}")
            if hung_up:
                await quota.release()
            raise
        except FencedError:
            replaced = True
            raise
        finally:
            # A replaced connection can write no input. It records that a resume has cut off a live client.
            last_write = self._call.attachment.contest() if replaced else self._writer.detach(hung_up=hung_up)
            with contextlib.suppress(TimeoutError, StoreError):
                await asyncio.wait_for(last_write, _LAST_WRITE_WAIT_S)

    async def _read_input(self) -> None:
        if self._call.first_message is not None:
            self._put(self._decoder.feed(self._call.first_message, self._call.first_commands))
        throttle = InputThrottle(self._context.rates, lambda problem: self._put([commands.Invalid(problem)]))
        while True:
            await self._writer.wait_for_room()
            await throttle.pause_after(*self._accept(await self._transport.receive()))

    def _accept(self, message: Message) -> tuple[int, float]:
        """Decode a message and queue its commands. Return its size, and the seconds that this took."""
        # CPU time is the fairer measure, but reading it is a system call, which only a large message is worth.
        clock = time.thread_time if len(message) > LARGE_MESSAGE_BYTES else time.monotonic
        began, self._has_sent = clock(), True
        self._put(self._decoder.feed(message))
        return len(message), clock() - began

    def _put(self, batch: list[commands.Command]) -> None:
        self._writer.put(batch, self._decoder.client_seq, self._decoder.audio_bytes)

    def _report_skipped(self, count: int) -> None:
        metrics.STALE.inc(count)
        self._put([commands.SkippedStale(count)])

    def _cancel_muted(self, response_id: str) -> None:
        """If it has ended already, the error names it, and so is muted too."""
        self._put([commands.CancelResponse(response_id, event_id=response_id)])

    async def _watch_client(self) -> None:
        """Tell a muted microphone from a socket that is half open."""
        quiet_intervals = 0
        with contextlib.suppress(Disconnected):
            while True:
                self._has_sent = False
                await asyncio.sleep(_QUIET_S)
                quiet_intervals = 0 if self._has_sent else quiet_intervals + 1
                if quiet_intervals % _PING_EVERY_INTERVALS == 1:
                    doubting = asyncio.get_running_loop().call_later(_QUIET_S, self._writer.doubt_client, True)
                    try:
                        await self._transport.ping()
                    finally:
                        doubting.cancel()
                    self._writer.doubt_client(False)

    def _observe(self, receipt: Receipt) -> None:
        self._worker = receipt.owner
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
            summary = await summary_after_lost_input(self._call.log, self._encoder)
        await notify(self._transport, {"type": "session.updated", **summary})

    async def _report_output_loss(self, cursor: int) -> int:
        async with store_deadline():
            summary, cursor = await summary_since(self._call.attachment, self._call.log, self._encoder, cursor)
        await notify(self._transport, {"type": "session.updated", **summary})
        return cursor
