"""Decides when a call is shown a frame of its caller's camera or shared screen.

A frame must be in the input before the end of the turn that it belongs to. A typed or committed turn therefore waits
for its frame. A spoken turn gets one when a sound begins, since a worker's word that the caller speaks may come too
late for a short turn, or during a takeover; and then one each second, for as long as the worker wants them.
"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence

from stayline import audio
from stayline.domain import commands
from stayline.domain.errors import Refusal
from stayline.domain.items import FramesWanted, Image, MessageItem
from stayline.domain.limits import MAX_FRAME_JPEG_BYTES, MAX_FRAMES_PER_S, MAX_UNREAD_BYTES
from stayline.store.calls.attachment import Receipt
from stayline_gateway import metrics
from stayline_gateway.auth.rates import InputRates, TokenBucket
from stayline_gateway.bridge.transport import Video, Voice

# A little under a second, so that no second of a streaming model's audio goes without a frame.
_FRAME_EVERY_S = 0.95
# A sound gets no new frame within this time of the last, which a turn that begins now would still be given.
_SOUND_EVERY_S = 2.0
# A sound is this far above the background, whose level follows the audio down at once, and up only slowly.
_SOUND_DB, _MIN_BACKGROUND_DB, _BACKGROUND_RISE_DB_PER_S = 10, -62.0, 5


class Camera:
    def __init__(self, video: Video, rates: InputRates, put: Callable[[commands.Command], None]) -> None:
        self._video, self._put = video, put
        # Frames may have half of the rate that a public caller has for all that is not audio.
        self._frames = TokenBucket(min(MAX_FRAMES_PER_S, (rates.non_audio_per_s or math.inf) / 2))
        self._wanted, self._awaits_secret = FramesWanted.WITH_TURNS, False
        # A worker is far behind with the input. What room is left there is for the audio.
        self._is_backed_up = False
        self._due, self._capturing = asyncio.Event(), asyncio.Lock()
        # When a frame was last captured for speech that is still to come or to end.
        self._captured_at = -math.inf
        self._background_db = _MIN_BACKGROUND_DB
        self._has_view = self._has_refused = False

    async def run(self) -> None:
        while await self._due.wait():
            self._due.clear()
            await self._show()

    def observe(self, receipt: Receipt) -> None:
        if self._wanted is FramesWanted.NOW and receipt.frames_wanted is FramesWanted.WITH_TURNS:
            self._captured_at = -math.inf  # The turn that has ended has taken that frame.
        self._wanted, self._awaits_secret = receipt.frames_wanted, receipt.awaits_secret
        self._is_backed_up = receipt.unread_bytes > MAX_UNREAD_BYTES - MAX_FRAME_JPEG_BYTES
        if self._wanted is not FramesWanted.NEVER:
            self._video.is_needed = True
        if not self._video.is_on:
            self._clear_view()
        elif self._wanted is FramesWanted.NOW:
            self._capture_after(_FRAME_EVERY_S)
        elif self._wanted is FramesWanted.NEVER:
            self._capture_after(_SOUND_EVERY_S)  # One frame has the session say that its model cannot see.

    def hear(self, voice: Voice) -> None:
        if not self._is_of_use:
            return
        level_db = audio.level_db(voice.data)
        if level_db > self._background_db + _SOUND_DB:
            self._capture_after(_SOUND_EVERY_S)
        risen_db = self._background_db + _BACKGROUND_RISE_DB_PER_S * len(voice) / audio.BYTES_PER_MS / 1000
        self._background_db = max(min(level_db, risen_db), _MIN_BACKGROUND_DB)

    async def before(self, batch: Sequence[commands.Command]) -> None:
        """Put a frame before the commands of one event, if they make a turn."""
        if self._wanted is not FramesWanted.NEVER and any(map(_makes_turn, batch)):
            await self._show()
            self._captured_at = -math.inf

    @property
    def _is_of_use(self) -> bool:
        return self._video.is_needed and self._video.is_on and not self._awaits_secret

    def _capture_after(self, interval_s: float) -> None:
        if (now := time.monotonic()) - self._captured_at >= interval_s and self._is_of_use and not self._is_backed_up:
            self._captured_at = now
            self._due.set()

    async def _show(self) -> None:
        async with self._capturing:
            if self._is_of_use and not self._frames.try_consume(1):
                return
            if not (self._is_of_use and (image := await self._capture())):
                self._clear_view()
                return
            metrics.VIDEO_FRAMES_SHOWN.inc()
            self._put(commands.ShowFrame(image))
            self._has_view, self._video.is_needed = True, self._wanted is not FramesWanted.NEVER

    async def _capture(self) -> Image | None:
        try:
            return await self._video.capture()
        except Refusal as refusal:
            if not self._has_refused:
                self._has_refused = True
                self._put(commands.Invalid(refusal.problem))
            return None

    def _clear_view(self) -> None:
        """The session would otherwise give the next turn the last frame that it has."""
        if self._has_view:
            self._has_view = False
            self._put(commands.ClearView())


def _makes_turn(command: commands.Command) -> bool:
    """A message with images of its own is about those, and takes no frame."""
    item = command.item if isinstance(command, commands.CreateItem) else None
    is_typed = isinstance(item, MessageItem) and item.role == "user" and not item.images
    return is_typed or isinstance(command, commands.EndTurn)
