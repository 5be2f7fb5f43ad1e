"""What a successor needs besides the settings and the items. Positions count samples of input from 0."""

from msgspec import Struct, field

from stayline.events import Usage


class Turn(Struct):
    """A committed turn whose audio is still needed."""

    item_id: str
    start: int
    end: int
    awaits_transcript: bool = True
    # Held for an engine that hears audio, until the end of the response that answers it.
    awaits_answer: bool = False
    response_id: str | None = None


class Speech(Struct):
    """The caller is speaking, as far as the detector can tell."""

    item_id: str
    # Where the present run of quiet frames began.
    quiet_since: int | None = None


class Listening(Struct):
    # Where the uncommitted audio begins, and how far the detector has come.
    open_start: int = 0
    scored: int = 0
    # Frames of speech in a row, while there are too few to count.
    run: int = 0
    speech: Speech | None = None


class Clip(Struct):
    item_id: str
    samples: int


class Playback(Struct):
    """Assistant audio that the client is taken not to have finished, and how far into it the client is."""

    clips: list[Clip] = field(default_factory=list)
    played: int = 0
    as_of_ms: int = 0


class Response(Struct):
    id: str
    # The last item that the response may see. Its own item goes after this one.
    after_id: str | None
    item_id: str | None = None
    samples: int = 0
    usage: Usage = Usage()


class State(Struct):
    epoch: int = 0
    ids_issued: int = 0
    attached: bool = True
    listening: Listening = field(default_factory=Listening)
    turns: list[Turn] = field(default_factory=list)
    playback: Playback = field(default_factory=Playback)
    response: Response | None = None
    # A turn ended during a response that it did not interrupt, and is answered next.
    answer_due: bool = False
    closed: bool = False
