"""Twilio's voice webhook, its Media Streams, and its API for calls."""

import base64
import hmac
from collections.abc import Sequence
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from fastapi import Request, WebSocket
from msgspec import Struct

from stayline.domain.validation import Id, Json
from stayline_gateway.transports.phone.carriers.markup import MarkupCarrier, MarkupStream
from stayline_gateway.transports.phone.carriers.rest import MarkupApi, RestClient, basic_login, segment

_SIGNATURE = "x-twilio-signature"


class Twilio(MarkupCarrier):
    name = "twilio"

    def __init__(self, public_url: str, auth_tokens: Sequence[str]) -> None:
        super().__init__(public_url)
        self._keys = [token.encode() for token in auth_tokens]

    def _is_signed(self, http: Request, body: bytes, fields: list[tuple[str, str]]) -> bool:
        query = f"?{http.url.query}" if http.url.query else ""
        form = "".join(name + value for name, value in sorted(set(fields)))
        return self._matches(http.headers.get(_SIGNATURE, ""), [url + query + form for url in _spellings(self._url)])

    def open_stream(self, socket: WebSocket) -> MarkupStream:
        """An upgrade's signature is the same for every call, so it is the ticket that admits a stream."""
        urls = [url + slash for url in _spellings(self._stream_url) for slash in ("", "/")]
        if _SIGNATURE in socket.headers and not self._matches(socket.headers[_SIGNATURE], urls):
            raise self._forged()
        return _TwilioStream()

    def _matches(self, signature: str, texts: list[str]) -> bool:
        """SHA-256 is for accounts that have chosen it."""
        digests = (hmac.digest(k, text.encode(), h) for k in self._keys for text in texts for h in ("sha1", "sha256"))
        return any(hmac.compare_digest(base64.b64encode(digest), signature.encode()) for digest in digests)


def _spellings(url: str) -> list[str]:
    """Twilio signs some URLs with their port, and some without."""
    parts = urlsplit(url)
    host = parts.netloc.removesuffix(f":{parts.port}")
    port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
    return [parts._replace(netloc=netloc).geturl() for netloc in (host, f"{host}:{port}")]


class TwilioApi(MarkupApi):
    def __init__(self, twilio: Twilio, api_url: str, account_sid: str, auth_token: str) -> None:
        base = f"{api_url}/2010-04-01/Accounts/{segment(account_sid)}"
        super().__init__(twilio, RestClient("Twilio", base, basic_login(account_sid, auth_token), sends_forms=True))

    def _path(self, *parts: str) -> str:
        return super()._path(*parts) + ".json"

    def _own_fields(self) -> Json:
        return {"Method": "POST", "StatusCallbackEvent": ["initiated", "completed"]}


class _TwilioFormat(Struct, rename="camel"):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sample_rate: Literal[8000] = 8000


class _TwilioStart(Struct, rename="camel"):
    stream_sid: Id
    custom_parameters: dict[str, str] = {}
    media_format: _TwilioFormat | None = None


class _TwilioStream(MarkupStream):
    def _start(self, start: Json) -> str:
        given = msgspec.convert(start, _TwilioStart)
        self._envelope = {"streamSid": given.stream_sid}
        return given.custom_parameters.get("ticket", "")
