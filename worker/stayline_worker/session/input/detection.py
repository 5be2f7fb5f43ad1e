"""Turns that the server finds: by the detector's scores, by the engine's judgement of a pause, and by timers.

A client stops its playback at `speech_started`. So where the session asks for it, speech over the assistant's is
*withheld*: nobody is told of it until it has shown itself to be more than a backchannel, and if it is only that, never.
Speech over a response that is not interruptible is withheld too, and its turn stays open until that has been played.
"""

from collections.abc import Iterable

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.config import SemanticVad, TurnDetection
from stayline.domain.response_config import Origin
from stayline.language.backchannels import is_backchannel, opens_interruption
from stayline_worker.engine import FRAME_SAMPLES, Judgement, Request
from stayline_worker.session.input.pauses import Pauses
from stayline_worker.session.input.stream import EngineStream
from stayline_worker.session.input.turns import MAX_TURN_SAMPLES, Turns
from stayline_worker.session.needs import FollowSpeech, JudgeExcerpt, ScoreAudio, Speculate, TranscribeTurn, Utterance
from stayline_worker.session.output import fillers, heard, playout, requests, turn_taking
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import confirming, pending_call
from stayline_worker.session.state import foreground, playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.open_turn import Edge
from stayline_worker.session.state.phases import TurnPhase

# How much longer than the closing silence the microphone may send nothing before the turn ends.
MUTE_GRACE_MS = 1000
# Speech that comes sooner than this into a reply is more likely the rest of the caller's turn than a backchannel.
_SETTLED_REPLY_MS = 1000
# Speech that is longer than this is seldom a backchannel. A gateway that plays the reply out stops while it is judged.
_HOLD_AFTER_MS = 320
# A client that plays the reply itself stops only at the verdict. So that is sought as soon as a word may be complete.
_GLANCE_AFTER_MS = 256
# How often to look whether a turn that is kept open may end.
_RECHECK_MS = 100


