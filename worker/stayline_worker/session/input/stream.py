"""A streaming engine, which hears the input unit by unit and decides itself when to speak.

A unit counts as fed in the commit that has what the engine said to it, and the state that it saved after it. So a
successor neither skips nor repeats one.

Exact words, such as a read-back, are an ordinary response beside the stream. The model is not heard meanwhile.
"""

from stayline.audio import BYTES_PER_MS, SAMPLE_BYTES, SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.errors import Problem
from stayline.domain.items import MessageItem
from stayline.domain.limits import MAX_HELD_TURNS
from stayline.domain.response_config import ResponseConfig
from stayline_worker.engine import Output, Phrase, Unit
from stayline_worker.session.input import sight
from stayline_worker.session.input.tool_outputs import stream_calls
from stayline_worker.session.needs import AwaitOutput, FeedUnit, Respond, StreamResult
from stayline_worker.session.output import fillers, prompt, requests, turn_taking
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import offer
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import ResponsePhase
from stayline_worker.session.state.snapshot import PlacedImage

_UNIT_SAMPLES = 100 * SAMPLES_PER_MS
# Input waits while the engine is this far behind.
_MAX_UNFED_SAMPLES = 10_000 * SAMPLES_PER_MS
# A model that speaks only as it hears would stall when the client stops sending, so it is fed silence: for up to
# PATIENCE_UNITS of its periods while an answer is awaited, and up to MAX_CONTINUATION_UNITS in a row while it speaks.
PATIENCE_UNITS = 8
MAX_CONTINUATION_UNITS = 64


