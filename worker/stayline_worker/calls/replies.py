"""One run of the engine for a reply, from its request to its end."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TypeVar

from stayline.audio import SAMPLE_BYTES
from stayline.domain.limits import ENGINE_WAIT_S
from stayline_worker.engine import CutShort, Engine, Notice, Output, Phrase, Request, ToolCall
from stayline_worker.metrics import Stopwatch
from stayline_worker.session.core import Session
from stayline_worker.session.output.responses import Attempt

Said = TypeVar("Said", Phrase, Output)


class Reply:
    """It can begin before its response does, as a rehearsal. That stops short of the first thing that a client would
    see, and goes on only if a response turns out to make the very same request.
    """

    def __init__(self, session: Session, request: Request, changed: asyncio.Event, tick: Callable[[], None]) -> None:
        """`changed` is set after each commit. `tick` brings the session's clock up to now."""
        self._session, self._request, self._changed, self._tick = session, request, changed, tick
        self.attempt: asyncio.Future[Attempt] = asyncio.get_running_loop().create_future()
        self.calls: list[ToolCall] = []

    def answers(self, request: Request) -> bool:
        return not self.attempt.done() and replace(request, response_id="") == self._request

    async def run(self, engine: Engine, notify: Callable[[], None]) -> CutShort | None:
        watch, stages, counted = Stopwatch(), ["first_token", "first_phrase"], None
        async with aclosing(engine.respond(self._request)) as reply:
            while True:
                await self._until_phrase_due()
                async with asyncio.timeout(ENGINE_WAIT_S):
                    said = await anext(reply, None)
                if isinstance(said, Phrase):
                    reached = 2 if said.text or said.audio else 1 if said.usage.output_tokens else 0
                    while len(stages) > 2 - reached:
                        watch.lap(stages.pop(0))
                    if reached < 2 and not self.attempt.done():
                        counted = said  # It only has the tokens used so far.
                        continue
                attempt = await self.attempt
                self._tick()
                if counted:
                    self._take(attempt, counted)
                    counted = None
                if said is None or isinstance(said, CutShort):
                    return said
                self._take(attempt, said)
                if self._session.has_events:
                    notify()

    def _take(self, attempt: Attempt, said: Phrase | Notice | ToolCall) -> None:
        if isinstance(said, ToolCall):
            self.calls.append(said)
        elif isinstance(said, Notice):
            self._session.responses.receive_notice(attempt, said)
        else:
            self._session.responses.receive_phrase(attempt, whole(said))

    async def _until_phrase_due(self) -> None:
        """Wait for playback to draw near, and for a commit to take the last phrase, so that none pile up."""
        while self.attempt.done():
            self._tick()
            due_in_ms = self._session.responses.phrase_due_in_ms(self.attempt.result())
            if not due_in_ms and not self._session.has_events:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(due_in_ms / 1000 or 1.0):
                    await self._changed.wait()


def whole(phrase: Said) -> Said:
    if len(phrase.audio) % SAMPLE_BYTES:
        raise ValueError("a phrase's audio must be whole 16-bit samples")
    return phrase
