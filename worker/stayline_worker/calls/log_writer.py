"""Encodes a session's events as numbered entries of its output log, and works out how much of that log to keep."""

import orjson

from stayline.dialects.base import Encoder
from stayline.domain import events
from stayline.domain.limits import MAX_LOG_AGE_MS, MAX_LOG_BYTES
from stayline.store.calls.log import EntryKind, LogEntry
from stayline.store.calls.ownership import Header
from stayline_worker.calls.ledger import Ledger, Span

# The log is trimmed in spans of about this much, which keeps their list short enough for the snapshot.
_SPAN_MS = MAX_LOG_AGE_MS // 6
_SPAN_BYTES = MAX_LOG_BYTES // 8


class LogWriter:
    def __init__(self, encoder: Encoder, id_tag: str, ledger: Ledger, header: Header) -> None:
        self._encoder, self._id_tag, self._ledger = encoder, id_tag, ledger
        # The number of the last entry, and of the last that is trimmed away.
        self.seq, self.floor = header.output_seq, header.output_floor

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
                entries.append(LogEntry(seq, epoch, kind, orjson.dumps(wire)))
        return entries, stale

    def trim(self, added_bytes: int, attended_ms: int) -> None:
        """Account for new entries, and for the time with a client attached since the last commit."""
        spans, now_ms = self._ledger.spans, self._ledger.attended_ms + attended_ms
        self._ledger.attended_ms = now_ms
        while spans and (
            now_ms - spans[0].written_ms > MAX_LOG_AGE_MS
            or sum(span.size for span in spans) + added_bytes > MAX_LOG_BYTES
        ):
            self.floor = spans.pop(0).last_seq
        if added_bytes:
            if not spans or spans[-1].size >= _SPAN_BYTES or now_ms - spans[-1].opened_ms >= _SPAN_MS:
                spans.append(Span(0, 0, now_ms, now_ms))
            span = spans[-1]
            span.last_seq, span.size, span.written_ms = self.seq, span.size + added_bytes, now_ms
