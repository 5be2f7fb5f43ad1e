"""Holds the assistant's speech for a transport that must send it in real time. It does no I/O and reads no clock.

The transport has the clock. It calls `take` for each frame, and `confirm` once it knows that its client has been played
up to a `mark`. Speech stays here until then, so that it can be played again after a `pause`, or by another gateway.
"""

from collections import deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline.domain.commands import ReportPlayout
from stayline.store.calls.log import Position
from stayline_gateway.bridge.output.playout_clock import PlayoutClock

# While a response plays, the worker is told how far it has come after this many samples.
_REPORT_EVERY = SAMPLE_RATE


class _Piece(NamedTuple):
    start: Position
    # Empty for the end of its response.
    pcm: bytes

    @property
    def end(self) -> Position:
        samples = len(self.pcm) // SAMPLE_BYTES
        return replace(self.start, offset=self.start.offset + samples, samples=self.start.samples + samples)


class Playout:
    def __init__(self, on_add: Callable[[], None] | None = None, recall: Callable[[], None] | None = None) -> None:
        """`recall` is for a client that queues speech, and has it drop all that is not confirmed."""
        self._on_add, self._recall = on_add or (lambda: None), recall
        self._unsent: deque[_Piece] = deque()
        self._unconfirmed: deque[_Piece] = deque()
        # How many pieces have ever been sent.
        self.mark = 0
        self.is_paused, self._is_held = True, False
        # Whether the connection has its call, and whether that call has come to its last event.
        self.has_started = self.has_ended = False
        # Where the last piece that was added ends, and where each response does that may still get more.
        self._end = Position()
        self._open: dict[str, Position] = {}
        # The responses that were cut short before they had ended. One that is out of band goes on regardless.
        self._cut: set[str] = set()
        self._reported = Position()
        self._report: Callable[[ReportPlayout], None] = lambda _: None
        self._clock: PlayoutClock | None = None

    # For the transport

    def take(self, samples: int) -> bytes:
        """The next speech: less than `samples`, or none, if no more is there."""
        frame = b""
        while self._unsent and not (self.is_paused or self._is_held):
            piece, room = self._unsent[0], samples * SAMPLE_BYTES - len(frame)
            if len(piece.pcm) <= room:
                self._unsent.popleft()
            elif room:
                rest, piece = piece.pcm[room:], _Piece(piece.start, piece.pcm[:room])
                self._unsent[0] = _Piece(piece.end, rest)
            else:
                break
            if piece.pcm:
                self._note_sent(piece)
            self._unconfirmed.append(piece)
            self.mark += 1
            frame += piece.pcm
        return frame

    def _note_sent(self, piece: _Piece) -> None:
        start, last = piece.start, self._reported
        played_at_ms = self._clock.note_sent(start, piece.end) if self._clock else None
        is_due = start.response_id != last.response_id or start.samples - last.samples >= _REPORT_EVERY
        if is_due or played_at_ms is not None:
            self._reported = start
            self._report(ReportPlayout("playing", start.response_id, start.samples, start.epoch, played_at_ms))

    @property
    def has_speech(self) -> bool:
        return not (self.is_paused or self._is_held) and any(piece.pcm for piece in self._unsent)

    def confirm(self, mark: int) -> None:
        while len(self._unconfirmed) > self.mark - mark:
            if not (piece := self._unconfirmed.popleft()).pcm:
                self._tell("drained", piece.start)

    def pause(self) -> None:
        """The client may be hearing nothing. Go back to what it is known to have heard."""
        if not self.is_paused:
            self.is_paused, self._reported = True, Position()
            self._unsent.extendleft(reversed(self._unconfirmed))
            self._unconfirmed.clear()
            self._tell("paused", self.position)

    def resume(self) -> None:
        if self.is_paused:
            self.is_paused = False
            self._tell("playing", Position())

    # For the bridge

    def start(
        self, position: Position, report: Callable[[ReportPlayout], None], clock: PlayoutClock | None = None
    ) -> None:
        """The log's speech is about to be added, from `position` on. With a `clock`, reports say when it is played."""
        self._end, self._report, self._clock, self.has_started = position, report, clock, True
        self._on_add()
        if position.response_id:
            self._open[position.response_id] = position
            self._tell("paused", position)
        if not self.is_paused:
            self._tell("playing", Position())

    def hold(self, held: bool) -> None:
        """The caller may be interrupting. If they are not, the speech goes on from here."""
        self._is_held = held
        self._on_add()

    @property
    def position(self) -> Position:
        """Up to where the client is known to have been played."""
        pieces = self._unconfirmed or self._unsent
        return pieces[0].start if pieces else self._end

    @property
    def held_bytes(self) -> int:
        return sum(len(piece.pcm) for piece in self._unsent)

    def add(self, seq: int, offset: int, epoch: int, response_id: str, pcm: bytes) -> None:
        """`pcm` is that of the log's entry `seq`, from `offset` on."""
        if pcm and response_id not in self._cut:
            samples = self._open.get(response_id, Position()).samples
            self._unsent.append(piece := _Piece(Position(seq, offset, response_id, samples, epoch), pcm))
            self._end = self._open[response_id] = piece.end
            self._on_add()

    def end(self, seq: int, response_id: str) -> None:
        self._cut.discard(response_id)
        if reached := self._open.pop(response_id, None):
            self._unsent.append(_Piece(replace(reached, seq=seq, offset=0), b""))
            self._end = Position(seq + 1)
            self._on_add()

    def flush(self, epoch: int) -> None:
        """Drop the speech of earlier epochs. What has been sent and cannot be recalled counts as played."""
        if self._recall and any(piece.start.epoch < epoch for piece in self._unconfirmed):
            self._unsent.extendleft(reversed(self._unconfirmed))
            self._unconfirmed.clear()
            self._recall()
        stale = [piece for piece in self._unsent if piece.start.epoch < epoch]
        cuts = {response_id: reached for response_id, reached in self._open.items() if reached.epoch < epoch}
        if not (stale or cuts):
            return
        self._cut.update(cuts)
        self._open = {response_id: reached for response_id, reached in self._open.items() if response_id not in cuts}
        self.confirm(self.mark)
        cuts |= {piece.start.response_id: piece.start for piece in reversed(stale) if piece.pcm}
        for position in cuts.values():
            self._tell("cleared", position)
        self._unsent = deque(piece for piece in self._unsent if piece.start.epoch >= epoch)
        if self._end.response_id in cuts:
            self._end = Position(self._end.seq, self._end.offset)

    def _tell(self, status: Literal["playing", "paused", "drained", "cleared"], position: Position) -> None:
        self._report(ReportPlayout(status, position.response_id, position.samples, position.epoch))
