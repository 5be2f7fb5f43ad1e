"""What is said so that a caller does not meet bare silence: a holding phrase for a slow tool, and an apology."""

from stayline.domain.config import ResponseConfig
from stayline_worker.session.output import mcp
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData


def awaits_tool(data: SessionData) -> bool:
    return data.conversation.awaits_output or mcp.next_run(data) is not None or bool(data.notes.work.round_id)


def start_waiting(data: SessionData) -> None:
    """Tools have been called. The silence is timed from the end of the assistant's last words."""
    if holding := data.config.holding_phrase:
        data.state.holding_due_ms = data.now_ms + playback.unplayed_ms(data.state.playback) + holding.after_ms + 1


def stop_waiting(data: SessionData) -> None:
    data.state.holding_due_ms = 0


def take_holding_phrase(data: SessionData) -> ResponseConfig | None:
    """The phrase, if its time has come and the caller is still waiting. It is said once for each round of calls."""
    state, holding = data.state, data.config.holding_phrase
    if not 0 < state.holding_due_ms <= data.now_ms:
        return None
    stop_waiting(data)
    is_silent = state.attached and not (state.closed or state.response or state.open_turn.speech)
    return _filler(data, "holding_phrase", holding.text) if holding and is_silent and awaits_tool(data) else None


def apology_for(data: SessionData, failed: ResponseConfig) -> ResponseConfig | None:
    """Exact words fail only with the voice, which could not say an apology either."""
    text = data.config.apology
    return _filler(data, "apology", text) if text and not (failed.verbatim or data.state.closed) else None


def _filler(data: SessionData, kind: str, text: str) -> ResponseConfig:
    return ResponseConfig(data.config, {"filler": kind}, verbatim=text, is_filler=True)
