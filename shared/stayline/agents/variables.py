"""The `{{variables}}` of an agent's instructions, greetings, voicemail and briefings."""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from stayline.domain.config import ConfigPatch, Phone
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_SPEECH_CHARS, MAX_TEXT_CHARS, MAX_VARIABLE_CHARS, MAX_VARIABLES
from stayline.domain.validation import validate

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
VARIABLE = re.compile(r"\{\{\s*(" + VARIABLE_NAME + r")\s*\}\}")
VariableValue = Annotated[str, Meta(max_length=MAX_VARIABLE_CHARS)]
Variables = Annotated[dict[str, VariableValue], Meta(max_length=MAX_VARIABLES)]

# A phone call sets these two. On any other, and for a number that is withheld, they are `UNKNOWN_NUMBER` by default.
PHONE_VARIABLES = ("caller_number", "called_number")
UNKNOWN_NUMBER = "unknown"


def variables_in(query: Mapping[str, str]) -> dict[str, str]:
    """The variables in a URL, each as `variables[NAME]=VALUE`. Their limits are checked when they are used."""
    return {match[1]: query[key] for key in query if (match := re.fullmatch(r"variables\[(.*)\]", key))}


def check_limits(values: Mapping[str, str]) -> None:
    validate(dict(values), Variables, "variables")


def filled(settings: ConfigPatch, values: Mapping[str, str]) -> ConfigPatch:
    if settings.instructions:
        instructions = _fill(settings.instructions, values, "instructions", MAX_TEXT_CHARS)
        settings = replace(settings, instructions=instructions)
    if greeting := settings.greeting:
        settings = replace(settings, greeting=replace(greeting, say=_fill_speech(greeting.say, values, "greeting")))
    if settings.languages:
        languages = (
            replace(each, greeting=_fill_speech(each.greeting, values, "greeting")) for each in settings.languages
        )
        settings = replace(settings, languages=tuple(languages))
    return settings


def filled_phone(phone: Phone, values: Mapping[str, str], *, is_outbound: bool) -> Phone:
    """The words for an outbound call are left out of any other, which need not give their variables."""
    transfers = tuple(
        replace(each, briefing=_fill_speech(each.briefing, values, "briefing")) for each in phone.transfers
    )
    if not is_outbound:
        return replace(phone, transfers=transfers, outbound_greeting="", voicemail=False)
    greeting, voicemail = _fill_speech(phone.outbound_greeting, values, "outbound_greeting"), phone.voicemail
    if isinstance(voicemail, str):
        voicemail = _fill_speech(voicemail, values, "voicemail")
    return replace(phone, transfers=transfers, outbound_greeting=greeting, voicemail=voicemail)


def _fill_speech(text: str, values: Mapping[str, str], what: str) -> str:
    return _fill(text, values, what, MAX_SPEECH_CHARS).strip()


def _fill(text: str, values: Mapping[str, str], what: str, max_chars: int) -> str:
    """In one pass, so a value that has `{{braces}}` of its own stays as it is."""
    if len(text) + sum(len(values[each[1]]) - len(each[0]) for each in VARIABLE.finditer(text)) > max_chars:
        message = f"With these variables, the agent's {what} would be over {max_chars} characters."
        raise Refusal("invalid_value", message, "variables")
    return VARIABLE.sub(lambda match: values[match[1]], text)
