"""The little that a gateway or a worker reads in a server event's JSON, in any dialect."""

import orjson

from stayline.domain.validation import Json

# Each encoder writes the type first. In the flat dialect, a cancelled response ends with `audio.cancelled`.
_BEGINNING = b'{"type":"response.created"'
_BOUNDARIES = (_BEGINNING, b'{"type":"response.done"', b'{"type":"audio.cancelled"')


def boundary_of(data: bytes) -> tuple[str, bool] | None:
    """If the event begins or ends a response: its id, and whether it begins."""
    return (subject_of(data), data.startswith(_BEGINNING)) if data.startswith(_BOUNDARIES) else None


def subject_of(data: bytes) -> str:
    """The id of the response that the event is about, or for an error that of the client event. Otherwise empty."""
    event: Json = orjson.loads(data)
    if event["type"] == "error":
        cause = event["error"].get("event_id") if isinstance(event["error"], dict) else event.get("client_event_id")
        return cause or ""
    return event.get("response_id") or event.get("response", {}).get("id") or ""
