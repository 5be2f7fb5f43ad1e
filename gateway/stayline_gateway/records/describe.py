"""A call's record as the API gives it and the archive keeps it. docs/calls.md describes its fields."""

from collections.abc import Iterable, Iterator

import msgspec
import orjson

from stayline.audio import SAMPLES_PER_MS
from stayline.dialects import SIDEBAND
from stayline.dialects.realtime.encode import describe_usage
from stayline.domain import end_reasons
from stayline.domain.events import Usage
from stayline.domain.items import FunctionCall, MessageItem
from stayline.domain.validation import Json
from stayline.store.calls.records import Contents, RecordHeader
from stayline.store.redis.keys import order_of, time_of
from stayline_gateway.records.history import (
    Entry,
    History,
    end_reason_of,
    hand_offs_of,
    heard_samples,
    history_of,
    said_samples,
)
from stayline_gateway.records.outcomes.result import CallOutcome
from stayline_gateway.records.recording import Cut, cuts_of
from stayline_gateway.records.turns import describe_turns

# The `dial_status` of a call that has ended unanswered, by its end reason. For any other, it was canceled.
_UNANSWERED = {"busy": "busy", "no_answer": "no_answer", "dial_failed": "failed", "worker_unavailable": "failed"}


def summarize(call_id: str, header: RecordHeader) -> Json:
    """What a list of calls says of each."""
    began_s = time_of(order_of(call_id))
    duration_ms = max((header.last_at if header.ended else header.now) - header.created_at, 0)
    is_recorded = header.archived or header.has_recording
    is_complete = not (header.lacks_sound or header.lacks_images)
    recording = {"status": "ready" if is_recorded else "pending", "complete": is_complete}
    return {
        "id": call_id,
        "object": "realtime.call",
        "status": "ended" if header.ended else "live",
        "connected": header.connected,
        "end_reason": end_reason_of(header) if header.ended else None,
        "created_at": int(began_s),
        "ended_at": int(began_s + duration_ms / 1000) if header.ended else None,
        "duration_ms": duration_ms,
        "model": header.model,
        "dialect": header.dialect,
        "metadata": orjson.loads(header.metadata),
        "recording": recording if header.max_backlog else None,
        **({"phone": _phone(header)} if header.phone else {}),
        **({"agent": orjson.loads(header.agent), **CallOutcome.of(header).described()} if header.agent else {}),
    }


def _phone(header: RecordHeader) -> Json:
    ended_by = end_reasons.about(end_reason_of(header)).ended_by if header.ended else None
    phone = {**orjson.loads(header.phone), "ended_by": ended_by, "transferred_to": header.transfer_to or None}
    if phone.get("direction") == "outbound":
        phone["carrier_call_id"] = header.carrier_call_id or phone["carrier_call_id"] or None
        phone |= {"dial_status": _dial_status(header), "answered_by": header.answered_by or None}
    return phone


def _dial_status(header: RecordHeader) -> str:
    """A call that was placed at its carrier, and not by us, has a record only once it has been answered."""
    if header.answered_at or orjson.loads(header.phone)["carrier_call_id"]:
        return "answered"
    return _UNANSWERED.get(end_reason_of(header), "canceled") if header.ended else "ringing"


def describe(call_id: str, contents: Contents) -> Json:
    """The whole record. The work grows with the call's length, so run this on a thread."""
    history, encoder = history_of(contents), SIDEBAND.encoder(call_id)
    items = encoder.items([entry.item for entry in history.entries])
    for part in _image_parts(items):
        part["kept"] = part["image_id"] in history.kept_images
    cuts = cuts_of(history) if contents.header.max_backlog else {}
    usages = [msgspec.structs.astuple(ending.usage) for ending in history.endings.values()]
    return summarize(call_id, contents.header) | {
        "session": history.config and encoder.session(history.config, 0),
        "items": [item | _about(entry, history, cuts) for item, entry in zip(items, history.entries, strict=True)],
        "turns": describe_turns(history),
        "responses": [_response(history, each) for each in history.beginnings if isinstance(each, str)],
        "events": _events(history),
        "usage": describe_usage(Usage(*map(sum, zip(*usages, strict=True)))),
        "complete": not contents.header.lacks_events,
        **(_of_agents(history) if contents.header.agent else {}),
    }


def kept_images_in(record: Json) -> set[str]:
    return {part["image_id"] for part in _image_parts(record["items"]) if part["kept"]}


def _image_parts(items: Iterable[Json]) -> Iterator[Json]:
    return (part for item in items for part in item.get("content", ()) if part["type"] == "input_image")


def _of_agents(history: History) -> Json:
    return {"state": history.config.state if history.config else {}, "hand_offs": hand_offs_of(history)}


def _about(entry: Entry, history: History, cuts: dict[str, list[Cut]]) -> Json:
    item, about = entry.item, {"at_ms": entry.at_ms, "response_id": entry.response_id or None, "deleted": entry.deleted}
    if isinstance(item, FunctionCall):
        return about | {"output": history.outputs.get(item.call_id)}
    if isinstance(item, MessageItem) and item.language:
        about["language"] = item.language
    if not (isinstance(item, MessageItem) and item.audio):
        return about
    if speech := history.speech.get(item.id):
        position = None if speech.position is None else history.timeline.place(speech.position)
        return about | {"duration_ms": speech.duration_ms, "recording_ms": _in_ms(position)}
    if item.role != "assistant":
        return about
    return about | {
        "said": item.audio.transcript,
        "interrupted": heard_samples(item) < said_samples(item) or item.status != "completed",
        "duration_ms": _in_ms(heard_samples(item)),
        "recording_ms": _in_ms(cuts[item.id][0].position if item.id in cuts else None),
    }


def _in_ms(samples: int | None) -> int | None:
    return None if samples is None else samples // SAMPLES_PER_MS


def _response(history: History, response_id: str) -> Json:
    ending = history.endings.get(response_id)
    return {
        "id": response_id,
        "status": ending.status if ending else "in_progress",
        "reason": ending and ending.reason,
        "start_ms": history.milestones[response_id]["response_began"],
        "end_ms": ending and ending.at_ms,
        "usage": ending and describe_usage(ending.usage),
        **({"dropped_messages": ending.dropped_messages} if ending and ending.dropped_messages else {}),
    }


def _events(history: History) -> list[Json]:
    """The incidents and the recording's pauses, in order. Each connection after the first is a resume."""
    described, has_connected = list[Json](), False
    for incident in history.incidents:
        kind: str = "resume" if incident.kind == "connected" and has_connected else incident.kind
        has_connected |= incident.kind == "connected"
        described.append({"type": kind, "at_ms": incident.at_ms, "process": incident.process or None})
    for pause in history.pauses:
        kind = "recording_paused" if pause.is_paused else "recording_resumed"
        described.append({"type": kind, "at_ms": pause.at_ms, "process": None})
    return sorted(described, key=lambda event: event["at_ms"])
