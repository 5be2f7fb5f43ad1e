"""Turns that the server finds: by the detector's scores, by the engine's judgement of a pause, and by timers."""

from collections.abc import Iterable
from typing import NamedTuple

from stayline import events
from stayline.audio import SAMPLES_PER_MS
from stayline.config import Eagerness, SemanticVad, TurnDetection
from stayline_worker.engine import FRAME_SAMPLES, Judgement
from stayline_worker.session import listening, playback
from stayline_worker.session.call import Call
from stayline_worker.session.responses import Responses
from stayline_worker.session.stream import Stream
from stayline_worker.session.turns import MAX_TURN_SAMPLES, Turns

# How much longer than the closing silence the microphone may send nothing before the turn ends.
MUTE_GRACE_MS = 1000
# A pause of this length is worth the engine's judgement. Most gaps between words are shorter.
PAUSE_MS = 300


class _Patience(NamedTuple):
    # How sure the engine must be that the speaker has finished, and the longest silence if it is not.
    certainty: float
    longest_ms: int


_PATIENCE: dict[Eagerness, _Patience] = {
    "low": _Patience(0.7, 8000),
    "medium": _Patience(0.5, 4000),
    "auto": _Patience(0.5, 4000),
    "high": _Patience(0.3, 2000),
}


class Pause(NamedTuple):
    """The open turn, up to where its speaker fell silent."""

    start: int
    quiet_since: int


