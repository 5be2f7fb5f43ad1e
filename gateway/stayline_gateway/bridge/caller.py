"""What a caller's connection does beyond any other: it tells the worker whether the caller is there, and when a
phone's or a peer connection's audio was spoken. In a drain, such a connection waits for a quiet moment.
"""

import asyncio
import contextlib
import logging
import time

from stayline.audio import BYTES_PER_MS
from stayline.domain import commands
from stayline.store.calls.attachment import Receipt
from stayline.store.calls.log import Position
from stayline_gateway import metrics
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.bridge.connection import Connection
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.handshake import AttachedCall
from stayline_gateway.bridge.media.caller_clock import CallerClock
from stayline_gateway.bridge.media.camera import Camera
from stayline_gateway.bridge.media.quiet_moment import QuietMoment
from stayline_gateway.bridge.output.filters import LostTailFilter, StaleFilter
from stayline_gateway.bridge.output.playout_clock import PlayoutClock
from stayline_gateway.bridge.output.sinks import PlayoutSink, Sink
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.transport import Departure, Disconnected, KeyPress, Message, Transport, Voice

log = logging.getLogger(__name__)

# A client that has sent nothing for one such interval is pinged, and is in doubt if it does not answer within another.
# That is settled before a worker ends a turn for a muted microphone, which takes over a second.
_QUIET_S = 0.2
_PING_EVERY_INTERVALS = 5
_DRAIN_POLL_S = 0.05


class CallerConnection(Connection):
    def __init__(
        self, transport: Transport, context: GatewayContext, call: AttachedCall, request: ConnectRequest
    ) -> None:
        self._on_receipt, self._playout = request.on_receipt, (playout := request.playout)
        # The first is there once the transport has carried a `Voice`, and the second once the gateway drains.
        self._clock: CallerClock | None = None
        self._quiet_moment: QuietMoment | None = None
        self._leaves_quietly = False
        played = call.played or Position()
        sink = PlayoutSink(transport, played, playout) if playout else Sink(transport, call.played)
        filters = (LostTailFilter(call.attachment, self._cancel_muted), StaleFilter(self._report_skipped))
        super().__init__(transport, context, call, filters, sink)
        self._put([commands.Presence(attached=True, gateway=context.name, paced=bool(playout))])
        if playout:
            self._writer.played = lambda: playout.position
            playout.start(played, lambda report: self._put([report]), PlayoutClock(call.age_ms))
        self._camera = request.video and Camera(request.video, context.rates, lambda command: self._put([command]))

    async def run(self, quota: CallQuota, *, input_acks: bool) -> None:
        try:
            with self._context.gatherer.counting_a_call():
                of_camera = [self._camera.run()] if self._camera else []
                await self.carry(self._watch_client(), quota.keep_renewed(), *of_camera, input_acks=input_acks)
        except Disconnected as disconnect:
            log.info("Call %s", "hung up" if disconnect.how >= Departure.HUNG_UP else f"dropped: {disconnect}")
            if disconnect.how is Departure.DROPPED:
                await quota.release_slot()
            else:
                await quota.release(may_return=disconnect.how is Departure.LEFT)
            raise

    def _decode(self, message: Message | Voice | KeyPress) -> list[commands.Command]:
        if isinstance(message, Voice):
            if self._quiet_moment:
                self._quiet_moment.hear(message, time.monotonic())
            if self._camera:
                self._camera.hear(message)
            self._clock = self._clock or CallerClock()
            timing = self._clock.time(message, self._call.age_ms())
            return [commands.AppendAudio(message.data, message.format.encoding, message.format.rate, timing=timing)]
        if isinstance(message, KeyPress):
            if self._quiet_moment:
                self._quiet_moment.note_keying(time.monotonic())
            return [commands.PressKey(message.key, int(time.time()))]
        return super()._decode(message)

    async def _before_queueing(self, batch: list[commands.Command]) -> None:
        if self._camera:
            await self._camera.before(batch)

    async def _until_drained(self) -> None:
        """A socket's client sends again what was not stored, and so can move at any moment. Others cannot."""
        await super()._until_drained()
        if not (self._clock and (playout := self._playout)):
            return
        self._quiet_moment, overdue = QuietMoment(time.monotonic()), self._context.drain.overdue
        while not overdue.is_set():
            speech_left_s = playout.held_bytes / BYTES_PER_MS / 1000 if playout.has_speech else 0
            if self._quiet_moment.has_come(time.monotonic(), speech_left_s) and not self._writer.is_stalled:
                self._leaves_quietly = True
                return
            await asyncio.sleep(_DRAIN_POLL_S)
        log.info("The call moves without a quiet moment")

    async def _leave(self, departure: Departure, *, replaced: bool) -> None:
        if not replaced:
            closing = [commands.CloseSession("client_close")] if departure is Departure.ENDED_CALL else []
            self._put([*closing, commands.Presence(attached=False, is_quiet=self._leaves_quietly)])
            await super()._leave(departure, replaced=False)
        elif not self._writer.doubts_client:  # The resume has cut off a client that is still there.
            await self._call.attachment.contest()

    def _observe(self, receipt: Receipt) -> None:
        super()._observe(receipt)
        if self._quiet_moment and receipt.awaits_secret:
            self._quiet_moment.note_keying(time.monotonic())
        if self._camera:
            self._camera.observe(receipt)
        if self._on_receipt:
            self._on_receipt(receipt)

    async def _report_input_loss(self) -> None:
        if self._clock:
            self._clock.note_lost_input()
        await super()._report_input_loss()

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
