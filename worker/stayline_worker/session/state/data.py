"""All that a session holds. The parts of its state machine share one `SessionData`."""

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.config import Config
from stayline.domain.facts import Fact, Sound
from stayline.domain.items import Item, item_id_of
from stayline.domain.limits import MAX_RECORDED_MS
from stayline_worker.session.state.chronicle import facts_of
from stayline_worker.session.state.conversation import Conversation
from stayline_worker.session.state.held_turns import HeldTurns
from stayline_worker.session.state.recorder import Recorder
from stayline_worker.session.state.snapshot import Notes, State
from stayline_worker.session.state.tape import Tape

_MAX_RECORDED_SAMPLES = MAX_RECORDED_MS * SAMPLES_PER_MS


class Recorded(NamedTuple):
    """Some of an item's speech, and its place in the session's recording."""

    position: int
    item_id: str
    pcm: bytes


class Changes(NamedTuple):
    """What a commit must store, besides the events."""

    state: State
    # The notes that changed, encoded, by name; and the items that did, by id, with None for a deleted one.
    notes: dict[str, bytes]
    items: dict[str, bytes | None]
    # Speech to add to the recording, and the first position of it to keep.
    recorded: list[Recorded]
    recording_floor: int
    # For the call's record.
    facts: list[Fact]
    sounds: list[Sound]


def decode_notes(documents: Mapping[str, bytes]) -> Notes:
    """A note that an earlier release did not store has its default."""
    fields = (field for field in msgspec.structs.fields(Notes) if field.name in documents)
    return Notes(**{field.name: msgspec.json.decode(documents[field.name], type=field.type) for field in fields})


class SessionData:
    def __init__(self, id_tag: str, notes: Notes, state: State, items: Iterable[Item], tape: Tape, now_ms: int) -> None:
        self.id_tag = id_tag
        self.notes = notes
        self.state = state
        self.conversation = Conversation(items)
        self.tape = tape
        self.held_turns = HeldTurns(state, notes, tape)
        self.now_ms = now_ms
        # The silence that ended the caller's last turn. It is not stored.
        self.closing_silence_ms = 0
        self.recorder = Recorder(state) if state.recording else None
        # What has yet to be committed, and the notes as they last were.
        self.events: list[events.Event] = []
        self.recorded: list[Recorded] = []
        self.facts: list[Fact] = []
        self.voice_for_listeners = bytearray()
        self.stored_notes: dict[str, object] = {}

    @property
    def config(self) -> Config:
        return self.notes.config

    @property
    def input_ms(self) -> int:
        """How much audio has come. A session that is loaded only to be closed has no tape."""
        return max(self.tape.end, self.state.open_turn.scored) // SAMPLES_PER_MS

    def emit(self, *emitted: events.Event) -> None:
        for event in emitted:
            event.epoch = self.state.epoch
            if isinstance(event, events.OfResponse) and event.settings.by_guest and event.settings.out_of_band:
                event.to = events.GUESTS
            self.facts += facts_of(event, self.now_ms)
        self.events += emitted

    def overhear(self, pcm: bytes) -> None:
        """Give the caller's audio to the recording and to listeners, whatever becomes of it otherwise."""
        if self.recorder and pcm:
            self.recorder.hear(pcm, self.now_ms)
        if self.state.listened:
            self.voice_for_listeners += pcm

    def new_id(self, kind: str) -> str:
        while True:
            self.state.ids_issued += 1
            issued = f"{kind}_{self.id_tag}_{self.state.ids_issued}"
            # A client may have chosen the same id for an item of its own.
            if issued not in self.conversation and item_id_of(issued) not in self.conversation:
                return issued

    def raise_epoch(self) -> None:
        """Make all speech stale that is still on its way to the client."""
        self.state.epoch += 1

    def count_stale(self, count: int) -> None:
        self.state.stale_output_dropped += count

    def signal(self, turn_state: events.TurnState | None) -> None:
        self.state.signalled = turn_state

    def record(self, item_id: str, pcm: bytes) -> int | None:
        """Keep speech for a while, so that its item can be retrieved with it. Return its position in the recording."""
        position, samples = self.state.recorded_samples, len(pcm) // SAMPLE_BYTES
        if not 0 < samples <= _MAX_RECORDED_SAMPLES or self.config.streaming:
            return None
        self.recorded.append(Recorded(position, item_id, pcm))
        self.state.recorded_samples += samples
        return position

    @property
    def recording_floor(self) -> int:
        """The first position that is still kept."""
        return max(self.state.recorded_samples - _MAX_RECORDED_SAMPLES, 0)

    def take_events(self) -> list[events.Event]:
        if voice := self.voice_for_listeners:
            self.events.insert(0, events.CallerVoice(bytes(voice), epoch=self.state.epoch, to=events.LISTENERS))
            voice.clear()
        taken, self.events = self.events, []
        return taken

    def take_changed_notes(self) -> dict[str, object]:
        notes, stored = msgspec.structs.asdict(self.notes), self.stored_notes
        if notes == stored:
            return {}
        changed = {name: copy.copy(value) for name, value in notes.items() if stored.get(name, msgspec.UNSET) != value}
        stored |= changed
        return changed

    def take_changes(self) -> Changes:
        notes = {name: msgspec.json.encode(value) for name, value in self.take_changed_notes().items()}
        recorded, self.recorded = self.recorded, []
        noted, self.facts = self.facts, []
        sounds = self.recorder.take_sounds() if self.recorder else []
        return Changes(
            self.state, notes, self.conversation.take_changes(), recorded, self.recording_floor, noted, sounds
        )
