"""Auto mode with a streaming engine, which hears the input unit by unit and decides itself when to speak.

A unit counts as fed in the commit that has what the engine said to it, so a successor neither skips nor repeats one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from stayline import events
from stayline.audio import SAMPLES_PER_MS
from stayline.config import ResponseConfig
from stayline.errors import Problem
from stayline.limits import MAX_HELD_TURNS
from stayline_worker.engine import EndOfTurn, Phrase, Unit
from stayline_worker.session.call import Call
from stayline_worker.session.responses import Attempt, Responses
from stayline_worker.session.state import Feed

_UNIT_SAMPLES = 100 * SAMPLES_PER_MS
# Input waits while the engine is this far behind.
_MAX_UNFED_SAMPLES = 10_000 * SAMPLES_PER_MS


class Step(NamedTuple):
    """Names a unit. The name changes if the unit is withdrawn, and not if more audio comes after it."""

    number: int
    start: int
    final: bool


class Stream:
    def __init__(self, call: Call, responses: Responses) -> None:
        self._call = call
        self._responses = responses

    @property
    def _feed(self) -> Feed:
        return self._call.state.feed

    @property
    def behind(self) -> bool:
        call, feed = self._call, self._feed
        unfed = call.tape.end - feed.fed
        return call.config.streaming and (unfed >= _MAX_UNFED_SAMPLES or len(feed.turn_ends) >= MAX_HELD_TURNS)

    def switch(self) -> None:
        """The session has entered this mode or left it. Audio that the engine has not heard stays for it."""
        call, feed, turn = self._call, self._feed, self._call.state.listening
        if call.config.streaming:
            feed.fed = feed.turn_start = turn.open_start
        else:
            turn.open_start = turn.scored = min(turn.open_start, feed.fed)
            if (response := call.state.response) and response.streamed:
                self._responses.end(response, "completed")
        feed.turn_ends.clear()

    def end_turn(self, position: int) -> None:
        self._feed.turn_ends.append(position)
        self._feed.turn_start = position

    def drop_input(self) -> None:
        """Withdraw every unit."""
        self._feed.fed = self._feed.turn_start = self._call.tape.end
        self.drop_turn_ends()

    def drop_turn_ends(self) -> None:
        """Withdraw the units that ask for a response, and keep the audio."""
        self._feed.turn_ends.clear()

    def due(self) -> Step | None:
        call, feed = self._call, self._feed
        if not call.config.streaming or call.state.closed:
            return None
        final = bool(feed.turn_ends) and feed.turn_ends[0] <= feed.fed
        return Step(feed.units, feed.fed, final) if final or feed.fed < call.tape.end else None

    def unit(self, step: Step) -> Unit:
        call = self._call
        end = min(step.start + _UNIT_SAMPLES, call.tape.end, *self._feed.turn_ends[:1])
        return Unit(call.config, b"" if step.final else call.tape.read(step.start, end), step.final)

    def receive(self, step: Step, samples: int, result: Sequence[Phrase | EndOfTurn] | Problem) -> None:
        """The engine has heard the unit, which had so many samples, or has failed at it."""
        if step != self.due():
            return
        call, feed = self._call, self._feed
        feed.fed += samples
        feed.units += 1
        if step.final:
            del feed.turn_ends[0]
        if not isinstance(result, Problem):
            for said in result:
                self._say(said) if isinstance(said, Phrase) else self._end_model_turn()
        elif response := call.state.response:
            self._responses.end(response, "failed", problem=result)
        else:
            call.emit(events.Error(result))
        call.release_audio()

    def _say(self, phrase: Phrase) -> None:
        call = self._call
        if not (phrase.text or (phrase.audio and call.config.modality == "audio")):
            return
        if call.state.response and not call.state.response.streamed:
            self._responses.interrupt("new_response")
        response = call.state.response or self._responses.start(ResponseConfig(call.config))
        response.streamed = True
        self._responses.receive_phrase(Attempt(response.id, response.revision), phrase)

    def _end_model_turn(self) -> None:
        state = self._call.state
        if state.response is None:
            state.model_turns += 1
            self._call.emit(events.Listening("model_turn_completed_without_output"))
        elif state.response.streamed:
            self._responses.end(state.response, "completed")
