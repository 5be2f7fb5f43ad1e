"""Turns the engine's phrases into a response's message, and into deltas for the client."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stayline import audio
from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.audio.formats import NATIVE
from stayline.domain import events
from stayline.domain.errors import Refusal
from stayline.domain.items import Audio, MessageItem, Purpose, Text
from stayline.domain.limits import MAX_METRICS_BYTES, MAX_TEXT_CHARS
from stayline.domain.record_events import Milestone
from stayline.domain.response_config import Origin, ResponseConfig
from stayline.domain.validation import free_json
from stayline_worker.engine import Notice, Phrase
from stayline_worker.session.output import heard
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.response import Response

_DELTA_MS = 200
_PURPOSES: dict[Origin, Purpose] = {Origin.COMMENTARY: "commentary", Origin.DELEGATE_RESULT: "result"}


def text_so_far(data: SessionData, response: Response) -> str:
    """The engine's own words, without any holding phrase."""
    if not response.has_message:
        return ""
    item = _message(data, response)
    return item.audio.without_fillers(_spoken_text(item)) if item.audio else item.text


def add_holding_phrase(data: SessionData, response: Response, phrase: Phrase) -> None:
    start = len(before := _spoken_text(_open_message(data, response)))
    text = f" {phrase.text}" if before[-1:].strip() else f"{phrase.text} "
    _speak(data, response, Phrase(text, phrase.audio))
    response.filler_samples += len(phrase.audio) // SAMPLE_BYTES
    item = _message(data, response)
    assert item.audio
    _keep(data, response, item.with_audio(fillers=(*item.audio.fillers, (start, start + len(text)))))


def add_phrase(data: SessionData, response: Response, phrase: Phrase) -> bool:
    """Return False, and add nothing, if the phrase would make the message too long."""
    has_begun = response.has_words or response.usage.output_tokens
    if not has_begun and (phrase.usage.output_tokens or phrase.text or phrase.audio):
        data.record_events.append(Milestone(data.now_ms, "first_token", response.id))
    settings = data.documents.responses[response.id]
    # Exact words take no tokens, and may follow a tool call that did.
    response.usage = phrase.usage if phrase.usage.output_tokens or not settings.verbatim else response.usage
    if phrase.text and len(text_so_far(data, response)) + len(phrase.text) > MAX_TEXT_CHARS:
        return False
    if settings.config.modality == "audio":
        if phrase.text or phrase.audio:
            _speak(data, response, phrase)
    elif phrase.text:
        _keep(data, response, _extended(_open_message(data, response), phrase.text, 0))
        data.emit(events.TextDelta(response.id, settings, response.item_id, phrase.text))
    return True


def add_notice(data: SessionData, response: Response, notice: Notice) -> None:
    response.dropped_messages = notice.dropped_messages or response.dropped_messages
    if notice.problem and notice.problem.param == "video_frames":
        data.refuse_video(notice.problem)
    elif notice.problem:
        data.emit(events.Error(notice.problem))
    with suppress(Refusal):  # What is too large or too deep to be stored and sent is left out.
        if notice.payload is not None:
            payload = free_json(notice.payload, "payload")
            data.emit(events.ModelServerMessage(response.id, data.documents.responses[response.id], payload))
        if notice.stage_metrics:
            metrics = (response.stage_metrics or {}) | free_json(notice.stage_metrics, "stage_metrics")
            if len(msgspec.json.encode(metrics)) <= MAX_METRICS_BYTES:
                response.stage_metrics = metrics


def finish(data: SessionData, response: Response, status: events.ResponseStatus) -> MessageItem:
    """End the message, with a last mark at the end of its audio. Only a cancelled one is returned as heard."""
    item = _message(data, response)
    if heard.marked_samples(item) < response.sent_samples:
        item = _extended(item, "", response.sent_samples)
    _keep(data, response, item := replace(item, status="completed" if status == "completed" else "incomplete"))
    data.documents.drafts.pop(response.id, None)
    return item if status == "cancelled" else _as_spoken(item)


