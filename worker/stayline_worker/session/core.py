"""One call's state machine, for every dialect. It does no I/O and reads no clock.

Its parts share one `Call`, and each may drive only those below it:

- `editing`: the client's changes to items, and its reports of playback.
- `detection`: finds the start and the end of speech, with the engine's help at `pauses`.
- `turns`: buffers the caller's turn, commits it as an item, and awaits its transcript.
- `stream`: feeds the input to an engine that decides itself when to speak.
- `responses`: starts, speaks and ends responses.

An interruption ties them together. Speech or a cancel stops playback, cuts the history to what was heard, ends
the response and raises the epoch, which makes all speech that is still on its way stale.

Commands go in through `receive`, time through `advance`, and events come out of `take_events`. The core starts no
work. Its parts say what they are waiting for (`unscored_audio` and each `due`), and the host makes that so. A
successor asks the same questions, so a takeover needs no code of its own.
"""

from collections.abc import Iterable
from typing import Any, Protocol, assert_never

import msgspec
from msgspec import UNSET

from stayline.domain import commands, events
from stayline.domain.config import Config, ConfigPatch, ResponseConfig
from stayline.domain.errors import Problem, Refusal, of_event
from stayline.domain.items import Item
from stayline.domain.limits import KIB, MAX_FREE_JSON_BYTES
from stayline_worker.session.input.detection import Detection
from stayline_worker.session.input.editing import Editing
from stayline_worker.session.input.stream import Stream
from stayline_worker.session.input.turns import Turns
from stayline_worker.session.output import heard
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import Call
from stayline_worker.session.state.snapshot import Notes, State
from stayline_worker.session.state.tape import Mark, Tape

_SIGNALLED_STATES: dict[str, events.TurnState] = {
    "user_started": "user_speaking",
    "user_committed": "user_committed",
    "assistant_started": "assistant_generating",
    "assistant_done": "idle",
}


class Rules(Protocol):
    """The engine's say in the settings. An answer takes no time, and depends on nothing but the question."""

    def update(self, config: Config, runtime: dict[str, Any]) -> tuple[Config, dict[str, Any]]: ...

    def for_response(self, config: Config) -> Config: ...