class Detection:
    def __init__(self, data: SessionData, turns: Turns, stream: EngineStream, responses: Responses) -> None:
        self._stream = stream
        self._data = data
        self._turns = turns
        self._responses = responses
        self._open = data.state.open_turn
        self.pauses = Pauses(data)
        # A successor starts its timers afresh.
        self._last_audio_ms = data.now_ms

    @property
    def _vad(self) -> TurnDetection | None:
        return None if self._data.state.closed else self._data.config.detection

    @property
    def _must_wait(self) -> bool:
        return self._open.is_withheld and heard.is_uninterruptible(self._data)

    # Scores

    def unscored_audio(self, _: ScoreAudio) -> bytes:
        if self._vad is None:
            return b""
        input_buffer, start = self._data.input_buffer, self._open.scored
        return input_buffer.read(start, input_buffer.end - (input_buffer.end - start) % FRAME_SAMPLES)

    def receive_scores(self, _: ScoreAudio, scores: Iterable[float]) -> None:
        if (vad := self._vad) is None:
            return
        turn = self._open
        for score in scores:
            edge = turn.receive_score(vad, self._in_foreground(score), self.pauses.closing_silence_ms(vad))
            if edge is Edge.STARTED:
                self._begin_speech(vad)
            elif (edge is Edge.STOPPED and not self._must_wait) or turn.scored - turn.open_start >= MAX_TURN_SAMPLES:
                self._end_speech(vad, turn.scored)
            elif turn.is_withheld:
                self._weigh_overlap(vad)
            elif not turn.run and self._idle_left_ms(vad, turn.scored) == 0:
                self._time_out(vad, turn.scored)
        self._turns.following.advance()
        self._data.held_turns.release_audio()

    def _in_foreground(self, score: float) -> float:
        data, start = self._data, self._open.scored
        if not foreground.is_in_effect(data.config):
            return score
        frame, has_floor = data.input_buffer.read(start, start + FRAME_SAMPLES), heard.assistant_has_floor(data)
        return data.state.foreground.weigh(score, frame, data.config, assistant_has_floor=has_floor)

    def _begin_speech(self, vad: TurnDetection) -> None:
        if self._may_be_backchannel(vad) or heard.is_uninterruptible(self._data):
            pending_call.note_speech(self._data)
            self._open.move("overlap", self._data.new_id("item"))
            if self._data.config.capabilities.judges_turns:
                self._open.note_speech(voiced_ms=max(vad.min_speech_duration_ms, 1))
        else:
            self._turns.begin_speech(self._open.open_start)
            self._take_floor(vad, "server_vad_speech_started")

    def _take_floor(self, vad: TurnDetection, reason: str) -> None:
        """The caller is speaking in earnest: tell the client, and interrupt the assistant if the settings say so."""
        data, config = self._data, self._data.config
        self._turns.announce_withheld()
        if not vad.interrupt_response or heard.is_uninterruptible(data):
            return
        if turn_taking.awaits_person(data) and turn_taking.holds_response(data):
            return
        if config.duplex and heard.assistant_has_floor(data):
            overlap_ms = self._open.overlap_ms
            data.emit(events.OverlapDecided(config.overlap_policy, "barge_in", reason, True, overlap_ms, overlap_ms))
        self._open.note_speech(interrupts=self._responses.interrupt("turn_detected"))

    def _end_speech(self, vad: TurnDetection, end: int) -> None:
        data, speech, judgement = self._data, self._open.speech, self.pauses.judgement
        if speech and speech.withheld:
            if judgement and _is_backchannel(judgement):
                self._ignore_backchannel(speech.voiced_ms, end)
                return
            self._take_floor(vad, "long_overlap_speech")
        if not data.config.keeps_turns:
            if speech:
                data.emit(events.SpeechStopped(speech.item_id, end // SAMPLES_PER_MS))
            self._open.restart(end)
            return
        pause = self.pauses.in_progress
        transcript = data.documents.hinted or (judgement.transcript if judgement and not judgement.is_draft else None)
        heard_as = judgement.language if judgement and not data.documents.hinted else None
        answer = vad.create_response and not data.config.streaming
        self._turns.end_turn(end, transcript=transcript, heard_as=heard_as, answer=answer)
        if pause and (turn := self._turns.due_transcription()) and turn.start == pause.start and not turn.upload:
            self.pauses.transcribe_with(pause, turn)
        if vad.create_response and data.config.streaming:
            self._stream.await_answer()  # A streaming model has heard the silence too, so it gets no final unit.

    # Speech over the assistant's

    def _may_be_backchannel(self, vad: TurnDetection) -> bool:
        data, config = self._data, self._data.config
        wanted = isinstance(vad, SemanticVad) or (config.duplex and config.overlap_policy == "auto")
        if not (wanted and config.capabilities.judges_turns and heard.assistant_has_floor(data)) or config.streaming:
            return False
        if confirming.has_played_values(data):  # A short "yes" is then the answer to the read-back.
            return False
        return heard.progress(data, heard.speaking(data) or "").played_ms >= _SETTLED_REPLY_MS

    def _weigh_overlap(self, vad: TurnDetection) -> None:
        config, turn = self._data.config, self._open
        assert turn.speech is not None
        if turn.phase is TurnPhase.WITHHELD and turn.speech.voiced_ms:
            turn.note_speech(voiced_ms=FRAME_SAMPLES // SAMPLES_PER_MS)
        if self._must_wait:
            return
        # Once the assistant has finished, a short "yes" is no backchannel but the answer to its question.
        if turn.speech.voiced_ms >= config.overlap_barge_in_ms or not heard.assistant_has_floor(self._data):
            self._take_floor(vad, "long_overlap_speech")
        elif turn.speech.voiced_ms >= config.overlap_short_ack_ms:
            self.pauses.sample_overlap()
        elif turn.speech.voiced_ms >= _GLANCE_AFTER_MS and config.capabilities.follows_speech:
            self.pauses.sample_overlap(is_glance=True)

    def _ignore_backchannel(self, length_ms: int, end: int) -> None:
        data, policy = self._data, self._data.config.overlap_policy
        if data.config.duplex:
            data.emit(events.OverlapDecided(policy, "listen", "short_ack_transcript", False, length_ms, length_ms))
        self._turns.drop_speech(end)

    # Before the turn has ended

    def utterance(self, excerpt: JudgeExcerpt | FollowSpeech) -> Utterance:
        return self._turns.to_recognize(self._data.input_buffer.read(excerpt.start, excerpt.end), excerpt.start)

    def receive_judgement(self, excerpt: JudgeExcerpt, judgement: Judgement) -> None:
        vad, speech, turn = self._vad, self._open.speech, self._turns.due_transcription()
        if excerpt != self.pauses.due():
            return
        if turn and self.pauses.transcribing(turn):
            self.pauses.forget_ended_turn()
            if judgement.transcript is not None and not judgement.is_draft:
                self._turns.receive_transcript(TranscribeTurn(turn.number), judgement)
        elif vad and speech:
            self.pauses.receive_judgement(excerpt, judgement)
            self._turns.following.note(excerpt.start, excerpt.end, judgement.transcript)
            if self._must_wait or self.pauses.awaits_words:
                return
            words = judgement.transcript or ""
            if speech.withheld and (opens_interruption(words) if excerpt.is_glance else not _is_backchannel(judgement)):
                self._take_floor(vad, "overlap_transcript")
            if self._open.has_paused_for(self.pauses.closing_silence_ms(vad)):
                self._end_speech(vad, self._open.scored)
                self._data.held_turns.release_audio()

    def due_speculation(self) -> Speculate | None:
        data, vad, judgement = self._data, self._vad, self.pauses.judgement
        if not (vad and vad.create_response and judgement and judgement.transcript is not None):
            return None
        is_whole_input = not (
            data.documents.typed or data.documents.hinted or data.state.turns or self._open.is_withheld
        )
        is_due = (
            is_whole_input
            and not data.documents.pending
            and requests.may_start_early(data)
            and not data.config.capabilities.meters_replies
            and self.pauses.may_end_soon(vad)
        )
        return Speculate(pause) if is_due and (pause := self.pauses.present) else None

    def speculative_request(self, _: Speculate) -> Request:
        speech, judgement = self._open.speech, self.pauses.judgement
        assert speech is not None
        assert judgement is not None
        return requests.expected(self._data, judgement, self._turns.view, after_interruption=speech.interrupts)

    # Timers. Input is timed in samples, so the clock counts only from the moment at which audio stops coming.

    def note_audio(self) -> None:
        """Restart the timers: audio has come, or an outage may have kept it from us."""
        self._last_audio_ms = self._data.now_ms

    def advance(self) -> None:
        state, turn, vad = self._data.state, self._open, self._vad
        if state.playout:
            is_long = turn.is_withheld and turn.speech is not None and turn.speech.voiced_ms >= _HOLD_AFTER_MS
            playout.hold(
                self._data, held=is_long and vad is not None and vad.interrupt_response and not self._must_wait
            )
        if not (vad and self._may_idle(vad)) or turn.speech or playback.unplayed_ms(state.playback):
            turn.set_idle_from(None)
        elif turn.idle_from is None:
            turn.set_idle_from(self._data.input_buffer.end)
            self.note_audio()

    def deadline_ms(self) -> int | None:
        """When to call `receive_quiet`, unless audio comes first."""
        data, vad = self._data, self._vad
        if vad is None or not data.state.attached:
            return None
        if self._must_wait:
            return data.now_ms + _RECHECK_MS
        if self._open.speech:
            return self._last_audio_ms + self.pauses.closing_silence_ms(vad) + MUTE_GRACE_MS
        if (left_ms := self._idle_left_ms(vad, data.input_buffer.end)) is not None:
            return self._last_audio_ms + left_ms
        if self._may_idle(vad):
            return data.now_ms + playback.unplayed_ms(data.state.playback) + 1  # The idle timer starts then.
        return None

    def receive_quiet(self) -> None:
        """The client is attached and has sent no audio. Act if it has been so for long enough."""
        data, vad, deadline_ms = self._data, self._vad, self.deadline_ms()
        if vad and deadline_ms is not None and data.now_ms >= deadline_ms:
            if self._open.speech:
                self._end_speech(vad, data.input_buffer.end)
            else:
                self._time_out(vad, data.input_buffer.end)

    def _may_idle(self, vad: TurnDetection) -> bool:
        """A caller who waits for a response, or for the result of a tool, is not idle."""
        return bool(vad.idle_timeout_ms) and not (self._data.state.response or fillers.awaits_tool(self._data))

    def _idle_left_ms(self, vad: TurnDetection, position: int) -> int | None:
        if not vad.idle_timeout_ms or self._open.idle_from is None:
            return None
        return max(vad.idle_timeout_ms - (position - self._open.idle_from) // SAMPLES_PER_MS, 0)

    def _time_out(self, vad: TurnDetection, end: int) -> None:
        data, turn = self._data, self._open
        assert turn.idle_from is not None
        item_id = data.new_id("item")
        data.emit(events.IdleTimedOut(item_id, turn.idle_from // SAMPLES_PER_MS, end // SAMPLES_PER_MS))
        turn.set_idle_from(None)
        self._turns.end_turn(end, transcript="", item_id=item_id)
        if vad.create_response and not data.config.streaming:
            self._responses.answer(Origin.SILENCE)


def _is_backchannel(judgement: Judgement) -> bool:
    return judgement.is_mumble or (judgement.transcript is not None and is_backchannel(judgement.transcript))
