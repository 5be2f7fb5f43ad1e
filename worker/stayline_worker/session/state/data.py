"""All that a session holds. The parts of its state machine share one `SessionData`."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.commands import AudioTiming
from stayline.domain.config import Config
from stayline.domain.errors import Problem
from stayline.domain.items import Item, item_id_of
from stayline.domain.limits import MAX_RETAINED_SPEECH_MS
from stayline.domain.record_events import RecordEvent, Sound, record_events_of
from stayline.domain.response_config import Origin
from stayline_worker.session.state.conversation import Conversation
from stayline_worker.session.state.held_images import HeldImages
from stayline_worker.session.state.held_turns import HeldTurns
from stayline_worker.session.state.input_buffer import BufferCheckpoint, InputAudioBuffer
from stayline_worker.session.state.recorder import Recorder
from stayline_worker.session.state.snapshot import Documents, State

_MAX_RETAINED_SAMPLES = MAX_RETAINED_SPEECH_MS * SAMPLES_PER_MS


class Rules(Protocol):
    """Lets the engine check and adjust settings, and the host decrypt keys. All methods are quick, and need no I/O."""

    def update(self, config: Config, runtime: dict[str, Any]) -> tuple[Config, dict[str, Any]]: ...

    def for_response(self, config: Config) -> Config: ...

    def decrypt(self, token: str) -> str: ...


class RetainedSpeech(NamedTuple):
    """Some of an item's speech, and its place among the session's retained speech."""

    position: int
    item_id: str
    pcm: bytes


class Changes(NamedTuple):
    """What a commit must store, besides the events."""

    state: State
    # The documents that changed, encoded, by name; and the items that did, by id, with None for a deleted one.
    documents: dict[str, bytes]
    items: dict[str, bytes | None]
    # Speech to retain for retrieved items, and the first position of it to keep.
    retained: list[RetainedSpeech]
    retention_floor: int
    # For the call's record.
    record_events: list[RecordEvent]
    sounds: list[Sound]
    # JPEGs by id: those that the session has begun to hold, with None for a dropped one; and those for the record.
    images: dict[str, bytes | None]
    recorded_images: dict[str, bytes | None]


def decode_documents(documents: Mapping[str, bytes]) -> Documents:
    """A document that is not stored has its default."""
    fields = (field for field in msgspec.structs.fields(Documents) if field.name in documents)
    return Documents(**{field.name: msgspec.json.decode(documents[field.name], type=field.type) for field in fields})


class SessionData:
    def __init__(
        self,
        rules: Rules,
        id_tag: str,
        documents: Documents,
        state: State,
        items: Iterable[Item],
        checkpoint: BufferCheckpoint,
        now_ms: int,
    ) -> None:
        self.rules, self.id_tag = rules, id_tag
        self.documents = documents
        self.state = state
        self.conversation = Conversation(items)
        self.input_buffer = InputAudioBuffer(checkpoint)
        self.held_turns = HeldTurns(state, documents, self.input_buffer)
        self.images = HeldImages()
        self.now_ms = now_ms
        # The silence that ended the caller's last turn. It is not stored.
        self.closing_silence_ms = 0
        # How often the settings have changed on this worker.
        self.updates = 0
        self.recorder = Recorder(state) if state.recording else None
        # What has yet to be committed, and the documents as they last were.
        self.events: list[events.Event] = []
        self.retained: list[RetainedSpeech] = []
        self.record_events: list[RecordEvent] = []
        self.voice_for_listeners = bytearray()
        self.stored_documents: dict[str, object] = {}

    @property
    def config(self) -> Config:
        return self.documents.config

    def configure(self, config: Config) -> None:
        """Take new settings, as the engine adjusts them. It may refuse them, and nothing has changed then."""
        self.documents.config, self.documents.runtime = self.rules.update(config, self.documents.runtime)
        self.updates += 1

    def set_call_state(self, call_state: dict[str, Any]) -> None:
        self.documents.config = msgspec.structs.replace(self.config, state=call_state)
        self.updates += 1

    @property
    def input_ms(self) -> int:
        """How much audio has come. A session that is loaded only to be closed has no input buffer."""
        return max(self.input_buffer.end, self.state.open_turn.scored) // SAMPLES_PER_MS

    def emit(self, *emitted: events.Event) -> None:
        for event in emitted:
            event.epoch = self.state.epoch
            settings = event.settings if isinstance(event, events.OfResponse) else None
            if settings and settings.out_of_band and settings.origin is Origin.SIDEBAND:
                event.to = events.SIDEBANDS
            self.record_events += record_events_of(event, self.now_ms)
        self.events += emitted

    def emit_unrecorded(self, *emitted: events.Event) -> None:
        noted = len(self.record_events)
        self.emit(*emitted)
        del self.record_events[noted:]

    def refuse_video(self, problem: Problem) -> None:
        """Frames keep coming, and the client is told only of the first."""
        if not self.state.has_refused_video:
            self.state.has_refused_video = True
            self.emit(events.Error(problem, to=events.CALLER))

    def overhear(self, pcm: bytes, timing: AudioTiming | None = None) -> None:
        """Give the caller's audio to the recording and to listeners, whatever becomes of it otherwise."""
        if self.recorder:
            self.recorder.hear(pcm, self.now_ms, timing)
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

    def retain(self, item_id: str, pcm: bytes) -> int | None:
        """Keep speech for a while, so that its item can be retrieved with it. Return the speech's position."""
        position, samples = self.state.retained_samples, len(pcm) // SAMPLE_BYTES
        if not 0 < samples <= _MAX_RETAINED_SAMPLES or self.config.streaming:
            return None
        self.retained.append(RetainedSpeech(position, item_id, pcm))
        self.state.retained_samples += samples
        return position

    @property
    def retention_floor(self) -> int:
        """The first position that is still kept."""
        return max(self.state.retained_samples - _MAX_RETAINED_SAMPLES, 0)

    def take_events(self) -> list[events.Event]:
        if voice := self.voice_for_listeners:
            self.events.insert(0, events.CallerVoice(bytes(voice), epoch=self.state.epoch, to=events.LISTENERS))
            voice.clear()
        taken, self.events = self.events, []
        return taken

    def take_changed_documents(self) -> dict[str, object]:
        documents, stored = msgspec.structs.asdict(self.documents), self.stored_documents
        if documents == stored:
            return {}
        changed = {
            name: copy.copy(value) for name, value in documents.items() if stored.get(name, msgspec.UNSET) != value
        }
        stored |= changed
        return changed

    def take_changes(self) -> Changes:
        documents = {name: msgspec.json.encode(value) for name, value in self.take_changed_documents().items()}
        retained, self.retained = self.retained, []
        noted, self.record_events = self.record_events, []
        sounds = self.recorder.take_sounds() if self.recorder else []
        noted += self.recorder.take_events() if self.recorder else []
        items = self.conversation.take_changes()
        images = self.images.take_changes(self.conversation, self.documents, may_drop=bool(items or documents))
        for_record = self.images.take_for_record()
        return Changes(self.state, documents, items, retained, self.retention_floor, noted, sounds, images, for_record)
