"""Where the caller's audio, which is stored end to end, lies in the recording."""

from bisect import bisect_right


class CallerTimeline:
    def __init__(self) -> None:
        # For each gap: the stored sample that follows it, and the length of all gaps up to and including it.
        self._starts: list[int] = []
        self._totals = [0]

    def add_gap(self, start: int, samples: int) -> None:
        """Put silence before the stored sample `start`. Negative `samples` shorten the latest gaps."""
        total = max(self._totals[-1] + samples, 0)
        while self._starts and self._totals[-1] >= total:
            start = self._starts.pop()
            self._totals.pop()
        if total > self._totals[-1]:
            self._starts.append(start)
            self._totals.append(total)

    def place(self, stored: int) -> int:
        """The position in the recording of a stored sample."""
        return stored + self._totals[bisect_right(self._starts, stored)]

    def span(self, stored: int, samples: int) -> tuple[int, int]:
        """Where some stored samples begin and end in the recording."""
        return self.place(stored), self.place(stored + samples - 1) + 1
