"""Stands between a session core and the store: feeds it inputs, and turns its changes into commits. No I/O."""

import copy
from collections import deque
from dataclasses import dataclass

import msgspec
import orjson
from msgspec import UNSET, Struct, field

from stayline.audio.formats import AudioFormat
from stayline.dialects import DIALECTS
from stayline.domain import commands, events
from stayline.domain.errors import Problem
from stayline.domain.items import unpack_items
from stayline.domain.limits import (
    MAX_INPUT_CHANGES,
    MAX_INPUT_STREAMS,
    MAX_LOG_AGE_MS,
    MAX_LOG_BYTES,
    MAX_RETAINED_INPUT_BYTES,
)
from stayline.store.calls.attachment import weight
from stayline.store.calls.log import EntryKind, LogEntry
from stayline.store.calls.ownership import Commit, Input, Stored
from stayline_worker.session.core import Rules, Session
from stayline_worker.session.state.data import digest_of
from stayline_worker.session.state.snapshot import Notes, State
from stayline_worker.session.state.tape import Mark

# The log is trimmed in spans of about this much, which keeps their list short enough for the snapshot.
_SPAN_MS = MAX_LOG_AGE_MS // 6
_SPAN_BYTES = MAX_LOG_BYTES // 8

_BACKLOG = Problem(
    "input_backlog_exceeded",
    "Too much input has come since the oldest audio that is neither committed nor cleared.",
)


class _Span(Struct, array_like=True):
    """A stretch of the output log. Its times count only the milliseconds with a client attached."""

    last_seq: int
    size: int
    opened_ms: int
    written_ms: int


class _Treatment(Struct, frozen=True, array_like=True):
    """What the core did with appends, which a successor cannot tell from the appends themselves."""

    format: AudioFormat
    retracted: bool


class _Ledger(Struct):
    """Where the session stands in its streams."""

    # The last input given to the core, and the epoch whose stream is being read.
    cursor: int = 0
    read_epoch: int = 0
    streams: list[int] = field(default_factory=lambda: [0])
    # The last input that a successor can do without, and the tape as it stood then.
    checkpoint: int = 0
    mark: Mark = Mark()
    # Each holds from the input with that number on.
    treatments: list[tuple[int, _Treatment]] = field(default_factory=list)
    attended_ms: int = 0
    spans: list[_Span] = field(default_factory=list)


class _Snapshot(Struct):
    ledger: _Ledger
    state: State


@dataclass(frozen=True, slots=True)
class _Chunk:
    """An input with audio that may still be needed: an append, which ends on the tape at `end`, or an upload."""

    seq: int
    epoch: int
    before: Mark
    end: int
    upload: str | None
    read_bytes: int


