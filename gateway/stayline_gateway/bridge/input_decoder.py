"""Turns a client's messages into commands, and drops those that it has sent before. No I/O."""

import contextlib
import re
from collections.abc import Callable
from typing import Annotated

import orjson
from msgspec import Meta, Struct

from stayline.dialects import Dialect
from stayline.domain import commands
from stayline.domain.errors import Refusal, of_event
from stayline.domain.limits import MAX_EVENT_BYTES, MAX_ID_CHARS, MIB
from stayline.domain.validation import Json, parse_json, validate
from stayline.store.calls.attachment import Counters
from stayline_gateway.bridge.transport import Message, Unreadable

_EVENT_ID = re.compile(rf'"event_id"\s*:\s*("(?:[^"\\]|\\.){{0,{MAX_ID_CHARS}}}")')
_CLIENT_SEQ = re.compile(r'"client_event_seq"\s*:\s*([1-9][0-9]{0,11})\b')
_SALVAGE_CHARS = 4096


class _Numbered(Struct):
    client_event_seq: Annotated[int, Meta(ge=1, le=10**12)] | None = None


class InputDecoder:
    def __init__(self, dialect: Dialect, counters: Counters, sent_seq: Callable[[], int]) -> None:
        """`sent_seq` gives the number of the newest event that the client can have seen."""
        self._dialect = dialect
        self._sent_seq = sent_seq
        # The last `client_event_seq` accepted, and the bytes of audio accepted, over all connections of the call.
        self.client_seq = counters.client_seq
        self.audio_bytes = counters.audio_bytes
        self._gap_reported = False

    def feed(self, message: Message, decoded: list[commands.Command] | None = None) -> list[commands.Command]:
        """Return the message's commands: none for a repeat, and for a bad message one that carries the error.

        The message that opened the session is already `decoded`, so only its number is checked.
        """
        refusal = None
        try:
            event = parse(message)
        except Refusal as error:
            event, refusal = _salvage(message), error
        event_id = event.get("event_id")
        event_id = event_id if isinstance(event_id, str) and len(event_id) <= MAX_ID_CHARS else None
        try:
            if "client_event_seq" in event and not self._is_next(validate(event, _Numbered).client_event_seq):
                return []
            if refusal:
                raise refusal
            return self._decode(event) if decoded is None else decoded
        except Refusal as error:
            return [commands.Invalid(of_event(error, event_id))]

    def _is_next(self, number: int | None) -> bool:
        expected = self.client_seq + 1
        if number is None:
            return True
        if number == expected:
            self.client_seq, self._gap_reported = number, False
            return True
        if number < expected or self._gap_reported:
            return False
        self._gap_reported = True
        raise Refusal(
            "client_event_seq_gap",
            f"Expected client_event_seq {expected} but got {number}. Higher numbers are dropped until it comes.",
            "client_event_seq",
        )

    def _decode(self, event: Json) -> list[commands.Command]:
        match event.get("type"):
            case "session.event_ack":
                self._check_ack(event.get("server_event_seq"))
                return []
            case "session.resume":
                raise Refusal("unsupported_session_resume", "session.resume must be the first message of a socket.")
        batch = self._dialect.decode(event)
        for command in batch:
            if isinstance(command, commands.AppendAudio):
                self.audio_bytes += len(command.audio)
        return batch

    def _check_ack(self, number: object) -> None:
        """An acknowledgement is only validated. It frees nothing, because the output log is trimmed by age."""
        if self._dialect.native_resume and (type(number) is not int or not 0 <= number <= self._sent_seq()):
            message = f"'server_event_seq' must be a whole number from 0 to {self._sent_seq()}."
            raise Refusal("invalid_event_ack", message, "server_event_seq")


def parse(message: Message) -> Json:
    if isinstance(message, Unreadable):
        raise Refusal(message.code, message.reason)
    if (size := len(data := message.encode())) > MAX_EVENT_BYTES:
        raise Refusal("event_too_large", f"The event has {size} bytes; the limit is {MAX_EVENT_BYTES // MIB} MiB.")
    event = parse_json(data, "event_too_large")
    if not isinstance(event, dict):
        raise Refusal("invalid_event", "An event must be a JSON object.")
    return event


def _salvage(message: Message) -> Json:
    """Look for `event_id` and `client_event_seq` near both ends of a message that cannot be parsed."""
    data = message if isinstance(message, str) else message.data
    ends = [data[:_SALVAGE_CHARS], data[-_SALVAGE_CHARS:]]
    text = "\n".join(end if isinstance(end, str) else end.decode(errors="replace") for end in ends)
    found: Json = {}
    for name, pattern in (("event_id", _EVENT_ID), ("client_event_seq", _CLIENT_SEQ)):
        if match := pattern.search(text):
            with contextlib.suppress(orjson.JSONDecodeError):
                found[name] = orjson.loads(match[1])
    return found
