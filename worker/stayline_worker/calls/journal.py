"""Stands between a session core and the store: rebuilds it from what is stored, and turns its changes into commits."""

import time

import msgspec
from msgspec.structs import replace

from stayline.dialects import DIALECTS
from stayline.domain import commands, events, record_events
from stayline.domain.config import Config, ConfigPatch
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import unpack_items
from stayline.domain.limits import MAX_UNREAD_BYTES
from stayline.domain.validation import Json
from stayline.store.calls.commit import Commit, Upkeep
from stayline.store.calls.log import PlaybackReport
from stayline.store.calls.ownership import Ownership, Stored
from stayline_worker.calls.input_cursor import InputCursor
from stayline_worker.calls.log_writer import CallerLog, SideLog
from stayline_worker.calls.positions import Snapshot, StreamPositions
from stayline_worker.plugins.policy import Policy
from stayline_worker.session import Rules, Saved, Session

# Even a commit that only adds to the log has its upkeep this often, and after this much input.
_UPKEEP_EVERY_MS, _UPKEEP_EVERY_BYTES = 900, MAX_UNREAD_BYTES // 4
_BACKLOG = Problem(
    "input_backlog_exceeded", "Too much input has come since the oldest audio that is neither committed nor cleared."
)


class Journal:
    def __init__(self, stored: Stored, session_id: str, rules: Rules, opening: tuple[Config, Json] | None) -> None:
        """Restore a stored session, or open one that has no snapshot yet with these settings and runtime config."""
        self._header = header = stored.header
        # A failover can take the session back in time. The generation keeps it from issuing an id twice.
        id_tag = f"{session_id[-12:]}{header.generation:x}"
        if opening:
            self._positions, self.session = StreamPositions(), Session.open(rules, id_tag, *opening, header.age_ms)
            if header.is_recorded:
                self.session.start_recording()
        else:
            snapshot = msgspec.json.decode(stored.documents["snapshot"], type=Snapshot)
            items, checkpoint = unpack_items(stored.items), snapshot.positions.buffer
            saved = Saved(snapshot.state, stored.documents, items, checkpoint, stored.images)
            self._positions, self.session = snapshot.positions, Session.restore(rules, id_tag, saved, header.age_ms)
        self.input = InputCursor(self.session, self._positions, header.read_bytes)
        self._log = CallerLog(session_id, DIALECTS[stored.dialect], id_tag, self._positions, header.output_seq)
        self._side_log = SideLog(session_id, id_tag, self._positions, header.side_seq)
        self.committed_events: list[events.Event] = []
        self._commit_no, self._committed_ms, self._reported_bytes = header.commit_no, header.age_ms, header.read_bytes
        self._upkeep_due_ms = self._upkeep_due_bytes = 0
        self._migrated, self._playback = dict(stored.migrated), PlaybackReport(-1)
        # What the gateway reads with each append: whether to keep the caller's audio out of Redis, and what a camera
        # is needed for. Each is a number, and 0 if it is not stored.
        self._for_gateway = {name: int(stored.documents.get(name, 0)) for name in ("awaits_secret", "frames_wanted")}

    @property
    def unreported_bytes(self) -> int:
        """Input that has been read since the last commit, and that the gateway still counts as unread."""
        return self.input.read_bytes - self._reported_bytes

    @property
    def streams(self) -> list[int]:
        """The epochs whose input streams are kept."""
        return self._positions.streams

    def log_range_of_speech(self, position: int) -> tuple[int, int]:
        return self._log.range_with_speech(position)

    def next_commit(self, now_ms: int, *, advanced: bool = False) -> Commit:
        """Gather all that has changed. If the commit is refused, this journal must be thrown away."""
        session, positions, read_bytes = self.session, self._positions, self.input.read_bytes
        is_due = now_ms >= self._upkeep_due_ms or read_bytes >= self._upkeep_due_bytes
        is_due = is_due or advanced or session.status.epoch != positions.streams[-1]
        spent_streams = self.input.move_checkpoint() if is_due else []
        if is_due and self.input.retains_too_much:
            session.fail(_BACKLOG)
        self.committed_events, status = session.take_events(), session.status
        self.input.add_stream(status.epoch)
        output, stale = self._log.encode(session.for_caller(self.committed_events), status.epoch)
        side = None
        if status.has_sidebands:
            side = self._side_log.write(self.committed_events, status.epoch, now_ms, listened=status.listened)
        changes = session.take_changes(stale_dropped=stale)
        trim = self._log.add(output, now_ms - self._committed_ms if status.attached else 0, changes.retention_floor)
        in_log = {entry.retained[0] for entry in output if entry.retained}
        retained = [speech for speech in changes.retained if speech.position not in in_log]
        upkeep = None
        is_for_record = changes.record_events or changes.sounds or "config" in changes.documents
        if is_due or is_for_record or changes.items or changes.images or retained or trim or status.closed:
            closings = (each for each in self.committed_events if isinstance(each, events.SessionClosed))
            closed = next(closings, events.SessionClosed(""))
            upkeep = Upkeep(
                streams=list(positions.streams),
                spent_streams=spent_streams,
                checkpoint=positions.checkpoint,
                items=changes.items,
                images=changes.images,
                retained=retained,
                retention_floor=changes.retention_floor,
                trim=trim,
                advanced=advanced,
                closes=status.closed,
                end_reason=closed.end_reason,
                transfer_to=closed.transfer_to,
                answered_by=record_events.answered_by(changes.record_events),
                record_events=record_events.pack(changes.record_events),
                sound=record_events.pack(changes.sounds),
                recorded_images=changes.recorded_images,
                lacks_sound=bool(changes.state.recording and changes.state.recording.lacks_sound),
            )
        if is_due:
            self._upkeep_due_ms, self._upkeep_due_bytes = now_ms + _UPKEEP_EVERY_MS, read_bytes + _UPKEEP_EVERY_BYTES
        self._commit_no, self._committed_ms, self._reported_bytes = self._commit_no + 1, now_ms, read_bytes
        documents, self._migrated = self._migrated | changes.documents, {}
        documents["snapshot"] = msgspec.json.encode(Snapshot(positions, changes.state))
        if (playback := PlaybackReport(status.epoch, *session.playback)) != self._playback:
            documents["playback"], self._playback = msgspec.json.encode(playback), playback
        for name, number in (("awaits_secret", session.awaits_secret), ("frames_wanted", session.frames_wanted)):
            if number != self._for_gateway[name]:
                documents[name], self._for_gateway[name] = b"%d" % number, number
        generation, output_seq = self._header.generation, self._log.seq
        return Commit(
            generation, self._commit_no, status.epoch, output, output_seq, documents, read_bytes, upkeep, side
        )


