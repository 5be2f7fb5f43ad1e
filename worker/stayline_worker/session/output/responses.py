"""The life of a response, from its start to its end. It ends exactly once, in `end`.

One response at a time writes to the conversation. Those that are out of band run beside it, and neither they nor
their speech have anything to do with playback or the epoch.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from stayline.audio import SAMPLES_PER_MS
from stayline.audio.formats import Conversion
from stayline.domain import commands, events
from stayline.domain.errors import Problem, Refusal, of_event
from stayline.domain.items import ServerCall, item_id_of
from stayline.domain.response_config import Confirmation, Origin, ResponseConfig
from stayline.domain.served_tools import ToolResult
from stayline.domain.validation import Json
from stayline_worker.engine import CutShort, Notice, Phrase, ToolCall
from stayline_worker.session.needs import ListTools, ReplyEnd, Respond, RunTool
from stayline_worker.session.output import (
    checks,
    closing,
    fillers,
    heard,
    playout,
    prompt,
    requests,
    speaking,
    turn_taking,
    utterances,
)
from stayline_worker.session.output.stalls import Stalls
from stayline_worker.session.output.tools import (
    confirming,
    delegation,
    delegation_policy,
    fallback,
    gates,
    hand_off,
    mcp,
    offer,
    pending_call,
    phone_tools,
    read_backs,
    runs,
    secret_entry,
)
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import ResponsePhase
from stayline_worker.session.state.response import Response
from stayline_worker.session.state.snapshot import PendingUtterance

# Some clients ask for a response after each output of parallel tool calls. The first waits this long for the others.
OUTPUT_WAIT_MS = 1000
# After this long, a response does without the tools of a server that has not listed them yet.
LISTING_WAIT_MS = 5000
_CLEAR: events.InterruptReason = "output_audio_buffer_clear"


class Responses:
    def __init__(self, data: SessionData) -> None:
        self._data = data
        self._state = data.state
        self.stalls = Stalls(data)

    def _settings(self, response: Response) -> ResponseConfig:
        return self._data.documents.responses[response.id]

    # Starting

    def start(self, settings: ResponseConfig, *, streamed: bool = False) -> Response:
        data, state = self._data, self._state
        settings = replace(settings, language=settings.language or call_language.current(data) or "")
        if not settings.out_of_band:
            if filler := state.response:
                self.end(filler, "incomplete" if filler.has_message else "cancelled", answers=False)
            utterances.note_response(data, settings)
            gates.count_round(data, settings.origin)
            mcp.update_listings(data, settings.config)
        # Exact words answer no turn, and so wait for no transcript.
        after_id, last_turn = data.conversation.last_id, 0 if settings.verbatim else state.caller_turns
        conversion = Conversion(target=settings.config.output_format)
        response = Response(data.new_id("resp"), after_id, last_turn, settings.out_of_band, conversion=conversion)
        data.documents.responses[response.id] = settings
        if settings.out_of_band:
            state.out_of_band.append(response)
        else:
            state.response, state.answer_due = response, state.answer_due and bool(settings.verbatim)
            data.signal(None)
            if streamed:
                response.move("stream")
            elif (wait_ms := self._wait_ms(settings)) or turn_taking.must_wait(data, settings):
                response.move("hold", until_ms=data.now_ms + max(wait_ms, 1))
        data.emit(events.ResponseCreated(response.id, settings))
        self._check_choice()
        return response

    def _wait_ms(self, settings: ResponseConfig) -> int:
        """How long a response may be held for what is still to come."""
        data = self._data
        if settings.verbatim:
            return 0
        if mcp.due_listings(data):
            return LISTING_WAIT_MS
        awaits_outputs = prompt.awaits_outputs(data) or data.documents.next_run
        return OUTPUT_WAIT_MS if settings.context is None and awaits_outputs else 0

    def _check_choice(self) -> None:
        """Whether a server has the tool that was chosen is known only once it has listed its tools."""
        if (response := self._state.response) and response.phase is ResponsePhase.PENDING:
            config = self._settings(response).config
            if config.mcp_servers and (refusal := checks.unmet_choice(offer.for_engine(self._data, config))):
                self.end(response, "failed", problem=refusal.problem)

    def answer(self, origin: Origin = Origin.TURN) -> None:
        """Respond to the caller's turn: now, or when the response in progress has ended."""
        if turn_taking.is_line_taken(self._data):
            return
        if self._state.response:
            self._state.answer_due = True
        elif self._data.config.kind == "realtime" and not self._state.hangup_by_ms:
            self.start(ResponseConfig(self._data.config, origin))

    def note_turn_end(self, origin: Origin | None) -> None:
        """The caller has finished, and with an `origin` is due an answer.

        A response that has waited for the turn, and is like any other, gives that answer too.
        """
        data, response = self._data, self._state.response
        settings = self._settings(response) if response and response.phase is ResponsePhase.HELD else None
        if response and settings and settings.answers_conversation and settings.config == data.config:
            self._start_over(response)
            self._state.answer_due = False
        elif origin:
            self.answer(origin)
        self._release_if_ready()

    def forget_due_answer(self) -> None:
        self._state.answer_due = False

    # Before the first word

    def receive_tool_output(self) -> None:
        """The conversation now ends in a tool's output. A response that has said nothing yet starts over to see it."""
        data, response = self._data, self._state.response
        if response is None or response.phase not in (ResponsePhase.PENDING, ResponsePhase.HELD):
            return
        if (settings := self._settings(response)).context is None and not settings.verbatim:
            self._start_over(response)
            utterances.drop(data, Origin.TOOL_RESULT)
            self._release_if_ready()

    def _start_over(self, response: Response) -> None:
        response.after_id, response.last_turn = self._data.conversation.last_id, self._state.caller_turns
        response.revision += 1

    def follow_language(self, turn_number: int) -> None:
        """A turn has got its words. A response that has waited for them is in the language that the call now has."""
        code = call_language.current(self._data) or ""
        for response in self._state.responses:
            if (
                turn_number <= response.last_turn
                and not response.has_words
                and self._settings(response).language != code
            ):
                self._data.documents.responses[response.id] = replace(self._settings(response), language=code)

    def receive_listing(self, need: ListTools, result: Sequence[Json] | Problem) -> None:
        mcp.receive_listing(self._data, need, result)
        self._release_if_ready()

    def receive_tool_result(self, need: RunTool, result: ToolResult) -> None:
        if (run := self._data.documents.next_run) and need == runs.due(self._data):
            runs.finish(self._data, run, result)
            self.receive_tool_output()
            self._say_what_is_due()

    def _release_if_ready(self) -> None:
        response = self._state.response
        if response and response.phase is ResponsePhase.HELD and not turn_taking.holds_response(self._data):
            is_late = response.held_until_ms <= self._data.now_ms
            if is_late or not self._wait_ms(self._settings(response)):
                response.move("release")
                self._check_choice()

    def forget_item(self, item_id: str) -> None:
        """An item is about to be deleted. A response that was to follow it follows the one before."""
        for response in self._state.responses:
            if response.after_id == item_id:
                response.after_id = self._data.conversation.previous_id(item_id)
        runs.forget_item(self._data, item_id)

    def deadline_ms(self) -> int | None:
        if turn_taking.holds_response(self._data):
            return None
        return (self._state.response.held_until_ms if self._state.response else self._state.prompt_due_ms) or None

    def advance(self) -> None:
        data = self._data
        if 0 < (self.deadline_ms() or 0) <= data.now_ms:
            self._release_if_ready()
        if confirming.take_due_prompt(data):
            if confirming.awaits_answer(data):
                self.start(ResponseConfig(data.config, Origin.REMINDER))
            else:  # A delegate's call is due to be read back.
                self.start(ResponseConfig(data.config, Origin.FOLLOW_UP, {"delegation": "result"}))
        self.serve_pending_call()
        if data.config.delegation and self._state.response:
            for need in (need for need in requests.ready(data) if requests.is_delegates(data, need)):
                self.receive(need, ReplyEnd(calls=[ToolCall(delegation_policy.TOOL, "{}")]))
        self._say_what_is_due()

    def _say_what_is_due(self) -> None:
        data = self._data
        if keypad_prompt := secret_entry.take_due_prompt(data):
            self.start(keypad_prompt)
        if (due := utterances.take_due(data)) is None:
            return
        if due.request:
            self._say_requested(due.request)
        elif due.text or not (due.fallback and due.fallback.hand_off):
            utterances.note_begun(data, due, (response := self.start(utterances.settings_for(data, due))).id)
            if due.calls:
                self.end(response, "completed", calls=[ToolCall(name, given, its) for its, name, given in due.calls])
        if due.fallback:
            fallback.take(data, due.fallback)

    def _say_requested(self, request: commands.CreateResponse) -> None:
        """The session's settings may have changed while the request waited."""
        try:
            checks.check_response(self._data, settings := checks.settings_of(self._data, request))
        except Refusal as refusal:
            self._data.emit(events.Error(of_event(refusal, request.event_id), to=request.sideband or events.CALLER))
        else:
            self.start(settings)

    # The pending call

    def serve_pending_call(self) -> None:
        """Call it after each change. A response that answers a read-back needs no model, as a rule."""
        data, response = self._data, self._state.response
        if not (response and data.documents.pending and pending_call.is_undecided(data, response)):
            return
        if Respond(response.id, response.revision) in requests.ready(data) and (
            step := read_backs.step_for(data, response)
        ):
            self._take(response, step)

    def _take(self, response: Response, step: read_backs.Step) -> None:
        data, settings = self._data, self._settings(response)
        if step.is_delegated:
            delegation.approve(data, step.calls)
            self.end(response, "completed", calls=[ToolCall(delegation_policy.TOOL, "{}")])
            return
        if step.calls:
            self.end(response, "completed", calls=step.calls)
            return
        config, said = settings.config, speaking.text_so_far(data, response)
        if response.streamed or (said and config.modality == "audio" and not config.capabilities.speaks_verbatim):
            # Neither a stream nor such an engine can go on from what it has said, so that keeps its own response.
            self.end(response, "completed", answers=False)
            response, said = self.start(ResponseConfig(config, Origin.FOLLOW_UP)), ""
            pending_call.move_to(data, response)
        words = f" {step.say}" if said else step.say
        if not step.say:
            settings = replace(settings, config=replace(config, tool_choice="none"))
        data.documents.responses[response.id] = replace(
            settings,
            verbatim=step.say and said + words,
            confirmation=Confirmation(step.read_back, step.unconfirmed),
        )
        response.revision += 1
        if step.say and config.modality == "text":
            self.receive(need := Respond(response.id, response.revision), Phrase(words, usage=response.usage))
            self.receive(need, ReplyEnd())

    # The engine's reply

    def receive(self, need: Respond, result: Phrase | Notice | ReplyEnd) -> None:
        if (response := requests.response_of(self._data, need)) is None:
            return
        if not response.out_of_band:
            self.stalls.note_work(has_spoken=isinstance(result, Phrase) and bool(result.audio))
        match result:
            case Phrase():
                if not speaking.add_phrase(self._data, response, result):
                    self.end(response, "incomplete", reason="max_output_tokens")
            case Notice():
                speaking.add_notice(self._data, response, result)
            case ReplyEnd(None | CutShort(), calls) if calls and self._settings(response).verbatim:
                self.end(response, "completed")  # The model was to read a call back, and has made it instead.
            case ReplyEnd(None | CutShort(), calls) if step := read_backs.hold_back(self._data, response, calls):
                self._take(response, step)
            case ReplyEnd(None, calls):
                self.end(response, "completed", calls=calls)
            case ReplyEnd(CutShort(reason), calls):
                self.end(response, "incomplete", reason=reason, calls=calls)
            case ReplyEnd(Problem() as problem):
                self.end(response, "failed", problem=problem)

    # Ending

    def end_silent_turn(self) -> None:
        """A streaming model has ended a turn in which it said nothing, and so opened no response."""
        self._state.model_turns += 1
        self._data.emit(events.Listening("model_turn_completed_without_output"))

    def cancel(self, response_id: str | None) -> None:
        data, state = self._data, self._state
        if named := next((response for response in state.out_of_band if response.id == response_id), None):
            self.cancel_out_of_band(named, "client_cancelled")
            return
        target = state.response.id if state.response else None
        if target is None and data.config.duplex and (item_id := heard.still_playing(data)):
            target = _response_of(item_id)
        if target is None or response_id not in (None, target):
            # LiveKit and Pipecat ignore this error only if it has this code or begins with these words.
            raise Refusal("response_cancel_not_active", "Cancellation failed: no such response is in progress.")
        self.interrupt("client_cancelled")

    def cancel_out_of_band(self, response: Response, reason: events.InterruptReason) -> None:
        progress = events.AudioProgress(response.sent_samples // SAMPLES_PER_MS)
        to = events.SIDEBANDS if self._settings(response).origin is Origin.SIDEBAND else events.EVERYONE
        self._data.emit(events.Interrupted(response.id, reason, self._state.epoch, progress, was_open=True, to=to))
        self.end(response, "cancelled", reason=reason)

    def clear_output(self, response_id: str | None) -> None:
        is_current = response_id is None or item_id_of(response_id) == heard.speaking(self._data)
        if not (is_current and self.interrupt(_CLEAR)):
            self._data.emit(events.Interrupted(None, _CLEAR, self._state.epoch, events.AudioProgress(), was_open=False))

    def interrupt(self, reason: events.InterruptReason) -> bool:
        """Stop playback, cut history to what was heard, end the response, and make all its speech stale.

        Return whether there was anything to stop.
        """
        data, state = self._data, self._state
        response, item_id = state.response, heard.speaking(data) or ""
        if reason == "turn_detected":
            utterances.note_interruption(data)
        unacknowledged, playing = heard.still_playing(data), playout.stop(data)
        if not (heard.stop_playback(data) or unacknowledged or playing or response):
            return False
        data.raise_epoch()
        state.answer_due = False
        state.open_turn.reset_overlap()
        response_id, progress = playing or _response_of(item_id), heard.progress(data, item_id)
        data.emit(events.Interrupted(response_id, reason, state.epoch - 1, progress, bool(response), bool(playing)))
        if response:
            self.end(response, "cancelled", reason=reason)
        return True

    def end(
        self,
        response: Response,
        status: events.ResponseStatus,
        *,
        reason: str | None = None,
        problem: Problem | None = None,
        calls: Sequence[ToolCall] = (),
        answers: bool = True,
    ) -> None:
        """Without `answers`, the caller's turn that is due an answer is left to the response that comes next."""
        data, state, settings = self._data, self._state, self._settings(response)
        is_read_back = settings.confirmation and settings.confirmation.read_back
        if is_read_back and not (status == "completed" and pending_call.note_spoken(data, response)):
            settings = replace(settings, confirmation=None)
        response.move("end")
        own = calls if response.out_of_band else delegation_policy.without_own_tool(settings.config, calls)
        delegates, calls = len(own) < len(calls), own
        if delegates:  # A Realtime client has no other way to know that more will come.
            settings = replace(settings, metadata=(settings.metadata or {}) | {"delegation": "began"})
        output = closing.emit(data, response, settings, status, reason=reason, problem=problem, calls=calls)
        del data.documents.responses[response.id]
        if response.out_of_band:
            state.out_of_band.remove(response)
            return
        state.response = None
        data.signal(None)
        state.open_turn.reset_overlap()
        state.model_turns += status in ("completed", "incomplete")
        data.held_turns.mark_answered(response.last_turn)
        data.held_turns.release_audio()
        if calls:
            utterances.fill_wait(data, fillers.holding_phrase(data))
        else:
            utterances.keep_holding(data)
        has_agents_calls = any(isinstance(item, ServerCall) and item.is_agents for item in output)
        if has_agents_calls and not hand_off.is_about_to_greet(data):
            runs.have_answered(data, response.id)
        if delegates:
            delegation.begin(data, response.id, has_spoken=response.has_message)
        if afterword := phone_tools.afterword(settings.config, output, has_spoken=response.has_words):
            self.start(ResponseConfig(afterword, Origin.FOLLOW_UP))
        elif state.answer_due and answers:
            state.answer_due = False
            self.answer()
        elif status == "failed" and (apology := fillers.apology_for(data, settings, problem)):
            self.start(utterances.settings_for(data, PendingUtterance(Origin.APOLOGY, apology)))


def _response_of(item_id: str) -> str:
    return item_id.removeprefix("item_")
