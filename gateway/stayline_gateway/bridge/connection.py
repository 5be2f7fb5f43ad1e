"""One socket from its handshake to its close."""

import asyncio
import contextlib
import logging
import time

from stayline.domain import commands, events
from stayline.domain.errors import CallError, CloseCode, FencedError, Problem, StoreError
from stayline.domain.validation import Json
from stayline.runtime.tasks import Background
from stayline.store.calls.attachment import Receipt
from stayline_gateway import metrics
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.auth.rates import LARGE_BYTES, InputThrottle
from stayline_gateway.bridge import endings
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.handshake import Joined, join
from stayline_gateway.bridge.input_decoder import InputDecoder
from stayline_gateway.bridge.input_writer import InputWriter
from stayline_gateway.bridge.output_relay import OutputRelay, SessionEnded
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.session_summary import SessionSummary
from stayline_gateway.transports.websocket.transport import ClientSocket, Disconnected, Frame

log = logging.getLogger(__name__)

_ACK_EVERY_S = 0.5
_LEAVE_WAIT_S = 2.0
# After a send has failed, how long to go on reading what the client sent before it left.
_LAST_INPUT_WAIT_S = 5.0


async def serve(peer: ClientSocket, context: GatewayContext, request: ConnectRequest) -> None:
    close_code: int = CloseCode.GO_ELSEWHERE
    ending = joined = None
    quota = CallQuota(context.store, context.sessions_per_key)
    try:
        joined = await join(peer, context, request, quota)
        log.info("Call %s, in the %s dialect", "resumed" if joined.attachments > 1 else "opened", joined.dialect.name)
        with metrics.SOCKETS.track_inprogress():
            await _Call(peer, context, joined, quota).run(acks=request.wants_input_acks)
    except Disconnected:
        close_code = CloseCode.TRY_LATER  # If the client is still there after all, it should come back.
    except SessionEnded as end:
        close_code = end.close_code
        await quota.release()
    except CallError as error:
        ending = error
    except StoreError as error:
        ending = endings.from_store(error)
    except Exception:
        log.exception("A call failed")
        ending = endings.internal()
    if ending:
        close_code = ending.close_code or close_code
        metrics.ERRORS.labels(ending.code).inc()
        log.info("Socket closed: %s", ending.code)
        with contextlib.suppress(Disconnected):
            await peer.notify(_last_word(ending.problem, request, joined))
    await peer.close(close_code)


def _last_word(problem: Problem, request: ConnectRequest, joined: Joined | None) -> Json:
    dialect, session_id = (joined.dialect, joined.attachment.session_id) if joined else (request.dialect, "")
    if joined and dialect.knows_resume and problem.code == "session_replaced":
        return {"type": "session.replaced", "session_id": session_id, "attachment_generation": joined.attachments}
    (error,) = dialect.encoder(session_id).encode(events.Error(problem))
    error.pop("epoch", None)  # A gateway does not know it.
    return error


class _Call:
    def __init__(self, peer: ClientSocket, context: GatewayContext, joined: Joined, quota: CallQuota) -> None:
        self._context = context
        self._quota = quota
        self._worker = ""
        self._peer = peer
        self._joined = joined
        counters = joined.counters
        self._decoder = InputDecoder(
            joined.dialect, counters.client_seq, counters.audio_bytes, lambda: self._relay.cursor
        )
        self._recap = SessionSummary(joined.log, joined.dialect.encoder(joined.attachment.session_id))
        self._writer = InputWriter(joined.attachment, counters)
        self._relay = OutputRelay(peer, joined.log, joined.cursor, joined.attachment.generation, self._report_skipped)

    async def run(self, *, acks: bool) -> None:
        """Return when the gateway drains. Every other end is an exception."""
        hung_up = False
        farewell = None
        try:
            async with Background() as background:
                background.spawn(self._read())
                background.spawn(self._write())
                background.spawn(self._relay_output())
                background.spawn(self._quota.keep_renewed())
                if acks:
                    background.spawn(self._acknowledge())
                await self._context.draining.wait()
        except Disconnected as disconnect:
            hung_up = disconnect.code == CloseCode.NORMAL
            log.info("Call %s", "hung up" if hung_up else f"dropped, with {disconnect.code}")
            if hung_up:
                await self._quota.release()
            raise
        except FencedError:
            farewell = self._joined.attachment.contest()
            raise
        finally:
            with contextlib.suppress(TimeoutError, StoreError):
                await asyncio.wait_for(farewell or self._writer.leave(hung_up=hung_up), _LEAVE_WAIT_S)

    async def _read(self) -> None:
        if self._joined.first_frame is not None:
            self._put(self._decoder.feed(self._joined.first_frame, self._joined.first_commands))
        throttle = InputThrottle(self._context.rates, lambda problem: self._put([commands.Invalid(problem)]))
        while True:
            await self._writer.wait_for_room()
            await throttle.after(*self._take(await self._peer.receive()))

    def _take(self, frame: Frame) -> tuple[int, float]:
        """Return the frame's size, and the time that it has cost."""
        clock = time.thread_time if len(frame) > LARGE_BYTES else time.monotonic  # The first is a system call.
        began = clock()
        self._put(self._decoder.feed(frame))
        return len(frame), clock() - began

    def _put(self, batch: list[commands.Command]) -> None:
        self._writer.put(batch, self._decoder.client_seq, self._decoder.audio_bytes)

    def _report_skipped(self, count: int) -> None:
        metrics.STALE.inc(count)
        self._put([commands.SkippedStale(count)])

    async def _write(self) -> None:
        await self._writer.run(on_receipt=self._observe, on_loss=self._report_input_loss)

    def _observe(self, receipt: Receipt) -> None:
        self._worker = receipt.owner
        self._relay.observe(receipt.generation, receipt.epoch)

    async def _relay_output(self) -> None:
        try:
            await self._relay.run(on_loss=self._report_output_loss)
        except Disconnected:
            await asyncio.sleep(_LAST_INPUT_WAIT_S)  # `_read` ends the call sooner, with the close code.
            raise

    async def _acknowledge(self) -> None:
        """Tell a client that asked for it what it need not send again. It also shows that this gateway lives."""
        with contextlib.suppress(Disconnected):
            while True:
                await asyncio.sleep(_ACK_EVERY_S)
                ack = {"type": "session.input_ack", "last_received_client_event_seq": self._writer.confirmed.client_seq}
                await self._peer.notify(ack | {"gateway": self._context.name, "worker": self._worker})

    async def _report_input_loss(self) -> None:
        async with endings.store_deadline():
            fields = await self._recap.after_lost_input()
        await self._peer.notify({"type": "session.updated", **fields})

    async def _report_output_loss(self, cursor: int) -> int:
        async with endings.store_deadline():
            fields, cursor = await self._recap.at(cursor)
        await self._peer.notify({"type": "session.updated", **fields})
        return cursor
