"""When the assistant may begin to speak: never over the caller, nor before it is known who has answered a call."""

from stayline.domain.items import MessageItem
from stayline.domain.response_config import Origin, ResponseConfig
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import ResponsePhase


def caller_is_speaking(data: SessionData) -> bool:
    """Without turn detection, the client says when the assistant speaks. A model that streams decides for itself."""
    return data.state.open_turn.speech is not None and data.config.detection is not None and not data.config.streaming


def awaits_person(data: SessionData) -> bool:
    """Whether an outbound call has reached a machine, or nobody yet."""
    return data.state.answering is not None and data.state.answering.by != "person"


def is_line_taken(data: SessionData) -> bool:
    """Whether no person would hear the assistant now."""
    return awaits_person(data) or data.documents.carrier_action is not None


def must_wait(data: SessionData, settings: ResponseConfig) -> bool:
    """Whether a response has to be held before its first word."""
    if settings.config.modality != "audio":
        return False
    is_for_machine = settings.origin in (Origin.VOICEMAIL, Origin.MENU)
    would_talk_over = caller_is_speaking(data) and not _answers_typed_message(data, settings)
    return would_talk_over or (is_line_taken(data) and not is_for_machine)


def _answers_typed_message(data: SessionData, settings: ResponseConfig) -> bool:
    """A caller who types waits for the answer. What their microphone hears meanwhile may be noise that never ends."""
    last = next(reversed(data.conversation), None)
    is_typed = isinstance(last, MessageItem) and last.role == "user" and bool(last.words) and not last.audio
    return is_typed and settings.origin is Origin.CLIENT and settings.answers_conversation


def holds_response(data: SessionData) -> bool:
    """Whether a response is being held until the caller has finished, or until a person is on the line."""
    response = data.state.response
    if response is None or response.phase is not ResponsePhase.HELD:
        return False
    return must_wait(data, data.documents.responses[response.id])
