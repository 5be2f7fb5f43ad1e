"""Checks by their shape that a plugin's objects keep the contract. Each raises `TypeError` with all that is wrong."""

import re
from typing import Any, cast

from stayline.domain.limits import MODEL_NAME
from stayline_worker.engine import Capabilities, Engine, SessionState
from stayline_worker.text import Offer, TextModel

_ENGINE_METHODS = (
    "start",
    "capabilities",
    "is_enabled",
    "validate_client_extra_body",
    "prepare_runtime_config",
    "runtime_config_for_update",
    "detector",
    "transcribe",
    "respond",
)
_STATE_METHODS = ("append", "receive", "save", "close")


def validate_engine(engine: Any) -> Engine:
    faults = _lacks(engine, _ENGINE_METHODS)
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
    needed = {
        "judge": capabilities.judges_turns,
        "read_ahead": capabilities.starts_early,
        "create_session_state": capabilities.streams,
    }
    _raise(engine, _lacks(engine, tuple(name for name, claimed in needed.items() if claimed)))
    return capabilities


def validate_state(state: Any) -> SessionState:
    _raise(state, _lacks(state, _STATE_METHODS))
    return cast(SessionState, state)


def validate_text_model(model: Any) -> TextModel:
    offers = isinstance(getattr(model, "offer", None), Offer)
    _raise(model, _lacks(model, ("complete",)) + ([] if offers else ["offer must be an Offer"]))
    return cast(TextModel, model)


def _lacks(subject: object, methods: tuple[str, ...]) -> list[str]:
    absent = [name for name in methods if not callable(getattr(subject, name, None))]
    return [f"these are missing or not callable: {', '.join(absent)}"] if absent else []


def _raise(subject: object, faults: list[str]) -> None:
    if faults:
        raise TypeError(f"{type(subject).__name__}: {'; '.join(faults)}")
