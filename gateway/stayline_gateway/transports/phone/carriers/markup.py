"""What Twilio and the carriers that imitate it have in common: forms in, TwiML out, and a stream of JSON events."""

import abc
import base64
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import parse_qsl, urlencode
from xml.etree.ElementTree import Element, SubElement, tostring

import msgspec
import orjson
from fastapi import Request, Response
from msgspec import Meta, Struct, field

from stayline.dialects.realtime.decode import Key
from stayline.domain.carrier_actions import ActionOutcome, SendKeys
from stayline.domain.commands import ReportAnswerer
from stayline.domain.errors import CallError, Problem
from stayline.domain.limits import MAX_CARRIER_BYTES, STREAM_WAIT_S
from stayline.domain.validation import Id, Json, Name, printable, shorten, validate
from stayline_gateway.auth.credentials import SECRET_PREFIX, digest
from stayline_gateway.bridge.transport import KeyPress, Voice
from stayline_gateway.http import bodies
from stayline_gateway.http.routing import parse_query
from stayline_gateway.transports.phone import carrier
from stayline_gateway.transports.phone.carrier import (
    ActionReport,
    CallParties,
    CarrierWebhook,
    DialFailure,
    Frame,
    NextStep,
    Signal,
    TargetWebhook,
)

log = logging.getLogger(__name__)

# By the `CallStatus` of a call that has ended unanswered.
DIAL_FAILURES: Mapping[str, DialFailure] = {
    "busy": "busy",
    "no-answer": "no_answer",
    "canceled": "no_answer",
    "failed": "dial_failed",
}
_ENDED = ("completed", *DIAL_FAILURES)
_BUSY = (carrier.BUSY, 600, 480, 503)
_SIP_HEADER = "SipHeader_"
# For how long the target of a transfer may take to press a key, after the briefing.
_KEY_WAIT_S = 6
# Neither carrier takes a shorter `timeout` for a `<Dial>`.
_MIN_RING_S = 5


class _CallForm(Struct, rename="pascal"):
    call_sid: Id
    call_status: str = ""
    direction: str = ""
    from_: Name = field(default="", name="From")
    to: Name = ""
    # Only a status callback has this.
    callback_source: str = ""
    # In a request to the fallback URL: the URL that has failed.
    error_url: str = ""
    answered_by: str = ""
    dial_call_status: str = ""
    dial_bridged: str = ""
    digits: Name = ""
    # Sent by `stayline test`, and by no carrier. To test an agent, it is a client secret.
    stayline_test: str = ""


class CallQuery(Struct, omit_defaults=True):
    """What we put into the URLs that we give a carrier, to know what its request is about."""

    # Our id of a call that we have placed, or whose `target` the request is about.
    call: Name = ""
    # For a call that is placed at a carrier which does not say so itself.
    direction: Literal["outbound"] | None = None
    # The URL is only for status callbacks.
    notice: bool = False
    # The call has been answered. `waits` counts the seconds for which Redis has been away.
    up: bool = False
    waits: Annotated[int, Meta(ge=0, le=999)] = 0
    # The action that has ended. If it `is_dial`, then `outcome` holds only if the target has answered.
    action: Annotated[int, Meta(ge=0, le=10**9)] = 0
    outcome: ActionOutcome = "failed"
    is_dial: bool = False
    target: Literal["answered", "briefed"] | None = None


