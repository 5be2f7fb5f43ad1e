"""The server's events on their way through a data channel."""

import asyncio
from collections import deque

import orjson
from aiortc import RTCDataChannel

from stayline.domain.limits import KIB, SEND_WAIT_S
from stayline.domain.validation import Json
from stayline_gateway.bridge.transport import Disconnected

# Past this, `send` waits.
_MAX_WAITING_BYTES = 1024 * KIB


class EventChannel:
    """Events wait here until the client has opened its channel."""

    def __init__(self, max_message_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self.channel: RTCDataChannel | None = None
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._room = asyncio.Event()

    def open(self, channel: RTCDataChannel) -> None:
        self.channel = channel
        channel.bufferedAmountLowThreshold = _MAX_WAITING_BYTES // 2
        channel.on("bufferedamountlow", self._room.set)
        self._flush()
        self._room.set()

    @property
    def is_closed(self) -> bool:
        return self.channel is not None and self.channel.readyState == "closed"

    async def send(self, event: bytes) -> None:
        while self._waiting_bytes + (self.channel.bufferedAmount if self.channel else 0) > _MAX_WAITING_BYTES:
            self._room.clear()
            try:
                await asyncio.wait_for(self._room.wait(), SEND_WAIT_S)
            except TimeoutError:
                raise Disconnected("it takes no events") from None
        self._waiting.append(event := fitted(event, self._max_message_bytes))
        self._waiting_bytes += len(event)
        self._flush()

    def _flush(self) -> None:
        while self._waiting and self.channel and self.channel.readyState == "open":
            self._waiting_bytes -= len(event := self._waiting.popleft())
            self.channel.send(event.decode())


def fitted(event: bytes, max_bytes: int) -> bytes:
    """An event that is too large keeps its type and number. Its largest values are emptied, and named in `omitted`."""
    if len(event) <= max_bytes:
        return event
    parsed: Json = orjson.loads(event)
    omitted: list[str] = []
    # A retrieved message's audio goes first, so that its words and its image may stay.
    is_retrieved = parsed["type"] == "conversation.item.retrieved"
    for index, part in enumerate(parsed["item"].get("content", ()) if is_retrieved else ()):
        if part.get("audio"):
            part["audio"] = ""
            omitted.append(f"item.content[{index}].audio")
            event = orjson.dumps(parsed | {"omitted": omitted})
    while len(event) > max_bytes:
        holder, path = parsed, []
        while True:
            name = max(holder, key=lambda name: len(orjson.dumps(holder[name])))
            path.append(name)
            if not isinstance(value := holder[name], dict) or len(path) > 1 or len(omitted) > 3:
                break
            holder = value
        holder[name] = type(value)()
        omitted.append(".".join(path)[:100])
        event = orjson.dumps(parsed | {"omitted": omitted})
    return event
