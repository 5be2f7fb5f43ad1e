"""The session's events, as server events of OpenAI Realtime (GA)."""

import base64
from collections.abc import Sequence
from typing import Any, assert_never

import msgspec

from stayline import events
from stayline.audio import SAMPLE_RATE
from stayline.config import Config, ResponseConfig
from stayline.items import Audio, Item, Text

Json = dict[str, Any]

_PCM = {"type": "audio/pcm", "rate": SAMPLE_RATE}
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


def stale_after(event: events.Event) -> int | None:
    """Only speech goes stale: clients need every other event to pair each `added` with its `done`."""
    return event.epoch if isinstance(event, events.AudioDelta | events.TranscriptDelta) else None


def encode(event: events.Event, session_id: str) -> list[Json]:
    match event:
        case events.AudioDelta():
            return [_delta("response.output_audio.delta", event, base64.b64encode(event.audio).decode())]
        case events.TranscriptDelta():
            return [_delta("response.output_audio_transcript.delta", event, event.text)]
        case events.TextDelta():
            return [_delta("response.output_text.delta", event, event.text)]

        case events.SessionCreated(config):
            return [{"type": "session.created", "session": describe_session(config, session_id)}]
        case events.SessionUpdated(config):
            return [{"type": "session.updated", "session": describe_session(config, session_id)}]
        case events.Error(problem) | events.SessionFailed(problem):
            return [{"type": "error", "error": msgspec.structs.asdict(problem)}]

        case events.SpeechStarted():
            return [_plain("input_audio_buffer.speech_started", event)]
        case events.SpeechStopped():
            return [_plain("input_audio_buffer.speech_stopped", event)]
        case events.AudioCommitted():
            return [_plain("input_audio_buffer.committed", event)]
        case events.AudioCleared():
            return [_plain("input_audio_buffer.cleared", event)]
        case events.Transcribed(item_id, transcript, duration_ms):
            where = {"item_id": item_id, "content_index": 0}
            usage = {"type": "duration", "seconds": duration_ms / 1000}
            return [
                *([{"type": f"{_TRANSCRIPTION}.delta", **where, "delta": transcript}] if transcript else []),
                {"type": f"{_TRANSCRIPTION}.completed", **where, "transcript": transcript, "usage": usage},
            ]
        case events.TranscriptionFailed(item_id, problem):
            error = {"type": problem.type, "code": problem.code, "message": problem.message}
            return [{"type": f"{_TRANSCRIPTION}.failed", "item_id": item_id, "content_index": 0, "error": error}]

        case events.ItemAdded(item, previous_item_id):
            fields = {"previous_item_id": previous_item_id, "item": _item(item)}
            return [
                {"type": "conversation.item.added", **fields},
                {"type": "conversation.item.done", **fields},
            ]
        case events.ItemRetrieved(item):
            return [{"type": "conversation.item.retrieved", "item": _item(item)}]
        case events.ItemDeleted():
            return [_plain("conversation.item.deleted", event)]
        case events.ItemTruncated():
            return [_plain("conversation.item.truncated", event) | {"content_index": 0}]

        case events.ResponseCreated(response_id, settings):
            return [{"type": "response.created", "response": _response(response_id, settings)}]
        case events.OutputStarted():
            return _output_started(event)
        case events.OutputDone():
            return _output_done(event)
        case events.ResponseDone():
            return [{"type": "response.done", "response": _finished_response(event)}]
        case _:
            assert_never(event)


def describe_session(config: Config, session_id: str) -> Json:
    return {
        "type": "realtime",
        "object": "realtime.session",
        "id": session_id,
        "model": config.model,
        "instructions": config.instructions,
        "output_modalities": [config.modality],
        "max_output_tokens": config.max_output_tokens or "inf",
        "tools": [],
        "tool_choice": "auto",
        "audio": {
            "input": {
                "format": _PCM,
                "transcription": msgspec.to_builtins(config.transcription),
                "noise_reduction": None,
                "turn_detection": msgspec.to_builtins(config.turn_detection),
            },
            "output": {"format": _PCM, "voice": config.voice, "speed": config.speed},
        },
    }


