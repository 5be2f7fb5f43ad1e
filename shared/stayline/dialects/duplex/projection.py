"""vllm-omni's Realtime dialect: OpenAI's events, with the flat dialect's beside them and inside them."""

from stayline.audio.formats import AudioFormat
from stayline.dialects.duplex.describe import translate
from stayline.dialects.duplex.fields import FORMAT_NAMES, SHORT_FORMAT_NAMES
from stayline.dialects.duplex.flat import FlatEncoder
from stayline.dialects.realtime.encode import RealtimeEncoder
from stayline.domain import events
from stayline.domain.config import Config
from stayline.domain.errors import Problem
from stayline.domain.validation import Json

_DELTA_METADATA = "session_id epoch model_speak end_of_turn playback audio_duration_ms audio_text_marks"


class ProjectionEncoder(RealtimeEncoder):
    def __init__(self, session_id: str) -> None:
        super().__init__(session_id)
        self._flat = FlatEncoder(session_id)

    def encode(self, event: events.Event) -> list[Json]:
        realtime = super().encode(event)
        match event:
            case events.SessionCreated():
                return [*realtime, realtime[0] | {"type": "session.updated"}]
            case events.HeartbeatAnswered() | events.TurnSignalled():
                return self._flat.encode(event)
            case events.SessionClosed(problem=problem):
                return [*(realtime if problem else ()), self._wrapped(event, "session_id", "reason")]

            case events.TurnEnded():
                committed, *added, done = realtime
                return [*added, committed | {"event": self._as_flat(event)}, done]
            case events.TurnDiscarded():
                return [self._wrapped(event) | {"type": "input_audio_buffer.committed", "item_id": None}]
            case events.WordsHeard():
                return []
            case events.Transcribed(transcript=transcript):
                return realtime[-1:] if transcript else []  # Without the delta.
            case events.OverlapDecided():
                flat = self._as_flat(event)
                return [_pick(flat, "type session_id epoch policy action reason") | {"metadata": flat}]
            case events.Listening():
                return [self._listen(event)]

            case events.ItemTruncated(item_id, progress):
                ack = events.PlaybackAcknowledged(item_id, progress, True, progress.committed_ms > 0, epoch=event.epoch)
                return [*realtime, self._wrapped(ack)]
            case events.PlaybackAcknowledged():
                return [self._wrapped(event)]

            case events.ResponseCreated():
                return [self._with_metadata(realtime[0], event, {"duplex_event": self._as_flat(event)})]
            case events.OutputStarted(item=item) if item.audio:
                metadata = _pick(self._as_flat(event), "session_id epoch model_speak")
                return [*realtime, self._in_part("response.speak", event, item.id, metadata=metadata)]
            case events.ResponseDone():
                flat = self._as_flat(event) if event.status != "cancelled" else {}
                done = self._with_metadata(realtime[0], event, flat)
                return [done, {"type": "rate_limits.updated", "rate_limits": []}]
            case events.ModelServerMessage():
                return [self._wrapped(event) | {"type": "duplex.response.message"}]
            case events.Interrupted(response_id) if response_id and not event.was_open:
                return [{"type": "output_audio_buffer.cleared", "response_id": response_id}]
        return realtime

    def session(self, config: Config, epoch: int, status: events.TurnStatus | None = None) -> Json:
        realtime = super().session(config, epoch)
        audio_input = realtime["audio"]["input"]
        return {
            **config.echoed,
            **realtime,
            **self._flat.session(config, epoch, status),
            "input_audio_format": FORMAT_NAMES[config.input_encoding],
            "output_audio_format": FORMAT_NAMES[config.output_encoding],
            "sample_rate_hz": config.input_format().rate,
            "turn_detection": audio_input["turn_detection"],
            "input_audio_transcription": audio_input["transcription"],
            "input_audio_noise_reduction": audio_input["noise_reduction"],
        }

    def _format(self, audio_format: AudioFormat) -> Json:
        return {"type": f"audio/{SHORT_FORMAT_NAMES[audio_format.encoding]}", "rate": audio_format.rate}

    def _error(self, problem: Problem) -> Json:
        return super()._error(translate(problem))

    def _reason(self, event: events.ResponseDone) -> str | None:
        return event.problem.code if event.problem else event.reason

    def _item_added(self, item: Json, previous_id: str | None) -> list[Json]:
        (added,) = super()._item_added(item, previous_id)
        return [added, added | {"type": "conversation.item.created"}]

    def _open_item(self, event: events.OfResponse, item: Json, previous_id: str | None, index: int = 0) -> list[Json]:
        to_output, *to_conversation = super()._open_item(event, item, previous_id, index)
        return [*to_conversation, to_output]

    def _speech(self, event: events.SpeechDelta) -> list[Json]:
        flat = self._as_flat(event)
        about = {"format": FORMAT_NAMES[event.format.encoding], "sample_rate_hz": event.format.rate}
        about["metadata"] = _pick(flat, _DELTA_METADATA)
        return [
            self._in_part("response.output_audio.delta", event, event.item_id, delta=flat["audio"], **about),
            self._in_part("response.output_audio_transcript.delta", event, event.item_id, delta=event.text),
        ]

    def _listen(self, event: events.Listening) -> Json:
        flat = self._as_flat(event)
        response = {"id": event.response_id, "object": "realtime.response", "status": "listening", "metadata": flat}
        return _pick(flat, "type session_id epoch response_id") | {"response": response}

    def _as_flat(self, event: events.Event) -> Json:
        return self._flat.encode(event)[-1]

    def _wrapped(self, event: events.Event, *also: str) -> Json:
        flat = self._as_flat(event)
        return _pick(flat, " ".join(("type", *also))) | {"event": flat}

    def _with_metadata(self, wire: Json, event: events.OfResponse, extra: Json) -> Json:
        response = wire["response"] | {"metadata": extra | (event.settings.metadata or {})}
        return wire | {"response_id": event.response_id, "response": response}


def _pick(wire: Json, names: str) -> Json:
    return {name: wire[name] for name in names.split() if name in wire}