class Detection:
    def __init__(self, call: Call, turns: Turns, stream: Stream, responses: Responses) -> None:
        self._stream = stream
        self._call = call
        self._turns = turns
        self._responses = responses
        self._open = call.state.listening
        # Neither is stored: a successor asks for the judgement again, and starts its timers afresh.
        self._judged: tuple[Pause, Judgement] | None = None
        self._last_audio_ms = call.now_ms

    @property
    def _vad(self) -> TurnDetection | None:
        return None if self._call.state.closed else self._call.config.detection

    # Scores

    def unscored_audio(self) -> bytes:
        """Whole frames for the speech detector. Score them before giving the core any command but audio."""
        if self._vad is None:
            return b""
        tape, start = self._call.tape, self._open.scored
        return tape.read(start, tape.end - (tape.end - start) % FRAME_SAMPLES)

    def receive_scores(self, scores: Iterable[float]) -> None:
        """Take the detector's verdict on what `unscored_audio` returned."""
        if (vad := self._vad) is None:
            return
        turn = self._open
        for score in scores:
            edge = listening.step(turn, vad, score, self._closing_silence_ms(vad))
            if edge is listening.Edge.STARTED:
                self._begin_speech(vad)
            elif edge is listening.Edge.STOPPED or turn.scored - turn.open_start >= MAX_TURN_SAMPLES:
                self._end_speech(vad, turn.scored)
            elif not turn.run and self._idle_left_ms(vad, turn.scored) == 0:
                self._time_out(vad, turn.scored)
        self._call.release_audio()

    def _begin_speech(self, vad: TurnDetection) -> None:
        call, config = self._call, self._call.config
        self._open.idle_from = None
        self._turns.begin_speech(self._open.open_start)
        if not vad.interrupt_response:
            return
        if config.duplex and self._turns.assistant_has_floor:
            reason, overlap_ms = "server_vad_speech_started", self._open.overlap_ms
            call.emit(events.OverlapDecided(config.overlap_policy, "barge_in", reason, True, overlap_ms, overlap_ms))
        if self._responses.interrupt("turn_detected") and self._open.speech:
            self._open.speech.interrupts = True

    def _end_speech(self, vad: TurnDetection, end: int) -> None:
        call = self._call
        if not call.config.keeps_turns:
            if speech := self._open.speech:
                call.emit(events.SpeechStopped(speech.item_id, end // SAMPLES_PER_MS))
            listening.restart(self._open, end)
            return
        judgement = self._judgement
        transcript = call.notes.hinted or (judgement.transcript if judgement else None)
        self._turns.end_turn(end, transcript=transcript, answer=vad.create_response and not call.config.streaming)
        if vad.create_response and call.config.streaming:
            self._stream.await_answer()  # The model has heard the silence too, and needs no telling.

    # Pauses

    @property
    def _pause(self) -> Pause | None:
        speech = self._open.speech
        return Pause(self._open.open_start, speech.quiet_since) if speech and speech.quiet_since is not None else None

    @property
    def _judgement(self) -> Judgement | None:
        return self._judged[1] if self._judged and self._judged[0] == self._pause else None

    def _patience(self, vad: TurnDetection | None) -> _Patience | None:
        """None if silence alone decides, which is also what an engine that cannot judge leaves us with."""
        judges = self._call.config.capabilities.judges_turns
        return _PATIENCE[vad.eagerness] if judges and isinstance(vad, SemanticVad) else None

    def _closing_silence_ms(self, vad: TurnDetection) -> int:
        patience, judgement = self._patience(vad), self._judgement
        if patience is None or self._pause is None or (judgement and judgement.finished >= patience.certainty):
            return vad.silence_duration_ms
        return patience.longest_ms

    def due_judgement(self) -> Pause | None:
        """The pause that the engine should be judging. Speech that goes on withdraws it."""
        pause = self._pause
        if pause is None or self._patience(self._vad) is None or self._judgement:
            return None
        return pause if self._open.scored - pause.quiet_since >= PAUSE_MS * SAMPLES_PER_MS else None

    def audio_before(self, pause: Pause) -> bytes:
        return self._call.tape.read(pause.start, pause.quiet_since + PAUSE_MS * SAMPLES_PER_MS)

    def receive_judgement(self, pause: Pause, judgement: Judgement) -> None:
        if (vad := self._vad) and pause == self._pause:
            self._judged = (pause, judgement)
            if self._open.scored - pause.quiet_since >= self._closing_silence_ms(vad) * SAMPLES_PER_MS:
                self._end_speech(vad, self._open.scored)
                self._call.release_audio()

    # Timers. Input is timed in samples, so the clock counts only from the moment that no more of them come.

    def note_audio(self) -> None:
        """Audio has come, or could not have: either way the microphone has not been mute until now."""
        self._last_audio_ms = self._call.now_ms

    def advance(self) -> None:
        state, turn, vad = self._call.state, self._open, self._vad
        if not (vad and vad.idle_timeout_ms) or turn.speech or state.response or playback.unplayed_ms(state.playback):
            turn.idle_from = None
        elif turn.idle_from is None:
            turn.idle_from = self._call.tape.end
            self.note_audio()

    def deadline_ms(self) -> int | None:
        """When to call `receive_quiet`, unless audio comes first."""
        call, vad = self._call, self._vad
        if vad is None or not call.state.attached:
            return None
        if self._open.speech:
            return self._last_audio_ms + self._closing_silence_ms(vad) + MUTE_GRACE_MS
        if (left_ms := self._idle_left_ms(vad, call.tape.end)) is not None:
            return self._last_audio_ms + left_ms
        if vad.idle_timeout_ms and not call.state.response:
            return call.now_ms + playback.unplayed_ms(call.state.playback) + 1  # The idle timer starts then.
        return None

    def receive_quiet(self) -> None:
        """The client is attached and has sent no audio. Act if it has been so for long enough."""
        call, vad, deadline_ms = self._call, self._vad, self.deadline_ms()
        if vad and deadline_ms is not None and call.now_ms >= deadline_ms:
            if self._open.speech:
                self._end_speech(vad, call.tape.end)
            else:
                self._time_out(vad, call.tape.end)

    def _idle_left_ms(self, vad: TurnDetection, position: int) -> int | None:
        if not vad.idle_timeout_ms or self._open.idle_from is None:
            return None
        return max(vad.idle_timeout_ms - (position - self._open.idle_from) // SAMPLES_PER_MS, 0)

    def _time_out(self, vad: TurnDetection, end: int) -> None:
        call, turn = self._call, self._open
        assert turn.idle_from is not None
        item_id = call.new_id("item")
        call.emit(events.IdleTimedOut(item_id, turn.idle_from // SAMPLES_PER_MS, end // SAMPLES_PER_MS))
        turn.idle_from = None
        self._turns.end_turn(end, transcript="", item_id=item_id)
        if vad.create_response and not call.config.streaming:
            self._responses.answer(after_silence=True)
