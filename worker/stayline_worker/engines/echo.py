"""An engine without a model: it says back what it was told. For checking a deployment and measuring transport."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Sequence

from stayline import audio
from stayline_worker.engine import BaseEngine, Capabilities, CutShort, Output, Phrase, Request, Unit
from stayline_worker.text import Offer, Piece, Prompt, Tokens

_DELTA_MS = 100


class Echo(BaseEngine):
    adapter_id = "echo"

    def capabilities(self, *, max_sessions: int) -> Capabilities:
        return Capabilities(hears_audio=True, streams=True, speaks_verbatim=True)

    async def respond(self, request: Request) -> AsyncGenerator[Phrase, None]:
        if request.verbatim:
            yield Phrase(request.verbatim.removeprefix(request.spoken_text))
            return
        last = request.messages[-1] if request.messages else None
        if last and last.role == "user" and (text := last.text.removeprefix(request.spoken_text)):
            yield Phrase(text)
        if request.config.modality == "text":
            return
        heard = b"".join(message.audio for message in request.messages)
        began = time.monotonic()
        for index, piece in enumerate(audio.split(heard[request.spoken_samples * audio.SAMPLE_BYTES :], _DELTA_MS)):
            await asyncio.sleep(began + index * _DELTA_MS / 1000 - time.monotonic())
            yield Phrase(audio=piece)

    def create_session_state(self, saved: bytes | None) -> "EchoStream":
        return EchoStream()

    def text_model(self) -> "EchoText":
        return EchoText()


class EchoText:
    """Repeats the last message. Its usage counts each word as a token."""

    offer = Offer(frozenset(), temperature=0.0)

    async def complete(self, prompt: Prompt) -> AsyncGenerator[Piece | CutShort, None]:
        read, written = sum(message["content"].count(" ") + 1 for message in prompt.messages), prompt.used.output
        for word in re.finditer(r"\s*\S+|\s+", prompt.messages[-1]["content"][len(prompt.said) :]):
            if written == prompt.max_tokens:
                yield CutShort("max_output_tokens")
                return
            written += 1
            yield Piece(word[0], usage=Tokens(read, written))


class EchoStream:
    """Returns each unit at once, and so has nothing to remember."""

    async def append(self, unit: Unit) -> Sequence[Output]:
        return [Output(audio=unit.audio, end_of_turn=unit.final)]

    async def receive(self) -> Sequence[Output]:
        return await asyncio.Future[Sequence[Output]]()

    def save(self) -> bytes:
        return b""

    async def close(self, *, ended: bool) -> None:
        pass
