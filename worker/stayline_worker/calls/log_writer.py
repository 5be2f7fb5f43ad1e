"""Encodes a session's events as numbered entries of its output log, and works out how much of that log to keep."""

import orjson

from stayline.audio import SAMPLE_BYTES
from stayline.dialects.base import Encoder
from stayline.domain import events
from stayline.domain.limits import MAX_LOG_AGE_MS, MAX_LOG_BYTES
from stayline.domain.validation import Json
from stayline.store.calls.log import EntryKind, LogEntry
from stayline.store.calls.ownership import Header, Trim
from stayline_worker.calls.ledger import Ledger, Span

# The log is trimmed in spans of about this much, which keeps their list short enough for the snapshot.
_SPAN_MS = MAX_LOG_AGE_MS // 12
_SPAN_BYTES = MAX_LOG_BYTES // 8


class LogWriter:
    def __init__(self, encoder: Encoder, id_tag: str, ledger: Ledger, header: Header) -> None:
        self._encoder, self._id_tag, self._ledger = encoder, id_tag, ledger
        # The number of the last entry.
        self.seq = header.output_seq

    def encode(self, batch: list[events.Event], epoch: int) -> tuple[list[LogEntry], int]:
        """Return the entries, and how many wire events were left out because an interruption has made them stale."""
        entries, stale = [], 0
        for event in batch:
            wires = self._encoder.encode(event)
            kind = EntryKind.PERISHABLE if self._encoder.perishes(event) else EntryKind.PLAIN
            if kind is EntryKind.PERISHABLE and event.epoch != epoch:
                stale += len(wires)
                continue
            for wire in wires:
                seq = 0
                if wire["type"] != "session.created":
                    seq = wire["server_event_seq"] = self.seq = self.seq + 1
                if isinstance(event, events.SessionClosed) and wire is wires[-1]:
                    kind = EntryKind.FAILURE if event.problem else EntryKind.FAREWELL
                wire["event_id"] = f"event_{self._id_tag}_{seq}"
                audio, recorded = b"", None
                if isinstance(event, events.SpeechDelta):
                    audio = _take_audio(wire)
                    recorded = (event.recorded_at, event.item_id) if audio and event.recorded_at is not None else None
                entries.append(LogEntry(seq, epoch, kind, orjson.dumps(wire), audio, recorded))
        return entries, stale

    def add(self, entries: list[LogEntry], attended_ms: int, recording_floor: int) -> Trim | None:
        """Account for new entries, and for the time with a client attached since the last commit."""
        spans, now_ms = self._ledger.spans, self._ledger.attended_ms + attended_ms
        self._ledger.attended_ms, trim = now_ms, None
        added_bytes = sum(len(entry.data) + len(entry.audio) for entry in entries)
        excess_bytes = sum(span.size for span in spans) + added_bytes - MAX_LOG_BYTES
        while spans and (now_ms - spans[0].written_ms > MAX_LOG_AGE_MS or excess_bytes > 0):
            span = spans.pop(0)
            excess_bytes -= span.size
            trim = Trim(span.last_seq, span.recorded_until > recording_floor or bool(trim and trim.has_recorded_speech))
        if entries:
            if not spans or spans[-1].size >= _SPAN_BYTES or now_ms - spans[-1].opened_ms >= _SPAN_MS:
                spans.append(Span(0, 0, now_ms, now_ms))
            span = spans[-1]
            span.last_seq, span.size, span.written_ms = self.seq, span.size + added_bytes, now_ms
            for entry in entries:
                if entry.recorded:
                    span.recorded_until = entry.recorded[0] + len(entry.audio) // SAMPLE_BYTES
        return trim

    def range_with_speech(self, position: int) -> tuple[int, int]:
        """The first and last number of the entries that may have the recording's speech from `position` on."""
        first, last = 0, 0
        for span in self._ledger.spans:
            if span.recorded_until > position:
                last = span.last_seq
            elif not last:
                first = span.last_seq + 1
        return first, max(first, last)


def _take_audio(wire: Json) -> bytes:
    """Take the audio out, if the event has any, and leave an empty string for it at the very end."""
    name = "audio" if "audio" in wire else "delta"
    if not isinstance(wire[name], bytes):
        return b""
    audio: bytes = wire.pop(name)
    wire[name] = ""
    return audio
