"""The session's events, as server events of OpenAI Realtime (GA). Two other dialects are variations on this one."""

import base64
from collections.abc import Sequence
from typing import ClassVar, assert_never

import msgspec

from stayline.audio.formats import AudioFormat
from stayline.dialects.base import HOLD
from stayline.dialects.images import describe_image
from stayline.dialects.realtime.agent import describe_agent
from stayline.dialects.realtime.mcp import describe_server_item
from stayline.dialects.realtime.settings import GA_FORMATS
from stayline.domain import events
from stayline.domain.config import Config, NamedTool, SemanticVad, ToolChoice
from stayline.domain.errors import Problem
from stayline.domain.items import FunctionCall, Image, Item, McpApprovalRequest, MessageItem, Part, ServerItem, Text
from stayline.domain.response_config import Confirmation
from stayline.domain.validation import Json

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class RealtimeEncoder:
    # The prefix of an assistant's content types and of their events. Beta has none.
    _OUTPUT: ClassVar[str] = "output_"

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id

    def perishes(self, event: events.Event) -> bool:
        """Only speech goes stale: clients need every other event to pair each `added` with its `done`."""
        return isinstance(event, events.SpeechDelta) and not event.settings.out_of_band

    def encode(self, event: events.Event) -> list[Json]:
        match event:
            case events.SpeechDelta():
                return self._speech(event)
            case events.TextDelta():
                return [self._in_part(f"response.{self._OUTPUT}text.delta", event, event.item_id, delta=event.text)]

            case events.SessionCreated(config, status):
                return [{"type": "session.created", "session": self.session(config, event.epoch, status)}]
            case events.SessionUpdated(config, status):
                return [{"type": "session.updated", "session": self.session(config, event.epoch, status)}]
            case events.Error(problem):
                return [self._error(problem)]
            case events.SessionClosed(reason, problem):
                # Only a client that has sent `session.close` meets the type that answers it.
                return [self._error(problem) if problem else {"type": "session.closed", "reason": reason}]

            case events.SpeechStarted():
                return [_plain("input_audio_buffer.speech_started", event)]
            case events.SpeechStopped():
                return [_plain("input_audio_buffer.speech_stopped", event)]
            case events.IdleTimedOut():
                return [_plain("input_audio_buffer.timeout_triggered", event)]
            case events.TurnEnded(item, previous_id):
                where: Json = {"item_id": item.id, "previous_item_id": previous_id}
                return [{"type": "input_audio_buffer.committed", **where}, *self._whole_item(item, previous_id)]
            case events.InputCleared():
                return [{"type": "input_audio_buffer.cleared"}]
            case events.WordsHeard() | events.Transcribed() | events.TranscriptionFailed():
                return transcription(event)

            case events.ItemAdded(item, previous_id):
                return self._whole_item(item, previous_id)
            case events.ItemRetrieved(item, audio):
                return [{"type": "conversation.item.retrieved", "item": self._item(item, audio)}]
            case events.ItemDeleted(item):
                return [{"type": "conversation.item.deleted", "item_id": item.id}]
            case events.ItemTruncated(item_id, progress):
                where = {"item_id": item_id, "content_index": 0}
                return [{"type": "conversation.item.truncated", **where, "audio_end_ms": progress.committed_ms}]

            case events.ResponseCreated():
                return [{"type": "response.created", "response": self._response(event)}]
            case events.OutputStarted():
                return self._output_started(event)
            case events.OutputDone():
                return self._output_done(event)
            case events.CallIssued():
                return self._function_call(event)
            case events.McpListingChanged():
                return self._mcp_listing(event)
            case events.ServerCallChanged():
                return self._server_call(event)
            case events.ResponseDone():
                return [{"type": "response.done", "response": self._response(event) | self._outcome(event)}]
            case events.Interrupted(response_id, reason):
                cleared = {"type": "output_audio_buffer.cleared", "response_id": response_id or ""}
                return [cleared] if reason == "output_audio_buffer_clear" or event.was_playing else []
            case events.KeyPressed(key, received_at):
                return [{"type": "input_audio_buffer.dtmf_event_received", "event": key, "received_at": received_at}]
            case events.PlayoutHeld(held):
                return [{"type": HOLD, "held": held}]
            case events.PlayoutChanged(response_id, status):
                return [{"type": f"output_audio_buffer.{status}", "response_id": response_id}]

            case (
                events.HeartbeatAnswered()
                | events.TurnDiscarded()
                | events.OverlapDecided()
                | events.Listening()
                | events.TurnSignalled()
                | events.PlaybackAcknowledged()
                | events.ModelServerMessage()
                | events.SidebandGreeted()
                | events.CallerVoice()
                | events.Acknowledged()
                | events.WordsPlayed()
                | events.UsageCounted()
                | events.Delegated()
                | events.DelegateEvent()
            ):
                return []  # The protocol has no such event, and some clients die on a type that they do not know.
            case _:
                assert_never(event)

    def session(self, config: Config, epoch: int, status: events.TurnStatus | None = None) -> Json:
        audio_input = {
            "format": self._format(config.input_format()),
            "transcription": describe_transcription(config),
            "noise_reduction": describe_noise_reduction(config),
            "turn_detection": describe_detection(config),
        }
        if config.kind == "transcription":
            named = {"type": "transcription", "object": "realtime.transcription_session", "id": self._session_id}
            return named | {"model": config.model, "audio": {"input": audio_input}}
        return {
            "type": "realtime",
            "object": "realtime.session",
            "id": self._session_id,
            "model": config.model,
            "instructions": config.instructions,
            "output_modalities": [config.modality],
            "max_output_tokens": config.max_output_tokens or "inf",
            "tools": describe_tools(config),
            "tool_choice": describe_tool_choice(config.tool_choice),
            "parallel_tool_calls": config.parallel_tool_calls,
            "audio": {
                "input": audio_input,
                "output": {"format": self._format(config.output_format), "voice": config.voice, "speed": config.speed},
            },
            **({"reasoning": {"effort": config.reasoning_effort}} if config.reasoning_effort else {}),
            **describe_agent(config),
        }

    def items(self, items: Sequence[Item]) -> list[Json]:
        return [self._item(item) for item in items]

    def _format(self, audio_format: AudioFormat) -> Json:
        return GA_FORMATS[audio_format.encoding]

    def _error(self, problem: Problem) -> Json:
        return {"type": "error", "error": msgspec.structs.asdict(problem)}

    # Items

    def _item(self, item: Item, audio: bytes = b"") -> Json:
        common = {"id": item.id, "object": "realtime.item", "status": "completed"}
        if isinstance(item, FunctionCall):
            call = {"call_id": item.call_id, "name": item.name, "arguments": item.arguments}
            return common | {"type": "function_call", **call}
        if isinstance(item, ServerItem):
            return common | describe_server_item(item)
        if not isinstance(item, MessageItem):
            return common | {"type": "function_call_output", "call_id": item.call_id, "output": item.output}
        side = self._OUTPUT if item.role == "assistant" else "input_"
        content = [_describe_part(part, side) for part in item.content]
        if audio:
            content[item.audio_index]["audio"] = base64.b64encode(audio).decode()
        return common | {"type": "message", "status": item.status, "role": item.role, "content": content}

    def _item_added(self, item: Json, previous_id: str | None) -> list[Json]:
        return [{"type": "conversation.item.added", "previous_item_id": previous_id, "item": item}]

    def _item_done(self, item: Json, previous_id: str | None) -> list[Json]:
        return [{"type": "conversation.item.done", "previous_item_id": previous_id, "item": item}]

    def _whole_item(self, item: Item, previous_id: str | None) -> list[Json]:
        described = self._item(item)
        return self._item_added(described, previous_id) + self._item_done(described, previous_id)

    # Responses

    def _response(self, event: events.OfResponse) -> Json:
        config = event.settings.config
        conversation_id = self._session_id.replace("sess_", "conv_")
        return {
            "id": event.response_id,
            "object": "realtime.response",
            "conversation_id": None if event.settings.out_of_band else conversation_id,
            "status": "in_progress",
            "status_details": None,
            "output": [],
            "max_output_tokens": config.max_output_tokens or "inf",
            "metadata": event.settings.metadata,
            "usage": None,
            **self._response_settings(config),
        }

    def _response_settings(self, config: Config) -> Json:
        output = {"format": self._format(config.output_format), "voice": config.voice}
        return {"output_modalities": [config.modality], "audio": {"output": output}}

    def _outcome(self, event: events.ResponseDone) -> Json:
        details: Json = {"type": event.status, "reason": self._reason(event)}
        if event.problem:
            details["error"] = _cause(event.problem)
        return {
            "status": event.status,
            "status_details": None if event.status == "completed" else details,
            "output": self.items(event.output),
            "usage": describe_usage(event.usage),
            **describe_own_fields(event),
        }

    def _reason(self, event: events.ResponseDone) -> str | None:
        by_client = event.status == "cancelled" and event.reason != "turn_detected"
        return "client_cancelled" if by_client else event.reason

    def _in_part(self, kind: str, event: events.OfResponse, item_id: str, **fields: object) -> Json:
        where = {"response_id": event.response_id, "item_id": item_id, "output_index": 0, "content_index": 0}
        return {"type": kind, **where, **fields}

    def _speech(self, event: events.SpeechDelta) -> list[Json]:
        deltas = (("audio_transcript", event.text), ("audio", event.audio))
        return [
            self._in_part(f"response.{self._OUTPUT}{stream}.delta", event, event.item_id, delta=delta)
            for stream, delta in deltas
            if delta
        ]

    def _open_item(self, event: events.OfResponse, item: Json, previous_id: str | None, index: int = 0) -> list[Json]:
        added = _in_output("response.output_item.added", event, index, item=item)
        return [added] if event.settings.out_of_band else [added, *self._item_added(item, previous_id)]

    def _close_item(self, event: events.OfResponse, item: Json, previous_id: str | None, index: int = 0) -> list[Json]:
        done = _in_output("response.output_item.done", event, index, item=item)
        return [done] if event.settings.out_of_band else [done, *self._item_done(item, previous_id)]

    def _output_started(self, event: events.OutputStarted) -> list[Json]:
        return [
            *self._open_item(event, self._item(event.item) | {"content": []}, event.previous_item_id),
            self._in_part("response.content_part.added", event, event.item.id, part=_part(event.item)),
        ]

    def _output_done(self, event: events.OutputDone) -> list[Json]:
        item = event.item
        ends: dict[str, Json] = {"text.done": {"text": item.text}}
        if item.audio:
            ends = {"audio.done": {}, "audio_transcript.done": {"transcript": item.text}}
        return [
            *(self._in_part(f"response.{self._OUTPUT}{end}", event, item.id, **fields) for end, fields in ends.items()),
            self._in_part("response.content_part.done", event, item.id, part=_part(item)),
            *self._close_item(event, self._item(item), event.previous_item_id),
        ]

    def _function_call(self, event: events.CallIssued) -> list[Json]:
        call, index, previous_id = event.item, event.output_index, event.previous_item_id
        item, where = self._item(call), {"item_id": call.id, "call_id": call.call_id}
        prefix = "response.function_call_arguments"
        return [
            *self._open_item(event, item | {"status": "in_progress", "arguments": ""}, previous_id, index),
            _in_output(f"{prefix}.delta", event, index, **where, delta=call.arguments),
            _in_output(f"{prefix}.done", event, index, **where, name=call.name, arguments=call.arguments),
            *self._close_item(event, item, previous_id, index),
        ]

    # Tools that the worker runs

    def _mcp_listing(self, event: events.McpListingChanged) -> list[Json]:
        item, previous_id = self._item(event.item), event.previous_item_id
        changed = {"type": f"mcp_list_tools.{event.status}", "item_id": event.item.id}
        if event.status == "in_progress":
            return [*self._item_added(item | {"status": "in_progress"}, previous_id), changed]
        return [changed, *self._item_done(item, previous_id)]

    def _server_call(self, event: events.ServerCallChanged) -> list[Json]:
        call, item, previous_id = event.item, self._item(event.item), event.previous_item_id
        in_output: Json = {"response_id": event.response_id, "output_index": event.output_index}
        opened = {"type": "response.output_item.added", **in_output, "item": item}
        added = [opened, *self._item_added(item, previous_id)]
        done = [{"type": "response.output_item.done", **in_output, "item": item}, *self._item_done(item, previous_id)]
        if isinstance(call, McpApprovalRequest):
            return added + done
        if event.status == "issued":
            prefix, where = "response.mcp_call_arguments", in_output | {"item_id": call.id}
            delta = {"type": f"{prefix}.delta", **where, "delta": call.arguments}
            return [*added, delta, {"type": f"{prefix}.done", **where, "arguments": call.arguments}]
        changed = {"type": f"response.mcp_call.{event.status}", "item_id": call.id, "output_index": event.output_index}
        return [changed] if event.status == "in_progress" else [changed, *done]


