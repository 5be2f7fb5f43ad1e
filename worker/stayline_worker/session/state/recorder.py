"""Puts the two voices of a recorded call on one timeline.

The caller's audio is stored end to end, and `CallerGap` events say where silence goes between. On a phone or WebRTC
call the gateway says when the audio was spoken. A socket's audio has no such timing, and comes with jitter, in bursts
after an outage, or not at all while muted. So it gets a gap only where none can have been on its way.

The assistant's audio is stored as it is made, and `Played` events say when it was played: by the word of the gateway
that plays it out, or else by the playback clock. The archive cuts it once it is known how much was heard.
"""

from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.domain.commands import AudioTiming, Presence
from stayline.domain.record_events import CallerGap, Played, RecordEvent, RecordingPaused, Sound
from stayline_worker.session.state.snapshot import RecordingState, State

# Without timing, less than this is jitter: it makes no gap in either voice.
_JITTER_MS = 300
_JITTER = _JITTER_MS * SAMPLES_PER_MS
# A caller whose audio stays behind for this long is not catching up: some of it was lost.
_CATCH_UP_MS = 1500
# With timing, a sender whose clock is slow may fall this far behind, and a gap that shrinks to less than this was none.
_MIN_GAP = 80 * SAMPLES_PER_MS
# After a quiet moment, or at the end of a call, a longer gap may have had words in it.
_HARMLESS_GAP = 2000 * SAMPLES_PER_MS


