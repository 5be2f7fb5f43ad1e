"""What Stayline needs of a carrier.

A carrier asks what to do with a call, and is given a `NextStep`. After a `Connect` it streams the call's audio over a
WebSocket, and whenever that ends, it asks again. That loop is how a call outlives its gateway.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from fastapi import Request, Response, WebSocket
from msgspec import Struct, field

from stayline.audio.formats import G711_RATE, AudioFormat
from stayline.domain.carrier_actions import ActionOutcome, SendKeys
from stayline.domain.commands import ReportAnswerer
from stayline.domain.errors import Problem, StaylineError
from stayline.domain.validation import Name
from stayline_gateway.bridge.transport import KeyPress, Voice

# Every stream has this format, both ways. We send whole frames of 20 ms.
ULAW = AudioFormat("ulaw", G711_RATE)
FRAME_BYTES, FRAME_S, SILENCE = 160, 0.02, b"\xff"
BUSY = 486


class CallParties(Struct, frozen=True):
    """Who calls whom. All but `carrier` is users' text."""

    carrier: str
    # Empty in the record of a call that we are about to place.
    carrier_call_id: Name
    direction: Literal["inbound", "outbound"]
    from_: Name = field(name="from")
    to: Name

    @property
    def our_number(self) -> str:
        return self.to if self.direction == "inbound" else self.from_


# Why a call that we have placed was never answered, as its end reason.
DialFailure = Literal["busy", "no_answer", "dial_failed"]


class ActionReport(Struct, frozen=True):
    """How one of the session's `CarrierAction`s has ended."""

    number: int
    outcome: ActionOutcome


class CarrierWebhook(Struct, frozen=True):
    """A carrier's request about a call."""

    parties: CallParties
    sip_headers: Sequence[tuple[str, str]]
    # With the first two, the carrier asks what to do. With "notice" it only tells, as of a call that is still ringing.
    status: Literal["ringing", "answered", "ended", "notice"]
    is_test: bool = False
    # The digest of a test's client secret, whose agent then answers in place of the number's.
    test_secret: str = ""
    # False if the carrier does not say who has called whom, so that the direction of `parties` is a guess.
    has_direction: bool = True
    # Our id of a call that we have placed, and with "ended" why it was never answered, if it was not.
    dialed_id: str = ""
    dial_failure: DialFailure | None = None
    answerer: ReportAnswerer | None = None
    report: ActionReport | None = None


class TargetWebhook(Struct, frozen=True):
    """A carrier's request about the target of a transfer, who has answered and is not yet joined with the caller."""

    call_id: str
    number: int
    is_briefed: bool
    # What they have pressed during the briefing.
    key: str = ""


@dataclass(frozen=True)
class Connect:
    ticket: str
    # Whether streams have been failing for a while, so that there is no hurry.
    is_retry: bool = False


@dataclass(frozen=True)
class Wait:
    """Ask again shortly. A call that has not been answered rings on."""


@dataclass(frozen=True)
class Brief:
    """Play the target of a transfer the WAV file at this path of any gateway, and ask again."""

    path: str
    needs_key: bool


@dataclass(frozen=True)
class TransferTo:
    """Ring a target. Send a `TargetWebhook` if they answer, and an `ActionReport` when the transfer is over."""

    call_id: str
    number: int
    uri: str
    ring_s: int
    # The number that the target is shown. Empty if there is none that a carrier would take.
    caller_id: str
    is_warm: bool


@dataclass(frozen=True)
class Proceed:
    """There is nothing to do about a notice. For the target of a transfer: join them with the caller."""


@dataclass(frozen=True)
class EndCall:
    # For a call that has not been answered.
    sip_status: int = 0


NextStep = Connect | Wait | SendKeys | TransferTo | Brief | Proceed | EndCall


@dataclass(frozen=True)
class StreamStarted:
    ticket: str


@dataclass(frozen=True)
class MarkPlayed:
    """The caller has heard all that was sent before a mark."""

    mark: int


@dataclass(frozen=True)
class StreamStopped:
    """The caller has hung up."""


Signal = StreamStarted | Voice | KeyPress | MarkPlayed | StreamStopped
Frame = str | bytes


class Stream(Protocol):
    """Reads and writes the frames of one WebSocket, without I/O."""

    def decode(self, frame: Frame) -> Sequence[Signal]:
        """Raise `ValueError` for a malformed frame."""

    def answer(self) -> Sequence[Frame]:
        """What to send once the stream has its call."""

    def audio(self, ulaw: bytes) -> Frame: ...

    def mark(self, mark: int) -> Frame: ...

    def clear(self) -> Frame: ...


class Carrier(Protocol):
    name: str
    subprotocol: str | None
    # For a carrier that can leave a call ringing only by waiting for our response: for how long it waits.
    max_ring_s: float | None

    async def read_webhook(self, http: Request) -> CarrierWebhook | TargetWebhook:
        """Raise `CallError` or `Refusal` if the request is not the carrier's own, or is malformed."""

    def respond(self, step: NextStep, webhook: CarrierWebhook | TargetWebhook, http: Request) -> Response: ...

    def refuse(self, problem: Problem, status: int) -> Response:
        """A response that names the problem, and that the caller would hear as busy."""

    def open_stream(self, socket: WebSocket) -> Stream:
        """Raise `CallError` if the upgrade request is not the carrier's own."""


@dataclass(frozen=True)
class DialOrder:
    call_id: str
    # Both are whole numbers, with their `+`.
    to: str
    from_: str
    ring_s: int


class CarrierApiError(StaylineError):
    """A request to a carrier has failed. Unless it `is_refusal`, the carrier may have acted on it all the same."""

    def __init__(self, message: str, *, is_refusal: bool) -> None:
        super().__init__(message)
        self.is_refusal = is_refusal


class CarrierApi(Protocol):
    """Every method raises `CarrierApiError`."""

    async def place(self, order: DialOrder) -> str:
        """Return the carrier's id of the call, or nothing if only its webhooks will tell. Never repeat this."""

    async def failure_of(self, carrier_call_id: str) -> DialFailure | None:
        """Why the call has ended unanswered, if it has."""

    async def hang_up(self, carrier_call_id: str) -> None: ...
