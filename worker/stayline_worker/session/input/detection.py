"""Turns that the server finds: by the detector's scores, by the engine's judgement of a pause, and by timers.

A client stops its playback at `speech_started`. So where the session asks for it, speech over the assistant's is
*withheld*: nobody is told of it until it has shown itself to be more than a backchannel, and if it is no more, ever.
"""

from collections.abc import Iterable

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.backchannels import is_backchannel
from stayline.domain.config import SemanticVad, TurnDetection
from stayline_worker.engine import FRAME_SAMPLES, Judgement, Request
from stayline_worker.session.input.pauses import Excerpt, Pauses
from stayline_worker.session.input.stream import Stream
from stayline_worker.session.input.turns import MAX_TURN_SAMPLES, Turns
from stayline_worker.session.output import heard
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state import open_turn, playback
from stayline_worker.session.state.data import Call
from stayline_worker.session.state.snapshot import Speech

# How much longer than the closing silence the microphone may send nothing before the turn ends.
MUTE_GRACE_MS = 1000
# Speech that comes sooner than this into a reply is more likely the caller going on than going along.
_SETTLED_REPLY_MS = 1000


class Detection:
    def __init__(self, call: Call, turns: Turns, stream: Stream, responses: Responses) -> None:
        self._stream = stream
        self._call = call
        self._turns = turns
        self._responses = responses
        self._open = call.state.listening
        self.pauses = Pauses(call)
        # A successor starts its timers afresh.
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
            edge = open_turn.step(turn, vad, score, self.pauses.closing_silence_ms(vad))
            if edge is open_turn.Edge.STARTED:
                self._begin_speech(vad)
            elif edge is open_turn.Edge.STOPPED or turn.scored - turn.open_start >= MAX_TURN_SAMPLES:
                self._end_speech(vad, turn.scored)
            elif turn.speech and turn.speech.withheld:
                self._weigh_overlap(vad, turn.speech)
            elif not turn.run and self._idle_left_ms(vad, turn.scored) == 0:
                self._time_out(vad, turn.scored)
        self._call.release_audio()

    def _begin_speech(self, vad: TurnDetection) -> None:
        self._open.idle_from = None
        speech = self._turns.begin_speech(self._open.open_start, withheld=self._may_be_backchannel(vad))
        if speech.withheld:
            speech.voiced_ms = max(vad.min_speech_duration_ms, 1)
        else:
            self._take_floor(vad, speech, "server_vad_speech_started")

    def _take_floor(self, vad: TurnDetection, speech: Speech, reason: str) -> None:
        call, config = self._call, self._call.config
        self._turns.announce_speech()
        if not vad.interrupt_response:
            return
        if config.duplex and self._turns.assistant_has_floor:
            overlap_ms = self._open.overlap_ms
            call.emit(events.OverlapDecided(config.overlap_policy, "barge_in", reason, True, overlap_ms, overlap_ms))
        speech.interrupts = self._responses.interrupt("turn_detected")

    def _end_speech(self, vad: TurnDetection, end: int) -> None:
        call, speech, judgement = self._call, self._open.speech, self.pauses.judgement
        if speech and speech.withheld:
            if judgement and _is_backchannel(judgement):
                self._pass_over(speech, end)
                return
            self._take_floor(vad, speech, "long_overlap_speech")
        if not call.config.keeps_turns:
            if speech:
                call.emit(events.SpeechStopped(speech.item_id, end // SAMPLES_PER_MS))
            open_turn.restart(self._open, end)
            return
        pause = self.pauses.present if self.pauses.present == self.pauses.due() else None
        transcript = call.notes.hinted or (judgement.transcript if judgement else None)
        self._turns.end_turn(end, transcript=transcript, answer=vad.create_response and not call.config.streaming)
        if pause and (turn := self._turns.due_transcription()) and turn.start == pause.start and not turn.upload:
            self.pauses.hand_on(pause, turn)
        if vad.create_response and call.config.streaming:
            self._stream.await_answer()  # The model has heard the silence too, and needs no telling.

    # Speech over the assistant's

    def _may_be_backchannel(self, vad: TurnDetection) -> bool:
        call, config = self._call, self._call.config
        wanted = isinstance(vad, SemanticVad) or (config.duplex and config.overlap_policy == "auto")
        if not (wanted and config.capabilities.judges_turns and self._turns.assistant_has_floor) or config.streaming:
            return False
        return heard.progress(call, heard.speaking(call) or "").played_ms >= _SETTLED_REPLY_MS

    def _weigh_overlap(self, vad: TurnDetection, speech: Speech) -> None:
        config = self._call.config
        speech.voiced_ms += FRAME_SAMPLES // SAMPLES_PER_MS if speech.quiet_since is None else 0
        # A "yes" that meets the end of a question is its answer.
        if speech.voiced_ms >= config.overlap_barge_in_ms or not self._turns.assistant_has_floor:
            self._take_floor(vad, speech, "long_overlap_speech")
        elif speech.voiced_ms >= config.overlap_short_ack_ms:
            self.pauses.sample_overlap()

    def _pass_over(self, speech: Speech, end: int) -> None:
        call, policy, length_ms = self._call, self._call.config.overlap_policy, speech.voiced_ms
        if call.config.duplex:
            call.emit(events.OverlapDecided(policy, "listen", "short_ack_transcript", False, length_ms, length_ms))
        call.notes.hinted = ""
        open_turn.restart(self._open, end)

    # Before the turn has ended

    def audio_of(self, excerpt: Excerpt) -> bytes:
        return self._call.tape.read(excerpt.start, excerpt.end)

    def receive_judgement(self, excerpt: Excerpt, judgement: Judgement) -> None:
        vad, speech, turn = self._vad, self._open.speech, self._turns.due_transcription()
        if excerpt != self.pauses.due():
            return
        if turn and self.pauses.stands_for(turn):
            self.pauses.take_back()
            if judgement.transcript is not None:
                self._turns.receive_transcript(turn.number, judgement.transcript)
        elif vad and speech:
            self.pauses.receive(excerpt, judgement)
            if speech.withheld and not _is_backchannel(judgement):
                self._take_floor(vad, speech, "overlap_transcript")
            closing = self.pauses.closing_silence_ms(vad) * SAMPLES_PER_MS
            if speech.quiet_since is not None and self._open.scored - speech.quiet_since >= closing:
                self._end_speech(vad, self._open.scored)
                self._call.release_audio()

    def due_rehearsal(self) -> Excerpt | None:
        """The pause at which the engine should begin the reply that it will be asked for if the turn ends there."""
        call, vad, speech, judgement = self._call, self._vad, self._open.speech, self.pauses.judgement
        if not (vad and vad.create_response and speech and judgement and judgement.transcript is not None):
            return None
        is_plain = not (call.notes.typed or call.notes.hinted or call.state.turns or speech.withheld)
        return (
            self.pauses.present
            if is_plain and self._responses.may_foresee and not self.pauses.sounds_unfinished
            else None
        )

    def rehearsal(self) -> Request:
        speech, judgement = self._open.speech, self.pauses.judgement
        assert speech is not None
        assert judgement is not None
        return self._responses.foreseen(judgement.transcript, after_interruption=speech.interrupts)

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
            return self._last_audio_ms + self.pauses.closing_silence_ms(vad) + MUTE_GRACE_MS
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


def _is_backchannel(judgement: Judgement) -> bool:
    return judgement.is_mumble or (judgement.transcript is not None and is_backchannel(judgement.transcript))
