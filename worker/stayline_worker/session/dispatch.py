"""Builds the parts of a session's state machine, and gives each command to the part that it concerns.

The parts share one `SessionData`, and each may drive only those below it:

- `editing`: the client's changes to items, and its reports of playback.
- `answerer`: on an outbound call, finds out who has answered.
- `greeter`, `keypad`, `silent_line`, `notes`: the first words; a phone's keys and silence; the application's words.
- `detection`: finds the start and the end of speech, with the engine's help at `pauses`.
- `turns`: buffers the caller's turn, makes an item of it, and awaits its transcript.
- `gaps`: knows where audio was lost between two connections.
- `stream`: feeds the input to an engine that decides itself when to speak.
- `responses`: starts and ends responses, with their tools' `runs`, `delegation` and `pending_call`, and `fillers` and
  `utterances` between.

An interruption ties them together. Speech or a cancel stops playback, cuts the history to what was heard, ends
the response and raises the epoch, which makes all speech that is still on its way stale.
"""

from typing import assert_never

import msgspec
from msgspec import UNSET

from stayline.domain import commands, events
from stayline.domain.agents import MODEL_PREFIX
from stayline.domain.config import ConfigPatch
from stayline.domain.end_reasons import TERMINATED, EndReason
from stayline.domain.errors import Problem, Refusal
from stayline.domain.limits import KIB, MAX_FREE_JSON_BYTES
from stayline.domain.names import check_voice, is_stock
from stayline.domain.record_events import Incident
from stayline.domain.rights.tool_rights import check_labels
from stayline_worker.session.input import notes, sight
from stayline_worker.session.input.detection import Detection
from stayline_worker.session.input.editing import Editing
from stayline_worker.session.input.gaps import InputGaps
from stayline_worker.session.input.greeter import Greeter
from stayline_worker.session.input.keypad import Keypad
from stayline_worker.session.input.outbound.answerer import Answerer
from stayline_worker.session.input.permissions import permitted
from stayline_worker.session.input.silent_line import SilentLine
from stayline_worker.session.input.stream import EngineStream
from stayline_worker.session.input.turns import Turns
from stayline_worker.session.needs import TranscribeTurn
from stayline_worker.session.output import checks, fillers, goodbye, heard, playout, utterances
from stayline_worker.session.output.carrier import actions
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import confirming, mcp
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData

_HUNG_UP = Problem("call_hung_up", "The other side has ended the call.")
_SIGNALLED_STATES: dict[str, events.TurnState] = {
    "user_started": "user_speaking",
    "user_committed": "user_committed",
    "assistant_started": "assistant_generating",
    "assistant_done": "idle",
}


