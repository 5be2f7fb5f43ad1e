"""What waits to be said until the caller is quiet: a holding phrase, a backend's answer, or commentary."""

from msgspec.structs import replace

from stayline.domain.config import ResponseConfig
from stayline.domain.items import item_id_of
from stayline_worker.session.output import heard
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import Cue

# If the caller breaks in before they have heard this much, they have not heard it at all.
_HEARD_MS = 600
_RECHECK_MS = 50


def waiting(data: SessionData) -> list[Cue]:
    return [cue for cue in data.notes.cues if not cue.response_id]


def add(data: SessionData, cue: Cue) -> None:
    """News makes a holding phrase needless. One reply serves all commentary that has come before it."""
    drop_holding(data)
    if cue not in waiting(data):
        data.notes.cues = (cue, *data.notes.cues) if cue.kind == "calls" else (*data.notes.cues, cue)


def drop_holding(data: SessionData) -> None:
    data.notes.cues = tuple(cue for cue in data.notes.cues if cue.kind != "holding")


def due(data: SessionData) -> Cue | None:
    state = data.state
    if not data.notes.cues or state.response or state.closed or not (cue := next(iter(waiting(data)), None)):
        return None
    has_floor = not (state.open_turn.speech or state.open_turn.run or heard.still_playing(data))
    return cue if cue.kind == "calls" or (has_floor and state.attached and cue.due_ms <= data.now_ms) else None


def deadline_ms(data: SessionData) -> int | None:
    """All else that a cue waits for comes as an input or a result."""
    state = data.state
    if not (cues := waiting(data)) or state.response or state.open_turn.speech or not state.attached:
        return None
    return max(cues[0].due_ms, data.now_ms + max(playback.unplayed_ms(state.playback) // 2, _RECHECK_MS))


def settings_for(data: SessionData, cue: Cue) -> ResponseConfig:
    if cue.kind == "holding":
        return ResponseConfig(data.config, {"filler": "holding_phrase"}, verbatim=cue.text, is_filler=True)
    return ResponseConfig(data.config, {"delegation": cue.kind}, verbatim=cue.text, cue=cue.kind)


def note_begun(data: SessionData, cue: Cue, response_id: str) -> None:
    """It is kept until the next one begins, in case that it has to be said again."""
    rest = waiting(data)
    rest.remove(cue)
    is_news = cue.kind in ("result", "commentary")
    data.notes.cues = (*([replace(cue, response_id=response_id)] if is_news else []), *rest)


def note_interruption(data: SessionData) -> None:
    """Call it before playback is stopped."""
    for cue in (cue for cue in data.notes.cues if cue.response_id):
        item_id = item_id_of(cue.response_id)
        if heard.speaking(data) == item_id and heard.progress(data, item_id).played_ms < _HEARD_MS:
            data.notes.cues = (replace(cue, response_id=""), *waiting(data))
        else:
            data.notes.cues = tuple(waiting(data))
