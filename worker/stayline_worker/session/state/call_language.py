"""The call's language: which it is, which others it may become, and the session's voice and words in each.

A call moves to another language with the first turn that is clearly in it. A session that lists its languages moves
among those. One that neither lists nor names any moves to whatever the engine can both hear and speak.
"""

import dataclasses
import itertools
import re
from typing import NamedTuple

from msgspec.structs import replace

from stayline.domain.agents import Greeting, Language, ToolWords
from stayline.domain.config import Config, Transcription
from stayline.domain.items import KEYPAD_PREFIX, MessageItem
from stayline.language import name_of
from stayline.language.identification import language_of
from stayline.language.stock_phrases import BY_LANGUAGE, NO_PHRASES, StockPhrases
from stayline.values.calendar import IS_LANGUAGE_PRESUMED, LANGUAGE
from stayline_worker.engine import Hints, Message
from stayline_worker.session.state.data import SessionData

_MAX_NAME_WORDS = 4
_ASKS_FOR_NAME = re.compile(r"(?i)name|nom\b|nombre|apellido")


class TurnLanguage(NamedTuple):
    """What one turn of the caller's comes to. Each is empty where there is nothing to say."""

    # The language of the turn, that of the call after it, and the one in which the model is told to answer it.
    spoken: str = ""
    call: str = ""
    told: str = ""


def listed(config: Config) -> tuple[str, ...]:
    """The languages that a session lists or names, with the one of its own words first."""
    return tuple(each.code for each in config.languages) or (config.transcription or Transcription()).codes


def first(data: SessionData) -> str | None:
    """The language of the settings' own words. None if neither they nor the engine state one, as a plugin does not."""
    if codes := listed(data.config):
        return codes[0]
    runtime = data.documents.runtime
    return (runtime.get(LANGUAGE) or "en") if LANGUAGE in runtime or _is_guessed(data) else None


def current(data: SessionData) -> str | None:
    if (moved_to := data.state.language) and _may_become(data, moved_to):
        return moved_to
    named = data.config.transcription.codes if data.config.transcription else ()
    return next((code for code in named if code in listed(data.config)), None) or first(data)


def is_presumed(data: SessionData) -> bool:
    """Whether nobody has said which language the caller speaks, so that speech in any other is taken for what it is."""
    config = data.config
    if config.transcription and (config.transcription.language or config.transcription.codes):
        return len(config.languages) > 1
    return bool(config.languages or data.documents.runtime.get(IS_LANGUAGE_PRESUMED))


def _is_guessed(data: SessionData) -> bool:
    """Whether the recognizer is to guess freely at each turn, as "auto" asks."""
    asked, runtime = data.config.transcription, data.documents.runtime
    is_workers_way = LANGUAGE in runtime and not runtime[LANGUAGE]
    return not listed(data.config) and (bool(asked and asked.language) or is_workers_way)


def _may_become(data: SessionData, code: str) -> bool:
    config, can = data.config, data.config.capabilities
    if codes := listed(config):
        return code in codes
    can_hear = not can.heard_languages or code in can.heard_languages
    can_speak = not (config.speaks and can.spoken_languages) or code in can.spoken_languages
    return (is_presumed(data) or _is_guessed(data)) and can_hear and can_speak


def expected(data: SessionData) -> tuple[str, ...]:
    """The languages to listen for, with the call's first."""
    return tuple(dict.fromkeys(filter(None, (current(data), first(data), *listed(data.config)))))


def for_recognizer(data: SessionData, hints: Hints) -> tuple[str | None, Hints]:
    """The language that the engine is given with a turn's audio, and the hints with the others that it may be."""
    config, codes = data.config, listed(data.config)
    if config.capabilities.finds_language and (len(codes) > 1 or is_presumed(data)):
        hints = dataclasses.replace(hints, languages=expected(data), may_be_other_language=is_presumed(data))
        return current(data), hints
    if len(codes) > 1:
        return None, hints
    return (config.transcription and config.transcription.language) or next(iter(codes), None), hints


def choose_opening(data: SessionData, asked: Transcription) -> None:
    """A locked caller cannot change the settings. But it can say which of the call's languages to begin in."""
    if not data.state.caller_turns and (code := next((c for c in asked.codes if _may_become(data, c)), None)):
        data.state.language = code


def note_update(data: SessionData, old: Config) -> None:
    """A language that the settings newly name comes before the one that the call had moved to."""
    was, now = ((each.transcription or Transcription()).codes for each in (old, data.config))
    if now and now != was:
        data.state.language = ""


def keep(data: SessionData) -> None:
    """Call it before a hand-off, so that the call stays in its language if the next agent has that too."""
    if data.config.languages:
        data.state.language = current(data) or ""


