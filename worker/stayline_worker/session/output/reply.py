"""The message of a response, as its phrases add up."""

from msgspec.structs import replace

from stayline.domain.config import Config
from stayline.domain.items import Audio, Message, Text


def empty_message(item_id: str, config: Config) -> Message:
    speech = Audio("", heard_samples=0, heard_by="ack") if config.playback_commit_policy == "ack_only" else Audio("")
    return Message(item_id, "assistant", (speech if config.modality == "audio" else Text(""),), "in_progress")


def spoken_text(item: Message) -> str:
    """All that was said, heard or not."""
    return (item.audio.transcript or "") if item.audio else item.text


def as_spoken(item: Message) -> Message:
    """The message with all its words, however few have been played so far."""
    return item.with_audio(heard_samples=None) if item.audio else item


def samples_of(item: Message) -> int:
    """How much audio the message's marks cover."""
    return item.audio.marks[-1][0] if item.audio and item.audio.marks else 0


def extended(item: Message, text: str, samples: int) -> Message:
    """The message with `text` added, whose speech ends at `samples`."""
    whole = spoken_text(item) + text
    if item.audio is None:
        return replace(item, content=(Text(whole),))
    return item.with_audio(transcript=whole, marks=(*item.audio.marks, (samples, len(whole))))


def finished(item: Message, samples: int, *, complete: bool) -> Message:
    """The message of a response that has ended. Its last mark is the end of its audio."""
    if samples_of(item) < samples:
        item = extended(item, "", samples)
    return replace(item, status="completed" if complete else "incomplete")