class EngineStream:
    def __init__(self, data: SessionData, responses: Responses) -> None:
        self._data = data
        self._responses = responses
        self._feed = data.state.feed
        self._last_input_ms = data.now_ms
        # Those of the last unit. More may come at the same position while the engine works on it.
        self._given_images: list[PlacedImage] = []

    @property
    def behind(self) -> bool:
        data, feed = self._data, self._feed
        unfed = data.input_buffer.end - feed.fed
        return data.config.streaming and (unfed >= _MAX_UNFED_SAMPLES or len(feed.turn_ends) >= MAX_HELD_TURNS)

    def switch(self) -> None:
        """The session has begun or ceased to stream. Audio that the engine has not heard stays for it."""
        data, feed, turn = self._data, self._feed, self._data.state.open_turn
        if data.config.streaming:
            feed.fed = feed.turn_start = turn.open_start
        else:
            turn.seek(min(turn.open_start, feed.fed))
            sight.note_fed(data, data.documents.unfed_images)
            stream_calls.forget_all(data)
            if (response := data.state.response) and response.streamed:
                self._responses.end(response, "completed")
        self.drop_turn_ends()

    # The caller

    def end_turn(self, position: int) -> None:
        """Tell the engine that the caller's turn ends there, and await its answer."""
        if not stream_calls.is_reading_back(self._data):
            self._feed.turn_ends.append(position)
        self._feed.turn_start = position
        self.await_answer()

    def await_answer(self) -> None:
        data = self._data
        if not stream_calls.is_reading_back(data):
            self._renew_patience()
        elif isinstance(last := next(reversed(data.conversation), None), MessageItem) and last.role == "user":
            self._responses.answer()

    def _renew_patience(self) -> None:
        data = self._data
        if period_ms := data.config.capabilities.chunk_period_ms:
            self._feed.patience = data.input_buffer.end - self._feed.fed + PATIENCE_UNITS * period_ms * SAMPLES_PER_MS

    def open_response(self, settings: ResponseConfig) -> None:
        """A client that asks for a response expects to hear of it before the model has chosen to speak."""
        if stream_calls.is_reading_back(self._data):
            self._responses.start(settings)
            return
        self._responses.start(settings, streamed=True)
        self.end_turn(self._data.input_buffer.end)

    def advance(self) -> None:
        """Call it after each change. A response that is neither exact words nor a read-back's step is the model's."""
        data = self._data
        if not (data.config.streaming and data.config.capabilities.calls_in_stream):
            return
        stream_calls.advance(data, self._responses)
        if (response := data.state.response) is None or response.phase is not ResponsePhase.PENDING:
            return
        is_due = Respond(response.id, response.revision) in requests.due(data)
        if is_due and not data.documents.responses[response.id].verbatim:
            response.move("stream")
            if not (data.documents.stream_calls or stream_calls.is_reading_back(data)):
                self._feed.turn_ends.append(data.input_buffer.end)
            self._renew_patience()

    def force_listen(self) -> None:
        """The model must not speak to the audio so far."""
        self._feed.listen_until = self._data.input_buffer.end

    def drop_input(self) -> None:
        """Withdraw every unit."""
        self._feed.fed = self._feed.turn_start = self._data.input_buffer.end
        self.drop_turn_ends()

    def drop_turn_ends(self) -> None:
        """Withdraw the units that ask for a response, and keep the audio."""
        feed = self._feed
        feed.turn_ends.clear()
        feed.patience, feed.silence_due = 0, False

    # Silence

    def note_input(self) -> None:
        self._last_input_ms = self._data.now_ms

    def deadline_ms(self) -> int | None:
        """When to call `receive_quiet`, unless input comes first."""
        data, response = self._data, self._data.state.response
        period_ms = data.config.capabilities.chunk_period_ms
        turn_open = self._feed.patience > 0 or bool(response and response.streamed)
        if period_ms and turn_open and data.config.streaming and data.state.attached and self.due() is None:
            return self._last_input_ms + period_ms
        return None

    def receive_quiet(self) -> None:
        data, deadline_ms = self._data, self.deadline_ms()
        if deadline_ms is None or data.now_ms < deadline_ms:
            return
        if self._feed.continuation_units < MAX_CONTINUATION_UNITS:
            self._feed.silence_due = True
            self.note_input()
        else:
            self._responses.interrupt("continuation_limit")
            self._feed.patience = self._feed.continuation_units = 0

    # Units

    def due(self) -> FeedUnit | None:
        data, feed = self._data, self._feed
        if not data.config.streaming or data.state.closed:
            return None
        if stream_calls.due_output(data):
            return FeedUnit(feed.units, feed.fed, "tool_output")
        if feed.silence_due:
            return FeedUnit(feed.units, feed.fed, "silence")
        if feed.turn_ends and feed.turn_ends[0] <= feed.fed:
            return FeedUnit(feed.units, feed.fed, "final")
        return FeedUnit(feed.units, feed.fed, "audio") if feed.fed < data.input_buffer.end else None

    def unit(self, need: FeedUnit) -> Unit:
        data, feed, pcm = self._data, self._feed, b""
        if need.kind == "audio":
            pcm = data.input_buffer.read(
                need.start, min(need.start + _UNIT_SAMPLES, data.input_buffer.end, *feed.turn_ends[:1])
            )
        elif need.kind == "silence":
            pcm = bytes((data.config.capabilities.chunk_period_ms or 0) * BYTES_PER_MS)
        heard_to = need.start + (len(pcm) // SAMPLE_BYTES if need.kind == "audio" else 1)
        self._given_images = sight.unfed_before(data, heard_to)
        return Unit(
            config=offer.for_engine(data, data.config) if data.config.capabilities.calls_in_stream else data.config,
            audio=bytes(len(pcm)) if stream_calls.is_reading_back(data) else pcm,
            final=need.kind == "final",
            force_listen=need.kind == "audio" and self._must_listen(need.start),
            epoch=data.state.epoch,
            runtime_config=data.documents.runtime,
            history=lambda: prompt.with_images(data, list(data.conversation)),
            images=tuple(data.images.filled(each.image) for each in self._given_images),
            tool_output=stream_calls.due_output(data) if need.kind == "tool_output" else None,
        )

    @property
    def _is_muted(self) -> bool:
        return turn_taking.is_line_taken(self._data) or stream_calls.has_floor(self._data)

    def _must_listen(self, position: int) -> bool:
        config, state, feed = self._data.config, self._data.state, self._feed
        if self._is_muted:
            return True
        if position < feed.listen_until or (state.open_turn.speech and state.open_turn.speech.interrupts):
            return True
        if config.auto_response or (config.detection and config.detection.create_response):
            return False
        # The client says when the model may speak, and a turn's own audio comes before that.
        return bool(feed.turn_ends) or not (feed.patience or state.response)

    # The engine

    def receive_fed(self, need: FeedUnit, fed: tuple[int, StreamResult | Problem]) -> None:
        """The engine has accepted or refused a unit. Its state is saved even if the unit was withdrawn meanwhile."""
        samples, result = fed
        if isinstance(result, StreamResult):
            self._data.documents.engine_state = result.saved
        data, feed = self._data, self._feed
        if need.kind == "tool_output" and need.number == feed.units and data.documents.stream_calls:
            stream_calls.note_fed(data)
            self._renew_patience()
        elif need != self.due():
            if isinstance(result, StreamResult):
                self._receive_calls(result)
            return
        feed.units += 1
        sight.note_fed(data, self._given_images)
        if need.kind == "silence":
            feed.silence_due, feed.continuation_units = False, feed.continuation_units + 1
        elif need.kind == "final":
            del feed.turn_ends[0]
        elif need.kind == "audio":
            feed.fed, feed.continuation_units = feed.fed + samples, 0
        if isinstance(result, Problem):
            data.emit(events.Error(result))
            if (response := data.state.response) and response.streamed:
                self._responses.end(response, "failed", problem=result)
        else:
            self.receive_outputs(AwaitOutput(), result)
        if feed.patience:
            feed.patience = max(feed.patience - samples, 0)
            response = data.state.response
            if not feed.patience and response and response.phase is ResponsePhase.STREAM_PENDING:
                self._responses.end(response, "completed")
        data.held_turns.release_audio()

    def receive_outputs(self, _: AwaitOutput, result: StreamResult) -> None:
        data, feed = self._data, self._feed
        data.documents.engine_state = result.saved
        self._receive_calls(result)
        for output in result.outputs if data.config.streaming and not data.state.closed else ():
            if output.epoch not in (None, data.state.epoch):
                data.count_stale(0 if output.is_listen else 1)
            elif output.turn_id is None or output.turn_id >= feed.turn_id:
                self._receive_output(output)

    def _receive_calls(self, result: StreamResult) -> None:
        """The engine's saved state has them as given, so they are taken even from a unit that was withdrawn."""
        if self._data.config.streaming and self._data.config.capabilities.calls_in_stream:
            stream_calls.receive(self._data, [call for output in result.outputs for call in output.calls])

    def _receive_output(self, output: Output) -> None:
        data, feed, response = self._data, self._feed, self._data.state.response
        is_speaking = response is not None and response.phase is ResponsePhase.STREAM_SPEAKING
        if (output.text or output.audio) and self._is_muted and not is_speaking:
            # The rest of that turn is dropped too, since it would begin in the middle.
            feed.turn_id = feed.turn_id if output.turn_id is None else output.turn_id + 1
            return
        if output.turn_id is not None and output.turn_id > feed.turn_id:
            feed.turn_id = output.turn_id
            if response and is_speaking:
                self._responses.end(response, "completed")
        if output.is_listen and data.state.response is None:
            data.emit(events.Listening("model_listen"))
        if output.text or (output.audio and data.config.modality == "audio"):
            self._say(Phrase(output.text, output.audio))
        if output.end_of_turn:
            self._end_model_turn(output)

    def _say(self, phrase: Phrase) -> None:
        data = self._data
        if data.state.response and not (data.state.response.streamed or fillers.is_being_said(data)):
            self._responses.interrupt("new_response")
        if (response := data.state.response) is None or not response.streamed:
            response = self._responses.start(ResponseConfig(data.config), streamed=True)
        self._feed.patience = 0
        self._responses.receive(Respond(response.id, response.revision), phrase)

    def _end_model_turn(self, output: Output) -> None:
        state, feed = self._data.state, self._feed
        feed.turn_id += output.turn_id is not None
        feed.continuation_units = 0
        if output.cut_short and not (state.response and state.response.has_message):
            return
        if not feed.turn_ends:
            feed.patience = 0
        if state.response is None:
            self._responses.end_silent_turn()
        elif state.response.streamed:
            self._responses.end(state.response, "incomplete" if output.cut_short else "completed")