def describe_items(items: Sequence[Item]) -> list[Json]:
    return [_item(item) for item in items]


def _plain(kind: str, event: msgspec.Struct) -> Json:
    return {"type": kind, **msgspec.structs.asdict(event)}


def _in_part(response_id: str, item_id: str) -> Json:
    return {"response_id": response_id, "item_id": item_id, "output_index": 0, "content_index": 0}


def _delta(kind: str, event: events.AudioDelta | events.TranscriptDelta | events.TextDelta, delta: str) -> Json:
    return {"type": kind, **_in_part(event.response_id, event.item_id), "delta": delta}


def _item(item: Item) -> Json:
    side = "output" if item.role == "assistant" else "input"
    content = [
        {"type": f"{side}_text", "text": part.text}
        if isinstance(part, Text)
        else {"type": f"{side}_audio", "transcript": None if part.transcript is None else part.text}
        for part in item.content
    ]
    return {
        "id": item.id,
        "object": "realtime.item",
        "type": "message",
        "status": item.status,
        "role": item.role,
        "content": content,
    }


def _part(item: Item) -> Json:
    if isinstance(item.content[0], Audio):
        return {"type": "audio", "transcript": item.text}
    return {"type": "text", "text": item.text}


def _output_started(event: events.OutputStarted) -> list[Json]:
    item: Json = _item(event.item) | {"content": []}
    where = _in_part(event.response_id, event.item.id)
    return [
        {
            "type": "response.output_item.added",
            "response_id": event.response_id,
            "output_index": 0,
            "item": item,
        },
        {"type": "conversation.item.added", "previous_item_id": event.previous_item_id, "item": item},
        {"type": "response.content_part.added", **where, "part": _part(event.item)},
    ]


def _output_done(event: events.OutputDone) -> list[Json]:
    item = _item(event.item)
    where = _in_part(event.response_id, event.item.id)
    if isinstance(event.item.content[0], Audio):
        streams = [
            {"type": "response.output_audio.done", **where},
            {"type": "response.output_audio_transcript.done", **where, "transcript": event.item.text},
        ]
    else:
        streams = [{"type": "response.output_text.done", **where, "text": event.item.text}]
    return [
        *streams,
        {"type": "response.content_part.done", **where, "part": _part(event.item)},
        {
            "type": "response.output_item.done",
            "response_id": event.response_id,
            "output_index": 0,
            "item": item,
        },
        {"type": "conversation.item.done", "previous_item_id": event.previous_item_id, "item": item},
    ]


def _response(response_id: str, settings: ResponseConfig) -> Json:
    config = settings.config
    return {
        "id": response_id,
        "object": "realtime.response",
        "status": "in_progress",
        "status_details": None,
        "output": [],
        "output_modalities": [config.modality],
        "max_output_tokens": config.max_output_tokens or "inf",
        "audio": {"output": {"format": _PCM, "voice": config.voice}},
        "metadata": settings.metadata,
        "usage": None,
    }


def _finished_response(event: events.ResponseDone) -> Json:
    details: Json = {"type": event.status, "reason": event.reason}
    if problem := event.problem:
        details["error"] = {"type": problem.type, "code": problem.code, "message": problem.message}
    read, written = event.usage.input_tokens, event.usage.output_tokens
    return _response(event.response_id, event.settings) | {
        "status": event.status,
        "status_details": None if event.status == "completed" else details,
        "output": describe_items(event.output),
        "usage": {
            "total_tokens": read + written,
            "input_tokens": read,
            "output_tokens": written,
            "input_token_details": {"text_tokens": read, "audio_tokens": 0, "cached_tokens": 0},
            "output_token_details": {"text_tokens": written, "audio_tokens": 0},
        },
    }
