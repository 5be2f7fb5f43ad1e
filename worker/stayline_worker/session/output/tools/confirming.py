"""What the caller has heard of a pending call's read-back, what they have answered, and when they are reminded."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from stayline.domain.items import KEYPAD_PREFIX, MessageItem, item_id_of
from stayline.values.answers import Answer, answer_in
from stayline.values.dictation import asks_for_keys
from stayline_worker.confirmation import repair
from stayline_worker.session.output import heard
from stayline_worker.session.output.tools import delegation_policy
from stayline_worker.session.state import call_language, playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import PendingPhase
from stayline_worker.session.state.response import Response
from stayline_worker.session.state.snapshot import PendingCall

KEYS = KEYPAD_PREFIX + "{})"
_PRESSED = re.compile(re.escape(KEYS).replace(r"\{\}", r"(\S+)"))
_ANSWER_BY_KEY = {"1": Answer.YES, "2": Answer.NO, "*": Answer.REPEAT}
# A caller who has said nothing for this long after a question is asked again.
SILENCE_MS = 8000
_RECHECK_MS = 100
_AWAITING = (PendingPhase.AWAITS_YES, PendingPhase.AWAITS_CORRECTION)


class Reply(NamedTuple):
    """All that the caller has said since the assistant last spoke."""

    text: str
    # None if there has been no turn.
    answer: Answer | None
    # Whether the values had been played to their end.
    has_heard: bool
    # Whether the assistant's last words were about something else, and whether they had a question.
    follows_other_words: bool
    follows_question: bool


def language(data: SessionData) -> str:
    return call_language.current(data) or "en"


def is_spoken(data: SessionData) -> bool:
    turns = (item for item in reversed(data.conversation) if isinstance(item, MessageItem) and item.role == "user")
    return data.config.phone is not None or data.config.streaming or any(turn.audio for turn in turns)


def awaits_answer(data: SessionData) -> bool:
    return data.documents.pending is not None and data.documents.pending.phase in _AWAITING


def takes_keys(data: SessionData, keys: str) -> bool:
    """Whether the keys answer a read-back: as a yes or a no, or as a value that was asked for on the keypad."""
    if (pending := data.documents.pending) is None:
        return False
    if pending.phase is PendingPhase.AWAITS_CORRECTION:
        return asks_for_keys(pending.question)
    return pending.phase is PendingPhase.AWAITS_YES and keys in _ANSWER_BY_KEY


def reply_to(data: SessionData, pending: PendingCall, last_id: str | None) -> Reply:
    turns: list[MessageItem] = []
    other_words = None
    for item in reversed(data.conversation.through(last_id)):
        if item.id in (pending.after_id, item_id_of(pending.spoken_in)):
            break
        if isinstance(item, MessageItem) and item.role == "user":
            if not item.is_broken:
                turns.insert(0, item)
        elif isinstance(item, MessageItem) and item.role == "assistant" and not item.is_filler:
            other_words = item.text
            break
    text = " ".join(turn.text for turn in turns).strip()
    keys = _PRESSED.fullmatch(text)
    tool_name = pending.current.tool.name
    answer = _ANSWER_BY_KEY.get(keys[1], Answer.OTHER) if keys else answer_in(text, tool_name, language(data))
    is_spoken_answer = any(turn.audio for turn in turns)
    has_heard = _has_heard(data, pending, is_typed=bool(turns) and not (keys or is_spoken_answer))
    has_heard = has_heard and not (is_spoken_answer and pending.is_answered_early)
    is_other = other_words is not None and pending.phase is not PendingPhase.DUE
    return Reply(text, answer if turns else None, has_heard, is_other, "?" in (other_words or ""))


def has_plain_answer(data: SessionData) -> bool:
    """Whether the caller has typed an answer to a read-back that is for us, and not for a delegate."""
    if (pending := data.documents.pending) is None or not awaits_answer(data):
        return False
    reply = reply_to(data, pending, data.conversation.last_id)
    if reply.answer is Answer.OTHER:
        return not repair.says_more(reply.text, pending.values, language(data))
    return reply.answer is not None


def _has_heard(data: SessionData, pending: PendingCall, *, is_typed: bool) -> bool:
    item = data.conversation.find(item_id_of(pending.spoken_in))
    if not isinstance(item, MessageItem):
        return not pending.words_to_hear
    if is_typed and item.audio and item.audio.heard_by == "ack":  # Who types can read, and need not play the audio.
        return pending.words_to_hear in (item.audio.transcript or "")
    return pending.words_to_hear in item.text


def has_played_values(data: SessionData) -> bool:
    """Whether a read-back has been played past its last value. The clock counts only where turns are detected."""
    pending = data.documents.pending
    if pending is None or pending.phase is not PendingPhase.AWAITS_YES:
        return False
    if not (found := heard.speech_of(data, item_id_of(pending.spoken_in))):
        return _has_heard(data, pending, is_typed=False)
    item, speech = found
    played = playback.position(data.state.playback, item.id) if data.config.detection or data.state.playout else None
    is_clocked = played is not None and speech.heard_by != "truncate"
    return pending.words_to_hear in (replace(speech, heard_samples=played) if is_clocked else speech).text


def has_turn_after(data: SessionData, response: Response) -> bool:
    for item in reversed(data.conversation):
        if item.id == response.after_id:
            return False
        if isinstance(item, MessageItem) and item.role == "user":
            return True
    return False


def _wait_ms(data: SessionData) -> int | None:
    """After how long a quiet the pending call needs a response that no client will ask for. None if it needs none."""
    pending, vad = data.documents.pending, data.config.detection
    if pending is None or data.state.closed:
        return None
    if pending.phase is PendingPhase.DUE and pending.is_delegated:
        return None if delegation_policy.is_busy(data) else 0
    return SILENCE_MS if pending.phase in _AWAITING and vad and vad.create_response and is_spoken(data) else None


def take_due_prompt(data: SessionData) -> bool:
    """Call it whenever time has passed. True when that response is due."""
    state = data.state
    if (wait_ms := _wait_ms(data)) is None:
        state.prompt_due_ms = 0
        return False
    unplayed_ms = playback.unplayed_ms(state.playback)
    is_busy = state.response or state.open_turn.speech or state.keys or unplayed_ms or not state.attached
    if is_busy or (wait_ms and not state.prompt_due_ms):
        state.prompt_due_ms = data.now_ms + unplayed_ms + max(wait_ms, _RECHECK_MS)
        return False
    if wait_ms and state.prompt_due_ms > data.now_ms:
        return False
    state.prompt_due_ms = 0
    return True
