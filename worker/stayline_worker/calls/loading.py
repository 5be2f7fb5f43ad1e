"""Makes a running session of a stored one: one that is new, or one that an earlier owner has left."""

import msgspec

from stayline.domain import commands
from stayline.domain.config import Config, ConfigPatch
from stayline.domain.errors import Refusal
from stayline.domain.validation import Json
from stayline.store.calls.ownership import Ownership, Stored
from stayline_worker.calls.journal import Journal
from stayline_worker.plugins.policy import Policy


async def load(ownership: Ownership, stored: Stored, policy: Policy) -> Journal:
    """Begin a new session, or rebuild a stored one with the audio that it still needs, up to the present."""
    opening = None
    if config := _opening_config(stored, ownership.model):
        try:
            opening = await policy.open(config)
        except Refusal as refusal:
            journal = load_to_close(ownership, stored, policy)
            journal.session.refuse(refusal.problem)
            return journal
    journal = Journal(stored, session_id=ownership.session_id, rules=policy, opening=opening)
    for epoch, after, last in journal.input.to_reread():
        async for entry in ownership.reread(epoch, after, last):
            journal.input.restore(epoch, entry)
    journal.session.advance(stored.header.age_ms)
    journal.session.receive(commands.Presence(stored.header.attached))
    return journal


def load_to_close(ownership: Ownership, stored: Stored, policy: Policy) -> Journal:
    """Load the session without its audio and without asking the engine anything. All it can do then is end."""
    opening: tuple[Config, Json] | None = (
        (Config(ownership.model), {}) if _opening_config(stored, ownership.model) else None
    )
    return Journal(stored, session_id=ownership.session_id, rules=policy, opening=opening)


def _opening_config(stored: Stored, model: str) -> Config | None:
    """The settings that a session was asked for with, if no worker has begun it yet."""
    if "snapshot" in stored.documents:
        return None
    return Config(model).patched(msgspec.json.decode(stored.documents["config"], type=ConfigPatch))
