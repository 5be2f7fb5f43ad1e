"""What a successor needs besides the items. Positions count samples of input from 0."""

from typing import Any

from msgspec import Struct, field

from stayline.audio.formats import AudioFormat, Conversion
from stayline.domain.config import Config, ResponseConfig
from stayline.domain.events import TurnState, Usage
from stayline.domain.items import Message, item_id_of


class Upload(Struct, frozen=True):
    """Audio that came inside an item. It is not on the tape, and is known by its digest."""

    digest: str
    format: AudioFormat


class Turn(Struct, omit_defaults=True):
    """A committed turn whose audio is still needed."""

    number: int
    item_id: str
    start: int
    end: int
    upload: Upload | None = None
    awaits_transcript: bool = True
    # Held for an engine that hears audio, until the end of the response that answers it.
    awaits_answer: bool = False


class Speech(Struct):
    """The caller is speaking, as far as we can tell."""

    item_id: str
    # Where the present run of quiet frames began.
    quiet_since: int | None = None
    # It stopped the assistant's speech.
    interrupts: bool = False
    # It may be a backchannel, and the client has not been told of it.
    withheld: bool = False
    # How much sound it had while it was withheld, if it ever was.
    voiced_ms: int = 0


class OpenTurn(Struct):
    # Where the uncommitted audio begins, and how far the detector has come.
    open_start: int = 0
    scored: int = 0
    # Frames of speech in a row, while there are too few to count.
    run: int = 0
    speech: Speech | None = None
    # Of a duplex client's chunks: how many this turn has had, their speech, and that over the present response.
    chunks: int = 0
    speech_ms: int = 0
    overlap_ms: int = 0
    # Where the input stood when both sides last fell silent.
    idle_from: int | None = None


class Feed(Struct, omit_defaults=True):
    """How far a streaming engine has taken the input."""

    fed: int = 0
    units: int = 0
    # Where the caller's open turn began, and where turns end that the engine has yet to be told of.
    turn_start: int = 0
    turn_ends: list[int] = field(default_factory=list)
    # The model must listen to the audio before this, and has so many more samples in which to begin an answer.
    listen_until: int = 0
    patience: int = 0
    # A unit of silence is to be fed, and so many have been since the caller's last audio.
    silence_due: bool = False
    continuation_units: int = 0
    # The lowest of the engine's turn ids that has not ended.
    turn_id: int = 0


class Clip(Struct):
    item_id: str
    samples: int


class Playback(Struct):
    """Assistant audio that the client is taken not to have finished, and how far into it the client is."""

    clips: list[Clip] = field(default_factory=list)
    played: int = 0
    as_of_ms: int = 0


class Response(Struct, omit_defaults=True):
    id: str
    # The last item and the last turn that the response may see. Its own items go after that item.
    after_id: str | None
    last_turn: int
    out_of_band: bool = False
    # A streaming engine opened it unasked.
    streamed: bool = False
    # How often its context has grown before its first word, and until when it waits for that.
    revision: int = 0
    held_until_ms: int = 0
    has_message: bool = False
    samples: int = 0
    conversion: Conversion = Conversion()
    usage: Usage = Usage()
    stage_metrics: dict[str, Any] | None = None

    @property
    def item_id(self) -> str:
        return item_id_of(self.id)


class State(Struct):
    """The part that is small and changes often. It is stored whole with every commit."""

    epoch: int = 0
    ids_issued: int = 0
    attached: bool = True
    closed: bool = False
    listening: OpenTurn = field(default_factory=OpenTurn)
    feed: Feed = field(default_factory=Feed)
    turns: list[Turn] = field(default_factory=list)
    playback: Playback = field(default_factory=Playback)
    # The response that writes to the conversation, and those that are out of band.
    response: Response | None = None
    asides: list[Response] = field(default_factory=list)
    # A turn ended during a response that it did not interrupt, and is answered next.
    answer_due: bool = False
    # Turns that the caller has committed, and turns that the model has finished.
    caller_turns: int = 0
    model_turns: int = 0
    # What the client last said of the turn, until something happens that we know of ourselves.
    signalled: TurnState | None = None
    recorded_samples: int = 0
    stale_output_dropped: int = 0


class Notes(Struct):
    """The parts that can be large and seldom change. Each is stored when it does."""

    config: Config
    # The engine's own, which no client sees: what it made of the settings, and what its stream last saved.
    runtime: dict[str, Any] = field(default_factory=dict)
    engine_state: bytes | None = None
    # By response: its settings, and the message of one that is out of band.
    responses: dict[str, ResponseConfig] = field(default_factory=dict)
    drafts: dict[str, Message] = field(default_factory=dict)
    # Of the open turn: the text typed, and the words that the client says its audio has.
    typed: str = ""
    hinted: str = ""
