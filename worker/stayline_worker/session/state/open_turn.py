"""Finds the caller's turns in the detector's scores.

quiet --(min_speech_duration_ms of speech)--> speaking --(silence_ms of quiet)--> quiet
"""

import enum

from stayline.audio import SAMPLES_PER_MS
from stayline.domain.config import TurnDetection
from stayline_worker.engine import FRAME_SAMPLES
from stayline_worker.session.state.snapshot import OpenTurn

# Speech goes on until the score is this far under the threshold, so that a wavering one does not end it.
_HYSTERESIS = 0.15


class Edge(enum.Enum):
    STARTED = enum.auto()
    STOPPED = enum.auto()


def step(state: OpenTurn, vad: TurnDetection, score: float, silence_ms: int) -> Edge | None:
    """Take the next frame's score. The caller sets and clears `state.speech` when an edge is returned."""
    state.scored += FRAME_SAMPLES
    if (speech := state.speech) is None:
        state.run = state.run + 1 if score >= vad.threshold else 0
        onset = state.scored - state.run * FRAME_SAMPLES
        state.open_start = max(state.open_start, onset - vad.prefix_padding_ms * SAMPLES_PER_MS)
        if state.run * FRAME_SAMPLES < max(vad.min_speech_duration_ms * SAMPLES_PER_MS, 1):
            return None
        state.run = 0
        return Edge.STARTED

    if score >= vad.threshold:
        speech.quiet_since = None
    elif speech.quiet_since is None and score < max(vad.threshold - _HYSTERESIS, vad.threshold / 2):
        speech.quiet_since = state.scored - FRAME_SAMPLES
    if speech.quiet_since is None:
        return None
    return Edge.STOPPED if state.scored - speech.quiet_since >= silence_ms * SAMPLES_PER_MS else None


def restart(state: OpenTurn, position: int) -> None:
    """Begin afresh at `position`: all audio before it has been committed or cleared."""
    state.open_start = position
    state.scored = max(state.scored, position)
    state.run = 0
    state.speech = None
    state.chunks = state.speech_ms = state.overlap_ms = 0
