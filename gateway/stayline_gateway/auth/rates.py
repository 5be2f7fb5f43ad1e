"""Limits on how fast a client may send."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from stayline.domain.errors import Problem
from stayline.domain.limits import BURST_S, KIB

# One second of our own audio, in base64.
_REAL_TIME_BYTES = 64_000
# Frames that are already waiting are read without a pause, and other calls must get their turn between them.
_FRAMES_PER_TICK = 16
# After a large frame, the socket rests for a multiple of the time that it took, whatever made that long.
LARGE_BYTES = 16 * KIB
_REST = 9


class TokenBucket:
    """A rate, with room for a burst."""

    def __init__(self, per_s: float) -> None:
        self._per_s = per_s
        # When all that has been taken will have been made up for.
        self._full_at = 0.0

    def consume(self, amount: float) -> float:
        """Take it even on credit, and return the seconds until that is paid off."""
        now = time.monotonic()
        self._full_at = max(self._full_at, now) + amount / self._per_s
        return max(self._full_at - now - BURST_S, 0.0)

    def try_consume(self, amount: float) -> bool:
        if refused := self.consume(amount) > 0:
            self._full_at -= amount / self._per_s
        return not refused


@dataclass(frozen=True)
class InputRates:
    events_per_s: float
    # As a multiple of real time. Every byte of every event counts, as if it were audio.
    audio: float


class InputThrottle:
    """Slows the reading of one socket to its rates, so that nothing which the client has sent is lost."""

    def __init__(self, rates: InputRates, complain: Callable[[Problem], None]) -> None:
        self._events, self._bytes = TokenBucket(rates.events_per_s), TokenBucket(rates.audio * _REAL_TIME_BYTES)
        self._rates = rates
        self._complain: Callable[[Problem], None] | None = complain
        self._frames = 0

    async def after(self, size: int, spent_s: float) -> None:
        self._frames += 1
        wait_s = max(self._events.consume(1), self._bytes.consume(size))
        if wait_s and self._complain:
            rates = f"{self._rates.events_per_s:g} events a second, and audio at {self._rates.audio:g} times real time"
            self._complain(
                Problem("rate_limit_exceeded", f"From now on this socket is read at {rates}.", "rate_limit_error")
            )
            self._complain = None
        if size > LARGE_BYTES:
            wait_s = max(wait_s, _REST * spent_s)
        if wait_s or self._frames % _FRAMES_PER_TICK == 0:
            await asyncio.sleep(wait_s)
