"""What Twilio and the carriers that imitate it have in common: forms in, TwiML out, and a stream of JSON events."""

import abc
import base64
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec
import orjson
from fastapi import Request, Response
from msgspec import Struct, field

from stayline.dialects.realtime.decode import Key
from stayline.domain.errors import CallError, Problem
from stayline.domain.limits import MAX_CARRIER_BYTES, STREAM_WAIT_S
from stayline.domain.validation import Id, Json, Name, validate
from stayline_gateway.auth.credentials import SECRET_PREFIX, digest
from stayline_gateway.bridge.transport import KeyPress, Voice
from stayline_gateway.http import bodies
from stayline_gateway.transports.phone import carrier
from stayline_gateway.transports.phone.carrier import CallParties, CarrierWebhook, Frame, NextStep, Signal

_ENDED = ("completed", "busy", "failed", "no-answer", "canceled")
_BUSY = (carrier.BUSY, 600, 480, 503)
_SIP_HEADER = "SipHeader_"


class _CallForm(Struct, rename="pascal"):
    call_sid: Id
    call_status: str = "ringing"
    direction: str = "inbound"
    from_: Name = field(default="", name="From")
    to: Name = ""
    # Sent by `stayline test`, and by no carrier. To test an agent, it is a client secret.
    stayline_test: str = ""


class MarkupCarrier(abc.ABC):
    name: str
    subprotocol: str | None = None
    _STREAM_ATTRIBUTES: ClassVar[dict[str, str]] = {}

    def __init__(self, public_url: str) -> None:
        self._url = f"{public_url}/v1/phone/{self.name}"
        self._stream_url = f"ws{self._url.removeprefix('http')}/stream"

    @abc.abstractmethod
    def _is_signed(self, http: Request, body: bytes, fields: list[tuple[str, str]]) -> bool: ...

    def _forged(self) -> CallError:
        return CallError(Problem("invalid_signature", f"That is not signed for {self._url}: see --public-url."))

    async def read_webhook(self, http: Request) -> CarrierWebhook:
        body, fields = await bodies.read_fields(http, MAX_CARRIER_BYTES)
        if not self._is_signed(http, body, fields):
            raise self._forged()
        form = validate(dict(fields), _CallForm)
        is_outbound = form.direction.startswith("outbound")
        parties = CallParties(self.name, form.call_sid, "outbound" if is_outbound else "inbound", form.from_, form.to)
        own = [(name.removeprefix(_SIP_HEADER), value) for name, value in fields if name.startswith(_SIP_HEADER)]
        headers = [("From", form.from_), ("To", form.to), ("Call-ID", form.call_sid), *own]
        if form.call_status in _ENDED:
            return CarrierWebhook(parties, headers, "ended")
        is_answered = form.call_status == "in-progress"
        secret = digest(form.stayline_test) if form.stayline_test.startswith(SECRET_PREFIX) else ""
        status: Literal["answered", "ringing"] = "answered" if is_answered else "ringing"
        return CarrierWebhook(parties, headers, status, bool(form.stayline_test), secret)

    def respond(self, step: NextStep, http: Request) -> Response:
        """A first verb that is a pause or a rejection leaves the call unanswered."""
        root, waits = Element("Response"), http.query_params.get("waits", "")
        waits_so_far = int(waits) if re.fullmatch("[0-9]{1,3}", waits) else 0
        match step:
            case carrier.Connect(ticket, is_retry):
                if is_retry:
                    SubElement(root, "Pause", length="1")
                attributes = {"url": self._stream_url, **self._STREAM_ATTRIBUTES}
                stream = SubElement(SubElement(root, "Connect"), "Stream", attributes)
                SubElement(stream, "Parameter", name="ticket", value=ticket)
                SubElement(root, "Redirect").text = self._url
            case carrier.Wait() if waits_so_far < STREAM_WAIT_S:
                SubElement(root, "Pause", length="1")
                SubElement(root, "Redirect").text = f"{self._url}?waits={waits_so_far + 1}"
            case carrier.TransferTo(uri) if uri.startswith("tel:"):
                SubElement(SubElement(root, "Dial"), "Number").text = uri.removeprefix("tel:")
            case carrier.TransferTo(uri):
                SubElement(SubElement(root, "Dial"), "Sip").text = uri
            case carrier.EndCall(sip_status) if sip_status:
                SubElement(root, "Reject", reason="busy" if sip_status in _BUSY else "rejected")
            case _:
                SubElement(root, "Hangup")
        return Response(tostring(root, "utf-8", xml_declaration=True), media_type="text/xml")

    def refuse(self, problem: Problem, status: int) -> Response:
        cause = re.sub("--+", "\N{EN DASH}", f"{problem.code}: {problem.message}")  # A comment cannot have those.
        return Response(f'<Response><!-- {cause} --><Reject reason="busy"/></Response>', status, media_type="text/xml")


class MediaChunk(Struct):
    payload: bytes
    track: str = "inbound"
    chunk: int = 0
    # Milliseconds since the stream began.
    timestamp: int | None = None


class _Mark(Struct):
    name: int


class _Dtmf(Struct):
    digit: Key


class _StreamEvent(Struct):
    event: str
    start: Json | None = None
    media: MediaChunk | None = None
    mark: _Mark | None = None
    dtmf: _Dtmf | None = None


class MarkupStream(abc.ABC):
    def __init__(self) -> None:
        # What each of our frames has besides.
        self._envelope: Json = {}

    @abc.abstractmethod
    def _start(self, start: Json) -> str:
        """Check a `start`, and return its ticket."""

    def _receive(self, media: MediaChunk) -> Sequence[Signal]:
        return [Voice(media.payload, carrier.ULAW, media.timestamp)]

    def decode(self, frame: Frame) -> Sequence[Signal]:
        match event := msgspec.json.decode(frame, type=_StreamEvent, strict=False):
            case _StreamEvent("media", media=MediaChunk() as media):
                return self._receive(media) if media.track.startswith("inbound") else []
            case _StreamEvent("mark", mark=_Mark(name)):
                return [carrier.MarkPlayed(name)]
            case _StreamEvent("dtmf", dtmf=_Dtmf(digit)):
                return [KeyPress(digit)]
            case _StreamEvent("start", start=dict(start)):
                return [carrier.StreamStarted(self._start(start))]
            case _StreamEvent("stop"):
                return [carrier.StreamStopped()]
            case _StreamEvent("media" | "mark" | "dtmf" | "start"):
                raise ValueError(f"it lacks `{event.event}`")
        return []

    def answer(self) -> Sequence[Frame]:
        return []

    def audio(self, ulaw: bytes) -> Frame:
        return self._frame("media", media={"payload": base64.b64encode(ulaw).decode()})

    def mark(self, mark: int) -> Frame:
        return self._frame("mark", mark={"name": str(mark)})

    def clear(self) -> Frame:
        return self._frame("clear")

    def _frame(self, event: str, **fields: Any) -> str:
        return orjson.dumps({"event": event, **self._envelope, **fields}).decode()
