"""Check client JSON against a schema, and word the failure for the client."""

import re
from typing import Annotated, Any, TypeVar

import msgspec

from stayline.errors import Refusal
from stayline.limits import MAX_ID_CHARS, MAX_TEXT_CHARS

Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_CHARS)]
Name = Annotated[str, msgspec.Meta(max_length=MAX_ID_CHARS)]
LongText = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARS)]

T = TypeVar("T")

_LOCATION = re.compile(r" - at (?:`key` in )?`\$\.?([^`]*)`$")
_MISSING = re.compile(r"Object missing required field `(\w+)`")


def validate(value: Any, schema: type[T]) -> T:
    """Return `value` as a `schema`, without the fields that the schema does not know."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        reason, param = str(error), ""
        if location := _LOCATION.search(reason):
            reason, param = reason[: location.start()], location[1]
        if missing := _MISSING.match(reason):
            param = f"{param}.{missing[1]}".lstrip(".")
            raise Refusal("missing_required_parameter", f"Missing required parameter '{param}'.", param) from None
        code = "invalid_type" if ", got `" in reason else "invalid_value"
        raise Refusal(code, f"Invalid '{param}': {shorten(reason, 200)}.", param) from None


def shorten(text: str, length: int = 80) -> str:
    """Keep a client's own text from swelling the error that quotes it."""
    return text if len(text) <= length else text[:length] + "…"
