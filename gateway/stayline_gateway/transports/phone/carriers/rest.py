"""Requests to a carrier's REST API, and the part of that API which Twilio and Telnyx have in common."""

import abc
import asyncio
import base64
import contextlib
from urllib.parse import quote

import httpx2
import orjson

from stayline.domain.limits import MAX_CARRIER_BYTES, MAX_ID_CHARS
from stayline.domain.validation import Json, printable, shorten
from stayline_gateway.transports.phone.carrier import CarrierApiError, DialFailure, DialOrder
from stayline_gateway.transports.phone.carriers.markup import DIAL_FAILURES, CallQuery, MarkupCarrier

ANSWER_WAIT_S, _CONNECT_WAIT_S = 15.0, 3.0


def basic_login(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def segment(text: str) -> str:
    return quote(text, safe="")


class RestClient:
    def __init__(self, carrier: str, base_url: str, authorization: str, *, sends_forms: bool = False) -> None:
        self._carrier, self._base_url, self._sends_forms = carrier, base_url, sends_forms
        # With a connection of its own, a request that fails is known not to have been sent on one that was stale.
        self._client = httpx2.AsyncClient(
            headers={"authorization": authorization},
            timeout=httpx2.Timeout(None, connect=_CONNECT_WAIT_S),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        )

    async def request(self, method: str, path: str, fields: Json | None = None, *, may_be_gone: bool = False) -> Json:
        """The answer's JSON object, which is empty if there is none. Raise `CarrierApiError`."""
        form, json = (fields, None) if self._sends_forms else (None, fields)
        try:
            async with (
                asyncio.timeout(ANSWER_WAIT_S),
                self._client.stream(method, self._base_url + path, data=form, json=json) as answer,
            ):
                body = _object_in(await anext(answer.aiter_bytes(MAX_CARRIER_BYTES), b""))
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            cause = type(error).__name__
            raise CarrierApiError(f"{self._carrier} cannot be reached ({cause})", is_refusal=True) from None
        except (httpx2.HTTPError, TimeoutError) as error:
            cause = type(error).__name__
            raise CarrierApiError(f"{self._carrier} has not answered ({cause})", is_refusal=False) from None
        if answer.is_success:
            return body
        if may_be_gone and answer.status_code == httpx2.codes.NOT_FOUND:
            return {}
        message = f"{self._carrier} has answered {answer.status_code}: {_cause_in(body)}"
        # Asterisk says 500 when it cannot make a channel. A proxy's 5xx says nothing of what is behind the proxy.
        raise CarrierApiError(message, is_refusal=not answer.is_server_error or "Allocation failed" in message)


def _object_in(body: bytes) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(value := orjson.loads(body), dict):
            return value
    return {}


def _cause_in(body: Json) -> str:
    """Twilio and Asterisk give one message, and Telnyx a list of errors."""
    errors = body.get("errors")
    error = errors[0] if isinstance(errors, list) and errors and isinstance(errors[0], dict) else body
    cause = next((error[name] for name in ("message", "detail", "title", "error") if error.get(name)), "no cause")
    return printable(shorten(str(cause), 300)).rstrip(".")


class MarkupApi(abc.ABC):
    def __init__(self, carrier: MarkupCarrier, rest: RestClient) -> None:
        self._carrier, self._rest = carrier, rest

    @abc.abstractmethod
    def _own_fields(self) -> Json:
        """The fields of a new call that each carrier spells in its own way.

        They ask for the `initiated` callback, which tells the call's id if the answer to our request is lost.
        """

    def _path(self, *parts: str) -> str:
        return "/".join(("/Calls", *map(segment, parts)))

    async def place(self, order: DialOrder) -> str:
        ask, tell = (self._carrier.url_with(CallQuery(order.call_id, notice=notice)) for notice in (False, True))
        fields = {
            "To": order.to,
            "From": order.from_,
            "Timeout": order.ring_s,
            "Url": ask,
            "FallbackUrl": ask,
            "StatusCallback": tell,
            "StatusCallbackMethod": "POST",
            "MachineDetection": "DetectMessageEnd",
            "AsyncAmd": True,
            "AsyncAmdStatusCallback": tell,
            "AsyncAmdStatusCallbackMethod": "POST",
        }
        sid = (await self._rest.request("POST", self._path(), fields | self._own_fields())).get("sid")
        return sid if isinstance(sid, str) and len(sid) <= MAX_ID_CHARS else ""

    async def failure_of(self, carrier_call_id: str) -> DialFailure | None:
        """A call that is "completed" was answered, but never came to us."""
        status = str((await self._rest.request("GET", self._path(carrier_call_id))).get("status"))
        return "dial_failed" if status == "completed" else DIAL_FAILURES.get(status)

    async def hang_up(self, carrier_call_id: str) -> None:
        await self._rest.request("POST", self._path(carrier_call_id), {"Status": "completed"}, may_be_gone=True)
