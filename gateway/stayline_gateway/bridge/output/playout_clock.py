"""Works out when a client plays the speech that it is sent, for the recording."""

from collections.abc import Callable

from stayline.audio import SAMPLES_PER_MS
from stayline.store.calls.log import Position

# A client's own buffer hides a shorter break.
_MIN_BREAK_MS = 200


class PlayoutClock:
    """A client plays each piece as it comes, or else after those that it has queued."""

    def __init__(self, age_ms: Callable[[], int]) -> None:
        self._age_ms = age_ms
        self._plays_until_ms = 0.0
        # The response and the sample that would be played next without a break, and when.
        self._next, self._next_ms = ("", 0), 0.0

    def note_sent(self, start: Position, end: Position) -> int | None:
        """Return the call's age at which a piece is played, unless it simply follows the last."""
        begins_ms = max(self._plays_until_ms, self._age_ms())
        follows = (start.response_id, start.samples) == self._next and begins_ms - self._next_ms < _MIN_BREAK_MS
        duration_ms = (end.samples - start.samples) / SAMPLES_PER_MS
        self._plays_until_ms = begins_ms + duration_ms
        self._next = (end.response_id, end.samples)
        self._next_ms = (self._next_ms if follows else begins_ms) + duration_ms
        return None if follows else round(begins_ms)