class MarkupCarrier(abc.ABC):
    name: str
    subprotocol: str | None = None
    # Any response but a `<Reject>` answers the call, and begins its bill. Twilio waits for 15 s.
    max_ring_s: float | None = 13.0
    _STREAM_ATTRIBUTES: ClassVar[dict[str, str]] = {}
    # Whether `CallStatus` is "in-progress" only once the call has been answered, and is never a `<Dial>`'s target's.
    _STATUS_IS_EXACT: ClassVar[bool] = True

    def __init__(self, public_url: str) -> None:
        self._public_url, self._url = public_url, f"{public_url}/v1/phone/{self.name}"
        self._stream_url = f"ws{self._url.removeprefix('http')}/stream"

    @abc.abstractmethod
    def _is_signed(self, http: Request, body: bytes, fields: list[tuple[str, str]]) -> bool: ...

    def _forged(self) -> CallError:
        return CallError(Problem("invalid_signature", f"That is not signed for {self._url}: see --public-url."))

    def url_with(self, query: CallQuery) -> str:
        fields = {name: 1 if value is True else value for name, value in msgspec.to_builtins(query).items()}
        return f"{self._url}?{urlencode(fields)}"

    async def read_webhook(self, http: Request) -> CarrierWebhook | TargetWebhook:
        body, fields = await bodies.read_fields(http, MAX_CARRIER_BYTES)
        if not self._is_signed(http, body, fields):
            raise self._forged()
        form = validate(dict(fields), _CallForm)
        query = parse_query(dict(parse_qsl(form.error_url.partition("?")[2])) | dict(http.query_params), CallQuery)
        if query.target and form.call_status not in _ENDED:
            return TargetWebhook(query.call, query.action, query.target == "briefed", form.digits)
        is_outbound = form.direction.startswith("outbound") or bool(query.call or query.direction)
        parties = CallParties(self.name, form.call_sid, "outbound" if is_outbound else "inbound", form.from_, form.to)
        if query.target:  # The target has hung up, and the `<Dial>` will say so.
            return CarrierWebhook(parties, (), "notice")
        own = [(name.removeprefix(_SIP_HEADER), value) for name, value in fields if name.startswith(_SIP_HEADER)]
        return CarrierWebhook(
            parties,
            [("From", form.from_), ("To", form.to), ("Call-ID", form.call_sid), *own],
            self._status_of(form, query, is_outbound),
            is_test=bool(form.stayline_test),
            test_secret=digest(form.stayline_test) if form.stayline_test.startswith(SECRET_PREFIX) else "",
            has_direction=is_outbound or bool(form.direction),
            dialed_id=query.call,
            dial_failure=DIAL_FAILURES.get(form.call_status),
            # Twilio goes on saying who has answered, in each later request.
            answerer=None if query.up else _answerer_of(form.answered_by),
            report=ActionReport(query.action, _outcome_of(form, query)) if query.action else None,
        )

    def _status_of(
        self, form: _CallForm, query: CallQuery, is_outbound: bool
    ) -> Literal["ringing", "answered", "ended", "notice"]:
        may_be_targets = query.is_dial and form.dial_call_status in ("", form.call_status)
        if form.call_status in _ENDED and (self._STATUS_IS_EXACT or not may_be_targets):
            return "ended"
        if query.up or (query.call and not query.notice):
            return "answered"
        rings_elsewhere = form.call_status in ("queued", "initiated") or (is_outbound and form.call_status == "ringing")
        if query.notice or form.callback_source or rings_elsewhere or (form.answered_by and not form.call_status):
            return "notice"
        is_answered = is_outbound or (self._STATUS_IS_EXACT and form.call_status == "in-progress")
        return "answered" if is_answered else "ringing"

    def respond(self, step: NextStep, webhook: CarrierWebhook | TargetWebhook, http: Request) -> Response:
        root = Element("Response")
        if isinstance(webhook, TargetWebhook):
            self._tell_target(root, step, CallQuery(webhook.call_id, action=webhook.number, target="briefed"))
        else:
            self._tell_call(root, step, webhook, parse_query(http.query_params, CallQuery).waits)
        return Response(tostring(root, "utf-8", xml_declaration=True), media_type="text/xml")

    def _tell_call(self, root: Element, step: NextStep, webhook: CarrierWebhook, waits: int) -> None:
        match step:
            case carrier.Connect(ticket, is_retry):
                if is_retry:
                    SubElement(root, "Pause", length="1")
                attributes = {"url": self._stream_url, **self._STREAM_ATTRIBUTES}
                stream = SubElement(SubElement(root, "Connect"), "Stream", attributes)
                SubElement(stream, "Parameter", name="ticket", value=ticket)
                self._redirect(root, CallQuery(up=True))
            case carrier.Wait() if waits < STREAM_WAIT_S:
                SubElement(root, "Pause", length="1")
                again = CallQuery(webhook.dialed_id, up=True, waits=waits + 1)
                if webhook.report:
                    again.action, again.outcome = webhook.report.number, webhook.report.outcome
                self._redirect(root, again)
            case SendKeys(number, keys):
                SubElement(root, "Play", digits=keys)
                self._redirect(root, CallQuery(up=True, action=number, outcome="done"))
            case carrier.TransferTo():
                self._dial(root, step)
            case carrier.Proceed():
                pass
            case carrier.EndCall(sip_status) if sip_status:
                SubElement(root, "Reject", reason="busy" if sip_status in _BUSY else "rejected")
            case _:
                SubElement(root, "Hangup")

    def _dial(self, root: Element, step: carrier.TransferTo) -> None:
        """A target who is to be briefed is joined only with our word, so without that they have not taken the call."""
        afterwards = CallQuery(
            up=True, action=step.number, outcome="no_answer" if step.is_warm else "done", is_dial=True
        )
        timeout = str(max(step.ring_s, _MIN_RING_S))
        dial = SubElement(root, "Dial", action=self.url_with(afterwards), method="POST", timeout=timeout)
        if step.caller_id:
            dial.set("callerId", step.caller_id)
        on_answer = self.url_with(CallQuery(step.call_id, action=step.number, target="answered"))
        noun = "Number" if step.uri.startswith("tel:") else "Sip"
        SubElement(dial, noun, url=on_answer, method="POST").text = step.uri.removeprefix("tel:")

    def _tell_target(self, root: Element, step: NextStep, briefed: CallQuery) -> None:
        """The target is joined with the caller when it reaches the end of its document."""
        match step:
            case carrier.Brief(path, needs_key=True):
                gather = SubElement(root, "Gather", action=self.url_with(briefed), numDigits="1")
                gather.set("timeout", str(_KEY_WAIT_S))
                SubElement(gather, "Play").text = self._public_url + path
                SubElement(root, "Hangup")
            case carrier.Brief(path):
                SubElement(root, "Play").text = self._public_url + path
                self._redirect(root, briefed)
            case carrier.Proceed():
                pass
            case _:
                SubElement(root, "Hangup")

    def _redirect(self, root: Element, query: CallQuery) -> None:
        SubElement(root, "Redirect", method="POST").text = self.url_with(query)

    def refuse(self, problem: Problem, status: int) -> Response:
        cause = re.sub("--+", "\N{EN DASH}", f"{problem.code}: {problem.message}")  # A comment cannot have those.
        return Response(f'<Response><!-- {cause} --><Reject reason="busy"/></Response>', status, media_type="text/xml")


