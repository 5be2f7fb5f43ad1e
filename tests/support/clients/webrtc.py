"""A `Wire` over WebRTC, and a UDP path that fails as a mobile link does. All of it is on loopback."""

import asyncio
import random
import re

import httpx2
from websockets.exceptions import ConnectionClosed

from stayline_cli.caller.webrtc import Peer
from stayline_cli.chaos.tones import Ear
from tests.support.clients.wire import Wire
from tests.support.waiting import eventually

SDP = {"Content-Type": "application/sdp"}
_CANDIDATE = re.compile(r"(?<= 127\.0\.0\.1 )\d+(?= typ host)")


async def post(url, headers=None, **options):
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
        return await client.post(url, headers=headers, **options)


def calls_url(url):
    return url.replace("ws://", "http://") + "/calls"


async def an_offer():
    """One that nobody stands behind."""
    offer = await (peer := Peer(print)).offer()
    await peer.close()
    return offer


class _Channel:
    """A data channel, with as much of a WebSocket's interface as `Wire` uses."""

    def __init__(self, peer):
        self._peer, self._closing, self.transport = peer, None, self

    async def send(self, message):
        self._peer.channel.send(message)

    async def recv(self):
        if (message := await self._peer.messages.get()) is None:
            raise ConnectionClosed(None, None)
        return message

    def abort(self):
        self._closing = self._closing or asyncio.ensure_future(self._peer.close(silently=True))

    async def wait_closed(self):
        await self._closing


class RtcWire(Wire):
    """`heard` is all that its loudspeaker has played, and `ear` knows the tones in that."""

    def __init__(self):
        super().__init__()
        self.heard, self.ear, self.path = bytearray(), Ear(), None

    def hear(self, pcm):
        self.heard += pcm
        self.ear.hear(pcm)

    async def offer(self):
        if self.socket:
            self.drop()
            await self.socket.wait_closed()
        self.peer = Peer(self.hear)
        self.socket = _Channel(self.peer)
        self.add_tracks()
        return await self.peer.offer()

    def add_tracks(self):
        """For a subclass that sends more than its voice."""

    async def take_answer(self, sdp):
        if self.path:
            self.path.target = ("127.0.0.1", int(_CANDIDATE.search(sdp)[0]))
            sdp = _CANDIDATE.sub(str(self.path.port), sdp)
        await self.peer.take_answer(sdp)

    async def dial(self, url, headers=None, route=calls_url, **query):
        self.answer = await post(route(url), SDP | (headers or {}), params=query, content=await self.offer())
        assert self.answer.status_code == 201, self.answer.text
        await self.take_answer(self.answer.text)
        return self

    def say(self, pcm):
        self.peer.microphone.unsaid += pcm

    async def said(self):
        await eventually(lambda: not self.peer.microphone.unsaid, "the end of the speech")

    async def until_word(self, word):
        await eventually(lambda: self.ear.latest >= word, f"word {word}")

    async def until_silence(self):
        """Of half a second, so that all that was on its way has been played."""
        began = len(self.heard)
        await eventually(lambda: len(self.heard) > began + 24_000 and not any(self.heard[-24_000:]), "silence")

    async def hang_up(self):
        await self.peer.close()


class LossyPath(asyncio.DatagramProtocol):
    """Carries one client's datagrams. Each is lost with the chance `loss`, or else late by up to `jitter_s`.

    Chance also loses several in a row, which nothing can mend. `lose_every` loses each nth RTP packet of either side.
    """

    def __init__(self, seed=0):
        self.loss = self.jitter_s = 0.0
        self.lose_every = self.target = self._client = None
        self._chance, self._sockets = random.Random(seed), []

    async def __aenter__(self):
        await self.change_address()
        self.port = self._sockets[0].get_extra_info("sockname")[1]
        return self

    async def __aexit__(self, *_):
        for socket in self._sockets:
            socket.close()

    async def change_address(self):
        """The gateway sees the client at a new port from now on, as when a NAT forgets it."""
        loop = asyncio.get_running_loop()
        self._sockets.append((await loop.create_datagram_endpoint(lambda: self, ("127.0.0.1", 0)))[0])
        for socket in self._sockets[1:-1]:
            socket.close()

    def datagram_received(self, data, source):
        if source != self.target:
            self._client = source
        route = (self._sockets[0], self._client) if source == self.target else (self._sockets[-1], self.target)
        if self._chance.random() >= self.loss and not self._is_nth(data):
            asyncio.get_running_loop().call_later(self._chance.random() * self.jitter_s, self._send, data, *route)

    def _is_nth(self, data):
        is_rtp = data[0] >> 6 == 2 and not 192 <= data[1] <= 223  # RFC 7983, and RFC 5761 for RTCP.
        return is_rtp and self.lose_every and int.from_bytes(data[2:4], "big") % self.lose_every == 0

    def _send(self, data, socket, address):
        if not socket.is_closing():
            socket.sendto(data, address)
