"""The part of Twilio's and Telnyx's REST APIs that places calls, as their own packages describe it."""

import base64
import contextlib
import inspect
import re
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

import orjson
from twilio.rest.api.v2010.account.call import CallList

from tests.support.clients.phones import AUTH_TOKEN, Telnyx, Twilio
from tests.support.processes import free_port
from tests.support.serving import InBackground

_ACCOUNT, _APPLICATION, TELNYX_API_KEY = "AC" + "7" * 32, "1293384261075731499", "KEY-of-telnyx"
_ROUTES = {
    Twilio: rf"/2010-04-01/Accounts/{_ACCOUNT}/Calls(?:/([^/]+))?\.json",
    Telnyx: rf"/v2/texml/Accounts/{_ACCOUNT}/Calls(?:/([^/]+))?",
}
_LOGINS = {
    Twilio: "Basic " + base64.b64encode(f"{_ACCOUNT}:{AUTH_TOKEN}".encode()).decode(),
    Telnyx: f"Bearer {TELNYX_API_KEY}",
}
_TELNYX_TYPES = {
    str: "ApplicationSid To From Url UrlMethod FallbackUrl StatusCallback StatusCallbackEvent StatusCallbackMethod "
    "MachineDetection AsyncAmdStatusCallback AsyncAmdStatusCallbackMethod",
    bool: "AsyncAmd CancelPlaybackOnMachineDetection CancelPlaybackOnDetectMessageEnd",
    int: "Timeout",
}
_TWILIO_FIELDS = {name.title().replace("_", "") for name in inspect.signature(CallList.create).parameters}


class PlacedCall:
    """A call that has been ordered. It rings until the test runs its `leg`, or has it `tell` of its end."""

    def __init__(self, carrier, fields):
        self.carrier, self.fields, self.status = carrier, fields, "queued"
        self.sid = f"CA{secrets.token_hex(16)}" if carrier is Twilio else f"v3:{secrets.token_urlsafe(40)}"

    def leg(self, gateways):
        form = {"CallSid": self.sid, "From": self.fields["From"], "Direction": "outbound-api"}
        leg = self.carrier(gateways, self.fields["To"], CallStatus="in-progress", **form)
        leg._voice_url = self.fields["Url"]
        return leg

    async def tell(self, gateways, status):
        self.status = status
        return await self.leg(gateways).tell(self.fields["StatusCallback"], status)

    async def detect(self, gateways, answered_by):
        form = {"CallSid": self.sid, "AccountSid": _ACCOUNT, "AnsweredBy": answered_by}
        await self.leg(gateways)._fetch(self.fields["AsyncAmdStatusCallback"], form)


class CarrierApis(InBackground, ThreadingHTTPServer):
    """`on_order` is shown each new call, and may return another answer: a status and a body, or None and None."""

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), _Handler)
        self.calls, self.on_order, self.may_answer = [], lambda call: None, threading.Event()
        self.may_answer.set()
        url = f"http://127.0.0.1:{self.server_port}"
        self.flags = (
            *("--twilio-api-url", url, "--twilio-account-sid", _ACCOUNT),
            *("--telnyx-api-url", f"{url}/v2", "--telnyx-api-key", TELNYX_API_KEY),
            *("--telnyx-account-sid", _ACCOUNT, "--telnyx-application-sid", _APPLICATION),
        )

    def to(self, number):
        return [call for call in self.calls if call.fields["To"] == number]


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        for carrier, route in _ROUTES.items():
            if match := re.fullmatch(route, self.path):
                if self.headers["authorization"] != _LOGINS[carrier]:
                    return self._answer(401, {"message": "Authenticate"})
                fields = self._fields(carrier, body)
                return self._answer(
                    *self._update(unquote(match[1]), fields) if match[1] else self._create(carrier, fields)
                )
        return self._answer(404, {"message": "The requested resource was not found"})

    do_GET = do_POST = _serve

    def _fields(self, carrier, body):
        if carrier is Telnyx:
            return orjson.loads(body or b"{}")
        fields = parse_qs(body.decode())
        return {name: values if name == "StatusCallbackEvent" else values[0] for name, values in fields.items()}

    def _create(self, carrier, fields):
        if carrier is Twilio:
            is_valid = fields.keys() <= _TWILIO_FIELDS and fields["AsyncAmd"] == "true"
            is_valid &= {*fields["StatusCallbackEvent"]} <= {"initiated", "ringing", "answered", "completed"}
        else:
            is_valid = all(name in _TELNYX_TYPES[type(value)].split() for name, value in fields.items())
            is_valid &= fields["ApplicationSid"] == _APPLICATION and 5 <= fields["Timeout"] <= 120
        if not (is_valid and all(re.fullmatch(r"\+[0-9]{8,15}", fields[name]) for name in ("To", "From"))):
            return 400, {"message": f"Invalid parameters: {fields}"}
        self.server.calls.append(call := PlacedCall(carrier, fields))
        self.server.may_answer.wait()
        # Telnyx's answer is documented without the call's id.
        usual = (201, {"sid": call.sid, "status": "queued"}) if carrier is Twilio else (200, {"status": "queued"})
        return self.server.on_order(call) or usual

    def _update(self, sid, fields):
        for call in self.server.calls:
            if call.sid == sid:
                call.status = "canceled" if fields.get("Status") == "completed" else call.status
                return 200, {"sid": sid, "status": call.status}
        return 404, {"message": "The requested resource was not found"}

    def _answer(self, status, body):
        if status:
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("content-length", str(len(data := orjson.dumps(body))))
                self.end_headers()
                self.wfile.write(data)

    def log_message(self, *_):
        pass