def describe_detection(config: Config) -> Json | None:
    if (vad := config.turn_detection) is None:
        return None
    flags = {"create_response": vad.create_response, "interrupt_response": vad.interrupt_response}
    if isinstance(vad, SemanticVad):
        return {"type": "semantic_vad", "eagerness": vad.eagerness, **flags}
    timing = ("threshold", "prefix_padding_ms", "silence_duration_ms", "idle_timeout_ms")
    return {"type": "server_vad", **{name: getattr(vad, name) for name in timing}, **flags}


def describe_noise_reduction(config: Config) -> Json | None:
    return {"type": config.noise_reduction} if config.noise_reduction else None


def describe_transcription(config: Config) -> Json | None:
    if (transcription := config.transcription) is None:
        return None
    # Pipecat's client dies on a model of null.
    described = {"model": transcription.model or config.model, "language": transcription.language}
    hints = {"prompt": transcription.prompt, "keywords": list(transcription.keywords), "delay": transcription.delay}
    hints["languages"] = list(transcription.languages)
    return described | {name: value for name, value in hints.items() if value}


def describe_modalities(config: Config) -> list[str]:
    """As beta and the duplex dialects list them: a spoken reply has text too."""
    return ["text", "audio"] if config.modality == "audio" else ["text"]


def describe_own_fields(event: events.ResponseDone) -> Json:
    """Stayline's own fields of a `response.done`. Each only where it is set, so that no other response has it."""
    fields = msgspec.structs.asdict(event.settings.confirmation or Confirmation())
    return {name: value for name, value in (fields | {"dropped_messages": event.dropped_messages}).items() if value}


