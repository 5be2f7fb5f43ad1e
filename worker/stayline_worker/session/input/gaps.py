"""What a call does about the audio that it has lost between two connections.

A phone or a WebRTC client does not send again what it said while its gateway was being replaced. A turn that such a gap
may have cut into is *broken*: no model is shown its words, and the caller is asked to say it again. After a long gap, a
phone's caller who stays silent is asked too, since their whole answer may have been in it.
"""

from stayline.audio import SAMPLES_PER_MS
from stayline.domain.response_config import Origin, ResponseConfig
from stayline_worker.session.input.pauses import DICTATION_MS
from stayline_worker.session.output import fillers, heard, turn_taking
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state.data import SessionData

# A gap that is this long can hold a whole answer, or a part of one and the pause after that.
_LONG_GAP_MS = 800


class InputGaps:
    def __init__(self, data: SessionData, responses: Responses) -> None:
        self._data, self._responses, self._line = data, responses, data.state.line
        self._last_audio_ms = data.now_ms

    def note_connection(self) -> None:
        """A new connection has begun."""
        data, line, vad = self._data, self._line, self._data.config.detection
        was_planned, line.actions_at_connection = line.actions_at_connection != line.actions, line.actions
        was_lossy, line.is_lossy = line.is_lossy, False
        line.are_keys_broken |= was_lossy and bool(data.state.keys)
        if was_planned or not (vad and was_lossy):
            return
        is_long = data.now_ms - self._last_audio_ms >= _LONG_GAP_MS
        was_callers_turn = is_long and not heard.assistant_has_floor(data)
        # A turn begins with some padding, so this also takes in speech that begins just after the gap.
        line.broken_before = data.input_buffer.end + 1 + was_callers_turn * _LONG_GAP_MS * SAMPLES_PER_MS
        if was_callers_turn and data.config.phone and not fillers.awaits_tool(data):
            line.ask_again_at = data.input_buffer.end + DICTATION_MS * SAMPLES_PER_MS

    def note_audio(self, *, is_timed: bool) -> None:
        """Only the audio of a phone or a peer connection is timed. A socket's client can send its audio again."""
        data, line = self._data, self._line
        line.is_lossy |= is_timed
        self._last_audio_ms = data.now_ms
        if not line.ask_again_at:
            return
        if data.state.open_turn.speech or data.state.keys or data.state.response:
            line.ask_again_at = 0
        elif data.input_buffer.end >= line.ask_again_at and not data.state.open_turn.run:
            line.ask_again_at = 0
            self.ask_again()

    def cuts(self, turn_start: int) -> bool:
        return turn_start < self._line.broken_before

    def take_broken_keys(self) -> bool:
        """Whether some may be missing from the keys whose entry has just ended."""
        are_broken, self._line.are_keys_broken = self._line.are_keys_broken, False
        return are_broken

    def ask_again(self) -> bool:
        """Return False if there are no stock words for that, or no room for them. The model then has to ask."""
        data, words = self._data, fillers.stock_phrases(self._data).line_broke
        if not words or data.state.response or data.state.hangup_by_ms or turn_taking.is_line_taken(data):
            return False
        self._responses.start(ResponseConfig(data.config, Origin.APOLOGY, {"filler": "line_broke"}, verbatim=words))
        return True
