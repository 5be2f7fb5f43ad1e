"""Makes a running session of a stored one: one that is new, or one that an earlier owner has left."""

import msgspec

from stayline.domain import commands
from stayline.domain.config import Config, ConfigPatch
from stayline.domain.errors import Refusal
from stayline.store.calls.ownership import Ownership, Stored
from stayline_worker.calls.journal import Journal
from stayline_worker.plugins.policy import Policy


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
