"""What waits to be said until the caller is quiet: a filler, a result, commentary, or a client's exact words."""

from msgspec.structs import replace

from stayline.domain.commands import CreateResponse
from stayline.domain.config import HoldingPhrase
from stayline.domain.errors import Refusal
from stayline.domain.items import item_id_of
from stayline.domain.limits import HOLD_AGAIN_MS, MAX_UTTERANCES, STALL_MS
from stayline.domain.response_config import Origin, ResponseConfig
from stayline_worker.session.output import fillers, heard, turn_taking
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import DelegationPhase
from stayline_worker.session.state.snapshot import PendingUtterance

# If the caller breaks in before they have heard this much, they have not heard it at all.
_HEARD_MS = 600
_RECHECK_MS = 50


def waiting(data: SessionData) -> list[PendingUtterance]:
    return [each for each in data.documents.utterances if not each.response_id]


def add(data: SessionData, new: PendingUtterance) -> None:
    """News makes fillers needless. One reply serves all commentary that has come before it."""
    drop(data, Origin.HOLDING_PHRASE, Origin.APOLOGY)
    if new not in waiting(data):
        queued = data.documents.utterances
        data.documents.utterances = (new, *queued) if new.calls else (*queued, new)


def check_room(data: SessionData) -> None:
    if len(waiting(data)) >= MAX_UTTERANCES:
        raise Refusal("too_many_responses", f"{MAX_UTTERANCES} answers are waiting to be spoken.")


def has_requested_words(data: SessionData) -> bool:
    return any(each.request for each in data.documents.utterances)


def queue_if_busy(data: SessionData, request: CreateResponse, settings: ResponseConfig) -> bool:
    """Have a client's exact words wait for whoever is speaking, other than a filler. Return whether they do."""
    has_floor = data.state.response is not None or _is_playing_before(data, Origin.CLIENT)
    is_replying = has_floor and not fillers.is_being_said(data)
    if not (is_replying or has_requested_words(data) or turn_taking.must_wait(data, settings)):
        return False
    check_room(data)
    drop(data, Origin.HOLDING_PHRASE, Origin.APOLOGY)
    data.documents.utterances += (PendingUtterance(Origin.CLIENT, request.verbatim, request=request),)
    return True


def _is_playing_before(data: SessionData, origin: Origin) -> bool:
    """Whether an utterance waits for playback, so that an interruption of what is being played does not end it too.

    The answer to a tool is made while the words before it are still being played. Manual turns are not paced.
    """
    is_paced = origin is not Origin.TOOL_RESULT and (origin is not Origin.CLIENT or data.config.detection is not None)
    return is_paced and heard.still_playing(data) is not None


def drop(data: SessionData, *origins: Origin) -> None:
    data.documents.utterances = tuple(each for each in data.documents.utterances if each.origin not in origins)


def fill_wait(data: SessionData, holding: HoldingPhrase | None) -> None:
    """Tools or a delegate have been called. The silence is timed from the end of the assistant's last words."""
    drop(data, Origin.HOLDING_PHRASE, Origin.APOLOGY)
    silent_from_ms, added = data.now_ms + playback.unplayed_ms(data.state.playback) + 1, []
    if holding:
        due_ms = silent_from_ms + holding.after_ms if holding.after_ms else data.now_ms
        added.append(PendingUtterance(Origin.HOLDING_PHRASE, holding.text, due_ms))
    if apology := fillers.apology(data, for_delay=True):
        added.append(PendingUtterance(Origin.APOLOGY, apology, silent_from_ms + STALL_MS))
    data.documents.utterances += tuple(sorted(added, key=lambda each: each.due_ms))


def keep_holding(data: SessionData) -> None:
    """A response has ended. An HTTP tool may be retried for minutes, so its holding phrase is repeated."""
    run, holding = data.documents.next_run, fillers.holding_phrase(data)
    if run and run.rules.http and holding and not waiting(data):
        due_ms = data.now_ms + playback.unplayed_ms(data.state.playback) + HOLD_AGAIN_MS
        data.documents.utterances += (PendingUtterance(Origin.HOLDING_PHRASE, holding.text, due_ms),)


