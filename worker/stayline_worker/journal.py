"""Stands between a session core and the store: feeds it inputs, and turns its changes into commits. No I/O."""

from collections import deque
from dataclasses import dataclass

import msgspec
import orjson
from msgspec import Struct, field

from stayline import commands, events
from stayline.audio import SAMPLE_BYTES
from stayline.config import Config, ResponseConfig
from stayline.dialects import DIALECTS
from stayline.errors import Problem
from stayline.items import unpack_items
from stayline.limits import MAX_INPUT_STREAMS, MAX_LOG_AGE_MS, MAX_LOG_BYTES, MAX_RETAINED_INPUT_BYTES
from stayline.store.attachment import weight
from stayline.store.log import Kind, Output
from stayline.store.ownership import Commit, Input, Stored
from stayline_worker.session.core import Session
from stayline_worker.session.state import State
from stayline_worker.session.tape import Tape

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


class _Ledger(Struct):
    """Where the session stands in its streams."""

    # The last input given to the core, and the epoch whose stream is being read.
    cursor: int = 0
    read_epoch: int = 0
    streams: list[int] = field(default_factory=lambda: [0])
    # The last input that a successor can do without, and where on the tape the audio after it begins.
    checkpoint: int = 0
    checkpoint_byte: int = 0
    attended_ms: int = 0
    spans: list[_Span] = field(default_factory=list)


class _Snapshot(Struct):
    ledger: _Ledger
    state: State


@dataclass(frozen=True, slots=True)
class _Chunk:
    """An input whose audio is still on the tape."""

    seq: int
    epoch: int
    start_byte: int
    end_byte: int
    read_bytes: int


class Journal:
    def __init__(self, stored: Stored, *, session_id: str, model: str, hears_audio: bool) -> None:
        """Take up a stored session. Before anything else, give `restore` the inputs that `to_reread` names."""
        self._header = header = stored.header
        self._session_id = session_id
        self._dialect = DIALECTS[stored.dialect]
        # A failover can take the session back in time. The generation keeps it from issuing an id twice.
        self._id_tag = f"{session_id[-12:]}{header.generation:x}"

        documents = stored.documents
        snapshot = msgspec.json.decode(documents["snapshot"], type=_Snapshot) if documents else None
        self._ledger = snapshot.ledger if snapshot else _Ledger()
        self.session = Session(
            id_tag=self._id_tag,
            hears_audio=hears_audio,
            config=msgspec.json.decode(documents["config"], type=Config) if documents else Config(model),
            response_config=msgspec.json.decode(documents["response"], type=ResponseConfig) if documents else None,
            state=snapshot.state if snapshot else None,
            items=unpack_items(stored.items),
            tape=Tape(self._ledger.checkpoint_byte),
            now_ms=header.age_ms,
        )
        self._written: dict[str, object] = self._settings() if documents else {}
        self._chunks: deque[_Chunk] = deque()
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

    def to_reread(self) -> list[tuple[int, int, int]]:
        """The stretches of input to restore, each as its epoch, the number before it, and its last number."""
        ledger = self._ledger
        return [(epoch, ledger.checkpoint, ledger.cursor) for epoch in ledger.streams if epoch <= ledger.read_epoch]

    def restore(self, epoch: int, entry: Input) -> None:
        """Put back the audio of an input that an earlier owner has already acted on."""
        if entry.payload and isinstance(command := commands.unpack(entry.payload), commands.AppendAudio):
            self._note_audio(entry.seq, epoch, command)
            self.session.tape.append(command.audio)

    def cross_seal(self) -> None:
        """The stream being read has ended: go on with the next."""
        ledger = self._ledger
        ledger.read_epoch = ledger.streams[ledger.streams.index(ledger.read_epoch) + 1]

    def apply(self, seq: int, payload: bytes, command: commands.Command) -> None:
        self._ledger.cursor = seq
        if isinstance(command, commands.AppendAudio):
            self._note_audio(seq, self._ledger.read_epoch, command)
        self._read_bytes += weight(payload)
        self.session.receive(command)

    def _note_audio(self, seq: int, epoch: int, command: commands.AppendAudio) -> None:
        start = self.session.tape.end_byte
        self._chunks.append(_Chunk(seq, epoch, start, start + len(command.audio), self._read_bytes))

    # Commits

    def commit(self, now_ms: int) -> Commit:
        """Gather all that has changed. If the commit is refused, this journal must be thrown away."""
        session, ledger = self.session, self._ledger
        spent_streams = self._move_checkpoint()
        retained = self._read_bytes - self._chunks[0].read_bytes if self._chunks else 0
        if retained > MAX_RETAINED_INPUT_BYTES or len(ledger.streams) > MAX_INPUT_STREAMS:
            session.fail(_BACKLOG)
        if session.state.epoch != ledger.streams[-1]:
            ledger.streams.append(session.state.epoch)

        output = [entry for event in session.take_events() for entry in self._encode(event)]
        if session.state.attached:
            ledger.attended_ms += now_ms - self._committed_ms
        self._trim_log(sum(len(entry.data) for entry in output))

        settings = self._settings()
        documents = {
            name: msgspec.json.encode(value) for name, value in settings.items() if self._written.get(name) != value
        }
        documents["snapshot"] = msgspec.json.encode(_Snapshot(ledger, session.state))
        self._written = settings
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
            items=session.conversation.take_changes(),
            streams=list(ledger.streams),
            spent_streams=spent_streams,
            checkpoint=ledger.checkpoint,
            read_bytes=self._read_bytes,
            closes=session.state.closed,
        )

    def _settings(self) -> dict[str, object]:
        return {"config": self.session.config, "response": self.session.response_config}

    def _move_checkpoint(self) -> list[int]:
        """Let go of the input that is no longer needed. Return the epochs whose streams can go with it."""
        ledger, chunks = self._ledger, self._chunks
        while chunks and chunks[0].end_byte <= self.session.oldest_needed * SAMPLE_BYTES:
            chunks.popleft()
        ledger.checkpoint = chunks[0].seq - 1 if chunks else ledger.cursor
        ledger.checkpoint_byte = chunks[0].start_byte if chunks else self.session.tape.end_byte
        if ledger.streams[0] == ledger.read_epoch:
            return []
        with_audio = {chunk.epoch for chunk in chunks}
        spent = [epoch for epoch in ledger.streams if epoch < ledger.read_epoch and epoch not in with_audio]
        ledger.streams = [epoch for epoch in ledger.streams if epoch not in spent]
        return spent

    def _encode(self, event: events.Event) -> list[Output]:
        epoch = self.session.state.epoch
        fresh_in = self._dialect.stale_after(event)
        if fresh_in not in (None, epoch):
            return []
        kind = Kind.PLAIN if fresh_in is None else Kind.PERISHABLE
        if isinstance(event, events.SessionFailed):
            kind = Kind.FINAL
        entries = []
        for wire in self._dialect.encode(event, self._session_id):
            seq = 0
            if not isinstance(event, events.SessionCreated):
                seq = wire["server_event_seq"] = self._output_seq = self._output_seq + 1
            wire["event_id"] = f"event_{self._id_tag}_{seq}"
            entries.append(Output(seq, epoch, kind, orjson.dumps(wire)))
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
