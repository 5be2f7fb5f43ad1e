"""A caller that sends audio without a break, as a microphone does, and notes when each event arrives."""

import asyncio
import base64
import contextlib
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import orjson

from stayline import audio
from stayline.client._socket import EventSocket, problem_in
from stayline.domain.errors import CallError, Problem
from stayline.domain.validation import Json
from stayline.runtime.tasks import Background

FRAME_MS = 20
_FRAME_BYTES = FRAME_MS * audio.BYTES_PER_MS
_CONNECT_WAIT_S = 10
_SERVER_SILENCE_S = 3600
# A player's jitter buffer: audio that is no later than this is played without a gap.
_JITTER_S = 0.06


@dataclass(frozen=True)
class Target:
    url: str
    api_key: str | None = field(default=None, repr=False)
    model: str | None = None
    instructions: str | None = None
    max_tokens: int | None = None
    # None leaves it to the server.
    turn_detection: Json | None = None


@dataclass
class Turn:
    """The times of one clip and of the server's reaction. Times are by `time.monotonic`."""

    began: float = 0.0
    ended: float = 0.0
    # Whether a reply was playing when the clip began.
    interrupts: bool = False
    speech_started: float | None = None
    # If the server split the clip into several turns, these two belong to the last.
    speech_stopped: float | None = None
    transcribed: float | None = None
    # Only a reply that began after the clip had ended counts.
    first_audio: float | None = None
    done: bool = False
    # A reply began before the clip had ended.
    talked_over: bool = False
    gaps_s: list[float] = field(default_factory=list)


class Caller:
    def __init__(self, socket: EventSocket) -> None:
        self._socket = socket
        self._unsent: deque[bytes] = deque()
        self._changed = asyncio.Event()
        self._turn = Turn()
        # Each reply's turn, by its id.
        self._replies: dict[str, Turn] = {}
        self.plays_until = 0.0

    async def say(self, clip: bytes) -> Turn:
        """Return once the clip's last sample has been sent. Events fill in the turn until the next one begins."""
        now = time.monotonic()
        turn = self._turn = Turn(interrupts=self.plays_until > now)
        self._unsent += audio.split(clip, FRAME_MS)
        await self.until(lambda: turn.ended)
        return turn

    async def until(self, condition: Callable[[], object], wait_s: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())

    async def speak(self) -> None:
        """A frame is sent when its last sample would have been recorded."""
        began = time.monotonic()
        for index in itertools.count(1):
            recorded = began + index * FRAME_MS / 1000
            await asyncio.sleep(recorded - time.monotonic())
            frame = self._unsent.popleft() if self._unsent else b""
            if frame:
                turn, start = self._turn, recorded - FRAME_MS / 1000
                turn.began = turn.began or start
                if not self._unsent:
                    turn.ended = start + len(frame) / audio.BYTES_PER_MS / 1000
                    self._changed.set()
            sound = base64.b64encode(frame.ljust(_FRAME_BYTES, b"\0")).decode()
            await self._socket.send(orjson.dumps({"type": "input_audio_buffer.append", "audio": sound}))

    async def listen(self) -> None:
        while True:
            self._receive_event(await self._socket.receive(), time.monotonic())
            self._changed.set()

    def _receive_event(self, event: Json, now: float) -> None:
        turn = self._turn
        match event["type"]:
            case "input_audio_buffer.speech_started":
                turn.speech_started = turn.speech_started or now
                self.plays_until = now
            case "input_audio_buffer.speech_stopped":
                turn.speech_stopped = now
            case "conversation.item.input_audio_transcription.completed":
                turn.transcribed = now
            case "response.output_audio.delta" | "response.audio.delta":
                self._play(event["response_id"], len(base64.b64decode(event["delta"])), now)
            case "response.done":
                answered = self._replies.get(event["response"]["id"])
                if answered and answered.first_audio:
                    answered.done = True
            case "error":
                raise CallError(Problem("server_error", f"The server says: {problem_in(event).message}"))

    def _play(self, response_id: str, size: int, now: float) -> None:
        if turn := self._replies.get(response_id):
            if (turn is self._turn or not self._turn.speech_started) and now > self.plays_until:
                turn.gaps_s.append(now - self.plays_until)
            start = now
        else:
            turn = self._replies[response_id] = self._turn
            turn.first_audio = turn.first_audio or (now if turn.ended else None)
            turn.talked_over |= not turn.ended
            start = now + _JITTER_S
        if turn is self._turn or not self._turn.speech_started:
            self.plays_until = max(self.plays_until, start) + size / audio.BYTES_PER_MS / 1000


@contextlib.asynccontextmanager
async def call(target: Target) -> AsyncIterator[Caller]:
    """Raises `CallError` if the call is refused, or when it breaks off."""
    query = {"model": target.model} if target.model else {}
    socket, first = await EventSocket.open(target.url, query, target.api_key, _CONNECT_WAIT_S)
    try:
        if first["type"] == "error":
            raise CallError(Problem("refused", f"The server says: {problem_in(first).message}"))
        socket.silence_s = _SERVER_SILENCE_S
        pcm: Json = {"format": {"type": "audio/pcm", "rate": audio.SAMPLE_RATE}}
        detection = {"turn_detection": target.turn_detection} if target.turn_detection else {}
        session: Json = {"type": "realtime", "audio": {"input": pcm | detection, "output": pcm}}
        session |= {"instructions": target.instructions} if target.instructions else {}
        session |= {"max_output_tokens": target.max_tokens} if target.max_tokens else {}
        if "resume_token" in first:  # A Stayline would fill a long wait with words that are not the reply.
            session |= {"holding_phrase": None, "apology": None}
        await socket.send(orjson.dumps({"type": "session.update", "session": session}))
        caller = Caller(socket)
        async with Background() as background:
            background.spawn(caller.speak())
            background.spawn(caller.listen())
            yield caller
    finally:
        await socket.hang_up()
