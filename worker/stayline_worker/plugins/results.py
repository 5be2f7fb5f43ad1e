"""Checks what an engine gives back, before the session core acts on it and Redis stores it."""

from dataclasses import replace
from typing import TypeVar, cast

import msgspec
import numpy as np

from stayline.audio import SAMPLE_BYTES
from stayline_worker.engine import CutShort, Notice, Output, Phrase, Problem, ToolCall

T = TypeVar("T")

REPLY_PARTS = (Phrase, ToolCall, Notice, CutShort)


def checked(result: T, *kinds: type) -> T:
    """Return a copy with exactly the declared types. Raise for one that is none of `kinds`, or cannot be encoded."""
    if (kind := next((kind for kind in kinds if isinstance(result, kind)), None)) is None:
        raise TypeError(f"the engine gave a {type(result).__name__}")
    if isinstance(result, Notice):  # Its JSON has limits of its own, and is left out if it is past them.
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
