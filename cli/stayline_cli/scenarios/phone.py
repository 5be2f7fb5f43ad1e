"""A scenario's connection through the phone leg: the caller's voice goes as Twilio's, and the rest by sideband."""

import asyncio
import base64
import contextlib
import itertools
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import numpy as np

from stayline import audio, client
from stayline.audio.formats import G711_RATE, NATIVE, AudioFormat, convert
from stayline.domain.errors import CallError, Problem
from stayline.domain.validation import Json
from stayline.runtime.tasks import Background
from stayline_cli.scenarios.conditions import Condition
from stayline_cli.scenarios.connection import Connection, Server
from stayline_cli.scenarios.twilio import TwilioCall
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, SILENCE, ULAW

_LINEAR = AudioFormat("pcm16", G711_RATE)
# A poor line: its noise is this far below that of the condition `noise`.
ECHO_DB, ECHO_FRAMES, _NOISE_DB = -20, 10, -10


@dataclass(frozen=True)
class Trunk:
    public_url: str
    auth_token: str = field(repr=False)
    number: str


class NoisyLine:
    """Adds noise to what the caller says, and an echo of what the caller is played."""

    def __init__(self, echo_db: float = ECHO_DB, echo_frames: int = ECHO_FRAMES) -> None:
        self.unsaid = bytearray()
        noise = audio.resample(Condition().background(), audio.SAMPLE_RATE, G711_RATE) * 10 ** (_NOISE_DB / 20)
        self._noise = itertools.cycle(noise.reshape(-1, FRAME_BYTES))
        self._echo, self._echo_gain = deque([SILENCE * FRAME_BYTES] * echo_frames), 10 ** (echo_db / 20)

    def exchange(self, played: bytes) -> bytes:
        self._echo.append(played)
        said, self.unsaid[:FRAME_BYTES] = bytes(self.unsaid[:FRAME_BYTES]).ljust(FRAME_BYTES, SILENCE), b""
        voice, echo = (audio.to_float(convert(ulaw, ULAW, _LINEAR)) for ulaw in (said, self._echo.popleft()))
        mixed = np.asarray(voice + echo * self._echo_gain + next(self._noise), np.float32)
        return convert(audio.to_pcm(mixed), _LINEAR, ULAW)


@contextlib.asynccontextmanager
async def dial(server: Server, trunk: Trunk) -> AsyncIterator[Connection]:
    line = NoisyLine()
    call = TwilioCall(trunk.public_url, trunk.auth_token, trunk.number, line.exchange)

    async def hold() -> None:
        if (verb := await call.run()) is not None and not call.call_id.done():
            code = "resource_exhausted" if verb.get("reason") == "busy" else "call_rejected"
            raise CallError(Problem(code, f"The phone call was not answered: {verb.get('reason', verb.tag)}."))

    async with Background() as background:
        background.spawn(hold())
        call_id = await asyncio.shield(call.call_id)
        async with client.connect(server.url, api_key=server.api_key, call_id=call_id, audio=True) as sideband:

            async def send(event: Json) -> None:
                if event["type"] == "input_audio_buffer.append":
                    line.unsaid += base64.b64decode(event["audio"])
                elif event["type"] == "input_audio_buffer.dtmf":
                    await call.send("dtmf", dtmf={"track": "inbound_track", "digit": event["key"]})
                elif event["type"] != "conversation.item.truncate":  # The gateway sees to that.
                    await sideband.send(event)

            async def receive() -> Json:
                if (event := await anext(sideband, None)) is None:
                    raise CallError(Problem("call_hung_up", "The phone call has ended."))
                if event["type"] == "response.output_audio.delta":
                    event["delta"] = base64.b64encode(convert(base64.b64decode(event["delta"]), NATIVE, ULAW)).decode()
                return event

            try:
                yield Connection(send, receive, lambda: None)
            finally:
                await call.hang_up()
