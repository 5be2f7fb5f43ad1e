"""A sideband speaks OpenAI Realtime (GA), whatever its call's caller speaks. This is where it differs."""

from msgspec.structs import asdict, replace

from stayline.audio.formats import NATIVE, AudioFormat
from stayline.dialects.realtime import decode as realtime
from stayline.dialects.realtime.encode import RealtimeEncoder
from stayline.domain import commands, events
from stayline.domain.errors import Problem, Refusal
from stayline.domain.rights.locking import without_formats
from stayline.domain.validation import Json

_CALLERS_OWN = (
    *(f"input_audio_buffer.{verb}" for verb in ("append", "commit", "clear", "dtmf")),
    "conversation.item.truncate",
)


class _Close(realtime.ClientEvent):
    after_speech: bool = False


_decode_close = realtime.decoder(_Close, lambda event: commands.HangUp(event.after_speech))


def decode(event: Json) -> list[commands.Command]:
    if (kind := realtime.type_of(event)) in _CALLERS_OWN:
        message = f"Only the caller can send '{kind}': its audio and playback are its own."
        raise Refusal("not_the_caller", message, "type")
    match command := _decode_close(event) if kind == "session.close" else realtime.decode(event)[0]:
        case commands.UpdateSession(patch):
            return [replace(command, patch=without_formats(patch))]
        case commands.CreateResponse(overrides):
            return [replace(command, overrides=without_formats(overrides))]
    return [command]


class SidebandEncoder(RealtimeEncoder):
    """A sideband's audio is always 24 kHz PCM."""

    def encode(self, event: events.Event) -> list[Json]:
        match event:
            case events.SidebandGreeted(config, conversation):
                session = self.session(config, event.epoch)
                return [{"type": "session.created", "session": session, "conversation": self.items(conversation)}]
            case events.CallerVoice(pcm):
                return [{"type": "input_audio_buffer.delta", "delta": pcm}]
            case events.PlayoutHeld():
                return []
            case events.SessionClosed(problem=problem):
                return [last_event(event.end_reason, problem)]
            case events.Interrupted(response_id) if response_id:
                return [{"type": "output_audio_buffer.cleared", "response_id": response_id}]
        return super().encode(event)

    def _format(self, audio_format: AudioFormat) -> Json:
        return super()._format(NATIVE)


def last_event(end_reason: str, problem: Problem | None = None) -> Json:
    """The protocol has no event for the end of a call but `error`, and some clients die on a type that they lack."""
    problem = problem or Problem(end_reason, "The call has ended.")
    return {"type": "error", "error": asdict(problem), "end_reason": end_reason}
