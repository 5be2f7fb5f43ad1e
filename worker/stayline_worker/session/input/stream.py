"""A streaming engine, which hears the input unit by unit and decides itself when to speak.

A unit counts as fed in the commit that has what the engine said to it, and the state that it saved after it. So a
successor neither skips nor repeats one.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from stayline.audio import BYTES_PER_MS, SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.config import ResponseConfig
from stayline.domain.errors import Problem
from stayline.domain.limits import MAX_HELD_TURNS
from stayline_worker.engine import Output, Phrase, Unit
from stayline_worker.session.output import prompt
from stayline_worker.session.output.responses import Attempt, Responses
from stayline_worker.session.state.data import Call

_UNIT_SAMPLES = 100 * SAMPLES_PER_MS
# Input waits while the engine is this far behind.
_MAX_UNFED_SAMPLES = 10_000 * SAMPLES_PER_MS
# A model that speaks only as it hears would stall when the client stops sending, so it is fed silence: for this many
# of its periods while an answer is awaited, and for this many in a row while it speaks.
PATIENCE_UNITS = 8
MAX_CONTINUATION_UNITS = 64


class Step(NamedTuple):
    """Names a unit. The name changes if the unit is withdrawn, and not if more audio comes after it."""

    number: int
    start: int
    kind: Literal["audio", "final", "silence"]


class Stream:
    def __init__(self, call: Call, responses: Responses) -> None:
        self._call = call
        self._responses = responses
        self._feed = call.state.feed
        self._last_input_ms = call.now_ms

    @property
    def behind(self) -> bool:
        call, feed = self._call, self._feed
        unfed = call.tape.end - feed.fed
        return call.config.streaming and (unfed >= _MAX_UNFED_SAMPLES or len(feed.turn_ends) >= MAX_HELD_TURNS)

    def switch(self) -> None:
        """The session has begun or ceased to stream. Audio that the engine has not heard stays for it."""
        call, feed, turn = self._call, self._feed, self._call.state.listening
        if call.config.streaming:
            feed.fed = feed.turn_start = turn.open_start
        else:
            turn.open_start = turn.scored = min(turn.open_start, feed.fed)
            if (response := call.state.response) and response.streamed:
                self._responses.end(response, "completed")
        self.drop_turn_ends()

    # The caller

    def end_turn(self, position: int) -> None:
        """Tell the engine that the caller's turn ends there, and await its answer."""
        self._feed.turn_ends.append(position)
        self._feed.turn_start = position
        self.await_answer()

    def await_answer(self) -> None:
        call = self._call
        if period_ms := call.config.capabilities.chunk_period_ms:
            self._feed.patience = call.tape.end - self._feed.fed + PATIENCE_UNITS * period_ms * SAMPLES_PER_MS

    def open_response(self, settings: ResponseConfig) -> None:
        """A client that asks for a response expects to hear of it before the model has chosen to speak."""
        self._responses.start(settings).streamed = True
        self.end_turn(self._call.tape.end)

    def force_listen(self) -> None:
        """The model must not speak to the audio so far."""
        self._feed.listen_until = self._call.tape.end

    def drop_input(self) -> None:
        """Withdraw every unit."""
        self._feed.fed = self._feed.turn_start = self._call.tape.end
        self.drop_turn_ends()

    def drop_turn_ends(self) -> None:
        """Withdraw the units that ask for a response, and keep the audio."""
        feed = self._feed
        feed.turn_ends.clear()
        feed.patience, feed.silence_due = 0, False

    # Silence

    def note_input(self) -> None:
        self._last_input_ms = self._call.now_ms

    def deadline_ms(self) -> int | None:
        """When to call `receive_quiet`, unless input comes first."""
        call, response = self._call, self._call.state.response
        period_ms = call.config.capabilities.chunk_period_ms
        turn_open = self._feed.patience > 0 or bool(response and response.streamed)
        if period_ms and turn_open and call.config.streaming and call.state.attached and self.due() is None:
            return self._last_input_ms + period_ms
        return None

    def receive_quiet(self) -> None:
        call, deadline_ms = self._call, self.deadline_ms()
        if deadline_ms is None or call.now_ms < deadline_ms:
            return
        if self._feed.continuation_units < MAX_CONTINUATION_UNITS:
            self._feed.silence_due = True
            self.note_input()
        else:
            self._responses.interrupt("continuation_limit")
            self._feed.patience = self._feed.continuation_units = 0

    # What the host reads

    def due(self) -> Step | None:
        call, feed = self._call, self._feed
        if not call.config.streaming or call.state.closed:
            return None
        if feed.silence_due:
            return Step(feed.units, feed.fed, "silence")
        if feed.turn_ends and feed.turn_ends[0] <= feed.fed:
            return Step(feed.units, feed.fed, "final")
        return Step(feed.units, feed.fed, "audio") if feed.fed < call.tape.end else None

    def unit(self, step: Step) -> Unit:
        call, feed, pcm = self._call, self._feed, b""
        if step.kind == "audio":
            pcm = call.tape.read(step.start, min(step.start + _UNIT_SAMPLES, call.tape.end, *feed.turn_ends[:1]))
        elif step.kind == "silence":
            pcm = bytes((call.config.capabilities.chunk_period_ms or 0) * BYTES_PER_MS)
        return Unit(
            config=call.config,
            audio=pcm,
            final=step.kind == "final",
            force_listen=step.kind == "audio" and self._must_listen(step.start),
            epoch=call.state.epoch,
            runtime_config=call.notes.runtime,
            history=lambda: prompt.as_messages(call.conversation),
        )

    def _must_listen(self, position: int) -> bool:
        config, state, feed = self._call.config, self._call.state, self._feed
        if position < feed.listen_until or (state.listening.speech and state.listening.speech.interrupts):
            return True
        if config.auto_response or (config.detection and config.detection.create_response):
            return False
        # The client says when the model may speak, and a turn's own audio comes before that.
        return bool(feed.turn_ends) or not (feed.patience or state.response)

    # The engine

    def receive_answer(self, step: Step, samples: int, result: Sequence[Output] | Problem) -> None:
        """The engine has taken the unit, which had so many samples, or has refused it."""
        if step != self.due():
            return
        call, feed = self._call, self._feed
        feed.units += 1
        if step.kind == "silence":
            feed.silence_due, feed.continuation_units = False, feed.continuation_units + 1
        elif step.kind == "final":
            del feed.turn_ends[0]
        else:
            feed.fed, feed.continuation_units = feed.fed + samples, 0
        if isinstance(result, Problem):
            call.emit(events.Error(result))
            if response := call.state.response:
                self._responses.end(response, "failed", problem=result)
        else:
            self.receive(result)
        if feed.patience:
            feed.patience = max(feed.patience - samples, 0)
            if not feed.patience and (response := call.state.response) and not response.has_message:
                self._responses.end(response, "completed")
        call.release_audio()

    def receive(self, outputs: Sequence[Output]) -> None:
        call, feed = self._call, self._feed
        for output in outputs if call.config.streaming and not call.state.closed else ():
            if output.epoch not in (None, call.state.epoch):
                call.state.stale_output_dropped += not output.is_listen
            elif output.turn_id is None or output.turn_id >= feed.turn_id:
                self._take(output)

    def _take(self, output: Output) -> None:
        call, feed, response = self._call, self._feed, self._call.state.response
        if output.turn_id is not None and output.turn_id > feed.turn_id:
            feed.turn_id = output.turn_id
            if response and response.streamed and response.has_message:
                self._responses.end(response, "completed")
        if output.is_listen and call.state.response is None:
            call.emit(events.Listening("model_listen"))
        if output.text or (output.audio and call.config.modality == "audio"):
            self._say(Phrase(output.text, output.audio))
        if output.end_of_turn:
            self._end_model_turn(output)

    def _say(self, phrase: Phrase) -> None:
        call = self._call
        if call.state.response and not call.state.response.streamed:
            self._responses.interrupt("new_response")
        response = call.state.response or self._responses.start(ResponseConfig(call.config))
        response.streamed, self._feed.patience = True, 0
        self._responses.receive_phrase(Attempt(response.id, response.revision), phrase)

    def _end_model_turn(self, output: Output) -> None:
        state, feed = self._call.state, self._feed
        feed.turn_id += output.turn_id is not None
        feed.continuation_units = 0
        if output.cut_short and not (state.response and state.response.has_message):
            return
        if not feed.turn_ends:
            feed.patience = 0
        if state.response is None:
            state.model_turns += 1
            self._call.emit(events.Listening("model_turn_completed_without_output"))
        elif state.response.streamed:
            self._responses.end(state.response, "incomplete" if output.cut_short else "completed")
