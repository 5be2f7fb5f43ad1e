"""The caller's turn: audio and text are buffered, committed as an item, and transcribed."""

from stayline import audio
from stayline.audio import SAMPLES_PER_MS
from stayline.domain import commands, events
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import Audio, Message, Text
from stayline.domain.limits import MAX_TEXT_CHARS, MAX_TURN_MS, MIN_TURN_MS
from stayline_worker.session.input import overlap
from stayline_worker.session.input.stream import Stream
from stayline_worker.session.output import heard
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state import open_turn
from stayline_worker.session.state.data import Call, digest_of
from stayline_worker.session.state.snapshot import Speech, Turn, Upload

MAX_TURN_SAMPLES = MAX_TURN_MS * SAMPLES_PER_MS


class Turns:
    def __init__(self, call: Call, responses: Responses, stream: Stream) -> None:
        self._call = call
        self._responses = responses
        self._stream = stream
        self._state = call.state
        self._open = call.state.listening

    @property
    def assistant_has_floor(self) -> bool:
        return self._state.response is not None or heard.still_playing(self._call) is not None

    # The buffer

    def append_audio(self, command: commands.AppendAudio) -> None:
        call, config = self._call, self._call.config
        start = call.tape.end
        pcm = call.tape.append(command.audio, config.input_format(command.encoding, command.rate))
        if config.duplex and pcm:
            self._judge_chunk(pcm, start, command.hints)
        if config.detection is None:
            if not config.keeps_turns:
                self._open.open_start = self._open.scored = call.tape.end
            elif call.tape.end - self._open.open_start > MAX_TURN_SAMPLES:
                self.end_turn(self._open.open_start + MAX_TURN_SAMPLES)

    def _judge_chunk(self, pcm: bytes, start: int, hints: commands.Hints) -> None:
        """Decide whether the chunk that has just been appended stays, and what it does to the assistant's speech."""
        call, config, turn = self._call, self._call.config, self._open
        is_speech = hints.is_speech
        if is_speech is None:
            is_speech = audio.rms(pcm) >= config.overlap_silence_rms
        duration_ms = len(pcm) // audio.BYTES_PER_MS
        keep = True
        turn.chunks += 1
        if self.assistant_has_floor:
            turn.overlap_ms += duration_ms if is_speech else 0
            overlap_ms = turn.overlap_ms
            if decision := overlap.decide(
                config, hints, is_speech=is_speech, duration_ms=duration_ms, overlap_ms=overlap_ms
            ):
                action, reason, keep = decision
                call.emit(events.OverlapDecided(config.overlap_policy, action, reason, keep, duration_ms, overlap_ms))
                if action == "barge_in":
                    self._responses.interrupt("barge_in")
        elif not (is_speech or turn.speech or config.detection or config.auto_response):
            # Only the silence before a turn goes. A pause within one is part of what was said.
            keep = False
            call.emit(events.Listening("silence_or_noise"))

        if not keep:
            call.tape.retract()
            return
        if hints.force_listen:
            self._stream.force_listen()
        if hints.transcript and len(call.notes.hinted) < MAX_TEXT_CHARS:
            call.notes.hinted = f"{call.notes.hinted} {hints.transcript.strip()}".lstrip()
        if is_speech:
            turn.speech_ms += duration_ms
            if not turn.speech and config.detection is None:
                self.begin_speech(start)

    def begin_speech(self, start: int, *, withheld: bool = False) -> Speech:
        speech = self._open.speech = Speech(self._call.new_id("item"), withheld=withheld)
        if not withheld:
            self._announce(speech, start)
        return speech

    def announce_speech(self) -> None:
        """Tell the client of speech that has been withheld from it, if there is any."""
        if (speech := self._open.speech) and speech.withheld:
            self._announce(speech, self._open.open_start)

    def _announce(self, speech: Speech, start: int) -> None:
        speech.withheld, self._state.signalled = False, None
        self._call.emit(events.SpeechStarted(speech.item_id, start // SAMPLES_PER_MS))

    def append_text(self, text: str) -> None:
        notes = self._call.notes
        if notes.config.streaming:
            raise Refusal("native_text_append_unsupported", "A model that streams takes audio alone.")
        if len(notes.typed) + len(text) > MAX_TEXT_CHARS:
            raise Refusal("input_backpressure", f"A turn holds at most {MAX_TEXT_CHARS} characters.", "text")
        notes.typed += text

    def clear(self, *, barge_in: bool = False) -> events.InputCleared:
        """Drop the input that the engine has not taken up, and return the event that says so."""
        call = self._call
        cleared = events.InputCleared(int(bool(call.notes.typed)), self._open.chunks, barge_in)
        self._restart(call.tape.end)
        self._stream.drop_input()
        if call.config.duplex:
            self._state.answer_due = False
        return cleared

    def _restart(self, position: int) -> None:
        open_turn.restart(self._open, position)
        self._call.notes.typed = self._call.notes.hinted = ""

    @property
    def _buffered_samples(self) -> int:
        call = self._call
        return call.tape.end - (self._open.open_start if call.config.keeps_turns else self._state.feed.turn_start)

    # Committing

    def commit(self, command: commands.EndTurn) -> None:
        call, config = self._call, self._call.config
        if not config.duplex:
            self._commit_at_least(MIN_TURN_MS)
        elif not config.keeps_turns and self._buffered_samples:
            self.end_turn(call.tape.end, transcript=command.transcript, answer=True)
        elif self._worth_keeping(command):
            transcript = command.transcript or call.notes.hinted or None
            self.end_turn(call.tape.end, transcript=transcript, answer=command.respond or config.auto_response)
        elif config.streaming and config.auto_response and config.keeps_turns:
            self._stream.end_turn(call.tape.end)  # The turn is an item already, and the model may not have all of it.

    def _commit_at_least(self, least_ms: int) -> None:
        if (buffered_ms := self._buffered_samples // SAMPLES_PER_MS) < least_ms:
            raise Refusal(
                "input_audio_buffer_commit_empty",
                f"A commit needs at least {least_ms} ms of audio, and the buffer has {buffered_ms} ms.",
            )
        self.end_turn(self._call.tape.end)

    def _worth_keeping(self, command: commands.EndTurn) -> bool:
        """Whether a duplex client's commit has a turn in it. If not, the buffer goes and the client is told."""
        call, config, turn = self._call, self._call.config, self._open
        if call.notes.typed.strip():
            return True
        has_speech = bool(turn.speech or turn.speech_ms) if command.is_speech is None else command.is_speech
        if config.auto_response and not turn.speech and command.is_speech is None:
            has_speech = False  # The detector has already committed whatever was said.
        manual = config.detection is None
        short_ack = manual and self.assistant_has_floor and turn.speech_ms <= config.overlap_short_ack_ms
        if has_speech and self._buffered_samples and not short_ack:
            return True
        if not (turn.chunks or config.auto_response):
            raise Refusal("input_audio_buffer_commit_empty", "There is no speech and no text to commit.")
        if turn.speech and not turn.speech.withheld:
            call.emit(events.SpeechStopped(turn.speech.item_id, call.tape.end // SAMPLES_PER_MS))
        self._restart(call.tape.end)
        call.emit(events.TurnDiscarded(self._state.model_turns, len(call.conversation), short_ack))
        if not self.assistant_has_floor:
            call.emit(events.Listening("silence_or_noise"))
        return False

    def commit_pending(self) -> None:
        """A duplex client that asks for a response means one to all that it has sent."""
        call = self._call
        if call.config.duplex and (self._open.speech or call.notes.typed.strip()):
            self.end_turn(call.tape.end, transcript=call.notes.hinted or None)

    def end_turn(self, end: int, *, transcript: str | None = None, answer: bool = False, item_id: str = "") -> None:
        """Make an item of the buffer up to `end`. With a `transcript`, the engine is not asked for one."""
        call, state, speech, start = self._call, self._state, self._open.speech, self._open.open_start
        item_id = item_id or (speech.item_id if speech else call.new_id("item"))
        if speech:
            self.announce_speech()
            call.emit(events.SpeechStopped(item_id, end // SAMPLES_PER_MS))
        typed, streaming = call.notes.typed.strip(), call.config.streaming
        spoken = not typed or (end > start and bool(speech or self._open.speech_ms))
        content: list[Text | Audio] = [Text(typed)] if typed else []
        if spoken:
            recorded_at = None if streaming else call.record(item_id, call.tape.read(start, end))
            content.append(Audio(transcript, recorded_at=recorded_at))
        item, previous_id = Message(item_id, "user", tuple(content)), call.conversation.last_id
        call.conversation.insert(item, previous_id)
        self._restart(end)
        state.signalled = "user_committed"
        overlaps = state.response is not None and not streaming
        history_len = len(call.conversation)
        call.emit(events.TurnEnded(item, previous_id, state.model_turns, history_len, overlaps, overlaps and answer))
        if spoken and call.config.keeps_turns:
            self._hold(item, start, end)
        if answer and streaming:
            self._stream.end_turn(end)
        elif answer:
            self._responses.answer(after_interruption=bool(speech and speech.interrupts))

    def hold_upload(self, item: Message, upload: bytes) -> None:
        """Treat an item that came with its audio as a committed turn."""
        call, source = self._call, self._call.config.input_format()
        call.uploads[digest := digest_of(upload)] = upload
        pcm = call.audio_of(self._hold(item, 0, source.samples_in(upload), Upload(digest, source)))
        call.conversation.replace(item.with_audio(recorded_at=call.record(item.id, pcm)))

    def _hold(self, item: Message, start: int, end: int, upload: Upload | None = None) -> Turn:
        state, known = self._state, item.audio.transcript if item.audio else None
        state.caller_turns += 1
        turn = Turn(state.caller_turns, item.id, start, end, upload, awaits_transcript=known is None)
        config = self._call.config
        turn.awaits_answer = config.capabilities.hears_audio and config.kind == "realtime" and not config.streaming
        state.turns.append(turn)
        if known is not None:
            self._report_transcript(turn, item, known)
        return turn

    # Transcripts

    def due_transcription(self) -> Turn | None:
        return next((turn for turn in self._state.turns if turn.awaits_transcript), None)

    def receive_transcript(self, number: int, result: str | Problem) -> None:
        call, turn = self._call, self.due_transcription()
        if turn is None or turn.number != number:
            return
        needed, turn.awaits_transcript = self._responses.depends_on_words(turn), False
        item = call.conversation.get(turn.item_id)
        assert isinstance(item, Message)
        if isinstance(result, Problem):
            call.emit(events.TranscriptionFailed(item.id, item.audio_index, result))
            for response in self._responses.open:
                if needed and response.last_turn >= turn.number and not response.streamed:
                    self._responses.end(response, "failed", problem=result)
        else:
            call.conversation.replace(item.with_audio(transcript=result))
            self._report_transcript(turn, item, result)
        call.release_audio()

    def _report_transcript(self, turn: Turn, item: Message, transcript: str) -> None:
        config = self._call.config
        if config.transcription or config.kind == "transcription":
            duration_ms = (turn.end - turn.start) // SAMPLES_PER_MS
            self._call.emit(events.Transcribed(item.id, item.audio_index, transcript, duration_ms))
