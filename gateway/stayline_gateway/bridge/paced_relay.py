"""The relays for a caller whose speech a gateway plays out, and for one who has just left such a connection."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from stayline.audio import SAMPLE_BYTES, SAMPLE_RATE
from stayline.audio.formats import NATIVE, Conversion
from stayline.dialects.wire import ended_response, hold_in, speech_of, unnumbered
from stayline.store.calls.attachment import Attachment
from stayline.store.calls.log import EntryKind, LogEntry, Position
from stayline_gateway.bridge.backlog import entries_between
from stayline_gateway.bridge.output_relay import CallerRelay
from stayline_gateway.bridge.playout import Playout
from stayline_gateway.bridge.transport import Transport
from stayline_gateway.store_errors import store_deadline

# A worker paces all responses but those out of band. With two minutes of them waiting, the rest waits in the log.
_MAX_HELD_BYTES = 120 * SAMPLE_RATE * SAMPLE_BYTES
_ROOM_EVERY_S = 0.1
# A failover may lose the entry that ends a hold.
_MAX_HOLD_S = 5.0


class BacklogRelay(CallerRelay):
    """Sends the speech from `played` on, even if that is before the cursor, and none that comes before `played`."""

    def __init__(
        self,
        transport: Transport,
        attachment: Attachment,
        cursor: int,
        on_skip: Callable[[int], None],
        on_mute: Callable[[str], None],
        played: Position,
    ) -> None:
        super().__init__(transport, attachment, cursor, on_skip, on_mute)
        self._played = played

    async def run(self, on_loss: Callable[[int], Awaitable[int]]) -> None:
        async with store_deadline():
            epoch = (await self._log.describe(with_items=False)).state.epoch
        self._set_epoch(max(self._epoch, epoch))
        async for entry in entries_between(self._log, self._played, self.cursor):
            if entry.kind is not EntryKind.PERISHABLE or entry.epoch >= self._epoch:
                await self._deliver(entry, is_known=True)
        await super().run(on_loss)

    async def _deliver(self, entry: LogEntry, *, is_known: bool = False) -> None:
        """An entry that `is_known` is before the client's cursor."""
        if (held := hold_in(entry.data)) is not None:
            self._hold(held=held)
        elif not entry.audio:
            if not is_known:
                await self._transport.send(entry.wire)
        elif entry.seq >= self._played.seq:
            await self._speak(entry, self._played.offset if entry.seq == self._played.seq else 0, is_known=is_known)

    def _hold(self, *, held: bool) -> None:
        """A client that plays the speech itself cannot be told to."""

    async def _speak(self, entry: LogEntry, offset: int, *, is_known: bool) -> None:
        if audio := entry.audio[speech_of(entry.data)[1].bytes_for(offset) :]:
            rest = replace(entry, data=unnumbered(entry.data) if is_known else entry.data, audio=audio)
            await self._transport.send(rest.wire)


class PacedRelay(BacklogRelay):
    """Speech goes to the playout, and only the other events to the client."""

    def __init__(
        self,
        transport: Transport,
        attachment: Attachment,
        cursor: int,
        on_skip: Callable[[int], None],
        on_mute: Callable[[str], None],
        played: Position,
        playout: Playout,
    ) -> None:
        super().__init__(transport, attachment, cursor, on_skip, on_mute, played)
        self._playout, self._conversion = playout, Conversion()
        self._release: asyncio.TimerHandle | None = None

    def _hold(self, *, held: bool) -> None:
        if self._release:
            self._release.cancel()
        self._playout.hold(held)
        self._release = asyncio.get_running_loop().call_later(_MAX_HOLD_S, self._playout.hold, False) if held else None

    def _set_epoch(self, epoch: int) -> None:
        if epoch > self._epoch:
            self._playout.flush(epoch)
        super()._set_epoch(epoch)

    async def _deliver(self, entry: LogEntry, *, is_known: bool = False) -> None:
        if entry.seq >= self._played.seq and (response_id := ended_response(entry.data)):
            self._playout.end(entry.seq, response_id)
        await super()._deliver(entry, is_known=is_known)

    async def _speak(self, entry: LogEntry, offset: int, *, is_known: bool) -> None:
        while self._playout.held_bytes > _MAX_HELD_BYTES:  # noqa: ASYNC110 (room comes with time)
            await asyncio.sleep(_ROOM_EVERY_S)
        response_id, source = speech_of(entry.data)
        if source != self._conversion.source:
            self._conversion = Conversion(source, NATIVE)
        self._conversion, pcm = self._conversion.feed(entry.audio)
        if entry.epoch >= self._epoch:
            self._playout.add(entry.seq, offset, entry.epoch, response_id, pcm[offset * SAMPLE_BYTES :])
