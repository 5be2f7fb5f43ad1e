"""One call over WebRTC, which must be played every word of every reply. It needs the `webrtc` extra."""

import base64
import random
import time

from stayline.audio.formats import G711_RATE, NATIVE, AudioFormat, convert
from stayline.runtime.tasks import Background
from stayline_cli.chaos import tones
from stayline_cli.chaos.caller import MANUAL_TURNS, Caller
from stayline_cli.chaos.checker import Tally
from stayline_cli.chaos.webrtc_call import connect

_G711 = {"type": "session.update", "session": {"audio": {"input": {"format": {"type": "audio/pcmu"}}}}}


class WebRtcCaller(Caller):
    """Its microphone sends silence. RTP is not resent after a fault, so its turns go as items, which are."""

    def __init__(self, urls: list[str], tally: Tally, rng: random.Random) -> None:
        super().__init__(urls, tally, rng)
        self._ear, self._words = tones.Ear(), range(0)

    async def _talk(self) -> None:
        try:
            async with connect(self._urls, self._hear) as self.call, Background() as background:
                listening = background.spawn(self._listen())
                await self.call.send(MANUAL_TURNS)
                await self.call.send(_G711)
                while not self._finishing:
                    await self._take_turn()
                listening.cancel()
        finally:
            self._tally.words_checked += len(self._words)
            self._tally.words_skipped += len(self._ear.skipped(self._words))
            self._tally.words_repeated += len(self._ear.repeated(self._words))

    async def _take_turn(self) -> None:
        turn = range(self._words.stop, self._words.stop + 2 * self._turn_ms // tones.WORD_MS)
        self._words = range(turn.stop)
        clip = base64.b64encode(convert(tones.say(turn), NATIVE, AudioFormat("ulaw", G711_RATE))).decode()
        item = {"type": "message", "role": "user", "content": [{"type": "input_audio", "audio": clip}]}
        self._answered.clear()
        self._waiting_since = time.monotonic()
        await self.call.send({"type": "input_audio_buffer.clear"})
        await self.call.send({"type": "conversation.item.create", "item": item})
        await self.call.send({"type": "response.create"})
        await self._answered.wait()

    def _hear(self, pcm: bytes) -> None:
        if self._ear.hear(pcm):
            self._note_heard()

    async def _listen(self) -> None:
        async for event in self.call:
            self._checker.receive_event(event)
            if event["type"] == "output_audio_buffer.stopped":
                self._note_heard()
                self._answered.set()