def _speak(data: SessionData, response: Response, phrase: Phrase) -> None:
    item = _open_message(data, response)
    settings = data.documents.responses[response.id]
    phrase = Phrase(phrase.text, audio.amplified(phrase.audio, settings.config.gain_db))
    position, samples = response.sent_samples, len(phrase.audio) // SAMPLE_BYTES
    response.sent_samples, retained_at = position + samples, None
    if samples and not response.out_of_band:
        playback.add(data.state.playback, item.id, samples, interruptible=settings.interruptible)
        if not position:
            data.record_events.append(Milestone(data.now_ms, "first_audio", response.id))
        if data.recorder:
            data.recorder.say(item.id, position, phrase.audio)
        if (retained_at := data.retain(item.id, phrase.audio)) is not None and not position:
            _keep(data, response, item := item.with_audio(retained_at=retained_at))
    text, mark = phrase.text, None
    if text:
        _keep(data, response, item := _extended(item, text, response.sent_samples))
        mark = (response.sent_samples // SAMPLES_PER_MS, len(_spoken_text(item)))
    reached = heard.progress(data, item.id)
    for piece in audio.split(phrase.audio, _DELTA_MS) or [b""]:
        position += len(piece) // SAMPLE_BYTES
        response.conversion, encoded = response.conversion.feed(piece)
        progress = events.AudioProgress(position // SAMPLES_PER_MS, reached.played_ms, reached.committed_ms)
        target = response.conversion.target
        as_retained = retained_at if encoded == piece and target == NATIVE else None
        data.emit(
            events.SpeechDelta(
                response.id, settings, item.id, text, encoded, target, progress, mark, as_retained, piece
            )
        )
        text, mark = "", None
        retained_at = None if retained_at is None else retained_at + len(piece) // SAMPLE_BYTES


def _open_message(data: SessionData, response: Response) -> MessageItem:
    if not response.has_message:
        settings = data.documents.responses[response.id]
        acks = settings.config.playback_commit_policy == "ack_only"
        speech = Audio("", heard_samples=0, heard_by="ack") if acks else Audio("")
        part = speech if settings.config.modality == "audio" else Text("")
        item = MessageItem(response.item_id, "assistant", (part,), "in_progress", _purpose_of(settings))
        response.move("speak")
        if response.out_of_band:
            data.documents.drafts[response.id] = _as_spoken(item)
        else:
            data.conversation.insert(item, response.after_id)
        data.emit(events.OutputStarted(response.id, settings, item, response.after_id))
    return _message(data, response)


def _purpose_of(settings: ResponseConfig) -> Purpose:
    if settings.confirmation and settings.verbatim:
        return "read_back"
    return "filler" if settings.origin.is_filler else _PURPOSES.get(settings.origin, "dialogue")


def _message(data: SessionData, response: Response) -> MessageItem:
    item = data.documents.drafts[response.id] if response.out_of_band else data.conversation.get(response.item_id)
    assert isinstance(item, MessageItem)
    return item


def _keep(data: SessionData, response: Response, item: MessageItem) -> None:
    if response.out_of_band:
        data.documents.drafts[response.id] = item
    else:
        data.conversation.replace(item)


def _spoken_text(item: MessageItem) -> str:
    """All that was said, heard or not."""
    return (item.audio.transcript or "") if item.audio else item.text


def _as_spoken(item: MessageItem) -> MessageItem:
    """The message with all its words, however few have been played so far."""
    return item.with_audio(heard_samples=None) if item.audio else item


def _extended(item: MessageItem, text: str, samples: int) -> MessageItem:
    """The message with `text` added, whose speech ends at `samples`."""
    whole = _spoken_text(item) + text
    if item.audio is None:
        return replace(item, content=(Text(whole),))
    return item.with_audio(transcript=whole, marks=(*item.audio.marks, (samples, len(whole))))
