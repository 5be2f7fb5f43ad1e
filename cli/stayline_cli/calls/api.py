"""A gateway's routes for calls. Every failure is a `StartupError`."""

from collections.abc import AsyncIterator

from stayline.audio import BYTES_PER_MS
from stayline_cli.api import ApiClient

_WAV_HEADER_BYTES = 44
STEREO_BYTES_PER_MS = 2 * BYTES_PER_MS


class DialApi(ApiClient):
    ROUTE = "/v1/phone/calls"


class CallsApi(ApiClient):
    ROUTE = "/v1/realtime/calls"

    async def image(self, call_id: str, image_id: str) -> bytes:
        async with self._open("GET", call_id, "images", image_id) as answer:
            return await answer.aread()

    async def frames(self, call_id: str, from_ms: int, duration_ms: int | None = None) -> AsyncIterator[bytes]:
        """A stretch of the recording, as stereo PCM, a second at a time."""
        first = _WAV_HEADER_BYTES + from_ms * STEREO_BYTES_PER_MS
        last = "" if duration_ms is None else first + duration_ms * STEREO_BYTES_PER_MS - 1
        async with self._open("GET", call_id, "recording", headers={"range": f"bytes={first}-{last}"}) as answer:
            async for piece in answer.aiter_bytes(1000 * STEREO_BYTES_PER_MS):
                yield piece
