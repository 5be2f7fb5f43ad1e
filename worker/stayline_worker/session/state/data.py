"""All that a session has, which the parts of its state machine share."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS, formats
from stayline.domain import events
from stayline.domain.config import Config
from stayline.domain.items import Item, item_id_of
from stayline.domain.limits import MAX_HELD_MS, MAX_HELD_TURNS, MAX_RECORDED_MS
from stayline_worker.session.state.conversation import Conversation
from stayline_worker.session.state.snapshot import Notes, State, Turn
from stayline_worker.session.state.tape import Tape

_MAX_RECORDED_SAMPLES = MAX_RECORDED_MS * SAMPLES_PER_MS


class Recorded(NamedTuple):
    """Some of an item's speech, and its place in the session's recording."""

    position: int
    item_id: str
    pcm: bytes


def digest_of(upload: bytes) -> str:
    return hashlib.sha256(upload).hexdigest()[:24]


class Call:
    def __init__(self, id_tag: str, notes: Notes, state: State, items: Iterable[Item], tape: Tape, now_ms: int) -> None:
        self.id_tag = id_tag
        self.notes = notes
        self.state = state
        self.conversation = Conversation(items)
        self.tape = tape
        # The audio of the turns that came inside items, by digest. Like the tape, it is rebuilt from the input.
        self.uploads: dict[str, bytes] = {}
        self.now_ms = now_ms
        # What has yet to be committed.
        self.events: list[events.Event] = []
        self.recorded: list[Recorded] = []

    @property
    def config(self) -> Config:
        return self.notes.config

    def emit(self, *said: events.Event) -> None:
        for event in said:
            event.epoch = self.state.epoch
        self.events += said

    def new_id(self, kind: str) -> str:
        while True:
            self.state.ids_issued += 1
            issued = f"{kind}_{self.id_tag}_{self.state.ids_issued}"
            # A client may have taken it for an item of its own.
            if issued not in self.conversation and item_id_of(issued) not in self.conversation:
                return issued

    # The recording

    def record(self, item_id: str, pcm: bytes) -> int | None:
        """Keep speech for a while, so that its item can be retrieved with it. Return where it begins."""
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

    # Held audio

    def audio_of(self, turn: Turn) -> bytes:
        if turn.upload:
            return formats.convert(self.uploads[turn.upload.digest], turn.upload.format, formats.NATIVE)
        return self.tape.read(turn.start, turn.end)

    @property
    def oldest_needed(self) -> int:
        """The first sample of the tape that a successor would need."""
        state = self.state
        oldest = next((turn.start for turn in state.turns if not turn.upload), state.listening.open_start)
        return min(oldest, state.feed.fed) if self.config.streaming else oldest

    @property
    def holds_too_much(self) -> bool:
        if not (turns := self.state.turns):
            return False
        held = self.tape.end - self.oldest_needed + sum(turn.end for turn in turns if turn.upload)
        return len(turns) >= MAX_HELD_TURNS or held >= MAX_HELD_MS * SAMPLES_PER_MS

    def release_audio(self) -> None:
        """Let go of the audio that nothing is waiting for."""
        state = self.state
        if state.closed:
            return  # A session that is only taken up to be closed has no tape.
        turns = state.turns
        turns[:] = [turn for turn in turns if turn.awaits_transcript or turn.awaits_answer]
        # A turn that nobody has asked an answer to must not hold up the input for ever.
        answered = state.response.last_turn if state.response else 0
        while self.holds_too_much and not turns[0].awaits_transcript and turns[0].number > answered:
            del turns[0]
        for digest in self.uploads.keys() - {turn.upload.digest for turn in turns if turn.upload}:
            del self.uploads[digest]
        self.tape.forget_before(self.oldest_needed)
