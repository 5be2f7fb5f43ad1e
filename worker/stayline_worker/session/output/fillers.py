"""What is said so that a caller does not meet bare silence: a holding phrase for a slow tool, and an apology.

Each is a response of its own. `stalls` has the holding phrase that is said within a response whose model is slow.
"""

from stayline.domain.config import HoldingPhrase, ResponseConfig
from stayline.domain.errors import Problem
from stayline.domain.languages import code_of
from stayline.domain.limits import HOLD_AFTER_MS, STALL_MS
from stayline.domain.stock_phrases import BY_LANGUAGE, StockPhrases
from stayline.values.calendar import LANGUAGE
from stayline_worker.session.output import mcp
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData

STALLED = Problem("engine_timeout", f"The engine has shown no sign of work for {STALL_MS // 1000} s.", "server_error")


def stock_phrases(data: SessionData) -> StockPhrases | None:
    """None for a session without a voice of its own, or in a language that has none. A plugin states no language."""
    config = data.config
    asked = config.transcription and config.transcription.language
    if not (
        config.capabilities.speaks_verbatim and config.modality == "audio" and (asked or LANGUAGE in data.notes.runtime)
    ):
        return None
    return BY_LANGUAGE.get(code_of(asked or data.notes.runtime[LANGUAGE]) or "en")


def holding_phrase(data: SessionData) -> HoldingPhrase | None:
    stock = stock_phrases(data) if data.config.has_stock_holding_phrase else None
    return data.config.holding_phrase or (HoldingPhrase(stock.holding, HOLD_AFTER_MS) if stock else None)


def apology(data: SessionData, *, for_delay: bool = False) -> str | None:
    stock = stock_phrases(data) if data.config.has_stock_apology else None
    return data.config.apology or (stock and (stock.delay if for_delay else stock.failure)) or None


def awaits_tool(data: SessionData) -> bool:
    """A call that awaits approval counts if the caller is not the one who is asked for that."""
    is_callers_to_approve = not (data.config.phone or data.config.locked)
    run = mcp.next_run(data) if is_callers_to_approve else next(iter(data.notes.tool_runs), None)
    return data.conversation.awaits_output or run is not None or bool(data.notes.work.round_id)


def start_waiting(data: SessionData, *, holds: bool = True) -> None:
    """Tools have been called. The silence is timed from the end of the assistant's last words."""
    silent_from_ms = data.now_ms + playback.unplayed_ms(data.state.playback) + 1
    if holds and (holding := holding_phrase(data)):
        data.state.holding_due_ms = silent_from_ms + holding.after_ms
    if apology(data):
        data.state.apology_due_ms = silent_from_ms + STALL_MS


def stop_waiting(data: SessionData, starting: ResponseConfig) -> None:
    data.state.holding_due_ms = 0
    if not starting.is_filler:
        data.state.apology_due_ms = 0


def take_due(data: SessionData) -> ResponseConfig | None:
    """The filler whose time has come, if the caller is still waiting. Each is said once for a round of calls."""
    state, kind, text = data.state, "", None
    if 0 < state.holding_due_ms <= data.now_ms:
        holding = holding_phrase(data)
        state.holding_due_ms, kind, text = 0, "holding_phrase", holding and holding.text
    elif 0 < state.apology_due_ms <= data.now_ms:
        state.apology_due_ms, kind, text = 0, "apology", apology(data, for_delay=True)
    is_silent = state.attached and not (state.closed or state.response or state.open_turn.speech)
    return _filler(data, kind, text) if text and is_silent and awaits_tool(data) else None


def apology_for(data: SessionData, failed: ResponseConfig, problem: Problem | None) -> ResponseConfig | None:
    """Exact words fail only with the voice, which could not say an apology either.

    A client that has asked for a response, and is soon told that it has failed, gets no stock words on top of that.
    """
    text = apology(data) if failed.is_automatic or problem == STALLED else data.config.apology
    return _filler(data, "apology", text) if text and not (failed.verbatim or data.state.closed) else None


def _filler(data: SessionData, kind: str, text: str) -> ResponseConfig:
    return ResponseConfig(data.config, {"filler": kind}, verbatim=text, is_filler=True)
