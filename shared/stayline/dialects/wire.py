"""The little that a gateway or a worker reads in a server event's JSON, in any dialect."""

import orjson

from stayline.audio.formats import G711_RATE, NATIVE, AudioFormat
from stayline.domain.validation import Json

# Each encoder writes the type first. In the flat dialect, a cancelled response ends with `audio.cancelled`.
_BEGINNING = b'{"type":"response.created"'
_DONE = b'{"type":"response.done"'
_BOUNDARIES = (_BEGINNING, _DONE, b'{"type":"audio.cancelled"')
# The type of an entry that is for the gateway's playout.
HOLD = "playout.hold"
_HOLD = b'{"type":"%b"' % HOLD.encode()


def boundary_of(data: bytes) -> tuple[str, bool] | None:
    """If the event begins or ends a response: its id, and whether it begins."""
    return (subject_of(data), data.startswith(_BEGINNING)) if data.startswith(_BOUNDARIES) else None


def subject_of(data: bytes) -> str:
    """The id of the response that the event is about, or for an error that of the client event. Otherwise empty."""
    event: Json = orjson.loads(data)
    if event["type"] == "error":
        cause = event["error"].get("event_id") if isinstance(event["error"], dict) else None
        return cause or event.get("client_event_id") or ""
    return event.get("response_id") or event.get("response", {}).get("id") or ""


def ended_response(data: bytes) -> str | None:
    return subject_of(data) if data.startswith(_DONE) else None


def hold_in(data: bytes) -> bool | None:
    """Whether the playout is to stop or to go on. None for any other event."""
    return bool(orjson.loads(data)["held"]) if data.startswith(_HOLD) else None


def speech_of(data: bytes) -> tuple[str, AudioFormat]:
    """The response and the format of an audio delta, in OpenAI's dialects."""
    event: Json = orjson.loads(data)
    return event["response_id"], AudioFormat(event["encoding"], G711_RATE) if "encoding" in event else NATIVE


def unnumbered(data: bytes) -> bytes:
    """The event without its number, for a client that is already past that."""
    event: Json = orjson.loads(data)
    del event["server_event_seq"]
    return orjson.dumps(event)