class Recorder:
    def __init__(self, state: State) -> None:
        self._state = state
        self._recording = state.recording = state.recording or RecordingState()
        self._sounds: list[Sound] = []
        self._events: list[RecordEvent] = []
        self._heard = bytearray()
        # When audio last came. None while it may be held up on its way.
        self._audio_ms: int | None = None
        self._behind_since_ms: int | None = None
        self._has_lost_audio = False

    def _position_at(self, age_ms: int) -> int:
        return age_ms * SAMPLES_PER_MS + self._recording.lead

    def _behind(self, age_ms: int) -> int:
        """How long before that age the caller's side ends."""
        return self._position_at(age_ms) - self._recording.caller_end - self._recording.gaps

    # The caller

    def position_before_end(self, samples: int) -> int:
        """In the caller's stored audio."""
        return max(self._recording.caller_end - samples, 0)

    def hear(self, pcm: bytes, now_ms: int, timing: AudioTiming | None = None) -> None:
        recording, samples = self._recording, len(pcm) // SAMPLE_BYTES
        if recording.has_left_quietly:
            recording.has_left_quietly = False
            recording.lacks_sound |= self._behind(timing.spoken_at_ms if timing else now_ms) > _HARMLESS_GAP
        if timing:
            self._follow_timing(timing, now_ms)
        elif samples and not recording.is_timed:
            self._follow_arrival(samples, now_ms)
        self._heard += bytes(len(pcm)) if recording.is_paused else pcm
        recording.caller_end += samples

    def _follow_timing(self, timing: AudioTiming, now_ms: int) -> None:
        recording, behind = self._recording, self._behind(timing.spoken_at_ms)
        recording.is_timed = True
        recording.lacks_sound |= timing.follows_loss
        if behind > 0:
            if timing.kind == "gap" or (timing.kind == "drift" and behind > _MIN_GAP and not self._is_in_speech):
                self._add_gap(behind, now_ms)
            return
        if timing.kind == "catch_up":
            excess = max(-behind, recording.last_gap) if recording.last_gap + behind < _MIN_GAP else -behind
            self._shorten_gaps(min(excess, recording.gaps), now_ms)
        recording.lead += max(-self._behind(timing.spoken_at_ms), 0)

    def _follow_arrival(self, samples: int, now_ms: int) -> None:
        recording, behind = self._recording, self._behind(now_ms) - samples
        was_muted = self._audio_ms is not None and now_ms - self._audio_ms > _JITTER_MS
        if behind < 0:
            recording.lead -= behind
        elif not recording.caller_end or (behind > _JITTER and (was_muted or self._has_lost_audio)):
            self._add_gap(behind, now_ms)
        self._audio_ms, self._has_lost_audio = now_ms, False

    def _add_gap(self, samples: int, now_ms: int) -> None:
        self._flush()
        self._recording.gaps += samples
        self._recording.last_gap = samples
        self._events.append(CallerGap(now_ms, self._recording.caller_end, samples))

    def _shorten_gaps(self, samples: int, now_ms: int) -> None:
        """Each frame of a burst does this, so they share an event."""
        self._recording.gaps -= samples
        self._recording.last_gap = max(self._recording.last_gap - samples, 0)
        if self._events and isinstance(last := self._events[-1], CallerGap) and last.samples < 0:
            self._events.pop()
            samples -= last.samples
        if samples:
            self._events.append(CallerGap(now_ms, self._recording.caller_end, -samples))

    @property
    def _is_in_speech(self) -> bool:
        return self._state.open_turn.speech is not None

    def note_stall(self) -> None:
        self._audio_ms = self._behind_since_ms = None

    def note_quiet(self, now_ms: int) -> None:
        """No input is on its way to the worker."""
        self._audio_ms = now_ms if self._audio_ms is None else self._audio_ms
        if self._behind(now_ms) <= _JITTER:
            self._behind_since_ms = None
        elif self._behind_since_ms is None:
            self._behind_since_ms = now_ms
        elif now_ms - self._behind_since_ms >= _CATCH_UP_MS and not self._is_in_speech:
            self._behind_since_ms, self._has_lost_audio = None, True

    def note_presence(self, presence: Presence) -> None:
        """No phone or peer connection sends again what was said between two connections."""
        recording = self._recording
        if recording.is_timed and (presence.gateway or presence.is_quiet):
            recording.is_timed, recording.has_left_quietly = False, presence.is_quiet
            recording.lacks_sound |= not presence.is_quiet

    def close(self, now_ms: int, *, is_phone_call: bool) -> None:
        """A phone's caller is on the line to the end, even without a stream. In a transfer the carrier has them."""
        recording, line, behind = self._recording, self._state.line, self._behind(now_ms)
        is_on_line, is_with_carrier = is_phone_call or self._state.attached, line.actions != line.actions_at_connection
        if (recording.is_timed or recording.has_left_quietly) and is_on_line and behind > 0:
            self._add_gap(behind, now_ms)
            recording.lacks_sound |= is_phone_call and behind > _HARMLESS_GAP and not is_with_carrier

    def pause(self, is_paused: bool, now_ms: int) -> None:
        """The caller's audio is not stored meanwhile. The archive silences the assistant's, which is made early."""
        if is_paused != self._recording.is_paused:
            self._recording.is_paused = is_paused
            self._events.append(RecordingPaused(now_ms, is_paused, self._position_at(now_ms)))

    # The assistant

    def say(self, item_id: str, offset: int, pcm: bytes) -> None:
        self._sounds.append(Sound(offset, pcm, item_id))

    def note_played(self, item_id: str, offset: int, at_ms: int) -> None:
        """A gateway's word on where its playout has begun anew."""
        self._events.append(Played(at_ms, item_id, offset, self._position_at(at_ms)))

    def follow_playback(self, now_ms: int) -> None:
        """Note where playback begins anew while its clock advances to `now_ms`, unless a gateway will tell."""
        if self._state.playout or not self._state.is_playing:
            return
        recording, clock = self._recording, self._state.playback
        age, until, played = clock.as_of_ms * SAMPLES_PER_MS, now_ms * SAMPLES_PER_MS, clock.played
        for clip in clock.clips:
            played -= (offset := min(played, clip.samples))
            if (samples := min(clip.samples - offset, until - age)) > 0:
                item_id, next_offset, next_age = recording.unbroken
                if (item_id, next_offset) != (clip.item_id, offset) or age - next_age > _JITTER:
                    self._events.append(Played(age // SAMPLES_PER_MS, clip.item_id, offset, age + recording.lead))
                    next_age = age
                recording.unbroken, age = (clip.item_id, offset + samples, next_age + samples), age + samples

    # For a commit

    def take_events(self) -> list[RecordEvent]:
        taken, self._events = self._events, []
        return taken

    def take_sounds(self) -> list[Sound]:
        """The last sound is an empty one, which tells the archive how long the caller's side is."""
        self._flush()
        taken, self._sounds = self._sounds, []
        return [*taken, Sound(self._recording.caller_end, b"")] if taken else []

    def _flush(self) -> None:
        if self._heard:
            start = self._recording.caller_end - len(self._heard) // SAMPLE_BYTES
            self._sounds.append(Sound(start, bytes(self._heard)))
            self._heard.clear()