def inherited(data: SessionData) -> tuple[Language, ...]:
    """For a next agent that lists none: the call's languages, with the engine's first, since its words are in that."""
    default = data.documents.runtime.get(LANGUAGE)
    kept = (Language(each.code, "" if each.code == default else each.voice) for each in data.config.languages)
    return tuple(sorted(kept, key=lambda each: each.code != default))


# The caller's turns


def after_turn(data: SessionData, words: str, heard: str | None = None) -> TurnLanguage:
    """`heard` is the language that the turn sounded like, if the recognizer can tell. Nothing is changed."""
    before, codes = current(data) or "", listed(data.config)
    may_differ = len(codes) > 1 or is_presumed(data) or (_is_guessed(data) and data.config.capabilities.finds_language)
    may_differ = may_differ and not _is_a_value(data, words)
    among = codes or (*expected(data), *data.config.capabilities.spoken_languages)
    spoken = (language_of(words, among, heard) if may_differ and heard != before else None) or before
    call = spoken if _may_become(data, spoken) else before
    # A model that is instructed in English needs no reminder to stay in English.
    is_told = spoken != call or (bool(data.config.languages) and (call, before) != ("en", "en"))
    is_noteworthy = len(codes) > 1 or spoken != (first(data) or "")
    return TurnLanguage(spoken if is_noteworthy else "", call, call if is_told and words.strip() else "")


def _is_a_value(data: SessionData, words: str) -> bool:
    """Keys are in no language. Nor is a name that was asked for, and typed without the capitals that would show it."""
    if not words.islower() or len(words.split()) > _MAX_NAME_WORDS:
        return words.startswith(KEYPAD_PREFIX)
    said = (item for item in reversed(data.conversation) if isinstance(item, MessageItem) and item.role == "assistant")
    return any(_ASKS_FOR_NAME.search(item.text) for item in itertools.islice(said, 1))


def note_turn(data: SessionData, item: MessageItem, heard: str | None = None) -> MessageItem:
    """Move the call to the language of a turn, and return the turn's item as it is to be kept."""
    found = after_turn(data, item.text, heard)
    if found.call != (current(data) or ""):
        data.state.language = found.call
    return replace(item, language=found.spoken, reply_language=found.told)


# What is said


def own(data: SessionData, code: str | None = None) -> Language:
    """What the settings give for one language, by default the call's."""
    code = code or current(data) or ""
    return next((each for each in data.config.languages if each.code == code), Language(code))


def tool_words(data: SessionData, name: str) -> ToolWords:
    return own(data).tools.get(name, ToolWords())


def fitting(data: SessionData, words: str | None) -> str:
    """Some of the settings' own words, if they are in the call's language. Only `languages` says which theirs is."""
    if not words or current(data) == first(data):
        return words or ""
    return words if not data.config.languages and language_of(words) in (None, current(data)) else ""


def template(data: SessionData, tool_name: str) -> str:
    """The agent's words for a tool's read-back, if it has any in the call's language."""
    given = next((tool.say for tool in data.config.tools if tool.name == tool_name), None)
    return tool_words(data, tool_name).say or fitting(data, given)


def greeting(data: SessionData) -> tuple[str, str]:
    """The greeting's exact words and their language. Without any in the call's language, the model greets.

    A greeting that is marked as not interruptible is a notice that must be heard, so it is said in any case.
    """
    given = data.config.greeting or Greeting()
    if words := own(data).greeting or fitting(data, given.say):
        return words, current(data) or ""
    return ("", "") if given.interruptible is not False or not given.say else (given.say, first(data) or "")


def phrases(data: SessionData) -> StockPhrases:
    """The session's own for the call's language, or else the stock ones. A phrase that is neither is empty."""
    return BY_LANGUAGE.get(current(data) or "en", NO_PHRASES)._replace(**own(data).phrases)


def without_stale_notes(data: SessionData, messages: list[Message]) -> list[Message]:
    """After a hand-off or an update, earlier turns may ask for a language that the call no longer has."""
    stale = {code for code in {each.reply_language for each in messages} if code and not _may_become(data, code)}
    return [dataclasses.replace(each, reply_language="") if each.reply_language in stale else each for each in messages]


def for_engine(data: SessionData, config: Config, code: str | None) -> Config:
    """A response's settings with the language's voice, unless the response has a voice of its own."""
    if not config.languages:
        return config
    voice = own(data, code).voice if config.voice == data.config.voice else ""
    instructions = f"{config.instructions}\n\n{_rule(config)}".lstrip()
    return replace(config, voice=voice or config.voice, instructions=instructions)


def _rule(config: Config) -> str:
    """The same in every language of the call, so that a change of language leaves the prompt cached."""
    opening, *others = (name_of(each.code) for each in config.languages)
    if not others:
        return f"Speak {opening}."
    if not config.capabilities.needs_words:  # The model answers a turn before any note for it could be written.
        return f"Speak {opening}, or {' or '.join(others)} if the caller does."
    return f"Speak {opening}, until a note tells you to reply in another language."
