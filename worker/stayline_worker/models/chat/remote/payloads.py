"""The JSON objects in a chat server's answer, whether it streams them as server-sent events or not."""

import re
from collections.abc import AsyncGenerator

import httpx2

from stayline.domain.errors import Refusal
from stayline.domain.validation import Json, parse_json
from stayline_worker.models.runtime.endpoint import MAX_BODY_BYTES, BackendError, read_body, too_large

_LINE_END = re.compile(rb"[\r\n]")


class EventLines:
    """It works on bytes, so a line or a character may be split between reads, and only CR and LF end a line."""

    def __init__(self) -> None:
        self._rest = bytearray()
        # Whether the server has said that there is no more. What it sends after that is still read.
        self.done = False

    def feed(self, chunk: bytes) -> list[Json]:
        first, *later = _LINE_END.split(chunk)
        self._rest += first
        if len(self._rest) > MAX_BODY_BYTES:
            raise too_large()
        if not later:
            return []
        lines, self._rest = [bytes(self._rest), *later[:-1]], bytearray(later[-1])
        return [payload for line in lines if (payload := self._payload(line.strip())) is not None]

    def _payload(self, line: bytes) -> Json | None:
        if not line.startswith(b"data:"):
            return None
        data = line.removeprefix(b"data:").strip()
        self.done |= data == b"[DONE]"
        return _object(data)


async def payloads(response: httpx2.Response, lines: EventLines) -> AsyncGenerator[Json, None]:
    if "json" in response.headers.get("content-type", ""):
        body = await read_body(response)
        lines.done = True
        yield {"response": body.decode(errors="replace")} if (whole := _object(body)) is None else whole
        return
    async for chunk in response.aiter_bytes():
        for payload in lines.feed(chunk):
            yield payload
    for payload in lines.feed(b"\n"):
        yield payload


def _object(data: bytes) -> Json | None:
    try:
        value = parse_json(data, "backend_error")
    except Refusal as refusal:
        if refusal.problem.code == "invalid_json":
            return None
        raise BackendError("backend_error", f"The model's server sent too much at once. {refusal}") from None
    return value if isinstance(value, dict) else None
