"""The session's events in the flat dialect."""

from collections.abc import Sequence
from typing import assert_never

from stayline.dialects.duplex.describe import describe_progress, describe_session, translate
from stayline.dialects.duplex.fields import SHORT_FORMAT_NAMES
from stayline.dialects.images import describe_image
from stayline.dialects.realtime.encode import (
    RealtimeEncoder,
    describe_modalities,
    describe_own_fields,
    describe_usage,
)
from stayline.domain import events
from stayline.domain.config import Config
from stayline.domain.errors import Problem
from stayline.domain.items import Item, MessageItem, Text
from stayline.domain.validation import Json


class FlatEncoder:
    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        # The dialect has no spelling of its own for items, transcripts and function calls.
        self._realtime = RealtimeEncoder(session_id)

    def perishes(self, event: events.Event) -> bool:
        """An interruption makes all of a response stale but its end and its tool calls."""
        is_ending = isinstance(event, events.ResponseDone | events.CallIssued)
        return isinstance(event, events.OfResponse) and not (is_ending or event.settings.out_of_band)

    def session(self, config: Config, epoch: int, status: events.TurnStatus | None = None) -> Json:
        return describe_session(self._session_id, config, epoch, status)

    def items(self, items: Sequence[Item]) -> list[Json]:
        return self._realtime.items(items)

    def encode(self, event: events.Event) -> list[Json]:
        common: Json = {"session_id": self._session_id, "epoch": event.epoch} if self._session_id else {}
        if isinstance(event, events.OfResponse):
            common["response_id"] = event.response_id
        return [{"type": wire["type"], **common, **wire} for wire in self._encode(event)]

    def _encode(self, event: events.Event) -> list[Json]:
        match event:
            case events.SpeechDelta():
                return [_speech(event)]
            case events.TextDelta():
                return [{"type": "response.text.delta", "delta": event.text}]

            case events.SessionCreated(config, status):
                return [{"type": "session.created", "session": self.session(config, event.epoch, status)}]
            case events.SessionUpdated(config, status):
                return [{"type": "session.updated", "session": self.session(config, event.epoch, status)}]
            case events.HeartbeatAnswered(config, status):
                return [{"type": "session.heartbeat_ack", "session": self.session(config, event.epoch, status)}]
            case events.SessionClosed(reason, problem):
                return [*_errors(problem), {"type": "session.closed", "reason": reason}]
            case events.Error(problem):
                return _errors(problem)

            case events.TurnEnded():
                return [_committed(event)]
            case events.TurnDiscarded(turn_id, history_len, short_ack):
                why = {"overlap_ack": True} if short_ack else {"is_speech": False}
                committed = {"type": "input.committed", "turn_id": turn_id, "history_len": history_len}
                return [{**committed, "message": None, "empty": True, "no_response": True, **why}]
            case events.InputCleared(text_chunks, audio_chunks, barge_in):
                cancelled = {"text_chunks": text_chunks, "audio_chunks": audio_chunks}
                if barge_in:
                    return [{"type": "input.cancelled", "reason": "barge_in", "cancelled": cancelled}]
                return [{"type": "input_audio_buffer.cleared", "cancelled": cancelled, "drained_input_events": 0}]
            case events.WordsHeard():
                return []
            case events.Transcribed(transcript=transcript):
                return self._realtime.encode(event)[-1:] if transcript else []  # Without the delta.
            case events.OverlapDecided():
                return [_overlap(event)]
            case events.Listening(reason, response_id):
                listen = {"type": "response.listen", "reason": reason, "model_listen": reason != "silence_or_noise"}
                return [listen | {"response_id": response_id} if response_id else listen]
            case events.TurnSignalled(signal, turn_state):
                return [{"type": "turn.event", "event": signal, "turn_state": turn_state}]

            case events.ItemAdded(item):
                return [{"type": "conversation.item.created", "item": self.items([item])[0], "created": True}]
            case events.ItemDeleted():
                return [self._realtime.encode(event)[0] | {"deleted": True}]
            case events.ItemTruncated():
                return [self._realtime.encode(event)[0] | {"truncated": True}]
            case (
                events.ItemRetrieved()
                | events.TranscriptionFailed()
                | events.McpListingChanged()
                | events.ServerCallChanged()
            ):
                return self._realtime.encode(event)
            case events.PlaybackAcknowledged():
                return [_acknowledged(event)]

            case events.ResponseCreated(settings=settings):
                extras = {"metadata": settings.metadata, "conversation": "none" if settings.out_of_band else None}
                modalities = describe_modalities(settings.config)
                created = {"type": "response.created", "request_id": event.response_id, "modalities": modalities}
                return [created | {name: value for name, value in extras.items() if value}]
            case events.OutputStarted(item=item):
                speak = {"type": "response.speak", "text": "", "end_of_turn": False, "model_speak": True}
                return [speak] if item.audio else []
            case events.OutputDone(item=item):
                done = {"type": "response.output_item.done", "finish_reason": event.finish_reason, "modality": "text"}
                return [done] if event.finish_reason and not item.audio else []
            case events.CallIssued():
                calls = self._realtime.encode(event)
                return [wire for wire in calls if wire["type"] == "response.function_call_arguments.done"]
            case events.ResponseDone():
                # A cancelled response has ended with `audio.cancelled`.
                return [] if event.status == "cancelled" else [*_errors(event.problem), _done(event)]
            case events.ModelServerMessage(payload=payload):
                return [{"type": "response.message", "payload": payload}]
            case events.Interrupted():
                return [_cancelled(event)]

            case (
                events.SpeechStarted()
                | events.SpeechStopped()
                | events.IdleTimedOut()
                | events.SidebandGreeted()
                | events.CallerVoice()
                | events.PlayoutChanged()
                | events.KeyPressed()
                | events.PlayoutHeld()
                | events.Acknowledged()
                | events.WordsPlayed()
                | events.UsageCounted()
                | events.Delegated()
                | events.DelegateEvent()
            ):
                return []
            case _:
                assert_never(event)