def describe_tools(config: Config) -> list[Json]:
    functions = [{"type": "function", **msgspec.to_builtins(tool)} for tool in config.tools]
    servers = [{"type": "mcp", **msgspec.to_builtins(server)} for server in config.mcp_servers]
    defaults = (("confirm", "auto"), ("require_approval", None))
    return [dict(field for field in tool.items() if field not in defaults) for tool in functions + servers]


def describe_tool_choice(choice: ToolChoice) -> Json | str:
    return choice.as_json() if isinstance(choice, NamedTool) else choice


def describe_usage(usage: events.Usage) -> Json:
    return {
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "input_token_details": {
            "text_tokens": usage.input_tokens,
            "audio_tokens": 0,
            "cached_tokens": usage.cached_tokens,
        },
        "output_token_details": {"text_tokens": usage.output_tokens, "audio_tokens": 0},
    }


def transcription(event: events.WordsHeard | events.Transcribed | events.TranscriptionFailed) -> list[Json]:
    where = {"item_id": event.item_id, "content_index": event.content_index}
    if isinstance(event, events.TranscriptionFailed):
        return [{"type": f"{_TRANSCRIPTION}.failed", **where, "error": _cause(event.problem)}]
    delta = {"type": f"{_TRANSCRIPTION}.delta", **where}
    if isinstance(event, events.WordsHeard):
        return [delta | {"delta": event.text}]
    usage = {"type": "duration", "seconds": event.duration_ms / 1000}
    completed = {"type": f"{_TRANSCRIPTION}.completed", **where, "transcript": event.transcript, "usage": usage}
    if event.language:
        completed["languages"] = [{"code": event.language}]
    rest = event.transcript
    if event.told_words:
        rest = "".join(f" {word}" for word in rest.split()[event.told_words :])
    return [delta | {"delta": rest}, completed] if rest else [completed]


def _plain(kind: str, event: msgspec.Struct) -> Json:
    fields = msgspec.structs.asdict(event)
    del fields["epoch"], fields["to"], fields["client_event_id"]
    return {"type": kind, **fields}


def _cause(problem: Problem) -> Json:
    return {"type": problem.type, "code": problem.code, "message": problem.message}


def _in_output(kind: str, event: events.OfResponse, index: int, **fields: object) -> Json:
    return {"type": kind, "response_id": event.response_id, "output_index": index, **fields}


def _part(item: MessageItem) -> Json:
    return {"type": "audio", "transcript": item.text} if item.audio else {"type": "text", "text": item.text}


def _describe_part(part: Part, side: str) -> Json:
    if isinstance(part, Image):
        return describe_image(part)
    if isinstance(part, Text):
        return {"type": f"{side}text", "text": part.text}
    return {"type": f"{side}audio", "transcript": None if part.transcript is None else part.text}
