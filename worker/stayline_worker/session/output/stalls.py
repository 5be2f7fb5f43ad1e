"""Watches a spoken response whose recognizer or model keeps the caller waiting.

After a short silence the response itself says the holding phrase, so that a client still gets one response for one
request. An engine that shows no sign of work for long has hung. Nothing here is stored: a successor gives its own
engine the full time.
"""

from dataclasses import dataclass

from stayline.audio import SAMPLES_PER_MS
from stayline.domain.limits import HOLD_AFTER_MS, HOLD_AGAIN_MS, STALL_MS
from stayline_worker.engine import Phrase, Request
from stayline_worker.session.needs import SayHoldingPhrase
from stayline_worker.session.output import fillers, speaking, turn_taking
from stayline_worker.session.state import call_language, playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.phases import ResponsePhase
from stayline_worker.session.state.response import Response

# The silence that ends a turn has been part of the caller's wait. Whatever is longer than the usual counts.
_USUAL_CLOSING_MS = 500
# A long turn may take this share of its length to be recognized.
_RECOGNITION_SHARE = 0.25


@dataclass
class _Watch:
    response_id: str
    # From when the caller hears nothing, and from when the engine has shown no sign of work.
    silent_from_ms: int
    idle_from_ms: int
    # The turns that awaited their transcripts, when it was last looked at.
    unheard_turns: int = 0
    phrases: int = 0
    has_just_held: bool = False


class Stalls:
    def __init__(self, data: SessionData) -> None:
        self._data = data
        self._watch: _Watch | None = None

    def _response(self) -> Response | None:
        """Exact words wait only for the voice, and a text's reader is not left in silence."""
        data, response = self._data, self._data.state.response
        if response is None or response.streamed or not data.state.attached or turn_taking.holds_response(data):
            return None
        settings = data.documents.responses[response.id]
        return response if settings.config.modality == "audio" and not settings.verbatim else None

    def advance(self) -> None:
        """Call it after each change."""
        data, now_ms = self._data, self._data.now_ms
        if (response := self._response()) is None:
            self._watch = None
            return
        if self._watch is None or self._watch.response_id != response.id:
            waited_ms = data.closing_silence_ms - _USUAL_CLOSING_MS if not response.has_message else 0
            data.closing_silence_ms = 0
            self._watch = _Watch(response.id, now_ms - min(max(waited_ms, 0), HOLD_AFTER_MS * 3 // 4), now_ms)
        watch, turns = self._watch, sum(turn.awaits_transcript for turn in data.state.turns)
        if turns < watch.unheard_turns:
            watch.idle_from_ms = now_ms
        watch.unheard_turns = turns
        if unplayed_ms := playback.unplayed_ms(data.state.playback):
            watch.silent_from_ms = now_ms + unplayed_ms
            if not watch.has_just_held:  # The engine is not asked for more until playback needs it.
                watch.idle_from_ms = watch.silent_from_ms

    def note_work(self, *, has_spoken: bool) -> None:
        if watch := self._watch:
            watch.idle_from_ms = max(watch.idle_from_ms, self._data.now_ms)
            watch.has_just_held &= not has_spoken

    def note_outage(self, since_ms: int) -> None:
        """The worker was not looking, and so the engine may not have been asked."""
        if self._watch and self._data.now_ms - since_ms > HOLD_AFTER_MS:
            self._watch.idle_from_ms = self._data.now_ms

    def _holding_due_ms(self) -> int | None:
        data, watch, response = self._data, self._watch, self._response()
        if not (watch and response and (holding := fillers.holding_phrase(data))):
            return None
        if response.phase is ResponsePhase.HELD or data.state.open_turn.speech or turn_taking.awaits_person(data):
            return None
        return watch.silent_from_ms + (HOLD_AGAIN_MS if watch.has_just_held else max(holding.after_ms, HOLD_AFTER_MS))

    def _hung_at_ms(self) -> int | None:
        """With nothing to tell the caller, the response may as well go on waiting."""
        if not (self._watch and self._response() and fillers.apology(self._data)):
            return None
        unheard = sum(turn.end - turn.start for turn in self._data.state.turns if turn.awaits_transcript)
        return self._watch.idle_from_ms + STALL_MS + int(_RECOGNITION_SHARE * unheard / SAMPLES_PER_MS)

    def deadline_ms(self) -> int | None:
        due = (self._holding_due_ms(), self._hung_at_ms())
        return min((at_ms for at_ms in due if at_ms and at_ms > self._data.now_ms), default=None)

    @property
    def has_hung(self) -> bool:
        return (at_ms := self._hung_at_ms()) is not None and at_ms <= self._data.now_ms

    def due(self) -> SayHoldingPhrase | None:
        if self._watch and (at_ms := self._holding_due_ms()) is not None and at_ms <= self._data.now_ms:
            return SayHoldingPhrase(self._watch.response_id, self._watch.phrases)
        return None

    def request(self, need: SayHoldingPhrase) -> Request:
        data, holding = self._data, fillers.holding_phrase(self._data)
        assert holding
        code = call_language.current(data)
        config = call_language.for_engine(data, data.documents.responses[need.response_id].config, code)
        return Request(config, (), runtime_config=data.documents.runtime, verbatim=holding.text, language=code)

    def receive(self, need: SayHoldingPhrase, phrase: Phrase) -> None:
        """The phrase is empty if the voice has failed."""
        if need == self.due() and (watch := self._watch) and (response := self._response()):
            watch.phrases, watch.has_just_held, watch.silent_from_ms = watch.phrases + 1, True, self._data.now_ms
            if phrase.audio:
                speaking.add_holding_phrase(self._data, response, phrase)