class Session:
    def __init__(
        self,
        rules: Rules,
        id_tag: str,
        notes: Notes,
        state: State | None = None,
        items: Iterable[Item] = (),
        mark: Mark | None = None,
        now_ms: int = 0,
    ) -> None:
        """Open a session, or with `state` take one up. `id_tag` goes into every id that it issues."""
        self.call = call = Call(id_tag, notes, state or State(), items, Tape(mark or Mark()), now_ms)
        self.state = call.state
        self.responses = Responses(call)
        self.stream = Stream(call, self.responses)
        self.turns = Turns(call, self.responses, self.stream)
        self.detection = Detection(call, self.turns, self.stream, self.responses)
        self.editing = Editing(call, self.turns, self.responses)
        self._rules = rules
        self._last_message_ms = now_ms
        self._updates = 0
        if state is None:
            call.emit(events.SessionCreated(call.config, self._standing()))

    # What the host reads

    @property
    def has_events(self) -> bool:
        return bool(self.call.events)

    def take_events(self) -> list[events.Event]:
        if not self.state.closed:
            self.editing.make_room()
        taken, self.call.events = self.call.events, []
        return taken

    @property
    def congested(self) -> bool:
        """Whether input must wait until the engine has worked off some of it."""
        return self.call.holds_too_much or self.stream.behind

    def due_reading(self) -> int | None:
        """A number for the conversation that the engine could be reading ahead. Each turn and update changes it."""
        is_free = self.responses.may_foresee and not (self.state.turns or self.detection.pauses.judgement)
        return self.state.ids_issued + len(self.call.conversation) + self._updates if is_free else None

    def deadline_ms(self) -> int | None:
        """When time alone will next change something: call `advance` and `receive_quiet` then."""
        held_until_ms = self.state.response.held_until_ms if self.state.response else None
        deadlines = (self.detection.deadline_ms(), self.stream.deadline_ms(), self._timeout_ms(), held_until_ms)
        return min(filter(None, deadlines), default=None)

    def _timeout_ms(self) -> int | None:
        timeout_s = self.call.config.idle_timeout_s
        return self._last_message_ms + int(timeout_s * 1000) if timeout_s and self.state.attached else None

    # Time

    def advance(self, now_ms: int) -> None:
        self.call.now_ms = now_ms
        playback.advance(self.state.playback, now_ms, attached=self.state.attached)
        self.responses.advance()
        self.detection.advance()

    def receive_quiet(self) -> None:
        """The client is attached, and none of its input is waiting. Only now may we take its silence for its own."""
        if (timeout_ms := self._timeout_ms()) is not None and self.call.now_ms >= timeout_ms:
            self.close("timeout")
        self.detection.receive_quiet()
        self.stream.receive_quiet()
        self.call.release_audio()

    def receive_stall(self) -> None:
        """Input could not have reached us until now, so its absence says nothing of the client."""
        self._last_message_ms = self.call.now_ms
        self.detection.note_audio()
        self.stream.note_input()

    # The client

    def receive(self, command: commands.Command) -> None:
        if self.state.closed:
            return
        self._last_message_ms = self.call.now_ms
        try:
            self._dispatch(command)
        except Refusal as refusal:
            self.call.emit(events.Error(of_event(refusal, command.event_id)))
        self.detection.advance()
        self.call.release_audio()

    def _dispatch(self, command: commands.Command) -> None:
        call, state = self.call, self.state
        match command:
            case commands.AppendAudio():
                self.detection.note_audio()
                self.stream.note_input()
                self.turns.append_audio(command)
            case commands.AppendText(text):
                self.turns.append_text(text)
            case commands.EndTurn():
                self.turns.commit(command)
            case commands.ClearAudio():
                call.emit(self.turns.clear())

            case commands.CreateItem():
                self.editing.create(command)
            case commands.RetrieveItem():
                self.editing.retrieve(command)
            case commands.DeleteItem(item_id):
                self.editing.delete(item_id)
            case commands.TruncateItem(item_id, audio_end_ms):
                self.editing.truncate(item_id, audio_end_ms)
            case commands.AckPlayback():
                self.editing.acknowledge(command)

            case commands.CreateResponse():
                self._create_response(command)
            case commands.CancelResponse() | commands.ClearOutput():
                self._cancel(command)
            case commands.BargeIn():
                self._barge_in()

            case commands.UpdateSession(patch):
                self._update(patch)
            case commands.SignalTurn(signal):
                state.signalled = _SIGNALLED_STATES.get(signal, state.signalled)
                call.emit(events.TurnSignalled(signal, self._standing().turn_state))
            case commands.Heartbeat():
                call.emit(events.HeartbeatAnswered(call.config, self._standing()))
            case commands.CloseSession(reason):
                self.close(reason)
            case commands.Invalid(problem):
                call.emit(events.Error(problem))
            case commands.Presence(attached):
                state.attached = attached
                self.receive_stall()
            case commands.SkippedStale(count):
                state.stale_output_dropped += count
            case _:
                assert_never(command)

    def _create_response(self, command: commands.CreateResponse) -> None:
        config = self._rules.for_response(self.call.config.patched(command.overrides))
        settings = ResponseConfig(config, command.metadata, command.out_of_band, command.context)
        self.responses.check(settings)
        if not command.out_of_band:
            self.turns.commit_pending()
        if config.streaming and not command.out_of_band:
            self.stream.open_response(settings)
        else:
            self.responses.start(settings)

    def _cancel(self, command: commands.CancelResponse | commands.ClearOutput) -> None:
        """These keep the input, and take back only what asks the engine for a response."""
        epoch = self.state.epoch
        if isinstance(command, commands.CancelResponse):
            self.responses.cancel(command.response_id)
        else:
            self.responses.clear_output(command.response_id)
        if self.state.epoch != epoch:
            self.stream.drop_turn_ends()

    def _barge_in(self) -> None:
        cleared = self.turns.clear(barge_in=True)
        for turn in self.state.turns:
            turn.awaits_answer = False
        if not self.responses.interrupt("barge_in"):
            self.state.epoch += 1
            self.call.emit(cleared)

    def _update(self, patch: ConfigPatch) -> None:
        call, old = self.call, self.call.config
        if old.requested_model and patch.requested_model not in (UNSET, old.requested_model, old.model):
            raise Refusal("model_update_unsupported", "A session keeps the model that it began with.", "session.model")
        new = old.patched(patch)
        if len(msgspec.json.encode((new.extra_body, new.echoed))) > 2 * MAX_FREE_JSON_BYTES:
            raise Refusal(
                "invalid_value", f"'extra_body' may hold {MAX_FREE_JSON_BYTES // KIB} KiB.", "session.extra_body"
            )
        new, call.notes.runtime = self._rules.update(new, call.notes.runtime)
        call.notes.config = new
        self._updates += 1
        if old.streaming != new.streaming:
            self.stream.switch()
        if (old.detection is None) != (new.detection is None):
            turn = self.state.listening
            turn.run, turn.speech, turn.scored = 0, None, turn.open_start
        call.emit(events.SessionUpdated(new, self._standing()))

    def close(self, reason: str, problem: Problem | None = None) -> None:
        """End the session, and each of its responses first. With a `problem` they fail."""
        state = self.state
        if state.closed:
            return
        state.closed, state.answer_due = True, False
        for response in self.responses.open:
            if problem:
                self.responses.end(response, "failed", problem=problem)
            elif response.out_of_band:
                self.responses.cancel_aside(response, "session_close")
            else:
                self.responses.interrupt("session_close")
        if problem is None:
            state.epoch += 1  # A client that has said goodbye wants no more speech.
        state.turns.clear()
        self.call.emit(events.SessionClosed(reason, problem))

    def refuse(self, problem: Problem) -> None:
        """End a session that has just been made, so that its client hears only why."""
        self.call.events.clear()
        self.fail(problem)

    def fail(self, problem: Problem) -> None:
        self.close(problem.code, problem)

    def _standing(self) -> events.TurnStatus:
        call, state = self.call, self.state
        response, playing = state.response, heard.still_playing(call)
        turn_state: events.TurnState = "user_speaking" if state.listening.speech else "idle"
        if response or playing:
            turn_state = "assistant_generating" if response else "assistant_playing"
        progress = heard.progress(call, response.item_id if response else playing or "")
        response_id = response.id if response else None
        return events.TurnStatus(
            state.signalled or turn_state, state.model_turns, response_id, progress, state.stale_output_dropped
        )
