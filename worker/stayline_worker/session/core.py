"""One call's state machine. This file owns every transition.

Three small machines meet here:

- The caller's turn: quiet, or speaking (`listening`). A turn ends by silence, by a commit, by a microphone that
  has gone mute, or at its longest, and becomes a user item that awaits its transcript.
- The response: none, waiting for transcripts, or speaking. It ends exactly once, in `_end_response`.
- Playback: what the client is taken to have heard (`playback`). It paces the response and outlasts it.

An interruption ties them together. Speech or a cancel stops playback, cuts the history to what was heard, ends
the response and raises the epoch, which makes all speech that is still on its way stale.

Input goes in through the `receive_*` methods, time through `advance`, and events come out of `take_events`.
The core starts no work. It says what it is waiting for (`unscored_audio`, `due_transcription`, `due_response`),
and the host makes that so. A successor asks the same questions, so a takeover needs no code of its own.
"""

from collections.abc import Iterable
from typing import assert_never

from msgspec.structs import replace

from stayline import commands, events
from stayline.audio import SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.config import Config, ConfigPatch, ResponseConfig
from stayline.errors import Problem, Refusal
from stayline.items import Audio, Item
from stayline.limits import MAX_HELD_MS, MAX_HELD_TURNS, MAX_TURN_MS, MIN_TURN_MS
from stayline_worker.engine import FRAME_SAMPLES, CutShort, Message, Phrase, Request
from stayline_worker.session import listening, playback, reply
from stayline_worker.session.conversation import Conversation
from stayline_worker.session.state import Response, Speech, State, Turn
from stayline_worker.session.tape import Tape

# Under server VAD, speech is made this far ahead of playback: enough to cover a takeover, little to waste.
LEAD_MS = 3000
# How much longer than the closing silence the microphone may send nothing before the turn ends.
MUTE_GRACE_MS = 1000

_MAX_TURN_SAMPLES = MAX_TURN_MS * SAMPLES_PER_MS