def note_response(data: SessionData, settings: ResponseConfig) -> None:
    """A response begins, so the caller is no longer waiting in silence. A model's own also answers any tool."""
    if not settings.origin.is_filler:
        drop(data, Origin.HOLDING_PHRASE, Origin.APOLOGY)
    if settings.answers_conversation:
        drop(data, Origin.TOOL_RESULT)


def take_due(data: SessionData) -> PendingUtterance | None:
    """The next utterance, if its time has come. A filler for a wait that is over is dropped."""
    state, documents = data.state, data.documents
    if not documents.utterances or state.response or state.closed or not (queued := waiting(data)):
        return None
    first, is_caller_quiet = queued[0], not (state.open_turn.speech or state.open_turn.run)
    has_floor = is_caller_quiet and not (_is_playing_before(data, first.origin) or turn_taking.is_line_taken(data))
    if not (first.calls or (has_floor and state.attached and first.due_ms <= data.now_ms)):
        return None
    documents.utterances = tuple(queued[1:])
    is_delegating = first.origin is Origin.HOLDING_PHRASE and documents.delegation.phase is not DelegationPhase.IDLE
    return None if first.origin.is_filler and not (is_delegating or fillers.awaits_tool(data)) else first


def deadline_ms(data: SessionData) -> int | None:
    """All else that an utterance waits for comes as an input or a result."""
    state = data.state
    if not (queued := waiting(data)) or state.response or state.open_turn.speech or not state.attached:
        return None
    if queued[0].due_ms > data.now_ms:
        return queued[0].due_ms
    return data.now_ms + max(playback.unplayed_ms(state.playback) // 2, _RECHECK_MS)


def settings_for(data: SessionData, utterance: PendingUtterance) -> ResponseConfig:
    return replace(_settings_by_origin(data, utterance), language=utterance.language)


def _settings_by_origin(data: SessionData, utterance: PendingUtterance) -> ResponseConfig:
    if utterance.origin is Origin.TOOL_RESULT:
        # A model that had to call a tool again would never get to tell the caller.
        return ResponseConfig(replace(data.config, tool_choice="auto"), utterance.origin)
    if utterance.origin is Origin.GREETING:
        return greeting_settings(data, utterance.text)
    if utterance.origin is Origin.FALLBACK:
        return ResponseConfig(replace(data.config, tool_choice="none"), utterance.origin, verbatim=utterance.text)
    metadata = {"filler" if utterance.origin.is_filler else "delegation": utterance.origin.value}
    return ResponseConfig(data.config, utterance.origin, metadata, verbatim=utterance.text)


def greeting_settings(data: SessionData, words: str) -> ResponseConfig:
    """Exact words may be a notice, so they are heard whole unless the greeting says otherwise."""
    given = data.config.greeting.interruptible if data.config.greeting else None
    interruptible = not words if given is None else given
    return ResponseConfig(data.config, Origin.GREETING, verbatim=words, interruptible=interruptible)


def note_begun(data: SessionData, utterance: PendingUtterance, response_id: str) -> None:
    """News is kept until the next utterance begins, in case it has to be said again."""
    if utterance.origin in (Origin.DELEGATE_RESULT, Origin.COMMENTARY):
        data.documents.utterances = (replace(utterance, response_id=response_id), *data.documents.utterances)


def note_interruption(data: SessionData) -> None:
    """Call this before playback is stopped."""
    for begun in (each for each in data.documents.utterances if each.response_id):
        item_id = item_id_of(begun.response_id)
        is_unheard = heard.speaking(data) == item_id and heard.progress(data, item_id).played_ms < _HEARD_MS
        data.documents.utterances = (*([replace(begun, response_id="")] if is_unheard else []), *waiting(data))