async def load(ownership: Ownership, stored: Stored, policy: Policy, max_length_s: float = 0) -> Journal:
    """Begin a new session, or rebuild a stored one with the audio that it still needs, up to the present."""
    opening = None
    if "snapshot" not in stored.documents:
        requested = Config(ownership.pool.model).patched(
            msgspec.json.decode(stored.documents["config"], type=ConfigPatch)
        )
        if live := requested.live:
            requested = replace(requested, live=replace(live, expires_at=int(time.time() + max_length_s)))
        try:
            opening = await policy.open(requested)
        except Refusal as refusal:
            journal = load_to_close(ownership, stored, policy)
            journal.session.refuse(refusal.problem)
            return journal
    journal = Journal(stored, ownership.session_id, policy, opening)
    for epoch, after, last in journal.input.to_reread():
        async for entry in ownership.reread(epoch, after, last):
            journal.input.restore(epoch, entry)
    journal.session.advance(stored.header.age_ms)
    journal.session.receive(commands.Presence(stored.header.attached))
    return journal


def load_to_close(ownership: Ownership, stored: Stored, policy: Policy) -> Journal:
    """Load the session without its audio and without asking the engine anything. All it can do then is end."""
    is_new = "snapshot" not in stored.documents
    return Journal(stored, ownership.session_id, policy, (Config(ownership.pool.model), {}) if is_new else None)
