"""What the session core says. A dialect turns each of these into any number of wire events."""

from typing import Literal

from msgspec import Struct

from stayline.config import Config, ResponseConfig
from stayline.errors import Problem
from stayline.items import Item

ResponseStatus = Literal["completed", "cancelled", "incomplete", "failed"]


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0


class SessionCreated(Struct, frozen=True):
    config: Config


class SessionUpdated(Struct, frozen=True):
    config: Config


class SessionFailed(Struct, frozen=True):
    """The last event of a session that cannot go on."""

    problem: Problem


class Error(Struct, frozen=True):
    problem: Problem


class SpeechStarted(Struct, frozen=True):
    item_id: str
    audio_start_ms: int


class SpeechStopped(Struct, frozen=True):
    item_id: str
    audio_end_ms: int


class AudioCommitted(Struct, frozen=True):
    item_id: str
    previous_item_id: str | None


class AudioCleared(Struct, frozen=True):
    pass


class Transcribed(Struct, frozen=True):
    item_id: str
    transcript: str
    duration_ms: int


class TranscriptionFailed(Struct, frozen=True):
    item_id: str
    problem: Problem


class ItemAdded(Struct, frozen=True):
    item: Item
    previous_item_id: str | None


class ItemRetrieved(Struct, frozen=True):
    item: Item


class ItemDeleted(Struct, frozen=True):
    item_id: str


class ItemTruncated(Struct, frozen=True):
    item_id: str
    audio_end_ms: int


class ResponseCreated(Struct, frozen=True):
    response_id: str
    settings: ResponseConfig


class OutputStarted(Struct, frozen=True):
    response_id: str
    item: Item
    previous_item_id: str | None


class _Delta(Struct, frozen=True):
    response_id: str
    item_id: str
    epoch: int


class AudioDelta(_Delta, frozen=True):
    audio: bytes


class TranscriptDelta(_Delta, frozen=True):
    text: str


class TextDelta(_Delta, frozen=True):
    text: str


class OutputDone(Struct, frozen=True):
    response_id: str
    item: Item
    previous_item_id: str | None


class ResponseDone(Struct, frozen=True):
    response_id: str
    settings: ResponseConfig
    status: ResponseStatus
    output: tuple[Item, ...]
    usage: Usage
    reason: str | None = None
    problem: Problem | None = None


Event = (
    SessionCreated
    | SessionUpdated
    | SessionFailed
    | Error
    | SpeechStarted
    | SpeechStopped
    | AudioCommitted
    | AudioCleared
    | Transcribed
    | TranscriptionFailed
    | ItemAdded
    | ItemRetrieved
    | ItemDeleted
    | ItemTruncated
    | ResponseCreated
    | OutputStarted
    | AudioDelta
    | TranscriptDelta
    | TextDelta
    | OutputDone
    | ResponseDone
)
