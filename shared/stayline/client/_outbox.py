"""Client events that the server has not confirmed yet."""

from collections import deque

from stayline.domain.limits import MIB

# About three minutes of speech.
_MAX_BYTES = 12 * MIB


class Outbox:
    """Events get their numbers as they are sent, because a resume can change what the next number is."""

    def __init__(self) -> None:
        self._unconfirmed: deque[bytes] = deque()
        self._unsent: deque[bytes] = deque()
        self._confirmed = 0
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._unsent or self._unconfirmed)

    @property
    def full(self) -> bool:
        return self._bytes >= _MAX_BYTES

    def put(self, event: bytes) -> None:
        """Queue an event, encoded as a JSON object that has at least one field."""
        self._unsent.append(event)
        self._bytes += len(event)

    def next_frame(self) -> bytes | None:
        if not self._unsent:
            return None
        self._unconfirmed.append(event := self._unsent.popleft())
        return b'%s,"client_event_seq":%d}' % (event[:-1], self._confirmed + len(self._unconfirmed))

    def confirm(self, number: int) -> None:
        while self._unconfirmed and self._confirmed < number:
            self._bytes -= len(self._unconfirmed.popleft())
            self._confirmed += 1

    def rewind(self, number: int) -> bool:
        """Send again all that comes after `number`. Return whether the server lacks events that it had confirmed."""
        self.confirm(number)
        lost, self._confirmed = number < self._confirmed, number
        self._unsent.extendleft(reversed(self._unconfirmed))
        self._unconfirmed.clear()
        return lost
