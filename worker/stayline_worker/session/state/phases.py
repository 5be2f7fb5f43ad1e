"""The phases of a turn and of a response, and the legal moves between them. The docs' diagrams are drawn from here.

There is always one open turn. When it ends it becomes an ended turn, whose audio is held until it is transcribed and
answered. Its end may start a response, and the start of the next turn's speech may end that response.

No phase is stored by name. Each is derived from stored fields, which only a move through its table may change.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import TypeVar

Phase = TypeVar("Phase", bound=Enum)


class IllegalMoveError(RuntimeError):
    """A bug in the core. It ends the one session that met it."""


def after(table: Mapping[Phase, Mapping[str, Phase]], phase: Phase, move: str) -> Phase:
    try:
        return table[phase][move]
    except KeyError:
        raise IllegalMoveError(f"{phase} has no move '{move}'") from None


class TurnPhase(Enum):
    QUIET = auto()
    SPEAKING = auto()
    PAUSED = auto()
    # Speech over the assistant's that may be a backchannel, or may not interrupt. The client has not been told of it.
    WITHHELD = auto()
    WITHHELD_PAUSED = auto()


# "end" is any way in which speech ends: by silence, or because the client commits or clears the buffer.
OPEN_TURN = {
    TurnPhase.QUIET: {"speak": TurnPhase.SPEAKING, "overlap": TurnPhase.WITHHELD},
    TurnPhase.SPEAKING: {"pause": TurnPhase.PAUSED, "end": TurnPhase.QUIET},
    TurnPhase.PAUSED: {"speak": TurnPhase.SPEAKING, "end": TurnPhase.QUIET},
    TurnPhase.WITHHELD: {"pause": TurnPhase.WITHHELD_PAUSED, "announce": TurnPhase.SPEAKING, "end": TurnPhase.QUIET},
    TurnPhase.WITHHELD_PAUSED: {"speak": TurnPhase.WITHHELD, "announce": TurnPhase.PAUSED, "end": TurnPhase.QUIET},
}


class EndedPhase(Enum):
    """Each value is the stored (awaits_transcript, awaits_answer). The second is for engines that hear audio."""

    AWAITS_BOTH = (True, True)
    AWAITS_TRANSCRIPT = (True, False)
    AWAITS_ANSWER = (False, True)
    RELEASED = (False, False)


ENDED_TURN = {
    EndedPhase.AWAITS_BOTH: {"transcribe": EndedPhase.AWAITS_ANSWER, "answer": EndedPhase.AWAITS_TRANSCRIPT},
    EndedPhase.AWAITS_TRANSCRIPT: {"transcribe": EndedPhase.RELEASED},
    EndedPhase.AWAITS_ANSWER: {"answer": EndedPhase.RELEASED},
    EndedPhase.RELEASED: {},
}


class ResponsePhase(Enum):
    # It has said nothing yet.
    PENDING = auto()
    # It waits for the remaining outputs of tool calls, or for a server's list of tools.
    HELD = auto()
    SPEAKING = auto()
    # The same two for a streaming engine, which is not asked for a reply and speaks when it chooses.
    STREAM_PENDING = auto()
    STREAM_SPEAKING = auto()
    ENDED = auto()


RESPONSE = {
    ResponsePhase.PENDING: {
        "hold": ResponsePhase.HELD,
        "stream": ResponsePhase.STREAM_PENDING,
        "speak": ResponsePhase.SPEAKING,
        "end": ResponsePhase.ENDED,
    },
    ResponsePhase.HELD: {"release": ResponsePhase.PENDING, "end": ResponsePhase.ENDED},
    ResponsePhase.SPEAKING: {"end": ResponsePhase.ENDED},
    ResponsePhase.STREAM_PENDING: {"speak": ResponsePhase.STREAM_SPEAKING, "end": ResponsePhase.ENDED},
    ResponsePhase.STREAM_SPEAKING: {"end": ResponsePhase.ENDED},
    ResponsePhase.ENDED: {},
}
