"""The caller's turn: audio and text are buffered until it ends, then made an item and transcribed."""

from stayline import audio
from stayline.audio import SAMPLES_PER_MS
from stayline.domain import commands, events
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import Audio, Image, MessageItem, Text
from stayline.domain.limits import MAX_TEXT_CHARS, MAX_TURN_MS, MIN_TURN_MS
from stayline.domain.record_events import CallerSpoke, Milestone
from stayline.domain.response_config import Origin
from stayline_worker.engine import Hints, Judgement
from stayline_worker.session.input import overlap, sight
from stayline_worker.session.input.following import PartialTranscription
from stayline_worker.session.input.gaps import InputGaps
from stayline_worker.session.input.hints import hints_for
from stayline_worker.session.input.stream import EngineStream
from stayline_worker.session.needs import TranscribeTurn, TurnSpan, Utterance
from stayline_worker.session.output import heard, requests
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import pending_call, runs
from stayline_worker.session.state import call_language, held_turns
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import Turn, Upload

MAX_TURN_SAMPLES = MAX_TURN_MS * SAMPLES_PER_MS
# Of one call at a time: the turn that is being spoken, and one before it that still awaits its words.
_MAX_STREAMED_TURNS = 2
_USAGE_EVERY = 15_000 * SAMPLES_PER_MS


