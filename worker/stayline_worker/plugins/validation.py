"""Checks the shape of a plugin's objects, and what they give back before the session core acts on it.

Each `validate_` function raises `TypeError` with all that is wrong.
"""

import re
from dataclasses import replace
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from stayline.audio import SAMPLE_BYTES
from stayline.domain.limits import MODEL_NAME
from stayline_worker.engine import (
    BaseEngine,
    Capabilities,
    CutShort,
    Engine,
    Notice,
    Output,
    Phrase,
    Problem,
    SessionState,
    ToolCall,
)
from stayline_worker.text import Offer, TextModel

T = TypeVar("T")
REPLY_PARTS = (Phrase, ToolCall, Notice, CutShort)


def validate_engine(engine: Any) -> Engine:
    faults = _missing(engine, [*_methods_of(BaseEngine), "respond"])
    if not isinstance(name := getattr(engine, "adapter_id", None), str) or not re.fullmatch(MODEL_NAME, name):
        faults.append("adapter_id must be a name of letters, digits and . : / @ + - _")
    keys = getattr(engine, "private_runtime_config_keys", None)
    if not isinstance(keys, frozenset) or not all(isinstance(key, str) for key in keys):
        faults.append("private_runtime_config_keys must be a frozenset of strings")
    _raise(engine, faults)
    return cast(Engine, engine)


def capabilities_of(engine: Engine, max_sessions: int) -> Capabilities:
    """Ask an engine that has started what it can do, and check that it has the methods for that."""
    capabilities: object = engine.capabilities(max_sessions=max_sessions)
    if not isinstance(capabilities, Capabilities):
        raise TypeError(f"{type(engine).__name__}: capabilities must return a Capabilities")
    for name in ("follows_speech", "streams_turns", "finds_language"):
        if getattr(capabilities, name) and not capabilities.takes_hints:
            raise TypeError(f"{type(engine).__name__}: {name} needs takes_hints")
    if capabilities.calls_in_stream and not capabilities.speaks_verbatim:
        raise TypeError(f"{type(engine).__name__}: calls_in_stream needs speaks_verbatim, for its read-backs")
    needed = {
        "hear": capabilities.finds_language,
        "judge": capabilities.judges_turns,
        "read_ahead": capabilities.starts_early,
        "follow": capabilities.follows_speech,
        "listen": capabilities.streams_turns,
        "create_session_state": capabilities.streams,
    }
    _raise(engine, _missing(engine, [name for name, claimed in needed.items() if claimed]))
    return capabilities


def validate_state(state: Any) -> SessionState:
    _raise(state, _missing(state, _methods_of(SessionState)))
    return cast(SessionState, state)


def validate_text_model(model: Any) -> TextModel:
    offers = isinstance(getattr(model, "offer", None), Offer)
    _raise(model, _missing(model, _methods_of(TextModel)) + ([] if offers else ["offer must be an Offer"]))
    return cast(TextModel, model)


def _methods_of(cls: type) -> list[str]:
    return [name for name, member in vars(cls).items() if callable(member) and not name.startswith("_")]


def _missing(subject: object, methods: list[str]) -> list[str]:
    absent = [name for name in methods if not callable(getattr(subject, name, None))]
    return [f"these are missing or not callable: {', '.join(absent)}"] if absent else []


def _raise(subject: object, faults: list[str]) -> None:
    if faults:
        raise TypeError(f"{type(subject).__name__}: {'; '.join(faults)}")


def checked(result: T, *kinds: type) -> T:
    """Return a copy with exactly the declared types. Raise for one that is none of `kinds`, or cannot be encoded."""
    if (kind := next((kind for kind in kinds if isinstance(result, kind)), None)) is None:
        raise TypeError(f"the engine gave a {type(result).__name__}")
    if isinstance(result, Notice):  # A notice's JSON has limits of its own, and is left out if it is past them.
        return cast(T, replace(result, problem=result.problem and checked(result.problem, Problem)))
    copy: T = msgspec.msgpack.decode(msgspec.msgpack.encode(result, enc_hook=_plain), type=kind)
    if isinstance(copy, Phrase | Output) and len(copy.audio) % SAMPLE_BYTES:
        raise ValueError("a phrase's audio must be whole 16-bit samples")
    return copy


def _plain(value: object) -> object:
    """Models give numpy's numbers and strings."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return "".join(value)
    raise TypeError(f"the engine gave a {type(value).__name__}")
