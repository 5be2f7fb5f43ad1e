"""Plays Twilio's side of a phone call: posts the voice webhook, follows the TwiML, and streams in real time."""

import asyncio
import base64
import contextlib
import hmac
import itertools
import secrets
from collections import deque
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import httpx2
import orjson
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from stayline.domain.errors import CallError, Problem
from stayline.domain.validation import Json
from stayline.runtime.tasks import Background
from stayline_cli.caller.microphone import Pace
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, SILENCE

_WEBHOOK_WAIT_S = 15


class TwilioCall:
    """Every 20 ms, `exchange` is given the frame that the phone plays, and returns the one that it sends."""

    PATH = "/v1/phone/twilio"

    def __init__(self, public_url: str, auth_token: str, to: str, exchange: Callable[[bytes], bytes]) -> None:
        self._public_url, self._auth_token, self._exchange = public_url, auth_token, exchange
        self.form = {"CallSid": f"CA{secrets.token_hex(16)}", "From": "+12025550100", "To": to}
        self.form |= {"Direction": "inbound", "CallStatus": "ringing", "StaylineTest": "1"}
        self.call_id: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.socket: ClientConnection | None = None
        # Frames to play, and the names of marks.
        self._queue: deque[bytes | str] = deque()
        self._has_hung_up = False
        self._voice_url = public_url + self.PATH
        # Whether Twilio has picked the call up, and so bills for it; and the keys that we have had it press.
        self.is_billed, self.keys_sent = False, ""

    async def run(self) -> ElementTree.Element | None:
        """Return the verb that has ended the call or has put its caller through, or None if the caller has ended it."""
        async with Background() as background:
            background.spawn(self._keep_time())
            verbs = await self._fetch(self._voice_url, self.form)
            while verbs and not self._has_hung_up:
                if (verb := verbs.popleft()).tag != "Reject":
                    self.is_billed, self.form["CallStatus"] = True, "in-progress"
                match verb.tag:
                    case "Pause":
                        await asyncio.sleep(int(verb.get("length", 1)))
                    case "Play":
                        self.keys_sent += verb.attrib["digits"]
                    case "Redirect":
                        verbs = await self._fetch(verb.text or "", self.form)
                    case "Connect":
                        with contextlib.suppress(OSError, WebSocketException):
                            await self._stream(verb[0])
                    case "Dial" if failure := await self._dial(verb):
                        verbs = await self._fetch(verb.attrib["action"], self.form | failure)
                    case _:
                        return verb
        return None

    async def _dial(self, dial: ElementTree.Element) -> dict[str, str]:
        """The target answers, and hears its own document out. Return how the `<Dial>` has failed, if it has."""
        leg = {"CallSid": f"CA{secrets.token_hex(16)}", "ParentCallSid": self.form["CallSid"]}
        leg |= {"From": dial.get("callerId", self.form["From"]), "To": dial[0].text or ""}
        leg |= {"Direction": "outbound-dial", "CallStatus": "in-progress"}
        verbs = await self._fetch(dial[0].attrib["url"], leg)
        while verbs:
            match (verb := verbs.popleft()).tag:
                case "Redirect":
                    verbs = await self._fetch(verb.text or "", leg)
                case "Play" if await self._brief(verb.text or "") is not None:
                    pass
                case "Gather" if (key := await self._brief(verb[0].text or "")) is not None:
                    if key:
                        verbs = await self._fetch(verb.attrib["action"], leg | {"Digits": key})
                case _:
                    return {"DialCallStatus": "completed", "DialBridged": "false"}
        return {}

    async def _brief(self, url: str) -> str | None:
        """The key that the target presses on hearing that file, if any, or None if it hangs up."""
        return "1"

    async def hang_up(self) -> None:
        self._has_hung_up = True
        await self.send("stop", stop={"callSid": self.form["CallSid"]})
        if self.socket:
            await self.socket.close()

    async def send(self, event: str, **fields: Any) -> None:
        if self.socket:
            with contextlib.suppress(WebSocketException):
                numbered = {"event": event, "sequenceNumber": str(next(self._numbers)), "streamSid": self._sid}
                await self.socket.send(orjson.dumps(numbered | fields).decode())

    def _reach(self, url: str) -> str:
        return url

    def _signature(self, url: str, form: dict[str, str]) -> dict[str, str]:
        text = url + "".join(name + form[name] for name in sorted(form))
        digest = hmac.digest(self._auth_token.encode(), text.encode(), "sha1")
        return {"X-Twilio-Signature": base64.b64encode(digest).decode()}

    async def _fetch(self, url: str, form: dict[str, str]) -> deque[ElementTree.Element]:
        try:
            address = self._reach(url)
            async with httpx2.AsyncClient(timeout=_WEBHOOK_WAIT_S, verify=address.startswith("https:")) as client:
                answer = await client.post(address, data=form, headers=self._signature(url, form))
            return deque(ElementTree.fromstring(answer.raise_for_status().content))
        except (httpx2.HTTPError, ElementTree.ParseError) as error:
            cause = (
                f"status {answer.status_code}" if isinstance(error, httpx2.HTTPStatusError) else type(error).__name__
            )
            message = f"The voice webhook has failed ({cause}): check --public-url and --twilio-auth-token."
            raise CallError(Problem("webhook_failed", message)) from None

    async def _stream(self, stream: ElementTree.Element) -> None:
        url, parameters = stream.attrib["url"], {each.attrib["name"]: each.attrib["value"] for each in stream}
        self._sid, self._numbers, self._chunks = f"MZ{secrets.token_hex(16)}", itertools.count(1), itertools.count(1)
        async with connect(self._reach(url), additional_headers=self._signature(url, {}), ping_interval=None) as socket:
            await socket.send('{"event":"connected","protocol":"Call","version":"1.0.0"}')
            self.socket = socket
            try:
                await self.send("start", start=self._start(parameters))
                if not self.call_id.done():
                    self.call_id.set_result(parameters["ticket"].partition(".")[0])
                async for message in socket:
                    await self._obey(orjson.loads(message))
            finally:
                self.socket = None
                self._queue.clear()

    def _start(self, parameters: dict[str, str]) -> Json:
        audio = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
        ids = {"callSid": self.form["CallSid"], "streamSid": self._sid}
        return {**ids, "tracks": ["inbound"], "customParameters": parameters, "mediaFormat": audio}

    async def _obey(self, message: Json) -> None:
        match message["event"]:
            case "media":
                ulaw = base64.b64decode(message["media"]["payload"])
                self._queue += (ulaw[at : at + FRAME_BYTES] for at in range(0, len(ulaw), FRAME_BYTES))
            case "mark":
                self._queue.append(message["mark"]["name"])
            case "clear":
                self._queue = deque(each for each in self._queue if isinstance(each, str))

    async def _keep_time(self) -> None:
        pace = Pace()
        while True:
            await pace.next_frame()
            played = b""
            while self._queue and not played:
                if isinstance(first := self._queue.popleft(), str):
                    await self.send("mark", mark={"name": first})
                else:
                    played = first
            payload = base64.b64encode(self._exchange(played.ljust(FRAME_BYTES, SILENCE))).decode()
            if self.socket:
                chunk = next(self._chunks)
                media = {"track": "inbound", "chunk": str(chunk), "timestamp": str(20 * chunk), "payload": payload}
                await self.send("media", media=media)
