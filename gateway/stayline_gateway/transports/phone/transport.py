"""One stream of a phone call as a `Transport`, whatever the carrier: it plays speech out, and learns what was heard."""

import asyncio
import contextlib
import time
from collections import deque

from fastapi import WebSocket, WebSocketDisconnect

from stayline.audio import SAMPLE_RATE
from stayline.audio.formats import NATIVE, Conversion
from stayline.domain.errors import Problem, Refusal, StoreError
from stayline.domain.limits import FIRST_MESSAGE_WAIT_S, KIB, MAX_CARRIER_BYTES, SEND_WAIT_S
from stayline.domain.validation import shorten
from stayline.runtime.tasks import pause
from stayline.store.calls.phone_calls import PhoneCall
from stayline_gateway.bridge.output.playout import Playout
from stayline_gateway.bridge.transport import Departure, Disconnected, Ending, KeyPress, Message, Voice
from stayline_gateway.transports.phone import carrier
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, FRAME_S, SILENCE, ULAW, Frame, Signal, Stream
from stayline_gateway.transports.phone.echo.canceller import EchoCanceller
from stayline_gateway.transports.websocket.transport import PROTOCOL, PingingProtocol, close_code

# Speech goes out in pieces of 100 ms, each with a mark, whenever the carrier has less than this much left to play.
_PIECE_SAMPLES, _LEAD_S = SAMPLE_RATE // 10, 0.2
# The store keeps our last pieces for the next stream, on which their echo arrives. That waits so long for them.
_KEPT_PIECES, _KEPT_S, _KEPT_WAIT_S = 15, 2.0, 0.5
_SEND_FAILURES = (WebSocketDisconnect, RuntimeError)


class PhoneTransport:
    def __init__(self, socket: WebSocket, stream: Stream) -> None:
        self._socket, self._stream = socket, stream
        self._protocol: PingingProtocol = socket.scope["state"][PROTOCOL]
        self._wake = asyncio.Event()
        self.playout = Playout(self._wake.set, self._recall)
        self._signals: deque[Signal] = deque()
        self._received: deque[Voice | KeyPress] = deque()
        self._echo, self._conversion = EchoCanceller(), Conversion(NATIVE, ULAW)
        # When the carrier will have played all that it has, and each mark that it owes with the time of its sending.
        self._plays_until = 0.0
        self._marks: deque[tuple[int, float]] = deque()
        self._must_clear = False
        self._phone_call: PhoneCall | None = None
        self.ending: Ending | Problem | None = None

    async def read_ticket(self) -> str:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_MESSAGE_WAIT_S):
                if isinstance(first := await self._next_signal(), carrier.StreamStarted):
                    return first.ticket
        raise Refusal("invalid_frame", f"A stream must begin with its start, within {FIRST_MESSAGE_WAIT_S:.0f} s.")

    async def follow(self, phone_call: PhoneCall) -> None:
        """Go on from the call's last stream, whose speech may still be coming back as echo."""
        self._phone_call = phone_call
        with contextlib.suppress(TimeoutError, StoreError):
            if played := await asyncio.wait_for(phone_call.read_played(), _KEPT_WAIT_S):
                self._echo.note_played_before(played, time.monotonic())

    # For the bridge

    async def receive(self) -> Message | Voice | KeyPress:
        while not self._received:
            if self._marks and time.monotonic() - self._marks[0][1] > SEND_WAIT_S:
                raise Disconnected("it plays nothing")
            match signal := await self._next_signal():
                case Voice():
                    self._received += self._echo.receive(signal, time.monotonic())
                case KeyPress():
                    self._received += [*self._echo.flush(), signal]
                case carrier.MarkPlayed(mark):
                    # After a clear, Twilio returns the marks that it has dropped. We have forgotten those.
                    while self._marks and self._marks[0][0] <= mark:
                        self.playout.confirm(self._marks.popleft()[0])
                case carrier.StreamStopped():
                    raise Disconnected("its caller has hung up", Departure.ENDED_CALL)
        return self._received.popleft()

    async def send(self, event: bytes) -> None:
        """A phone takes no events."""

    async def check_connected(self) -> None:
        """A stream that the carrier has given up has no ticket left, and so never gets this far."""

    async def ping(self) -> None:
        await self._protocol.ping()

    async def close(self, reason: Ending | Problem) -> None:
        self.ending = reason
        with contextlib.suppress(*_SEND_FAILURES, TimeoutError):
            cause = f"{reason.code}: {reason.message}" if isinstance(reason, Problem) else ""
            closing = self._socket.close(close_code(reason), cause.encode("ascii", "replace")[:123].decode())
            await asyncio.wait_for(closing, 1)

    # Speech

    async def play(self) -> None:
        with contextlib.suppress(Disconnected):  # `receive` will find that out too.
            while True:
                self._wake.clear()
                if self.playout.has_started and self.playout.is_paused:
                    for frame in self._stream.answer():
                        await self._send(frame)
                    self.playout.resume()
                elif self._must_clear:
                    self._must_clear = False
                    await self._send(self._stream.clear())
                elif (early_s := self._plays_until - _LEAD_S - time.monotonic()) > 0:
                    await pause(self._wake, early_s)
                elif frames := self._next_piece():
                    for frame in frames:
                        await self._send(frame)
                else:
                    await self._wake.wait()

    def _next_piece(self) -> list[Frame]:
        before, pcm, now = self.playout.mark, self.playout.take(_PIECE_SAMPLES), time.monotonic()
        if self.playout.mark == before:
            return []
        self._marks.append((self.playout.mark, now))
        self._conversion, ulaw = self._conversion.feed(pcm)
        ulaw += SILENCE * (-len(ulaw) % FRAME_BYTES)
        self._echo.note_played(ulaw, begins_at := max(self._plays_until, now))
        if ulaw and self._phone_call and self._echo.may_have_echo:
            self._phone_call.note_played(ulaw, kept=_KEPT_PIECES, ttl_s=_KEPT_S)
        self._plays_until = begins_at + len(ulaw) // FRAME_BYTES * FRAME_S
        return [*([self._stream.audio(ulaw)] if ulaw else []), self._stream.mark(self.playout.mark)]

    def _recall(self) -> None:
        self._must_clear, self._plays_until, self._conversion = True, 0.0, Conversion(NATIVE, ULAW)
        self._marks.clear()
        self._echo.note_cleared(time.monotonic())
        self._wake.set()

    # The socket

    async def _next_signal(self) -> Signal:
        while not self._signals:
            if (message := await self._socket.receive())["type"] == "websocket.disconnect":
                raise Disconnected(f"close code {message.get('code')}")
            frame = message.get("text") or message.get("bytes") or b""
            try:
                if len(frame) > MAX_CARRIER_BYTES:
                    raise ValueError(f"it is over {MAX_CARRIER_BYTES // KIB} KiB")
                self._signals += self._stream.decode(frame)
            except (ValueError, RecursionError) as error:
                raise Refusal("invalid_frame", f"A frame is malformed: {shorten(str(error))}") from None
        return self._signals.popleft()

    async def _send(self, frame: Frame) -> None:
        try:
            await (self._socket.send_text(frame) if isinstance(frame, str) else self._socket.send_bytes(frame))
        except _SEND_FAILURES:
            raise Disconnected("a send failed") from None