def _errors(problem: Problem | None) -> list[Json]:
    if problem is None:
        return []
    problem = translate(problem)
    known = {"param": problem.param, "client_event_id": problem.event_id}
    error = {"type": "error", "code": problem.code, "error": problem.message}
    return [error | {name: value for name, value in known.items() if value}]


def _speech(event: events.SpeechDelta) -> Json:
    marks = [{"text_chars": event.mark[1], "audio_end_ms": event.mark[0]}] if event.mark else []
    return {
        "type": "response.output_audio.delta",
        "audio": event.audio,
        "format": SHORT_FORMAT_NAMES[event.format.encoding],
        "sample_rate_hz": event.format.rate,
        "text": event.text,
        "end_of_turn": False,
        "model_speak": True,
        "playback": describe_progress(event.progress),
        "audio_duration_ms": event.progress.sent_ms,
        "audio_text_marks": marks,
    }


def _committed(event: events.TurnEnded) -> Json:
    committed = {"type": "input.committed", "turn_id": event.turn_id, "history_len": event.history_len}
    committed |= {"item_id": event.item.id, "message": _chat_message(event.item)}
    if audio := event.item.audio:
        committed |= {"native_audio": True, "transcript": audio.transcript}
    if event.overlaps:
        committed |= {"overlap_deferred": True, "response_create_deferred": event.answer_deferred}
    return committed


def _chat_message(item: MessageItem) -> Json:
    if not (item.audio or item.images):
        return {"role": item.role, "content": item.text}
    parts = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "input_audio", "transcript": part.transcript}
        for part in item.words
    ]
    return {"role": item.role, "content": [*map(describe_image, item.images), *parts]}


def _overlap(event: events.OverlapDecided) -> Json:
    return {
        "type": "overlap.decision",
        "policy": event.policy,
        "action": event.action,
        "reason": event.reason,
        "duration_ms": event.duration_ms,
        "buffer_audio": event.kept,
        "overlap_speech_ms": event.overlap_speech_ms,
    }


def _acknowledged(event: events.PlaybackAcknowledged) -> Json:
    return {
        "type": "playback.acknowledged",
        "item_id": event.item_id,
        "played_ms": event.progress.played_ms,
        "committed_ms": event.progress.committed_ms,
        "truncate": event.truncate,
        "playback": describe_progress(event.progress),
        "history_committed": event.in_history,
    }


def _done(event: events.ResponseDone) -> Json:
    done = {
        "type": "response.done",
        "status": event.status,
        "committed": event.in_history,
        "playback": describe_progress(event.progress),
        "usage": describe_usage(event.usage),
        **describe_own_fields(event),
    }
    if event.stage_metrics:
        done["vllm_omni"] = {"stage_metrics": event.stage_metrics}
    if event.status != "completed":
        done["status_details"] = {"type": event.status, "reason": event.problem.code if event.problem else event.reason}
    return done


def _cancelled(event: events.Interrupted) -> Json:
    return {
        "type": "audio.cancelled",
        "response_id": event.response_id,
        "reason": event.reason,
        "cancelled_epoch": event.cancelled_epoch,
        "committed_ms": event.progress.committed_ms,
        "playback": describe_progress(event.progress),
    }
