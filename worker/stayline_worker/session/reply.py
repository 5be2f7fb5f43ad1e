"""How a response's phrases become an item and deltas."""

from msgspec.structs import replace

from stayline import audio, events
from stayline.config import Modality
from stayline.items import Audio, Item, Text
from stayline_worker.engine import Phrase
from stayline_worker.session.state import Response

_DELTA_MS = 200


def empty_item(item_id: str, modality: Modality) -> Item:
    return Item(item_id, "assistant", (Audio("") if modality == "audio" else Text(""),), "in_progress")


def spoken_text(item: Item) -> str:
    """All that was said, heard or not."""
    part = item.content[0]
    return (part.transcript or "") if isinstance(part, Audio) else part.text


def samples_of(item: Item) -> int:
    """How much audio the item's marks cover."""
    part = item.content[0]
    return part.marks[-1][0] if isinstance(part, Audio) and part.marks else 0


def extended(item: Item, text: str, samples: int) -> Item:
    """The item with `text` added, whose speech ends at `samples`."""
    part, whole = item.content[0], spoken_text(item) + text
    if isinstance(part, Text):
        return replace(item, content=(Text(whole),))
    return replace(item, content=(replace(part, transcript=whole, marks=(*part.marks, (samples, len(whole)))),))


def finished(item: Item, samples: int, *, complete: bool) -> Item:
    """The item of a response that has ended. Its last mark is the end of its audio."""
    if samples_of(item) < samples:
        item = extended(item, "", samples)
    return replace(item, status="completed" if complete else "incomplete")


def heard_until(item: Item, samples: int) -> Item:
    part = item.content[0]
    return replace(item, content=(replace(part, heard_samples=samples),)) if isinstance(part, Audio) else item


def deltas(response: Response, item: Item, epoch: int, phrase: Phrase) -> list[events.Event]:
    where = (response.id, item.id, epoch)
    if isinstance(item.content[0], Text):
        return [events.TextDelta(*where, phrase.text)] if phrase.text else []
    words = [events.TranscriptDelta(*where, phrase.text)] if phrase.text else []
    return [*words, *(events.AudioDelta(*where, piece) for piece in audio.split(phrase.audio, _DELTA_MS))]
