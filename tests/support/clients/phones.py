"""A caller's phone, and the carriers that bring its call. They are fakes, which follow each carrier's docs."""

import asyncio
import base64
import contextlib
import io
import re
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

import av
import httpx2
import numpy as np
import orjson
import soundfile
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from twilio.request_validator import RequestValidator
from websockets.exceptions import WebSocketException

from stayline.audio.formats import NATIVE, AudioFormat, Conversion, convert
from stayline_cli.caller.twilio import TwilioCall
from stayline_cli.chaos import tones
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, SILENCE, ULAW
from tests.support.calls import KEY
from tests.support.processes import ROOT
from tests.support.waiting import eventually

PUBLIC_URL, OUR_NUMBER = "https://voice.example.com", "+12025550199"
AUTH_TOKEN, ASTERISK_PASSWORD = "twilios-auth-token", "the;pbx$pass&word"
TELNYX_KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PHONE_FLAGS = (
    *("--api-key", KEY, "--phone-file", ROOT / "tests/support/phone.yaml"),
    *("--public-url", PUBLIC_URL, "--twilio-auth-token", AUTH_TOKEN, "--asterisk-password", ASTERISK_PASSWORD),
    *("--telnyx-public-key", base64.b64encode(TELNYX_KEY.public_key().public_bytes_raw()).decode()),
)
# What Twilio gives as the `From` of a caller who withholds their number: "anonymous" on a keypad.
WITHHELD = "+266696687"
_ENCODERS = {"G722": ("g722", 16_000), "OPUS": ("libopus", 48_000)}


async def incoming(server, text):
    """The id of the call that a `receiver` has been told is ringing, in a post that has that text."""
    found = await eventually(lambda: [b for _, b in server.posts if b".incoming" in b and text.encode() in b])
    return orjson.loads(found[0])["data"]["call_id"]


class Handset:
    """It notes the words of `tones` that it plays, and when."""

    def __init__(self):
        self.ear, self.word_times, self.played = tones.Ear(), [], bytearray()
        self.unsaid = bytearray()

    def say(self, pcm):
        self.unsaid += convert(pcm, NATIVE, ULAW)

    def next_frame(self):
        said, self.unsaid[:FRAME_BYTES] = bytes(self.unsaid[:FRAME_BYTES]), b""
        return said.ljust(FRAME_BYTES, SILENCE)

    def play(self, ulaw):
        self.played += ulaw
        if self.ear.hear(convert(ulaw, ULAW, NATIVE)):
            self.word_times.append(time.monotonic())

    def exchange(self, played):
        self.play(played)
        return self.next_frame()

    async def until_word(self, word):
        await eventually(lambda: self.ear.latest >= word and self.ear.frames, f"word {word}")

    async def until_silence(self):
        await eventually(lambda: time.monotonic() - self.word_times[-1] > 0.6, "silence")


@dataclass
class Target:
    """Whom a `<Dial>` rings. Any `status` but "answers" is its `DialCallStatus`, and with no `key` it hangs up."""

    status: str = "answers"
    key: str | None = "1"
    # It goes on ringing, or listening to its briefing, until these are set.
    may_answer: asyncio.Event | None = None
    may_decide: asyncio.Event | None = None
    dials: list = field(default_factory=list)
    briefing_url: str = ""
    handset: Handset = field(default_factory=Handset)


class Twilio(TwilioCall):
    """It signs with Twilio's own package. The public URL leads to the first of `gateways` that is running."""

    def __init__(self, gateways, to=OUR_NUMBER, **form):
        self.gateways, self.handset, self.target = list(gateways), Handset(), Target()
        super().__init__(PUBLIC_URL, AUTH_TOKEN, to, lambda played: self.handset.exchange(played))
        del self.form["StaylineTest"]  # No carrier sends it.
        self.form |= form
        self.received, self.streams = [], 0

    def dial(self):
        self.ending = asyncio.ensure_future(self.run())
        return self

    async def answered(self):
        await eventually(lambda: self.call_id.done() or self.ending.done(), "an answer")
        assert self.call_id.done(), self.ending.result().attrib
        return self.call_id.result()

    async def last_verb(self):
        await eventually(self.ending.done, "the call's end", 60)
        return self.ending.result()

    async def press(self, keys):
        for key in keys:
            await self.send("dtmf", dtmf={"track": "inbound_track", "digit": key})

    async def tell(self, url, status, **fields):
        """Send a status callback, and return the verbs of its answer."""
        form = self.form | {"CallStatus": status, "CallbackSource": "call-progress-events", "SequenceNumber": "0"}
        return [verb.tag for verb in await self._fetch(url, form | fields)]

    async def _dial(self, dial):
        assert 5 <= int(dial.get("timeout", 30)) <= 120
        self.target.dials.append(dial)
        caller_id = dial.get("callerId", self.form["From"])
        if dial[0].tag == "Number" and (caller_id == WITHHELD or not re.fullmatch(r"\+[0-9]{8,15}", caller_id)):
            return {"DialCallStatus": "failed", "DialBridged": "false"}  # Error 13214, "Invalid callerId value".
        if self.target.may_answer:
            await self.target.may_answer.wait()
        if self.target.status != "answers":
            return {"DialCallStatus": self.target.status, "DialBridged": "false"}
        return await super()._dial(dial)

    async def _brief(self, url):
        self.target.briefing_url = url
        async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=15) as client:
            file = (await client.get(self._reach(url))).raise_for_status()
        assert file.headers["content-type"] == "audio/wav"
        samples, rate = soundfile.read(io.BytesIO(file.content), dtype="int16")
        self.target.handset.play(convert(samples.tobytes(), AudioFormat("pcm16", rate), ULAW))
        if self.target.may_decide:
            await self.target.may_decide.wait()
        return self.target.key

    def _reach(self, url):
        gateway = next((each for each in self.gateways if each.alive), self.gateways[0])
        if url.startswith("wss:"):
            assert not urlsplit(url).query
            return url.replace(f"ws{PUBLIC_URL[4:]}", f"ws{gateway.http[4:]}")
        assert url.startswith(PUBLIC_URL)
        return url.replace(PUBLIC_URL, gateway.http)

    def _signature(self, url, form):
        return {"X-Twilio-Signature": RequestValidator(self._auth_token).compute_signature(url, form)}

    def _start(self, parameters):
        assert all(len(name + value) < 500 for name, value in parameters.items())
        self.streams += 1
        return super()._start(parameters)

    async def _obey(self, message):
        self._check(message)
        self.received.append(message["event"])
        await super()._obey(message)

    def _check(self, message):
        assert message["streamSid"] == self._sid
        assert message.keys() - {"event", "streamSid"} == {message["event"]} - {"clear"}
        assert isinstance(message.get("mark", {"name": ""})["name"], str)