def _answerer_of(answered_by: str) -> ReportAnswerer | None:
    """A menu that waits for a key ends in silence too, so only a beep shows that a message can be left."""
    if answered_by == "machine_end_beep":
        return ReportAnswerer("voicemail_ready")
    kinds: dict[str, Literal["person", "machine", "fax"]] = {"human": "person", "machine": "machine", "fax": "fax"}
    kind = kinds.get(answered_by.partition("_")[0])
    return ReportAnswerer(kind) if kind else None


def _outcome_of(form: _CallForm, query: CallQuery) -> ActionOutcome:
    if not query.is_dial:
        return query.outcome
    match form.dial_call_status:
        case "busy":
            return "busy"
        case "no-answer" | "canceled":
            return "no_answer"
        case "completed" | "answered":
            return "no_answer" if form.dial_bridged.lower() == "false" else query.outcome
    return "failed"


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
    # Of an `error`, which Telnyx sends about a frame of ours.
    payload: Any = None


class MarkupStream(abc.ABC):
    def __init__(self) -> None:
        # What each of our frames has besides.
        self._envelope: Json = {}
        self._errors = 0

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
            case _StreamEvent("error"):
                self._errors += 1
                if self._errors.bit_count() == 1:  # The 1st, 2nd, 4th, 8th...
                    cause = printable(shorten(orjson.dumps(event.payload).decode(), 300))
                    log.warning("The carrier reports error number %d on this stream: %s", self._errors, cause)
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
