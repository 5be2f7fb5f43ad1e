"""Telnyx's TeXML, which follows Twilio's."""

import base64
import contextlib
import time
from collections.abc import Sequence
from typing import ClassVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from fastapi import Request, WebSocket
from msgspec import Struct

from stayline.domain.errors import StartupError
from stayline.domain.validation import Json
from stayline_gateway.bridge.transport import Voice
from stayline_gateway.transports.phone.carrier import ULAW, Signal
from stayline_gateway.transports.phone.carriers.codecs import Transcoder
from stayline_gateway.transports.phone.carriers.markup import MarkupCarrier, MarkupStream, MediaChunk
from stayline_gateway.transports.phone.carriers.rest import MarkupApi, RestClient, segment

_MAX_SKEW_S = 300
# Telnyx's frames may come out of order. Up to this many wait for one that is missing.
_MAX_HELD = 4


class Telnyx(MarkupCarrier):
    name = "telnyx"
    # Telnyx would reconnect a stream by itself, with a ticket that is spent, and never come to our `<Redirect>`.
    _STREAM_ATTRIBUTES: ClassVar = {
        "codec": "PCMU",
        "bidirectionalMode": "rtp",
        "bidirectionalCodec": "PCMU",
        "enableReconnect": "false",
    }
    # Its very first request says "in-progress", while the call can still be rejected. And it documents the request
    # after a `<Dial>` as that of a call which has ended.
    _STATUS_IS_EXACT = False

    def __init__(self, public_url: str, public_keys: Sequence[str]) -> None:
        super().__init__(public_url)
        try:
            self._keys = [Ed25519PublicKey.from_public_bytes(base64.b64decode(key)) for key in public_keys]
        except ValueError:
            raise StartupError("--telnyx-public-key is the account's public key, in base64.") from None

    def _is_signed(self, http: Request, body: bytes, fields: list[tuple[str, str]]) -> bool:
        timestamp, signature = (http.headers.get(f"telnyx-{name}", "") for name in ("timestamp", "signature-ed25519"))
        for key in self._keys:
            with contextlib.suppress(ValueError, InvalidSignature):
                key.verify(base64.b64decode(signature), f"{timestamp}|".encode() + body)
                return abs(time.time() - int(timestamp)) <= _MAX_SKEW_S
        return False

    def open_stream(self, socket: WebSocket) -> MarkupStream:
        return _TelnyxStream()


class TelnyxApi(MarkupApi):
    def __init__(self, telnyx: Telnyx, api_url: str, account_sid: str, application_sid: str, api_key: str) -> None:
        base = f"{api_url}/v2/texml/Accounts/{segment(account_sid)}"
        super().__init__(telnyx, RestClient("Telnyx", base, f"Bearer {api_key}"))
        self._application_sid = application_sid

    def _own_fields(self) -> Json:
        return {
            "ApplicationSid": self._application_sid,
            "UrlMethod": "POST",
            "StatusCallbackEvent": "initiated completed",
            "CancelPlaybackOnMachineDetection": False,
            "CancelPlaybackOnDetectMessageEnd": False,
        }


class _TelnyxFormat(Struct):
    encoding: str = "PCMU"


class _TelnyxStart(Struct):
    custom_parameters: dict[str, str] = {}
    media_format: _TelnyxFormat | None = None


class _TelnyxStream(MarkupStream):
    """Telnyx converts only A-law to the codec that we ask for. Any other call is streamed in its own codec."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[int, MediaChunk] = {}
        self._next = 1
        self._transcoder = Transcoder("PCMU")

    def _start(self, start: Json) -> str:
        given = msgspec.convert(start, _TelnyxStart)
        self._transcoder = Transcoder((given.media_format or _TelnyxFormat()).encoding)
        return given.custom_parameters.get("ticket", "")

    def _receive(self, media: MediaChunk) -> Sequence[Signal]:
        if media.chunk >= self._next:
            self._held[media.chunk] = media
        ready: list[Signal] = []
        while self._held and ((first := min(self._held)) == self._next or len(self._held) > _MAX_HELD):
            self._next, due = first + 1, self._held.pop(first)
            if ulaw := self._transcoder.to_ulaw(due.payload):
                ready.append(Voice(ulaw, ULAW, due.timestamp))
        return ready