class Session:
    def __init__(
        self,
        *,
        id_tag: str,
        hears_audio: bool,
        config: Config,
        response_config: ResponseConfig | None = None,
        state: State | None = None,
        items: Iterable[Item] = (),
        tape: Tape | None = None,
        now_ms: int = 0,
    ) -> None:
        """Open a session, or with `state` take one up. `id_tag` goes into every id that it issues."""
        self.config = config
        self.response_config = response_config or ResponseConfig(config)
        self.state = state or State()
        self.conversation = Conversation(items)
        self.tape = tape or Tape()
        self._id_tag = id_tag
        self._hears_audio = hears_audio
        self._now_ms = self._last_audio_ms = now_ms
        self._events: list[events.Event] = [] if state else [events.SessionCreated(config)]

    # What the host reads

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def take_events(self) -> list[events.Event]:
        taken, self._events = self._events, []
        return taken

    @property
    def oldest_needed(self) -> int:
        """The first sample of input that a successor would need."""
        return self.state.turns[0].start if self.state.turns else self.state.listening.open_start

    @property
    def congested(self) -> bool:
        """Whether input must wait until the engine has worked off some turns."""
        turns = self.state.turns
        return bool(turns) and (
            len(turns) >= MAX_HELD_TURNS or self.tape.end - turns[0].start >= MAX_HELD_MS * SAMPLES_PER_MS
        )

    def unscored_audio(self) -> bytes:
        """Whole frames for the speech detector. Score them before giving the core any command but audio."""
        if self.config.turn_detection is None or self.state.closed:
            return b""
        start = self.state.listening.scored
        return self.tape.read(start, self.tape.end - (self.tape.end - start) % FRAME_SAMPLES)

    def due_transcription(self) -> Turn | None:
        return next((turn for turn in self.state.turns if turn.awaits_transcript), None)

    def due_response(self) -> str | None:
        """The id of the response that the engine should be working on."""
        response = self.state.response
        if response is None or any(turn.awaits_transcript for turn in self._answered_turns(response)):
            return None
        return response.id

    def request(self) -> Request:
        """What to ask the engine for the due response."""
        response = self.state.response
        assert response is not None
        audio = {turn.item_id: self.tape.read(turn.start, turn.end) for turn in self._answered_turns(response)}
        context = self.conversation.through(response.after_id)
        return Request(
            config=self.response_config.config,
            messages=[Message(item.role, item.text, audio.get(item.id, b"")) for item in context],
            spoken_text=reply.spoken_text(self.conversation.get(response.item_id)) if response.item_id else "",
            spoken_samples=response.samples,
            slack_ms=self._slack_ms,
        )

    def phrase_due_in_ms(self) -> int:
        """How long the response can do without its next phrase. Manual turns and text are not paced."""
        if self.config.turn_detection is None or self.response_config.config.modality == "text":
            return 0
        return max(self._slack_ms() - LEAD_MS, 0)

    def mute_deadline_ms(self) -> int | None:
        """When to call `receive_mute`, unless audio comes first."""
        vad = self.config.turn_detection
        if vad is None or self.state.listening.speech is None or not self.state.attached:
            return None
        return self._last_audio_ms + vad.silence_duration_ms + MUTE_GRACE_MS

    def _slack_ms(self) -> int:
        return playback.unplayed_ms(self.state.playback)

    # Time and the client

    def advance(self, now_ms: int) -> None:
        self._now_ms = now_ms
        playback.advance(self.state.playback, now_ms, attached=self.state.attached)

    def receive(self, command: commands.Command) -> None:
        if self.state.closed:
            return
        try:
            self._dispatch(command)
        except Refusal as refusal:
            self._events.append(events.Error(refusal.of_event(command.event_id)))
        self._tidy()

    def _dispatch(self, command: commands.Command) -> None:
        match command:
            case commands.AppendAudio(audio):
                self._append_audio(audio)
            case commands.CommitAudio():
                self._commit_audio()
            case commands.ClearAudio():
                listening.restart(self.state.listening, self.tape.end)
                self._events.append(events.AudioCleared())
            case commands.UpdateSession(patch):
                self._update(patch)
            case commands.CreateItem():
                self._create_item(command)
            case commands.RetrieveItem(item_id):
                self._events.append(events.ItemRetrieved(self.conversation.get(item_id)))
            case commands.DeleteItem(item_id):
                self._delete_item(item_id)
            case commands.TruncateItem(item_id, audio_end_ms):
                self._truncate_item(item_id, audio_end_ms)
            case commands.CreateResponse(overrides, metadata):
                self._start_response(ResponseConfig(self.config.patched(overrides), metadata))
            case commands.CancelResponse(response_id):
                self._cancel_response(response_id)
            case commands.Invalid(problem):
                self._events.append(events.Error(problem))
            case commands.Presence(attached):
                self.state.attached = attached
                self.receive_stall()
            case _:
                assert_never(command)

    def receive_stall(self) -> None:
        """Audio could not have reached us until now, so its absence says nothing of the microphone."""
        self._last_audio_ms = self._now_ms

    def fail(self, problem: Problem) -> None:
        """End the session."""
        if not self.state.closed:
            self.state.answer_due = False
            if self.state.response:
                self._end_response("failed", problem=problem)
            self.state.turns.clear()
            self.state.closed = True
            self._events.append(events.SessionFailed(problem))

    def _update(self, patch: ConfigPatch) -> None:
        was_detecting = self.config.turn_detection is not None
        self.config = self.config.patched(patch)
        if was_detecting != (self.config.turn_detection is not None):
            heard = self.state.listening
            heard.run, heard.speech, heard.scored = 0, None, heard.open_start
        self._events.append(events.SessionUpdated(self.config))

    def _new_id(self, kind: str) -> str:
        while True:
            self.state.ids_issued += 1
            issued = f"{kind}_{self._id_tag}_{self.state.ids_issued}"
            if issued not in self.conversation:  # A client may have taken it for an item of its own.
                return issued

    def _tidy(self) -> None:
        """Keep the conversation and the held audio within their limits."""
        response = self.state.response
        while self.conversation.overfull:
            self._delete_item(next(i.id for i in self.conversation if not response or i.id != response.item_id))
        turns = self.state.turns
        turns[:] = [turn for turn in turns if turn.awaits_transcript or turn.awaits_answer]
        # A turn that nobody has asked an answer to must not hold up the input for ever.
        while self.congested and not turns[0].awaits_transcript and turns[0].response_id is None:
            del turns[0]
        self.tape.forget_before(self.oldest_needed)

    # The caller's turn

    def _append_audio(self, audio: bytes) -> None:
        self.tape.append(audio)
        self._last_audio_ms = self._now_ms
        heard = self.state.listening
        if self.config.turn_detection is None and self.tape.end - heard.open_start > _MAX_TURN_SAMPLES:
            self._commit_turn(heard.open_start + _MAX_TURN_SAMPLES)

    def _commit_audio(self) -> None:
        buffered_ms = (self.tape.end - self.state.listening.open_start) // SAMPLES_PER_MS
        if buffered_ms < MIN_TURN_MS:
            raise Refusal(
                "input_audio_buffer_commit_empty",
                f"A commit needs at least {MIN_TURN_MS} ms of audio, and the buffer has {buffered_ms} ms.",
            )
        self._commit_turn(self.tape.end)

    def receive_scores(self, scores: Iterable[float]) -> None:
        """Take the detector's verdict on what `unscored_audio` returned."""
        vad, heard = self.config.turn_detection, self.state.listening
        if vad is None or self.state.closed:
            return
        for score in scores:
            edge = listening.step(heard, vad, score)
            if edge is listening.Edge.STARTED:
                heard.speech = Speech(self._new_id("item"))
                self._events.append(events.SpeechStarted(heard.speech.item_id, heard.open_start // SAMPLES_PER_MS))
                if vad.interrupt_response:
                    self._interrupt("turn_detected")
            elif edge is listening.Edge.STOPPED or heard.scored - heard.open_start >= _MAX_TURN_SAMPLES:
                self._end_speech(heard.scored)
        self._tidy()

    def receive_mute(self) -> None:
        """The client is attached and has sent no audio: end its turn if it has been so for long enough."""
        deadline_ms = self.mute_deadline_ms()
        if deadline_ms is not None and self._now_ms >= deadline_ms and not self.state.closed:
            self._end_speech(self.tape.end)
            self._tidy()

    def _end_speech(self, end: int) -> None:
        self._commit_turn(end)
        if self.config.turn_detection and self.config.turn_detection.create_response:
            if self.state.response:
                self.state.answer_due = True
            else:
                self._start_response(ResponseConfig(self.config))

    def _commit_turn(self, end: int) -> None:
        heard = self.state.listening
        item = Item(heard.speech.item_id if heard.speech else self._new_id("item"), "user", (Audio(),))
        if heard.speech:
            self._events.append(events.SpeechStopped(item.id, end // SAMPLES_PER_MS))
        previous_id = self.conversation.last_id
        self.conversation.insert(item, previous_id)
        self.state.turns.append(Turn(item.id, heard.open_start, end, awaits_answer=self._hears_audio))
        listening.restart(heard, end)
        self._events += [events.AudioCommitted(item.id, previous_id), events.ItemAdded(item, previous_id)]

    def receive_transcript(self, item_id: str, result: str | Problem) -> None:
        turn = self.due_transcription()
        if turn is None or turn.item_id != item_id:
            return
        turn.awaits_transcript = False
        if isinstance(result, Problem):
            self._events.append(events.TranscriptionFailed(item_id, result))
            if turn.response_id:
                self._end_response("failed", problem=result)
        else:
            self.conversation.replace(replace(self.conversation.get(item_id), content=(Audio(result),)))
            if self.config.transcription:
                self._events.append(events.Transcribed(item_id, result, (turn.end - turn.start) // SAMPLES_PER_MS))
        self._tidy()

    # Items

    def _create_item(self, command: commands.CreateItem) -> None:
        speech = self.state.listening.speech
        if command.item_id and (command.item_id in self.conversation or (speech and speech.item_id == command.item_id)):
            raise Refusal("item_id_in_use", f"There is already an item '{command.item_id}'.", "item.id")
        match command.previous_item_id:
            case None:
                previous_id = self.conversation.last_id
            case "root":
                previous_id = None
            case named:
                previous_id = self.conversation.get(named, "previous_item_id").id
        item = Item(command.item_id or self._new_id("item"), command.role, command.content)
        self.conversation.insert(item, previous_id)
        self._events.append(events.ItemAdded(item, previous_id))

    def _delete_item(self, item_id: str) -> None:
        self.conversation.get(item_id)
        if response := self.state.response:
            if response.item_id == item_id:
                raise Refusal("item_in_progress", "Cancel the response before deleting its item.", "item_id")
            if response.after_id == item_id:
                response.after_id = self.conversation.previous_id(item_id)
        self.conversation.remove(item_id)
        self.state.turns[:] = [turn for turn in self.state.turns if turn.item_id != item_id]
        self._events.append(events.ItemDeleted(item_id))

    def _truncate_item(self, item_id: str, audio_end_ms: int) -> None:
        """The client says what it played, which beats our estimate in either direction."""
        item = self.conversation.get(item_id)
        if item.role != "assistant" or not isinstance(item.content[0], Audio):
            raise Refusal("invalid_value", "Only an assistant's audio can be truncated.", "item_id")
        response = self.state.response
        if (response and response.item_id == item_id) or (not response and self._is_playing(item_id)):
            self._interrupt("client_cancelled")
        item = self.conversation.get(item_id)
        heard = min(audio_end_ms * SAMPLES_PER_MS, reply.samples_of(item))
        self.conversation.replace(reply.heard_until(item, heard))
        self._events.append(events.ItemTruncated(item_id, heard // SAMPLES_PER_MS))

    def _is_playing(self, item_id: str) -> bool:
        return self._slack_ms() > 0 and self.state.playback.clips[-1].item_id == item_id

    # The response

    def _start_response(self, settings: ResponseConfig) -> None:
        if active := self.state.response:
            raise Refusal(
                "conversation_already_has_active_response",
                f"Response {active.id} is still in progress: wait for its end, or cancel it.",
            )
        response = self.state.response = Response(self._new_id("resp"), self.conversation.last_id)
        self.response_config = settings
        self.state.answer_due = False
        for turn in self.state.turns:
            turn.response_id = response.id
        self._events.append(events.ResponseCreated(response.id, settings))

    def _answered_turns(self, response: Response) -> list[Turn]:
        return [turn for turn in self.state.turns if turn.response_id == response.id]

    def _cancel_response(self, response_id: str | None) -> None:
        if self.state.response is None or response_id not in (None, self.state.response.id):
            # LiveKit and Pipecat know this error to be harmless by its code or by its first words.
            raise Refusal("response_cancel_not_active", "Cancellation failed: no such response is in progress.")
        self._interrupt("client_cancelled")

    def _interrupt(self, reason: str) -> None:
        cut_short = playback.stop(self.state.playback)
        for item_id, samples in cut_short.items():
            if item_id in self.conversation:
                self.conversation.replace(reply.heard_until(self.conversation.get(item_id), samples))
        if cut_short or self.state.response:
            self.state.epoch += 1
        if self.state.response:
            self.state.answer_due = False
            self._end_response("cancelled", reason=reason)

    def receive_phrase(self, response_id: str, phrase: Phrase) -> None:
        response = self.state.response
        if response is None or response.id != response_id:
            return
        if len(phrase.audio) % SAMPLE_BYTES:
            raise ValueError("a phrase's audio must be whole 16-bit samples")
        response.usage = phrase.usage
        if not phrase.text and not phrase.audio:
            return
        item = self._output_item(response)
        if phrase.audio and isinstance(item.content[0], Audio):
            response.samples += len(phrase.audio) // SAMPLE_BYTES
            playback.add(self.state.playback, item.id, len(phrase.audio) // SAMPLE_BYTES)
        if phrase.text:
            self.conversation.replace(reply.extended(item, phrase.text, response.samples))
        self._events += reply.deltas(response, item, self.state.epoch, phrase)
        self._tidy()

    def _output_item(self, response: Response) -> Item:
        if response.item_id is None:
            item = reply.empty_item(self._new_id("item"), self.response_config.config.modality)
            response.item_id = item.id
            self.conversation.insert(item, response.after_id)
            self._events.append(events.OutputStarted(response.id, item, response.after_id))
        return self.conversation.get(response.item_id)

    def receive_end(self, response_id: str, outcome: CutShort | Problem | None = None) -> None:
        """The engine has finished a response, cut it short, or failed at it."""
        if self.state.response is None or self.state.response.id != response_id:
            return
        match outcome:
            case None:
                self._end_response("completed")
            case CutShort(reason):
                self._end_response("incomplete", reason=reason)
            case Problem():
                self._end_response("failed", problem=outcome)
        self._tidy()

    def _end_response(
        self, status: events.ResponseStatus, *, reason: str | None = None, problem: Problem | None = None
    ) -> None:
        response, self.state.response = self.state.response, None
        assert response is not None
        output: tuple[Item, ...] = ()
        if response.item_id:
            item = self.conversation.get(response.item_id)
            item = reply.finished(item, response.samples, complete=status == "completed")
            self.conversation.replace(item)
            self._events.append(events.OutputDone(response.id, item, self.conversation.previous_id(item.id)))
            output = (item,)
        for turn in self._answered_turns(response):
            turn.awaits_answer, turn.response_id = False, None
        self._events.append(
            events.ResponseDone(response.id, self.response_config, status, output, response.usage, reason, problem)
        )
        if self.state.answer_due:
            self._start_response(ResponseConfig(self.config))
