"""One caller by each way whose audio cannot be sent again: Twilio's stream, SIP through Asterisk, and WebRTC."""

import asyncio
import contextlib
import time

import httpx2

from stayline.audio import BYTES_PER_MS, split
from stayline.runtime.tasks import Background
from stayline_cli.caller.webrtc import Peer
from stayline_cli.chaos.tones import Ear
from tests.support.calls import KEY_FLAGS, Api, bearer
from tests.support.clients.phones import PHONE_FLAGS, Twilio
from tests.support.clients.sip import Asterisk, SipPhone
from tests.support.clients.webrtc import SDP, calls_url, post
from tests.support.processes import WEBRTC
from tests.support.waiting import eventually

WAYS = ("twilio", "sip", "webrtc")


def recording_flags(deployment):
    """For gateways that take calls by each way, and record them."""
    return (*KEY_FLAGS, *PHONE_FLAGS, *WEBRTC, "--archive", deployment.folder / "archive", "--record")


class TimingEar(Ear):
    """It notes when it has last heard each word."""

    def __init__(self):
        super().__init__()
        self.ends = {}

    def hear(self, pcm):
        if is_word := super().hear(pcm):
            self.ends[self.latest] = time.monotonic()
        return is_word


def word_ends_ms(pcm):
    """Where each word of `tones` ends in a recording's channel."""
    ear, ends = Ear(), {}
    for number, frame in enumerate(split(pcm, 20), 1):
        if ear.hear(frame):
            ends[ear.latest] = 20 * number
    return ends


class HoldingTwilio(Twilio):
    """While `holds`, its frames of audio wait."""

    def __init__(self, gateways):
        super().__init__(gateways)
        self.holds, self._waiting = False, []

    async def send(self, event, **fields):
        if event != "media":
            await super().send(event, **fields)
            return
        self._waiting.append(fields)
        while self._waiting and not self.holds:
            await super().send(event, **self._waiting.pop(0))


class Browser:
    """It posts a new offer whenever its connection ends. Its caller speaks on meanwhile, and is not heard."""

    def __init__(self, url):
        self._url, self._token, self._peer = calls_url(url), {}, None
        self.ear, self._speech, self._began, self._is_over = Ear(), b"", 0, False

    def say(self, pcm):
        self._speech, self._began = pcm, time.monotonic()
        self._speak_on()

    def _speak_on(self):
        said = round((time.monotonic() - self._began) * 1000) * BYTES_PER_MS
        self._peer.microphone.unsaid[:] = self._speech[said:]

    async def run(self):
        while not self._is_over:
            self._peer = Peer(lambda pcm: self.ear.hear(pcm))
            try:
                with contextlib.suppress(TimeoutError, httpx2.TransportError):
                    await self._connect()
            finally:
                await self._peer.close(silently=True)

    async def _connect(self):
        posting = post(f"{self._url}?input_acks=1", SDP | bearer() | self._token, content=await self._peer.offer())
        if (answer := await asyncio.wait_for(posting, 5)).status_code == 201:
            self._token = {"Stayline-Resume-Token": answer.headers["Stayline-Resume-Token"]}
            await self._peer.take_answer(answer.text)
            await asyncio.wait_for(self._peer.messages.get(), 5)
            self._speak_on()
            while message := await asyncio.wait_for(self._peer.messages.get(), 3):
                self._is_over |= "call_hung_up" in message


class Line:
    """`voice` has `say`, and `carrier` is the fake Twilio if the call came by that."""

    def __init__(self, deployment, balancer, voice, carrier=None):
        self._deployment, self.api, self.carrier = deployment, Api(balancer), carrier
        self.say, self.ear = voice.say, TimingEar()
        voice.ear, self.session_id = self.ear, None

    async def gateway(self):
        """The one that has the call."""

        async def look():
            for gateway in self._deployment.gateways:
                if gateway.alive and "stayline_gateway_calls 1.0" in await Api(gateway).metrics():
                    return gateway
            return None

        return await eventually(look, "a gateway with the call")

    async def until_stored(self, frames):
        """Wait until Redis has about so many more frames of the caller's audio."""

        def count():
            return int(self._deployment.redis.client.hget(f"sl:{{0}}:{self.session_id}", "input_seq") or 0)

        wanted = count() + frames
        await eventually(lambda: count() >= wanted, "the caller's audio")

    async def recorded(self):
        """Hang up. Return the record, and the caller's and the assistant's channels."""
        await self.api.hang_up(self.session_id)
        await self.api.ended(self.session_id)
        channels = await self.api.channels(self.session_id)
        return await self.api.record(self.session_id), *channels


@contextlib.asynccontextmanager
async def call(way, deployment, balancer):
    """Yields the `Line` once its audio flows. It must be the deployment's only live call."""
    async with contextlib.AsyncExitStack() as stack:
        background = await stack.enter_async_context(Background())
        if way == "sip":
            pbx = await asyncio.to_thread(deployment.add(Asterisk(deployment.folder, balancer)).ready)
            stack.callback(pbx.kill)
            line = Line(deployment, balancer, (await stack.enter_async_context(SipPhone(pbx))).ring().handset)
        elif way == "twilio":
            line = Line(deployment, balancer, (twilio := HoldingTwilio([balancer])).handset, twilio)
            background.spawn(twilio.run())
        else:
            line = Line(deployment, balancer, browser := Browser(balancer.url))
            background.spawn(browser.run())
        await line.gateway()
        line.session_id = (await line.api.ids())[0]
        await line.until_stored(10)
        yield line
