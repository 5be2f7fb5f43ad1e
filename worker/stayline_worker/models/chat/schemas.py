"""Checks a tool call's arguments against a client's JSON schema, which must not be able to stall the worker."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import orjson
import regex
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry

from stayline.domain.validation import Json, shorten

# A schema of a few lines can take years, by a pattern or by references to references. A real one needs far less.
_MAX_STEPS, _MAX_PATTERN_CHARS, _PATTERN_WAIT_S = 20_000, 1000, 0.01
_HUGE_REPEAT = regex.compile(r"\{\d{3,}|\}\)*\{")
_FORMATS = FormatChecker(["date", "email", "uuid"])
_MAX_FAULTS = 8


class _TooComplex(Exception):
    pass


def coerced(arguments: Json, schema: Json) -> Json:
    """Mend what can only mean one thing: "4" for an integer, 4829 for a string, and null for what is left out."""
    properties, mended = properties_of(schema), {}
    for name, value in arguments.items():
        kind = properties.get(name, {}).get("type")
        if value is None and isinstance(kind, str) and kind != "null":
            continue
        if kind == "string" and type(value) is int:
            value = str(value)
        elif kind in ("integer", "number", "boolean") and isinstance(value, str):
            with contextlib.suppress(orjson.JSONDecodeError):
                value = orjson.loads(value)
        mended[name] = value
    return mended


def properties_of(schema: Json) -> dict[str, Json]:
    listed = schema.get("properties")
    return {name: each for name, each in listed.items() if isinstance(each, dict)} if isinstance(listed, dict) else {}


def required_in(schema: Json) -> list[str]:
    listed = schema.get("required")
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []


def faults(arguments: Json, schema: Json) -> list[str]:
    """What is wrong with the arguments. A schema that is itself wrong or too complex finds nothing wrong. Blocks."""
    steps = itertools.count()

    def counted(check: Any) -> Any:
        def step(*given: Any) -> Any:
            if next(steps) > _MAX_STEPS:
                raise _TooComplex
            return check(*given)

        return step

    checks = {name: counted(check) for name, check in (Draft202012Validator.VALIDATORS | {"pattern": _pattern}).items()}
    checker = validators.extend(Draft202012Validator, checks)  # type: ignore[no-untyped-call]
    try:
        # An empty registry keeps a `$ref` from being fetched.
        errors = checker(_tamed(schema), format_checker=_FORMATS, registry=Registry()).iter_errors(arguments)
        found = itertools.islice(errors, _MAX_FAULTS)
        return [shorten(f"{error.json_path[2:] or 'arguments'}: {error.message}", 200) for error in found]
    except Exception:  # The library raises whatever a malformed schema makes it run into.
        return []


def _pattern(_: Any, pattern: str, value: Any, __: Json) -> Iterator[ValidationError]:
    if len(pattern) > _MAX_PATTERN_CHARS or _HUGE_REPEAT.search(pattern):
        return  # Compiling it, which has no timeout, would unroll every repeat.
    if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_WAIT_S):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _tamed(schema: Any) -> Any:
    """Without the keywords by which the library would leave our checks for its own."""
    if isinstance(schema, list):
        return [_tamed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    has_patterns = "patternProperties" in schema
    dropped = ("patternProperties", "additionalProperties", "unevaluatedProperties") if has_patterns else ()
    return {key: _tamed(value) for key, value in schema.items() if key != "$schema" and key not in dropped}