class Dispatcher:
    def __init__(self, data: SessionData) -> None:
        self._data = data
        self.responses = Responses(data)
        self.stream = EngineStream(data, self.responses)
        self._gaps = InputGaps(data, self.responses)
        self.turns = Turns(data, self.responses, self.stream, self._gaps)
        self.detection = Detection(data, self.turns, self.stream, self.responses)
        self.editing = Editing(data, self.turns, self.responses)
        self.keypad = Keypad(data, self.responses, self._gaps)
        self.silent_line = SilentLine(data, self.responses)
        self.greeter = Greeter(data, self.responses, self.stream)
        self.answerer = Answerer(data, self.responses, self.greeter)

    def dispatch(self, command: commands.Command) -> None:
        data, state = self._data, self._data.state
        self.greeter.note_command(command)
        if isinstance(command, commands.UpdateSession) and data.config.locked and command.patch.transcription:
            call_language.choose_opening(data, command.patch.transcription)
        match command := command if command.sideband else permitted(data, command):
            case commands.AppendAudio():
                self.detection.note_audio()
                self.stream.note_input()
                self.answerer.hear(self.turns.append_audio(command))
                self._gaps.note_audio(is_timed=command.timing is not None)
                self.keypad.note_audio()
            case commands.ShowFrame():
                sight.receive_frame(data, command)
            case commands.ClearView():
                sight.clear_view(data)
            case commands.AppendText(text):
                self.turns.append_text(text)
            case commands.EndTurn():
                self.turns.end_on_command(command)
            case commands.ClearAudio():
                data.emit(self.turns.clear_buffer())
            case commands.PressKey():
                self.keypad.press(command)
                self.silent_line.note_caller()
            case commands.Mute(muted):
                state.muted = muted
                data.emit(events.Acknowledged("muted" if muted else "unmuted", data.input_ms))

            case commands.AppendNote():
                notes.append(data, command)
            case commands.AddDelegateItem():
                notes.add_delegate_item(data, command)
            case commands.RunDelegate() if confirming.has_plain_answer(data):
                self.responses.answer()
            case commands.RunDelegate():
                notes.run_delegate(data)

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
                self.greeter.greet()
            case commands.SignalTurn(signal):
                data.signal(_SIGNALLED_STATES.get(signal, state.signalled))
                data.emit(events.TurnSignalled(signal, heard.turn_status(data).turn_state))
            case commands.Heartbeat():
                data.emit(events.HeartbeatAnswered(data.config, heard.turn_status(data)))
            case commands.CloseSession(reason):
                self.close(reason, "caller_hung_up")
            case commands.HangUp(_, reason) if reason.transfer_to and actions.is_transferring(data):
                pass  # A repeat.
            case commands.HangUp(True, reason):
                goodbye.begin(data, reason)
            case commands.HangUp(_, reason):
                self.hang_up(reason)
            case commands.PauseRecording(paused):
                if data.recorder:
                    data.recorder.pause(paused, data.now_ms)
            case commands.Join():
                self._greet(command)
            case commands.Invalid(problem):
                data.emit(events.Error(problem, to=command.sideband or events.CALLER))
            case commands.Presence():
                self._note_presence(command)
            case commands.ReportPlayout():
                playout.receive(data, command)
            case commands.SkippedStale(count):
                data.count_stale(count)
            case commands.CarrierActionEnded():
                if transferred := actions.receive(data, command):
                    self._end_call(transferred)
            case commands.ReportAnswerer():
                self.answerer.receive_report(command)
            case _:
                assert_never(command)

    def _note_presence(self, presence: commands.Presence) -> None:
        data = self._data
        was_attached, data.state.attached = data.state.attached, presence.attached
        if data.recorder:
            data.recorder.note_presence(presence)
        if presence.gateway:
            self._gaps.note_connection()
            playout.note_connection(data, paced=presence.paced)
        if presence.gateway or was_attached > presence.attached:
            data.record_events.append(
                Incident(data.now_ms, "connected" if presence.attached else "disconnected", presence.gateway)
            )
        if was_attached != presence.attached:
            heard.note_unplayed(data)

    def await_first_stream(self) -> None:
        """A phone call is answered before it has a caller."""
        self._data.state.attached = False
        playout.note_connection(self._data, paced=True)

    def _greet(self, join: commands.Join) -> None:
        data = self._data
        data.state.has_sidebands = True
        self.set_listened(data.state.listened or join.listens)
        data.record_events.append(Incident(data.now_ms, "sideband_joined"))
        data.emit(events.SidebandGreeted(data.config, tuple(data.conversation), join.dialect, to=join.sideband))

    def set_listened(self, listened: bool) -> None:
        self._data.state.listened = listened

    def _create_response(self, command: commands.CreateResponse) -> None:
        if command.context:
            context = (sight.take_in(self._data, item, "response.input") for item in command.context)
            command = msgspec.structs.replace(command, context=tuple(context))
        settings = checks.settings_of(self._data, command)
        if self.greeter.is_greeting and settings.answers_conversation and not command.out_of_band:
            self.responses.answer()
            return
        checks.check_response(self._data, settings)
        if not (command.out_of_band or command.verbatim):
            self.turns.end_before_response()
            self.editing.before_response()
        if command.out_of_band:
            self.responses.start(settings)
        elif settings.config.streaming and not command.verbatim:
            self.stream.open_response(settings)
        elif not (command.verbatim and utterances.queue_if_busy(self._data, command, settings)):
            self.responses.start(settings)

    def _cancel(self, command: commands.CancelResponse | commands.ClearOutput) -> None:
        """A cancel keeps the caller's audio, and withdraws only the units that ask a streaming engine to answer."""
        epoch = self._data.state.epoch
        if isinstance(command, commands.CancelResponse):
            self.responses.cancel(command.response_id)
        else:
            self.responses.clear_output(command.response_id)
        if self._data.state.epoch != epoch:
            self.stream.drop_turn_ends()

    def _barge_in(self) -> None:
        cleared = self.turns.clear_buffer(barge_in=True)
        self._data.held_turns.mark_answered(self._data.state.caller_turns)
        if not self.responses.interrupt("barge_in"):
            self._data.raise_epoch()
            self._data.emit(cleared)

    def _update(self, patch: ConfigPatch) -> None:
        data, old = self._data, self._data.config
        check_labels(patch, old.tool_rights.labels)
        asked, patch = patch.requested_model or old.model, msgspec.structs.replace(patch, requested_model=UNSET)
        if old.agent and asked.startswith(MODEL_PREFIX):  # A client repeats the name that it has called.
            asked = old.model
        if asked not in (old.requested_model, old.model) and (
            not is_stock(asked) or (old.duplex and old.requested_model)
        ):
            raise Refusal("model_update_unsupported", "A session keeps the model that it began with.", "session.model")
        if (new := old.patched(patch)).voice != old.voice:
            check_voice(new, "session.voice")
        if old.live and old.delegation and not (new.delegation and new.delegation.type == old.delegation.type):
            raise Refusal(
                "immutable_field_update", "A session keeps its type of delegation.", "session.delegation.type"
            )
        if new.tool_result_timeout_s != old.tool_result_timeout_s:
            message = "'tool_result_timeout_s' can only be set at the start."
            raise Refusal("tool_result_timeout_update_unsupported", message, "session.tool_result_timeout_s")
        if len(msgspec.json.encode((new.extra_body, new.echoed))) > 2 * MAX_FREE_JSON_BYTES:
            message = f"'extra_body' may hold {MAX_FREE_JSON_BYTES // KIB} KiB."
            raise Refusal("invalid_value", message, "session.extra_body")
        data.configure(new)
        new = data.config
        call_language.note_update(data, old)
        if old.streaming != new.streaming:
            self.stream.switch()
        if (old.detection is None) != (new.detection is None):
            self.turns.break_off_speech()
            data.state.open_turn.seek(data.state.open_turn.open_start)
        data.emit(events.SessionUpdated(new, heard.turn_status(data)))
        mcp.update_listings(data, retries=patch.mcp_servers is not UNSET)

    def give_up_response(self) -> None:
        """The engine has hung. A transcript that the response waits for would hold up every later one too."""
        hung = self._data.state.response
        while hung and (turn := self.turns.due_transcription()) and turn.number <= hung.last_turn:
            self.turns.receive_transcript(TranscribeTurn(turn.number), fillers.STALLED)
        if hung and self._data.state.response is hung:
            self.responses.end(hung, "failed", problem=fillers.STALLED)

    def advance_line(self) -> None:
        """Call it after each change."""
        self.answerer.advance()
        if goodbye.keeps_line(self._data) and (vad := self._data.config.detection) and vad.create_response:
            self.responses.answer()

    def hang_up(self, reason: EndReason) -> None:
        """With a target, the call is transferred, and ends only if that succeeds."""
        if reason.transfer_to and not self._data.state.closed:
            self.responses.interrupt("client_cancelled")
            self.turns.break_off_speech()
            actions.transfer(self._data, reason)
        else:
            self._end_call(reason)

    def _end_call(self, reason: EndReason) -> None:
        if reason == TERMINATED:
            self.close(reason.code, reason.code, Problem(reason.code, "The operator has closed this session."))
        else:
            self.close("hangup", reason.code, notice=_HUNG_UP, transfer_to=reason.transfer_to)

    def close(
        self,
        reason: str,
        end_reason: str,
        problem: Problem | None = None,
        notice: Problem | None = None,
        transfer_to: str = "",
    ) -> None:
        """End the session, and each of its responses first. With a `problem` they fail. A `notice` only says why."""
        state = self._data.state
        if state.closed:
            return
        state.closed = True
        if self._data.recorder:
            self._data.recorder.close(self._data.now_ms, is_phone_call=bool(self._data.config.phone))
        heard.note_unplayed(self._data)
        self.turns.break_off_speech()
        self.responses.forget_due_answer()
        for response in state.responses:
            if problem:
                self.responses.end(response, "failed", problem=problem)
            elif response.out_of_band:
                self.responses.cancel_out_of_band(response, "session_close")
            else:
                self.responses.interrupt("session_close")
        if problem is None:
            self._data.raise_epoch()  # A client that has said goodbye wants no more speech.
        self._data.held_turns.drop_all()
        closed = events.SessionClosed(reason, problem or notice, end_reason, problem is not None, transfer_to)
        self._data.emit(msgspec.structs.replace(closed, config=self._data.config, input_ms=self._data.input_ms))
