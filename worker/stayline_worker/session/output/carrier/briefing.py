"""What the target of a warm transfer is told: who is calling, and why. It is in the agent's first language."""

import textwrap

from stayline.domain.carrier_actions import Briefing
from stayline.domain.config import Transfer
from stayline.domain.items import KEYPAD_PREFIX, MessageItem, ServerCall
from stayline.domain.limits import MAX_REASON_CHARS
from stayline.language.stock_phrases import BRIEFINGS
from stayline.values.answers import is_farewell
from stayline.values.parameters import arguments_of
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData


def for_target(data: SessionData, target: Transfer) -> Briefing:
    code = call_language.first(data) or "en"
    words = BRIEFINGS.get(code, BRIEFINGS["en"])
    made = data.conversation.find(data.state.line.hangup_call_id)
    given = arguments_of(made.arguments) if isinstance(made, ServerCall) else {}
    name, reason = (_short(given.get(key)) for key in ("caller_name", "reason"))
    # One digit at a time, whatever the voice makes of a long number.
    number = " ".join(data.config.remote_number.removeprefix("+"))
    filled = (
        (words.name, name),
        (words.number, number),
        (words.reason, reason) if reason else (words.quote, _last_request(data)),
    )
    sentences = (
        target.briefing or words.opening,
        *(sentence.format(value) for sentence, value in filled if value),
        words.press_key if target.needs_key else words.joining,
    )
    voice = call_language.own(data, code).voice or data.config.voice
    return Briefing(" ".join(sentences), voice, target.needs_key)


def _last_request(data: SessionData) -> str:
    """The caller's own words stand in for a reason that the model has not given."""
    code = call_language.current(data) or "en"
    turns = (item for item in reversed(data.conversation) if isinstance(item, MessageItem) and item.role == "user")
    spoken = (turn.text for turn in turns if not (turn.is_broken or turn.text.startswith(KEYPAD_PREFIX)))
    return _short(next((text for text in spoken if not is_farewell(text, code)), ""))


def _short(text: object) -> str:
    return textwrap.shorten(text, MAX_REASON_CHARS, placeholder="").rstrip(".?! ") if isinstance(text, str) else ""
