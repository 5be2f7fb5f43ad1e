"""Asterisk's `chan_websocket`, the requests of the dial plan in deploy/asterisk/extensions.conf, and ARI."""

import hmac
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, assert_never

import msgspec
import orjson
from fastapi import Request, Response, WebSocket
from fastapi.responses import PlainTextResponse
from msgspec import Meta, Struct, field

from stayline.dialects.realtime.decode import Key
from stayline.domain.carrier_actions import ActionOutcome, SendKeys
from stayline.domain.errors import CallError, Problem
from stayline.domain.limits import MAX_CARRIER_BYTES
from stayline.domain.validation import Id, Name
from stayline_gateway.bridge.transport import KeyPress, Voice
from stayline_gateway.http import bodies
from stayline_gateway.http.routing import parse_query
from stayline_gateway.transports.phone import carrier
from stayline_gateway.transports.phone.carrier import (
    ActionReport,
    CallParties,
    CarrierWebhook,
    DialFailure,
    DialOrder,
    Frame,
    NextStep,
    Signal,
    TargetWebhook,
)
from stayline_gateway.transports.phone.carriers.rest import RestClient, basic_login, segment

_WRONG_PASSWORD = Problem("invalid_api_key", "That is not the user 'asterisk' with the --asterisk-password.")
_SIP_HEADER = "sip."
_PRIVATE_HEADERS = ("authorization", "proxy-authorization")
# The SIP statuses of somebody who is there and does not take the call, and the Q.850 causes of ringing in vain.
_DECLINED, _UNANSWERED = ("486", "600", "603"), ("0", "16", "18", "19")


class _DialPlanForm(Struct):
    # Asterisk's id of the call. In a request about a transfer's target, it is ours.
    call: Id
    status: Literal["ringing", "answered", "ended", "target_answered", "target_briefed"]
    # For "dialed", we have placed the call, and given it our own id.
    direction: Literal["inbound", "outbound", "dialed"] = "inbound"
    from_: Name = field(default="", name="from")
    to: Name = ""
    # Of a call that has ended unanswered: its Q.850 cause, and the last SIP status.
    cause: Name = ""
    sip_status: Name = ""
    action: Annotated[int, Meta(ge=0, le=10**9)] = 0
    outcome: ActionOutcome = "failed"
    key: Name = ""

    @property
    def dial_failure(self) -> DialFailure | None:
        if self.sip_status in _DECLINED:
            return "busy"
        if self.cause in _UNANSWERED:
            return "no_answer"
        return "dial_failed" if self.cause else None


class Asterisk:
    name = "asterisk"
    subprotocol: str | None = "media"
    max_ring_s: float | None = None

    def __init__(self, passwords: Sequence[str]) -> None:
        self._logins = [basic_login("asterisk", password).encode() for password in passwords]

    def _check(self, headers: Mapping[str, str]) -> None:
        if not any(hmac.compare_digest(headers.get("authorization", "").encode(), each) for each in self._logins):
            raise CallError(_WRONG_PASSWORD)

    async def read_webhook(self, http: Request) -> CarrierWebhook | TargetWebhook:
        self._check(http.headers)
        _, fields = await bodies.read_fields(http, MAX_CARRIER_BYTES)
        form = parse_query(dict(fields), _DialPlanForm)
        if form.status in ("target_answered", "target_briefed"):
            return TargetWebhook(form.call, form.action, form.status == "target_briefed", form.key)
        headers = [(name.removeprefix(_SIP_HEADER), value) for name, value in fields if name.startswith(_SIP_HEADER)]
        is_inbound = form.direction == "inbound"
        return CarrierWebhook(
            CallParties(self.name, form.call, "inbound" if is_inbound else "outbound", form.from_, form.to),
            [header for header in headers if header[0].lower() not in _PRIVATE_HEADERS],
            form.status,
            dialed_id=form.call if form.direction == "dialed" else "",
            dial_failure=form.dial_failure,
            report=ActionReport(form.action, form.outcome) if form.action else None,
        )

    def respond(self, step: NextStep, webhook: CarrierWebhook | TargetWebhook, http: Request) -> Response:
        return PlainTextResponse(",".join(map(str, _order_of(step))))

    def refuse(self, problem: Problem, status: int) -> Response:
        return PlainTextResponse(f"end,{carrier.BUSY},{problem.code}: {problem.message}", status)

    def open_stream(self, socket: WebSocket) -> "_AsteriskStream":
        self._check(socket.headers)
        return _AsteriskStream()