class Journal:
    def __init__(self, stored: Stored, *, session_id: str, rules: Rules, fresh: Notes | None = None) -> None:
        """Take up a stored session, or begin one that has no snapshot yet with the notes `fresh`.

        Before anything else, give `restore` the inputs that `to_reread` names.
        """
        self._header = header = stored.header
        self._encoder = DIALECTS[stored.dialect].encoder(session_id)
        # A failover can take the session back in time. The generation keeps it from issuing an id twice.
        self._id_tag = f"{session_id[-12:]}{header.generation:x}"

        documents = stored.documents
        self._written: dict[str, object] = {}
        if fresh is None:
            snapshot = msgspec.json.decode(documents["snapshot"], type=_Snapshot)
            fields = msgspec.structs.fields(Notes)
            notes = Notes(**{part.name: msgspec.json.decode(documents[part.name], type=part.type) for part in fields})
            self._ledger, items = snapshot.ledger, unpack_items(stored.items)
            self.session = Session(rules, self._id_tag, notes, snapshot.state, items, self._ledger.mark, header.age_ms)
            self._changed_notes()
        else:
            self._ledger = _Ledger()
            self.session = Session(rules, self._id_tag, fresh, now_ms=header.age_ms)
        self._chunks: deque[_Chunk] = deque()
        # The events of the last commit.
        self.said: list[events.Event] = []
        self._commit_no = header.commit_no
        self._committed_ms = header.age_ms
        self._output_seq = header.output_seq
        self._output_floor = header.output_floor
        self._read_bytes = self._committed_read_bytes = header.read_bytes

    # Input

    @property
    def cursor(self) -> int:
        return self._ledger.cursor

    @property
    def read_epoch(self) -> int:
        return self._ledger.read_epoch

    @property
    def unreported_bytes(self) -> int:
        """Input that has been read since the last commit, and that the gateway still counts as unread."""
        return self._read_bytes - self._committed_read_bytes

    @property
    def engine_has_moved(self) -> bool:
        """Whether a stream has saved a new state. What it stands for may be outside the fence, so it cannot wait."""
        return self._written.get("engine_state") != self.session.call.notes.engine_state

    def to_reread(self) -> list[tuple[int, int, int]]:
        """The stretches of input to restore, each as its epoch, the number before it, and its last number."""
        ledger = self._ledger
        return [(epoch, ledger.checkpoint, ledger.cursor) for epoch in ledger.streams if epoch <= ledger.read_epoch]

    def restore(self, epoch: int, entry: Input) -> None:
        """Put back the audio of an input that an earlier owner has already acted on."""
        call, command = self.session.call, commands.unpack(entry.payload) if entry.payload else None
        before = call.tape.mark
        if isinstance(command, commands.AppendAudio):
            treatment = next(treatment for seq, treatment in reversed(self._ledger.treatments) if seq <= entry.seq)
            call.tape.append(command.audio, treatment.format)
            if treatment.retracted:
                call.tape.retract()
        elif isinstance(command, commands.CreateItem) and command.audio:
            call.uploads[digest_of(command.audio)] = command.audio
        self._note_audio(entry.seq, epoch, command, before)

    def cross_seal(self) -> None:
        """The stream being read has ended: go on with the next."""
        ledger = self._ledger
        ledger.read_epoch = ledger.streams[ledger.streams.index(ledger.read_epoch) + 1]

    def apply(self, seq: int, payload: bytes, command: commands.Command) -> None:
        ledger, tape = self._ledger, self.session.call.tape
        ledger.cursor, before = seq, tape.mark
        self._read_bytes += weight(payload)
        self.session.receive(command)
        self._note_audio(seq, ledger.read_epoch, command, before)
        if isinstance(command, commands.AppendAudio):
            treatment = _Treatment(tape.mark.conversion.source, tape.retracted)
            if not ledger.treatments or ledger.treatments[-1][1] != treatment:
                ledger.treatments.append((seq, treatment))

    def _note_audio(self, seq: int, epoch: int, command: commands.Command | None, before: Mark) -> None:
        if isinstance(command, commands.AppendAudio):
            self._chunks.append(_Chunk(seq, epoch, before, self.session.call.tape.end, None, self._read_bytes))
        elif isinstance(command, commands.CreateItem) and command.audio:
            self._chunks.append(_Chunk(seq, epoch, before, 0, digest_of(command.audio), self._read_bytes))

    # Commits

    def commit(self, now_ms: int) -> Commit:
        """Gather all that has changed. If the commit is refused, this journal must be thrown away."""
        session, ledger = self.session, self._ledger
        spent_streams = self._move_checkpoint()
        retained = self._read_bytes - self._chunks[0].read_bytes if self._chunks else 0
        if (
            retained > MAX_RETAINED_INPUT_BYTES
            or len(ledger.streams) > MAX_INPUT_STREAMS
            or len(ledger.treatments) > MAX_INPUT_CHANGES
        ):
            session.fail(_BACKLOG)
        if session.state.epoch != ledger.streams[-1]:
            ledger.streams.append(session.state.epoch)

        self.said = session.take_events()
        output = [entry for event in self.said for entry in self._encode(event)]
        if session.state.attached:
            ledger.attended_ms += now_ms - self._committed_ms
        self._trim_log(sum(len(entry.data) for entry in output))

        documents = {name: msgspec.json.encode(value) for name, value in self._changed_notes().items()}
        documents["snapshot"] = msgspec.json.encode(_Snapshot(ledger, session.state))
        recorded, session.call.recorded = session.call.recorded, []
        self._commit_no += 1
        self._committed_ms = now_ms
        self._committed_read_bytes = self._read_bytes
        return Commit(
            generation=self._header.generation,
            number=self._commit_no,
            epoch=session.state.epoch,
            output=output,
            output_seq=self._output_seq,
            output_floor=self._output_floor,
            documents=documents,
            items=session.call.conversation.take_changes(),
            streams=list(ledger.streams),
            spent_streams=spent_streams,
            checkpoint=ledger.checkpoint,
            read_bytes=self._read_bytes,
            closes=session.state.closed,
            recorded=recorded,
            recording_floor=session.call.recording_floor,
        )

    def _changed_notes(self) -> dict[str, object]:
        notes = msgspec.structs.asdict(self.session.call.notes)
        changed = {name: copy.copy(value) for name, value in notes.items() if self._written.get(name, UNSET) != value}
        self._written |= changed
        return changed

    def _move_checkpoint(self) -> list[int]:
        """Let go of the input that is no longer needed. Return the epochs whose streams can go with it."""
        ledger, chunks, call = self._ledger, self._chunks, self.session.call
        while chunks and chunks[0].end <= call.oldest_needed and chunks[0].upload not in call.uploads:
            chunks.popleft()
        ledger.checkpoint = chunks[0].seq - 1 if chunks else ledger.cursor
        ledger.mark = chunks[0].before if chunks else call.tape.mark
        while len(ledger.treatments) > 1 and ledger.treatments[1][0] <= ledger.checkpoint + 1:
            del ledger.treatments[0]
        if ledger.streams[0] == ledger.read_epoch:
            return []
        with_audio = {chunk.epoch for chunk in chunks}
        spent = [epoch for epoch in ledger.streams if epoch < ledger.read_epoch and epoch not in with_audio]
        ledger.streams = [epoch for epoch in ledger.streams if epoch not in spent]
        return spent

    def _encode(self, event: events.Event) -> list[LogEntry]:
        state, wires = self.session.state, self._encoder.encode(event)
        kind = EntryKind.PERISHABLE if self._encoder.perishes(event) else EntryKind.PLAIN
        if kind is EntryKind.PERISHABLE and event.epoch != state.epoch:
            state.stale_output_dropped += len(wires)
            return []
        entries = []
        for wire in wires:
            seq = 0
            if wire["type"] != "session.created":
                seq = wire["server_event_seq"] = self._output_seq = self._output_seq + 1
            if isinstance(event, events.SessionClosed) and wire is wires[-1]:
                kind = EntryKind.FAILURE if event.problem else EntryKind.FAREWELL
            wire["event_id"] = f"event_{self._id_tag}_{seq}"
            entries.append(LogEntry(seq, state.epoch, kind, orjson.dumps(wire)))
        return entries

    def _trim_log(self, added_bytes: int) -> None:
        spans, now_ms = self._ledger.spans, self._ledger.attended_ms
        while spans and (
            now_ms - spans[0].written_ms > MAX_LOG_AGE_MS
            or sum(span.size for span in spans) + added_bytes > MAX_LOG_BYTES
        ):
            self._output_floor = spans.pop(0).last_seq
        if added_bytes:
            if not spans or spans[-1].size >= _SPAN_BYTES or now_ms - spans[-1].opened_ms >= _SPAN_MS:
                spans.append(_Span(0, 0, now_ms, now_ms))
            span = spans[-1]
            span.last_seq, span.size, span.written_ms = self._output_seq, span.size + added_bytes, now_ms
