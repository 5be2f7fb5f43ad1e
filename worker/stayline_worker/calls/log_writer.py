"""Encodes a session's events as numbered entries of its logs, and works out how much of each to keep."""

from collections.abc import Iterable

import orjson
from msgspec.structs import replace

from stayline.audio import SAMPLE_BYTES
from stayline.dialects import ATTACH, SIDEBAND
from stayline.dialects.base import Encoder
from stayline.domain import events
from stayline.domain.limits import MAX_LOG_AGE_MS, MAX_LOG_BYTES, MAX_SIDE_LOG_AGE_MS
from stayline.domain.validation import Json
from stayline.store.calls.commit import SideOutput, Trim
from stayline.store.calls.log import EntryKind, LogEntry
from stayline_worker.calls.ledger import Ledger, Span

# A log is trimmed in spans of such a share of its age and its size, which keeps their list short for the snapshot.
_SPANS_BY_AGE, _SPANS_BY_SIZE = 12, 8
_FIRST_EVENTS = ("session.created", "session.started")
_LAST = (EntryKind.FAILURE, EntryKind.FAREWELL)
_GROUPS = (events.EVERYONE, events.GUESTS, events.LISTENERS)


class _LogWriter:
    def __init__(self, id_tag: str, spans: list[Span], seq: int, max_age_ms: int) -> None:
        self._id_tag, self._spans, self._max_age_ms = id_tag, spans, max_age_ms
        # The number of the last entry.
        self.seq = seq

    def _encode(self, encoder: Encoder, batch: Iterable[events.Event], epoch: int) -> tuple[list[LogEntry], int]:
        """Return the entries, and how many wire events were left out because an interruption has made them stale."""
        entries, stale = [], 0
        for event in batch:
            wires = encoder.encode(event)
            kind = EntryKind.PERISHABLE if encoder.perishes(event) else EntryKind.PLAIN
            if kind is EntryKind.PERISHABLE and event.epoch != epoch:
                stale += len(wires)
                continue
            for wire in wires:
                seq = 0
                if wire["type"] not in _FIRST_EVENTS or isinstance(event, events.GuestGreeted):
                    seq = wire["server_event_seq"] = self.seq = self.seq + 1
                if isinstance(event, events.SessionClosed) and wire is wires[-1]:
                    kind = EntryKind.FAILURE if event.failed else EntryKind.FAREWELL
                wire["event_id"] = f"event_{self._id_tag}_{seq}"
                audio, recorded = b"", None
                if isinstance(event, events.SpeechDelta | events.CallerVoice):
                    audio = _take_audio(wire)
                if audio and isinstance(event, events.SpeechDelta) and event.recorded_at is not None:
                    recorded = (event.recorded_at, event.item_id)
                entries.append(LogEntry(seq, epoch, kind, orjson.dumps(wire), audio, recorded, event.to))
        return entries, stale

    def _account(self, entries: list[LogEntry], now_ms: int, recording_floor: int) -> Trim | None:
        spans, trim = self._spans, None
        added_bytes = sum(len(entry.data) + len(entry.audio) for entry in entries)
        excess_bytes = sum(span.size for span in spans) + added_bytes - MAX_LOG_BYTES
        while spans and (now_ms - spans[0].written_ms > self._max_age_ms or excess_bytes > 0):
            span = spans.pop(0)
            excess_bytes -= span.size
            trim = Trim(span.last_seq, span.recorded_until > recording_floor or bool(trim and trim.has_recorded_speech))
        if entries:
            is_full = spans and spans[-1].size >= MAX_LOG_BYTES // _SPANS_BY_SIZE
            if not spans or is_full or now_ms - spans[-1].opened_ms >= self._max_age_ms // _SPANS_BY_AGE:
                spans.append(Span(0, 0, now_ms, now_ms))
            span = spans[-1]
            span.last_seq, span.size, span.written_ms = self.seq, span.size + added_bytes, now_ms
            for entry in entries:
                if entry.recorded:
                    span.recorded_until = entry.recorded[0] + len(entry.audio) // SAMPLE_BYTES
        return trim


class CallerLog(_LogWriter):
    def __init__(self, encoder: Encoder, id_tag: str, ledger: Ledger, seq: int) -> None:
        super().__init__(id_tag, ledger.spans, seq, MAX_LOG_AGE_MS)
        self._encoder, self._ledger = encoder, ledger

    def encode(self, batch: Iterable[events.Event], epoch: int) -> tuple[list[LogEntry], int]:
        return self._encode(self._encoder, batch, epoch)

    def add(self, entries: list[LogEntry], attended_ms: int, recording_floor: int) -> Trim | None:
        """Account for new entries, and for the time with a client attached since the last commit."""
        self._ledger.attended_ms += attended_ms
        return self._account(entries, self._ledger.attended_ms, recording_floor)

    def range_with_speech(self, position: int) -> tuple[int, int]:
        """The first and last number of the entries that may have the recording's speech from `position` on."""
        first, last = 0, 0
        for span in self._ledger.spans:
            if span.recorded_until > position:
                last = span.last_seq
            elif not last:
                first = span.last_seq + 1
        return first, max(first, last)


class SideLog(_LogWriter):
    """All sidebands share it. An entry says if it is only for some."""

    def __init__(self, session_id: str, id_tag: str, ledger: Ledger, seq: int) -> None:
        super().__init__(f"{id_tag}s", ledger.side_spans, seq, MAX_SIDE_LOG_AGE_MS)
        self._realtime, self._live = SIDEBAND.encoder(session_id), ATTACH.encoder(session_id)

    def write(
        self, batch: list[events.Event], epoch: int, now_ms: int, *, listened: bool, with_live: bool
    ) -> SideOutput | None:
        """`with_live`, each event is written once more, for the sidebands that speak Live."""
        shown = [
            replace(event, pcm=event.pcm if listened else b"", recorded_at=None)
            if isinstance(event, events.SpeechDelta)
            else event
            for event in batch
            if event.to != events.CALLER and not isinstance(event, events.SessionCreated)
        ]
        entries = self._addressed(
            self._realtime, [each for each in shown if not each.to.startswith(events.LIVE)], epoch, ""
        )
        if with_live:
            theirs = [each for each in shown if each.to in _GROUPS or each.to.startswith(events.LIVE)]
            # A reader stops at a last entry, whomever that is for.
            entries = [replace(each, kind=EntryKind.PLAIN) if each.kind in _LAST else each for each in entries]
            entries += self._addressed(self._live, theirs, epoch, events.LIVE)
        return SideOutput(entries, self._account(entries, now_ms, 0)) if entries else None

    def _addressed(self, encoder: Encoder, batch: Iterable[events.Event], epoch: int, prefix: str) -> list[LogEntry]:
        entries = (
            replace(each, to=events.LISTENERS) if each.audio else each
            for each in self._encode(encoder, batch, epoch)[0]
        )
        return [replace(each, to=prefix + each.to.removeprefix(prefix)) for each in entries]


def _take_audio(wire: Json) -> bytes:
    """Take the audio out, if the event has any, and leave an empty string for it at the very end."""
    name = "audio" if "audio" in wire else "delta"
    if not isinstance(wire[name], bytes):
        return b""
    audio: bytes = wire.pop(name)
    wire[name] = ""
    return audio