def _order_of(step: NextStep) -> tuple[object, ...]:
    """A label of the dial plan, and its arguments."""
    match step:
        case carrier.Connect(ticket):
            return "dial", ticket
        case carrier.Wait():
            return "wait", ""
        case SendKeys(number, keys):
            return "keys", number, keys
        case carrier.TransferTo(call_id, number, uri, ring_s, caller_id, is_warm=True):
            return "transfer", number, _channel_for(uri), ring_s, caller_id, call_id
        case carrier.TransferTo(_, number, uri, ring_s):
            return "refer", number, uri, ring_s
        case carrier.Brief(path, needs_key):
            return "play", path, int(needs_key)
        case carrier.Proceed():
            return "join", ""
        case carrier.EndCall(sip_status):
            return "end", sip_status or carrier.BUSY
    assert_never(step)


def _channel_for(uri: str) -> str:
    """A number goes to the trunk, and `sip:NAME` to that endpoint. Any other host is never shown the trunk's login."""
    scheme, _, address = uri.partition(":")
    if scheme == "tel":
        return f"PJSIP/{address}@trunk"
    return f"PJSIP/outgoing/{uri}" if "@" in address else f"PJSIP/{address}"


class AsteriskApi:
    """The dial plan tells of a call that ends unanswered, in a hang-up handler."""

    def __init__(self, api_url: str, password: str) -> None:
        self._rest = RestClient("Asterisk", f"{api_url}/ari/channels", basic_login("stayline", password))

    async def place(self, order: DialOrder) -> str:
        fields = {
            "endpoint": _channel_for(f"tel:{order.to}"),
            "callerId": f"<{order.from_}>",
            "timeout": order.ring_s,
            "context": "stayline-dialed",
            "extension": "answered",
            "variables": {"CHANNEL(hangup_handler_push)": "stayline-dialed,unanswered,1"},
        }
        await self._rest.request("POST", f"/{order.call_id}", fields)
        return order.call_id

    async def failure_of(self, carrier_call_id: str) -> DialFailure | None:
        """Asterisk forgets a channel at its end, and why it has ended."""
        channel = await self._rest.request("GET", f"/{segment(carrier_call_id)}", may_be_gone=True)
        return None if channel else "no_answer"

    async def hang_up(self, carrier_call_id: str) -> None:
        await self._rest.request("DELETE", f"/{segment(carrier_call_id)}", may_be_gone=True)


class _AsteriskEvent(Struct):
    event: str
    format: Literal["ulaw"] = "ulaw"
    channel_variables: dict[str, str] = {}
    correlation_id: int = 0
    digit: Key | None = None


class _AsteriskStream:
    """A stream's close does not say why it ended, so the dial plan reports a hang-up."""

    def decode(self, frame: Frame) -> Sequence[Signal]:
        if isinstance(frame, bytes):
            return [Voice(frame, carrier.ULAW)]
        match event := msgspec.json.decode(frame, type=_AsteriskEvent, strict=False):
            case _AsteriskEvent("MEDIA_MARK_PROCESSED"):
                return [carrier.MarkPlayed(event.correlation_id)]
            case _AsteriskEvent("DTMF_END", digit=str(digit)):
                return [KeyPress(digit)]
            case _AsteriskEvent("MEDIA_START"):
                # Not in the URL: Asterisk 22 keeps a dial's query in an object that all calls share.
                return [carrier.StreamStarted(event.channel_variables.get("__STAYLINE_TICKET", ""))]
        return []

    def answer(self) -> Sequence[Frame]:
        return [_command("ANSWER")]

    def audio(self, ulaw: bytes) -> Frame:
        return ulaw

    def mark(self, mark: int) -> Frame:
        return _command("MARK_MEDIA", correlation_id=str(mark))

    def clear(self) -> Frame:
        return _command("FLUSH_MEDIA")


def _command(name: str, **fields: str) -> str:
    return orjson.dumps({"command": name, **fields}).decode()