class Telnyx(Twilio):
    """Its first request is "in-progress" and has no direction. Of each four frames of audio, it swaps two."""

    PATH = "/v1/phone/telnyx"
    # The call's own codec. Only G.711 is converted to the one that a `<Stream>` asks for.
    codec = "PCMA"
    _held = None

    def __init__(self, gateways, to=OUR_NUMBER, **form):
        super().__init__(gateways, to, **{"CallSid": f"v3:{secrets.token_urlsafe(40)}"} | form)
        self.form["CallStatus"] = "in-progress"
        del self.form["Direction"]

    async def _dial(self, dial):
        """Its documents give the request afterwards the statuses of a call that has ended, and no `DialBridged`."""
        status = (await super()._dial(dial)).get("DialCallStatus")
        return {"DialCallStatus": status, "CallStatus": status} if status else {}

    async def send(self, event, **fields):
        chunk = int(fields["media"]["chunk"]) if event == "media" else 0
        if chunk and self._encoder:
            fields["media"]["payload"] = self._encode(fields["media"]["payload"])
        if chunk % 4 == 2:
            self._held = fields
            return
        for each in (fields, self._held) if chunk % 4 == 3 else (fields,):
            if self.socket:
                with contextlib.suppress(WebSocketException):
                    numbered = {"event": event, "sequence_number": str(next(self._numbers)), "stream_id": self._sid}
                    await self.socket.send(orjson.dumps(numbered | each).decode())

    def _signature(self, url, form, age_s=0):
        timestamp = str(int(time.time()) - age_s)
        signature = base64.b64encode(TELNYX_KEY.sign(f"{timestamp}|{urlencode(form)}".encode())).decode()
        return {"telnyx-timestamp": timestamp, "telnyx-signature-ed25519": signature} if form else {}

    async def _stream(self, stream):
        assert (stream.get("bidirectionalMode"), stream.get("bidirectionalCodec")) == ("rtp", "PCMU")
        self._encoding = stream.get("codec", self.codec) if self.codec in ("PCMU", "PCMA") else self.codec
        await super()._stream(stream)
        while stream.get("enableReconnect", "true") == "true" and not self._has_hung_up:
            await asyncio.sleep(0.5)
            with contextlib.suppress(OSError, WebSocketException):
                await super()._stream(stream)

    def _start(self, parameters):
        self.streams += 1
        self._encoder = None
        if self._encoding in _ENCODERS:
            name, rate = _ENCODERS[self._encoding]
            self._encoder = av.CodecContext.create(name, "w")
            self._encoder.sample_rate, self._encoder.layout, self._encoder.format = rate, "mono", "s16"
            self._upsampling = Conversion(ULAW, AudioFormat("pcm16", rate))
        audio = {"encoding": self._encoding, "sample_rate": 8000, "channels": 1}
        return {"call_control_id": self.form["CallSid"], "custom_parameters": parameters, "media_format": audio}

    def _encode(self, payload):
        self._upsampling, pcm = self._upsampling.feed(base64.b64decode(payload))
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, np.int16)[np.newaxis], "s16", "mono")
        frame.sample_rate = self._encoder.sample_rate
        return base64.b64encode(b"".join(map(bytes, self._encoder.encode(frame)))).decode()

    def _check(self, message):
        assert message.keys() - {"event"} == {message["event"]} - {"clear"}
