"""What the bridge needs of a transport, and all that it knows of one."""

import enum
import secrets
from dataclasses import dataclass
from typing import Protocol

import orjson

from stayline.audio.formats import NATIVE, AudioFormat
from stayline.domain.errors import Problem
from stayline.domain.items import Image
from stayline.domain.validation import Json


@dataclass(frozen=True)
class Unreadable:
    """A message that the transport refuses. The client gets an `error` event with `code`, and the call goes on."""

    data: bytes
    code: str
    reason: str

    def __len__(self) -> int:
        return len(self.data)


# One client event as JSON text, not yet parsed.
Message = str | Unreadable


@dataclass(frozen=True)
class Voice:
    """The caller's audio, from a transport that carries it apart from events."""

    data: bytes
    format: AudioFormat = NATIVE
    # Where its first sample lies on the sender's clock, which may begin anywhere and is this connection's own.
    timestamp_ms: int | None = None
    # How much was lost before or within it, if the transport can tell. Otherwise all that the timestamps skip was.
    lost_ms: int | None = None

    def __len__(self) -> int:
        return len(self.data)


@dataclass(frozen=True)
class KeyPress:
    key: str

    def __len__(self) -> int:
        return len(self.key)


class Video(Protocol):
    """The caller's camera or shared screen, from a transport that carries it apart from events."""

    # The bridge turns this off when the model cannot see. The sender is then asked for as little as it can send.
    is_needed: bool

    @property
    def is_on(self) -> bool: ...

    async def capture(self) -> Image | None:
        """What is in view now, or None if that is not to be had in time. Raise `Refusal` if it cannot be decoded.

        Only one capture may be under way, and none may follow one that was cancelled.
        """


class Ending(enum.Enum):
    """Why a connection ends, unless it is for a `Problem`. Only after the last two can the call be resumed."""

    SESSION_CLOSED = enum.auto()
    SESSION_FAILED = enum.auto()
    SETTINGS_REFUSED = enum.auto()
    GATEWAY_DRAINING = enum.auto()
    CLIENT_GONE = enum.auto()


class Departure(enum.IntEnum):
    """How a client has gone, from the least deliberate way to the most."""

    DROPPED = enum.auto()
    # The client has closed its connection without hanging up, as a page does when it is closed or reloaded.
    LEFT = enum.auto()
    # The client has hung up, and may still resume within the resume window.
    HUNG_UP = enum.auto()
    # The call is over for good, as a phone call is when its caller hangs up.
    ENDED_CALL = enum.auto()


class Disconnected(Exception):
    """The client is gone. `detail` is for the log."""

    def __init__(self, detail: str, how: Departure = Departure.DROPPED) -> None:
        super().__init__(detail)
        self.how = how


class Transport(Protocol):
    """One connection to a caller. One task receives and several send. All but `close` raise `Disconnected`."""

    async def receive(self) -> Message | Voice | KeyPress:
        """The next message. The bridge slows a client by not calling this, so buffer only a bounded amount.

        A peer that has gone silent must end this too: the bridge keeps the call attached for as long as it waits.
        """

    async def send(self, event: bytes) -> None:
        """Send one server event, as JSON. Wait while the client lags, but not for ever."""

    async def check_connected(self) -> None:
        """Raise if the client is known to have left, without waiting for a message or consuming one."""

    async def ping(self) -> None:
        """Ask the client for a sign of life, and wait for it however long that takes."""

    async def close(self, reason: Ending | Problem) -> None:
        """Called once, at the end, unless `serve_call` is cancelled. A `Problem` has already been sent as an event."""


async def notify(transport: Transport, event: Json) -> None:
    """Send an event that concerns only this connection. It is not in the output log, so it has no sequence number."""
    await transport.send(orjson.dumps({"event_id": f"event_{secrets.token_hex(10)}", **event}))