class Turns:
    def __init__(self, data: SessionData, responses: Responses, stream: EngineStream, gaps: InputGaps) -> None:
        self._data = data
        self._gaps = gaps
        self._responses = responses
        self._stream = stream
        self._state = data.state
        self._open = data.state.open_turn
        self.following = PartialTranscription(data)

    # The buffer

    def append_audio(self, command: commands.AppendAudio) -> bytes:
        """Return the samples that the command has brought."""
        data, config = self._data, self._data.config
        start = data.input_buffer.end
        is_muted = bool(command.is_blanked or data.state.muted or data.state.hidden_keys or runs.awaited_secret(data))
        source = config.input_format(command.encoding, command.rate)
        pcm = data.input_buffer.append(command.audio, source, muted=is_muted)
        data.overhear(pcm, command.timing)
        if config.live and start // _USAGE_EVERY < data.input_buffer.end // _USAGE_EVERY:
            data.emit(events.UsageCounted(data.input_ms))
        if config.duplex and pcm:
            self._judge_chunk(pcm, start, command.hints)
        if config.detection is None:
            if not config.keeps_turns:
                self._open.seek(data.input_buffer.end)
            elif data.state.playout:
                # A microphone on RTP never stops, so with push-to-talk most of what it sends is not meant as a turn.
                self._open.seek(max(self._open.open_start, data.input_buffer.end - MAX_TURN_SAMPLES))
            elif data.input_buffer.end - self._open.open_start > MAX_TURN_SAMPLES:
                self.end_turn(self._open.open_start + MAX_TURN_SAMPLES)
            self.following.advance()
        return pcm

    def _judge_chunk(self, pcm: bytes, start: int, hints: commands.ChunkHints) -> None:
        """Decide whether the chunk that has just been appended stays, and what it does to the assistant's speech."""
        data, config, turn = self._data, self._data.config, self._open
        is_speech = hints.is_speech
        if is_speech is None:
            is_speech = audio.rms(pcm) >= config.overlap_silence_rms
        duration_ms = len(pcm) // audio.BYTES_PER_MS
        keep = True
        turn.count(chunks=1)
        if heard.assistant_has_floor(data):
            turn.count(overlap_ms=duration_ms if is_speech else 0)
            overlap_ms = turn.overlap_ms
            firm = heard.is_uninterruptible(data)
            if decision := overlap.decide(config, hints, is_speech, duration_ms, overlap_ms, uninterruptible=firm):
                action, reason, keep = decision
                data.emit(events.OverlapDecided(config.overlap_policy, action, reason, keep, duration_ms, overlap_ms))
                if action == "barge_in":
                    self._responses.interrupt("barge_in")
        elif not (is_speech or turn.speech or config.detection or config.auto_response):
            # Only the silence before a turn is dropped. A pause within one is part of what was said.
            keep = False
            data.emit(events.Listening("silence_or_noise"))

        if not keep:
            data.input_buffer.retract()
            return
        if hints.force_listen:
            self._stream.force_listen()
        if hints.transcript and len(data.documents.hinted) < MAX_TEXT_CHARS:
            data.documents.hinted = f"{data.documents.hinted} {hints.transcript.strip()}".lstrip()
        if is_speech:
            turn.count(speech_ms=duration_ms)
            if not turn.speech and config.detection is None:
                self.begin_speech(start)

    def begin_speech(self, start: int) -> None:
        pending_call.note_speech(self._data)
        self._announce("speak", self._data.new_id("item"), start)

    def announce_withheld(self) -> None:
        """Tell the client of speech that has been withheld from it, if there is any."""
        if (speech := self._open.speech) and speech.withheld:
            self._announce("announce", speech.item_id, self._open.open_start)

    def _announce(self, move: str, item_id: str, start: int) -> None:
        self._open.move(move, item_id)
        self._data.signal(None)
        self._data.emit(events.SpeechStarted(item_id, start // SAMPLES_PER_MS))

    def break_off_speech(self) -> None:
        """End any speech without making a turn of it. A client that was told of its start is told of its end."""
        if (speech := self._open.speech) and not speech.withheld:
            end = max(
                self._data.input_buffer.end, self._open.scored
            )  # A session that is loaded only to be closed has no input buffer.
            self._data.emit(events.SpeechStopped(speech.item_id, end // SAMPLES_PER_MS))
        self._open.forget_speech()

    def append_text(self, text: str) -> None:
        notes = self._data.documents
        if notes.config.streaming:
            raise Refusal("native_text_append_unsupported", "A model that streams takes audio alone.")
        if len(notes.typed) + len(text) > MAX_TEXT_CHARS:
            raise Refusal("input_backpressure", f"A turn holds at most {MAX_TEXT_CHARS} characters.", "text")
        notes.typed += text

    def clear_buffer(self, *, barge_in: bool = False) -> events.InputCleared:
        """Drop the input that the engine has not been given, and return the event that says so."""
        data = self._data
        cleared = events.InputCleared(int(bool(data.documents.typed)), self._open.chunks, barge_in)
        self.break_off_speech()
        self._restart(data.input_buffer.end)
        self._stream.drop_input()
        if data.config.duplex:
            self._responses.forget_due_answer()
        return cleared

    def drop_speech(self, end: int) -> None:
        """Forget the audio up to `end`, and keep any typed text."""
        self._open.restart(end)
        self._data.documents.hinted = ""

    def _restart(self, position: int) -> None:
        self.drop_speech(position)
        self._data.documents.typed = ""

    @property
    def view(self) -> tuple[Image, ...]:
        """The frame that the turn would have, while the caller speaks."""
        return sight.view_for(self._data, self._open.open_start) if self._open.speech else ()

    @property
    def _buffered_samples(self) -> int:
        data = self._data
        return data.input_buffer.end - (
            self._open.open_start if data.config.keeps_turns else self._state.feed.turn_start
        )

    # Ending the turn

    def end_on_command(self, command: commands.EndTurn) -> None:
        data, config = self._data, self._data.config
        if not config.duplex:
            self._end_if_long_enough()
        elif not config.keeps_turns and self._buffered_samples:
            self.end_turn(data.input_buffer.end, transcript=command.transcript, answer=True)
        elif self._worth_keeping(command):
            transcript = command.transcript or data.documents.hinted or None
            self.end_turn(data.input_buffer.end, transcript=transcript, answer=command.respond or config.auto_response)
        elif config.streaming and config.auto_response and config.keeps_turns:
            self._stream.end_turn(data.input_buffer.end)  # The detector made the item; the model must still be told.

    def _end_if_long_enough(self) -> None:
        if (buffered_ms := self._buffered_samples // SAMPLES_PER_MS) < MIN_TURN_MS:
            raise Refusal(
                "input_audio_buffer_commit_empty",
                f"A commit needs at least {MIN_TURN_MS} ms of audio, and the buffer has {buffered_ms} ms.",
            )
        self.end_turn(self._data.input_buffer.end)

    def _worth_keeping(self, command: commands.EndTurn) -> bool:
        """Whether a duplex client's buffer holds a turn. If not, it is cleared and the client is told."""
        data, config, turn = self._data, self._data.config, self._open
        if data.documents.typed.strip():
            return True
        has_speech = bool(turn.speech or turn.speech_ms) if command.is_speech is None else command.is_speech
        if config.auto_response and not turn.speech and command.is_speech is None:
            has_speech = False  # The detector has already made an item of whatever was said.
        manual = config.detection is None
        short_ack = manual and heard.assistant_has_floor(data) and turn.speech_ms <= config.overlap_short_ack_ms
        if has_speech and self._buffered_samples and not short_ack:
            return True
        if not (turn.chunks or config.auto_response):
            raise Refusal("input_audio_buffer_commit_empty", "There is no speech and no text to commit.")
        self.break_off_speech()
        self._restart(data.input_buffer.end)
        data.emit(events.TurnDiscarded(self._state.model_turns, len(data.conversation), short_ack))
        if not heard.assistant_has_floor(data):
            data.emit(events.Listening("silence_or_noise"))
        return False

    def end_before_response(self) -> None:
        """A duplex client that asks for a response wants it to cover the open turn too."""
        data = self._data
        if data.config.duplex and (self._open.speech or data.documents.typed.strip()):
            self.end_turn(data.input_buffer.end, transcript=data.documents.hinted or None)

    def end_turn(
        self,
        end: int,
        *,
        transcript: str | None = None,
        heard_as: str | None = None,
        answer: bool = False,
        item_id: str = "",
    ) -> None:
        """Make an item of the buffer up to `end`. With a `transcript`, the engine is not asked for one.

        `heard_as` is the language that the transcript sounded like.
        """
        data, state, speech, start = self._data, self._state, self._open.speech, self._open.open_start
        told = self._open.told
        item_id = item_id or (told.item_id if told else data.new_id("item"))
        if speech:
            self.announce_withheld()
            data.emit(events.SpeechStopped(item_id, end // SAMPLES_PER_MS))
        typed, streaming = data.documents.typed.strip(), data.config.streaming
        spoken = not typed or (end > start and bool(speech or self._open.speech_ms))
        content: list[Text | Audio] = [Text(typed)] if typed else []
        if spoken:
            retained_at = None if streaming else data.retain(item_id, data.input_buffer.read(start, end))
            content.append(Audio(transcript, retained_at=retained_at))
        is_broken = speech is not None and self._gaps.cuts(start)
        item = MessageItem(item_id, "user", tuple(content), "incomplete" if is_broken else "completed")
        item = sight.with_view(data, item, start if spoken else end)
        previous_id = data.conversation.last_id
        if not spoken or transcript is not None:
            item = call_language.note_turn(data, item, heard_as)
        data.conversation.insert(item, previous_id)
        if spoken:
            quiet_since = speech.quiet_since if speech and speech.quiet_since is not None else end
            self._note_speech(item_id, end - start, max(end - quiet_since, 0), data.input_buffer.end - start)
        self._restart(end)
        data.signal("user_committed")
        overlaps = state.response is not None and not streaming
        history_len = len(data.conversation)
        data.emit(events.TurnEnded(item, previous_id, state.model_turns, history_len, overlaps, overlaps and answer))
        if spoken and data.config.keeps_turns:
            self._hold(item, start, end, told_words=told.told_words if told else 0)
        if answer and streaming:
            self._stream.end_turn(end)
        elif not (answer and is_broken and self._gaps.ask_again()):
            origin = Origin.INTERRUPTION if speech and speech.interrupts else Origin.TURN
            self._responses.note_turn_end(origin if answer else None)

    def hold_upload(self, item: MessageItem, upload: bytes) -> None:
        """Treat an item that came with its audio as an ended turn."""
        data, source = self._data, self._data.config.input_format()
        digest = data.held_turns.add_upload(upload)
        pcm = data.held_turns.audio_of(self._hold(item, 0, source.samples_in(upload), Upload(digest, source)))
        data.conversation.replace(item.with_audio(retained_at=data.retain(item.id, pcm)))
        data.overhear(pcm)
        self._note_speech(item.id, samples := len(pcm) // audio.SAMPLE_BYTES, 0, samples)

    def _note_speech(self, item_id: str, samples: int, silence: int, began_ago: int) -> None:
        data = self._data
        position = data.recorder.position_before_end(began_ago) if data.recorder else None
        data.closing_silence_ms = silence // SAMPLES_PER_MS
        data.record_events.append(
            CallerSpoke(data.now_ms, item_id, samples // SAMPLES_PER_MS, silence // SAMPLES_PER_MS, position)
        )

    def _hold(self, item: MessageItem, start: int, end: int, upload: Upload | None = None, told_words: int = 0) -> Turn:
        known = item.audio.transcript if item.audio else None
        turn = self._data.held_turns.add(
            item.id, start, end, upload, transcribed=known is not None, told_words=told_words
        )
        if known is not None:
            self._report_transcript(turn, item, known)
        return turn

    # Transcripts

    def due_transcription(self) -> Turn | None:
        return next((turn for turn in self._state.turns if turn.awaits_transcript), None)

    def to_stream(self) -> list[TurnSpan]:
        data, config, turn = self._data, self._data.config, self._open
        if not (config.capabilities.streams_turns and config.keeps_turns) or self._state.closed:
            return []
        ended = (each for each in self._state.turns if each.awaits_transcript and not each.upload)
        spans = [TurnSpan(each.start, each.end, each.number) for each in ended]
        if config.detection and turn.speech:
            spans.append(TurnSpan(turn.open_start, turn.scored))
        # With push-to-talk, most of what a microphone on RTP sends is not meant as a turn.
        elif not (config.detection or self._state.playout) and data.input_buffer.end > turn.open_start:
            spans.append(TurnSpan(turn.open_start, data.input_buffer.end))
        return spans[:_MAX_STREAMED_TURNS]

    def utterance(self, need: TranscribeTurn) -> Utterance:
        turn = next(turn for turn in self._state.turns if turn.number == need.number)
        return self.to_recognize(self._data.held_turns.audio_of(turn), None if turn.upload else turn.start)

    def to_recognize(self, pcm: bytes, start: int | None) -> Utterance:
        config = self._data.config
        if not config.capabilities.takes_hints:
            return Utterance(pcm, call_language.for_recognizer(self._data, Hints())[0])
        draft = "" if start is None else self.following.draft_for(start)
        return Utterance(pcm, *call_language.for_recognizer(self._data, hints_for(self._data, draft)))

    def receive_transcript(self, need: TranscribeTurn, result: str | Judgement | Problem) -> None:
        data, turn = self._data, self.due_transcription()
        if turn is None or turn.number != need.number:
            return
        needed = requests.waits_for_words(data, turn)
        held_turns.move(turn, "transcribe")
        item = data.conversation.get(turn.item_id)
        assert isinstance(item, MessageItem)
        if isinstance(result, Problem):
            data.emit(events.TranscriptionFailed(item.id, item.audio_index, result))
            for response in data.state.responses:
                if needed and response.last_turn >= turn.number and not response.streamed:
                    self._responses.end(response, "failed", problem=result)
        else:
            words, heard_as = (result, None) if isinstance(result, str) else (result.transcript or "", result.language)
            item = call_language.note_turn(data, item.with_audio(transcript=words), heard_as)
            self._responses.follow_language(turn.number)
            data.conversation.replace(item)
            self._report_transcript(turn, item, words)
        data.held_turns.release_audio()

    def _report_transcript(self, turn: Turn, item: MessageItem, transcript: str) -> None:
        config = self._data.config
        self._data.record_events.append(Milestone(self._data.now_ms, "recognized", item.id))
        if config.transcription or config.kind == "transcription":
            times = ((turn.end - turn.start) // SAMPLES_PER_MS, turn.start // SAMPLES_PER_MS)
            self._data.emit(
                events.Transcribed(item.id, item.audio_index, transcript, *times, turn.told_words, item.language)
            )
