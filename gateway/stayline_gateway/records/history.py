"""Folds a record's stored events and items into what happened on the call, with any card's number masked."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec

from stayline.domain import record_events
from stayline.domain.config import Config
from stayline.domain.items import FunctionOutput, Item, MessageItem, unpack_items
from stayline.domain.validation import Json
from stayline.store.calls.records import Contents, RecordHeader
from stayline_gateway.records.masking import Mask
from stayline_gateway.records.timeline import CallerTimeline


@dataclass
class Entry:
    """An item, in its last form, and when it began."""

    item: Item
    at_ms: int
    response_id: str = ""
    deleted: bool = False
    # The recording is silent for an item whose words were erased or include a card's number.
    is_secret: bool = False


@dataclass
class History:
    # The items in the order in which they began, which is not the conversation's if a client has inserted any.
    entries: list[Entry] = field(default_factory=list)
    incidents: list[record_events.Incident] = field(default_factory=list)
    # By the id of an item or a response.
    speech: dict[str, record_events.CallerSpoke] = field(default_factory=dict)
    milestones: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    endings: dict[str, record_events.ResponseEnded] = field(default_factory=dict)
    plays: dict[str, list[record_events.Played]] = field(default_factory=lambda: defaultdict(list))
    # The entries and the responses' ids together, in the order in which they began.
    beginnings: list[Entry | str] = field(default_factory=list)
    pauses: list[record_events.RecordingPaused] = field(default_factory=list)
    timeline: CallerTimeline = field(default_factory=CallerTimeline)
    # The first output of each call to a client's function, and when it came, by `call_id`.
    outputs: dict[str, str] = field(default_factory=dict)
    answered_ms: dict[str, int] = field(default_factory=dict)
    config: Config | None = None
    # The ids of the images whose bytes are kept. A turn with a card's number may show that card, and so keeps none.
    kept_images: frozenset[str] = frozenset()


def history_of(contents: Contents) -> History:
    history, present = History(), {item.id: item for item in unpack_items(contents.items)}
    begun: list[record_events.ItemBegan | str] = []
    # An item is known by its place in `begun`, since a client may use a deleted item's id again.
    places: dict[str, int] = {}
    removed: dict[int, record_events.ItemRemoved] = {}
    unplayed: dict[str, int] = {}
    for event in record_events.unpack_events(contents.events):
        match event:
            case record_events.ItemBegan():
                places[event.item_id] = len(begun)
                begun.append(event)
            case record_events.ItemRemoved(item=item) if item.id in places:
                removed[places.pop(item.id)] = event
            case record_events.Incident():
                history.incidents.append(event)
            case record_events.CallerSpoke():
                history.speech[event.item_id] = event
            case record_events.Milestone(at_ms, kind, subject):
                history.milestones[subject].setdefault(kind, at_ms)
                begun += [subject] if kind == "response_began" else []
            case record_events.ResponseEnded():
                history.endings[event.response_id] = event
            case record_events.Played():
                history.plays[event.item_id].append(event)
            case record_events.RecordingPaused():
                history.pauses.append(event)
            case record_events.CallerGap(_, start, samples):
                history.timeline.add_gap(start, samples)
            case record_events.Unplayed():
                unplayed = event.heard
    for place, began in enumerate(begun):
        removal = removed.get(place)
        if isinstance(began, str):
            history.beginnings.append(began)
        elif found := removal.item if removal else present.get(began.item_id):
            entry = Entry(_as_heard(found, unplayed), began.at_ms, began.response_id, deleted=removal is not None)
            entry.is_secret = removal is not None and removal.is_erased
            history.entries.append(entry)
            history.beginnings.append(entry)
    # Items without an event: the events were past their limit, or the call began under a release that wrote none.
    last_ms = history.entries[-1].at_ms if history.entries else 0
    history.entries += [Entry(item, last_ms) for item in present.values() if item.id not in places]
    mask = Mask(entry.item for entry in history.entries)
    for entry in history.entries:
        masked = mask.item(entry.item)
        entry.item, entry.is_secret = masked, entry.is_secret or masked != entry.item
        if isinstance(masked, FunctionOutput):
            history.outputs.setdefault(masked.call_id, masked.output)
            history.answered_ms.setdefault(masked.call_id, entry.at_ms)
    secrets = (entry.item for entry in history.entries if entry.is_secret and isinstance(entry.item, MessageItem))
    history.kept_images = contents.kept_images - {image.id for item in secrets for image in item.images}
    if contents.config:
        history.config = mask.config(msgspec.json.decode(contents.config, type=Config))
    return history


def _as_heard(item: Item, unplayed: dict[str, int]) -> Item:
    if item.id in unplayed and isinstance(item, MessageItem) and item.audio and item.audio.heard_samples is None:
        return item.with_audio(heard_samples=unplayed[item.id])
    return item


def said_samples(item: MessageItem) -> int:
    return item.audio.marks[-1][0] if item.audio and item.audio.marks else 0


def heard_samples(item: MessageItem) -> int:
    heard = item.audio.heard_samples if item.audio else None
    return said_samples(item) if heard is None else heard


def end_reason_of(header: RecordHeader) -> str:
    return header.end_reason or "worker_unavailable"


def hand_offs_of(history: History) -> list[Json]:
    """The agents that have taken the call over, in order."""
    found = ((each.at_ms, *each.process.rpartition("/")) for each in history.incidents if each.kind == "hand_off")
    return [{"name": name, "version": int(version), "at_ms": at_ms} for at_ms, name, _, version in found]
