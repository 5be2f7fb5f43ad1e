"""Hangs up a phone call whose caller stays silent, after asking once. No client is there to do so.

Nothing here is stored: after a takeover, the silence is timed afresh.
"""

from stayline.domain.limits import SILENT_LINE_ASK_MS, SILENT_LINE_GRACE_MS, SILENT_LINE_TOOL_MS
from stayline.domain.response_config import Origin, ResponseConfig
from stayline_worker.session.output import fillers, turn_taking
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData

# After input was held up, this long is left for what the caller has said meanwhile to come.
_CATCH_UP_MS = 1500


class SilentLine:
    def __init__(self, data: SessionData, responses: Responses) -> None:
        self._data, self._responses = data, responses
        self._silent_from_ms = self._stalled_ms = data.now_ms
        # Whether the assistant's last words only asked whether the caller is there.
        self._has_asked = False

    def advance(self) -> None:
        data, state = self._data, self._data.state
        if not data.config.phone:
            return
        if state.response:
            self._has_asked = data.documents.responses[state.response.id].origin.follows_silence
        if state.open_turn.speech or state.keys or not state.attached or turn_taking.is_line_taken(data):
            self.note_caller()
        elif not self._has_asked and (state.response or playback.unplayed_ms(state.playback)):
            self._silent_from_ms = data.now_ms + playback.unplayed_ms(state.playback)

    def note_caller(self) -> None:
        self._silent_from_ms, self._has_asked = self._data.now_ms, False

    def receive_stall(self) -> None:
        self._stalled_ms = self._data.now_ms

    def receive_quiet(self) -> bool:
        """All of the caller's input has been read. Return whether the call is to be hung up."""
        data, state, vad = self._data, self._data.state, self._data.config.detection
        if not (data.config.phone and vad) or state.response or state.hangup_by_ms or state.closed:
            return False
        if data.now_ms - self._stalled_ms < _CATCH_UP_MS:
            return False
        ask_after_ms = max(
            vad.idle_timeout_ms or 0, SILENT_LINE_TOOL_MS if fillers.awaits_tool(data) else SILENT_LINE_ASK_MS
        )
        silent_ms = data.now_ms - self._silent_from_ms
        if silent_ms >= ask_after_ms and not (self._has_asked or data.config.streaming):
            self._has_asked, self._silent_from_ms = True, data.now_ms - ask_after_ms
            self._ask()
            return False
        return silent_ms >= ask_after_ms + SILENT_LINE_GRACE_MS

    def _ask(self) -> None:
        if words := fillers.stock_phrases(self._data).still_there:
            question = ResponseConfig(self._data.config, Origin.PRESENCE_CHECK, verbatim=words)
            self._responses.start(question)
        else:
            self._responses.answer(Origin.SILENCE)
