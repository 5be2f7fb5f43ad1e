"""The input audio that is still needed. It is never stored: a successor reads it again from the input."""

from stayline.audio import SAMPLE_BYTES


class Tape:
    """Holds bytes, so a sample that is split between two appends is whole once both have come."""

    def __init__(self, start_byte: int = 0) -> None:
        self._start_byte = start_byte
        self._data = bytearray()

    @property
    def end_byte(self) -> int:
        return self._start_byte + len(self._data)

    @property
    def end(self) -> int:
        return self.end_byte // SAMPLE_BYTES

    def append(self, audio: bytes) -> None:
        self._data += audio

    def read(self, start: int, end: int) -> bytes:
        first, last = (position * SAMPLE_BYTES - self._start_byte for position in (start, end))
        if not 0 <= first <= last <= len(self._data):
            raise LookupError(f"samples {start} to {end} are not on the tape")
        return bytes(memoryview(self._data)[first:last])

    def forget_before(self, position: int) -> None:
        if position > self.end:
            raise LookupError(f"the tape ends before sample {position}")
        if (count := position * SAMPLE_BYTES - self._start_byte) > 0:
            del self._data[:count]
            self._start_byte += count
