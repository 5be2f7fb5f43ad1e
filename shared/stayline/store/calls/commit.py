"""A commit: one atomic step of a session, as a worker writes it, and what the worker learns in return."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from stayline.store.calls.attachment import SURE_HOLD_MS
from stayline.store.calls.entries import LogEntry
from stayline.store.redis.batcher import Blob


class Trim(Struct, frozen=True):
    """The log is to lose its entries up to the number `floor`."""

    floor: int
    # Whether any of them has speech that is still retained.
    has_retained_speech: bool


class Upkeep(Struct, frozen=True):
    """The part of a commit that most go without. It also trims the input, and renews the expiry of all keys."""

    # The epochs whose input streams are kept, in order and ending with the commit's, and those to delete.
    streams: Sequence[int]
    spent_streams: Sequence[int] = ()
    # The number of the last input that may be trimmed.
    checkpoint: int = 0
    # Conversation items by id. None deletes one.
    items: Mapping[str, bytes | None] = {}
    # The JPEGs that the session holds, in the same way.
    images: Mapping[str, bytes | None] = {}
    # Speech to retain, as (position, item id, samples), and the first position to keep.
    retained: Sequence[tuple[int, str, bytes]] = ()
    retention_floor: int = 0
    trim: Trim | None = None
    # This owner has got further than its predecessors, which may have died of the work that it has done.
    advanced: bool = False
    closes: bool = False
    # For the call's record.
    end_reason: str = ""
    transfer_to: str = ""
    answered_by: str = ""
    record_events: bytes = b""
    sound: bytes = b""
    lacks_sound: bool = False
    recorded_images: Mapping[str, bytes | None] = {}


class SideOutput(Struct, frozen=True):
    """What is added to the sidebands' log."""

    entries: Sequence[LogEntry]
    trim: Trim | None


class Commit(Struct, frozen=True):
    """One atomic step of a session. The first of each owner, and one that raises the epoch, must have `upkeep`."""

    generation: int
    number: int
    epoch: int
    output: Sequence[LogEntry]
    output_seq: int
    # Named parts of the state. Those left out stay as they are.
    documents: Mapping[str, bytes]
    # The summed `weight` of all inputs that have been read.
    read_bytes: int
    upkeep: Upkeep | None
    side: SideOutput | None = None

    @property
    def closes(self) -> bool:
        return self.upkeep is not None and self.upkeep.closes

    def as_arguments(self, ttl_ms: int) -> dict[str, object]:
        args: dict[str, object] = {
            "generation": self.generation,
            "commit_no": self.number,
            "epoch": self.epoch,
            "documents": {name: Blob(data) for name, data in self.documents.items()},
            "output": [entry.as_argument() for entry in self.output],
            "output_seq": self.output_seq,
            "read_bytes": self.read_bytes,
        }
        if side := self.side:
            entries = [entry.as_argument() for entry in side.entries]
            trim = {"floor": side.trim.floor} if side.trim else {}
            args["side"] = {"entries": entries, "seq": side.entries[-1].seq, **trim}
        return args | _arguments_of(self.upkeep) | {"ttl_ms": ttl_ms} if self.upkeep else args


class CommitResult(Struct, frozen=True, array_like=True):
    """What others have done to the session, as the owner learns with each commit."""

    input_seq: int
    hung_up: int
    # The time since the attachment lapsed: negative while a gateway holds it.
    detached_ms: int
    # The `Urgency` with which the call has been hung up from outside, if it has, and the `EndReason` as JSON.
    hangup: int = 0
    end_reason: str = ""
    # Whether a sideband wants both voices.
    listened: bool = False

    @property
    def attached(self) -> bool:
        return self.detached_ms < 0

    @property
    def surely_attached(self) -> bool:
        """False if the gateway may be dead or frozen, or doubts its client, though the attachment has not lapsed."""
        return -self.detached_ms >= SURE_HOLD_MS


def _arguments_of(upkeep: Upkeep) -> dict[str, object]:
    """What is empty is left out."""
    optional = {
        "put_items": {id_: Blob(data) for id_, data in upkeep.items.items() if data is not None},
        "drop_items": [id_ for id_, data in upkeep.items.items() if data is None],
        "put_images": {id_: Blob(data) for id_, data in upkeep.images.items() if data is not None},
        "drop_images": [id_ for id_, data in upkeep.images.items() if data is None],
        "retained": [{"position": at, "item_id": id_, "pcm": Blob(pcm)} for at, id_, pcm in upkeep.retained],
        "trim": upkeep.trim,
        "advanced": upkeep.advanced,
        "closes": upkeep.closes,
        "end_reason": upkeep.end_reason,
        "transfer_to": upkeep.transfer_to,
        "answered_by": upkeep.answered_by,
        "events": upkeep.record_events and Blob(upkeep.record_events),
        "sound": upkeep.sound and Blob(upkeep.sound),
        "lacks_sound": upkeep.lacks_sound,
        "recorded_images": {id_: Blob(data) for id_, data in upkeep.recorded_images.items() if data is not None},
        "erased_images": [id_ for id_, data in upkeep.recorded_images.items() if data is None],
    }
    always = {"checkpoint": upkeep.checkpoint, "retention_floor": upkeep.retention_floor}
    return {**always, **{name: value for name, value in optional.items() if value}}
