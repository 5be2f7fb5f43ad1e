"""Gives a call to another agent of its team. The conversation and the state stay, and the settings change."""

from msgspec import UNSET
from msgspec.structs import asdict, replace

from stayline.domain import events
from stayline.domain.config import Config, ConfigPatch, Phone
from stayline.domain.record_events import Incident
from stayline.domain.response_config import Origin
from stayline.domain.rights.locking import without_formats
from stayline_worker.session.output import heard, utterances
from stayline_worker.session.output.tools import delegation, mcp, pending_call
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import PendingUtterance

# What belongs to the call, and so outlasts a hand-off, as do the audio formats.
_CALLS_OWN = dict.fromkeys(
    ("kind", "duplex", "requested_model", "locked", "live", "tool_rights", "team", "gain_db"), UNSET
)
# A null for either of these has turned off the stock words too.
_STOCK_WORDS = {"has_stock_holding_phrase": True, "has_stock_apology": True}


def switch(data: SessionData, target: str) -> None:
    """Raise `Refusal`, and change nothing, if the engine does not take the new agent's settings."""
    old, team = data.config, data.documents.team
    assert team is not None
    assert old.agent is not None
    blank, before = Config(old.model), asdict(_agents_own(team.members[old.agent.name]))
    defaults = {name: getattr(blank, name) for name, value in before.items() if value is not UNSET}
    new = replace(old, **defaults | _STOCK_WORDS | {"languages": ()}).patched(_agents_own(team.members[target]))
    # The client was built for a call that does or does not detect turns, and is on a phone or is not.
    if (new.turn_detection is None) != (old.turn_detection is None):
        new = replace(new, turn_detection=old.turn_detection)
    if not call_language.listed(new):
        new = replace(new, languages=call_language.inherited(data))
    call_language.keep(data)
    data.configure(replace(new, phone=old.phone and (new.phone or Phone())))
    assert data.config.agent is not None
    pending_call.forget(data)
    delegation.abandon(data)
    mcp.update_listings(data)
    data.record_events.append(Incident(data.now_ms, "hand_off", f"{target}/{data.config.agent.version}"))
    data.emit(events.SessionUpdated(data.config, heard.turn_status(data)))
    former = data.documents.former_agents = tuple(dict.fromkeys((*data.documents.former_agents, old.agent.name)))
    words, code = call_language.greeting(data)
    if words and target not in former:
        utterances.add(data, PendingUtterance(Origin.GREETING, words, language=code))


def is_about_to_greet(data: SessionData) -> bool:
    """If so, the new agent then waits for the caller, as at the start of a call. Otherwise it answers at once."""
    return any(each.origin is Origin.GREETING for each in utterances.waiting(data))


def _agents_own(settings: ConfigPatch) -> ConfigPatch:
    return replace(without_formats(settings), **_CALLS_OWN)
