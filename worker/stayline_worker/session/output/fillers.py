"""What is said so that a caller does not meet bare silence: a holding phrase for a slow tool, and an apology.

Each is a response of its own, which `utterances` times. `stalls` has the holding phrase that is said within a response
whose model is slow.
"""

from stayline.domain.config import HoldingPhrase
from stayline.domain.errors import Problem
from stayline.domain.limits import HOLD_AFTER_MS, STALL_MS
from stayline.domain.response_config import ResponseConfig
from stayline.language.stock_phrases import NO_PHRASES, StockPhrases
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import DelegationPhase

STALLED = Problem("engine_timeout", f"The engine has shown no sign of work for {STALL_MS // 1000} s.", "server_error")


def stock_phrases(data: SessionData) -> StockPhrases:
    """In the call's language. All are empty for a session without a voice of its own, or without a known language."""
    has_voice = data.config.capabilities.speaks_verbatim and data.config.modality == "audio"
    return call_language.phrases(data) if has_voice and call_language.current(data) else NO_PHRASES


def _words(data: SessionData, phrase: str, sessions: str | None, *, has_stock: bool) -> str:
    """The language's own words for a phrase, or else the session's, which are in its first language, or stock ones."""
    if own := call_language.own(data).phrases.get(phrase) or call_language.fitting(data, sessions):
        return own
    return str(getattr(stock_phrases(data), phrase)) if has_stock else ""


def holding_phrase(data: SessionData) -> HoldingPhrase | None:
    given = data.config.holding_phrase or HoldingPhrase("", HOLD_AFTER_MS)
    text = _words(data, "holding", given.text, has_stock=data.config.has_stock_holding_phrase)
    return HoldingPhrase(text, given.after_ms) if text else None


def apology(data: SessionData, *, for_delay: bool = False, has_stock: bool = True) -> str | None:
    """A session's one apology also serves for a delay."""
    has_stock &= data.config.has_stock_apology
    if for_delay and "delay" in call_language.own(data).phrases:
        return call_language.own(data).phrases["delay"]
    own = _words(data, "failure", data.config.apology, has_stock=has_stock and not for_delay)
    return own or (stock_phrases(data).delay if has_stock and for_delay else "") or None


def awaits_tool(data: SessionData) -> bool:
    """A call that awaits approval counts if the caller is not the one who is asked for that."""
    is_callers_to_approve = not (data.config.phone or data.config.locked)
    run = data.documents.next_run if is_callers_to_approve else next(iter(data.documents.tool_runs), None)
    return (
        data.conversation.awaits_output or run is not None or data.documents.delegation.phase is DelegationPhase.RUNNING
    )


def apology_for(data: SessionData, failed: ResponseConfig, problem: Problem | None) -> str | None:
    """Exact words fail only with the voice, which could not say an apology either.

    A client that has asked for a response, and is soon told that it has failed, gets no stock words on top of that.
    """
    is_wanted = failed.origin.is_automatic or problem == STALLED or bool(data.config.apology)
    text = apology(data, has_stock=is_wanted)
    return None if failed.verbatim or data.state.closed else text


def is_being_said(data: SessionData) -> bool:
    """Whether the response in progress is a filler, which gives way to any other."""
    response = data.state.response
    return response is not None and data.documents.responses[response.id].origin.is_filler
