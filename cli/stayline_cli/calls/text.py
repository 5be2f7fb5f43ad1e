"""Calls and their records, for a terminal."""

from collections.abc import Iterator
from datetime import datetime

import orjson

from stayline.domain.validation import Json, printable
from stayline_cli.tables import duration, table

_STAGES = ("end_of_turn", "recognition", "first_token", "tools", "first_audio")
_SPEAKERS = {"user": "caller", "assistant": "assistant", "system": "system"}


def words_of(item: Json) -> str:
    parts = (part for part in item.get("content", ()) if part["type"] != "input_image")
    return "\n".join(part.get("text") or part.get("transcript") or "" for part in parts)


def images_of(item: Json) -> list[Json]:
    return [part for part in item.get("content", ()) if part["type"] == "input_image"]


def has_upload(item: Json) -> bool:
    """Whether it has a picture that was sent on purpose, and is no frame of a camera."""
    return any(image["source"] == "upload" for image in images_of(item))


def lines_of(record: Json) -> list[Json]:
    """The items that get a number. A tool's output is shown with its call."""
    return [item for item in record["items"] if item["type"] != "function_call_output"]


def _summary(call: Json) -> Json:
    return {
        "id": call["id"],
        "began": f"{datetime.fromtimestamp(call['created_at']):%Y-%m-%d %H:%M:%S}",
        "length": duration(call["duration_ms"]),
        "state": call["end_reason"] or ("live" if call["connected"] else "live, caller away"),
        "model": call["model"],
        "metadata": _pairs(call["metadata"]),
    }


def _pairs(values: Json) -> str | None:
    texts = (
        (name, value if isinstance(value, str) else orjson.dumps(value).decode()) for name, value in values.items()
    )
    return " ".join(map("=".join, texts)) or None


def _agent(named: Json) -> str:
    return f"{named['name']}@{named['version']}"


def _of_agent(call: Json) -> Json:
    if "agent" not in call:
        return {"agent": None, "outcome": None}
    status = ": ".join(filter(None, (call["outcome_status"], call["outcome_reason"])))
    parts = (_pairs(call["outcome"] or {}), None if status == "completed" else f"({status})")
    return {"agent": _agent(call["agent"]), "outcome": " ".join(filter(None, parts)) or None}


def list_of(calls: list[Json]) -> str:
    has_agents = any("agent" in call for call in calls)
    rows = [_summary(call) | (_of_agent(call) if has_agents else {}) for call in calls]
    return table([name.upper() for name in rows[0]], *(list(row.values()) for row in rows)) if rows else "No calls."


def record_of(record: Json) -> Iterator[str]:
    recording = record["recording"] or {"status": None, "complete": True}
    about = {"tokens": record["usage"]["total_tokens"], "recording": recording["status"]}
    if phone := record.get("phone"):
        about["phone"] = _pairs({name: value for name, value in phone.items() if value})
    if "agent" in record:
        about |= _of_agent(record) | {"summary": record["summary"], "agent's state": _pairs(record["state"])}
        about["hand-offs"] = ", ".join(map(_agent, record["hand_offs"])) or None
    yield table(*(_summary(record) | about).items()) + "\n"
    timed = [(item["at_ms"], str(number), line_of(item)) for number, item in enumerate(lines_of(record), 1)]
    timed += [(turn["end_ms"], "", _timing(turn)) for turn in record["turns"] if turn["stages"]]
    timed += [
        (event["at_ms"], "", f"[{event['type']} {event['process'] or ''}".rstrip() + "]") for event in record["events"]
    ]
    for at_ms, number, text in sorted(timed, key=lambda line: line[0]):
        yield printable(f"{number:>3}  {duration(at_ms)}  {text}")
    if not (record["complete"] and recording["complete"]):
        yield "Part of this call was past a limit, and is missing."


def line_of(item: Json) -> str:
    if item["type"] == "message":
        unheard = (item.get("said") or "")[len(words := words_of(item)) :].strip()
        parts = [words, *map(_image, images_of(item)), unheard and f"[not heard: {unheard}]"]
        return f"{_SPEAKERS[item['role']]}: {' '.join(filter(None, parts))}"
    result = item.get("output") or (item.get("error") or {}).get("message")
    call = f"{item['name']}({item['arguments']})" if "name" in item else item["type"]
    return f"tool: {call}" + (f" -> {result}" if result else "")


def _image(part: Json) -> str:
    """Only a record's part says whether it is kept."""
    kind = "picture" if part["source"] == "upload" else "video frame"
    return f"[{kind}, {part['width']}x{part['height']}" + ("]" if part.get("kept", True) else ", not kept]")


def _timing(turn: Json) -> str:
    stages = ", ".join(
        f"{name.replace('_', ' ')} {turn[f'{name}_ms']}" for name in _STAGES if turn[f"{name}_ms"] is not None
    )
    return f"  (in ms: {stages}" + (")" if turn["wait_ms"] is None else f"; the caller waited {turn['wait_ms']})")
