"""Frames that a gateway must refuse, with the error that each gets."""

from typing import NamedTuple

import orjson

from stayline.domain.limits import MAX_EVENT_BYTES, MAX_TEXT_CHARS


class Case(NamedTuple):
    name: str
    frame: str | bytes
    code: str
    param: str | None = None
    event_id: str | None = "e1"


def _event(kind, **fields):
    return orjson.dumps({"type": kind, **fields, "event_id": "e1"}).decode()


def _update(**session):
    return _event("session.update", session=session)


def _create(**item):
    return _event("conversation.item.create", item=item)


def _nested(depth):
    return {"x": _nested(depth - 1)} if depth else {}


_APPEND = "input_audio_buffer.append"

BAD_INPUT = [
    Case("invalid JSON", '{"event_id": "e1", "type": ', "invalid_json"),
    Case("empty frame", "", "invalid_json", event_id=None),
    Case("deep nesting", '{"event_id":"e1","x":' + "[" * 10_000, "invalid_json"),
    Case("lone surrogate", '{"event_id":"e1","type":"\\ud800"}', "invalid_json"),
    Case("array", "[1, 2]", "invalid_event", event_id=None),
    Case("null", "null", "invalid_event", event_id=None),
    Case("no type", '{"event_id": "e1"}', "missing_required_parameter", "type"),
    Case("type not a string", _event(["x"]), "invalid_type", "type"),
    Case("unknown type", _event("x" * 10_000), "unknown_event", "type"),
    Case("bad base64", _event(_APPEND, audio="!!!!"), "invalid_base64", "audio"),
    Case("base64 cut short", _event(_APPEND, audio="AAAAA"), "invalid_base64", "audio"),
    Case("base64 not ASCII", _event(_APPEND, audio="é"), "invalid_base64", "audio"),
    Case("no audio", _event(_APPEND), "missing_required_parameter", "audio"),
    Case("audio a number", _event(_APPEND, audio=5), "invalid_type", "audio"),
    Case("nested wrong type", _update(instructions=5), "invalid_type", "session.instructions"),
    Case("out of range", _update(audio={"output": {"speed": 9}}), "invalid_value", "session.audio.output.speed"),
    Case("text too long", _update(instructions="x" * (MAX_TEXT_CHARS + 1)), "invalid_value", "session.instructions"),
    Case(
        "other sample rate",
        _update(audio={"input": {"format": {"type": "audio/pcm", "rate": 16000}}}),
        "unsupported_audio_format",
        "session.audio.input.format",
    ),
    Case("tool of another kind", _update(tools=[{"type": "shell"}]), "unsupported_parameter", "session.tools[0].type"),
    Case(
        "nameless tool server",
        _update(tools=[{"type": "mcp"}]),
        "missing_required_parameter",
        "session.tools[0].server_label",
    ),
    Case(
        "unknown time zone",
        _update(clock={"time_zone": "../../etc/passwd"}),
        "invalid_value",
        "session.clock.time_zone",
    ),
    Case("time in words", _update(clock={"now": "noon"}), "invalid_value", "session.clock.now"),
    Case("blank apology", _update(apology=" "), "invalid_value", "session.apology"),
    Case("tool without a name", _update(tools=[{}]), "missing_required_parameter", "session.tools[0].name"),
    Case("too many tools", _update(tools=[{"name": "f"}] * 129), "invalid_value", "session.tools"),
    Case(
        "schema too deep", _update(tools=[{"name": "f", "parameters": _nested(40)}]), "invalid_value", "session.tools"
    ),
    Case(
        "file",
        _create(role="user", content=[{"type": "input_file"}]),
        "unsupported_parameter",
        "item.content[0].type",
    ),
    Case(
        "image at a URL",
        _create(role="user", content=[{"type": "input_image", "image_url": "https://photos.example/cat.jpg"}]),
        "invalid_value",
        "item.content[0].image_url",
    ),
    Case("output of no call", _create(type="function_call_output"), "missing_required_parameter", "item.call_id"),
    Case(
        "other conversation",
        _event("response.create", response={"conversation": "conv_1"}),
        "invalid_value",
        "response.conversation",
    ),
    Case("item without a role", _event("conversation.item.create", item={}), "missing_required_parameter", "item.role"),
    Case("id a number", '{"type": "response.create", "event_id": 5}', "invalid_type", "event_id", None),
    Case("number as text", _event("response.create", client_event_seq="1"), "invalid_type", "client_event_seq"),
    Case("late resume", _event("session.resume"), "unsupported_session_resume"),
    Case("binary frame", _event("response.create").encode(), "binary_frame"),
    Case("oversized", _event(_APPEND, audio="A" * MAX_EVENT_BYTES), "event_too_large"),
]
