"""Stands between a session core and the store: rebuilds it from what is stored, and turns its changes into commits."""

import msgspec

from stayline.dialects import DIALECTS
from stayline.domain import commands, events
from stayline.domain.config import Config, ConfigPatch
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import unpack_items
from stayline.domain.validation import Json
from stayline.store.calls.ownership import Commit, Ownership, Stored
from stayline_worker.calls.input_cursor import InputCursor
from stayline_worker.calls.ledger import Ledger, Snapshot
from stayline_worker.calls.log_writer import LogWriter
from stayline_worker.plugins.policy import Policy
from stayline_worker.session import Rules, Saved, Session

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
            self._ledger, self.session = Ledger(), Session.open(rules, id_tag, *opening, header.age_ms)
        else:
            snapshot = msgspec.json.decode(stored.documents["snapshot"], type=Snapshot)
            saved = Saved(snapshot.state, stored.documents, unpack_items(stored.items), snapshot.ledger.mark)
            self._ledger, self.session = snapshot.ledger, Session.restore(rules, id_tag, saved, header.age_ms)
        self.input = InputCursor(self.session, self._ledger, header.read_bytes)
        self._log = LogWriter(DIALECTS[stored.dialect].encoder(session_id), id_tag, self._ledger, header)
        self.committed_events: list[events.Event] = []
        self._commit_no, self._committed_ms, self._reported_bytes = header.commit_no, header.age_ms, header.read_bytes

    @property
    def unreported_bytes(self) -> int:
        """Input that has been read since the last commit, and that the gateway still counts as unread."""
        return self.input.read_bytes - self._reported_bytes

    def next_commit(self, now_ms: int) -> Commit:
        """Gather all that has changed. If the commit is refused, this journal must be thrown away."""
        session, ledger = self.session, self._ledger
        spent_streams = self.input.move_checkpoint()
        if self.input.retains_too_much:
            session.fail(_BACKLOG)
        self.committed_events, status = session.take_events(), session.status
        self.input.add_stream(status.epoch)
        output, stale = self._log.encode(self.committed_events, status.epoch)
        self._log.trim(sum(len(entry.data) for entry in output), now_ms - self._committed_ms if status.attached else 0)
        changes = session.take_changes(stale_dropped=stale)
        self._commit_no, self._committed_ms, self._reported_bytes = self._commit_no + 1, now_ms, self.input.read_bytes
        return Commit(
            generation=self._header.generation,
            number=self._commit_no,
            epoch=status.epoch,
            output=output,
            output_seq=self._log.seq,
            output_floor=self._log.floor,
            documents=changes.notes | {"snapshot": msgspec.json.encode(Snapshot(ledger, changes.state))},
            items=changes.items,
            streams=list(ledger.streams),
            spent_streams=spent_streams,
            checkpoint=ledger.checkpoint,
            read_bytes=self.input.read_bytes,
            closes=status.closed,
            recorded=changes.recorded,
            recording_floor=changes.recording_floor,
        )


async def load(ownership: Ownership, stored: Stored, policy: Policy) -> Journal:
    """Begin a new session, or rebuild a stored one with the audio that it still needs, up to the present."""
    opening = None
    if "snapshot" not in stored.documents:
        requested = Config(ownership.model).patched(msgspec.json.decode(stored.documents["config"], type=ConfigPatch))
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
    return Journal(stored, ownership.session_id, policy, (Config(ownership.model), {}) if is_new else None)
